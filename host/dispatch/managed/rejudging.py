"""On `tool.call`, the `append` tier sees the call that will run, even after a rewrite at PreToolUse.

That rewrite happens within core, beneath the whole chain. So the tool path has the tier judge the new call before the
tool runs, and afterwards shows the result to any link that did not match the call as it first came.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from hookfold.host.base.tool_event import ToolEvent
from hookfold.host.base.values import TraceEntry, Value, failure_cause_of
from hookfold.host.dispatch.core import checked_input, checked_result
from hookfold.host.dispatch.managed.tiers import TierRunner, without_stand_in
from hookfold.protocol.data import InvalidData
from hookfold.protocol.verdict import FailureCause


class Rejudged(NamedTuple):
    #: The call as the tier passes it on.
    e: ToolEvent
    #: The result that stands in the tool's place, if one does.
    ending: Mapping[str, Any] | None = None
    trace: Sequence[TraceEntry] = ()


async def judge_rewritten_call(tiers: TierRunner, earlier: Iterable[ToolEvent], e: ToolEvent) -> Rejudged:
    """Run the `append` tier on `e`. `earlier` are the forms that the call had before, which it is checked against."""
    dispatch = tiers.dispatch
    try:
        for given in earlier:
            dispatch.spec.check_passed(given, e)
    except InvalidData as error:
        return Rejudged(e, {"deny": f"a PreToolUse hook's rewrite is malformed: {error}"})
    if not dispatch.route.plans_of("append"):
        return Rejudged(e)
    passed: list[ToolEvent] = []

    def stand_in(call: Value) -> object:
        passed.append(call.copy())
        return {"result": ""}

    answer = await tiers.judge(checked_input(dispatch.spec, e, dispatch.chain.value_bytes), stand_in)
    result, trace = answer.result(), without_stand_in(answer.trace)
    # A hook that passed the call on and then failed on the stand-in has not refused it.
    refusers = [entry for entry in answer.trace if "deny" in (entry.returned or ()) and entry.outcome != "passed"]
    has_only_failed = failure_cause_of(answer.value) is FailureCause.OWN_FAULT and len(refusers) == 1
    if passed and ("deny" not in result or has_only_failed):
        return Rejudged(passed[-1], None, trace)
    return Rejudged(e, result, trace)


async def show_to_late_links(late: TierRunner, e: ToolEvent, result: object) -> object:
    """Pass the tool's result through links that match only the rewritten call, and so are not waiting for it above."""
    spec, max_bytes = late.dispatch.spec, late.dispatch.chain.value_bytes
    checked = checked_result(spec, result, max_bytes).data
    return (await late.judge(checked_input(spec, e, max_bytes), lambda call: checked)).result()
