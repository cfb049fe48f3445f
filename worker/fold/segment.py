"""A segment: one dispatch's passage through the neighbouring links that live in this worker.

The host's `Start` becomes the outermost `next` call, `_top`. `descend` gives a call to the first link that wants it, as
a new `Run`. When that link's hook calls `next`, its call descends in turn. A call that passes the last link goes to the
host as `CallNext`, and the host's `Reply` finishes it. Results then travel back up: each finished call wakes the run
that made it, and each settled run finishes the call above it.

Runs never call one another directly. Each is a generator that waits in `_ready` for `work` to resume it, so a long
chain needs no deep stack and several segments can take turns. Once `_top` is finished and no run is left, the segment
sends `Done`.

What each link did is gathered in a `Report`, which is sent before the worker next waits. On a streaming event the
segment also keeps the flow control: it stays within `WINDOW` chunks of the host's `Credit`, and sends credit for the
chunks that its hooks have read.
"""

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

#: A report is sent once it has this many settles; sooner if the worker has only one segment.
_SETTLES_PER_REPORT, _SETTLES_PER_EARLY_REPORT = 100, 11
#: How many failed `api` calls that nobody awaited are kept for the log.
_FAILED_CALLS_KEPT = 20


class Segment:
    """One dispatch in this worker. `Port.segments` holds it from the host's `Start` until it has sent `Done`."""

    def __init__(self, port: Port, plan: Plan, start: messages.Start) -> None:
        self.port = port
        self.meter = port.meter
        self.limits = port.limits
        self.is_replay = start.is_replay
        self.plan = plan
        self.id = start.segment
        self.session = start.session
        self.marks = start.marks
        self.cwd = start.cwd
        self.faults = start.faults
        self.down = start.down
        self.called = start.called
        self.lifted = start.lifted
        self._origin = start.origin
        #: By each link's position, how many `next` calls its runs have made beyond their first.
        self.further_calls: dict[int, int] = defaultdict(int)
        self.call_type: type[NextCall] = StreamCall if plan.event.streams else NextCall
        self._top = self.call_type(None, Value.from_host(start.input, 0), "", ())
        self._ready: deque[Run] = deque()
        #: Whether the segment is at work, or in one of the port's queues.
        self._is_queued = False
        #: How many runs have begun and not ended.
        self._live = 0
        self.failed_calls: deque[ApiCall] = deque(maxlen=_FAILED_CALLS_KEPT)
        #: The calls that the host has yet to answer, by their ids.
        self._remote: dict[int, Call] = {}
        self._last_call = 0
        self._report: Report | None = None
        #: How many chunks were sent to the host, and for how many it has given credit.
        self._emitted = self._consumed = 0
        #: The streams from the host that are owed a `Credit`.
        self._unacknowledged: set[StreamCall] = set()
        #: The stream whose latest chunk was read, with nothing sent outwards since.
        self._just_taken: StreamCall | None = None

    @property
    def origin(self) -> FrozenMap:
        plugin, tier, surface = self._origin
        if surface is None:
            return FrozenMap(plugin=plugin, tier=tier)
        return FrozenMap(plugin=plugin, tier=tier, surface=surface)

    def begin(self) -> None:
        """Give the event to the first link, or to the timer's callback, and queue the segment for work."""
        if isinstance(self._top, StreamCall):
            self._top.wanted = True
        if self.plan.role == "timer":
            self._fire(self._top.input.data["timer"])
        else:
            self.descend(self._top, 0)
        self._queue()

    def _fire(self, timer: int) -> None:
        """Run a timer's callback as the hook of the plan's one link, unless the timer has been cancelled."""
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
        links = self.plan.links
        marks = self.marks
        while position < len(links):
            link = links[position]
            mark = marks.get(position) if marks else None
            if mark is not None and mark.failure_cause is None:
                pass  # the link is hidden from this dispatch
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
        """Give the run's call to the links after it, because its matcher's regex missed."""
        run.out.child = None
        self._pending_report().missed.append(run.position)
        self.descend(run.out, run.position + 1)

    def asks_handler(self, position: int) -> bool:
        """Return whether a re-entered link's handler is to be asked: it has opted in, and this is the first time."""
        link = self.plan.links[position]
        return self.marks[position].is_first and link.catches_reentry and link.handler is not None

    def _refuses_reentry(self, link: Link, mark: messages.Mark) -> bool:
        """Return whether a re-entered link must refuse the event instead of being passed over."""
        assert mark.failure_cause is not None
        return verdict.verdict(self.plan.event, link.fail, mark.failure_cause) is not Verdict.BENEATH

    # Scheduling.

    def schedule(self, run: Run) -> None:
        """Queue a run to be resumed."""
        self._ready.append(run)
        if not self._is_queued:
            self._queue()

    def _queue(self) -> None:
        if not self._is_queued:
            self._is_queued = True
            self.port.active.append(self)

    def work(self, until: float, has_turn: bool = False) -> None:
        """Resume ready runs until none is left or the clock passes `until`. Send `Done` if that was all.

        A slow plugin's run moves the segment to the port's deferred queue, unless `has_turn` says that its turn has
        come.
        """
        ready = self._ready
        meter = self.meter
        while ready:
            if meter.slow and not has_turn and meter.is_slow(ready[0]):
                self.port.deferred.append(self)
                return
            run = ready.popleft()
            if next(run.task, True):  # a task yields only None, so True means that it has ended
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
        """Take a message from the host. One for a call that has been cancelled is dropped."""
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
        """Give a call its id, and keep it until the host answers."""
        call.id = self._last_call = self._last_call + 1
        self._remote[call.id] = call
        return call.id

    def cancel(self, call: Call, reason: str) -> None:
        self._remote.pop(call.id, None)
        self.port.send(Cancel(self.id, call.id, reason))

    def set_alarm(self, run: Run, ms: float) -> Alarm:
        """Ask the host to wake the run after `ms`."""
        alarm = Alarm(run)
        self.port.send(messages.Alarm(self.id, self.register(alarm), max(ms, 0.0)))
        return alarm

    def emit(self, chunk: Value) -> None:
        """Send a chunk of the segment's own output to the host."""
        self.port.send(Chunk(self.id, 0, chunk.blob))
        self._emitted += 1
        self._update_window()
        if self._just_taken is not None:
            self._unacknowledged.add(self._just_taken)
            self._just_taken = None
        self.port.unflushed.add(self)

    def _update_window(self) -> None:
        """Let the outermost link produce only while it is within the window of the host's credit."""
        assert isinstance(self._top, StreamCall)
        self._top.wanted = self._emitted - self._consumed < WINDOW
        if self._top.wanted and self._top.child is not None:
            self._top.child.wake()

    def note_taken(self, stream: StreamCall) -> None:
        """Note that a hook has read a chunk from the host, which is then owed credit."""
        self._just_taken = stream
        self._unacknowledged.add(stream)
        self.port.unflushed.add(self)

    def _pending_report(self) -> Report:
        if self._report is None:
            self._report = Report(self.id, [], [], [], [])
            self.port.unflushed.add(self)
        return self._report

    def report(self, settle: messages.Settle) -> None:
        """Add a settled run to the pending report."""
        settles = (self._report or self._pending_report()).settles
        settles.append(settle)
        if len(settles) >= _SETTLES_PER_EARLY_REPORT and len(self.port.segments) == 1:
            self.port.flush()  # the host is idle, and can write these while the rest unwind
        elif len(settles) >= _SETTLES_PER_REPORT:
            self.flush()

    def report_fault(self, fault: Fault) -> None:
        """Send a fault to the host at once."""
        self._pending_report().faults.append(fault)
        self.port.flush()

    def flush(self) -> None:
        """Queue the pending report and credits on the port."""
        if self._report is not None:
            self.port.send(self._report)
            self._report = None
        # The host keeps the chunk just read until something is yielded, in case this worker is lost.
        while self._unacknowledged:
            stream = self._unacknowledged.pop()
            consumed = stream.taken - 1 if stream is self._just_taken else stream.taken
            self.port.send(Credit(self.id, stream.id, max(0, consumed)))
