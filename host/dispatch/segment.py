"""The host's end of one segment: it starts it, serves its calls, takes its reports, and outlives its worker.

Two sides drive it. The task that reads the worker's pipe calls `receive`, `recover` and the like, which never wait:
they change the stage, or leave some work, and wake `run`. `run`, in the dispatch's own task, does all that waits.
`stage.py` has the stages, and how a segment moves between them.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from hookfold.host.base.folders import as_text
from hookfold.host.base.values import Answer, Sink, Value
from hookfold.host.census.records import MISSED
from hookfold.host.dispatch import checks, unprimed
from hookfold.host.dispatch.api_server import ApiServer
from hookfold.host.dispatch.call import HostCall
from hookfold.host.dispatch.calls import Calls
from hookfold.host.dispatch.chain import SegmentPlan
from hookfold.host.dispatch.recorder import DispatchRecorder
from hookfold.host.dispatch.replay.evidence import CrashEvidence
from hookfold.host.dispatch.replay.fallback import (
    fall_back,
    links_in_play,
    reconcile,
    reject_unsettled,
    trace_of_aborted,
)
from hookfold.host.dispatch.replay.log import ReplayLog
from hookfold.host.dispatch.replay.split import ParentSegment, SplitReplay
from hookfold.host.dispatch.stage import TRANSITIONS, Stage
from hookfold.host.dispatch.state import Bypass, Descend, DispatchState, SegmentState
from hookfold.host.pool.job import Loss
from hookfold.host.pool.life import WorkerState
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.priming import Priming, Receipts
from hookfold.protocol import messages
from hookfold.protocol.events import MANAGED, check_chunk
from hookfold.protocol.framing import ProtocolError
from hookfold.protocol.messages import Mark
from hookfold.protocol.verdict import FailureCause

#: What a worker holds for a segment: its event, encoded and as data, and a hook's copy; and so much for each link.
_COPIES = 3
_LINK_BYTES = 4_096
#: The share of `wait_ms` that a segment gets even if those above it have used it all.
_LEAST_WAIT = 1 / 20
_UNPRIMED = "it has not yet received session.start"
_NOT_REACHED = "its worker was lost, and the replay did not reach it"


class Segment(SegmentState):
    """One dispatch's run of some neighbouring links in one worker, and that worker's `Job`.

    `Dispatch._descend` makes one when it reaches those links, and awaits `run`. It lasts through any replays, and after
    an abort until the worker has said how each hook ended.
    """

    idle_ticks = 0
    unserved_ticks = 0
    _chunks_forwarded = 0
    #: What the worker's `Done` said, and the `next` whose trace lies beneath that.
    _answer: Answer | None = None
    _beneath: HostCall | None = None
    _why_given_up = ""
    #: An error that `run` must raise, whatever the hooks would make of it.
    _interruption: BaseException | None = None
    #: The dispatch's own task runs a call if it is free, so that core usually runs where `dispatch` was called.
    _inline: HostCall | None = None

    def __init__(
        self,
        dispatch: DispatchState,
        recorder: DispatchRecorder,
        api: ApiServer,
        plan: SegmentPlan,
        descend: Descend,
        e: Value,
        marks: dict[int, Mark],
        bypass: Bypass,
        sink: Sink | None,
        parent: ParentSegment | None = None,
    ) -> None:
        self.dispatch = dispatch
        self.services = services = dispatch.services
        self.recorder = recorder
        self.api = api
        self.plan = plan
        self.worker = plan.worker
        self.descend = descend
        self.e = e
        self.marks = marks
        self.bypass = bypass
        self.sink = sink
        #: If this is one part of a split replay: the whole.
        self.parent = parent
        # What the worker's queue reads.
        self.id = next(services.segment_ids)
        self.plan_id = plan.id
        self.session = dispatch.request.session
        self.streams = sink is not None
        self.depth = services.depth.get()
        self.weight = _COPIES * len(e.blob) + _LINK_BYTES * (1 + len(plan.links))
        # What changes as it runs.
        self.waker = services.loop.waker()
        self.replay_log = ReplayLog(plan.limits)
        self.settles = {}
        self.nexts = {}
        self.held = {0: e}
        self.passed_over = set()
        self.calls: Calls = Calls(self)
        #: Chunks that the worker has produced, and the sink has not yet taken.
        self.outbox: deque[Value] = deque()
        if parent is not None:
            self.replay_log.faults = parent.faults(len(plan.links))

    def _move_to(self, stage: Stage) -> None:
        assert stage in TRANSITIONS[self.stage], f"a segment cannot go from {self.stage.name} to {stage.name}"
        self.stage = stage

    # In the dispatch's task.

    async def run(self) -> Answer | None:
        """Run the segment to its end and return its answer, or None if no link wanted the event after all."""
        if self.worker.state is WorkerState.RETIRED:
            self.services.require_open()
        self.recorder.hold()
        self.worker.submit(self)
        try:
            while True:
                if self._interruption is not None:
                    raise self._interruption
                if self._inline is not None:
                    await self.calls.perform(self._inline)
                    self._inline = None
                elif self.outbox:
                    await self._forward_chunk()
                elif self.stage is Stage.DONE and not self.calls.blocking:
                    break
                elif self.stage is Stage.WAITING:
                    await self._wait_to_start()
                elif self.stage is Stage.GIVEN_UP:
                    return await fall_back(self, self._why_given_up)
                elif self.stage is Stage.SPLIT:
                    return await self._run_split()
                else:
                    await self.waker.wait()
        except BaseException:
            self._abort("the dispatch was cancelled")
            with anyio.CancelScope(shield=True):
                while self.calls.descending:
                    await self.waker.wait()
            self.dispatch.progress.cancelled_trace = trace_of_aborted(self)
            raise
        finally:
            self.replay_log.release()
        answer = self._answer
        if answer is not None:
            beneath = self._beneath
            if beneath is not None and beneath.is_cancelled and not (beneath.answer and beneath.answer.trace):
                answer.trace += self.dispatch.progress.cancelled_trace
            if self.replay_log.losses:
                answer = reconcile(self, answer)
            if self.plan.spec.shapes_load and self.plan.tier not in MANAGED:
                answer = await self._only_observed(answer)
        self.calls.unlink()
        return answer

    async def _wait_to_start(self) -> None:
        """Wait for one change, and give the segment up if the dispatch has used up its `wait_ms`."""
        waiting, progress = self.worker.jobs.waiting, self.dispatch.progress
        plugin = self.unprimed_plugin() if self.worker.jobs.has_unprimed_plugins else None
        if plugin is not None and plugin.priming is Priming.STUCK:
            del waiting[self.id]
            self.give_up(f"{plugin.name} has not received session.start: {plugin.why_unprimed}")
            return
        wait_ms = self.plan.limits.wait_ms
        began, waited = anyio.current_time(), progress.waited
        with anyio.move_on_after(max(wait_ms / 1000 - waited, wait_ms / 1000 * _LEAST_WAIT)) as waited_out:
            await self.waker.wait()
        progress.waited = max(progress.waited, waited + anyio.current_time() - began)  # others may have waited too
        if waited_out.cancelled_caught and self.stage is Stage.WAITING:
            why = self.worker.why_waiting(waiting.pop(self.id))
            self.give_up(f"{why}, and the limit wait_ms of {wait_ms:g}ms has passed")

    async def _run_split(self) -> Answer:
        def run_part(plan: SegmentPlan, *arguments: Any) -> Awaitable[Answer | None]:
            return Segment(self.dispatch, self.recorder, self.api, plan, *arguments).run()

        try:
            while self.calls.blocking > self.calls.descending:  # a hook's quick calls run in order
                await self.waker.wait()
            answer = await SplitReplay(self, self.recorder, self.descend, run_part).run(self.sink)
        finally:
            reject_unsettled(self, _NOT_REACHED, all_in_play=False)
            self.calls.end()
        while self.calls.blocking:
            await self.waker.wait()
        return reconcile(self, answer)

    async def _only_observed(self, answer: Answer) -> Answer:
        """Replace the answer with the one from beneath, since only managed hooks may change a load's result.

        If a user's hook could hide a noun from a managed one above it, that one could not withhold it.
        """
        last = self.replay_log.last_next
        beneath = last and last.answer
        if not (beneath and beneath.value):
            beneath = await self.descend(self.e, self.bypass, None, "")
        own = [entry for entry in answer.trace if entry.tier == self.plan.tier and entry not in beneath.trace]
        return Answer(beneath.value, beneath.error, own + beneath.trace)

    async def _forward_chunk(self) -> None:
        """Pass one chunk up. The worker gets credit when the outbox is empty, or every half window."""
        assert self.sink is not None
        await self.sink.send(self.outbox[0])
        self.outbox.popleft()
        self._chunks_forwarded += 1
        if self.stage is Stage.RUNNING and not (self.outbox and self._chunks_forwarded % (messages.WINDOW // 2)):
            self.send(messages.Credit(self.id, 0, self._chunks_forwarded))

    def offer_inline(self, call: HostCall) -> bool:
        """Have `run` perform the call. Return False if it is busy with another, or has chunks to forward."""
        if self._inline is not None or self.sink is not None:
            return False
        self._inline = call
        self.waker.wake()
        return True

    def send(self, message: messages.Message) -> None:
        self.idle_ticks = 0
        self.worker.send(message)

    # As its worker's job.

    def unprimed_plugin(self) -> LoadedPlugin | None:
        return unprimed.awaited_plugin(self)

    def only_observes(self) -> bool:
        return all(link.fail == "open" for link in links_in_play(self).values())

    def note_waiting(self) -> None:
        self.waker.wake()

    def evidence(self) -> CrashEvidence:
        return CrashEvidence(self, self.calls.hindered)

    def plan_message(self) -> messages.Plan:
        message = self.plan.message()
        message.root = as_text(self.services.shown_root)
        message.home = as_text(self.dispatch.chain.config.home)
        return message

    def start(self) -> messages.Start:
        self._move_to(Stage.RUNNING)
        request, replay_log = self.dispatch.request, self.replay_log
        start = messages.Start(self.id, self.plan.id, self.e.blob, request.origin, request.session, self.marks)
        if request.cwd is not None:
            start.cwd = as_text(request.cwd)
        if request.lifts is not None and request.lifts.granted:
            start.lifted = request.lifts.positions_in(self.plan)
        if self.worker.has_down_plugins:
            start.down = {at: link.plugin.why for at, link in enumerate(self.plan.links) if link.plugin.is_down}
        if self.worker.jobs.has_unprimed_plugins:
            start.down = dict.fromkeys(unprimed.dispensable_links(self), _UNPRIMED) | start.down
        if replay_log.losses or self.parent is not None:
            start.is_replay = True
            start.faults = replay_log.faults
            start.called = replay_log.next_paths()
        return start

    def is_owed_a_frame(self) -> bool:
        return not self.calls.awaited and not self.outbox

    # From the worker.

    def receive(self, message: Any) -> None:
        self.idle_ticks = self.unserved_ticks = 0
        _HANDLERS[type(message)](self, message)

    def _report(self, report: messages.Report) -> None:
        plan, recorder = self.plan, self.recorder
        checks.report(self, report)
        self.record(report.settles)
        for position in report.missed:
            recorder.reasons[plan.links[position]] = MISSED
        for position in report.reentered:
            if position not in self.passed_over:
                recorder.reentered(plan.links[position])
        self.passed_over.update(report.missed, report.reentered)
        self.replay_log.faults += report.faults

    def record(self, settles: list[messages.Settle], *, abandoned: bool = False) -> None:
        """Write settles to the census, each run's only once however often it is replayed."""
        fresh = []
        for settle in settles:
            earlier = self.settles.setdefault((settle.path, settle.link), settle)
            if earlier is settle:
                fresh.append(settle)
            elif not self.is_aborted and (earlier.outcome, earlier.refused) != (settle.outcome, settle.refused):
                self.diverged(settle.link, f"it had settled {earlier.outcome}, and now {settle.outcome}")
        if self.parent is not None:
            fresh = list(filter(self.parent.is_first, fresh))
        if fresh:
            self.recorder.settle(self.plan, fresh, abandoned=abandoned)
            if self.plan.role == "timer":
                self.calls.charge_timer(fresh[0].self_ms - fresh[0].slept_ms, has_ended=True)

    def diverged(self, position: int | None, how: str) -> None:
        """Note in the census that a hook did not do in a replay what it had done before."""
        links = self.plan.links
        who = links[position].plugin.name if position is not None else f"a hook of the {self.plan.tier} tier"
        msg = f"{who} behaved differently in a replay of {self.plan.spec.name}: {how}"
        if position is not None:
            self.recorder.note("diverged", links[position], msg)
        else:
            self.services.census.note("diverged", msg, dispatch=self.dispatch.id, tier=self.plan.tier)

    def _chunk(self, chunk: messages.Chunk) -> None:
        if self.sink is None or chunk.call or len(self.outbox) >= messages.WINDOW:
            raise ProtocolError("it sent a chunk that nobody asked for")
        value = checks.sized(self, chunk.value)
        check_chunk(value.data)
        if value.data["kind"] == "result":
            raise ProtocolError("it sent a result as a chunk")
        self.emitted += 1
        self.replay_log.is_complete = False
        if not self.is_aborted:
            self.outbox.append(value)
            self.waker.wake()

    def _done(self, done: messages.Done) -> None:
        if not self.is_aborted:
            self._answer = checks.answer(self, done)
            self._beneath = self.nexts.get(done.beneath)
        self.worker.jobs.finish(self)
        if self.replay_log.losses:
            reject_unsettled(self, _NOT_REACHED, all_in_play=False)
        if (receipts := self.dispatch.request.receipts) is not None:
            self._fill_in(receipts)
        self.calls.end()
        self._leave_worker(Stage.DONE)

    def _fill_in(self, receipts: Receipts) -> None:
        """Note who received a `session.start`. A hook did if it finished, did not match, or failed by its own fault."""
        links = self.plan.links
        for at in {*self.passed_over, *(at for _, at in self.settles)}:
            receipts.note_received(links[at].plugin)
        for (_, at), settle in self.settles.items():
            is_cut_short = settle.outcome == "rejected" and settle.failure_cause is not FailureCause.OWN_FAULT
            if (is_cut_short or settle.failure_cause is FailureCause.HINDERED) and links[at].fail != "open":
                receipts.note_hindered(links[at].plugin, settle.reason or "it was cut short")

    def _leave_worker(self, stage: Stage) -> None:
        self._move_to(Stage.ABORTED if self.is_aborted else stage)
        self.waker.wake()
        self.recorder.release()

    # Endings that the worker did not choose.

    def _abort(self, reason: str) -> None:
        """Cancel its calls, and tell the worker to cancel its hooks."""
        if self.is_aborted:
            return
        before = self.stage
        self._move_to(Stage.ABORTED if self.has_left_worker else Stage.ABORTING)
        reason = self.dispatch.progress.why_cancelled or reason
        self.outbox.clear()
        if self._inline is not None and self._inline.scope is None:  # it has not begun, and now never will
            self.calls.finish(self._inline, None)
        self.calls.cancel_all()
        if before is Stage.WAITING:
            self.worker.jobs.waiting.pop(self.id, None)
            self.give_up(reason)
        elif before is Stage.SPLIT:
            reject_unsettled(self, reason, all_in_play=False)
        elif before is Stage.RUNNING:
            self.send(messages.Abort(self.id, reason))

    def interrupt(self, error: BaseException) -> None:
        if self._interruption is None:
            self._interruption = error
        self._abort(f"the dispatch was cut short by {type(error).__name__}")
        self.waker.wake()

    def recover(self, why: str, loss: Loss) -> None:
        self.calls.disown()
        if self.replay_log.survives(loss) and self.can_replay():
            self._move_to(Stage.WAITING)
            self.worker.jobs.submit(self)
        else:
            self.give_up(why)

    def give_up(self, why: str) -> None:
        self.calls.disown()
        self._why_given_up = why
        # One that was cancelled before it had ever started has no hook to settle, unless the host is closing.
        if self.replay_log.losses or not self.is_aborted or self.worker.state is WorkerState.RETIRED:
            reject_unsettled(self, why, all_in_play=True, falls_back=not self.is_aborted)
        self._leave_worker(Stage.GIVEN_UP)

    def split(self) -> None:
        if self.sink is not None and self.replay_log.nexts():  # its hook hid from the analysis that it streams
            self.give_up("its worker was lost")
        else:
            self._leave_worker(Stage.SPLIT)


_HANDLERS: dict[type, Callable[[Segment, Any], None]] = {
    messages.Report: Segment._report,
    messages.Done: Segment._done,
    messages.Chunk: Segment._chunk,
    messages.CallNext: lambda segment, message: segment.calls.call_next(message),
    messages.CallApi: lambda segment, message: segment.calls.call_api(message),
    messages.Alarm: lambda segment, message: segment.calls.set_alarm(message),
    messages.Cancel: lambda segment, message: segment.calls.cancel(message),
    messages.Credit: lambda segment, message: segment.calls.credit(message),
}
