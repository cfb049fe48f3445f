"""How a dispatch ended, and who refused it, asked about it or rewrote it.

Nobody announces these things. They are read from the trace: the author of a part of the answer is the innermost link
from which that part came up unchanged. Where that is core, the core may know better, if it ran hooks of its own.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from hookfold.host.base.values import Answer, Settled, TraceEntry, Value
from hookfold.protocol.data import same
from hookfold.protocol.events import STRICTNESS, EventSpec

#: A hook that only adds these has rewritten nothing.
_NOTES = ("context", "messages")


class Authors(NamedTuple):
    """Who did what in one step within a core. Each is a plugin's name, or the name of a file of command hooks."""

    refused_by: str | None = None
    asked_by: str | None = None
    rewritten_by: tuple[str, ...] = ()
    result_rewritten_by: tuple[str, ...] = ()

    def then(self, later: "Authors") -> "Authors":
        """Return the authors of this step and a later one together."""
        return Authors(
            later.refused_by or self.refused_by,
            later.asked_by or self.asked_by,
            tuple(dict.fromkeys(self.rewritten_by + later.rewritten_by)),
            tuple(dict.fromkeys(self.result_rewritten_by + later.result_rewritten_by)),
        )


NOBODY = Authors()


class DispatchResult(msgspec.Struct, frozen=True):
    """What `Engine.submit` returns. An error that hooks could have caught is in the answer, with its trace."""

    id: str
    spec: EventSpec
    answer: Answer
    within_core: Authors = NOBODY
    #: On an event whose managed decision stands: what the managed links themselves said, as far as it stood.
    managed_decision: Mapping[str, Any] | None = None

    def settled(self) -> Settled:
        """Return what the embedder is given, or raise the answer's error."""
        return Settled(self.answer.result(), self.answer.trace, self.id)


def _results(ended: DispatchResult) -> Iterator[tuple[TraceEntry, Any]]:
    """Yield each link that gave a result, with that result, outermost first."""
    for entry in ended.answer.trace:
        if entry._returned is not None and entry._returned.is_sound() and isinstance(entry._returned.data, dict):
            yield entry, entry._returned.data


def authoring_entry(ended: DispatchResult, part: Callable[[Any], object]) -> TraceEntry | None:
    """Return the innermost link from which that part of the final answer came up unchanged."""
    assert ended.answer.value is not None
    final = part(ended.answer.value.data)
    found = None
    for entry, result in _results(ended):
        if same(part(result), final):
            found = entry
        elif found is not None:
            break
    return found


def author(ended: DispatchResult, part: Callable[[Any], object], within_core: str | None) -> str:
    """Return the name of that link's plugin. If it is core, return `within_core`, or else `engine`."""
    found = authoring_entry(ended, part)
    if found is None or found.tier == "core":
        return within_core or "engine"
    return found.plugin


def refuser(ended: DispatchResult) -> str:
    """Return who refused. A link that only reworded a refusal from beneath it did not."""
    return author(ended, lambda result: ended.spec.refusal_in(result) is None, ended.within_core.refused_by)


def asker(ended: DispatchResult) -> str:
    return author(ended, lambda result: result.get("decision"), ended.within_core.asked_by)


def rewriters(ended: DispatchResult) -> list[str]:
    """Return those that passed on another event than they received."""
    trace = ended.answer.trace
    if not trace or trace[0]._received is trace[-1]._received:
        return list(ended.within_core.rewritten_by)
    names = [
        outer.plugin
        for outer, inner in itertools.pairwise(trace)
        if outer.tier != "core" and differ(outer._received, inner._received)
    ]
    return list(dict.fromkeys([*names, *ended.within_core.rewritten_by]))


def result_rewriters(ended: DispatchResult) -> list[str]:
    """Return those that gave another result than they got from beneath, notes aside."""
    trace = ended.answer.trace
    if not trace or trace[0]._returned is trace[-1]._returned:
        return list(ended.within_core.result_rewritten_by)
    names = []
    for (outer, given), (inner, got) in itertools.pairwise(_results(ended)):
        if outer.tier == "core":
            break
        if differ(outer._returned, inner._returned) and not same(substance(given), substance(got)):
            names.append(outer.plugin)
    return list(dict.fromkeys([*names, *ended.within_core.result_rewritten_by]))


def substance(result: Any) -> object:
    """Return a result without its notes to the model and the person."""
    return {key: value for key, value in result.items() if key not in _NOTES} if isinstance(result, dict) else result


def overridden(ended: DispatchResult, decision: str) -> list[str]:
    """Return the plugins whose own decision was stricter than the final one."""
    return [
        entry.plugin
        for entry, result in _results(ended)
        if entry.tier != "core"
        and entry.outcome != "passed"
        and STRICTNESS.get(result.get("decision"), 0) > STRICTNESS[decision]
    ]


def differ(one: Value | None, other: Value | None) -> bool:
    """Return whether two values of a trace are known to differ. One that is missing or malformed is not."""
    if one is None or other is None or one.blob == other.blob:
        return False
    return one.is_sound() and other.is_sound() and not same(one.data, other.data)
