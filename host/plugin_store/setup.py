"""The user's plugins as they would load, now or after a change."""

import copy
import functools
import os
from pathlib import Path

from hookfold.host.base.startup import working_folder
from hookfold.host.config.arguments import Arguments, ProjectFile
from hookfold.host.config.config import Config, Listing, PluginTable
from hookfold.host.config.files import SHIPPED
from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.installed import users_files
from hookfold.host.plugin_store.offer import spelled
from hookfold.host.plugin_store.storage import has_connected_cli
from hookfold.host.plugins.admission import admit
from hookfold.host.plugins.listed import read_plugins
from hookfold.host.plugins.plugin import LoadState, Plugin
from hookfold.host.pool.trial import why_unconfined
from hookfold.protocol.catalogue import CATALOGUE
from hookfold.protocol.layers import refusal_for
from hookfold.protocol.text import suggest

_FILES = {"managed": "the managed file", "embedder": "the embedder", "user": "your file", "project": "the project"}


def state_of(plugin: Plugin) -> LoadState:
    return plugin.left_out or ("refused" if plugin.refusal else "loaded")


def _if_confined(plugin: Plugin) -> Plugin:
    """Return the plugin, with the refusal that a worker would give it if none can be confined here."""
    if plugin.refusal or plugin.listing.is_shipped or not plugin.confinement.requires_sandbox:
        return plugin
    return plugin.refused(refusal_for(why)) if (why := why_unconfined()) else plugin


class Setup:
    """What the service would load from one configuration, as far as can be told without running a plugin.

    A command makes one, and makes another after each change, since the plugins are read only once.
    """

    def __init__(self, config: Config) -> None:
        self.config = config

    @classmethod
    def read(cls, project: ProjectFile | None = None, managed: Path | None = None) -> "Setup":
        return cls(Config(Arguments(config=users_files(), managed=managed, project=project, fail="closed")))

    @functools.cached_property
    def plugins(self) -> list[Plugin]:
        """Every listed plugin, outermost first, each with its refusal if it would not load."""
        listed = [_if_confined(plugin) for plugin in read_plugins(self.config, working_folder(), forgives_users=True)]
        # Until a CLI is connected, the file may be meant for an embedder that has events of its own.
        return admit(listed, CATALOGUE if has_connected_cli() else None).in_order()

    def named(self, name: str) -> Plugin:
        """Return the listed plugin that goes by this name. If several do, the user's own comes first."""
        found = [one for one in self.plugins if name in one.source.names or one.listing.path == SHIPPED.get(name)]
        if not found:
            raise Rejected(f"no listed plugin is named {name!r}{suggest(name, {one.name for one in self.plugins})}")
        return min(found, key=lambda plugin: (plugin.listing.author != "user", plugin.name != name))

    def at(self, path: Path) -> Plugin:
        return next(plugin for plugin in self.plugins if plugin.listing.path == path and plugin.is_the_users)

    def with_plugin(self, path: Path, instead_of: Plugin | None) -> "Setup":
        """Return the setup as it would be with the plugin at `path` listed, perhaps in another's place.

        The user's pin is left out, since it is about to be set; and so is `enabled`, so that the plugin is checked in
        full.
        """
        config = copy.copy(self.config)
        if instead_of:
            old = instead_of.listing
            config.listings = [one._replace(path=path) if one == old else one for one in config.listings]
        else:
            projects = [one for one in config.listings if one.author == "project"]
            others = [one for one in config.listings if one.author != "project"]
            config.listings = [*others, Listing(path, "user", "user"), *projects]
        pins = self.tables_of(Setup(config).at(path), "user")
        config.tables = [
            one._replace(keys={**one.keys, "sha256": None, "enabled": None}) if one in pins else one
            for one in config.tables
        ]
        return Setup(config)

    def tables_of(self, plugin: Plugin, author: str | None = None) -> list[PluginTable]:
        """Return the tables that name the plugin, also where it is sealed against them."""
        named = [table for table in self.config.tables if table.name in plugin.names]
        tables = plugin.tables if self.config.other_copies(plugin.listing) else named
        return [table for table in tables if author in (None, table.author)]

    def table_name(self, plugin: Plugin) -> str:
        """Return the name of the user's table for the plugin, or else its folder's, which no update changes."""
        path = Path(os.path.normpath(plugin.source.path))
        own = path.stem if path.suffix == ".py" and not plugin.source.folder else path.name
        for name in (*(table.name for table in self.tables_of(plugin, "user")), own, plugin.name):
            if name in plugin.names or plugin.is_further_copy:
                return name
        raise Rejected(f"another plugin goes by the name {plugin.name}, so no table can name this one")

    def pin_of(self, plugin: Plugin) -> str | None:
        """Return the hash that the user's own table pins. `Plugin.pin` is not set for a plugin that is disabled."""
        return next((table.keys.get("sha256", "").lower() for table in self.tables_of(plugin, "user")), None) or None

    def why_sealed(self, plugin: Plugin) -> str | None:
        """Return why the user's file has no say over this plugin, if it has none."""
        if not plugin.is_sealed:
            return None
        verb = "manages" if plugin.is_managed else "requires"
        return f"{self.config.managed_path} {verb} {plugin.name}, so it takes nothing from your file"

    def notes_on(self, plugin: Plugin) -> list[str]:
        """Return a note for each point on which the configuration overrules what the plugin says of itself."""
        asked = plugin.grant.asked
        held = plugin.grant.held.granted()
        notes = [self.why_sealed(plugin)]
        if asked != plugin.source.manifest.permissions:
            given = ", ".join(spelled(asked.granted())) or "none"
            notes.append(f"the configuration sets its permissions, which come to: {given}")
        if cut := [item for item in spelled(asked.granted()) if item not in spelled(held)]:
            left = ", ".join(spelled(held)) or "nothing"
            notes.append(f"{plugin.grant.bounds[0].name} cuts {', '.join(cut)}; it holds {left}")
        elif bounded := [key for bound in plugin.grant.bounds for key in bound.most if isinstance(held.get(key), list)]:
            notes.append(f"{plugin.grant.bounds[0].name} also bounds {', '.join(bounded)}")
        for other in self.config.other_copies(plugin.listing):
            notes.append(f"{_FILES[other.author]} lists it too; each copy runs, with its own file's table")
        if plugin.refusal:
            notes.append(f"it will not load: {plugin.refusal}")
        return [note for note in notes if note]
