"""On `prompt.submit` and `session.append`, no answer reaches the embedder that the `append` tier has not seen.

The answer to these events is the text that the agent goes on with. A user's hook is outside `append`, so it could
answer without `next`, or change what came back. If the `user` tier's answer is none that `append` gave, it is therefore
turned back into an event, and `append` is run on that.
"""

from typing import Any

from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.values import Answer, Sink, Value
from hookfold.host.dispatch.core import checked_input
from hookfold.host.dispatch.managed.tiers import TierRunner, without_stand_in
from hookfold.host.dispatch.state import Bypass
from hookfold.protocol.data import InvalidData, same


class Screening:
    """Runs one dispatch under this rule. `run_under_managed_rule` makes it, and drops it when `run` has ended."""

    def __init__(self, tiers: TierRunner) -> None:
        self._tiers = tiers
        self._dispatch = tiers.dispatch
        self._spec = tiers.dispatch.spec

    async def run(self) -> Answer:
        """Run the chain. If the event must be stored and no hook let it reach core, store the answer now."""
        answer = await self._tiers.through_prepend(self._beneath_prepend)
        if answer.value is None or not self._is_unstored():
            return answer
        stored = await self._tiers.core(self._as_input(self._dispatch.e, answer.value), {}, None)
        return Answer(stored.value, stored.error, answer.trace + stored.trace)

    def _is_unstored(self) -> bool:
        """Return whether this is an event that core must store whatever the hooks do, and core has not yet run."""
        return self._spec.is_always_stored and self._dispatch.request.core is not None and not self._dispatch.core_ran

    async def _beneath_prepend(self, e: Value, bypass: Bypass, sink: Sink | None) -> Answer:
        """Run the `user` tier and all beneath it, and return an answer that is a refusal or that `append` has seen."""
        tiers = self._tiers
        refusal_in = self._spec.refusal_in
        answer, runs = await tiers.through_users(e, bypass)
        if tiers.has_append(bypass):
            for run in runs:
                if refusal_in(run.value.data) is not None and refusal_in(run.beneath()) is None:
                    return Answer(run.value, None, answer.trace)  # the tier's own refusal stands
        value = answer.value
        if value is None or refusal_in(value.data) is not None:
            return answer
        if any(value is run.value or same(value.data, run.value.data) for run in runs):
            return answer
        if self._is_unstored():
            judged = await tiers.from_append_down(self._as_input(e, value), bypass)
        elif tiers.has_append(bypass):
            own_fields = (*self._spec.result.fields, self._spec.refusal)
            last = runs[-1].value.data if runs else {}
            rest = {key: item for key, item in last.items() if key not in own_fields}
            judged = await tiers.judge(self._as_input(e, value), lambda passed: rest | self._answered(passed))
        else:
            return answer
        return Answer(judged.value, judged.error, answer.trace + without_stand_in(judged.trace))

    def _answered(self, value: Value) -> dict[str, Any]:
        """Return those of a value's fields that belong to the event's result."""
        return {name: value.data[name] for name in self._spec.result.fields if name in value.data}

    def _as_input(self, e: Value, answer: Value) -> Value:
        """Return the event with the answer's fields in place of its own, or as it was if `next` would not take that."""
        dispatch = self._dispatch
        spec = self._spec
        passed = {key: item for key, item in e.data.items() if key not in spec.result.fields} | self._answered(answer)
        try:
            spec.check_passed(e.data, passed)
            return checked_input(spec, passed, dispatch.chain.value_bytes)
        except (InvalidData, InvalidEvent) as error:
            msg = f"a hook's answer to {spec.name} is set aside, and the event goes on as it came: {error}"
            dispatch.services.census.note("warning", msg, dispatch=dispatch.id, event=spec.name)
            return e
