"""When a segment cannot be run again, the host's own data says what stands."""

from typing import TYPE_CHECKING

from hookfold.host.base.api_errors import ApiFailure, Hindered
from hookfold.host.base.errors import HookFailed
from hookfold.host.base.values import Answer, Refusal, TraceEntry, Value
from hookfold.host.dispatch.chain import Link
from hookfold.protocol import verdict
from hookfold.protocol.messages import Imposed, Settle
from hookfold.protocol.verdict import Ground, Verdict

if TYPE_CHECKING:
    from hookfold.host.dispatch.segment import Segment


def links_in_play(segment: "Segment") -> dict[int, Link]:
    """The links that could have matched the event, as it came in or as it went out."""
    inputs = [segment.e, *(call.input for call in segment.memory.nexts() if call.input)]
    in_play = {}
    for position, link in enumerate(segment.leg.links):
        if (mark := segment.marks.get(position)) is not None and (
            mark.ground is None or verdict.verdict(segment.leg.spec, link.fail, mark.ground) is Verdict.BENEATH
        ):
            continue
        if position not in segment.passed_over and (
            ("", position) in segment.settles or any(link.could_match(e.data) for e in inputs)
        ):
            in_play[position] = link
    return in_play


def _ground(segment: "Segment", position: int) -> Ground:
    if (mark := segment.marks.get(position)) is not None and mark.ground is not None:
        return mark.ground
    has_failed = segment.leg.links[position].plugin.is_down or any(
        fault.link == position for fault in segment.memory.faults
    )
    return Ground.OWN_FAULT if has_failed and not segment.was_hindered(position) else Ground.HINDERED


def _refuser(segment: "Segment") -> int | None:
    """The position of a link that may not be passed over, or of one whose refusal was on its way out."""
    spec = segment.leg.spec
    refused = {position for (_, position), settle in segment.settles.items() if settle.refused}
    for position, link in links_in_play(segment).items():
        stands = verdict.verdict(spec, link.fail, _ground(segment, position))
        if stands is not Verdict.BENEATH or (position in refused and not spec.refusal_prolongs):
            return position
    return None


def _runs_begun(segment: "Segment") -> list[tuple[str, int]]:
    """Those that the host has heard from. A link's path leaves out what it and the links beneath it have added."""
    runs = [(place.path, place.link) for place in segment.memory.calling_places()]
    for call in segment.memory.nexts():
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
    leg, last = segment.leg, segment.memory.last_next
    entries = [
        TraceEntry(link.plugin.name, leg.tier, leg.spec.name, "rejected", "cancelled", 0.0, None, None)
        for link in links_in_play(segment).values()
    ]
    return [*entries, *((last.answer and last.answer.trace) or segment.dispatch.cut_short if last else ())]


async def fall_back(segment: "Segment", why: str) -> Answer:
    leg, spec, last = segment.leg, segment.leg.spec, segment.memory.last_next
    if leg.role != "hooks":
        segment.calls.end()
        failure = ApiFailure if _ground(segment, 0) is Ground.OWN_FAULT else Hindered
        return Answer(None, failure(f"{leg.links[0].plugin.name} failed: {why}"))
    refuser, in_play = _refuser(segment), links_in_play(segment)
    if (heard := segment.dispatch.heard) is not None:
        heard.update({link.plugin: why for at, link in in_play.items() if _ground(segment, at) is Ground.HINDERED})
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
            answer = await segment.descend(segment.e, segment.bypass, segment.sink, "")
    else:
        reason = verdict.reason(leg.links[refuser].plugin.name, leg.links[refuser].fail, why)
        trace = last.answer.trace if last and last.answer else []
        if spec.refusal:
            answer = Answer(_refusal(segment, reason, _ground(segment, refuser)), None, trace)
        else:
            answer = Answer(None, HookFailed(reason), trace)

    entries = []
    for position, link in in_play.items():
        stands = Verdict.REFUSE if position == refuser else Verdict.BENEATH
        outcome = verdict.outcome(stands, "throw", called=last is not None)
        entries.append(TraceEntry(link.plugin.name, leg.tier, spec.name, outcome, why, 0.0, segment.e, answer.value))
        if position == refuser and last is None:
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


def _refusal(segment: "Segment", reason: str, ground: Ground) -> Value:
    spec, dispatch = segment.leg.spec, segment.dispatch
    acted = verdict.has_acted(spec, dispatch.core_ran)
    refusal = Value.of(verdict.refusal(spec, reason, acted=acted), dispatch.chain.limits.frame_bytes)
    return Refusal(refusal, Imposed(ground, acted))


def reconcile(segment: "Segment", answer: Answer) -> Answer:
    """After a replay that left out a `next` which the first attempt made."""
    if (value := answer.value) is None or not segment.memory.unclaimed_nexts():
        return answer
    ran = "; core had already run" if segment.dispatch.core_ran else ""
    segment.diverged(None, f"it did not call next() again{ran}")
    imposed = value.imposed if isinstance(value, Refusal) else Imposed(Ground.OWN_FAULT, False)
    if (reason := segment.leg.spec.refusal_in(value.data)) is None or imposed.acted:
        return answer
    return Answer(_refusal(segment, reason, imposed.ground), None, answer.trace)
