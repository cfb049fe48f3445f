"""Reads each listed plugin, and applies the configuration to it. None of its code runs here."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from hookfold.host.base.errors import ConfigError, LoadError
from hookfold.host.config.config import USERS, Config, Listing, PluginTable, merge
from hookfold.host.config.manifest import Permissions
from hookfold.host.plugins.observers import as_installed, only_observes
from hookfold.host.plugins.plugin import Bound, Grant, Plugin
from hookfold.host.plugins.reach import Reach
from hookfold.host.plugins.source import Source, absent_source, read_source
from hookfold.protocol.data import InvalidData, pack

#: A shipped plugin changes only with hookfold, so a process analyses it once. A cache on disk could be written to.
_analyse_shipped = functools.lru_cache(maxsize=32)(read_source)


def _read_shipped(*arguments: Any) -> Source:
    source = _analyse_shipped(*arguments)
    if source.refusals:  # The cause may pass, as a shortage of descriptors does.
        _analyse_shipped.cache_clear()
    return source


def read_plugins(
    config: Config, cwd: Path, *, forgives_users: bool = False, previous: Iterable[Plugin] = ()
) -> list[Plugin]:
    """Return the listed plugins, in the order of admission.

    With `forgives_users`, a fault in a user's listing costs only that plugin. One whose manifest cannot be read goes
    by the names that it had among the `previous` ones, so that its table still applies.
    """
    plugins: list[Plugin] = []
    known_names = {plugin.listing.key: plugin.names for plugin in previous}
    for listing in config.listings:
        taken = {name for earlier in plugins if _outranks(earlier, listing) for name in earlier.names}
        known = known_names.get(listing.key, set())
        plugins.append(_read(listing, known, taken, config, Reach(cwd), forgives_users))
    return plugins


def _outranks(plugin: Plugin, listing: Listing) -> bool:
    """Return whether a plugin that was read earlier keeps its names from this listing."""
    if listing.is_shipped and listing.path == plugin.listing.path:
        return listing.author != plugin.listing.author
    if listing.author == "project":
        return plugin.listing.author != "project"
    return listing.author == "user" and (plugin.is_managed or plugin.listing.author == "managed")


def _read(
    listing: Listing, known: set[str], taken: set[str], config: Config, reach: Reach, forgives_users: bool
) -> Plugin:
    """Read and configure one listing. `known` has the names that it had before, and `taken` those that others hold."""
    is_forgiven = forgives_users and listing.author in USERS
    error = None
    read = _read_shipped if listing.is_shipped else read_source
    try:
        source_kb = config.confinement(listing.tier).limits.source_kb
        source = read(listing.path, source_kb)
        # Its limit can depend on its names, which are known only now.
        own_kb = config.confinement(listing.tier, source.names - taken).limits.source_kb
        if own_kb != source_kb:
            source = read(listing.path, own_kb)
    except LoadError as absent:
        error = absent
        source = absent_source(listing.path, str(absent))
    names = (source.names if source.has_sound_manifest else source.names | known) - taken
    try:
        tables = config.tables_for(listing, names)
    except ConfigError as twice:
        if not forgives_users:
            raise
        tables = [table for table in config.tables if table.author == "managed" and table.name in names]
        if is_forgiven:
            source = absent_source(listing.path, str(twice))
        elif len(tables) > 1:
            raise
    plugin = _configured(source, names, listing, tables, config, reach)
    if error and not (plugin.left_out or plugin.is_shadow or is_forgiven):
        raise error
    return msgspec.structs.replace(plugin, is_guard=_is_guard(plugin, config))


def _configured(
    source: Source, names: set[str], listing: Listing, tables: list[PluginTable], config: Config, reach: Reach
) -> Plugin:
    """Return the plugin with its tables applied: its options, grant and mode, and whatever rules it out."""
    confinement = config.confinement(listing.tier, names)
    refusal = "; ".join(map(str, source.refusals)) or None
    options = b""
    try:
        given = merge(*(table.keys.get("options", {}) for table in tables))
        options = pack(source.manifest.resolve_options(given), confinement.limits.value_bytes)[1]
    except (ConfigError, InvalidData) as error:
        refusal = refusal or f"options: {error}"
    keys = merge(*({key: value for key, value in table.keys.items() if value is not None} for table in tables))
    is_policy = listing.author == "managed" or any(t.author == "managed" and t.keys.get("required") for t in tables)
    plugin = Plugin(
        source=source,
        listing=listing,
        names=names,
        is_further_copy=_is_further_copy(listing, config),
        tables=tables,
        grant=grant_of(source, listing, tables, config, reach),
        options=options,
        confinement=confinement,
        is_marked_required=any(table.keys.get("required") for table in tables),
        is_sealed=config.is_sealed(listing.tier, names),
        refusal=refusal,
        is_shadow=keys.get("mode") == "shadow",
        is_behind_cli=config.arguments.is_behind_cli,
        has_real_api=bool(keys.get("real_api")),
        fail=keys.get("fail") or ("closed" if is_policy else config.arguments.fail),
    )
    if config.managed.plugins.managed_only and plugin.is_the_users:
        why = f"{config.managed_path} says `managed_only`, so no plugin of the user's loads"
        return msgspec.structs.replace(plugin, refusal=why, left_out="refused")
    if (switch := plugin.setting("enabled")) and not switch.keys["enabled"]:
        return msgspec.structs.replace(plugin, refusal=f"it is disabled in {switch.where}", left_out="disabled")
    return _pinned(plugin, pin) if (pin := plugin.setting("sha256")) else plugin


def _is_further_copy(listing: Listing, config: Config) -> bool:
    """Return whether this is a shipped plugin that an earlier listing has too."""
    earlier = config.listings[: config.listings.index(listing)]
    return any(other in earlier for other in config.other_copies(listing))


def _is_guard(plugin: Plugin, config: Config) -> bool:
    """Return whether the plugin must be taken to have a hook that fails closed.

    A source that is damaged, or is not the pinned one, can show that it is a guard, but never that it is not.
    """
    source = plugin.source
    if source.inventory.declares_closed:
        return True
    if not source.refusals and plugin.pin == plugin.sha256:
        return plugin.fail == "closed" and not only_observes(source)
    installed = as_installed(plugin.listing.path)
    # A table's `fail = "open"` shows nothing either, since a hook that says "closed" would have overruled it.
    is_strict = "closed" in (plugin.fail, config.arguments.fail)
    return installed.declares_closed or (is_strict and not installed.is_observer)


def _pinned(plugin: Plugin, table: PluginTable) -> Plugin:
    """Check the plugin's files against the table's `sha256`, and return it with a refusal if they differ."""
    pin = table.keys["sha256"].lower()
    sha256 = None
    why = None
    try:
        sha256 = plugin.source.sha256() if plugin.source.hashes else None  # else it is refused already
    except LoadError as error:
        why = f"its sha256 cannot be checked: {error}"
    if sha256 not in (pin, None):
        why = "its files are not the ones that are pinned"
        if not plugin.refusal:  # nobody should be led to pin a damaged copy
            why += f'; to accept them as they are, set sha256 = "{sha256}" under [plugin.{table.name}] in {table.where}'
        if table.author == "user":
            why += f" (if it was installed, `hookfold plugin update {table.name}` puts back its source's files)"
    refusal = "; ".join(filter(None, [why, plugin.refusal])) or None
    return msgspec.structs.replace(plugin, refusal=refusal, pin=pin, sha256=sha256)


def grant_of(source: Source, listing: Listing, tables: list[PluginTable], config: Config, reach: Reach) -> Grant:
    """Return what the manifest asks for, as the tables override it and as the ceiling bounds a user's plugin."""
    permissions = merge(*(table.keys.get("permissions", {}) for table in tables), source.manifest.permissions.granted())
    asked = msgspec.convert(permissions, Permissions)
    if listing.tier != "user" or not (ceiling := config.managed.ceiling):
        return Grant(asked, (), asked)
    return Grant(asked, (Bound(ceiling, f"the [ceiling] in {config.managed_path}"),), reach.within(asked, ceiling))


def absent_required(config: Config, plugins: list[Plugin]) -> list[PluginTable]:
    """Return the tables that require a plugin which is not listed."""
    names = {name for plugin in plugins for name in plugin.source.names}
    return [table for table in config.tables if table.keys.get("required") and table.name not in names]


def why_absent(table: PluginTable) -> str:
    return f"{table.where}: [plugin.{table.name}] says that it is required, but no listed plugin has that name"


class UnusedTable(NamedTuple):
    """A `[plugin.NAME]` that has no effect."""

    table: PluginTable
    why: str
    #: Whether a setting that somebody wanted is lost, as against overruled by the managed file.
    is_mistake: bool

    def __str__(self) -> str:
        return f"[plugin.{self.table.name}] is ignored: {self.why}"


def unused_tables(config: Config, plugins: list[Plugin]) -> list[UnusedTable]:
    """Return each `[plugin.NAME]` that applies to no plugin, with the reason."""
    unused = []
    for table in config.tables:
        if any(table in plugin.tables for plugin in plugins):
            continue
        if not (named := [plugin for plugin in plugins if table.name in plugin.names]):
            unused.append(UnusedTable(table, "no plugin has that name", is_mistake=True))
        elif table.author == "project":
            unused.append(UnusedTable(table, "a project's file can set only its own plugins", is_mistake=True))
        elif named[0].is_sealed:
            why = "that plugin is managed" if named[0].is_managed else "the managed file requires that plugin"
            unused.append(UnusedTable(table, why, is_mistake=False))
    return unused
