"""What a hook can wait on. Awaiting one yields it to the stepper, so the worker needs no event loop."""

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
    """Frozen plain data, its encoding, and its `Ref` if the host holds it too."""

    __slots__ = ("data", "blob", "ref", "is_refusal", "imposed")

    def __init__(self, data: Any, blob: bytes, ref: int | None = None) -> None:
        self.data, self.blob, self.ref = data, blob, ref
        self.is_refusal: bool | None = None
        self.imposed: Imposed | None = None

    @classmethod
    def from_plugin(cls, value: object, max_bytes: int) -> "Value":
        plain, blob = pack(value, max_bytes)
        return cls(freeze(plain), blob)

    @classmethod
    def from_host(cls, blob: bytes, ref: int | None = None) -> "Value":
        return cls(freeze(decode(blob)), blob, ref)

    def for_host(self) -> int | bytes:
        return self.blob if self.ref is None else self.ref


class Call(Exposed):
    """`owner` is the run that waits on it, if any still does. `id` is set once it has gone to the host."""

    __slots__ = ("owner", "id", "done", "result", "error")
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
        return self.done

    def charged_ms(self) -> float:
        """How much of a wait that begins now counts as self time."""
        return 0.0

    def receive(self, reply: Reply) -> None:
        value = None if reply.value is None else Value.from_host(reply.value, -self.id if reply.held else None)
        self.finish(value, reply.error)

    def finish(self, result: Value | None, error: Error | None) -> None:
        if not self.done:
            self.done, self.result, self.error = True, result, error
            if (owner := self.owner) is not None:
                owner.pending.pop(self, None)
                if owner.parked:
                    owner.parked = False
                    owner.segment.schedule(owner)

    def abort(self, reason: str) -> None:
        if self.id and self.owner and not self.done:
            self.owner.segment.cancel(self, reason)
        self.finish(None, Error("Aborted", reason))

    def _to_wait_on(self) -> "Call":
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
    """Everything beneath a link, once. It is answered by the run `child`, or by the host's `reply`."""

    __slots__ = ("input", "path", "jumps", "child", "reply")
    spelling = "next(e)"

    def __init__(self, owner: "Run | None", e: Value, path: str, jumps: tuple[tuple[int, Tier], ...]) -> None:
        self.owner, self.id, self.done = owner, 0, False
        self.result = self.error = None
        self.input, self.path, self.jumps = e, path, jumps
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
        if self.error is None:
            assert self.result is not None
            return self.result.data
        raise self._core_error(self.error)

    def _core_error(self, error: Error) -> CoreError:
        failed = CoreError(f"{error.kind}: {error.message}")
        if self.owner is not None:
            self.owner.core_errors += ((failed, self),)
        return failed

    def __await__(self) -> Generator[Call, None, Any]:
        yield self._to_wait_on()
        return self.outcome() if (result := self.result) is None else result.data


class StreamCall(NextCall):
    """A link produces a chunk only when the reader is waiting for one; the host, only within its window."""

    __slots__ = ("chunks", "taken", "wanted")
    spelling = "the stream next(e)"

    def __init__(self, owner: "Run | None", e: Value, path: str, jumps: tuple[tuple[int, Tier], ...]) -> None:
        NextCall.__init__(self, owner, e, path, jumps)
        self.chunks: deque[Value] = deque()
        self.taken = 0
        self.wanted = False

    def is_ready(self) -> bool:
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
    """What `next(e)` gives on a streaming event."""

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
    """Rings when a waiting hook's budget ends."""

    __slots__ = ()


class AbortWait(Call):
    """`next.signal.wait()`: it ends only by an abort, and is charged like a sleep so that it does end."""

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
