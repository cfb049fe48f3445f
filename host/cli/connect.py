"""`hookfold install` and `uninstall`."""

import difflib
import os
import shutil
from pathlib import Path

import click

from hookfold.host.agents import ownership
from hookfold.host.agents.connection import Changes, text_of
from hookfold.host.agents.registry import AGENTS
from hookfold.host.base.startup import working_folder
from hookfold.host.cli import consent, doctor
from hookfold.host.cli.consent import going_on_after_failure, say, say_wrapped
from hookfold.host.config.config import users_file
from hookfold.host.plugin_store import starter
from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.storage import from_home
from hookfold.host.service import connecting, control
from hookfold.host.service.connecting import Target
from hookfold.host.service.doctor import examine

_cli_argument = click.argument("cli", nargs=-1, type=click.Choice(list(AGENTS)))


@click.command("install")
@_cli_argument
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@consent.yes_option
@click.option("--system", is_flag=True, help="As root, connect for every user, through the CLIs' managed settings.")
@click.option(
    "--force", is_flag=True, help="With --system, go on although not all can read it, or others can write it."
)
@click.option(
    "--no-background-commands/--background-commands",
    "forbids",
    default=None,
    help="With --system, turn off commands whose output a CLI gives the model unseen, or turn them on again.",
)
def install(cli: tuple[str, ...], dry_run: bool, yes: bool, system: bool, force: bool, forbids: bool | None) -> None:
    """Put your plugins behind agent CLIs.

    With no CLI named, it shows its plan and asks. Then it connects each CLI on your path, turns on the shipped guards
    if you have no plugin yet, and runs `doctor`. With CLIs named, it only connects those.
    """
    if not system and (force or forbids is not None):
        raise click.UsageError("--force and the options for background commands go only with --system")
    statuses = [0]
    with consent.rejecting_clearly():
        if not (cli or system):
            _set_up(statuses, dry_run=dry_run, yes=yes)
            raise SystemExit(max(statuses))
        targets = [Target(name, system, forbids) for name in dict.fromkeys(cli or _with_managed_settings())]
        if system:
            _require_fit_for_system(targets, dry_run=dry_run, force=force)
    for target in targets:
        with going_on_after_failure(f"{target.cli} was not connected", statuses):
            if dry_run:
                _show_diffs(connecting.preview(target)[1])
            elif not _connect(target, force=force):
                statuses.append(1)
    if not (dry_run or any(statuses)):
        say("`hookfold doctor` tries the whole way.")
    raise SystemExit(max(statuses))


def _with_managed_settings() -> list[str]:
    """Return every CLI that `--system` can connect. Root's path does not tell which ones the users have."""
    return [name for name, agent in AGENTS.items() if agent.system]


def _require_root() -> None:
    if os.geteuid() != 0:
        raise Rejected("--system changes the CLIs' managed settings, so it must be run as root")


def _require_fit_for_system(targets: list[Target], *, dry_run: bool, force: bool) -> None:
    is_asked = targets[0].forbids_background_commands is not None
    if is_asked and not any(target.can_forbid_background_commands() for target in targets):
        names = " or ".join(target.cli for target in targets)
        raise click.UsageError(f"there is no setting for background commands in {names}")
    if not dry_run:
        _require_root()
    if not force and (why := ownership.why_unfit_for_all()):
        raise Rejected(
            f"{why}. Every user would run this Python and this hookfold, so all must be able to read them, and only "
            "root to change them. Install hookfold as root in a virtual environment under /opt, or pass --force"
        )


def _connect(target: Target, *, force: bool) -> bool:
    """Connect one CLI and tell of it. Return False if the CLI will not call hookfold all the same."""
    if target.is_system and not force:
        for path in connecting.preview(target)[1]:
            if why := ownership.why_unreadable_by_all(path):
                raise Rejected(f"{why}, so their CLI would go without hookfold; mend its mode, or pass --force")
    connection, changes = connecting.connect(target)
    _list_changes(changes)
    problems, problems_here = connecting.check(target, working_folder())
    for problem in problems:
        say_wrapped(f"problem: {problem}", err=True)
    for problem in problems_here:
        say_wrapped(f"warning: in this folder, {problem}", err=True)
    if problems:
        return False
    if not shutil.which(connection.name):
        say_wrapped(f"note: `{target.cli}` is not on your path, so it was not asked whether it will run hookfold")
    say(f"{connection.title} is connected{' for every user' if target.is_system else ''}, from its next session on.")
    return True


def _set_up(statuses: list[int], *, dry_run: bool, yes: bool) -> None:
    """Do all that a new user needs, after showing it and asking. A CLI that cannot be connected holds up no other."""
    targets = [Target(name) for name in AGENTS if shutil.which(name) or Target(name).is_connected()]
    if not targets:
        raise Rejected(
            f"no agent CLI is on your path, so nothing was changed. It looked for {', '.join(AGENTS)}. "
            "To connect one all the same, name it: `hookfold install CLI`"
        )
    guards, notes = starter.propose()
    plans = {}
    for target in targets:
        with going_on_after_failure(f"{target.cli} cannot be connected", statuses):
            plans[target] = connecting.preview(target)
    if not plans:
        return
    pending = {connection.title: changes for connection, changes in plans.values() if changes}
    _show_plan(pending, guards, [connection.title for connection, changes in plans.values() if not changes], notes)
    if dry_run:
        say("This is a dry run, so nothing was changed. To see each edit, name the CLI too.")
        return
    if (pending or guards) and not yes:
        consent.ask("Go ahead?", yes)
        say("")
    starter.turn_on(guards)
    for target in plans:
        with going_on_after_failure(f"{target.cli} was not connected", statuses):
            connecting.connect(target)
    findings = examine(working_folder())
    doctor.show(findings)
    say("")
    if not doctor.is_ok(findings):
        statuses.append(1)
    if any(statuses):
        say_wrapped("Not all is in order. Mend what is named above, and run `hookfold install` again.")
    else:
        say("hookfold is on, from each CLI's next session. `hookfold uninstall` takes it out.")


def _show_plan(pending: dict[str, Changes], guards: dict[str, str], connected: list[str], notes: list[str]) -> None:
    """Print what `_set_up` will do. `pending` has the changes by each CLI's title, and `guards` their descriptions."""
    if connected:
        say(f"Already connected: {', '.join(connected)}.")
        say("")
    width = max(map(len, [*pending, *guards]), default=0)
    sections = {
        "hookfold will connect these CLIs, and keep all else in their settings:": {
            title: _places(list(changes)) for title, changes in pending.items()
        },
        f"It will turn on these guards, in {from_home(users_file())}:": guards,
    }
    for heading, rows in sections.items():
        if rows:
            say_wrapped(heading)
            for name, text in rows.items():
                say_wrapped(f"  {name:{width}}  {text}", hang=width + 4)
            say("")
    for note in notes:
        say_wrapped(f"note: {note}")


def _places(paths: list[Path]) -> str:
    """Return where these files are, in brief. Those within a folder of hookfold's own are given as that folder."""
    places = []
    for path in paths:
        own = [folder for folder in path.parents if folder.name == "hookfold" and folder not in Path.home().parents]
        places.append(f"{from_home(own[0])}/" if own and own[0] != Path.home() else from_home(path))
    return ", ".join(dict.fromkeys(places))


@click.command("uninstall")
@_cli_argument
@click.option("--system", is_flag=True, help="As root, undo `install --system`.")
def uninstall(cli: tuple[str, ...], system: bool) -> None:
    """Take out of agent CLIs what `install` put in. With no CLI named, out of all. Your plugins stay listed."""
    statuses = [0]
    with consent.rejecting_clearly():
        if system:
            _require_root()
    names = dict.fromkeys(cli) or [name for name in AGENTS if Target(name, system).is_connected()]
    if not names:
        say(f"No CLI was connected{' for every user' if system else ' by your own install'}.")
    for name in names:
        with going_on_after_failure(f"{name} was not disconnected", statuses):
            _disconnect(Target(name, system))
    if not system and not connecting.connected_clis():
        with going_on_after_failure("the service was not stopped", statuses):
            control.stop()  # Once hookfold is removed, no command is left to stop it.
    raise SystemExit(max(statuses))


def _disconnect(target: Target) -> None:
    connection, changes = connecting.disconnect(target)
    _list_changes(changes)
    outcome = f"{connection.title} {'is no longer' if changes else 'was not'} connected"
    if target.is_system:
        say(f"{outcome} for every user. A user's own install stays.")
    elif Target(target.cli, is_system=True).is_connected():
        say_wrapped(f"{outcome} by your own install, but it stays connected for every user.")
    else:
        say(f"{outcome}.")


def _list_changes(changes: Changes) -> None:
    for path, text in changes.items():
        say(f"{'removed' if text is None else 'wrote'} {path}")


def _show_diffs(changes: Changes) -> None:
    for path, text in changes.items():
        if (old := text_of(path)) is None:
            say(f"would create {path}")
            continue
        if text is None:
            say(f"would remove {path}")
            continue
        say(f"would change {path}")
        for line in list(difflib.unified_diff(old.splitlines(), text.splitlines(), n=0, lineterm=""))[2:]:
            say(f"  {line}")
    if not changes:
        say("would change nothing")
