"""Lets one tool call past the refusals that the person has allowed, and finds the refusal that stops it now.

A lifted hook still runs. If it then refuses or asks, its worker sets that answer aside and the links beneath it decide
(`worker/fold/link.py`). So the hook's other work is kept, and every other hook still judges the call.
"""

from hookfold.host.base.values import LiftKey, Refusal, TraceEntry
from hookfold.host.dispatch.authors import DispatchResult, authoring_entry
from hookfold.host.dispatch.chain import SegmentPlan


class Lifts:
    """What is lifted for one tool call. Its dispatch and the steps before its tool share it, through their requests."""

    def __init__(self, granted: frozenset[LiftKey] = frozenset()) -> None:
        self.granted = granted
        #: The link whose own answer last refused the call or asked about it. None if that was a failure, or no link.
        self.objector: TraceEntry | None = None

    @property
    def liftable(self) -> LiftKey | None:
        """The hook that objects, unless it is managed."""
        return None if self.objector is None else self.objector._lift_key

    @property
    def plugins(self) -> list[str]:
        return sorted({key.plugin for key in self.granted})

    def positions_in(self, plan: SegmentPlan) -> list[int]:
        return [position for position, link in enumerate(plan.links) if link.lift_key in self.granted]

    def note(self, ended: DispatchResult) -> None:
        """Find who objects, now that the call's dispatch or one of its steps has ended."""
        value = ended.answer.value
        if value is None:
            self.objector = None
            return
        if ended.spec.refusal_in(value.data) is not None:
            entry = authoring_entry(ended, lambda result: ended.spec.refusal_in(result) is None)
        elif ended.spec.objects(value.data):
            entry = authoring_entry(ended, lambda result: [result.get("decision"), result.get("reason")])
        else:
            return
        if entry is not None and entry.tier == "core":  # The objection comes from an earlier step, or a command hook.
            if self.objector is not None and ended.within_core.refused_by not in (None, self.objector.plugin):
                self.objector = None
        elif entry is None or entry.outcome != "returned" or isinstance(value, Refusal):
            self.objector = None
        else:
            self.objector = entry
