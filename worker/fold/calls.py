"""The things that a hook can await, and the values that they carry.

The worker has no event loop. Awaiting a `Call` yields the call itself out of the hook's coroutine to
`stepping.attempt`, which parks the hook's run until the call is ready and then resumes it. A call has three stages:

1. The hook makes it, and it waits in `Run.unstarted` for the step to end.
2. `start` hands it to the next link or to the host, and it waits in `Run.pending`.
3. `finish` gives it a result or an error, and wakes its owner. `abort` finishes it early, and tells whoever was working
   on it.

`NextCall` is `next(e)`, `StreamCall` is the same on a streaming event, and `api.ApiCall` is an `api` call.
"""

from collections import deque
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from hookfold.protocol.data import decode, pack
from hookfold.protocol.events import Tier
from hookfold.protocol.frozen import freeze
from hookfold.protocol.messages import Error, Imposed, Reply
from hookfold.sandbox.errors import Aborted, CoreError
from hookfold.sandbox.guards.attributes import Exposed

if TYPE_CHECKING:
    from hookfold.worker.fold.run import Run


class Value:
    """An event, result or chunk: frozen plain data, kept with its encoding so that it is encoded only once.

    `ref` is set if the host holds the value too. `is_refusal` caches whether a result is a refusal, and `imposed` marks
    a refusal that hookfold made for a hook.
    """

    __slots__ = ("data", "blob", "ref", "is_refusal", "imposed")

    def __init__(self, data: Any, blob: bytes, ref: int | None = None) -> None:
        self.data = data
        self.blob = blob
        self.ref = ref
        self.is_refusal: bool | None = None
        self.imposed: Imposed | None = None

    @classmethod
    def from_plugin(cls, value: object, max_bytes: int) -> "Value":
        """Check, encode and freeze what a plugin gave. Raise InvalidData if it is not plain or is too large."""
        plain, blob = pack(value, max_bytes)
        return cls(freeze(plain), blob)

    @classmethod
    def from_host(cls, blob: bytes, ref: int | None = None) -> "Value":
        return cls(freeze(decode(blob)), blob, ref)

    def for_host(self) -> int | bytes:
        """Return the cheapest form to send: a reference if the host has the value, or else its bytes."""
        return self.blob if self.ref is None else self.ref


class Call(Exposed):
    """A request that a hook has made and may await. The run that made it owns it.

    `owner` is that run; it is None for the segment's outermost call, and for a run's last `next` once the run has
    settled. `id` is 0 unless the call has gone to the host. Using a call as if it were its result raises, so that a
    forgotten `await` cannot pass for an answer.
    """

    __slots__ = ("owner", "id", "done", "result", "error")
    #: How error messages name this kind of call.
    spelling: ClassVar[str] = "the call"

    def __init__(self, owner: "Run | None") -> None:
        self.owner = owner
        self.id = 0
        self.done = False
        self.result: Value | None = None
        self.error: Error | None = None

    def start(self) -> None:
        raise NotImplementedError

    def is_ready(self) -> bool:
        """Return whether a hook that waits on this can be resumed."""
        return self.done

    def charged_ms(self) -> float:
        """Return how much of a wait that begins now counts against the hook's budget."""
        return 0.0

    def receive(self, reply: Reply) -> None:
        value = None if reply.value is None else Value.from_host(reply.value, -self.id if reply.held else None)
        self.finish(value, reply.error)

    def finish(self, result: Value | None, error: Error | None) -> None:
        """Record the outcome and wake the owner. Only the first outcome counts."""
        if not self.done:
            self.done = True
            self.result = result
            self.error = error
            if (owner := self.owner) is not None:
                owner.pending.pop(self, None)
                if owner.parked:
                    owner.parked = False
                    owner.segment.schedule(owner)

    def abort(self, reason: str) -> None:
        """End the call with an Aborted error, and cancel it at the host if it is under way there."""
        if self.id and self.owner and not self.done:
            self.owner.segment.cancel(self, reason)
        self.finish(None, Error("Aborted", reason))

    def _to_wait_on(self) -> "Call":
        """Return this call for yielding to the stepper, unless another hook is trying to wait on it."""
        owner = self.owner
        if not self.done and (owner is None or owner.segment.meter.running is not owner):
            raise RuntimeError(f"{self.spelling} can be awaited only by the hook that made it")
        return self

    def _not_awaited(self, *_: object) -> NoReturn:
        raise TypeError(f"{self.spelling} was used without `await`")

    __bool__ = __contains__ = __getitem__ = __iter__ = _not_awaited

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, Call) else self._not_awaited()

    __hash__ = object.__hash__

    def other_attribute(self, name: str) -> NoReturn:
        self._not_awaited()

    def __repr__(self) -> str:
        return f"<{self.spelling}, not awaited>"


class NextCall(Call):
    """One run of everything beneath a link.

    It is answered either by `child`, the run of the next link in this worker, or by the host's `reply`. `path` tells it
    apart from other runs of the same links, and `jumps` lists each `next.to` on the way down to it.
    """

    __slots__ = ("input", "path", "jumps", "child", "reply")
    spelling = "next(e)"

    def __init__(self, owner: "Run | None", e: Value, path: str, jumps: tuple[tuple[int, Tier], ...]) -> None:
        self.owner = owner
        self.id = 0
        self.done = False
        self.result = self.error = None
        self.input = e
        self.path = path
        self.jumps = jumps
        self.child: Run | None = None
        self.reply: Reply | None = None

    def start(self) -> None:
        assert self.owner is not None
        self.owner.segment.descend(self, self.owner.position + 1)

    def receive(self, reply: Reply) -> None:
        self.reply = reply
        if reply.held and self.input.ref is None:
            self.input.ref = self.id
        if reply.ran and self.owner is not None:
            self.owner.ran = True
        Call.receive(self, reply)

    def abort(self, reason: str) -> None:
        if self.child is not None and not self.done:
            self.child.abort(reason)
        Call.abort(self, reason)

    def outcome(self) -> Any:
        """Return the result's data, or raise CoreError for the error that came from beneath."""
        if self.error is None:
            assert self.result is not None
            return self.result.data
        raise self._core_error(self.error)

    def _core_error(self, error: Error) -> CoreError:
        """Make the exception for the hook, and remember it, to tell later whether the hook only let it pass."""
        failed = CoreError(f"{error.kind}: {error.message}")
        if self.owner is not None:
            self.owner.core_errors += ((failed, self),)
        return failed

    def __await__(self) -> Generator[Call, None, Any]:
        yield self._to_wait_on()
        return self.outcome() if (result := self.result) is None else result.data


class StreamCall(NextCall):
    """A `next(e)` on a streaming event, with the chunks that have come and are not yet read.

    A link in this worker produces a chunk only while `wanted` is set, which is when the reader is waiting. The host may
    send ahead, within its window; `taken` counts the chunks read, for its credit.
    """

    __slots__ = ("chunks", "taken", "wanted")
    spelling = "the stream next(e)"

    def __init__(self, owner: "Run | None", e: Value, path: str, jumps: tuple[tuple[int, Tier], ...]) -> None:
        NextCall.__init__(self, owner, e, path, jumps)
        self.chunks: deque[Value] = deque()
        self.taken = 0
        self.wanted = False

    def is_ready(self) -> bool:
        """Return whether there is a chunk or an end to read. If not, ask the producer for one."""
        if self.chunks or self.done:
            return True
        if not self.wanted:
            self.wanted = True
            if self.child is not None:
                self.child.wake()
        return False

    def put(self, chunk: Value) -> None:
        self.chunks.append(chunk)
        self.wanted = False
        if self.owner is not None:
            self.owner.wake()

    def take(self) -> Value:
        assert self.owner is not None
        self.taken += 1
        if self.id:
            self.owner.segment.note_taken(self)
        return self.chunks.popleft()


class Stream(Exposed):
    """The async iterator that `next(e)` gives a hook on a streaming event."""

    __slots__ = ("call",)
    exposed = frozenset({"result", "aclose"})

    def __init__(self, call: StreamCall) -> None:
        self.call = call

    @property
    def result(self) -> Any:
        if not self.call.done or self.call.chunks:
            raise RuntimeError("a stream has a result only after its last chunk has been read")
        return self.call.outcome()

    async def aclose(self) -> None:
        self.call.chunks.clear()
        self.call.abort("the hook above closed the stream")

    def __aiter__(self) -> "Stream":
        return self

    def __anext__(self) -> "_Read":
        return _Read(self.call)


class _Read:
    """The awaitable for one chunk. It notes the chunk on the run, to be passed on if the hook fails before yielding."""

    __slots__ = ("call",)

    def __init__(self, call: StreamCall) -> None:
        self.call = call

    def __await__(self) -> Generator[Call, None, Any]:
        call = self.call
        yield call._to_wait_on()
        if not call.chunks:
            call.outcome()
            raise StopAsyncIteration
        if call.owner is None:
            raise RuntimeError("a stream cannot be read after its hook has settled")
        chunk = call.take()
        call.owner.just_read = call, chunk
        return chunk.data


class Alarm(Call):
    """A call that the host answers when a sleeping hook's budget has run out."""

    __slots__ = ()


class AbortWait(Call):
    """The call behind `next.signal.wait()`.

    Only an abort ends it. It is charged like an endless sleep, so the end of the hook's budget is such an abort.
    """

    __slots__ = ()
    spelling = "next.signal.wait()"

    def charged_ms(self) -> float:
        return float("inf")

    def __await__(self) -> Generator[Call, None, str | None]:
        assert self.owner is not None
        if not self.owner.signalled:
            try:
                yield self._to_wait_on()
            except Aborted:
                return self.owner.signalled
        return self.owner.signalled
