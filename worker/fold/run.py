"""One link's part in one dispatch: its calls, its waits, and how it settled."""

from collections import deque
from collections.abc import Generator
from time import perf_counter
from typing import Any, Protocol

from hookfold.protocol.events import Tier
from hookfold.protocol.frozen import FrozenMap
from hookfold.protocol.limits import TierLimits
from hookfold.protocol.messages import Error, Fault, Mark, Settle, path_key
from hookfold.protocol.verdict import FailureCause, Outcome
from hookfold.sandbox.errors import CoreError
from hookfold.worker.base.meter import Meter, Metered
from hookfold.worker.base.port import Port
from hookfold.worker.fold.calls import Alarm, Call, NextCall, StreamCall, Value
from hookfold.worker.fold.failure import Failure
from hookfold.worker.fold.plan import Link, Plan

#: A generator that yields whenever its run has to wait, and is resumed after `Run.wake`.
Waiting = Generator[None, None, None]


class RunAborted(Exception):
    """The run was aborted."""


class Owner(Protocol):
    """What a run needs of its segment."""

    id: int
    port: Port
    meter: Meter
    limits: TierLimits
    plan: Plan
    call_type: type[NextCall]
    session: str | None
    cwd: str | None
    marks: dict[int, Mark]
    faults: list[Fault]
    down: dict[int, str]
    called: list[str]
    further_calls: dict[int, int]
    failed_calls: deque[Any]

    @property
    def origin(self) -> FrozenMap: ...
    def descend(self, call: NextCall, position: int) -> None: ...
    def pass_over(self, run: "Run") -> None: ...
    def asks_handler(self, position: int) -> bool: ...
    def schedule(self, run: "Run") -> None: ...
    def register(self, call: Call) -> int: ...
    def cancel(self, call: Call, reason: str) -> None: ...
    def set_alarm(self, run: "Run", ms: float) -> Alarm: ...
    def emit(self, chunk: Value) -> None: ...
    def note_taken(self, stream: StreamCall) -> None: ...
    def report(self, settle: Settle) -> None: ...
    def report_fault(self, fault: Fault) -> None: ...


class Run(Metered):
    __slots__ = (
        "segment", "link", "out", "e", "task", "parked", "began", "hook_ms", "slept_ms",
        "unstarted", "pending", "last", "next_calls", "api_calls", "core_errors", "ran", "just_read",
        "aborted", "signalled", "in_handler", "failure", "failure_cause", "handler_failure",
        "outcome", "returned", "reason",
    )  # fmt: skip

    task: Waiting

    def __init__(self, segment: Owner, link: Link, position: int, out: NextCall) -> None:
        self.builtins, self.segment_id, self.position = link.builtins, segment.id, position
        self.path_key = path_key(out.path) if out.path else 0
        self.budget_ms, self.spent_ms = segment.plan.budget_ms, 0.0
        self.steps, self.stopped, self.hindrance = 0, None, None
        self.segment, self.link, self.out = segment, link, out
        self.e = out.input
        self.parked = False
        self.began = perf_counter()
        self.hook_ms = self.slept_ms = 0.0
        self.unstarted: list[Call] = []
        self.pending: dict[Call, None] = {}
        self.last: NextCall | None = None
        self.next_calls = self.api_calls = 0
        self.core_errors: tuple[tuple[CoreError, NextCall], ...] = ()
        self.ran = False
        self.just_read: tuple[StreamCall, Value] | None = None
        self.aborted: str | None = None
        self.signalled: str | None = None
        self.in_handler = False
        self.failure: Failure | None = None
        self.failure_cause: FailureCause | None = None
        self.handler_failure: Failure | None = None
        self.outcome: Outcome | None = None

    @property
    def self_ms(self) -> float:
        """`spent_ms` starts again for the handler, when the hook's share moves to `hook_ms`."""
        return self.hook_ms + self.spent_ms

    def call_next(self, e: Value, to: Tier | None = None) -> NextCall:
        path, jumps = self.out.path, self.out.jumps
        if self.next_calls:
            path = f"{path}/{self.position}.{self.next_calls}"
        self.next_calls += 1
        call = self.last = self.segment.call_type(self, e, path, (*jumps, (self.position, to)) if to else jumps)
        self.unstarted.append(call)
        return call

    def call_that_raised(self, error: BaseException) -> NextCall | None:
        return next((call for raised, call in self.core_errors if raised is error), None)

    def check_room_in_flight(self) -> None:
        if len(self.pending) + len(self.unstarted) >= (limit := self.segment.limits.calls_in_flight):
            raise RuntimeError(f"{self.link.label}: over the limit calls_in_flight of {limit}; await some first")

    def start_calls(self) -> None:
        for call in self.unstarted:
            if not call.done:
                self.pending[call] = None
                call.start()
        self.unstarted.clear()

    def drop_unstarted_next(self) -> None:
        """A hook that returns without having waited never starts the `next` calls that it made."""
        for call in self.unstarted:
            if isinstance(call, NextCall):
                call.abort("the hook settled first")
                if call is self.last:
                    self.last = None
        self.start_calls()

    def abort_calls(self, reason: str, kind: type[Call] = Call, spare: Call | None = None) -> None:
        for call in [*self.pending]:
            if isinstance(call, kind) and call is not spare:
                call.abort(reason)

    def wake(self) -> None:
        if self.parked:
            self.parked = False
            self.segment.schedule(self)

    def abort(self, reason: str) -> None:
        if self.outcome is None and not self.aborted:
            self.aborted = self.signalled = reason
            self.wake()

    def park(self) -> Waiting:
        if not self.aborted:
            self.parked = True
            yield
        if self.aborted:
            raise RunAborted

    def wait_for(self, call: Call) -> Waiting:
        while not call.is_ready():
            yield from self.park()

    def wait_after_failure(self) -> Waiting:
        """After a failure. A stream cannot be waited out: its last call goes on, from the chunk just read."""
        self.start_calls()
        if self.just_read is not None:
            stream, chunk = self.just_read
            stream.chunks.appendleft(chunk)
            stream.taken -= 1
            self.just_read = None
        if self.segment.plan.event.streams:
            self.abort_calls("the hook above failed", NextCall, spare=self.last)
            return
        for call in [*self.pending]:
            if isinstance(call, NextCall):
                yield from self.wait_for(call)

    def emit(self, chunk: Value) -> Waiting:
        """Hand a chunk outwards, and wait until another is wanted and the hook's own calls have kept up."""
        self.just_read = None
        out = self.out
        assert isinstance(out, StreamCall)
        if out.owner is None:
            self.segment.emit(chunk)
        else:
            out.put(chunk)
        while not out.wanted or len(self.pending) > max(1, self.segment.limits.calls_in_flight // 2):
            yield from self.park()

    def pass_on(self, call: NextCall) -> Waiting:
        """Wait for the call to end, forwarding whatever is left of a stream."""
        yield from self.wait_for(call)
        while isinstance(call, StreamCall) and call.chunks:
            yield from self.emit(call.take())
            yield from self.wait_for(call)

    def settle(self, outcome: Outcome, result: Value | None, error: Error | None = None, called: bool = True) -> None:
        failure = self.failure
        self.outcome, self.returned = outcome, result
        self.reason = failure.message if failure else error.message if error else None
        if self.aborted and failure:
            self.reason = f"{failure.message}; then {self.aborted}"
        if self.pending:
            self.abort_calls("the hook above settled first", NextCall)
        segment, out, last = self.segment, self.out, self.last
        if result is not None and result.is_refusal is None:
            result.is_refusal = segment.plan.event.refusal_in(result.data) is not None
        segment.report(
            Settle(
                out.path,
                self.position,
                outcome,
                self.hook_ms + self.spent_ms,
                (perf_counter() - self.began) * 1000,
                result is not None and result.is_refusal is True,
                called and last is not None,
                self.ran,
                self.reason,
                failure.kind if failure and failure.passing is None else None,
                self.handler_failure.message if self.handler_failure else None,
                self.failure_cause,
                self.slept_ms,
                failure.frames if failure else (),
                self.handler_failure.frames if self.handler_failure else (),
            )
        )
        if self.ran and out.owner is not None:
            out.owner.ran = True
        out.finish(result, error)
        # Leave no cycle, so that a large event is freed with its segment and not by the collector.
        del self.out
        self.pending.clear()
        self.core_errors, self.just_read = (), None
        if last is not None:
            last.owner = None
