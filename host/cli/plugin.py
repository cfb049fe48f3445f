"""`hookfold plugin`: the user's plugins, kept in the user's file."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator

import click
from rich.table import Table

from hookfold.host.agents.unheard import never_raised
from hookfold.host.base.errors import LoadError
from hookfold.host.base.startup import working_folder
from hookfold.host.cli import common, consent
from hookfold.host.cli.common import plain
from hookfold.host.cli.consent import say
from hookfold.host.config.arguments import ProjectFile
from hookfold.host.config.config import users_file
from hookfold.host.config.files import SHIPPED, absolute
from hookfold.host.plugin_store import changes, installs
from hookfold.host.plugin_store.changes import Proposal
from hookfold.host.plugin_store.git import without_credentials
from hookfold.host.plugin_store.origin import origin_of
from hookfold.host.plugin_store.queries import listing_row, origin_to_update_from, present_sha256, updatable
from hookfold.host.plugin_store.setup import Setup, state_of
from hookfold.host.plugin_store.trust import project_root, project_state, why_not_as_trusted
from hookfold.host.plugins.listed import absent_required, unused_tables, why_absent
from hookfold.host.plugins.plugin import Plugin
from hookfold.host.service import connecting

_STATE_STYLES = {"loaded": "green", "disabled": "yellow", "refused": "red"}


@click.group("plugin")
def command() -> None:
    """Add, update, remove, enable, disable, shadow and list plugins.

    None of their code runs. Exits 1 if a change is refused or declined, and 2 if it could not run.
    """


@command.command()
@click.argument("source", nargs=-1, required=True)
@click.option("--ref", metavar="REF", help="A branch, a tag or a commit.")
@click.option("--subdir", metavar="PATH", help="Where the plugin is within the source.")
@consent.yes_option
@click.option("--shadow", "in_shadow", is_flag=True, help="Add it in shadow, where it changes nothing.")
def add(source: tuple[str, ...], ref: str | None, subdir: str | None, yes: bool, in_shadow: bool) -> None:
    """Install plugins, each from a folder, a file, a git URL, or the name of one that is shipped."""
    sources = list(dict.fromkeys(map(_with_builtin, source)))
    if (ref or subdir) and len(sources) > 1:
        raise click.UsageError("--ref and --subdir go with one source at a time")
    if (ref or subdir) and _is_shipped(sources[0]):
        raise click.UsageError("a shipped plugin takes neither --ref nor --subdir")
    statuses = [0]
    with _changing():
        for one in sources:
            going_on = consent.going_on_after_failure(f"{without_credentials(one)} was not added", statuses)
            with going_on if len(sources) > 1 else contextlib.nullcontext():
                _add(one, ref, subdir, yes=yes, in_shadow=in_shadow)
    raise SystemExit(max(statuses))


def _is_shipped(source: str) -> bool:
    return source.endswith("@builtin") and "/" not in source


def _with_builtin(source: str) -> str:
    """Return `NAME@builtin` for a shipped plugin's bare name that is no path, and any other source as it is."""
    shipped = f"{source}@builtin"
    return shipped if shipped in SHIPPED and not os.path.lexists(source) else source


def _add(source: str, ref: str | None, subdir: str | None, *, yes: bool, in_shadow: bool) -> None:
    """Fetch one plugin, show it, ask, and list it."""
    with contextlib.ExitStack() as stack:
        if _is_shipped(source):
            proposal = changes.propose_shipped(source)
        else:
            if f"{source}@builtin" in SHIPPED:
                say(f"note: {source} is a path here; for the shipped plugin, write {source}@builtin", err=True)
            proposal = stack.enter_context(changes.propose(origin_of(source, ref, subdir)))
        _show(proposal)
        consent.ask(f"Add {proposal.plugin.name}?", yes)
        changes.commit(proposal, in_shadow=in_shadow)
        say(f"added {proposal.plugin.name} to {users_file()}{', in shadow' if in_shadow else ''}")


@command.command()
@click.argument("name", required=False)
@consent.yes_option
def update(name: str | None, yes: bool) -> None:
    """Fetch a plugin again from its source, or all that were installed."""
    with _changing():
        setup = Setup.read()
        plugins = updatable(setup) if name is None else [setup.named(name)]
        if not plugins:
            say("no plugin was installed by `hookfold plugin add`")
        statuses = [0]
        for plugin in plugins:
            with consent.going_on_after_failure(f"{plugin.name} was not updated", statuses):
                _update(plugin, setup.pin_of(plugin), yes)
    raise SystemExit(max(statuses))


def _update(plugin: Plugin, pin: str | None, yes: bool) -> None:
    """Fetch one plugin again, show what would change, and ask. `pin` is the hash in the user's file."""
    origin = origin_to_update_from(plugin)
    if origin is None:
        say(f"{plugin.name} is shipped with hookfold, and is updated with it")
        return
    with changes.propose(origin, plugin) as proposal:
        installed = present_sha256(plugin)
        if installed == pin == proposal.plugin.source.sha256():
            changes.note_source(plugin, origin)
            say(f"{plugin.name} is up to date")
            return
        _show(proposal)
        if changes.is_wanted_back(proposal):
            changes.commit(proposal)
            say(f"fetched {plugin.name} again, as your file pins it")
            return
        _show_changes(plugin, proposal)
        if pin and installed and pin != installed:
            say("  the installed copy was edited, and those edits will be lost")
        consent.ask(f"Update {plugin.name}?", yes)
        changes.commit(proposal)
        say(f"updated {plugin.name}")


def _show_changes(plugin: Plugin, proposal: Proposal) -> None:
    old = None
    with contextlib.suppress(LoadError):
        old = installs.install_at(plugin.listing.path)
    if old is None or proposal.install is None:
        say("the version that you agreed to is not on this machine, so this one cannot be compared with it")
        return
    new = proposal.install.offer
    say(f"changes since {old.offer.name} {old.offer.version or ''}".rstrip() + ":")
    for line in new.changes_since(old.offer) or ["none in hooks or permissions"]:
        say(f"  {line}")
    if more := new.more_than(old.offer, working_folder()):
        say(f"  it asks for more: {', '.join(more)}")


@command.command()
@click.argument("name")
def remove(name: str) -> None:
    """Take a plugin and its table out of the user's file, and delete the copy that `add` made."""
    with _changing():
        say(f"removed {changes.remove(name, _project()).name} from {users_file()}")


@command.command()
@click.argument("name")
def enable(name: str) -> None:
    """Let a disabled plugin load again."""
    with _changing():
        project = _project()
        changes.switch(name, project, enabled=True)
        plugin = Setup.read(project).named(name)
        say(f"enabled {plugin.name}" + (f", but it will not load: {plugin.refusal}" if plugin.refusal else ""))


@command.command()
@click.argument("name")
def disable(name: str) -> None:
    """Keep a plugin listed, but do not load it."""
    with _changing():
        changes.switch(name, _project(), enabled=False)
        say(f"disabled {name}")
        _name_other_copies(name)


@command.command()
@click.argument("name")
def shadow(name: str) -> None:
    """Let a plugin see real events, and change nothing."""
    with _changing():
        changes.set_mode(name, _project(), "shadow")
        say(f"{name} is in shadow; `hookfold census tail --would` shows what it would have done")
        _name_other_copies(name)


@command.command()
@click.argument("name")
def enforce(name: str) -> None:
    """Take a plugin out of shadow."""
    with _changing():
        project = _project()
        changes.set_mode(name, project, "enforce")
        plugin = Setup.read(project).named(name)
        if state_of(plugin) == "refused":
            say(f"{name} is out of shadow, but it will not load: {plugin.refusal}{_effect_of_losing(plugin)}")
        else:
            say(f"{name} enforces")


@command.command("list")
@click.option("--managed", metavar="FILE", help="A managed file, in place of the system's.")
@common.json_option
def list_plugins(managed: str | None, as_json: bool) -> None:
    """Show every plugin that would load here, outermost first."""
    with consent.rejecting_clearly():
        project = _project()
        setup = Setup.read(project, None if managed is None else absolute(managed))
        rows = [listing_row(plugin) for plugin in setup.plugins]
    if as_json:
        click.echo(common.to_json(rows))
    elif rows:
        _show_table(setup.plugins, rows)
    else:
        say("no plugins; add one with `hookfold plugin add SOURCE`")
    warnings = [*map(why_absent, absent_required(setup.config, setup.plugins))]
    warnings += sorted({str(unused) for unused in unused_tables(setup.config, setup.plugins)})
    if why := why_not_as_trusted(project):
        warnings.append(why)
    for warning in warnings:
        say(f"warning: {warning}", err=True)


def _name_other_copies(name: str) -> None:
    """Say how far a switch reaches, where several files may list a plugin of this name."""
    setup = Setup.read(_project())
    listing = setup.named(name).listing
    if listing.author == "project":
        say(f"note: that is set in your own file, so it holds for every project's plugin named {name}")
    for other in setup.config.other_copies(listing):
        say(f"note: the {other.author} file lists its own copy of {name}, which this does not change")


def _project() -> ProjectFile:
    return project_state(project_root(working_folder()))


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Let SIGTERM and SIGHUP unwind the stack, as Ctrl-C does.

    That stops git, which has a session of its own, and removes the scratch folder.
    """
    with contextlib.ExitStack() as handlers:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is signal.SIG_DFL and threading.current_thread() is threading.main_thread():
                handlers.callback(signal.signal, number, signal.signal(number, lambda sent, _: sys.exit(128 + sent)))
        yield


@contextlib.contextmanager
def _changing() -> Iterator[None]:
    """Wrap a change, and then name the plugins that it keeps from loading, such as those that depend on another."""
    with _unwinding_on_signals(), consent.rejecting_clearly():
        connecting.note_system_connections()
        project = _project()
        loaded = {plugin.listing for plugin in Setup.read(project).plugins if not plugin.refusal}
        yield
        for plugin in Setup.read(project).plugins:
            if plugin.listing in loaded and state_of(plugin) == "refused":
                effect = _effect_of_losing(plugin)
                say(f"warning: {plugin.name} will no longer load: {plugin.refusal}{effect}", err=True)


def _effect_of_losing(plugin: Plugin) -> str:
    return "; behind a CLI, calls are refused until it loads or is disabled" if plugin.is_essential else ""


def _show(proposal: Proposal) -> None:
    source, install = proposal.plugin.source, proposal.install
    facts = {"source": str(install.origin), "commit": install.commit, "sha256": source.sha256()} if install else {}
    consent.show(source, [*proposal.notes, *_notes_on_unheard_hooks(proposal.plugin)], **facts)


def _notes_on_unheard_hooks(plugin: Plugin) -> list[str]:
    """Return a note for each set of the plugin's hooks that some connected CLIs never raise."""
    patterns = [hook.pattern for hook in plugin.source.inventory.hooks]
    clis_by_hooks: dict[str, list[str]] = {}
    for cli in connecting.connected_clis():
        if unheard := never_raised(cli, patterns):
            clis_by_hooks.setdefault(", ".join(unheard), []).append(cli)
    return [f"never raised behind {' or '.join(clis)}: {hooks}" for hooks, clis in clis_by_hooks.items()]


def _show_table(plugins: list[Plugin], rows: list[dict[str, str | None]]) -> None:
    table = Table("name", "tier", "state", "sha256", box=None, pad_edge=False, header_style="dim")
    table.add_column("source", overflow="fold")
    for plugin, row in zip(plugins, rows, strict=True):
        state = plain(f"{row['state']}{', shadow' if plugin.is_shadow else ''}", _STATE_STYLES[state_of(plugin)])
        table.add_row(plain(plugin.name), plugin.tier, state, (row["sha256"] or "")[:12], plain(row["source"]))
    common.console().print(table)
    for plugin in plugins:
        if plugin.refusal:
            say(f"{plugin.name}: {plugin.refusal}")
