"""`hookfold install`, `uninstall` and `doctor`."""

import difflib
import shutil

import click
from rich.table import Table

from hookfold.host.agents.connection import Changes, text_of
from hookfold.host.agents.registry import AGENTS
from hookfold.host.base.startup import working_folder
from hookfold.host.cli import common, consent
from hookfold.host.cli.consent import say
from hookfold.host.service import connecting
from hookfold.host.service.doctor import Diagnosis, examine

_cli_argument = click.argument("cli", type=click.Choice(list(AGENTS)))


@click.command("install")
@_cli_argument
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@click.option("--system", is_flag=True)
@click.option("--force", is_flag=True)
@click.option("--background-commands/--no-background-commands", default=None)
def install(cli: str, dry_run: bool, system: bool, force: bool, background_commands: bool | None) -> None:
    """Put your plugins behind an agent CLI, for this user."""
    with consent.rejecting_clearly():
        if dry_run:
            _show_diffs(connecting.preview(cli, system=system, background_commands=background_commands))
            return
        connection, changes = connecting.connect(cli, system=system, background_commands=background_commands)
        _list_changes(changes)
        problems = connection.problems(working_folder())
    for problem in problems:
        say(f"problem: {problem}", err=True)
    if problems:
        raise SystemExit(1)
    if not shutil.which(connection.name):
        say(f"note: `{cli}` is not on your path, so it was not asked whether it will run hookfold")
    say(f"{connection.title} is connected, from its next session on. `hookfold doctor` tries the whole way.")


@click.command("uninstall")
@_cli_argument
@click.option("--system", is_flag=True)
def uninstall(cli: str, system: bool) -> None:
    """Take out of an agent CLI what `install` put in."""
    with consent.rejecting_clearly():
        connection, changes = connecting.disconnect(cli, system=system)
    _list_changes(changes)
    say(f"{connection.title} {'is no longer' if changes else 'was not'} connected.")


@click.command("doctor")
@common.json_option
def doctor(as_json: bool) -> None:
    """Try the whole way from each connected CLI to the plugins for this folder. Exits 1 if anything is wrong."""
    diagnoses = [examine(cli, working_folder()) for cli in AGENTS]
    connected = [diagnosis for diagnosis in diagnoses if diagnosis.installed]
    problems = [] if connected else [f"no CLI is connected; run `hookfold install {'|'.join(AGENTS)}`"]
    is_ok = not (problems or any(diagnosis.problems for diagnosis in connected))
    if as_json:
        click.echo(common.to_json({"ok": is_ok, "problems": problems, "clis": diagnoses}))
    else:
        _show_diagnoses(connected)
        for problem in problems:
            say(problem)
    raise SystemExit(0 if is_ok else 1)


def _show_diagnoses(diagnoses: list[Diagnosis]) -> None:
    """Print a line for each CLI, with what is its own. What all of them share is printed once, after the plugins."""
    remarks = [[*one.problems, *(f"warning: {text}" for text in one.warnings)] for one in diagnoses]
    shared = [text for first in remarks[:1] for text in first if all(text in own for own in remarks)]
    for diagnosis, own in zip(diagnoses, remarks, strict=True):
        say(f"{diagnosis.cli}: {'NOT ok' if diagnosis.problems else 'ok'} (plugins: {_plugins_in_brief(diagnosis)})")
        for text in own:
            if text not in shared:
                say(f"  {text}")
    if states := next((diagnosis.states for diagnosis in diagnoses if diagnosis.states), None):
        table = Table("plugin", "tier", "mode", "state", box=None, pad_edge=False, header_style="dim")
        for row in states:
            table.add_row(*(common.plain(row[column]) for column in ("name", "tier", "mode", "state")))
        say("")
        common.console().print(table)
    if shared:
        say("")
    for text in shared:
        say(text)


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


def _list_changes(changes: Changes) -> None:
    for path, text in changes.items():
        say(f"{'removed' if text is None else 'wrote'} {path}")


def _show_diffs(changes: Changes) -> None:
    for path, text in changes.items():
        if (old := text_of(path)) is None:
            say(f"would create {path}")
            continue
        say(f"would change {path}")
        for line in list(difflib.unified_diff(old.splitlines(), (text or "").splitlines(), n=0, lineterm=""))[2:]:
            say(f"  {line}")
    if not changes:
        say("would change nothing")
