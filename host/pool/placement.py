"""Which plugins share a worker."""

from typing import NamedTuple

from hookfold.host.config.config import Confinement
from hookfold.host.plugins.plugin import Plugin
from hookfold.protocol.catalogue import CATALOGUE
from hookfold.protocol.events import Tier
from hookfold.sandbox.analysis.inventory import HookUse


class Placement(NamedTuple):
    """The key of a worker: plugins with equal placements share one. `owner` is None in one that is shared."""

    tier: Tier
    confinement: Confinement
    owner: str | None = None
    is_for_shipped: bool = False


def placement_of(plugin: Plugin) -> Placement:
    isolation = plugin.confinement.isolation
    if isolation == "auto" and plugin.is_everyday_guard:
        return Placement(plugin.tier, plugin.confinement, is_for_shipped=True)
    if plugin.is_shadow or isolation == "plugin" or (isolation == "auto" and _needs_its_own(plugin)):
        return Placement(plugin.tier, plugin.confinement, plugin.name)
    return Placement(plugin.tier, plugin.confinement)


def _needs_its_own(plugin: Plugin) -> bool:
    """Return whether a plugin must not be lost along with a neighbour. What the analysis cannot rule out counts."""
    return (
        plugin.is_marked_required
        or (plugin.fail == "closed" and plugin.is_guard)
        or bool(plugin.grant.held.granted())
        or any(hook.fail not in (None, "open") or _may_stream(hook) for hook in plugin.source.inventory.hooks)
    )


def _may_stream(hook: HookUse) -> bool:
    if hook.generator is not None:
        return hook.generator
    spec = CATALOGUE.get(hook.pattern)
    return spec is None or spec.streams or spec.yields_to_embedder
