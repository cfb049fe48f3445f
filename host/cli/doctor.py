"""`hookfold doctor`."""

import click
from rich.table import Table

from hookfold.host.base.startup import working_folder
from hookfold.host.cli import common
from hookfold.host.cli.consent import say, say_wrapped
from hookfold.host.service.doctor import Diagnosis, Findings, examine

_NOT_CONNECTED = "no CLI is connected; run `hookfold install`"


@click.command("doctor")
@common.json_option
def command(as_json: bool) -> None:
    """Try the whole way from each connected CLI to the plugins for this folder. Exits 1 if anything is wrong."""
    findings = examine(working_folder())
    if as_json:
        problems = [] if _connected(findings) else [_NOT_CONNECTED]
        click.echo(common.to_json({"ok": is_ok(findings), "problems": problems, "clis": findings.diagnoses}))
    else:
        show(findings)
    raise SystemExit(0 if is_ok(findings) else 1)


def _connected(findings: Findings) -> list[Diagnosis]:
    return [diagnosis for diagnosis in findings.diagnoses if diagnosis.installed]


def is_ok(findings: Findings) -> bool:
    return bool(_connected(findings)) and not any(diagnosis.problems for diagnosis in findings.diagnoses)


def show(findings: Findings) -> None:
    """Print a line for each CLI, with what is its own. What is the project's is printed once, after the plugins."""
    if not (diagnoses := _connected(findings)):
        say(_NOT_CONNECTED)
    shared: dict[str, None] = {}
    for diagnosis in diagnoses:
        say(f"{diagnosis.cli}: {'NOT ok' if diagnosis.problems else 'ok'} (plugins: {_plugins_in_brief(diagnosis)})")
        if "system" in diagnosis.scopes:
            say("  connected for every user" + (", and by your own install" if "user" in diagnosis.scopes else ""))
        for label, texts in (("", diagnosis.problems), ("warning: ", diagnosis.warnings)):
            for text in texts:
                if text in findings.about_project:
                    shared[label + text] = None
                else:
                    say_wrapped(f"  {label}{text}")
    if states := next((diagnosis.states for diagnosis in diagnoses if diagnosis.states), None):
        table = Table("plugin", "tier", "mode", "state", box=None, pad_edge=False, header_style="dim")
        for row in states:
            table.add_row(*(common.plain(row[column]) for column in ("name", "tier", "mode", "state")))
        say("")
        common.console().print(table)
    if shared:
        say("")
    for text in shared:
        say_wrapped(text)


def _plugins_in_brief(diagnosis: Diagnosis) -> str:
    enforcing = list(diagnosis.plugins)
    shadows = []
    for row in diagnosis.states:
        if row["mode"] == "shadow" and row["state"] == "loaded":
            enforcing.remove(row["name"])
            shadows.append(row["name"])
    brief = ", ".join(enforcing) or "none"
    if shadows:
        return f"{brief}; in shadow: {', '.join(shadows)}"
    return brief if enforcing or diagnosis.problems else "none; see `hookfold plugin add`"
