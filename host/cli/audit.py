"""`hookfold audit`: the sandbox's limits as tried on this machine, and what each plugin can do."""

import contextlib
import os
from pathlib import Path
from typing import Any

import click
from rich.table import Table
from rich.text import Text

from hookfold.host.audit.probes import Audit, try_limits
from hookfold.host.base.errors import LoadError
from hookfold.host.base.startup import working_folder
from hookfold.host.cli import common
from hookfold.host.cli.common import plain
from hookfold.host.config.commands import read_settings
from hookfold.host.config.config import Arguments, Config
from hookfold.host.config.files import absolute, absolute_all
from hookfold.host.plugins.admission import admit
from hookfold.host.plugins.listed import absent_required, read_plugins, why_absent
from hookfold.host.plugins.plugin import Plugin
from hookfold.host.pool.placement import placement_of
from hookfold.protocol.catalogue import CATALOGUE, call_spec
from hookfold.protocol.events import TIERS
from hookfold.protocol.limits import TierLimits
from hookfold.protocol.patterns import PatternError, select

_VERDICT_STYLES = {"holds": "green", "fails": "bold red", "untested": "yellow"}
_MAX_EVENTS_SHOWN = 8


@click.command("audit")
@common.plugin_options
@common.json_option
def command(config: str | None, managed: str | None, as_json: bool, **lists: tuple[str, ...]) -> None:
    """Try each of the sandbox's limits in a confined worker, and report on plugins.

    Exits 1 if a limit fails, or the managed configuration would not load. No plugin code runs. The probes touch only
    files and processes that the audit makes, and connect nowhere.
    """
    with common.failing_clearly():
        arguments = Arguments(
            config=[] if config is None else [absolute(config)],
            managed=None if managed is None else absolute(managed),
            lists={tier: absolute_all(lists[tier]) for tier in TIERS if tier in lists},
        )
        plugins, limits, problems = _examine(arguments)
        audit = try_limits(limits)
    reports = [_describe(plugin, plugins) for plugin in plugins]
    holds = all(finding.verdict != "fails" for finding in audit.findings) and not problems
    if as_json:
        tried = {"layers": audit.layers, "limits": [finding._asdict() for finding in audit.findings]}
        click.echo(common.to_json({"ok": holds, **tried, "plugins": reports, "problems": problems}))
    else:
        _show_limits(audit)
        for report in reports:
            _show_plugin(report)
        for problem in problems:
            common.console().print(
                Text.assemble("\n", plain(f"the managed configuration would not load: {problem}", "bold red"))
            )
    raise SystemExit(0 if holds else 1)


def _examine(arguments: Arguments) -> tuple[list[Plugin], TierLimits, list[str]]:
    """Raises LoadError for a fault of the user's, and gives those of the managed configuration."""
    cwd = working_folder()
    try:
        alone = Config(Arguments(managed=arguments.managed))
        read_settings(alone.settings_files())
        read_plugins(alone, cwd)
        if census := alone.managed.census.get("path"):
            _require_writable(Path(census))
    except LoadError as error:
        return [], Config(Arguments(managed=Path(os.devnull))).limits, [str(error)]
    config = Config(arguments)
    plugins = admit(read_plugins(config, cwd), events=None).in_order()
    problems = [why_absent(table) for table in absent_required(config, plugins) if table.author == "managed"]
    for plugin in plugins:
        is_policy = plugin.listing.author == "managed" or plugin.is_sealed
        if plugin.refusal and is_policy and (plugin.is_essential or not plugin.left_out):
            problems.append(f"{plugin.name} ({plugin.source.path}): {plugin.refusal}")
    return plugins, config.confinement("user").limits, problems


def _require_writable(census: Path) -> None:
    nearest = next(path for path in (census, *census.parents) if os.path.exists(path))
    if nearest.is_dir() == (nearest == census) or not os.access(nearest, os.W_OK):
        raise LoadError(f"the census cannot be written to {census}")


def _describe(plugin: Plugin, plugins: list[Plugin]) -> dict[str, Any]:
    known = {**{name: call_spec(name) for other in plugins for name in other.source.inventory.provides}, **CATALOGUE}
    events = set(plugin.source.inventory.provides)
    for hook in plugin.source.inventory.hooks:
        selected = [hook.pattern]  # it may be an event of the embedder's
        with contextlib.suppress(PatternError):
            selected = select(hook.pattern, known, generator=hook.generator)
        events.update(selected)
    return {
        "name": plugin.name,
        "tier": plugin.tier,
        "path": str(plugin.source.path),
        "hash": plugin.source.digest,
        "refused": plugin.refusal,
        "grant": (held := plugin.grant.held.granted()),
        "ceiling": {key: most for bound in plugin.grant.bounds for key, most in bound.most.items()},
        "withheld": {key: value for key, value in plugin.grant.asked.granted().items() if held.get(key) != value},
        "hooks": [str(hook) for hook in plugin.source.inventory.hooks],
        "events": [] if plugin.refusal else sorted(events),
        "calls": sorted(plugin.source.inventory.calls),
        "shares_worker_with": [
            other.name
            for other in plugins
            if other is not plugin
            and placement_of(other) == placement_of(plugin)
            and not (other.refusal or plugin.refusal)
        ],
    }


def _show_limits(audit: Audit) -> None:
    out = common.console()
    table = Table("limit", "value", "layer", "confined", "control", "", box=None, pad_edge=False, header_style="dim")
    table.padding = (0, 1, 0, 0)
    for finding in audit.findings:
        table.add_row(
            finding.limit,
            finding.value,
            finding.layers[0] if finding.layers else "none",
            plain(finding.confined),
            plain(finding.control),
            Text(finding.verdict, _VERDICT_STYLES[finding.verdict]),
        )
    out.print(table)
    out.print(f"\nlayers on: {', '.join(layer for layer, why in audit.layers.items() if why is None) or 'none'}")
    for layer, why in audit.layers.items():
        if why is not None:
            out.print(plain(f"layer missing: {layer} ({why})", "yellow"))


def _as_lines(permissions: dict[str, Any]) -> str:
    return "; ".join(f"{key} = {common.to_json(value)}" for key, value in permissions.items())


def _show_plugin(report: dict[str, Any]) -> None:
    events = report["events"]
    rows = {
        "refused": report["refused"],
        "hash": report["hash"],
        "grant": _as_lines(report["grant"]) or "none",
        "within the ceiling": _as_lines(
            {key: report["ceiling"][key] for key in report["grant"] if key in report["ceiling"]}
        ),
        "asked for, and cut by the ceiling": _as_lines(report["withheld"]),
        "can rewrite or answer": ", ".join(events) or "nothing"
        if len(events) <= _MAX_EVENTS_SHOWN
        else f"{len(events)} events, by {', '.join(report['hooks'])}",
        "calls": ", ".join(f"api.{call}" for call in report["calls"]) or "none",
        "shares its worker with": ", ".join(report["shares_worker_with"]) or "nobody",
    }
    out = common.console()
    out.print(Text.assemble("\n", plain(report["name"], "bold"), f" ({report['tier']})"))
    for label, value in rows.items():
        if value:
            out.print(Text.assemble((f"  {label}: ", "dim"), plain(value)))
