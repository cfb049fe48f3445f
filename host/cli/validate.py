"""`hookfold validate`: the loader's own analysis, with no plugin code run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from hookfold.host.audit.validation import validate
from hookfold.host.base.errors import LoadError
from hookfold.host.cli import common
from hookfold.host.plugins.source import Source, read_source
from hookfold.protocol.limits import Limits
from hookfold.protocol.text import printable
from hookfold.sandbox.analysis.policy import Refusal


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
    sources = []
    status = 0
    for path in plugins:
        try:
            sources.append(read_source(path, Limits().source_kb))
        except (LoadError, OSError) as error:
            click.echo(printable(f"Error: {error}"), err=True)
            status = 2
    reports = validate(sources, declared, strict=strict)
    if as_json:
        click.echo(common.to_json({"ok": not status and all(report["ok"] for report in reports), "plugins": reports}))
    else:
        for source, report in zip(sources, reports, strict=True):
            click.echo("\n".join(map(printable, _lines(source, report))))
            if with_sha256:
                click.echo(f'sha256 = "{report["sha256"]}"' if report["sha256"] else "it is too large to be pinned")
    raise SystemExit(status or (0 if all(report["ok"] for report in reports) else 1))


def _lines(source: Source, report: dict[str, Any]) -> Iterator[str]:
    """Yield a report as lines. What the plugin uses is left out if its source was refused."""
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
