"""Opening and reloading: reads the configuration and the plugins, and activates the resulting chain all at once.

1. `_read` reads every file, in a thread.
2. `_narrow` takes away at once any permission that a running plugin no longer has.
3. `loader.py` builds a new chain beside the running one, and `Engine.activate` swaps them.
4. `_hand_over` primes the plugins that are new, and stops the timers of those that are gone.

If a reload fails, the old chain stays, with two exceptions. Permissions are narrowed all the same. And a change in the
managed policy is activated with the user's configuration as it was, so that no file of the user's can hold it up.
"""

import contextlib
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import anyio.to_thread

from hookfold.host.base.errors import LoadError
from hookfold.host.config.arguments import Arguments
from hookfold.host.config.commands import Commands, read_settings
from hookfold.host.config.config import Config
from hookfold.host.dispatch.chain import Chain
from hookfold.host.plugin_store.installed import with_installed
from hookfold.host.plugins import regrant
from hookfold.host.plugins.listed import absent_required, read_plugins, unused_tables, why_absent
from hookfold.host.plugins.plugin import Plugin
from hookfold.host.plugins.protected import protected_paths, with_host_options
from hookfold.host.plugins.reach import Reach
from hookfold.host.runtime.engine import Engine
from hookfold.host.runtime.loader import Loader


class _Reading(NamedTuple):
    """All that one load or reload has read from disk."""

    config: Config
    commands: Commands
    plugins: list[Plugin]
    protected: frozenset[Path]
    #: Whether the user's files are as they were last activated, because they cannot be used as they are.
    is_partial: bool

    def policy(self) -> object:
        """Return a value that is equal for two readings, unless something that is not the user's has changed."""
        commands = [command for listed in self.commands.by_event.values() for command in listed]
        return (
            self.config.managed,
            self.commands.is_managed_only,
            [command for command in commands if command.file.is_managed],
            [(plugin.source.digest, plugin.sha256) for plugin in self.plugins if not plugin.is_the_users],
        )


def _read(engine: Engine, config: Config, *, is_partial: bool = False) -> _Reading:
    """Read the settings files and the plugins that a configuration lists. This blocks, so it runs in a thread."""
    files = [file for file in config.settings_files() if file.is_managed or not is_partial]
    commands = read_settings(files, managed_only=config.managed.classic.managed_only)
    if config.simulation and not config.simulation.runs_commands:
        commands = commands._replace(by_event={})
    elif is_partial:
        commands = commands.with_users_from(engine.chain.read_commands)
    forgives_users = is_partial or config.arguments.is_behind_cli
    previous = [*(plugin.listed for plugin in engine.chain.plugins), *engine.chain.refused]
    plugins = read_plugins(config, engine.services.cwd, forgives_users=forgives_users, previous=previous)
    if not is_partial and (absent := absent_required(config, plugins)):
        raise LoadError(why_absent(absent[0]))
    protected = protected_paths(
        config,
        [plugin.source for plugin in plugins],
        root=engine.services.cwd,
        data_dir=engine.services.data_dir,
        censuses=[writer.path for writer in engine.census.writers],
    )
    plugins = [with_host_options(protected, config, engine.services.data_dir, plugin) for plugin in plugins]
    return _Reading(config, commands, plugins, protected, is_partial)


async def load(engine: Engine, config: Config) -> None:
    """Activate a host's first chain. Raises LoadError if a plugin that may not be left out does not load."""
    await _activate(engine, await anyio.to_thread.run_sync(_read, engine, config), is_reload=False, may_widen=True)


async def reload(engine: Engine, arguments: Arguments, *, may_widen: bool) -> None:
    """Read everything again, and activate it. A failure is not raised, but noted in the engine and the census.

    Unless `may_widen`, an edited plugin that asks for more permissions than were last accepted is refused.
    """
    activate = functools.partial(_activate, engine, is_reload=True, may_widen=may_widen)
    try:
        await activate(await anyio.to_thread.run_sync(lambda: _read(engine, Config(with_installed(arguments)))))
        engine.reload_failure = None
    except LoadError as error:
        why = f"the reload failed, and the old version is kept: {error}"
        engine.reload_failure = str(error)
        stale = engine.chain.plugins
        with contextlib.suppress(LoadError):
            reading = await anyio.to_thread.run_sync(_read_managed_part, engine)
            if reading.policy() != engine.policy:
                await activate(reading)
                why = f"the managed policy is reloaded, but the user's configuration is kept as it was: {error}"
                stale = [plugin for plugin in engine.chain.plugins if plugin.listed.is_the_users]
        with contextlib.suppress(LoadError):
            config = await anyio.to_thread.run_sync(lambda: Config(with_installed(arguments)))
            read = functools.partial(read_plugins, config, engine.services.cwd, forgives_users=True)
            _narrow(engine, config, await anyio.to_thread.run_sync(read))
        engine.census.note("refused", why)
        for plugin in stale:
            plugin.reload_error = why


def _read_managed_part(engine: Engine) -> _Reading:
    """Read the managed files afresh, with the user's as they were.

    Raises LoadError if a plugin that the managed file newly requires is absent.
    """
    earlier = engine.chain.config
    reading = _read(engine, Config(earlier.arguments, users_files_from=earlier), is_partial=True)
    for table in absent_required(reading.config, reading.plugins):
        if table.author == "managed" and not engine.chain.config.managed.plugin.get(table.name, {}).get("required"):
            raise LoadError(why_absent(table))
    return reading


async def _activate(engine: Engine, reading: _Reading, *, is_reload: bool, may_widen: bool) -> None:
    """Load a reading, and make it the engine's chain. Raises LoadError, and then the old chain stays."""
    config = reading.config
    old = engine.chain
    reach = Reach(engine.services.cwd)
    engine.protected_paths |= reading.protected
    listed: dict[object, Plugin] = {plugin.listing.key: plugin for plugin in reading.plugins}
    if not may_widen:
        for key in listed.keys() & engine.accepted.keys():
            listed[key] = regrant.unless_wider(listed[key], engine.accepted[key], config, reach)
    _narrow(engine, config, listed.values())
    unused = unused_tables(config, reading.plugins)
    for warning in sorted(set(map(str, unused))):
        engine.census.note("warning", warning)
    previous = old.plugins if is_reload else None
    forgives_users = reading.is_partial or config.arguments.forgives_users
    loader = Loader(engine, config, reading.commands, list(listed.values()), previous, forgives_users=forgives_users)
    with await loader.run() as lease:
        chain = lease.chain
        engine.activate(chain)
    kept = loader.admission.kept
    chain.unused_tables = unused
    chain.sought = frozenset(path for plugin in reading.plugins for path in plugin.source.sought)
    engine.policy = reading.policy()
    if not kept:  # an old version that is kept may have other files, which must stay protected
        engine.protected_paths = reading.protected
    engine.accepted = {
        key: plugin.source if may_widen else engine.accepted.get(key, plugin.source) for key, plugin in listed.items()
    } | {plugin.listed.listing.key: plugin.source for plugin in chain.plugins}
    for warning in reading.commands.warnings:
        engine.census.note("warning", warning)
    for plugin in chain.plugins:
        why = kept.get(plugin.listed)
        plugin.reload_error = why and f"the reload failed, and the old version is kept: {why}"
    await _hand_over(engine, old, chain)


def _narrow(engine: Engine, config: Config, plugins: Iterable[Plugin]) -> None:
    """Give each running plugin the grant that the new configuration leaves it, whatever becomes of the load."""
    listed = {plugin.listing.key: plugin for plugin in plugins}
    reach = Reach(engine.services.cwd)
    for running in engine.chain.plugins:
        if (edited := listed.get(running.listed.listing.key)) is not None:
            could_approve = running.grant.held.approve
            running.grant = regrant.for_old_code(running.source, edited, config, reach)
            if running.grant.held.approve != could_approve:
                engine.pool.epoch += 1  # plans say whether a link may approve, so they have to be made again


async def _hand_over(engine: Engine, old: Chain, chain: Chain) -> None:
    """Prime and record the plugins that are new, stop the timers of those that are gone, and wait for the priming."""
    fresh = [plugin for plugin in chain.plugins if plugin not in old.plugins]
    engine.primer.prime(fresh)
    for plugin in fresh:
        in_shadow = ", in shadow" if plugin.is_shadow else ""
        engine.census.note(
            "load",
            f"{plugin.name} loaded in the {plugin.tier} tier{in_shadow}",
            plugin=plugin.name,
            tier=plugin.tier,
            version=plugin.source.manifest.version,
            hash=plugin.source.digest,
            hooks=sorted({hook.pattern for hook in plugin.hooks}),
            **({"shadow": True} if plugin.is_shadow else {}),
        )
    if (files := _events_by_file(chain)) != _events_by_file(old):
        engine.census.note("commands", f"command hooks are loaded from {', '.join(files) or 'no file'}", files=files)
    for plugin in old.plugins:
        if plugin not in chain.plugins:
            plugin.timers.close()
    if fresh:
        await engine.primer.wait_until_primed(plugin for plugin in fresh if not plugin.is_shadow)


def _events_by_file(chain: Chain) -> dict[str, list[str]]:
    """Return the events that have command hooks, by the name of their file."""
    files: dict[str, list[str]] = {}
    for event, commands in chain.commands.items():
        for name in dict.fromkeys(command.file.path.name for command in commands):
            files.setdefault(name, []).append(f"classic.{event}")
    return files
