"""Reports what each configured plugin could do, and whether a host would open with the configuration.

Plugins are read and admitted by the loader's own rule. Only `_why_no_host_opens` runs any of their code.
"""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import anyio

from hookfold.host.audit import enforcement
from hookfold.host.audit.validation import gates
from hookfold.host.base.errors import LoadError
from hookfold.host.base.startup import working_folder
from hookfold.host.census.masking import masked, masked_data
from hookfold.host.config.arguments import Arguments, Simulation
from hookfold.host.config.commands import read_settings
from hookfold.host.config.config import Config
from hookfold.host.plugin_store.installed import with_installed
from hookfold.host.plugins.admission import admit
from hookfold.host.plugins.listed import absent_required, read_plugins, why_absent
from hookfold.host.plugins.plugin import Plugin
from hookfold.host.pool.placement import placement_of
from hookfold.host.runtime.internals import InternalOptions
from hookfold.host.runtime.opening import open_host
from hookfold.host.simulation.playing import DRY_CORES
from hookfold.protocol.catalogue import CATALOGUE, call_spec
from hookfold.protocol.data import decode
from hookfold.protocol.limits import TierLimits
from hookfold.protocol.patterns import PatternError, select
from hookfold.sandbox.analysis.inventory import HookUse

_WOULD_NOT_LOAD = "the managed configuration would not load"


class PluginAudit(NamedTuple):
    """What the audit finds in a configuration."""

    #: One for each plugin, as `hookfold audit --json` prints it.
    reports: list[dict[str, Any]]
    #: The rest of what is enforced. It is empty if the managed file cannot be read.
    enforced: dict[str, Any]
    #: The user tier's limits, under which the sandbox is to be tried.
    limits: TierLimits
    problems: list[str]


def audit_plugins(arguments: Arguments) -> PluginAudit:
    """Audit a configuration. A fault in the user's part raises LoadError; one in the managed part is a finding.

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
        limits = Config(Arguments(managed=Path(os.devnull))).limits
        return PluginAudit([], {}, limits, [masked(f"{_WOULD_NOT_LOAD}: {error}")])
    config = Config(with_installed(arguments))
    commands = read_settings(config.settings_files(), managed_only=config.managed.classic.managed_only)
    plugins = admit(read_plugins(config, cwd, forgives_users=arguments.is_behind_cli), events=None).in_order()
    faults = _why_not_admitted(config, plugins) or _why_no_host_opens(config)
    problems = [f"{_WOULD_NOT_LOAD}: {fault}" for fault in faults]
    problems += enforcement.open_to_others(config, plugins, commands)
    if config.export is not None and (why := config.export.why_unusable()):
        problems.append(f"the census would not be exported, since {why}")
    reports = [_describe(plugin, plugins) for plugin in plugins]
    enforced = enforcement.describe(config, commands)
    return PluginAudit(reports, enforced, config.confinement("user").limits, list(map(masked, problems)))


def _why_not_admitted(config: Config, plugins: list[Plugin]) -> list[str]:
    faults = [why_absent(table) for table in absent_required(config, plugins) if table.author == "managed"]
    for plugin in plugins:
        is_policy = plugin.listing.author == "managed" or plugin.is_sealed
        if plugin.refusal and is_policy and (plugin.is_essential or not plugin.left_out):
            faults.append(f"{plugin.name} ({plugin.source.path}): {plugin.refusal}")
    return faults


def _why_no_host_opens(config: Config) -> list[str]:
    """Open a host in which nothing can act, since a plugin that is admitted may still fail as it registers."""

    async def try_opening(data_dir: str) -> list[str]:
        arguments = config.arguments
        internal = InternalOptions(may_watch=False, simulation=Simulation(may_act=False, forgives_users=True))
        try:
            async with open_host(
                arguments.config,
                managed=config.managed_path,
                user=arguments.lists.get("user", ()),
                cores=DRY_CORES,
                data_dir=data_dir,
                _internal=internal,
            ):
                return []
        except LoadError as error:
            return [str(error)]

    if config.managed_path is None:
        return []
    with tempfile.TemporaryDirectory(prefix="hookfold-audit-") as folder:
        return anyio.run(try_opening, folder)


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
        "listed_by": plugin.listing.author,
        "refused": plugin.refusal and masked(plugin.refusal),
        "mode": "shadow" if plugin.is_shadow else "enforce",
        "required": plugin.is_marked_required,
        "pinned": plugin.pin is not None,
        "fail": plugin.fail or "open",
        "gating": [_failure_of(hook, plugin) for hook in plugin.source.inventory.hooks if gates(hook, known)],
        "options": masked_data(_options(plugin)),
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


def _failure_of(hook: HookUse, plugin: Plugin) -> dict[str, Any]:
    """Return what follows if a gating hook fails. A `.catch` handler, if there is one, is asked first."""
    return {"hook": str(hook), "fail": hook.fail or plugin.fail or "open", "catch": hook.catches}


def _options(plugin: Plugin) -> dict[str, Any]:
    """Return its options with their defaults, but for those that the host fills in."""
    options = decode(plugin.options) if plugin.options else {}
    return {name: value for name, value in options.items() if name not in plugin.source.manifest.filled_by_host}
