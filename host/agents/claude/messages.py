"""The `Dialect` of Claude Code, whose other end is hookfold's own `mod.js`.

An installed mod outlives an upgrade, so these messages are a stored format. The mod of hookfold 0.2.0 sends no
`format`, `classic`, `texts` or `origin`.
"""

import re
from functools import partial
from typing import Literal

import msgspec

from hookfold.host.agents.claude import tools
from hookfold.host.agents.claude.session_file import STOPPED_WHILE_RUNNING, ClaudeSession
from hookfold.host.agents.dialect import USUAL_EVENTS, AgentMessage, CallOutcome, MessageKind, Unable, add_usual_classic
from hookfold.host.base.tool_event import tool_arguments, tool_event
from hookfold.host.base.values import Json

NAME = "claude"
CAN_ASK = True
WRAPS_TOOL = True
RELAYS_TURNS = True
SHOWS_REFUSALS = True
TOOL_ALIASES = tools.TOOL_ALIASES
#: The events of command hooks that the mod passes on, beside the usual ones.
_FURTHER_CLASSIC = (
    "ConfigChange CwdChanged DirectoryAdded Elicitation ElicitationResult InstructionsLoaded Notification "
    "PermissionDenied PermissionRequest PostCompact PreCompact Setup StopFailure SubagentStart SubagentStop "
    "TaskCompleted TaskCreated TeammateIdle UserPromptExpansion"
)
RAISES = USUAL_EVENTS.union(
    ("prompt.mention", "prompt.command", "prompt.context", "session.compact"),
    (f"classic.{name}" for name in _FURTHER_CLASSIC.split()),
)

#: Where a prompt comes from if the person sent it: the terminal, their remote control, or a headless run's caller.
_PERSONS_ORIGINS = ("composer", "bridge", "sdk")
#: The events of command hooks at which Claude Code takes context for the model.
_TAKE_CONTEXT = ("SessionStart", "Setup", "SubagentStart", "UserPromptExpansion")
#: Fields of a command hook's input that the service fills in itself.
_COMMON_FIELDS = ("session_id", "cwd", "hook_event_name")
#: Fields of Claude Code's event that are not the tool's arguments.
_NOT_ARGUMENTS = ("tool", "tool_use_id", "agentId")
_ATTACHED_PATH = re.compile(r'"file_path":"([^"]*)"|(/.*?) changed on disk')
_UNASKED = re.compile(r"Permission to use \S+ denied by plugin hookfold")
#: How an error begins if the person, a permission rule, another hook or the tool's own check of its input said no.
_DECLINED = re.compile(
    r"Permission to use |The user doesn't want to proceed|Claude requested permissions|PreToolUse:\S+ hook"
    r"|Hook PreToolUse:|<tool_use_error>"
)
_Relayed = Literal["turn.start", "turn.complete", "session.compact", "prompt.command", "prompt.context"]
_LINE_NUMBER = re.compile(r"^ *(\d+)[\t→]", re.MULTILINE)


def parse(payload: Json) -> AgentMessage:
    message = AgentMessage(
        msgspec.convert(payload["kind"], MessageKind),
        payload["session_id"],
        payload["cwd"],
        payload.get("first_cwd") or payload["cwd"],
    )
    message.text = payload.get("text") or ""
    message.context = payload.get("context") or []
    message.is_typed = payload.get("origin") in _PERSONS_ORIGINS
    message.is_error = bool(payload.get("is_error"))
    message.was_unasked = message.is_error and _UNASKED.match(message.text) is not None
    if message.is_error and not payload.get("has_failed"):
        message.has_run = _has_run(message.text)
    if message.kind in ("prompt", "end"):  # The mod itself is stopped when the person presses Esc.
        message.read_endings = partial(ClaudeSession.endings, payload.get("transcript_path"), message.cwd)
    message.texts = payload.get("texts") or []
    _add_classic(message, payload)
    if message.kind == "mention":
        path = _ATTACHED_PATH.search(message.text[:5000])
        message.fields = {"mention": payload["type"], "path": path[1] or path[2] if path else ""}
    if message.kind in ("relay", "relayed"):
        message.event = msgspec.convert(payload["event"], _Relayed)
        message.keys = [payload["call"]]
        message.fields = {name: value for name, value in payload["fields"].items() if value is not None}
    if e := payload.get("e"):
        arguments = {name: value for name, value in e.items() if name not in _NOT_ARGUMENTS}
        arguments |= tools.filled_in(e)
        message.calls = [tool_event(e["tool"], arguments, tool_use_id=e.get("tool_use_id"), agent_id=e.get("agentId"))]
        if message.kind in ("before", "check") or message.was_unasked:
            message.calls += _implied(payload)
        message.keys = [payload["call"]]
    return message


def _has_run(error: str) -> bool | None:
    """Return whether a tool ran, from an error for which the mod has heard no `PostToolUseFailure`."""
    if error.startswith("Exit code ") or STOPPED_WHILE_RUNNING.match(error):
        return True
    return False if _DECLINED.match(error) else None


def _add_classic(message: AgentMessage, payload: Json) -> None:
    """Say which event of command hooks the message raises. A mod that is loaded into an open session raises none."""
    if given := payload.get("classic"):
        message.classic = given["hook_event_name"]
        message.classic_fields = {name: value for name, value in given.items() if name not in _COMMON_FIELDS}
    elif message.kind != "start" or "format" not in payload:
        add_usual_classic(message, payload)


def _implied(payload: Json) -> list[Json]:
    e = payload["e"]
    calls = tools.implied_calls(e, payload["cwd"])
    return [tool_event(tool, arguments, agent_id=e.get("agentId")) for tool, arguments in calls]


def refuse(payload: Json, reason: str) -> Json:
    return {"refuse": reason or "(empty)"}


def submit(payload: Json, text: str, context: list[str]) -> Json:
    return {"text": text, "context": context}


def proceed(payload: Json, calls: list[Json], ask: str | None) -> tuple[Json, str]:
    """Tell the mod to run the call. `run` is null for the call as it came, which saves sending a large one back."""
    given = payload["e"]
    e = tool_arguments(calls[0]) | {name: given[name] for name in _NOT_ARGUMENTS if name in given}
    for name, value in tools.filled_in(given).items():
        if e.pop(name, None) != value:
            raise Unable(f"a hook changed `{name}`, which this {given['tool']} call does not have")
        if name in given:
            e[name] = given[name]
    if calls[1:] != _implied({**payload, "e": e}):
        raise Unable(f"a hook changed a file or a command that this {given['tool']} call stands for, which cannot hold")
    if payload.get("is_in_skill") and (e != given or payload["kind"] == "after"):
        raise Unable("a hook changed or repeated a command in a skill's text, which Claude Code only runs as it is")
    return {"run": None if e == given else e, "ask": ask}, payload["call"]


def conclude(payload: Json, outcome: CallOutcome) -> Json:
    """Tell the mod to keep one of the tool's own results, or give it a new one in the tool's shape."""
    if outcome.run is not None:
        return {"keep": outcome.run, "context": outcome.context}
    if (
        not outcome.is_error
        and (result := _native_result(payload["e"], payload.get("shape"), outcome.text)) is not None
    ):
        return {"result": result, "context": outcome.context}
    # A refusal is the one way to give any tool any text.
    opening = "" if outcome.is_error else "This is the tool's result, not an error:\n"
    return refuse(payload, "\n\n".join([opening + outcome.text, *outcome.context]))


def _native_result(e: Json, shape: object, text: str) -> object:
    """Return the result from which Claude Code makes this text, or None if the tool's form is not known.

    `shape` is the tool's real result, with its long parts emptied.
    """
    tool = e["tool"]
    fields = shape if isinstance(shape, dict) else {}
    if tool in ("Bash", "PowerShell"):
        return {"stdout": text, "stderr": "", "interrupted": False}
    if tool == "Read":
        first = _LINE_NUMBER.match(text)
        lines = text.count("\n") + 1
        file = {"content": _LINE_NUMBER.sub("", text) if first else text, "numLines": lines}
        file |= {"filePath": e.get("file_path"), "startLine": int(first[1]) if first else 1}
        return {"type": "text", "file": file | {"totalLines": fields.get("file", {}).get("totalLines", lines)}}
    if tool == "Grep":
        return {"mode": "content", "numFiles": 0, "filenames": [], "content": text}
    if tool == "Glob":
        return {"filenames": text.split("\n"), "numFiles": text.count("\n") + 1, "durationMs": 0, "truncated": False}
    if tool == "WebFetch" and "result" in fields:
        return fields | {"result": text}
    return [{"type": "text", "text": text}] if tool.startswith("mcp__") else None


def keep_working(payload: Json, reason: str) -> Json:
    return refuse(payload, reason)


def add_context(payload: Json, context: list[str]) -> Json:
    takes_context = payload.get("classic", {}).get("hook_event_name") in _TAKE_CONTEXT
    return {"context": context} if takes_context else {}


def show_texts(payload: Json, texts: list[str]) -> Json:
    return {"texts": texts}


def is_question(reply: Json) -> bool:
    return bool(reply.get("ask"))


def notify(reply: Json, notices: list[str]) -> Json:
    return {**reply, "notices": notices}
