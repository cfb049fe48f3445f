"""Runs a chain a tier at a time, so that the host sees what enters the `user` tier and all that `append` says."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from hookfold.host.base.values import Answer, Sink, TraceEntry, Value
from hookfold.host.dispatch.chain import SegmentPlan
from hookfold.host.dispatch.state import Bottom, Bypass, DispatchState
from hookfold.protocol.data import same

#: Runs those plans in order, with the bottom beneath the last.
Fold = Callable[[list[SegmentPlan], Bottom, Value, Bypass], Awaitable[Answer]]

#: The reason in the trace entry of a core that did not run, because `judge` answered in its place.
_STAND_IN = "stand-in"


class AppendRun(NamedTuple):
    """One run of the `append` tier that gave a value."""

    e: Value
    value: Value
    trace: list[TraceEntry]
    #: False if it was about an event that a user's hook had changed.
    is_real: bool = True

    @property
    def has_answered(self) -> bool:
        """Whether some `append` link gave an answer of its own, and did not just pass up what it was given."""
        return any(entry.tier == "append" and entry.outcome in ("returned", "caught") for entry in self.trace)

    def beneath(self) -> Mapping[str, Any]:
        """Return what the tier was given by its last `next`, or an empty mapping if it was given nothing."""
        for entry in self.trace:
            if entry.tier != "append" and not entry._is_bypassed:
                return entry.returned or {}
        return {}


def without_stand_in(trace: list[TraceEntry]) -> list[TraceEntry]:
    return [entry for entry in trace if (entry.tier, entry.reason) != ("core", _STAND_IN)]


class TierRunner:
    """The ways in which a managed rule can run the tiers of one dispatch. `Dispatch.tiers` makes one for each use."""

    def __init__(self, dispatch: DispatchState, fold: Fold, core: Bottom) -> None:
        self.dispatch = dispatch
        self.core = core
        self._fold = fold
        self._plans = dispatch.route.plans_with_shadows_of

    def value(self, data: object) -> Value:
        return Value.of(data, self.dispatch.chain.limits.frame_bytes)

    def has_append(self, bypass: Bypass) -> bool:
        return "append" not in bypass and bool(self.dispatch.route.plans_of("append"))

    async def through_prepend(self, beneath: Bottom) -> Answer:
        """Run the `prepend` tier on the dispatch's event, with `beneath` as its `next`."""
        return await self._fold(self._plans("prepend"), beneath, self.dispatch.e, {})

    async def through_users(self, e: Value, bypass: Bypass) -> tuple[Answer, list[AppendRun]]:
        """Run the `user` tier and all beneath it. Return its answer, and each run of `append` that it led to."""
        runs = []

        async def beneath(passed: Value, bypass: Bypass, sink: Sink | None) -> Answer:
            answer = await self.from_append_down(passed, bypass)
            if answer.value is not None:
                is_real = passed is e or same(passed.data, e.data)
                runs.append(AppendRun(passed, answer.value, list(answer.trace), is_real))
            return answer

        return await self._fold(self._plans("user"), beneath, e, bypass), runs

    async def from_append_down(self, e: Value, bypass: Bypass) -> Answer:
        return await self._fold(self._plans("append", "builtin"), self.core, e, bypass)

    async def judge(self, e: Value, give: Callable[[Value], object]) -> Answer:
        """Run the `append` tier alone. Its `next` runs nothing, and returns what `give` makes of the event."""

        async def stand_in(passed: Value, bypass: Bypass, sink: Sink | None) -> Answer:
            value, event = self.value(give(passed)), self.dispatch.spec.name
            return Answer(value, None, [TraceEntry("engine", "core", event, "returned", _STAND_IN, 0, passed, value)])

        return await self._fold(self._plans("append"), stand_in, e, {})
