"""`hookfold install`, `uninstall` and `doctor`."""

import difflib
import shutil

import click
from rich.table import Table

from hookfold.host.agents.connection import Changes, effective, text_of
from hookfold.host.agents.registry import AGENTS
from hookfold.host.base.startup import working_folder
from hookfold.host.cli import common, consent
from hookfold.host.cli.consent import say
from hookfold.host.plugin_store.storage import locked
from hookfold.host.service import control
from hookfold.host.service.doctor import Finding, examine

_cli_argument = click.argument("cli", type=click.Choice(list(AGENTS)))


@click.command("install")
@_cli_argument
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
def install(cli: str, dry_run: bool) -> None:
    """Put your plugins behind an agent CLI, for this user."""
    with consent.rejecting_clearly():
        if dry_run:
            _show(effective(AGENTS[cli].connection().installing()))
            return
        with locked():
            connection = AGENTS[cli].connection()
            connection.install(changes := effective(connection.installing()))
            control.record_environment()
        if changes:
            control.stop()  # it may be another installation's
        _list(changes)
        problems = connection.problems()
    for problem in problems:
        say(f"problem: {problem}", err=True)
    if problems:
        raise SystemExit(1)
    if not shutil.which(cli):
        say(f"note: `{cli}` is not on your path, so it was not asked whether it will run hookfold")
    say(f"{connection.title} is connected, from its next session on. `hookfold doctor` tries the whole way.")


@click.command("uninstall")
@_cli_argument
def uninstall(cli: str) -> None:
    """Take out of an agent CLI what `install` put in."""
    with consent.rejecting_clearly(), locked():
        connection = AGENTS[cli].connection()
        connection.uninstall(changes := effective(connection.uninstalling()))
    _list(changes)
    say(f"{connection.title} {'is no longer' if changes else 'was not'} connected.")


@click.command("doctor")
@common.json_option
def doctor(as_json: bool) -> None:
    """Try the whole way from each connected CLI to the plugins for this folder. Exits 1 if anything is wrong."""
    findings = [examine(cli, working_folder()) for cli in AGENTS]
    connected = [finding for finding in findings if finding.installed]
    problems = [] if connected else [f"no CLI is connected; run `hookfold install {'|'.join(AGENTS)}`"]
    is_ok = not (problems or any(finding.problems for finding in connected))
    if as_json:
        click.echo(common.to_json({"ok": is_ok, "problems": problems, "clis": findings}))
    else:
        _show_findings(connected)
        for problem in problems:
            say(problem)
    raise SystemExit(0 if is_ok else 1)


def _show_findings(findings: list[Finding]) -> None:
    """Print a line for each CLI, with what is its own. What all of them share is printed once, after the plugins."""
    remarks = [[*one.problems, *(f"warning: {text}" for text in one.warnings)] for one in findings]
    shared = [text for first in remarks[:1] for text in first if all(text in own for own in remarks)]
    for finding, own in zip(findings, remarks, strict=True):
        say(f"{finding.cli}: {'NOT ok' if finding.problems else 'ok'} (plugins: {_in_brief(finding)})")
        for text in own:
            if text not in shared:
                say(f"  {text}")
    if states := next((finding.states for finding in findings if finding.states), None):
        table = Table("plugin", "tier", "mode", "state", box=None, pad_edge=False, header_style="dim")
        for row in states:
            table.add_row(*(common.plain(row[column]) for column in ("name", "tier", "mode", "state")))
        say("")
        common.console().print(table)
    if shared:
        say("")
    for text in shared:
        say(text)


def _in_brief(finding: Finding) -> str:
    enforcing, shadows = list(finding.plugins), []
    for row in finding.states:
        if row["mode"] == "shadow" and row["state"] == "loaded":
            enforcing.remove(row["name"])
            shadows.append(row["name"])
    brief = ", ".join(enforcing) or "none"
    if shadows:
        return f"{brief}; in shadow: {', '.join(shadows)}"
    return brief if enforcing or finding.problems else "none; see `hookfold plugin add`"


def _list(changes: Changes) -> None:
    for path, text in changes.items():
        say(f"{'removed' if text is None else 'wrote'} {path}")


def _show(changes: Changes) -> None:
    for path, text in changes.items():
        if (old := text_of(path)) is None:
            say(f"would create {path}")
            continue
        say(f"would change {path}")
        for line in list(difflib.unified_diff(old.splitlines(), (text or "").splitlines(), n=0, lineterm=""))[2:]:
            say(f"  {line}")
    if not changes:
        say("would change nothing")
