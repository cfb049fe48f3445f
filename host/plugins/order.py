"""The order of the chain: by tier, then as listed, except that a plugin moves outside those that it depends on."""

import graphlib

from hookfold.host.plugins.plugin import Plugin
from hookfold.protocol.events import TIERS


def dependency_problems(plugins: list[Plugin]) -> dict[Plugin, str]:
    """Return the plugins that a missing dependency or a cycle keeps out, directly or through another."""
    present = list(plugins)
    problems: dict[Plugin, str] = {}
    while found := _missing(present) or _cycle(present):
        problems |= found
        present = [plugin for plugin in present if plugin not in found]
    return problems


def _missing(present: list[Plugin]) -> dict[Plugin, str]:
    """Return the plugins with a dependency that is absent, or that they may not rely on, each with the reason."""
    # Of several copies of a shipped plugin, the one that can serve the most dependents stands for the name.
    by_name = {one.name: one for one in sorted(present, key=lambda one: (not one.is_shadow, one.tier != "user"))}
    found = {}
    for plugin in present:
        for needed in plugin.source.manifest.dependencies:
            if needed not in by_name:
                found[plugin] = f"{plugin.name} depends on {needed}, which is not loaded"
            elif by_name[needed].is_shadow and not plugin.is_shadow:
                found[plugin] = f"{plugin.name} enforces, so it cannot depend on {needed}, which is in shadow"
            elif plugin.is_managed and by_name[needed].tier == "user":
                found[plugin] = f"{plugin.name} is managed, so it cannot depend on the user plugin {needed}"
    return found


def _cycle(present: list[Plugin]) -> dict[Plugin, str]:
    """Return the plugins of one dependency cycle, if there is any, each with the reason."""
    graph = {plugin.name: plugin.source.manifest.dependencies for plugin in present}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        names = error.args[1]
        why = f"a dependency cycle: {' -> '.join(reversed(names))}"
        return {plugin: why for name in names for plugin in present if plugin.name == name}
    return {}


def chain_order(plugins: list[Plugin]) -> list[Plugin]:
    """Sort plugins that have no cycle, outermost first. No dependency lifts a project's above one that is not."""
    dependents: dict[tuple[str, str], list[Plugin]] = {}
    for plugin in plugins:
        for needed in plugin.source.manifest.dependencies:
            dependents.setdefault((plugin.tier, needed), []).append(plugin)
    ordered: dict[Plugin, None] = {}

    def place(plugin: Plugin) -> None:
        if plugin not in ordered:
            for dependent in dependents.get((plugin.tier, plugin.name), ()):
                if dependent.listing.author != "project" or plugin.listing.author == "project":
                    place(dependent)
            ordered[plugin] = None

    for plugin in sorted(plugins, key=lambda plugin: TIERS.index(plugin.tier)):
        place(plugin)
    return list(ordered)
