"""When a segment cannot be run again, the host's own data says what stands.

The host does not know how far each hook got, so it treats every link that is in play as having failed. A link is in
play if it has run or still might: it is not hidden or passed over, and its matcher could take the event.
`protocol/verdict.py` says whether such a link may be passed over. If all may, the answer is that of the last `next`, or
the chain goes on beneath them. If one may not, the event is refused.

This also writes the settles and trace entries that a lost or aborted worker never sent.
"""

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
    """Return, by position, the links that have run or still might.

    A hook may have rewritten the event, so matchers are tried on it both as it came in and as any `next` passed it on.
    """
    inputs = [segment.e, *(call.input for call in segment.replay_log.nexts() if call.input)]
    in_play = {}
    for position, link in enumerate(segment.plan.links):
        if position in segment.passed_over or _is_marked_out(segment, position):
            continue
        if ("", position) in segment.settles or any(link.could_match(e.data) for e in inputs):
            in_play[position] = link
    return in_play


def _is_marked_out(segment: "Segment", position: int) -> bool:
    """Return whether a link is hidden from the dispatch, or is re-entered and may be passed over for that."""
    mark = segment.marks.get(position)
    if mark is None:
        return False
    if mark.failure_cause is None:
        return True
    return verdict.verdict(segment.plan.spec, segment.plan.links[position].fail, mark.failure_cause) is Verdict.BENEATH


def _failure_cause(segment: "Segment", position: int) -> FailureCause:
    """Return why a link gave no answer. The fault is its own only if it failed or is down, and nobody misled it."""
    mark = segment.marks.get(position)
    if mark is not None and mark.failure_cause is not None:
        return mark.failure_cause
    has_failed = segment.plan.links[position].plugin.is_down or any(
        fault.link == position for fault in segment.replay_log.faults
    )
    return FailureCause.OWN_FAULT if has_failed and position not in segment.calls.hindered else FailureCause.HINDERED


def _refuser(segment: "Segment") -> int | None:
    """Return the position of the first link that may not be passed over, or whose refusal was on its way out."""
    spec = segment.plan.spec
    refused = {position for (_, position), settle in segment.settles.items() if settle.refused}
    for position, link in links_in_play(segment).items():
        stands = verdict.verdict(spec, link.fail, _failure_cause(segment, position))
        if stands is not Verdict.BENEATH or (position in refused and not spec.refusal_prolongs):
            return position
    return None


def _runs_begun(segment: "Segment") -> list[tuple[str, int]]:
    """Return the path and position of each run that must have begun, going by the calls that reached the host."""
    runs = [(site.path, site.link) for site in segment.replay_log.call_sites()]
    for call in segment.replay_log.nexts():
        runs += [(_path_above(call.path, position), position) for position in links_in_play(segment)]
    return runs


def _path_above(path: str, position: int) -> str:
    """Return the path of the run at `position` that led to a `next`: only what the links above it added."""
    if not path:
        return ""
    above = {str(link) for link in range(position)}
    return "".join(f"/{part}" for part in path.split("/")[1:] if part.partition(".")[0] in above)


def reject_unsettled(segment: "Segment", why: str, *, all_in_play: bool, falls_back: bool = False) -> None:
    """Write a `rejected` settle for each run that has begun and will now never report.

    `all_in_play` adds every link in play, begun or not. `falls_back` says that `fall_back` will answer, so that the
    census can say whether the event went on unjudged.
    """
    is_let_through = falls_back and _refuser(segment) is None
    runs = [("", position) for position in links_in_play(segment)] if all_in_play else []
    settles = [
        Settle(path, position, "rejected", 0.0, 0.0, False, False, False, why)
        for path, position in dict.fromkeys(runs + _runs_begun(segment))
        if (path, position) not in segment.settles
    ]
    segment.record(settles, abandoned=is_let_through)


def trace_of_aborted(segment: "Segment") -> list[TraceEntry]:
    """Return the trace of a segment that was aborted. The worker says how each link ended too late for this."""
    plan = segment.plan
    last = segment.replay_log.last_next
    entries = [
        TraceEntry(link.plugin.name, plan.tier, plan.spec.name, "rejected", "cancelled", 0.0, None, None)
        for link in links_in_play(segment).values()
    ]
    if last is None:
        return entries
    if last.answer is not None and last.answer.trace:
        return entries + last.answer.trace
    return [*entries, *segment.dispatch.progress.cancelled_trace]


async def fall_back(segment: "Segment", why: str) -> Answer:
    """Return the answer of a segment that was given up, once the calls that it had made have ended."""
    plan = segment.plan
    last = segment.replay_log.last_next
    if plan.role != "hooks":  # a provider or a timer has nothing beneath it
        segment.calls.end()
        failure = ApiFailure if _failure_cause(segment, 0) is FailureCause.OWN_FAULT else Hindered
        return Answer(None, failure(f"{plan.links[0].plugin.name} failed: {why}"))
    refuser = _refuser(segment)
    in_play = links_in_play(segment)
    if (receipts := segment.dispatch.request.receipts) is not None:
        for position, link in in_play.items():
            if _failure_cause(segment, position) is FailureCause.HINDERED:
                receipts.note_hindered(link.plugin, why)
    if segment.sink is not None and refuser is None and last is not None:
        await _pass_on_stream(segment)
    segment.calls.end()
    while segment.calls.blocking:
        await segment.waker.wait()

    beneath = None if last is None else last.answer
    if last is not None and beneath is not None and beneath.error is not None and not last.is_cancelled:
        refuser = None  # an error from beneath goes up as it is, since there is no result to withhold
    if refuser is not None:
        answer = _refused_for(segment, refuser, why, beneath.trace if beneath else [])
    elif beneath is not None:
        answer = beneath
    elif segment.emitted:  # the hook was answering in core's place, so there is no stream to go on with
        answer = Answer(None, HookFailed(why))
    else:
        answer = await segment.descend(segment.e, segment.bypass, segment.sink, "")

    entries = []
    event = plan.spec.name
    for position, link in in_play.items():
        stands = Verdict.REFUSE if position == refuser else Verdict.BENEATH
        outcome = verdict.outcome(stands, "throw", called=last is not None)
        entries.append(TraceEntry(link.plugin.name, plan.tier, event, outcome, why, 0.0, segment.e, answer.value))
        if position == refuser and last is None:
            break
    return Answer(answer.value, answer.error, entries + answer.trace)


def _refused_for(segment: "Segment", position: int, why: str, trace: list[TraceEntry]) -> Answer:
    """Return the answer for a link that may not be passed over: a refusal, or an error if the event has none."""
    link = segment.plan.links[position]
    reason = verdict.reason(link.plugin.name, link.fail, why)
    if segment.plan.spec.refusal:
        return Answer(_refusal(segment, reason, _failure_cause(segment, position)), None, trace)
    return Answer(None, HookFailed(reason), trace)


async def _pass_on_stream(segment: "Segment") -> None:
    """Send up the rest of the last `next`'s chunks as they are, from the first that the worker had not finished."""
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
    spec = segment.plan.spec
    dispatch = segment.dispatch
    acted = verdict.has_acted(spec, dispatch.core_ran)
    refusal = Value.of(verdict.refusal(spec, reason, acted=acted), dispatch.chain.limits.frame_bytes)
    return Refusal(refusal, Imposed(failure_cause, acted))


def reconcile(segment: "Segment", answer: Answer) -> Answer:
    """Return the answer of a replay, corrected if that left out a `next` which an earlier attempt made.

    The census gets a `diverged` record. A hook that now refuses does not know that core may have acted, so its refusal
    is made to say so.
    """
    value = answer.value
    if value is None or not segment.replay_log.unclaimed_nexts():
        return answer
    ran = "; core had already run" if segment.dispatch.core_ran else ""
    segment.diverged(None, f"it did not call next() again{ran}")
    imposed = value.imposed if isinstance(value, Refusal) else Imposed(FailureCause.OWN_FAULT, False)
    reason = segment.plan.spec.refusal_in(value.data)
    if reason is None or imposed.acted:
        return answer
    return Answer(_refusal(segment, reason, imposed.failure_cause), None, answer.trace)
