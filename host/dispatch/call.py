"""One call that a segment has made to the host."""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import Literal

import anyio

from hookfold.host.base.loop import Waker
from hookfold.host.base.values import Answer, Value
from hookfold.host.dispatch.chain import Lease
from hookfold.host.dispatch.replay.log import CallSite
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.protocol import messages

#: A `next`, or else an `api` call's `EventSpec.pace`.
CallKind = Literal["next", "quick", "long", "wait"]
Work = Callable[[], Awaitable[Answer]]


class HostCall:
    """`id` is the worker's number for it while the worker awaits it, and otherwise 0."""

    id = 0
    answer: Answer | None = None
    scope: anyio.CancelScope | None = None
    is_cancelled = False
    #: Whether only the end of the whole dispatch can cancel it.
    outlives_hook = False
    feed: "Feed | None" = None
    #: The path of a `next`.
    path = ""
    # The rest are for `api` calls.
    plugin: LoadedPlugin | None = None
    lease: Lease
    site: CallSite | None = None
    digest = size = 0
    is_detached = False
    #: Whether a replay must make it afresh: a read that was forgotten, or a timer that has not had its one firing.
    is_stale = False
    ended: anyio.Event | None = None

    def __init__(self, kind: CallKind, e: Value | None, work: Work | None = None) -> None:
        self.kind, self.input, self.work = kind, e, work

    async def outcome(self) -> Answer:
        if self.answer is None:
            self.ended = self.ended or anyio.Event()
            await self.ended.wait()
        assert self.answer is not None
        return self.answer

    def cancel(self) -> None:
        if self.kind != "quick" and not self.outlives_hook:
            self.is_cancelled = True
            if self.scope is not None:
                self.scope.cancel()


class Feed:
    """The chunks of a streaming `next`, kept until the worker is done with them in case it is lost."""

    def __init__(self, send: Callable[[Value], None], room: Waker) -> None:
        self._send, self._room = send, room
        self.chunks: deque[Value] = deque()
        self.consumed = 0

    async def send(self, chunk: Value) -> None:
        while len(self.chunks) >= messages.WINDOW:
            await self._room.wait()
        self.chunks.append(chunk)
        self._send(chunk)

    def take(self) -> Value:
        self.consumed += 1
        self._room.wake()
        return self.chunks.popleft()
