"""Adds, updates, removes, enables and disables the user's plugins.

Each change takes effect at one moment, when the user's file is replaced. Adding has two steps, so that the user can be
asked in between with no lock held: `propose` fetches and checks a copy, and `commit` checks it again and lists it.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hookfold.host.base.errors import LoadError
from hookfold.host.config.arguments import ProjectFile
from hookfold.host.config.config import users_file
from hookfold.host.config.files import RULES_PLUGIN, SHIPPED
from hookfold.host.plugin_store import installs, trust
from hookfold.host.plugin_store.editing import Draft
from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.installs import Install
from hookfold.host.plugin_store.offer import offer_of
from hookfold.host.plugin_store.origin import PluginOrigin, fetch
from hookfold.host.plugin_store.setup import Setup
from hookfold.host.plugin_store.storage import from_home, locked
from hookfold.host.plugins.observers import only_observes
from hookfold.host.plugins.plugin import Plugin, table_with
from hookfold.host.plugins.source import read_source
from hookfold.protocol.text import suggest


class Proposal(NamedTuple):
    """A plugin that is ready to be listed. A shipped one has no `install`."""

    plugin: Plugin
    notes: list[str]
    install: Install | None
    replaces: Plugin | None


def propose_shipped(name: str) -> Proposal:
    if name not in SHIPPED:
        raise Rejected(f"hookfold ships no plugin {name!r}{suggest(name, SHIPPED)}")
    plugin, notes = _admit(Setup.read(), SHIPPED[name], None)
    return Proposal(plugin, notes, install=None, replaces=None)


@contextlib.contextmanager
def propose(origin: PluginOrigin, replaces: Plugin | None = None) -> Iterator[Proposal]:
    """Fetch and check a plugin. The fetched copy lasts as long as the block, unless it is committed within it."""
    limit = Setup.read().config.confinement("user").limits.source_kb
    with tempfile.TemporaryDirectory(prefix="hookfold-") as scratch:
        path, commit = fetch(origin, Path(scratch))
        source = read_source(path, limit)
        if source.refusals:
            raise Rejected(f"{source.name} is refused: {'; '.join(map(str, source.refusals))}")
        # A copy keeps the name of its folder for good, so that its table applies whatever its manifest comes to say.
        if replaces:
            name = replaces.listing.path.name
        else:
            name = source.name if source.folder else path.name
            if name != path.name:
                _reject_stranded_table(path.name, name)
        path = path.rename(path.with_name(installs.checked_name(name)))
        plugin, notes = _admit(Setup.read(), path, replaces)
        source = plugin.source
        install = Install(origin, commit, offer_of(source), only_observes(source), source.inventory.declares_closed)
        yield Proposal(plugin, notes, install, replaces)


def _reject_stranded_table(folder_name: str, name: str) -> None:
    """Raise Rejected if a table goes by the source folder's name, which the installed copy will not have."""
    now = Setup.read()
    if any(folder_name in plugin.names for plugin in now.plugins):  # the table is that plugin's
        return
    for table in now.config.tables:
        if table.name == folder_name:
            raise Rejected(f"it is installed as {name}, so first rename [plugin.{table.name}] in {table.where} to that")


def _admit(now: Setup, path: Path, replaces: Plugin | None) -> tuple[Plugin, list[str]]:
    """Return the plugin at `path` as it would be listed, and notes for the user.

    Raise Rejected if it would not load once enabled, or if it would cost another plugin its name or its place.
    """
    others = [plugin for plugin in now.plugins if not (replaces and plugin.listing == replaces.listing)]
    if replaces and len(others) == len(now.plugins):
        raise Rejected(f"{replaces.name} was updated or removed meanwhile; try again")
    then = now.with_plugin(path, replaces)
    plugin = then.at(path)
    if any(name.endswith("@builtin") for name in plugin.source.names):
        raise Rejected(f"{plugin.name} is not shipped with hookfold, so its name cannot end in @builtin")
    for other in others:
        if other.listing in then.config.other_copies(plugin.listing):
            continue
        if shared := other.source.names & plugin.source.names:
            name = min(shared)
            is_updatable = not replaces and installs.is_installed(other.listing.path)
            remedy = f"; use `hookfold plugin update {name}`, or remove it first" if is_updatable else ""
            raise Rejected(f"the name {name} is taken by the {other.tier} plugin at {other.source.path}{remedy}")
    is_new_name = not (replaces and plugin.name in replaces.source.names)
    if is_new_name and trust.would_clash(plugin.name, is_shipped=plugin.listing.is_shipped):
        raise Rejected(f"the name {plugin.name} is taken by a plugin of a project that you trust; rename one")
    if plugin.refusal and plugin.left_out != "disabled":
        raise Rejected(f"{plugin.name} would not load: {plugin.refusal}")
    if replaces:
        for table in now.tables_of(replaces):
            if table.name not in plugin.source.names:
                raise Rejected(
                    f"as {plugin.name}, it would no longer come under [plugin.{table.name}] in {table.where}"
                )
    loading = {other.listing for other in others if not other.refusal}
    if lost := next((other for other in then.plugins if other.refusal and other.listing in loading), None):
        raise Rejected(f"{lost.name} would no longer load: {lost.refusal}")
    notes = then.notes_on(plugin)
    if any(table.keys.get("enabled") is False for table in now.tables_of(plugin, "user")):
        notes.append("your file disables it")
    return plugin, notes


def commit(proposal: Proposal, *, in_shadow: bool = False) -> None:
    """Install a proposed plugin, and list and pin it in the user's file. The copy that it replaces is deleted."""
    path = proposal.plugin.listing.path
    replaces = proposal.replaces
    with locked():
        now = Setup.read()
        draft = Draft(users_file())
        plugin, _ = _admit(now, path, replaces)  # the file may have changed while the question was open
        if in_shadow:
            draft.set(now.table_name(plugin), "mode", "shadow")
        if proposal.install is None:
            draft.append(next(name for name in SHIPPED if SHIPPED[name] == path))
            draft.save()
            return
        sha256 = proposal.plugin.source.sha256()
        place = installs.new_place(path.name, sha256)
        if replaces and is_wanted_back(proposal):
            place = replaces.listing.path  # the file stays as it is, since other machines may share it
        elif replaces:
            draft.replace(replaces.listing.path, from_home(place))
        else:
            draft.append(from_home(place))
        draft.set(now.table_name(plugin), "sha256", sha256)
        draft.set(now.table_name(plugin), "source", proposal.install.origin.for_table())
        try:
            installs.put(path, place, proposal.install)
            draft.save()
        finally:
            _discard_unlisted(place, replaces.listing.path if replaces else place)


def is_wanted_back(proposal: Proposal) -> bool:
    """Return whether this is the very version that the user's file pins, for a place that has no copy."""
    old = proposal.replaces
    if old is None or os.path.lexists(old.listing.path) or not installs.is_in_a_slot(old.listing.path):
        return False
    pin = old.setting("sha256")
    return pin is not None and pin.keys["sha256"].lower() == proposal.plugin.source.sha256()


def origin_of_installed(plugin: Plugin) -> PluginOrigin | None:
    """Return where `add` fetched it from. The record beside the copy comes first, since only that has credentials."""
    with contextlib.suppress(LoadError):
        if (install := installs.install_at(plugin.listing.path)) is not None:
            return install.origin
    table = table_with("source", [table for table in plugin.tables if table.author == "user"])
    return None if table is None else PluginOrigin.from_table(table.keys["source"])


def note_source(plugin: Plugin, origin: PluginOrigin) -> None:
    """Write the plugin's source into its table, if that has none."""
    if plugin.setting("source") is None:
        with locked():
            draft = Draft(users_file())
            draft.set(Setup.read().table_name(plugin), "source", origin.for_table())
            draft.save()


def _discard_unlisted(*paths: Path) -> None:
    """Delete those of the installed copies that the user's file does not list.

    The file is read afresh, since an interrupt may have come just before it was replaced, or just after.
    """
    listed = {os.path.realpath(listing.path) for listing in Setup.read().config.listings}
    for path in paths:
        if os.path.realpath(path) not in listed:
            installs.discard(path)


def remove(name: str, project: ProjectFile) -> Plugin:
    """Take a plugin and its table out of the user's file, delete its installed copy, and return it."""
    with locked():
        now = Setup.read()
        draft = Draft(users_file())
        if Setup.read(project).named(name).listing.author == "project":
            raise Rejected(f"{project.file} lists {name}; use `hookfold plugin disable`, or `hookfold trust --revoke`")
        plugin = now.named(name)
        if plugin.listing.author != "user":
            raise Rejected(f"{plugin.name} is listed by the managed file {now.config.managed_path}, and not by yours")
        if plugin.listing.path == RULES_PLUGIN:
            raise Rejected(f"{name} applies your [[rule]] tables; delete those, or use `hookfold plugin disable`")
        others = [other for other in now.plugins if other is not plugin]
        is_the_only_one = not any(other.name == plugin.name for other in others)
        if now.why_sealed(plugin) and is_the_only_one:
            raise Rejected(f"{now.config.managed_path} requires {plugin.name}, so no host would open without it")
        draft.replace(plugin.listing.path, None)
        for table in now.tables_of(plugin, "user"):
            if plugin.is_further_copy or not any(table.name in other.source.names for other in others):
                draft.drop_table(table.name)
        draft.save()
        _discard_unlisted(plugin.listing.path)
    return plugin


def set_mode(name: str, project: ProjectFile, mode: str) -> None:
    with locked():
        now = Setup.read(project)
        draft = Draft(users_file())
        plugin = _settable(now, name, "mode", mode)
        draft.set(now.table_name(plugin), "mode", mode)
        draft.save()


def _settable(now: Setup, name: str, key: str, value: object) -> Plugin:
    """Return the named plugin. Raise Rejected if the managed file would overrule the user's value for this key."""
    plugin = now.named(name)
    if why := now.why_sealed(plugin):
        raise Rejected(why)
    for table in now.tables_of(plugin, "managed"):
        if table.keys.get(key, value) != value:
            raise Rejected(f"the managed file {table.where} sets `{key}` for {plugin.name}, and wins over yours")
    return plugin


def switch(name: str, project: ProjectFile, *, enabled: bool) -> None:
    with locked():
        now = Setup.read(project)
        draft = Draft(users_file())
        plugin = _settable(now, name, "enabled", enabled)
        if enabled and plugin.left_out == "refused":
            raise Rejected(f"{plugin.name} would not load: {plugin.refusal}")
        if not enabled and plugin.is_marked_required:
            raise Rejected(f"{plugin.name} is marked `required`, so no host would open with it disabled")
        draft.set(now.table_name(plugin), "enabled", enabled)
        draft.save()
