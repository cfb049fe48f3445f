"""Reports what each configured plugin could do, and whether the managed configuration would load.

Plugins are read and admitted by the loader's own rule, and none of their code runs.
"""

import contextlib
import os
from pathlib import Path
from typing import Any, NamedTuple

from hookfold.host.base.errors import LoadError
from hookfold.host.base.startup import working_folder
from hookfold.host.config.commands import read_settings
from hookfold.host.config.config import Arguments, Config
from hookfold.host.plugins.admission import admit
from hookfold.host.plugins.listed import absent_required, read_plugins, why_absent
from hookfold.host.plugins.plugin import Plugin
from hookfold.host.pool.placement import placement_of
from hookfold.protocol.catalogue import CATALOGUE, call_spec
from hookfold.protocol.limits import TierLimits
from hookfold.protocol.patterns import PatternError, select


class PluginAudit(NamedTuple):
    """What the audit finds in a configuration."""

    #: One for each plugin, as `hookfold audit --json` prints it.
    reports: list[dict[str, Any]]
    #: The user tier's limits, under which the sandbox is to be tried.
    limits: TierLimits
    #: Why the managed configuration would not load.
    problems: list[str]


def audit_plugins(arguments: Arguments) -> PluginAudit:
    """Audit a configuration. A fault in the user's part raises LoadError; one in the managed part is a finding."""
    plugins, limits, problems = _examine(arguments)
    return PluginAudit([_describe(plugin, plugins) for plugin in plugins], limits, problems)


def _examine(arguments: Arguments) -> tuple[list[Plugin], TierLimits, list[str]]:
    """Return the plugins, the user tier's limits, and the managed configuration's problems.

    The managed file is first read alone, so that its faults can be told from the user's.
    """
    cwd = working_folder()
    try:
        alone = Config(Arguments(managed=arguments.managed))
        read_settings(alone.settings_files())
        read_plugins(alone, cwd)
        if census := alone.managed.census.get("path"):
            _require_writable(Path(census))
    except LoadError as error:
        return [], Config(Arguments(managed=Path(os.devnull))).limits, [str(error)]
    config = Config(arguments)
    plugins = admit(read_plugins(config, cwd), events=None).in_order()
    problems = [why_absent(table) for table in absent_required(config, plugins) if table.author == "managed"]
    for plugin in plugins:
        is_policy = plugin.listing.author == "managed" or plugin.is_sealed
        if plugin.refusal and is_policy and (plugin.is_essential or not plugin.left_out):
            problems.append(f"{plugin.name} ({plugin.source.path}): {plugin.refusal}")
    return plugins, config.confinement("user").limits, problems


def _require_writable(census: Path) -> None:
    nearest = next(path for path in (census, *census.parents) if os.path.exists(path))
    # The census itself must be a file, and whatever it would be made in must be a folder.
    is_right_kind = not nearest.is_dir() if nearest == census else nearest.is_dir()
    if not is_right_kind or not os.access(nearest, os.W_OK):
        raise LoadError(f"the census cannot be written to {census}")


def _describe(plugin: Plugin, plugins: list[Plugin]) -> dict[str, Any]:
    """Return the report on one plugin. The others decide which events exist, and who shares its worker."""
    known = {**{name: call_spec(name) for other in plugins for name in other.source.inventory.provides}, **CATALOGUE}
    events = set(plugin.source.inventory.provides)
    for hook in plugin.source.inventory.hooks:
        selected = [hook.pattern]  # it may be an event of the embedder's
        with contextlib.suppress(PatternError):
            selected = select(hook.pattern, known, generator=hook.generator)
        events.update(selected)
    held = plugin.grant.held.granted()
    return {
        "name": plugin.name,
        "tier": plugin.tier,
        "path": str(plugin.source.path),
        "hash": plugin.source.digest,
        "refused": plugin.refusal,
        "grant": held,
        "ceiling": {key: most for bound in plugin.grant.bounds for key, most in bound.most.items()},
        "withheld": {key: value for key, value in plugin.grant.asked.granted().items() if held.get(key) != value},
        "hooks": [str(hook) for hook in plugin.source.inventory.hooks],
        "events": [] if plugin.refusal else sorted(events),
        "calls": sorted(plugin.source.inventory.calls),
        "shares_worker_with": [
            other.name
            for other in plugins
            if other is not plugin
            and placement_of(other) == placement_of(plugin)
            and not (other.refusal or plugin.refusal)
        ],
    }
