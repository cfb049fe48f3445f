"""The order of the chain: by tier, then as listed, except that a plugin moves outside those that it depends on."""

import graphlib

from hookfold.host.plugin import Plugin
from hookfold.protocol.events import TIERS


def dependency_problems(plugins: list[Plugin]) -> dict[Plugin, str]:
    """The plugins that a missing dependency or a cycle keeps out, directly or through another."""
    present = {plugin.name: plugin for plugin in plugins}
    problems: dict[Plugin, str] = {}
    while found := _missing(present) or _cycle(present):
        for name, problem in found.items():
            problems[present.pop(name)] = problem
    return problems


def _missing(present: dict[str, Plugin]) -> dict[str, str]:
    found = {}
    for name, plugin in present.items():
        for needed in plugin.source.manifest.dependencies:
            if needed not in present:
                found[name] = f"{name} depends on {needed}, which is not loaded"
            elif plugin.is_managed and present[needed].tier == "user":
                found[name] = f"{name} is managed, so it cannot depend on the user plugin {needed}"
    return found


def _cycle(present: dict[str, Plugin]) -> dict[str, str]:
    graph = {name: plugin.source.manifest.dependencies for name, plugin in present.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return dict.fromkeys(error.args[1], f"a dependency cycle: {' -> '.join(reversed(error.args[1]))}")
    return {}


def chain_order(plugins: list[Plugin]) -> list[Plugin]:
    """Outermost first. There must be no cycle."""
    dependents: dict[tuple[str, str], list[Plugin]] = {}
    for plugin in plugins:
        for needed in plugin.source.manifest.dependencies:
            dependents.setdefault((plugin.tier, needed), []).append(plugin)
    ordered: dict[Plugin, None] = {}

    def seat(plugin: Plugin) -> None:
        if plugin not in ordered:
            for dependent in dependents.get((plugin.tier, plugin.name), ()):
                seat(dependent)
            ordered[plugin] = None

    for plugin in sorted(plugins, key=lambda plugin: TIERS.index(plugin.tier)):
        seat(plugin)
    return list(ordered)
