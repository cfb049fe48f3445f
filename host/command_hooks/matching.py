"""Chooses the command hooks that an event runs: first by their `matcher`, and then by their `if`."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from hookfold.host.base.threads import in_thread
from hookfold.host.command_hooks.conditions import Met, ToolUse
from hookfold.host.config.aliases import ToolAlias
from hookfold.host.config.handlers import Command
from hookfold.protocol.catalogue import CLASSIC_MATCHED_FIELDS


class Match(NamedTuple):
    """A handler that is to run, and how surely the call meets its `if`."""

    command: Command
    #: The tool's name or alias that it matched, which is the name that it is shown.
    heard: str
    met: Met
    #: The `[tools]` table under which it hears the call, if it does not hear the tool's own form.
    alias: ToolAlias | None = None


async def matching(
    commands: list[Command], e: Mapping[str, Any], aliases: tuple[str, ...], cwd: str, root: str
) -> list[Match]:
    """Return the handlers that this event runs, each once. `aliases` are other names that the tool goes by."""
    name = e["hook_event_name"]
    subject = str(e.get(CLASSIC_MATCHED_FIELDS[name] or "") or "")
    if name == "FileChanged":
        subject = os.path.basename(subject)
    named = []  # each handler whose matcher fits, with the names that it fits
    for command in commands:
        if matched := list(filter(command.matches, (subject, *aliases))):
            named.append((command, matched))
    arguments = e.get("tool_input")
    call = ToolUse(arguments if isinstance(arguments, Mapping) else {}, cwd, root)
    if any(command.condition for command, _ in named):  # parsing a long command would hold up the loop
        return await in_thread(_meeting_conditions, named, call, (subject, *aliases))
    return _meeting_conditions(named, call, (subject,))


def _meeting_conditions(named: list[tuple[Command, list[str]]], call: ToolUse, names: tuple[str, ...]) -> list[Match]:
    """Return the handlers whose `if` the call may meet under any of the tool's names. The first is its own."""
    found: dict[object, Match] = {}
    for command, matched in named:
        met = Met.YES
        heard = matched[0]
        if command.condition is not None:
            met, tool = max(((call.meets(command.condition, name), name) for name in names), key=lambda pair: pair[0])
            if tool in matched:
                heard = tool
        if met is not Met.NO:
            match = Match(command, heard, met)
            key = command.identity()
            found[key] = _merged(found[key], match, names[0]) if key in found else match
    return list(found.values())


def _merged(first: Match, again: Match, bare_name: str) -> Match:
    """Return one run for a handler that is listed twice. Neither listing weakens the other, and an alias is kept."""
    command = first.command._replace(
        timeout_ms=max(first.command.timeout_ms, again.command.timeout_ms),
        is_async=first.command.is_async and again.command.is_async,
        is_closed=first.command.is_closed or again.command.is_closed,
    )
    return Match(command, again.heard if first.heard == bare_name else first.heard, max(first.met, again.met))
