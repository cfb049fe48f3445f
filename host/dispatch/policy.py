"""The rules for events whose answer takes effect: nothing in the `user` tier gets round an `append` link beneath it.

The chain is run in three stretches, so that the host sees what goes into the `user` tier, and all that `append` says.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from hookfold.host.base.decision import Decision, merge, strictness, with_reason_of
from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.values import Answer, Refusal, Sink, TraceEntry, Value
from hookfold.host.dispatch.chain import Leg
from hookfold.host.dispatch.state import Bottom, Bypass, DispatchState, checked_input
from hookfold.protocol.data import InvalidData, same
from hookfold.protocol.events import TIERS

#: Runs those legs round a bottom.
Fold = Callable[[list[Leg], Bottom, Value, Bypass], Awaitable[Answer]]

_STANDING = ("stop", "updated_input", "updated_output")
_STAND_IN = "stand-in"


class _Run(NamedTuple):
    """One passage through the `append` tier that gave a value."""

    e: Value
    value: Value
    trace: list[TraceEntry]


def _beneath(trace: list[TraceEntry], tier: str) -> Mapping[str, Any]:
    """What the tier was given by its last `next`, if anything."""
    lower = TIERS[TIERS.index(tier) + 1 :]
    entry = next((entry for entry in trace if entry.tier in lower and not entry._is_bypassed), None)
    return (entry and entry.returned) or {}


def own_decision(result: Mapping[str, Any], trace: list[TraceEntry], tier: str) -> Decision:
    """The part of a tier's result that it did not merely pass up."""
    if not any(entry.tier == tier and entry.outcome in ("returned", "caught") for entry in trace):
        return {}
    beneath = _beneath(trace, tier)
    own = {key: result.get(key) for key in _STANDING if not same(result.get(key), beneath.get(key))}
    if any(result.get(key) != beneath.get(key) for key in ("decision", "reason")):
        own |= {"decision": result.get("decision"), "reason": result.get("reason")}
    return merge([own])


def _held_to(result: Mapping[str, Any], own: Decision) -> Decision:
    held = {**result, **{key: own[key] for key in _STANDING if key in own}}
    if strictness(own) > strictness(result) or own.get("decision") == "ask" == result.get("decision"):
        return with_reason_of({**held, "decision": own["decision"]}, own)
    return held


def stand_in(dispatch: DispatchState, give: Callable[[Value], object]) -> Bottom:
    """In place of all that is beneath the `append` tier. It runs nothing."""

    async def bottom(e: Value, bypass: Bypass, sink: Sink | None) -> Answer:
        value = Value.of(give(e), dispatch.chain.limits.frame_bytes)
        return Answer(
            value, None, [TraceEntry("engine", "core", dispatch.spec.name, "returned", _STAND_IN, 0, e, value)]
        )

    return bottom


class Policy:
    """For one dispatch."""

    def __init__(self, dispatch: DispatchState, fold: Fold, core: Bottom) -> None:
        self._dispatch, self._spec, self._legs, self._fold, self._core = (
            dispatch, dispatch.spec, dispatch.route.legs_of, fold, core
        )  # fmt: skip

    async def run(self) -> Answer:
        dispatch, spec = self._dispatch, self._spec
        rule = self._hold_decision if spec.managed_decision_stands else self._screen
        answer = await self._fold(self._legs("prepend"), rule, dispatch.e, {})
        if answer.value is None or not self._is_unstored():
            return answer
        stored = await self._core(self._as_input(dispatch.e, answer.value), {}, None)
        return Answer(stored.value, stored.error, answer.trace + stored.trace)

    def _is_unstored(self) -> bool:
        return self._spec.is_always_stored and self._dispatch.core is not None and not self._dispatch.core_ran

    def _from_append_down(self, e: Value, bypass: Bypass) -> Awaitable[Answer]:
        return self._fold(self._legs("append", "builtin"), self._core, e, bypass)

    async def _through_users(self, e: Value, bypass: Bypass) -> tuple[Answer, list[_Run]]:
        runs = []

        async def beneath(passed: Value, bypass: Bypass, sink: Sink | None) -> Answer:
            answer = await self._from_append_down(passed, bypass)
            if answer.value is not None:
                runs.append(_Run(passed, answer.value, list(answer.trace)))
            return answer

        return await self._fold(self._legs("user"), beneath, e, bypass), runs

    # Decisions.

    async def _hold_decision(self, e: Value, bypass: Bypass, sink: Sink | None) -> Answer:
        answer, runs = await self._through_users(e, bypass)
        if answer.value is None or "append" in bypass:
            return answer
        given, trace = answer.value.data, answer.trace
        for ask in (self._unless_asked, self._if_loosened, self._if_rewritten):
            if (judged := await ask(e, _held_to(given, self._own(runs)), runs)) is not None:
                passed, verdict = judged
                trace = trace + [entry for entry in verdict.trace if entry.reason != _STAND_IN]
                if verdict.value is None:
                    return Answer(None, verdict.error, trace)
                runs.append(_Run(passed, verdict.value, verdict.trace))
        own = self._own(runs)
        self._dispatch.append_decision = merge([self._dispatch.append_decision, own])
        imposed = [run.value for run in runs if isinstance(run.value, Refusal) and own.get("decision") == "deny"]
        if imposed or same(held := _held_to(given, own), given):
            return Answer(imposed[-1] if imposed else answer.value, None, trace)
        return Answer(Value.of(held, self._dispatch.chain.limits.frame_bytes), None, trace)

    def _own(self, runs: list[_Run]) -> Decision:
        return merge(own_decision(run.value.data, run.trace, "append") for run in runs)

    async def _unless_asked(self, e: Value, result: Decision, runs: list[_Run]) -> tuple[Value, Answer] | None:
        """A user's hook answered without `next`, or passed on another event."""
        dispatch, has_effect = self._dispatch, self._spec.side_effect
        if any(same(run.e.data, e.data) for run in runs) or (result.get("decision") == "deny" and not has_effect):
            return None
        if has_effect or dispatch.core is None or dispatch.core_ran:
            return await self._judge(e, result)
        return e, await self._from_append_down(e, {})

    async def _if_loosened(self, e: Value, result: Decision, runs: list[_Run]) -> tuple[Value, Answer] | None:
        """A link that passed up a denial may have had one of its own, and no need to say so."""
        said = [run.value.data for run in runs if same(run.e.data, e.data)]
        is_as_strict = (
            strictness(result) >= strictness(one) and (result.get("stop") or not one.get("stop")) for one in said
        )
        return None if not said or any(is_as_strict) else await self._judge(e, result)

    async def _if_rewritten(self, e: Value, result: Decision, runs: list[_Run]) -> tuple[Value, Answer] | None:
        rewrite = result.get("updated_input")
        seen = [run.e.data.get("tool_input") for run in runs] + [self._own(runs).get("updated_input")]
        if rewrite is None or "tool_input" not in e.data or result.get("decision") == "deny":
            return None
        if any(same(rewrite, one) for one in seen):
            return None
        rewritten = Value.of({**e.data, "tool_input": rewrite}, self._dispatch.chain.limits.frame_bytes)
        return await self._judge(rewritten, result)

    async def _judge(self, e: Value, result: Decision) -> tuple[Value, Answer]:
        """What the `append` tier says when the decision from beneath is the one that would now stand."""
        beneath = {"decision": result["decision"]} if result.get("decision") else {}
        return e, await self._fold(self._legs("append"), stand_in(self._dispatch, lambda e: beneath), e, {})

    # Text.

    async def _screen(self, e: Value, bypass: Bypass, sink: Sink | None) -> Answer:
        spec = self._spec
        answer, runs = await self._through_users(e, bypass)
        for run in runs:
            is_dropped = spec.refusal_in(run.value.data) is not None
            if is_dropped and spec.refusal_in(_beneath(run.trace, "append")) is None and self._legs("append"):
                return Answer(run.value, None, answer.trace)
        if (value := answer.value) is None or spec.refusal_in(value.data) is not None:
            return answer
        if any(same(value.data, run.value.data) for run in runs):
            return answer
        if self._is_unstored():
            judged = await self._from_append_down(self._as_input(e, value), bypass)
        elif self._legs("append") and "append" not in bypass:
            rest = {key: item for run in runs[-1:] for key, item in run.value.data.items() if key != spec.refusal}
            rest = {key: item for key, item in rest.items() if key not in spec.result.fields}
            echo = stand_in(self._dispatch, lambda seen: rest | self._answered(seen))
            judged = await self._fold(self._legs("append"), echo, self._as_input(e, value), {})
        else:
            return answer
        trace = answer.trace + [entry for entry in judged.trace if entry.reason != _STAND_IN]
        return Answer(judged.value, judged.error, trace)

    def _answered(self, value: Value) -> dict[str, Any]:
        return {name: value.data[name] for name in self._spec.result.fields if name in value.data}

    def _as_input(self, e: Value, answer: Value) -> Value:
        """An answer that could not have been passed to `next` is set aside."""
        dispatch, spec = self._dispatch, self._spec
        passed = {key: item for key, item in e.data.items() if key not in spec.result.fields} | self._answered(answer)
        try:
            spec.check_passed(e.data, passed)
            return checked_input(dispatch.chain, spec, passed)
        except (InvalidData, InvalidEvent) as error:
            msg = f"a hook's answer to {spec.name} is set aside, and the event goes on as it came: {error}"
            dispatch.services.census.note("warning", msg, dispatch=dispatch.id, event=spec.name)
            return e
