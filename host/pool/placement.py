"""Which plugins share a worker."""

from typing import NamedTuple

from hookfold.host.config.config import Confinement
from hookfold.host.plugins.plugin import Plugin
from hookfold.protocol.events import Tier


class Place(NamedTuple):
    """Plugins with equal places share a worker. `owner` is None in the one that a tier shares."""

    tier: Tier
    confinement: Confinement
    owner: str | None = None


def place_of(plugin: Plugin) -> Place:
    return Place(plugin.tier, plugin.confinement, plugin.name if plugin.confinement.isolation == "plugin" else None)
