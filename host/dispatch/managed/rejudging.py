"""After a rewrite at PreToolUse, the `append` tier sees the call that will run."""

from collections.abc import Iterable, Mapping
from typing import Any

from hookfold.host.base.values import Value, failure_cause_of
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.protocol.data import InvalidData
from hookfold.protocol.verdict import FailureCause

ToolEvent = dict[str, Any]


async def judged_again(
    dispatch: Dispatch, earlier: Iterable[ToolEvent], e: ToolEvent
) -> tuple[ToolEvent, Mapping[str, Any] | None]:
    """The call as the tier passes it on, and the result that stands in its place, if one does."""
    try:
        for given in earlier:
            dispatch.spec.check_passed(given, e)
    except InvalidData as error:
        return e, {"deny": f"a PreToolUse hook's rewrite is malformed: {error}"}
    if not dispatch.route.plans_of("append"):
        return e, None
    passed: list[ToolEvent] = []

    def stand_in(call: Value) -> object:
        passed.append(call.copy())
        return {"result": ""}

    answer = await dispatch.judge_again(e, stand_in)
    result = answer.result()
    # A hook that passed the call on and then failed on the stand-in has not refused it.
    refusers = [entry for entry in answer.trace if "deny" in (entry.returned or ()) and entry.outcome != "passed"]
    has_only_failed = failure_cause_of(answer.value) is FailureCause.OWN_FAULT and len(refusers) == 1
    if passed and ("deny" not in result or has_only_failed):
        return passed[-1], None
    return e, result


async def seen_by_late_links(dispatch: Dispatch, e: ToolEvent, result: object) -> object:
    """A redactor that matches only the rewritten call is not waiting above for its result, so it is handed it here."""
    if not dispatch.judged_again:
        return result
    checked = dispatch.checked_result(result).data
    return (await dispatch.judge_again(e, lambda call: checked, only_late=True)).result()
