"""Which command hooks an event runs."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from hookfold.host.base.threads import in_thread
from hookfold.host.command_hooks.conditions import Met, ToolUse
from hookfold.host.config.handlers import Command
from hookfold.protocol.catalogue import CLASSIC_MATCHED_FIELDS


class Match(NamedTuple):
    command: Command
    #: The name that it matched.
    heard: str
    met: Met


async def matching(
    commands: list[Command], e: Mapping[str, Any], aliases: tuple[str, ...], cwd: str, root: str
) -> list[Match]:
    name = e["hook_event_name"]
    subject = str(e.get(CLASSIC_MATCHED_FIELDS[name] or "") or "")
    subject = os.path.basename(subject) if name == "FileChanged" else subject
    named = [(command, heard) for command in commands if (heard := [*filter(command.matches, (subject, *aliases))])]
    arguments = e.get("tool_input")
    call = ToolUse(arguments if isinstance(arguments, Mapping) else {}, cwd, root)
    if any(command.condition for command, _ in named):  # parsing a long command would hold up the loop
        return await in_thread(_meeting_conditions, named, call, (subject, *aliases))
    return _meeting_conditions(named, call, (subject,))


def _meeting_conditions(named: list[tuple[Command, list[str]]], call: ToolUse, names: tuple[str, ...]) -> list[Match]:
    found: dict[object, Match] = {}
    for command, matched in named:
        met, heard = Met.YES, matched[0]
        if command.condition is not None:
            met, tool = max(((call.meets(command.condition, name), name) for name in names), key=lambda pair: pair[0])
            heard = tool if tool in matched else heard
        if met is not Met.NO:
            match, key = Match(command, heard, met), command.identity()
            found[key] = _merged(found[key], match, names[0]) if key in found else match
    return list(found.values())


def _merged(first: Match, again: Match, bare_name: str) -> Match:
    """A handler that is listed twice runs once, and no listing weakens another. It hears an alias if either did."""
    command = first.command._replace(
        timeout_ms=max(first.command.timeout_ms, again.command.timeout_ms),
        is_async=first.command.is_async and again.command.is_async,
        is_closed=first.command.is_closed or again.command.is_closed,
    )
    return Match(command, again.heard if first.heard == bare_name else first.heard, max(first.met, again.met))
