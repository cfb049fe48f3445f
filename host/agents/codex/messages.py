"""The `Dialect` of Codex's command hooks, and of `output_relay.py`, whose one event is `CommandOutput`."""

import contextlib
import re
from functools import partial
from pathlib import Path

from hookfold.host.agents import hook_replies, mcp_names, patches
from hookfold.host.agents.codex import folders, other_shells
from hookfold.host.agents.codex.mcp_hashes import is_hashed_form
from hookfold.host.agents.codex.session_file import CodexSession
from hookfold.host.agents.dialect import (
    USUAL_EVENTS,
    AgentMessage,
    CallOutcome,
    MessageKind,
    Unable,
    add_usual_classic,
    as_text,
)
from hookfold.host.agents.hook_replies import (
    hook_specific_output,
    is_question,
    keep_working,
    notify,
    submit,
)
from hookfold.host.base.tool_event import tool_arguments, tool_event
from hookfold.host.base.values import Json

#: The members of the dialect. Several of them come from `hook_replies` as they are.
__all__ = [
    "CAN_ASK",
    "NAME",
    "RAISES",
    "RELAYS_TURNS",
    "SHOWS_REFUSALS",
    "TOOL_ALIASES",
    "WRAPS_TOOL",
    "add_context",
    "conclude",
    "is_question",
    "keep_working",
    "notify",
    "parse",
    "proceed",
    "refuse",
    "show_texts",
    "submit",
]

NAME = "codex"
CAN_ASK = False
WRAPS_TOOL = False
RELAYS_TURNS = False
SHOWS_REFUSALS = False
#: The events that are only those of command hooks. Each has Claude Code's name and fields.
_CLASSIC = ("PermissionRequest", "SubagentStart", "SubagentStop", "PreCompact", "PostCompact")
RAISES = USUAL_EVENTS - {"classic.PostToolUseFailure"} | {f"classic.{name}" for name in _CLASSIC}
TOOL_ALIASES: dict[str, Json] = {}

EVENTS: dict[str, MessageKind] = {
    "SessionStart": "start",
    "UserPromptSubmit": "prompt",
    "PreToolUse": "before",
    "PostToolUse": "after",
    "Stop": "turn_end",
    "SessionEnd": "end",
    **dict.fromkeys(_CLASSIC, "classic"),
}
_NOT_CLASSIC_FIELDS = ("session_id", "cwd", "hook_event_name")
#: Finds the name of Codex's patch program, however it is quoted. Only such a command is worth parsing.
_MAY_PATCH = re.compile(r"""["'\\]*""".join("apply_patch").replace("_", "_?") + r"|\*\*\* Begin Patch")
#: The field of the payload that holds each kind's text.
_TEXT_FIELDS = {"prompt": "prompt", "after": "tool_response", "turn_end": "last_assistant_message", "end": "reason"}


def parse(payload: Json) -> AgentMessage:
    event = payload["hook_event_name"]
    kind = "text" if event == "CommandOutput" else EVENTS.get(event, "other")
    message = AgentMessage(kind, payload["session_id"], payload["cwd"], payload.get("workspace_cwd") or payload["cwd"])
    if kind in ("before", "after"):
        message.calls = _calls(payload)
        message.keys = [payload["tool_use_id"]]
        # A patch in a shell command is a call within that command's, which gets no result of its own.
        if parent := payload.get("parent_tool_use_id"):
            message.keys.append(parent)
        if payload["tool_name"].startswith("mcp__"):
            message.respelled = partial(_under_real_names, payload)
    message.fields = {name: payload[name] for name in ("turn_id", "agent_id") if payload.get(name)}
    if kind in _TEXT_FIELDS:
        message.text = as_text(payload.get(_TEXT_FIELDS[kind]) or "")
    message.is_seen = not payload.get("agent_id")  # A subagent has a screen of its own, which is seldom shown.
    add_usual_classic(message, payload)
    if kind in ("prompt", "turn_end", "end"):
        message.read_endings = partial(CodexSession.endings, payload.get("transcript_path"), message.cwd)
    if kind == "classic":
        message.classic = event
        given = payload.items()
        message.classic_fields = {
            name: one for name, one in given if one is not None and name not in _NOT_CLASSIC_FIELDS
        }
    elif kind == "text":
        message.texts = [as_text(payload["output"])]
        message.is_seen = False
    elif kind == "prompt":
        message.is_typed = not payload.get("agent_id")
        transcript = payload.get("transcript_path")
        home = folders.sessions_folder(transcript)
        message.unmaskable = folders.instructions(home, Path(message.cwd), transcript, message.text)
    return message


def _calls(payload: Json) -> list[Json]:
    """Return the payload's call. A patch is one call for each file, which for a command come after its own."""
    tool, given = payload["tool_name"], payload["tool_input"]
    calls = [(tool, given if isinstance(given, dict) else {"input": given})]
    if tool == "apply_patch":
        calls = patches.calls_in(given["command"], payload["cwd"]) or calls
    elif tool == "Bash":
        with contextlib.suppress(Unable):  # `proceed` refuses it.
            found = _patches_in(given["command"], payload["cwd"])
            calls += [call for patch in found for call in patches.calls_in(*patch)]
    return [tool_event(*call, tool_use_id=payload["tool_use_id"], agent_id=payload.get("agent_id")) for call in calls]


def _patches_in(command: str, cwd: str) -> list[tuple[str, str]]:
    """Return the text and the folder of each patch in a command. Raises Unable if one cannot be known."""
    if not _MAY_PATCH.search(command):
        return []
    from hookfold.host.agents.codex.shell_patches import patches_in  # The parser takes long to import.

    return list(patches_in(command, cwd))


def _under_real_names(payload: Json, mentioned: frozenset[str]) -> list[Json]:
    servers = folders.mcp_servers(folders.sessions_folder(payload.get("transcript_path")), Path(payload["cwd"]))
    [call] = _calls(payload)
    return [
        call | {"tool": name} for name in mcp_names.real_names(payload["tool_name"], servers, mentioned, is_hashed_form)
    ]


def proceed(payload: Json, calls: list[Json], ask: str | None) -> tuple[Json, str]:
    """Let the call run. Codex can apply a change only to a command, a patch or an MCP tool's arguments."""
    tool, key = payload["tool_name"], payload["tool_use_id"]
    given = [tool_arguments(call) for call in _calls(payload)]
    wanted = [tool_arguments(call) for call in calls]
    if tool == "Bash":
        if shell := other_shells.asked_for(payload.get("transcript_path"), key):
            raise Unable(f"no guard could watch a command in {shell[:40]!r}; run it without `shell`")
        changed = {"command": _command_for(given, wanted, payload["cwd"])}
        if wanted == given:
            return {}, key
    elif tool.startswith("mcp__"):
        changed = wanted[0]
        if wanted.count(changed) < len(wanted):
            raise Unable("hooks spell this tool's name in several ways, and changed the call under only some of them")
        if changed == given[0]:
            return {}, key
    elif wanted == given:
        return {}, key
    elif calls[0]["tool"] != tool:
        changed = {"command": patches.rewritten(payload["tool_input"]["command"], payload["cwd"], wanted)}
    else:
        changed = {"command": _command_in(tool, wanted[0])}
    # Codex ignores a rewrite without `allow`. Its own approvals and sandbox still apply.
    return hook_specific_output(payload, permissionDecision="allow", updatedInput=changed), key


def _command_in(tool: str, arguments: Json) -> str:
    """Return the `command` of a changed call, which is all that Codex takes from it."""
    if arguments.keys() != {"command"} or not isinstance(arguments["command"], str):
        raise Unable(f"a hook changed this {tool} call in a way that Codex cannot apply")
    return arguments["command"]


def _command_for(given: list[Json], wanted: list[Json], cwd: str) -> str:
    """Return the command that hooks want, from its arguments followed by those of each file that it patches.

    Raises Unable unless the patches in that command are known, and are just what was judged.
    """
    command = given[0]["command"] if wanted[0] == given[0] else _command_in("Bash", wanted[0])
    files = wanted[1:]
    for text, folder in _patches_in(command, cwd):
        present = [arguments for _, arguments in patches.calls_in(text, folder)]
        judged, files = files[: len(present)], files[len(present) :]
        if len(judged) == len(present) and judged != present and wanted[0] == given[0]:
            command = command.replace(text.strip(), patches.rewritten(text, folder, judged).strip(), 1)
    found = [arguments for patch in _patches_in(command, cwd) for _, arguments in patches.calls_in(*patch)]
    is_only_patched = wanted[0] != given[0] or command == given[0]["command"] or _has_same_shell(command, given, cwd)
    if not (patches.are_same(found, wanted[1:]) and is_only_patched):
        raise Unable("a hook changed a patch within a command, which cannot be applied; use the apply_patch tool")
    return str(command)


def _has_same_shell(command: str, given: list[Json], cwd: str) -> bool:
    """Return whether a command with rewritten patches is otherwise as it was, so that no new text has become code."""

    def without_patches(text: str) -> str:
        for patch, _ in _patches_in(text, cwd):
            text = text.replace(patch.strip(), "", 1)
        return text

    return without_patches(command) == without_patches(given[0]["command"])


def refuse(payload: Json, reason: str) -> Json:
    """Return a refusal, in the form that this event takes."""
    block = hook_replies.refuse(payload, reason)
    match payload.get("hook_event_name"):
        case "PermissionRequest":
            return hook_specific_output(payload, decision={"behavior": "deny", "message": block["reason"]})
        case "PreCompact":
            return {"continue": False, "stopReason": block["reason"]}
    return block


def add_context(payload: Json, context: list[str]) -> Json:
    takes_context = payload["hook_event_name"] in ("SessionStart", "SubagentStart")
    return hook_replies.add_context(payload, context) if takes_context else {}


def show_texts(payload: Json, texts: list[str]) -> Json:
    return {"output": texts[0]}


def conclude(payload: Json, outcome: CallOutcome) -> Json:
    """Conclude a call. A command's new output says that its exit code is lost, so no failure passes for a success."""
    if payload["hook_event_name"] == "PostToolUse" and payload["tool_name"] == "Bash":
        outcome.text = f"(Exit code not known.)\n{outcome.text}"
    return hook_replies.conclude(payload, outcome)
