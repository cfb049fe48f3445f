"""On `tool.check` and `classic.*`, the final decision is never looser than an `append` link's own.

A user's hook is outside `append`, so in a plain fold it could overrule that tier. Here, once the `user` tier has
answered, its result is tightened to what `append` said. Only the tier's own part counts: a user's hook may still
overrule a decision that `append` merely passed up from beneath.

The host works out that own part by comparing what the tier said with what its `next` gave. In three cases that is not
enough, and the tier is run again: it was never asked about the real event, its own part is in doubt, or a user's hook
has rewritten the tool's input. `rules.py` has the table.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from hookfold.host.base.values import Answer, Refusal, Sink, Value
from hookfold.host.dispatch.managed.tiers import AppendRun, TierRunner, without_stand_in
from hookfold.host.dispatch.state import Bypass
from hookfold.protocol.data import same
from hookfold.protocol.decisions import Decision, merge, strictness, with_reason_of

_REWRITES = ("updated_input", "updated_output")
#: The fields, beside the decision and its reason, in which a managed link's word stands.
_STANDING = ("stop", *_REWRITES)

#: The event that the `append` tier was run on again, and its answer; or None if there was no need.
_Rerun = tuple[Value, Answer] | None


def _own_part(result: Mapping[str, Any], beneath: list[Mapping[str, Any]]) -> Decision:
    """Return the part of a result that was not merely passed up from one of the results beneath."""
    own = {key: result.get(key) for key in _STANDING if not any(same(result.get(key), one.get(key)) for one in beneath)}
    said = {key: result.get(key) for key in ("decision", "reason")}
    is_passed_up = any(said == {key: one.get(key) for key in said} for one in beneath)
    return merge([own, {} if is_passed_up else said])


def _appends_own(runs: Iterable[AppendRun]) -> Decision:
    """Return the `append` tier's own part in all these runs. Its rewrites of an event that was not real are dropped."""
    return merge(
        _own_part(run.value.data, [run.beneath()]) | ({} if run.is_real else dict.fromkeys(_REWRITES))
        for run in runs
        if run.has_answered
    )


def _rerun_could_not_change(run: AppendRun, result: Decision, has_command_hooks: bool) -> bool:
    """Return whether the result would be the same however much of what the tier said in this run was its own."""
    said = run.value.data
    own = _appends_own([run])
    is_asking = said.get("decision") == "ask"
    if strictness(result) < strictness(said) or (said.get("stop") and not result.get("stop")):
        return False
    if not run.has_answered:
        return True
    if has_command_hooks and ((is_asking and "decision" not in own) or (said.get("stop") and "stop" not in own)):
        return False  # a user's command hook may have said the same, so that it would look passed up
    if is_asking and result.get("decision") == "ask" and result.get("reason") != said.get("reason"):
        return False
    return all(said.get(key) is None or same(said[key], result.get(key)) for key in _REWRITES)


def _tightened(result: Mapping[str, Any], own: Decision) -> Decision:
    """Return a result with the tier's own stop and rewrites, and its decision if that is stricter or both ask."""
    held = {**result, **{key: own[key] for key in _STANDING if key in own}}
    both_ask = own.get("decision") == "ask" and result.get("decision") == "ask"
    if strictness(own) > strictness(result) or both_ask:
        return with_reason_of({**held, "decision": own["decision"]}, own)
    return held


class Deciding:
    """Runs one dispatch under this rule. `run_under_managed_rule` makes it, and drops it when `run` has ended."""

    def __init__(self, tiers: TierRunner) -> None:
        self._tiers = tiers
        self._dispatch = tiers.dispatch
        #: Each result that the `prepend` tier's `next` gave, and the `append` tier's own part in all of them.
        self._given_to_prepend: list[Mapping[str, Any]] = []
        self._append_decision: Decision = {}

    async def run(self) -> tuple[Answer, Decision | None]:
        """Return the answer, and what the managed links themselves said, as far as it stood."""
        answer = await self._tiers.through_prepend(self._beneath_prepend)
        if answer.value is None:
            return answer, None
        result = answer.value.data
        prepends = _own_part(result, self._given_to_prepend)
        own = self._append_decision | prepends
        if prepends.get("decision") not in (None, self._append_decision.get("decision")):
            own = with_reason_of(own, prepends)
        stood = [key for key in ("decision", "stop") if key in own and own[key] == result.get(key)]
        return answer, merge([{key: own.get(key) for key in (*stood, "reason")}])

    async def _beneath_prepend(self, e: Value, bypass: Bypass, sink: Sink | None) -> Answer:
        answer, runs = await self._tiers.through_users(e, bypass)
        if answer.value is not None and self._tiers.has_append(bypass):
            answer = await self._enforce_append(e, answer.value, answer, runs)
        if answer.value is not None:
            self._given_to_prepend.append(answer.value.data)
        return answer

    async def _enforce_append(self, e: Value, given: Value, answer: Answer, runs: list[AppendRun]) -> Answer:
        """Tighten what the `user` tier has given to the `append` tier's own part, after any reruns that this needs."""
        trace = answer.trace
        for rerun in (self._rerun_if_unasked, self._rerun_if_in_doubt, self._rerun_if_rewritten):
            asked = await rerun(e, _tightened(given.data, _appends_own(runs)), runs)
            if asked is not None:
                passed, verdict = asked
                trace = trace + without_stand_in(verdict.trace)
                if verdict.value is None:
                    return Answer(None, verdict.error, trace)
                runs.append(AppendRun(passed, verdict.value, verdict.trace))
        own = _appends_own(runs)
        self._append_decision = merge([self._append_decision, own])
        imposed = [run.value for run in runs if isinstance(run.value, Refusal)]
        if imposed and own.get("decision") == "deny" and "stop" not in own:  # a `Refusal` keeps why it was imposed
            return Answer(imposed[-1], None, trace)
        held = _tightened(given.data, own)
        return Answer(given if same(held, given.data) else self._tiers.value(held), None, trace)

    async def _rerun_if_unasked(self, e: Value, result: Decision, runs: list[AppendRun]) -> _Rerun:
        """Run the tier on the real event if a user's hook answered without `next`, or passed on another event."""
        dispatch = self._dispatch
        has_effect = dispatch.spec.side_effect
        if any(run.is_real for run in runs) or (result.get("decision") == "deny" and not has_effect):
            return None
        if has_effect or dispatch.request.core is None or dispatch.core_ran:
            return await self._judge(e)
        return e, await self._tiers.from_append_down(e, {})

    async def _rerun_if_in_doubt(self, e: Value, result: Decision, runs: list[AppendRun]) -> _Rerun:
        """Run the tier alone if the result is looser than something that it seemed only to pass up.

        A link that passed up a denial may have had one of its own, and no need to say so.
        """
        is_classic = self._dispatch.spec.command_event is not None
        real = [run for run in runs if run.is_real]
        if not real or any(_rerun_could_not_change(run, result, is_classic) for run in real):
            return None
        return await self._judge(e)

    async def _rerun_if_rewritten(self, e: Value, result: Decision, runs: list[AppendRun]) -> _Rerun:
        """Run the tier on the rewritten call, if the result holds an `updated_input` that is not the tier's own."""
        rewrite = result.get("updated_input")
        if rewrite is None or "tool_input" not in e.data or result.get("decision") == "deny":
            return None
        if same(rewrite, e.data["tool_input"]) or same(rewrite, _appends_own(runs).get("updated_input")):
            return None
        return await self._judge(self._tiers.value({**e.data, "tool_input": rewrite}))

    async def _judge(self, e: Value) -> _Rerun:
        """Run the tier with no objection from beneath, so that whatever it says is its own."""
        beneath = {} if self._dispatch.spec.command_event else {"decision": "allow"}
        return e, await self._tiers.judge(e, lambda passed: beneath)
