"""When a segment cannot be run again, the host's own data says what stands."""

from typing import TYPE_CHECKING

from hookfold.host.base.api_errors import ApiFailure, Hindered
from hookfold.host.base.errors import HookFailed
from hookfold.host.base.values import Answer, Refusal, TraceEntry, Value
from hookfold.host.dispatch.chain import Link
from hookfold.protocol import verdict
from hookfold.protocol.messages import Imposed, Settle
from hookfold.protocol.verdict import FailureCause, Verdict

if TYPE_CHECKING:
    from hookfold.host.dispatch.segment import Segment


def links_in_play(segment: "Segment") -> dict[int, Link]:
    """The links that could have matched the event, as it came in or as it went out."""
    inputs = [segment.e, *(call.input for call in segment.replay_log.nexts() if call.input)]
    in_play = {}
    for position, link in enumerate(segment.plan.links):
        if (mark := segment.marks.get(position)) is not None and (
            mark.failure_cause is None
            or verdict.verdict(segment.plan.spec, link.fail, mark.failure_cause) is Verdict.BENEATH
        ):
            continue
        if position not in segment.passed_over and (
            ("", position) in segment.settles or any(link.could_match(e.data) for e in inputs)
        ):
            in_play[position] = link
    return in_play


def _failure_cause(segment: "Segment", position: int) -> FailureCause:
    if (mark := segment.marks.get(position)) is not None and mark.failure_cause is not None:
        return mark.failure_cause
    has_failed = segment.plan.links[position].plugin.is_down or any(
        fault.link == position for fault in segment.replay_log.faults
    )
    return FailureCause.OWN_FAULT if has_failed and position not in segment.calls.hindered else FailureCause.HINDERED


def _refuser(segment: "Segment") -> int | None:
    """The position of a link that may not be passed over, or of one whose refusal was on its way out."""
    spec = segment.plan.spec
    refused = {position for (_, position), settle in segment.settles.items() if settle.refused}
    for position, link in links_in_play(segment).items():
        stands = verdict.verdict(spec, link.fail, _failure_cause(segment, position))
        if stands is not Verdict.BENEATH or (position in refused and not spec.refusal_prolongs):
            return position
    return None


def _runs_begun(segment: "Segment") -> list[tuple[str, int]]:
    """Those that the host has heard from. A link's path leaves out what it and the links beneath it have added."""
    runs = [(site.path, site.link) for site in segment.replay_log.call_sites()]
    for call in segment.replay_log.nexts():
        steps = [(step.partition(".")[0], f"/{step}") for step in call.path.split("/")[1:]]
        for position in links_in_play(segment):
            above = {*map(str, range(position))} if steps else ()
            runs.append(("".join(text for retrier, text in steps if retrier in above), position))
    return runs


def reject_unsettled(segment: "Segment", why: str, *, all_in_play: bool, falls_back: bool = False) -> None:
    is_let_through = falls_back and _refuser(segment) is None
    runs = [("", position) for position in links_in_play(segment)] if all_in_play else []
    settles = [
        Settle(path, position, "rejected", 0.0, 0.0, False, False, False, why)
        for path, position in dict.fromkeys(runs + _runs_begun(segment))
        if (path, position) not in segment.settles
    ]
    segment.record(settles, abandoned=is_let_through)


def trace_of_aborted(segment: "Segment") -> list[TraceEntry]:
    """The worker tells the census how each link ended, but too late for the trace."""
    plan, last = segment.plan, segment.replay_log.last_next
    entries = [
        TraceEntry(link.plugin.name, plan.tier, plan.spec.name, "rejected", "cancelled", 0.0, None, None)
        for link in links_in_play(segment).values()
    ]
    return [
        *entries,
        *((last.answer and last.answer.trace) or segment.dispatch.progress.cancelled_trace if last else ()),
    ]


async def fall_back(segment: "Segment", why: str) -> Answer:
    plan, spec, last = segment.plan, segment.plan.spec, segment.replay_log.last_next
    if plan.role != "hooks":
        segment.calls.end()
        failure = ApiFailure if _failure_cause(segment, 0) is FailureCause.OWN_FAULT else Hindered
        return Answer(None, failure(f"{plan.links[0].plugin.name} failed: {why}"))
    refuser, in_play = _refuser(segment), links_in_play(segment)
    if (receipts := segment.dispatch.request.receipts) is not None:
        for position, link in in_play.items():
            if _failure_cause(segment, position) is FailureCause.HINDERED:
                receipts.note_hindered(link.plugin, why)
    if segment.sink is not None and refuser is None and last is not None:
        await _pass_on_stream(segment)
    segment.calls.end()
    while segment.calls.blocking:
        await segment.waker.wait()

    if refuser is None or (last and last.answer and last.answer.error is not None and not last.is_cancelled):
        refuser = None
        if last is not None and last.answer is not None:
            answer = last.answer
        elif segment.emitted:  # the hook was answering in core's place, so there is no stream to go on with
            answer = Answer(None, HookFailed(why))
        else:
            answer = await segment.descend(segment.e, segment.bypass, segment.sink, "")
    else:
        reason = verdict.reason(plan.links[refuser].plugin.name, plan.links[refuser].fail, why)
        trace = last.answer.trace if last and last.answer else []
        if spec.refusal:
            answer = Answer(_refusal(segment, reason, _failure_cause(segment, refuser)), None, trace)
        else:
            answer = Answer(None, HookFailed(reason), trace)

    entries = []
    for position, link in in_play.items():
        stands = Verdict.REFUSE if position == refuser else Verdict.BENEATH
        outcome = verdict.outcome(stands, "throw", called=last is not None)
        entries.append(TraceEntry(link.plugin.name, plan.tier, spec.name, outcome, why, 0.0, segment.e, answer.value))
        if position == refuser and last is None:
            break
    return Answer(answer.value, answer.error, entries + answer.trace)


async def _pass_on_stream(segment: "Segment") -> None:
    last = segment.replay_log.last_next
    assert last is not None and last.feed is not None and segment.sink is not None
    for call in segment.replay_log.nexts():
        if call is not last:
            call.cancel()
    while last.feed.chunks or last.answer is None:
        if last.feed.chunks:
            await segment.sink.send(last.feed.take())
        else:
            await segment.waker.wait()


def _refusal(segment: "Segment", reason: str, failure_cause: FailureCause) -> Value:
    spec, dispatch = segment.plan.spec, segment.dispatch
    acted = verdict.has_acted(spec, dispatch.core_ran)
    refusal = Value.of(verdict.refusal(spec, reason, acted=acted), dispatch.chain.limits.frame_bytes)
    return Refusal(refusal, Imposed(failure_cause, acted))


def reconcile(segment: "Segment", answer: Answer) -> Answer:
    """After a replay that left out a `next` which the first attempt made."""
    if (value := answer.value) is None or not segment.replay_log.unclaimed_nexts():
        return answer
    ran = "; core had already run" if segment.dispatch.core_ran else ""
    segment.diverged(None, f"it did not call next() again{ran}")
    imposed = value.imposed if isinstance(value, Refusal) else Imposed(FailureCause.OWN_FAULT, False)
    if (reason := segment.plan.spec.refusal_in(value.data)) is None or imposed.acted:
        return answer
    return Answer(_refusal(segment, reason, imposed.failure_cause), None, answer.trace)
