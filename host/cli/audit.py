"""`hookfold audit`: the sandbox's limits as tried on this machine, and what each plugin can do."""

from typing import Any

import click
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from hookfold.host.audit.plugins import audit_plugins
from hookfold.host.audit.probes import Audit, try_limits
from hookfold.host.base.startup import working_folder
from hookfold.host.cli import common
from hookfold.host.cli.common import plain
from hookfold.host.config.arguments import Arguments
from hookfold.host.config.files import absolute, absolute_all
from hookfold.protocol.events import TIERS

_VERDICT_STYLES = {"holds": "green", "fails": "bold red", "untested": "yellow"}
_MAX_EVENTS_SHOWN = 8


@click.command("audit")
@common.plugin_options
@common.json_option
def command(config: str | None, managed: str | None, as_json: bool, **lists: tuple[str, ...]) -> None:
    """Try the sandbox's limits on this machine, and show what is enforced.

    Unless a file or a plugin of the user's is named, that is what the service would load in this folder. Exits 1 if a
    limit fails, if a host would not open with the managed configuration, or if anyone but its owner can write that.
    The probes touch only files and processes that the audit makes.
    """
    is_installed = config is None and not any(lists.values())
    with common.failing_clearly():
        arguments = Arguments(
            config=[] if config is None else [absolute(config)],
            managed=None if managed is None else absolute(managed),
            lists={tier: absolute_all(lists[tier]) for tier in TIERS if tier in lists},
            installed_at=working_folder() if is_installed else None,
            is_behind_cli=is_installed,
            fail="closed" if is_installed else None,
        )
        reports, enforced, limits, problems = audit_plugins(arguments)
        audit = try_limits(limits)
    holds = all(finding.verdict != "fails" for finding in audit.findings) and not problems
    if as_json:
        tried = {"layers": audit.layers, "limits": [finding._asdict() for finding in audit.findings]}
        click.echo(common.to_json({"ok": holds, **tried, "plugins": reports, **enforced, "problems": problems}))
    else:
        _show_limits(audit)
        if enforced:
            _show_block("configuration", _configuration_rows(enforced))
        for report in reports:
            _show_plugin(report)
        if enforced:
            _show_block("rules", [_rule_row(rule) for rule in enforced["rules"]])
            _show_block(
                "other names for tools", [(one["tool"], f"{one['as']} ({one['author']})") for one in enforced["tools"]]
            )
            _show_block(
                "command hooks, which are NOT sandboxed", [_hook_row(hook) for hook in enforced["command_hooks"]]
            )
        for problem in problems:
            common.console().print(Text.assemble("\n", plain(problem, "bold red")))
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
        "listed by": ", ".join([report["listed_by"], *(mark for mark in ("required", "pinned") if report[mark])]),
        "mode": "shadow, so it ENFORCES NOTHING" if report["mode"] == "shadow" else "enforce",
        "if a hook fails": "; ".join(map(_failure, report["gating"])),
        "options": _as_lines(report["options"]),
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
    _show_block(f"{report['name']} ({report['tier']})", [row for row in rows.items() if row[1]])


def _failure(hook: dict[str, Any]) -> str:
    return f"{hook['hook']} {'has a handler, and else ' if hook['catch'] else ''}fails {hook['fail']}"


def _configuration_rows(enforced: dict[str, Any]) -> list[tuple[str, str]]:
    files, census = enforced["files"], enforced["census"]
    kept = [name for name in ("contents", "reasons") if census[name]]
    kept += {True: ["summaries"], False: [], None: ["summaries behind a CLI"]}[census["summaries"]]
    export = census["export"]
    if export:
        where = export["endpoint"] or "wherever each user's OTEL_* variables say"
        whose = "the managed file" if export["managed"] else "the user's file"
        export = f"to {where}, by {whose}, {'with' if export['summaries'] else 'without'} summaries"
    only_managed = [kind.replace("_", " ") for kind, is_set in enforced["managed_only"].items() if is_set]
    return [
        ("managed file", files["managed"] or "none"),
        ("user's file", ", ".join(files["user"]) or "none"),
        ("project's file", files["project"] or "none"),
        ("users may not add", ", ".join(only_managed) or "(they may add plugins and command hooks)"),
        ("census", f"{', '.join(census['paths'])}, with {', '.join(kept) or 'no text of any call'}"),
        ("export", export or "none"),
    ]


def _rule_row(rule: dict[str, Any]) -> tuple[str, str]:
    keys = {key: value for key, value in rule.items() if key not in ("author", "where")}
    return f"{rule['where']} ({rule['author']})", _as_lines(keys)


def _hook_row(hook: dict[str, Any]) -> tuple[str, str]:
    label = " ".join(filter(None, [hook["event"], hook["matcher"], hook["if"] and f"if {hook['if']}"]))
    power = f"fails {hook['fail']}" if hook["can_refuse"] else "cannot refuse"
    return label, f"{hook['command']} ({'managed' if hook['managed'] else 'user'}, {hook['file']}, {power})"


def _show_block(title: str, rows: list[tuple[str, str]]) -> None:
    out = common.console()
    out.print(Text.assemble("\n", plain(title if rows else f"{title.partition(',')[0]}: none", "bold")))
    for label, value in rows:
        out.print(Padding(Text.assemble(plain(f"{label}: ", "dim"), plain(value)), (0, 0, 0, 2), expand=False))
