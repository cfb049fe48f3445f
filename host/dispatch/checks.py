"""The host distrusts the worker: what a segment sends is checked again here, and what it is sent is cut to size.

An honest worker has made each of these checks already, and has failed the hook that broke one. So a message that
fails here shows a worker that has been taken over. `ProtocolError` ends its process, and the segment is replayed.
"""

from hookfold.host.base.api_errors import ApiFailure, Hindered
from hookfold.host.base.errors import HookFailed
from hookfold.host.base.values import Answer, Refusal, TraceEntry, Value
from hookfold.host.dispatch.aliases import shown
from hookfold.host.dispatch.chain import Link, SegmentPlan
from hookfold.host.dispatch.state import Bypass, SegmentState
from hookfold.protocol import messages, verdict
from hookfold.protocol.catalogue import spec_of
from hookfold.protocol.data import InvalidData
from hookfold.protocol.events import JUMPS, TIERS
from hookfold.protocol.framing import ProtocolError
from hookfold.protocol.text import clip

_WITHHELD = "(its message is withheld, since a managed plugin hooks this call)"


def _link(segment: SegmentState, position: int) -> Link:
    if position >= len(segment.plan.links) or segment.marks.get(position) is messages.HIDDEN:
        raise ProtocolError("it named a link that is not in the segment")
    return segment.plan.links[position]


def sized(segment: SegmentState, blob: bytes) -> Value:
    if len(blob) > segment.plan.limits.value_bytes:
        raise ProtocolError("it sent a value that is over the limit value_mb")
    return Value(blob)


def _value(segment: SegmentState, sent: int | bytes) -> Value:
    """Return a value that the worker has sent whole, or named by its number because the host holds it."""
    if isinstance(sent, bytes):
        return sized(segment, sent)
    if (value := segment.held.get(sent)) is None:
        raise ProtocolError("it referred to a value that the host does not hold")
    return value


def call_next(segment: SegmentState, call: messages.CallNext) -> tuple[Value, Bypass]:
    """Check a `next`, and return its event and the tiers that it jumps over."""
    plan, bypass = segment.plan, segment.bypass
    if plan.role != "hooks":
        raise ProtocolError("it called next from a provider or a timer")
    if (e := _value(segment, call.input)) is not segment.e:
        plan.spec.check_input(e.data)
        if plan.spec.dropped_pins(segment.e.data, e.data):
            raise ProtocolError("it dropped a pinned field")
    for position, tier in call.jumps:
        if tier not in JUMPS.get(plan.tier, ()):
            raise ProtocolError(f"a hook in the {plan.tier} tier may not jump to {tier}")
        if tier not in _link(segment, position).plugin.inventory.jumps:
            raise ProtocolError(f"a hook made a jump to {tier} that is not in its inventory")
        between = TIERS[TIERS.index(plan.tier) + 1 : TIERS.index(tier)]
        bypass = {**dict.fromkeys(between, _link(segment, position).plugin.name), **bypass}
    return e, bypass


def disguise(segment: SegmentState, passed: Value) -> str | None:
    """Return why an event may not go on, if it has bytes where the dispatch began with text.

    The worker checks each hook's own step. Two hooks could still drop some text, and then put bytes in its place.
    """
    if passed is segment.e:
        return None
    plan, original = segment.plan, segment.dispatch.e.data
    try:
        plan.spec.check_passed(shown(plan.spec, plan.alias, original) if plan.alias else original, passed.data)
    except InvalidData as error:
        return f"the {plan.tier} tier passed on a malformed event: {error}"
    return None


def call_api(segment: SegmentState, call: messages.CallApi) -> tuple[Link, Value]:
    link, e = _link(segment, call.link), sized(segment, call.input)
    if not isinstance(e.data, dict):
        raise ProtocolError("an api call's parameters are not a map")
    return link, e


def report(segment: SegmentState, report: messages.Report) -> None:
    count = len(segment.plan.links)
    for settle in report.settles:
        if settle.link >= count:
            raise ProtocolError("it settled a link that is not in the segment")
    for position in (*report.missed, *report.reentered, *(fault.link for fault in report.faults)):
        _link(segment, position)
    if len(segment.settles) + len(segment.replay_log.faults) > 3 * count * count * (
        segment.plan.limits.calls_per_hook + 1
    ):
        raise ProtocolError("it settled more links than the limit calls_per_hook allows")


def answer(segment: SegmentState, done: messages.Done) -> Answer | None:
    """Check a segment's `Done`, and return its answer with the whole trace, or None if no link wanted it."""
    plan, nexts = segment.plan, segment.nexts
    if done.error is not None and done.error.kind == "Unheard" and not done.error.call:
        if segment.replay_log.last_next is not None or segment.emitted or plan.role != "hooks":
            raise ProtocolError("it passed over an event that it had acted on")
        return None
    links, tier, event = plan.links, plan.tier, plan.spec.name
    values = [*(_value(segment, sent) for sent in done.values), None]
    try:
        trace = [
            TraceEntry(
                links[row.link].plugin.name, tier, event, row.outcome, row.reason, row.ms,
                values[row.received], values[row.returned], False, links[row.link].lift_key,
            )
            for row in done.trace
        ]  # fmt: skip
    except IndexError:
        raise ProtocolError("its trace names a link or a value that does not exist") from None
    if (beneath := nexts.get(done.beneath)) is not None and beneath.answer is not None:
        trace += beneath.answer.trace
    if done.error is not None:
        return Answer(None, _error(segment, done.error), trace)
    if done.result is None:
        raise ProtocolError("it gave neither a result nor an error")
    result = _value(segment, done.result)
    plan.spec.check_result(result.data)
    _check_decision(segment, result)
    if done.imposed is not None:
        result = Refusal(result, done.imposed)
    return Answer(result, None, trace)


def _check_decision(segment: SegmentState, result: Value) -> None:
    """Check that a segment has not loosened a decision without the right to, nor hidden a denial behind an `ask`."""
    plan, links, nexts = segment.plan, segment.plan.links, segment.nexts
    if plan.spec.users_only_tighten and all(link.tightens_only for link in links):
        decisions = [call.answer.value.data for call in nexts.values() if call.answer and call.answer.value]
        if all(verdict.loosens(result.data, beneath) for beneath in decisions or [None]):
            raise ProtocolError("it loosened a decision without `approve`")
    if len(links) == 1 and verdict.must_consult(plan.spec, result.data):  # of several, an inner one may have answered
        answers = [call.answer for call in nexts.values() if call.answer]
        if all(one.value is not None and verdict.loosens(result.data, one.value.data) for one in answers):
            raise ProtocolError("it asked without heeding the links beneath it")


def _error(segment: SegmentState, error: messages.Error) -> Exception:
    """Return the exception that a segment ended with: a hook's failure, or the very object that came from beneath."""
    if not error.call:
        if segment.plan.role == "hooks":
            return HookFailed(error.message)
        return (Hindered if error.kind == "Hindered" else ApiFailure)(error.message)
    call = segment.nexts.get(error.call)
    if call is None or call.answer is None or call.answer.error is None:
        raise ProtocolError("it passed up an error that core did not raise")
    return call.answer.error


def _is_screen(plan: SegmentPlan, entry: TraceEntry) -> bool:
    """Return whether that segment may not read the text of errors from that link or beneath it."""
    return (
        plan.tier == "user" and entry.tier == "append" and not entry._is_bypassed and spec_of(entry.event).hides_errors
    )


def error_for_worker(plan: SegmentPlan, answer: Answer, call: int) -> messages.Error:
    error = answer.error
    try:
        text = _WITHHELD if any(_is_screen(plan, entry) for entry in answer.trace) else str(error)
    except Exception:
        text = "(its message could not be read)"
    return messages.Error(clip(type(error).__name__, 200), clip(text), call)


def trace_for_worker(plan: SegmentPlan, trace: list[TraceEntry]) -> tuple[list[messages.EntryBeneath], list[bytes]]:
    """Return the trace beneath a segment as rows, and the values that those name by position.

    A user's hook may not read what an `append` link removed. Contents that would not fit a frame are left out.
    """
    blobs: list[bytes] = []
    places: dict[Value | None, int] = {None: -1}
    room = plan.limits.value_bytes

    def place(value: Value | None) -> int:
        nonlocal room
        if value is not None and value not in places:
            room -= len(value.blob)
            places[value] = len(blobs) if room >= 0 and value.is_sound() else -1
            if places[value] >= 0:
                blobs.append(value.blob)
        return places[value]

    rows, is_hidden, is_screened = [], False, any(_is_screen(plan, entry) for entry in trace)
    for entry in trace:
        contents = (-1, -1) if is_hidden else (place(entry._received), place(entry._returned))
        is_safe = not (is_hidden or (is_screened and entry.tier != "user")) or entry._is_bypassed
        reason = entry.reason if is_safe else None
        rows.append(messages.EntryBeneath(entry.plugin, entry.tier, entry.outcome, reason, entry.ms, *contents))
        is_hidden |= plan.tier == "user" and entry.tier == "append"
    return rows, blobs
