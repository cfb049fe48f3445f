"""The embedder's end of a streaming dispatch."""

from collections import deque
from contextvars import copy_context
from types import TracebackType
from typing import Any

import anyio

from hookfold.host.base.errors import HostClosed
from hookfold.host.base.values import Answer, TraceEntry, Value
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.host.runtime.engine import Engine

_READ_AHEAD = 4


class _Channel:
    """From the task that runs the dispatch to the one that reads it."""

    def __init__(self, dispatch: Dispatch) -> None:
        self._dispatch = dispatch
        self.room, self.news = dispatch.services.loop.waker(), dispatch.services.loop.waker()
        self.chunks: deque[Value] = deque()
        self.scope = anyio.CancelScope()
        self.answer: Answer | None = None
        self.error: BaseException | None = None
        self.ended = anyio.Event()

    async def send(self, chunk: Value) -> None:
        while len(self.chunks) >= _READ_AHEAD:
            await self.room.wait()
        self.chunks.append(chunk)
        self.news.wake()

    async def produce(self) -> None:
        try:
            with self._dispatch.lease, self.scope:
                self.answer = await self._dispatch.run(self)
                self.error = self.answer.error
        except BaseException as error:
            self.error = (
                HostClosed("the host closed during this stream") if self._dispatch.services.is_closed() else error
            )
            await anyio.lowlevel.checkpoint_if_cancelled()
        finally:
            self.ended.set()
            self.news.wake()


class Stream:
    """What `host.stream` gives: enter it, and iterate over the chunks. `result` and `trace` are set at its end."""

    #: Its `dispatch` in the census.
    id: str
    result: Any
    trace: list[TraceEntry]

    def __init__(self, engine: Engine, dispatch: Dispatch) -> None:
        self._engine, self._asked = engine, dispatch
        self._channel: _Channel | None = None
        self.id = dispatch.id
        self.result, self.trace = None, []

    async def __aenter__(self) -> "Stream":
        if self._channel is not None:
            raise RuntimeError("a stream can be entered only once")
        # The chain is picked here, so a stream that is never entered holds none.
        lease = self._engine.lease()
        self._channel = _Channel(self._asked.moved_to(lease))
        self._engine.services.spawn(self._channel.produce, context=copy_context())
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        channel = self._channel
        assert channel is not None
        if self._engine.is_forked:
            return
        channel.scope.cancel()
        channel.chunks.clear()
        with anyio.CancelScope(shield=True):
            await channel.ended.wait()

    def __aiter__(self) -> "Stream":
        return self

    async def __anext__(self) -> Any:
        if (channel := self._channel) is None:
            raise RuntimeError("enter the stream first, as in `async with host.stream(...) as stream`")
        if self._engine.is_forked:
            self._engine.require_open()
        while not channel.chunks:
            if channel.ended.is_set():
                if (answer := channel.answer) is not None:
                    self.result, self.trace = answer.value and answer.value.copy(), answer.trace
                error, channel.error = channel.error, None
                raise StopAsyncIteration if error is None else error
            await channel.news.wait()
        channel.room.wake()
        return channel.chunks.popleft().copy()
