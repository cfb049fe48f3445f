"""Checks plugins for their authors, with the loader's own analysis. None of their code runs.

Plugins that are given together are checked together, so one may hook or call what another provides.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from hookfold.host.base.errors import LoadError
from hookfold.host.plugins.source import Source
from hookfold.protocol.catalogue import API_NOUNS, CATALOGUE, ENGINE_CALLS, RESERVED_NOUNS, call_spec
from hookfold.protocol.events import EventSpec
from hookfold.protocol.patterns import PatternError, select
from hookfold.sandbox.analysis.inventory import HookUse
from hookfold.sandbox.analysis.policy import Refusal
from hookfold.sandbox.analysis.source import check_patterns

#: The permission that each `api` call needs.
_NEEDS = {
    **dict.fromkeys(("fs.write", "fs.append"), "write"),
    **dict.fromkeys(("fs.read", "fs.list", "fs.exists", "fs.stat"), "read"),
    "process.run": "run",
    "http.fetch": "hosts",
}


def validate(sources: Sequence[Source], declared: tuple[str, ...], *, strict: bool) -> list[dict[str, Any]]:
    """Return a report on each plugin, as `hookfold validate --json` prints it.

    `declared` names the embedder's own events. With `strict`, a gating hook must say what happens if it fails.
    """
    names = [*declared, *(name for source in sources for name in source.inventory.provides)]
    events = {**{name: call_spec(name) for name in names}, **CATALOGUE}
    present = {source.name for source in sources}
    return [_report(source, events, present, declared, strict) for source in sources]


def gates(hook: HookUse, events: Mapping[str, EventSpec]) -> bool:
    """Return whether a hook is on any event that can be refused."""
    try:
        return any(events[name].refusal for name in select(hook.pattern, events, generator=hook.generator))
    except PatternError:
        return False


def _report(
    source: Source, events: Mapping[str, EventSpec], present: set[str], declared: tuple[str, ...], strict: bool
) -> dict[str, Any]:
    """Return the report on one plugin. A hook that may be on an absent dependency's event gets only a warning."""
    inventory = source.inventory
    unseen = [name for name in source.manifest.dependencies if name not in present]
    warnings = list(_warnings(source, events, bool(unseen)))
    checked = []
    for hook in inventory.hooks:
        noun = hook.pattern.removeprefix("!").partition(".")[0]
        if (
            unseen
            and noun != "*"
            and noun not in RESERVED_NOUNS
            and not any(name.startswith(f"{noun}.") for name in events)
        ):
            warnings.append(f"{hook.pattern} was not checked; validate this together with {', '.join(unseen)}")
        elif hook.pattern not in declared:  # whether such an event streams is not known here
            checked.append(hook)
    refusals = [*source.refusals, *check_patterns(checked, events)]
    gating = [hook for hook in inventory.hooks if gates(hook, events)]
    remedy = 'add fail="closed", fail="open" or a .catch'
    refusals += [
        Refusal(hook.file, hook.line, f"the gating hook {hook} does not say what happens if it fails; {remedy}")
        for hook in gating
        if strict and hook.fail is None and not hook.catches
    ]
    return {
        "name": source.name,
        "path": str(source.path),
        "hash": source.digest,
        "sha256": _sha256(source),
        "ok": not refusals,
        "refusals": [refusal._asdict() for refusal in sorted(refusals)],
        "warnings": warnings,
        "inventory": msgspec.to_builtins(inventory),
        "permissions": source.manifest.permissions.granted(),
        "gating": [{"hook": str(hook), "catch": hook.catches, "fail": hook.fail} for hook in gating],
    }


def _sha256(source: Source) -> str | None:
    try:
        return source.sha256()
    except LoadError:  # it is too large to be pinned, but may load
        return None


def _warnings(source: Source, events: Mapping[str, EventSpec], has_unseen_dependencies: bool) -> Iterator[str]:
    """Yield a warning for each `api` call that nobody provides, or that the manifest asks no permission for."""
    asked = source.manifest.permissions
    lacking = "and its manifest does not ask for it; it is denied unless the configuration grants it"
    for call in sorted(source.inventory.calls):
        if call.partition(".")[0] not in API_NOUNS and call not in events and not has_unseen_dependencies:
            yield f"api.{call} is not hookfold's own, and no plugin given here provides it"
        elif call in ENGINE_CALLS and call not in asked.engine:
            yield f'api.{call} needs `engine = ["{call}"]`, {lacking}'
        elif call in _NEEDS and not getattr(asked, _NEEDS[call]) and not (_NEEDS[call] == "read" and source.folder):
            yield f"api.{call} needs `{_NEEDS[call]} = [...]`, {lacking}"
    for name in sorted({*source.inventory.env_reads, *source.inventory.env_writes} - {*asked.env}):
        yield f'api.env needs `env = ["{name}"]`, {lacking}'
