"""What a load would come to, as far as that can be told without running any plugin."""

import difflib
from pathlib import Path

from hookfold.host.config.config import Config
from hookfold.host.plugins.listed import read_plugins
from hookfold.host.plugins.order import chain_order, dependency_problems
from hookfold.host.plugins.plugin import Plugin
from hookfold.host.plugins.source import Source
from hookfold.protocol.catalogue import CATALOGUE, RESERVED_NOUNS, call_spec
from hookfold.protocol.events import TIERS
from hookfold.sandbox.analysis import check_patterns


class _Seat:
    def __init__(self, plugin: Plugin) -> None:
        self.listed, self.name, self.tier, self.source = plugin, plugin.name, plugin.tier, plugin.source


def survey(config: Config, cwd: Path) -> list[Plugin]:
    """In the order of the chain, each with its refusal if it would not load. A user's missing plugin is refused."""
    plugins = read_plugins(config, cwd, forgives_users=True)
    provided = [name for plugin in plugins for name in plugin.source.inventory.provides]
    seats: dict[str, _Seat] = {}
    refused = []
    for plugin in sorted(plugins, key=lambda plugin: plugin.is_shadow):  # a shadow takes no other's name
        holder = seats.get(plugin.name)
        taken = holder and holder.listed.why_name_is_taken()
        if why := plugin.refusal or taken or _unknown_event(plugin.source, provided):
            refused.append(plugin.refused(why))
        else:
            seats[plugin.name] = _Seat(plugin)
    for seat, why in dependency_problems(list(seats.values())).items():
        refused.append(seats.pop(seat.name).listed.refused(why))
    seated = [seat.listed for seat in chain_order(sorted(seats.values(), key=lambda seat: plugins.index(seat.listed)))]
    return sorted(seated + refused, key=lambda plugin: TIERS.index(plugin.tier))


def _unknown_event(source: Source, provided: list[str]) -> str | None:
    events = {**{name: call_spec(name) for name in provided}, **CATALOGUE}
    hooks = [hook for hook in source.inventory.hooks if not _may_be_the_embedders(hook.pattern)]
    return next(map(str, check_patterns(hooks, events)), None)


def _may_be_the_embedders(pattern: str) -> bool:
    """It has a noun of its own, and is not all but one of hookfold's events."""
    noun = pattern.removeprefix("!").partition(".")[0]
    return noun not in RESERVED_NOUNS and not difflib.get_close_matches(pattern, CATALOGUE, 1, 0.9)
