"""Runs the command hooks that match an event, all at once, and joins what they say."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import anyio
import msgspec

from hookfold.host.base.errors import HostClosed
from hookfold.host.base.folders import as_text
from hookfold.host.command_hooks.conditions import Met
from hookfold.host.command_hooks.matching import Match, matching
from hookfold.host.command_hooks.one_run import CommandRun
from hookfold.host.command_hooks.view import View
from hookfold.host.config.aliases import Author
from hookfold.host.config.handlers import Command
from hookfold.host.dispatch.aliases import Form, forms_to_hear, shown, with_renamed
from hookfold.host.dispatch.authors import NOBODY, Authors
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.host.pool.services import Services
from hookfold.protocol.catalogue import CATALOGUE
from hookfold.protocol.decisions import Decision, is_final, merge
from hookfold.protocol.events import MANAGED, EventSpec


class Said(NamedTuple):
    """What the command hooks of one event said, together."""

    decision: Decision
    authors: Authors = NOBODY
    #: Why one of them refused without having given its verdict, if one did.
    hindrance: str | None = None


def stdin_object(
    services: Services, name: str, e: Mapping[str, Any], session: str | None, cwd: str | None
) -> Mapping[str, Any]:
    """Return what a command hook reads, which is also the input of the `classic.*` event of that name."""
    stdin = {
        "session_id": session or services.census.run,
        "cwd": as_text(services.shown_root),
        "transcript_path": "",
        "permission_mode": "default",
        **e,
        "hook_event_name": name,
    }
    if cwd is not None:
        stdin["cwd"] = as_text(cwd)
    return stdin


def late_notes(dispatch: Dispatch) -> Decision:
    """Take what async hooks have said in this session since it was last taken. A plugin's own call gets none."""
    waiting = dispatch.services.late_notes
    if not waiting or dispatch.request.charged_plugin is not None:
        return {}
    own = [entry for entry in waiting if entry[0] == dispatch.request.session]
    for entry in own:
        waiting.remove(entry)
    return merge(notes for _, notes in own)


async def run_commands(dispatch: Dispatch, e: Mapping[str, Any], view: View, *, managed: bool) -> Said:
    """Run either the managed command hooks or the others that match `e`. Their records bear the dispatch's id."""
    name = e["hook_event_name"]
    if not managed and dispatch.request.origin.tier in MANAGED:
        return Said({})
    late = late_notes(dispatch) if name == "UserPromptSubmit" and not managed else {}
    listed = [command for command in dispatch.chain.commands.get(name, ()) if command.file.is_managed == managed]
    if not listed or not (matches := await _matching_in_each_form(dispatch, listed, e, view)):
        return Said(late)
    dispatch.services.require_open()
    stdins = {
        (alias, heard): msgspec.json.encode(view.shown(shown(_spec(name), alias, e) if alias else e, heard)) + b"\n"
        for alias, heard in {(match.alias, match.heard) for match in matches}
    }
    runs = [CommandRun(dispatch, match, name) for match in matches]
    decisions: list[Decision] = [{} for _ in matches]

    async def run_one(position: int) -> None:
        match = matches[position]
        with suppress(HostClosed):  # raised below, outside the task group
            decision = await runs[position].perform(stdins[match.alias, match.heard])
            if "updated_output" in decision:
                decision["updated_output"] = view.taken_back(decision["updated_output"], e.get("tool_response"))
            if match.alias is not None:
                decision = with_renamed(decision, "updated_input", match.alias.taken_back)
            decisions[position] = decision

    async with anyio.create_task_group() as tasks:
        for position, match in enumerate(matches):
            if match.command.is_async:
                dispatch.services.spawn(run_one, position)
            else:
                tasks.start_soon(run_one, position)
    dispatch.services.require_open()
    made = [(match.command, decision) for match, decision in zip(matches, decisions, strict=True)]
    rewriters = [command.label for command, decision in made if "updated_input" in decision]
    if len(rewriters) > 1:
        msg = f"{len(rewriters)} command hooks rewrote one {name} input, and the last stands: {'; '.join(rewriters)}"
        dispatch.services.census.note("warning", msg, dispatch=dispatch.id, event=f"classic.{name}")
    hindrance = next((run.hindrance for run in runs if run.hindrance), None)
    return Said(merge([late, *decisions]), _authors(made), hindrance)


async def note_skipped_commands(dispatch: Dispatch, e: Mapping[str, Any], view: View) -> None:
    """Record each command hook that would have heard `e`, had a plugin not answered for it or shown it another."""
    name = e["hook_event_name"]
    listed = [command for command in dispatch.chain.commands.get(name, ()) if not command.file.is_managed]
    if listed and dispatch.request.origin.tier not in MANAGED:
        for match in await _matching_in_each_form(dispatch, listed, e, view):
            CommandRun(dispatch, match, name).note_skipped()


def _spec(name: str) -> EventSpec:
    return CATALOGUE[f"classic.{name}"]


async def _matching_in_each_form(
    dispatch: Dispatch, listed: list[Command], e: Mapping[str, Any], view: View
) -> list[Match]:
    """Match the commands against the event. A tool with aliases is matched in each form that a command must judge."""
    root = str(dispatch.services.cwd)
    cwd, tool = dispatch.request.cwd or root, e.get("tool_name")
    aliases = dispatch.chain.tool_aliases.get(tool) if isinstance(tool, str) else None
    if not aliases:
        return await matching(listed, e, view.aliases, cwd, root)
    own_names = aliases[0].tool, *view.aliases
    by_form: dict[Form, list[Command]] = {}
    for command in listed:

        def takes(name: str, command: Command = command) -> bool:
            return any(map(command.matches, own_names)) if name == tool else command.matches(name)

        has_matcher = not command.matches("\0")
        names_own = has_matcher or any(name in f"{command.text} {command.condition}" for name in own_names)
        _, forms = forms_to_hear(aliases, takes, _author(command), names_own=names_own)
        for form in forms:
            by_form.setdefault(form, []).append(command)
    matches = await matching(by_form.pop(None, []), e, view.aliases, cwd, root)
    for alias, commands in by_form.items():
        assert alias is not None
        for match in await matching(commands, shown(_spec(e["hook_event_name"]), alias, e), (), cwd, root):
            # A hook that only may be about this call can refuse it, and cannot approve it.
            met = match.met if alias.speaks_for(_author(match.command)) else Met.MAYBE
            matches.append(match._replace(alias=alias, met=met))
    return matches


def _author(command: Command) -> Author:
    return "managed" if command.file.is_managed else "user"


def _authors(made: list[tuple[Command, Decision]]) -> Authors:
    """Name the files whose hooks' answers stand: the first to refuse or ask, and the last to rewrite."""

    def files(has_done_it: Callable[[Decision], bool]) -> list[str]:
        return [command.file.path.name for command, decision in made if has_done_it(decision)]

    return Authors(
        next(iter(files(is_final)), None),
        next(iter(files(lambda decision: decision.get("decision") == "ask" and not is_final(decision))), None),
        tuple(files(lambda decision: "updated_input" in decision)[-1:]),
        tuple(files(lambda decision: "updated_output" in decision)[-1:]),
    )
