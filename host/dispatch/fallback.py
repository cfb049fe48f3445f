"""When a segment cannot be run again, its hooks fail by the host's own data: a closed one refuses."""

from typing import TYPE_CHECKING

from hookfold.host.base.api_errors import ApiFailure
from hookfold.host.base.errors import HookFailed
from hookfold.host.base.values import Answer, TraceEntry, Value, Withheld
from hookfold.host.dispatch.chain import Link
from hookfold.protocol import verdict
from hookfold.protocol.messages import Settle
from hookfold.protocol.verdict import Ground, Verdict

if TYPE_CHECKING:
    from hookfold.host.dispatch.segment import Segment


def links_in_play(segment: "Segment") -> dict[int, Link]:
    """The links that could have matched the event, as it came in or as it went out."""
    inputs = [segment.e, *(call.input for call in segment.memory.nexts() if call.input)]
    origin, spec = segment.dispatch.origin, segment.leg.spec
    in_play = {}
    for position, link in enumerate(segment.leg.links):
        mark = segment.marks.get(position)
        if mark == "hidden" or position in segment.passed_over:
            continue
        reentry = verdict.reentry(link.plugin.name, origin.plugin, origin.tier)
        if mark and verdict.verdict(spec, link.closed, reentry) is Verdict.BENEATH:
            continue
        if ("", position) in segment.settles or any(link.could_match(e.data) for e in inputs):
            in_play[position] = link
    return in_play


def _refuser(segment: "Segment") -> Link | None:
    """A link that may not be passed over, or one whose refusal was on its way out."""
    refused = {position for (_, position), settle in segment.settles.items() if settle.refused}
    for position, link in links_in_play(segment).items():
        if position in refused or verdict.verdict(segment.leg.spec, link.closed, Ground.FAILED) is not Verdict.BENEATH:
            return link
    return None


def reject_unsettled(segment: "Segment", why: str, *, falls_back: bool = False) -> None:
    is_let_through = falls_back and _refuser(segment) is None
    settles = [
        Settle("", position, "rejected", 0.0, 0.0, False, False, False, why)
        for position in links_in_play(segment)
        if ("", position) not in segment.settles
    ]
    segment.settles.update({("", settle.link): settle for settle in settles})
    if settles:
        segment.ledger.settle(segment.leg, settles, abandoned=is_let_through)


def trace_of_aborted(segment: "Segment") -> list[TraceEntry]:
    """The worker tells the census how each link ended, but too late for the trace."""
    leg, last = segment.leg, segment.memory.last_next
    entries = [
        TraceEntry(link.plugin.name, leg.tier, leg.spec.name, "rejected", "cancelled", 0.0, None, None)
        for link in links_in_play(segment).values()
    ]
    return [*entries, *((last.answer and last.answer.trace) or segment.dispatch.cut_short if last else ())]


async def fall_back(segment: "Segment", why: str) -> Answer:
    spec, last = segment.leg.spec, segment.memory.last_next
    if segment.leg.role != "hooks":
        segment.calls.end()
        return Answer(None, ApiFailure(f"{segment.leg.links[0].plugin.name} failed: {why}"))
    refuser = _refuser(segment)
    if segment.sink is not None and refuser is None and last is not None:
        await _pass_on_stream(segment)
    segment.calls.end()
    while segment.calls.blocking:
        await segment.bell.wait()

    if refuser is None or (last and last.answer and last.answer.error is not None and not last.is_cancelled):
        refuser = None
        if last is not None and last.answer is not None:
            answer = last.answer
        elif segment.emitted:  # the hook was answering in core's place, so there is no stream to go on with
            answer = Answer(None, HookFailed(why))
        else:
            answer = await segment.descend(segment.index + 1, segment.e, segment.bypass, segment.sink)
    else:
        reason = verdict.reason(refuser.plugin.name, why)
        trace = last.answer.trace if last and last.answer else []
        answer = (
            Answer(_refusal(segment, reason), None, trace) if spec.refusal else Answer(None, HookFailed(reason), trace)
        )

    entries = []
    for link in links_in_play(segment).values():
        stands = Verdict.REFUSE if link is refuser else Verdict.BENEATH
        outcome = verdict.outcome(stands, "throw", called=last is not None)
        entries.append(
            TraceEntry(link.plugin.name, segment.leg.tier, spec.name, outcome, why, 0.0, segment.e, answer.value)
        )
        if link is refuser and last is None:
            break
    return Answer(answer.value, answer.error, entries + answer.trace)


async def _pass_on_stream(segment: "Segment") -> None:
    last = segment.memory.last_next
    assert last is not None and last.feed is not None and segment.sink is not None
    for call in segment.memory.nexts():
        if call is not last:
            call.cancel()
    while last.feed.chunks or last.answer is None:
        if last.feed.chunks:
            await segment.sink.send(last.feed.take())
        else:
            await segment.bell.wait()


def _refusal(segment: "Segment", reason: str) -> Value:
    spec, dispatch = segment.leg.spec, segment.dispatch
    acted = verdict.has_acted(spec, dispatch.core_ran)
    refusal = verdict.refusal(spec, reason, acted=acted)
    return (Withheld if acted else Value).of(refusal, dispatch.chain.limits.frame_bytes)


def reconcile(segment: "Segment", answer: Answer) -> Answer:
    """After a replay that left out a `next` which the first attempt made."""
    if answer.value is None or not segment.memory.unclaimed_nexts():
        return answer
    ran = "; core had already run" if segment.dispatch.core_ran else ""
    segment.diverged(None, f"it did not call next() again{ran}")
    if (reason := segment.leg.spec.refusal_in(answer.value.data)) is None or type(answer.value) is Withheld:
        return answer
    return Answer(_refusal(segment, reason), None, answer.trace)
