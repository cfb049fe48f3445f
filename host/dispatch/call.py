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
    """A `next`, an `api` call or an alarm, from when the worker asks for it until its answer is no longer wanted.

    The segment's `Calls` makes and runs it. It does not end with the worker's process: the replay log keeps it, so that
    a replay can be given its answer.
    """

    #: The worker's number for it while the worker awaits it, and otherwise 0.
    id = 0
    answer: Answer | None = None
    #: Set while its work is running.
    scope: anyio.CancelScope | None = None
    is_cancelled = False
    #: Whether it goes on even if its hook cancels it or returns, so that only an abort of the segment can cancel it.
    outlives_hook = False
    ended: anyio.Event | None = None

    # For a `next`.
    feed: "Feed | None" = None
    path = ""

    # For an `api` call.
    plugin: LoadedPlugin | None = None
    #: Keeps the chain loaded for as long as the call runs.
    lease: Lease
    site: CallSite | None = None
    #: The hash of its arguments, and their size.
    digest = 0
    size = 0
    #: Whether it is still running after its segment has ended.
    is_detached = False
    #: Whether a replay must make it afresh: a read that was forgotten, or a timer that has not had its one firing.
    is_stale = False

    def __init__(self, kind: CallKind, e: Value | None, work: Work | None = None) -> None:
        self.kind = kind
        self.input = e
        self.work = work

    async def outcome(self) -> Answer:
        """Wait for it to end, and return its answer."""
        if self.answer is None:
            self.ended = self.ended or anyio.Event()
            await self.ended.wait()
        assert self.answer is not None
        return self.answer

    def cancel(self) -> None:
        """Cancel it if that is allowed. A quick call always runs to its end."""
        if self.kind != "quick" and not self.outlives_hook:
            self.is_cancelled = True
            if self.scope is not None:
                self.scope.cancel()


class Feed:
    """The sink of a streaming `next`, which sends each chunk on to the worker.

    A chunk is kept until the worker has given credit for it, so that it can still be passed on if the worker is lost.
    """

    def __init__(self, send: Callable[[Value], None], room: Waker) -> None:
        self._send = send
        self._room = room
        self.chunks: deque[Value] = deque()
        self.consumed = 0

    async def send(self, chunk: Value) -> None:
        while len(self.chunks) >= messages.WINDOW:
            await self._room.wait()
        self.chunks.append(chunk)
        self._send(chunk)

    def take(self) -> Value:
        """Remove the oldest chunk, which makes room for another."""
        self.consumed += 1
        self._room.wake()
        return self.chunks.popleft()
