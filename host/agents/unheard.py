"""Finds the hooks that a CLI never raises, of which `plugin add` and `doctor` tell."""

from collections.abc import Iterable

from hookfold.host.agents.registry import AGENTS
from hookfold.protocol.catalogue import API_CALLS, CATALOGUE, ENGINE_CALLS
from hookfold.protocol.patterns import PatternError, select

#: The events that a host raises by itself, behind any CLI: those of a load, and the `api` calls that it serves.
_ALWAYS_RAISED = frozenset({"plugin.register", "engine.create", *(API_CALLS - ENGINE_CALLS)})


def never_raised(cli: str, patterns: Iterable[str]) -> list[str]:
    """Return those of these hooks' patterns that select no event which is raised behind this CLI."""
    raised = _ALWAYS_RAISED.union(AGENTS[cli].dialect.RAISES)
    return [pattern for pattern in dict.fromkeys(patterns) if not _is_heard(pattern, raised)]


def _is_heard(pattern: str, raised: frozenset[str]) -> bool:
    try:
        return not raised.isdisjoint(select(pattern, CATALOGUE, generator=None))
    except PatternError:  # It names a call that some plugin provides.
        return True
