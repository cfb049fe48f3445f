"""What the `plugin` and `trust` commands ask about the plugins that are listed. Nothing here changes a file."""

import contextlib
import os

from hookfold.host.base.errors import LoadError
from hookfold.host.config.files import RULES_PLUGIN, SHIPPED
from hookfold.host.plugin_store import changes, installs
from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.origin import PluginOrigin
from hookfold.host.plugin_store.setup import Setup, state_of
from hookfold.host.plugins.listed import unused_tables
from hookfold.host.plugins.plugin import Plugin


def updatable(setup: Setup) -> list[Plugin]:
    """Return the user's plugins that `plugin add` installed, on this machine or another."""
    own = [plugin for plugin in setup.plugins if plugin.listing.author == "user"]
    return [plugin for plugin in own if installs.is_in_a_slot(plugin.listing.path) or plugin.setting("source")]


def origin_to_update_from(plugin: Plugin) -> PluginOrigin | None:
    """Return where to fetch a plugin again, or None for a shipped one. Raises Rejected if it cannot be updated."""
    if plugin.listing.author != "user":
        raise Rejected("the managed file lists it")
    if plugin.listing.is_shipped:
        return None
    if (origin := changes.origin_of_installed(plugin)) is not None:
        return origin
    if installs.is_in_a_slot(plugin.listing.path):
        raise Rejected("its table has no `source`; run `hookfold plugin update` where it is installed, or add it again")
    raise Rejected(f"it was listed by hand, so it has no source but {plugin.listing.path}")


def present_sha256(plugin: Plugin) -> str | None:
    """Return the hash of a plugin's files as they are now, or None if they cannot be read."""
    try:
        return plugin.sha256 or (plugin.source.sha256() if plugin.source.hashes else None)
    except LoadError:
        return None


def listing_row(plugin: Plugin) -> dict[str, str | None]:
    """Return a plugin's row of `hookfold plugin list`."""
    path = plugin.shown_path
    source = next((name for name in SHIPPED if SHIPPED[name] == path), os.fsencode(path).decode(errors="replace"))
    if path == RULES_PLUGIN:
        source = f"the {plugin.listing.author} file's [[rule]] tables"
    with contextlib.suppress(LoadError):
        if install := installs.install_at(path):
            source = str(install.origin)
    sha256 = present_sha256(plugin)
    return {"name": plugin.name, "tier": plugin.tier, "state": state_of(plugin), "sha256": sha256, "source": source}


def require_trustable(setup: Setup, plugins: list[Plugin]) -> None:
    """Refuse a version that would stop every call, or that sets what it cannot. An earlier one then stays in force."""
    for plugin in plugins:
        if plugin.refusal and plugin.is_essential:
            raise Rejected(f"{plugin.name} would not load, so nothing was changed: {plugin.refusal}")
    for unused in unused_tables(setup.config, setup.plugins):
        if unused.table.author == "project":
            raise Rejected(f"{unused}; list that plugin in {unused.table.where}, or take the table out")
