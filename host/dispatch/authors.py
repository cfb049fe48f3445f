"""Who refused a dispatch, asked about it or rewrote it, read from its trace."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from hookfold.host.base.values import TraceEntry, Value
from hookfold.host.dispatch.state import DispatchState
from hookfold.protocol.data import same
from hookfold.protocol.events import STRICTNESS

#: A hook that only adds these has rewritten nothing.
_NOTES = ("context", "messages")


def _results(dispatch: DispatchState) -> Iterator[tuple[TraceEntry, Any]]:
    """Of the links that gave one, outermost first."""
    for entry in dispatch.answer.trace if dispatch.answer else ():
        if entry._returned is not None and entry._returned.is_sound() and isinstance(entry._returned.data, dict):
            yield entry, entry._returned.data


def author(dispatch: DispatchState, part: Callable[[Any], object], within_core: str | None) -> str:
    """The innermost link from which that part of the final answer came up unchanged."""
    assert dispatch.answer and dispatch.answer.value
    final, found = part(dispatch.answer.value.data), None
    for entry, result in _results(dispatch):
        if same(part(result), final):
            found = entry
        elif found is not None:
            break
    return within_core or "engine" if found is None or found.tier == "core" else found.plugin


def refuser(dispatch: DispatchState) -> str:
    """Not a link that only reworded the refusal."""
    return author(dispatch, lambda result: dispatch.spec.refusal_in(result) is None, dispatch.refused_within)


def asker(dispatch: DispatchState) -> str:
    return author(dispatch, lambda result: result.get("decision"), dispatch.asked_within)


def rewriters(dispatch: DispatchState) -> list[str]:
    trace = dispatch.answer.trace if dispatch.answer else []
    if not trace or trace[0]._received is trace[-1]._received:
        return list(dispatch.rewritten_within)
    names = [
        outer.plugin
        for outer, inner in itertools.pairwise(trace)
        if outer.tier != "core" and differ(outer._received, inner._received)
    ]
    return list(dict.fromkeys([*names, *dispatch.rewritten_within]))


def result_rewriters(dispatch: DispatchState) -> list[str]:
    trace = dispatch.answer.trace if dispatch.answer else []
    if not trace or trace[0]._returned is trace[-1]._returned:
        return list(dispatch.result_rewritten_within)
    names = []
    for (outer, given), (inner, got) in itertools.pairwise(_results(dispatch)):
        if outer.tier == "core":
            break
        if differ(outer._returned, inner._returned) and not same(substance(given), substance(got)):
            names.append(outer.plugin)
    return list(dict.fromkeys([*names, *dispatch.result_rewritten_within]))


def substance(result: Any) -> object:
    return {key: value for key, value in result.items() if key not in _NOTES} if isinstance(result, dict) else result


def overridden(dispatch: DispatchState, decision: str) -> list[str]:
    """The plugins whose own decision was stricter than the final one."""
    return [
        entry.plugin
        for entry, result in _results(dispatch)
        if entry.tier != "core"
        and entry.outcome != "passed"
        and STRICTNESS.get(result.get("decision"), 0) > STRICTNESS[decision]
    ]


def differ(one: Value | None, other: Value | None) -> bool:
    if one is None or other is None or one.blob == other.blob:
        return False
    return one.is_sound() and other.is_sound() and not same(one.data, other.data)
