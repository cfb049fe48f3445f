"""`hookfold audit`: the sandbox's limits as tried on this machine, and what each plugin can do."""

from typing import Any

import click
from rich.table import Table
from rich.text import Text

from hookfold.host.audit.plugins import audit_plugins
from hookfold.host.audit.probes import Audit, try_limits
from hookfold.host.cli import common
from hookfold.host.cli.common import plain
from hookfold.host.config.config import Arguments
from hookfold.host.config.files import absolute, absolute_all
from hookfold.protocol.events import TIERS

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
        reports, limits, problems = audit_plugins(arguments)
        audit = try_limits(limits)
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
    if len(events) <= _MAX_EVENTS_SHOWN:
        reach = ", ".join(events) or "nothing"
    else:
        reach = f"{len(events)} events, by {', '.join(report['hooks'])}"
    rows = {
        "refused": report["refused"],
        "hash": report["hash"],
        "grant": _as_lines(report["grant"]) or "none",
        "within the ceiling": _as_lines(
            {key: report["ceiling"][key] for key in report["grant"] if key in report["ceiling"]}
        ),
        "asked for, and cut by the ceiling": _as_lines(report["withheld"]),
        "can rewrite or answer": reach,
        "calls": ", ".join(f"api.{call}" for call in report["calls"]) or "none",
        "shares its worker with": ", ".join(report["shares_worker_with"]) or "nobody",
    }
    out = common.console()
    out.print(Text.assemble("\n", plain(report["name"], "bold"), f" ({report['tier']})"))
    for label, value in rows.items():
        if value:
            out.print(Text.assemble((f"  {label}: ", "dim"), plain(value)))
