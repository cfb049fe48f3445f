"""The embedder's end of a streaming dispatch.

The dispatch runs in a task of the host's, and sends its chunks into a small buffer that the embedder reads. When the
buffer is full the dispatch waits, and so in turn do the hooks and core. Leaving the block early cancels the dispatch.
"""

from collections import deque
from contextvars import copy_context
from types import TracebackType
from typing import Any

import anyio
import msgspec

from hookfold.host.base.errors import HostClosed, InvalidEvent
from hookfold.host.base.values import Answer, TraceEntry, Value
from hookfold.host.dispatch.chain import Lease
from hookfold.host.dispatch.request import Request
from hookfold.host.runtime.engine import Engine

_READ_AHEAD = 4


class _Channel:
    """Carries a stream's chunks and its ending from the task that runs the dispatch to the one that reads it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.room = engine.services.loop.waker()
        self.news = engine.services.loop.waker()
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

    async def produce(self, request: Request, lease: Lease) -> None:
        """Run the dispatch, and keep its answer or its error for the reader."""
        try:
            with lease, self.scope:
                self.answer = (await self._engine.submit(msgspec.structs.replace(request, sink=self), lease)).answer
                self.error = self.answer.error
        except BaseException as error:
            self.error = HostClosed("the host closed during this stream") if self._engine.is_closed else error
            await anyio.lowlevel.checkpoint_if_cancelled()
        finally:
            self.ended.set()
            self.news.wake()


class Stream:
    """What `host.stream` gives: enter it, and iterate over the chunks. `result` and `trace` are set at its end.

    The embedder owns it. Its dispatch begins when it is entered, and has ended by the time that it is left.
    """

    #: Its `dispatch` in the census.
    id: str
    result: Any
    trace: list[TraceEntry]

    def __init__(self, engine: Engine, request: Request) -> None:
        with engine.lease() as lease:  # so that a malformed event is refused now, and not on entering
            checked = engine.prepare(request, lease)
        if not checked.spec.streams:
            raise InvalidEvent(f"{request.event} does not stream; use host.dispatch")
        self._engine = engine
        self._request = msgspec.structs.replace(request, input=checked.e, id=checked.id)
        self._channel: _Channel | None = None
        self.id = checked.id
        self.result = None
        self.trace = []

    async def __aenter__(self) -> "Stream":
        if self._channel is not None:
            raise RuntimeError("a stream can be entered only once")
        # The chain is picked here, so a stream that is never entered holds none.
        lease = self._engine.lease()
        self._channel = _Channel(self._engine)
        self._engine.services.spawn(self._channel.produce, self._request, lease, context=copy_context())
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
        channel = self._channel
        if channel is None:
            raise RuntimeError("enter the stream first, as in `async with host.stream(...) as stream`")
        if self._engine.is_forked:
            self._engine.require_open()
        while not channel.chunks:
            if channel.ended.is_set():
                if (answer := channel.answer) is not None:
                    self.result = answer.value and answer.value.copy()
                    self.trace = answer.trace
                error = channel.error
                channel.error = None  # it is raised only once
                raise StopAsyncIteration if error is None else error
            await channel.news.wait()
        channel.room.wake()
        return channel.chunks.popleft().copy()
