"""One dispatch's passage through this worker: the fold over neighbouring links, and its traffic with the host."""

import copy
from collections import defaultdict, deque
from time import perf_counter

from hookfold.protocol import messages, verdict
from hookfold.protocol.frozen import FrozenMap
from hookfold.protocol.matchers import matches
from hookfold.protocol.messages import WINDOW, CallNext, Cancel, CancelTimer, Chunk, Credit, Error, Fault, Report
from hookfold.protocol.verdict import Verdict
from hookfold.worker.base.port import Port
from hookfold.worker.fold.api import ApiCall
from hookfold.worker.fold.calls import Alarm, Call, NextCall, StreamCall, Value
from hookfold.worker.fold.link import fold
from hookfold.worker.fold.plan import Link, Plan
from hookfold.worker.fold.run import Run
from hookfold.worker.fold.trace import done_message

_SETTLES_PER_REPORT, _SETTLES_PER_EARLY_REPORT = 100, 11
_FAILED_CALLS_KEPT = 20


class Segment:
    def __init__(self, port: Port, plan: Plan, start: messages.Start) -> None:
        self.port, self.meter, self.limits = port, port.meter, port.limits
        self.is_replay = start.is_replay
        self.plan, self.id, self.session = plan, start.segment, start.session
        self.marks, self.cwd = start.marks, start.cwd
        self.faults, self.down, self.called = start.faults, start.down, start.called
        self._origin = start.origin
        self.further_calls: dict[int, int] = defaultdict(int)
        self.call_type: type[NextCall] = StreamCall if plan.event.streams else NextCall
        self._top = self.call_type(None, Value.from_host(start.input, 0), "", ())
        self._ready: deque[Run] = deque()
        self._is_queued = False
        self._live = 0
        self.failed_calls: deque[ApiCall] = deque(maxlen=_FAILED_CALLS_KEPT)
        self._remote: dict[int, Call] = {}
        self._last_call = 0
        self._report: Report | None = None
        self._emitted = self._consumed = 0
        self._unacknowledged: set[StreamCall] = set()
        self._just_taken: StreamCall | None = None

    @property
    def origin(self) -> FrozenMap:
        plugin, tier, surface = self._origin
        return FrozenMap(plugin=plugin, tier=tier, **({} if surface is None else {"surface": surface}))

    def begin(self) -> None:
        if isinstance(self._top, StreamCall):
            self._top.wanted = True
        if self.plan.role == "timer":
            self._fire(self._top.input.data["timer"])
        else:
            self.descend(self._top, 0)
        self._queue()

    def _fire(self, timer: int) -> None:
        link = copy.copy(self.plan.links[0])
        assert link.plugin
        if timer not in link.plugin.timers:
            self.port.send(CancelTimer(link.plugin.id, timer))
            self._top.finish(None, Error("Aborted", "the timer was cancelled"))
            return
        link.hook, repeats = link.plugin.timers[timer]
        if not repeats:
            del link.plugin.timers[timer]
        self._start_run(link, 0, self._top)

    # The fold.

    def descend(self, call: NextCall, position: int) -> None:
        """Give the call to the first link from `position` that wants it, or else to the host."""
        links, marks = self.plan.links, self.marks
        while position < len(links):
            link, mark = links[position], marks.get(position) if marks else None
            if mark is not None and mark.failure_cause is None:
                pass
            elif link.matcher is not None and not matches(link.matcher, call.input.data):
                self._pending_report().missed.append(position)
            elif mark is not None and not self.asks_handler(position) and not self._refuses_reentry(link, mark):
                self._pending_report().reentered.append(position)
            else:
                self._start_run(link, position, call)
                return
            position += 1
        if call is self._top:
            call.finish(None, Error("Unheard", "no link wanted the event"))  # the host goes on by itself
            return
        self.port.send(CallNext(self.id, self.register(call), call.path, call.input.for_host(), [*call.jumps]))

    def _start_run(self, link: Link, position: int, call: NextCall) -> None:
        run = call.child = Run(self, link, position, call)
        run.task = fold(run)
        self._live += 1
        self._ready.append(run)  # the segment is at work, or about to be queued

    def pass_over(self, run: Run) -> None:
        """The run's regex missed, so it is no part of the chain."""
        run.out.child = None
        self._pending_report().missed.append(run.position)
        self.descend(run.out, run.position + 1)

    def asks_handler(self, position: int) -> bool:
        link = self.plan.links[position]
        return self.marks[position].is_first and link.catches_reentry and link.handler is not None

    def _refuses_reentry(self, link: Link, mark: messages.Mark) -> bool:
        assert mark.failure_cause is not None
        return verdict.verdict(self.plan.event, link.fail, mark.failure_cause) is not Verdict.BENEATH

    # Scheduling.

    def schedule(self, run: Run) -> None:
        self._ready.append(run)
        if not self._is_queued:
            self._queue()

    def _queue(self) -> None:
        if not self._is_queued:
            self._is_queued = True
            self.port.active.append(self)

    def work(self, until: float, has_turn: bool = False) -> None:
        ready, meter = self._ready, self.meter
        while ready:
            if meter.slow and not has_turn and meter.is_slow(ready[0]):
                self.port.deferred.append(self)
                return
            run = ready.popleft()
            if next(run.task, True):
                self._live -= 1
                del run.task
            if ready and perf_counter() > until:
                self.port.active.append(self)
                return
        self._is_queued = False
        if self._top.done and not self._live:
            for call in self.failed_calls:
                call.log_if_unawaited()
            self.flush()
            self.port.send(done_message(self.id, self._top, self.limits.value_bytes))
            self.port.forget(self)
            self._remote.clear()
            del self._top

    # From the host.

    def receive(self, message: messages.Reply | messages.Abort | Chunk | Credit) -> None:
        if isinstance(message, messages.Reply):
            if (call := self._remote.pop(message.call, None)) is not None:
                free_mb = self.meter.accounts.measure() if self.meter.accounts.is_on else None
                call.receive(message)
                if free_mb is not None and isinstance(call, ApiCall) and call.owner is not None:
                    self.meter.charge_memory(call.owner, free_mb)
        elif isinstance(message, Chunk):
            if isinstance(stream := self._remote.get(message.call), StreamCall):
                stream.put(Value.from_host(message.value))
        elif isinstance(message, Credit):
            self._consumed = message.consumed
            self._update_window()
        else:
            self._top.abort(message.reason)
        self._queue()

    # To the host.

    def register(self, call: Call) -> int:
        call.id = self._last_call = self._last_call + 1
        self._remote[call.id] = call
        return call.id

    def cancel(self, call: Call, reason: str) -> None:
        self._remote.pop(call.id, None)
        self.port.send(Cancel(self.id, call.id, reason))

    def set_alarm(self, run: Run, ms: float) -> Alarm:
        alarm = Alarm(run)
        self.port.send(messages.Alarm(self.id, self.register(alarm), max(ms, 0.0)))
        return alarm

    def emit(self, chunk: Value) -> None:
        self.port.send(Chunk(self.id, 0, chunk.blob))
        self._emitted += 1
        self._update_window()
        if self._just_taken is not None:
            self._unacknowledged.add(self._just_taken)
            self._just_taken = None
        self.port.unflushed.add(self)

    def _update_window(self) -> None:
        assert isinstance(self._top, StreamCall)
        self._top.wanted = self._emitted - self._consumed < WINDOW
        if self._top.wanted and self._top.child is not None:
            self._top.child.wake()

    def note_taken(self, stream: StreamCall) -> None:
        self._just_taken = stream
        self._unacknowledged.add(stream)
        self.port.unflushed.add(self)

    def _pending_report(self) -> Report:
        if self._report is None:
            self._report = Report(self.id, [], [], [], [])
            self.port.unflushed.add(self)
        return self._report

    def report(self, settle: messages.Settle) -> None:
        settles = (self._report or self._pending_report()).settles
        settles.append(settle)
        if len(settles) >= _SETTLES_PER_EARLY_REPORT and len(self.port.segments) == 1:
            self.port.flush()  # the host is idle, and can write these while the rest unwind
        elif len(settles) >= _SETTLES_PER_REPORT:
            self.flush()

    def report_fault(self, fault: Fault) -> None:
        self._pending_report().faults.append(fault)
        self.port.flush()

    def flush(self) -> None:
        if self._report is not None:
            self.port.send(self._report)
            self._report = None
        # The host keeps the chunk just read until something is yielded, in case this worker is lost.
        while self._unacknowledged:
            stream = self._unacknowledged.pop()
            self.port.send(Credit(self.id, stream.id, max(0, stream.taken - (stream is self._just_taken))))
