"""Says whether all that is listed is in force.

A plugin that is listed, enabled and not in shadow is in force, or else the service refuses calls. This module states
that rule for a running host. The service acts on the answer and tells each session of it, and `doctor` prints it.
"""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from hookfold.host.census.masking import masked
from hookfold.host.command_hooks.environment import missing_program
from hookfold.host.config.commands import could_refuse
from hookfold.host.config.files import SHIPPED
from hookfold.host.config.handlers import Command
from hookfold.host.dispatch.chain import Chain
from hookfold.host.plugin_store import installs, trust
from hookfold.host.plugins.listed import UnusedTable
from hookfold.host.plugins.plugin import Plugin
from hookfold.host.runtime.engine import Engine
from hookfold.protocol.layers import is_for_lack_of_wall, why_unconfined


class Standing(msgspec.Struct):
    """How a host stands to its configuration at one moment. Each text gives a cause, and any remedy."""

    #: The plugins that enforce, with the files of command hooks; and the plugins in shadow.
    in_force: list[str] = []
    in_shadow: list[str] = []
    #: Each thing in force that could refuse a call. One that leaves this list has been taken away.
    guards: list[str] = []
    #: Why calls must be refused.
    refusals: list[str] = []
    #: What is wrong although calls go on: an observer that is left out, or an old version that stays.
    problems: list[str] = []
    #: What is as somebody wanted it, but might be taken for more: an untrusted project, or an excluded plugin.
    warnings: list[str] = []
    #: Whether a guard is quarantined, which no retry of the load may undo.
    has_quarantined_guard: bool = False


def standing_of(engine: Engine) -> Standing:
    """Sort each listed plugin and command hook by whether it is in force, and by what follows if it is not."""
    chain = engine.chain
    standing = Standing()
    if engine.reload_failure is not None:
        standing.refusals.append(f"its configuration cannot be used: {engine.reload_failure}")
        return standing
    for loaded in chain.plugins:
        plugin = loaded.listed
        if loaded.is_down:
            remedy = "mend it, or start it again with `hookfold service stop`"
            standing.has_quarantined_guard |= plugin.is_essential
            _note_absent(standing, plugin, f"it is {loaded.why}" if not plugin.is_required else loaded.why, remedy)
            continue
        if not loaded.hooks:
            standing.warnings.append(f"the plugin {plugin.name} registers no hook, so it guards nothing")
        elif plugin.is_shadow:
            standing.in_shadow.append(_label(plugin))
        else:
            standing.in_force.append(_label(plugin))
            if plugin.is_essential:
                standing.guards.append(_label(plugin))
        if loaded.reload_error is not None:
            standing.problems.append(f"the plugin {plugin.name} has a faulty edit: {loaded.reload_error}")
    for plugin in chain.refused:
        switch = plugin.setting("enabled")
        if plugin.is_essential and (not plugin.left_out or plugin.is_marked_required):
            _note_absent(standing, plugin, plugin.refusal, _remedy(plugin))
        elif plugin.left_out == "refused" or (plugin.left_out and switch and switch.author == "managed"):
            standing.warnings.append(f"the managed configuration excludes the plugin {plugin.name}: {plugin.refusal}")
        elif not plugin.left_out:
            _note_absent(standing, plugin, plugin.refusal, _remedy(plugin))
    _add_command_hooks(standing, chain)
    standing.problems += filter(None, [engine.census.why_not_exported])
    if project := chain.config.arguments.project:
        standing.warnings += filter(None, [trust.why_not_as_trusted(project)])
        standing.warnings += trust.why_displaced(project.file.parents[1])
    return standing


def further_findings(engine: Engine) -> tuple[list[str], list[str]]:
    """Return the problems and the warnings that only `doctor` looks for, since they take a look at the disk."""
    chain = engine.chain
    problems = [*_missing_programs(chain, engine.services.cwd), *engine.api.nouns.why_unusable()]
    warnings = list(dict.fromkeys(_missing_walls(engine)))
    for unused in chain.unused_tables:
        if not unused.is_mistake:
            warnings.append(f"{unused.table.where}: {unused}")
        elif not _is_for_elsewhere(unused):
            problems.append(f"{unused.table.where}: {unused}; mend its name, or take the table out")
    for writer in engine.census.writers:
        if (why := writer.why_unwritable()) is not None:
            problems.append(f"the census cannot be written to {writer.path}: {why}")
    return problems, warnings


def _missing_walls(engine: Engine) -> Iterator[str]:
    for worker in engine.pool.workers:
        if worker.has_greeted and (why := why_unconfined(worker.layers)):
            is_required = worker.placement.confinement.requires_sandbox
            yield f"{why}, so {'only shipped plugins load' if is_required else 'plugins run unconfined'}"


def hooked_patterns(chain: Chain) -> dict[str, list[str]]:
    """Return the patterns of each plugin's hooks, and the events of each file's command hooks, by the words for whose.

    A shipped plugin is left out. It hooks every way in that any embedder may have, and its user can change none.
    """
    patterns = {
        f"the plugin {_label(loaded.listed)}": [hook.pattern for hook in loaded.hooks if not hook.provides]
        for loaded in chain.plugins
        if not loaded.listed.listing.is_shipped
    }
    for event, commands in chain.commands.items():
        for command in commands:
            patterns.setdefault(f"a command in {command.file.path}", []).append(f"classic.{event}")
    return patterns


def _label(plugin: Plugin) -> str:
    """Return its name, and whose it is if it is not the user's own, since two files may list one shipped plugin."""
    return plugin.name if plugin.listing.author == "user" else f"{plugin.name} ({plugin.listing.author})"


def _note_absent(standing: Standing, plugin: Plugin, why: str | None, remedy: str) -> None:
    """Note a plugin that is not in force: as a reason to refuse calls if it is essential, and else as a problem."""
    if plugin.is_essential:
        standing.refusals.append(f"the plugin {plugin.name} is not in force: {why}; {remedy}")
    else:
        standing.problems.append(f"the plugin {plugin.name} is left out: {why}; {remedy}")


def _remedy(plugin: Plugin) -> str:
    """Return what the user can do about a plugin that did not load, which depends on who listed it and how."""
    if plugin.is_sealed or plugin.listing.author == "managed":
        return "ask whoever keeps the managed file to mend it"
    if is_for_lack_of_wall(plugin.refusal):
        return f"or turn it off with `hookfold plugin disable {plugin.name}`"
    if plugin.has_lost_its_name:  # no table can name it, so it cannot be disabled
        if plugin.listing.author == "project":
            return "give it another name and run `hookfold trust`, or end the trust with `hookfold trust --revoke`"
        return f"give it another name, or take it out with `hookfold plugin remove {plugin.name}`"
    if plugin.listing.author == "project":
        mend = "mend it and run `hookfold trust`"
    elif installs.is_in_a_slot(plugin.listing.path) or plugin.setting("source"):
        is_as_installed = plugin.pin is not None and plugin.pin == plugin.sha256
        first = "mend it at its source, and " if is_as_installed else ""
        mend = f"{first}fetch it again with `hookfold plugin update {plugin.name}`"
    else:
        mend = f"mend {plugin.shown_path}" if not plugin.listing.is_shipped else "mend its table"
    return mend if plugin.is_marked_required else f"{mend}, or turn it off with `hookfold plugin disable {plugin.name}`"


def _refusing_commands(chain: Chain) -> Iterator[tuple[str, Command]]:
    for event, commands in chain.commands.items():
        if could_refuse(event):
            yield from ((event, command) for command in commands if not command.is_async)


def _add_command_hooks(standing: Standing, chain: Chain) -> None:
    files = dict.fromkeys(command.file.path.name for commands in chain.commands.values() for command in commands)
    standing.in_force += [f"the command hooks of {name}" for name in files]
    standing.guards += [f"the {event} hook `{masked(command.label)}`" for event, command in _refusing_commands(chain)]
    missing = chain.read_commands.missing_guards
    standing.refusals += [f"a command hook is not in force: {why}; mend it, or take it out" for why in missing]
    standing.warnings += [why for why in chain.read_commands.warnings if why not in missing]


def _missing_programs(chain: Chain, root: Path) -> Iterator[str]:
    """Name each command hook that could refuse, and plainly starts with a program that cannot be run."""
    for event, command in _refusing_commands(chain):
        if (program := missing_program(command, root)) is not None:
            yield f"{command.file.path}: a {event} hook runs {program}, which is not a program; mend its path"


def _is_for_elsewhere(unused: UnusedTable) -> bool:
    """Return whether a table that names no plugin here is meant for another project, or for another user's plugins."""
    table = unused.table
    if table.author == "managed":
        return table.keys.get("enabled") is False or f"{table.name}@builtin" in SHIPPED
    return table.author == "user" and table.name in trust.trusted_names()
