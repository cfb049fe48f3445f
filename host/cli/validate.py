"""`hookfold validate`: the loader's own analysis, with no plugin code run."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click
import msgspec

from hookfold.host.base.errors import LoadError
from hookfold.host.cli import common
from hookfold.host.plugins.source import Source, read_source
from hookfold.protocol.catalogue import API_NOUNS, CATALOGUE, ENGINE_CALLS, RESERVED_NOUNS, call_spec
from hookfold.protocol.events import EventSpec
from hookfold.protocol.limits import Limits
from hookfold.protocol.patterns import PatternError, select
from hookfold.protocol.text import printable
from hookfold.sandbox.analysis.inventory import HookUse
from hookfold.sandbox.analysis.policy import Refusal
from hookfold.sandbox.analysis.source import check_patterns

_NEEDS = {
    **dict.fromkeys(("fs.write", "fs.append"), "write"),
    **dict.fromkeys(("fs.read", "fs.list", "fs.exists", "fs.stat"), "read"),
    "process.run": "run",
    "http.fetch": "hosts",
}


@click.command("validate")
@click.argument("plugins", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--strict", is_flag=True, help="Fail on a gating hook with neither a handler nor an explicit fail=.")
@click.option("--event", "declared", multiple=True, metavar="NAME", help="An event that the embedder declares.")
@click.option("--sha256", "with_sha256", is_flag=True, help="Print the line that pins each plugin.")
@common.json_option
def command(
    plugins: tuple[Path, ...], strict: bool, declared: tuple[str, ...], with_sha256: bool, as_json: bool
) -> None:
    """Check plugins, and list what they use. Exits 0 if clean, 1 if refused, and 2 if it could not run."""
    sources, status = [], 0
    for path in plugins:
        try:
            sources.append(read_source(path, Limits().source_kb))
        except (LoadError, OSError) as error:
            click.echo(printable(f"Error: {error}"), err=True)
            status = 2
    names = [*declared, *(name for source in sources for name in source.inventory.provides)]
    events = {**{name: call_spec(name) for name in names}, **CATALOGUE}
    present = {source.name for source in sources}
    reports = [_report(source, events, present, declared, strict) for source in sources]
    if as_json:
        click.echo(common.to_json({"ok": not status and all(report["ok"] for report in reports), "plugins": reports}))
    else:
        for source, report in zip(sources, reports, strict=True):
            click.echo("\n".join(map(printable, _lines(source, report))))
            if with_sha256:
                click.echo(f'sha256 = "{report["sha256"]}"' if report["sha256"] else "it is too large to be pinned")
    raise SystemExit(status or (0 if all(report["ok"] for report in reports) else 1))


def _gates(hook: HookUse, events: Mapping[str, EventSpec]) -> bool:
    try:
        return any(events[name].refusal for name in select(hook.pattern, events, generator=hook.generator))
    except PatternError:
        return False


def _report(
    source: Source, events: Mapping[str, EventSpec], present: set[str], declared: tuple[str, ...], strict: bool
) -> dict[str, Any]:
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
    gating = [hook for hook in inventory.hooks if _gates(hook, events)]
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


def _lines(source: Source, report: dict[str, Any]) -> Iterator[str]:
    inventory = source.inventory
    yield f"{source.name}: {'clean' if report['ok'] else 'refused'}"
    for refusal in report["refusals"]:
        file = source.path / refusal["file"] if source.folder and refusal["file"] != source.path.name else source.path
        yield str(Refusal(str(file), refusal["line"], refusal["message"]))
    if source.refusals:
        return
    calls = [
        f"api.{call}" + (f" (via {', '.join(filter(None, helpers))})" if any(helpers) else "")
        for call, helpers in sorted(inventory.calls.items())
    ]
    rows = {
        "hooks": [str(hook) for hook in inventory.hooks] or ["none"],
        "provides": inventory.provides,
        "calls": calls,
        "env reads": inventory.env_reads,
        "env writes": inventory.env_writes,
        "jumps to": inventory.jumps,
    }
    yield from (f"{label}: {', '.join(items)}" for label, items in rows.items() if items)
    for gate in report["gating"]:
        yield f"gating hook {'with' if gate['catch'] else 'without'} .catch: {gate['hook']}"
    if closed := [gate["hook"] for gate in report["gating"] if gate["fail"] == "closed"]:
        yield f"fails closed: {', '.join(closed)}"
    yield from (f"warning: {warning}" for warning in report["warnings"])
