"""The order of the chain: by tier, then as listed, except that a plugin moves outside those that it depends on."""

import graphlib
from typing import Protocol, TypeVar

from hookfold.host.plugins.plugin import Plugin
from hookfold.host.plugins.source import Source
from hookfold.protocol.events import MANAGED, TIERS, Tier


class Seated(Protocol):
    name: str
    tier: Tier
    source: Source
    listed: Plugin


P = TypeVar("P", bound=Seated)


def dependency_problems(plugins: list[P]) -> dict[P, str]:
    """The plugins that a missing dependency or a cycle keeps out, directly or through another."""
    present = {plugin.name: plugin for plugin in plugins}
    problems: dict[P, str] = {}
    while found := _missing(present) or _cycle(present):
        for name, problem in found.items():
            problems[present.pop(name)] = problem
    return problems


def _missing(present: dict[str, P]) -> dict[str, str]:
    found = {}
    for name, plugin in present.items():
        for needed in plugin.source.manifest.dependencies:
            if needed not in present:
                found[name] = f"{name} depends on {needed}, which is not loaded"
            elif present[needed].listed.is_shadow and not plugin.listed.is_shadow:
                found[name] = f"{name} enforces, so it cannot depend on {needed}, which is in shadow"
            elif plugin.tier in MANAGED and present[needed].tier == "user":
                found[name] = f"{name} is managed, so it cannot depend on the user plugin {needed}"
    return found


def _cycle(present: dict[str, P]) -> dict[str, str]:
    graph = {name: plugin.source.manifest.dependencies for name, plugin in present.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return dict.fromkeys(error.args[1], f"a dependency cycle: {' -> '.join(reversed(error.args[1]))}")
    return {}


def chain_order(plugins: list[P]) -> list[P]:
    """Outermost first. There must be no cycle. No dependency lifts a project's plugin above one that is not."""
    dependents: dict[tuple[str, str], list[P]] = {}
    for plugin in plugins:
        for needed in plugin.source.manifest.dependencies:
            dependents.setdefault((plugin.tier, needed), []).append(plugin)
    ordered: dict[P, None] = {}

    def seat(plugin: P) -> None:
        if plugin not in ordered:
            for dependent in dependents.get((plugin.tier, plugin.name), ()):
                if dependent.listed.listing.author != "project" or plugin.listed.listing.author == "project":
                    seat(dependent)
            ordered[plugin] = None

    for plugin in sorted(plugins, key=lambda plugin: TIERS.index(plugin.tier)):
        seat(plugin)
    return list(ordered)
