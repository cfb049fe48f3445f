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
    """Unwinds the worker's own generators when their run is aborted. Plugin code sees `Aborted` instead."""


class Owner(Protocol):
    """What a run needs of its segment. `segment.Segment` implements this, and documents each member."""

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
    lifted: list[int]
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
    """One link's handling of one `next` call: the state that its hook, its handler and the link rule share.

    The segment makes a run when an event reaches the link, and resumes its `task` (`link.fold`) until it settles. A
    link has several runs in one segment if a hook above calls `next` more than once. After settling, a run is kept only
    for the trace.
    """

    __slots__ = (
        "segment", "link", "out", "e", "task", "parked", "began", "hook_ms", "slept_ms",
        "unstarted", "pending", "last", "next_calls", "api_calls", "core_errors", "ran", "just_read",
        "aborted", "signalled", "in_handler", "failure", "failure_cause", "handler_failure",
        "outcome", "returned", "reason",
    )  # fmt: skip

    task: Waiting

    def __init__(self, segment: Owner, link: Link, position: int, out: NextCall) -> None:
        self.builtins = link.builtins
        self.segment_id = segment.id
        self.position = position
        self.path_key = path_key(out.path) if out.path else 0
        self.budget_ms = segment.plan.budget_ms
        self.spent_ms = 0.0
        self.steps = 0
        self.stopped = None
        self.hindrance = None
        self.segment = segment
        self.link = link
        #: The call from above, which this run answers.
        self.out = out
        self.e = out.input
        #: Whether the task waits to be woken, and so is in no queue.
        self.parked = False
        self.began = perf_counter()
        #: The hook's own time once its handler has begun, and the part of all own time that was spent asleep.
        self.hook_ms = self.slept_ms = 0.0
        #: The calls made in the present step, which start when it ends.
        self.unstarted: list[Call] = []
        #: The calls under way, as an ordered set.
        self.pending: dict[Call, None] = {}
        #: The latest `next` call. Its result is what stands if the hook fails open.
        self.last: NextCall | None = None
        self.next_calls = self.api_calls = 0
        #: Each CoreError raised into the hook, with the call that it came from.
        self.core_errors: tuple[tuple[CoreError, NextCall], ...] = ()
        #: Whether core has acted beneath this run.
        self.ran = False
        #: The chunk that the hook has read and has not yet yielded anything for.
        self.just_read: tuple[StreamCall, Value] | None = None
        #: Why the run was aborted from above.
        self.aborted: str | None = None
        #: What `next.signal` shows: that reason, or a timeout's.
        self.signalled: str | None = None
        self.in_handler = False
        self.failure: Failure | None = None
        self.failure_cause: FailureCause | None = None
        self.handler_failure: Failure | None = None
        self.outcome: Outcome | None = None

    @property
    def self_ms(self) -> float:
        """Return the own time of the hook and its handler together, without their waits for other links or the host."""
        return self.hook_ms + self.spent_ms

    def call_next(self, e: Value, to: Tier | None = None) -> NextCall:
        """Make a `next` call, to be started when the step ends. Each after the first gets a path of its own."""
        path = self.out.path
        jumps = self.out.jumps
        if self.next_calls:
            path = f"{path}/{self.position}.{self.next_calls}"
        self.next_calls += 1
        call = self.last = self.segment.call_type(self, e, path, (*jumps, (self.position, to)) if to else jumps)
        self.unstarted.append(call)
        return call

    def call_that_raised(self, error: BaseException) -> NextCall | None:
        """Return the `next` call that this very exception came from, if it came from one."""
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
        """Abort the `next` calls that a hook made in the step in which it returned. Its `api` calls still start."""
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
        """Ask the run to stop. Its task raises `RunAborted` when it is next resumed."""
        if self.outcome is None and not self.aborted:
            self.aborted = self.signalled = reason
            self.wake()

    def park(self) -> Waiting:
        """Wait until something wakes this run. Raise `RunAborted` if it is aborted."""
        if not self.aborted:
            self.parked = True
            yield
        if self.aborted:
            raise RunAborted

    def wait_for(self, call: Call) -> Waiting:
        while not call.is_ready():
            yield from self.park()

    def wait_after_failure(self) -> Waiting:
        """After a failure, wait for the hook's `next` calls to end.

        A stream cannot be waited out. Its last call is kept going instead, from the chunk that the hook had just read,
        and any others are aborted.
        """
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
        """End the run: report it to the host, and answer the call from above.

        `called` is False if the only `next` was made after the hook failed, and not by the hook itself.
        """
        failure = self.failure
        self.outcome = outcome
        self.returned = result
        if failure is None:
            self.reason = error.message if error else None
        elif self.aborted:
            self.reason = f"{failure.message}; then {self.aborted}"
        else:
            self.reason = failure.message
        if self.pending:
            self.abort_calls("the hook above settled first", NextCall)
        segment = self.segment
        out = self.out
        last = self.last
        if result is not None and result.is_refusal is None:
            result.is_refusal = segment.plan.event.refusal_in(result.data) is not None
        segment.report(
            # The fields are given by position, which is faster: every link of every dispatch comes here.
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
        self.core_errors = ()
        self.just_read = None
        if last is not None:
            last.owner = None
