"""What a reload does to a grant: an edit alone never widens it, and old code that stays gets the narrower one."""

import json

import msgspec

from hookfold.host.base.errors import ConfigError
from hookfold.host.config.config import Config
from hookfold.host.config.manifest import Permissions
from hookfold.host.plugins.listed import grant_of
from hookfold.host.plugins.plugin import Bound, Grant, Plugin
from hookfold.host.plugins.reach import Reach
from hookfold.host.plugins.source import Source


def _present_grant(earlier: Source, plugin: Plugin, config: Config, reach: Reach) -> Grant:
    """Return the grant that the configuration, as it is now, gives an earlier version of the plugin."""
    try:
        tables = config.tables_for(plugin.listing, earlier.names - (plugin.source.names - plugin.names))
    except ConfigError:
        return Grant(Permissions(), (), Permissions())
    return grant_of(earlier, plugin.listing, tables, config, reach)


def unless_wider(plugin: Plugin, accepted: Source, config: Config, reach: Reach) -> Plugin:
    """Return the plugin, with a refusal if it asks for more than the `accepted` version did.

    A new name that takes it out from under its table is refused too. A pin accepts a version with all that it asks for.
    """
    left = accepted.names - plugin.source.names
    if not plugin.refusal and (table := next((table for table in config.tables if table.name in left), None)):
        return plugin.refused(f"as {plugin.name}, it would no longer come under [plugin.{table.name}] in {table.where}")
    if plugin.refusal or plugin.pin:
        return plugin
    more = reach.beyond(plugin.grant.asked, _present_grant(accepted, plugin, config, reach).asked)
    if not more:
        return plugin
    lines = "; ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in more.items())
    return plugin.refused(
        f"it now asks for more ({lines}), which a watch never grants; "
        f"give that under [plugin.{accepted.name}.permissions], or reload or restart the host"
    )


def for_old_code(old: Source, plugin: Plugin, config: Config, reach: Reach) -> Grant:
    """Return the grant for old code that stays in place of `plugin`: no more than either version would have."""
    grant = _present_grant(old, plugin, config, reach)
    if not plugin.source.has_sound_manifest or plugin.grant == grant:
        return grant
    newer = msgspec.structs.asdict(plugin.grant.asked)
    bounds = (*grant.bounds, Bound(newer, "the permissions of its new version, which has not loaded"))
    return Grant(grant.asked, bounds, reach.within(grant.held, newer))
