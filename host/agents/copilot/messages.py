"""The `Dialect` of Copilot CLI's command hooks. The installed command adds the event's name and the CLI's pid."""

import json
import re
from functools import partial
from pathlib import Path

from hookfold.host.agents.caller import Caller, caller_of
from hookfold.host.agents.copilot import folders, session_file
from hookfold.host.agents.copilot.calls import arguments_in, arguments_to_run, common_calls, key_of, mcp_names
from hookfold.host.agents.dialect import (
    USUAL_EVENTS,
    AgentMessage,
    CallOutcome,
    MessageKind,
    Unable,
    add_usual_classic,
    as_text,
)
from hookfold.host.agents.instructions import remedy_for
from hookfold.host.base.values import Json

NAME = "copilot"
CAN_ASK = True
WRAPS_TOOL = False
RELAYS_TURNS = False
SHOWS_REFUSALS = False
RAISES = USUAL_EVENTS | {"classic.SubagentStart", "classic.SubagentStop", "classic.Notification", "classic.PreCompact"}
TOOL_ALIASES: dict[str, Json] = {}

EVENTS: dict[str, MessageKind] = {
    "sessionStart": "start",
    "userPromptSubmitted": "prompt",
    "preToolUse": "before",
    "postToolUse": "after",
    "postToolUseFailure": "after",
    "subagentStart": "classic",
    "subagentStop": "classic",
    "notification": "classic",
    "preCompact": "classic",
    "agentStop": "turn_end",
    "sessionEnd": "end",
}
#: The fields that command hooks read, by Copilot CLI's names for them.
_CLASSIC_FIELDS = {
    "agentId": "agent_id",
    "agentType": "agent_type",
    "response": "last_assistant_message",
    "customInstructions": "custom_instructions",
    **{name: name for name in ("stop_hook_active", "message", "title", "notification_type", "trigger")},
}
#: On these, the person reads a hook's stderr. On `postToolUseFailure` it is the model that does.
_SHOW_NOTICES = ("sessionStart", "userPromptSubmitted", "postToolUse", "agentStop")
_FAILED = re.compile(r"<shellId: \S+ completed with exit code (?!0>)[^>]*>\s*\Z")


def parse(payload: Json) -> AgentMessage:
    event, agent = _event(payload), payload.get("agentId")
    kind = "other" if event == "agentStop" and agent else EVENTS.get(event, "other")
    message = AgentMessage(kind, payload.get("parentAgentId") or payload["sessionId"], payload["cwd"], payload["cwd"])
    if event == "subagentStart":  # Only this says which session a subagent's subagent belongs to.
        message.session = Path(payload["transcriptPath"]).parent.name
    message.thread = f"{NAME} {agent}" if agent else ""
    message.is_seen = event in _SHOW_NOTICES and not agent
    # Each hook is given the message as the one before left it, but with the same time.
    message.occasion = json.dumps([event, payload["sessionId"], payload["timestamp"], payload.get("toolName")])
    message.text = as_text(payload.get("prompt") or payload.get("reason") or "")
    source = {"new": "startup"}.get(payload.get("source", ""), payload.get("source"))
    add_usual_classic(message, {**payload, "transcript_path": payload.get("transcriptPath"), "source": source})
    caller = caller_of(payload["hookfold"]["pid"], message.session)
    home = folders.callers_folder(caller, Path(message.cwd))
    transcript = home / "session-state" / message.session / "events.jsonl"
    if kind in ("prompt", "turn_end", "end") and not agent:
        file = Path(payload.get("transcriptPath") or transcript)
        message.read_endings = partial(session_file.endings, file, payload["timestamp"])
    if kind == "prompt":
        message.is_typed = not agent
        message.fields = {"agent_id": agent} if agent else {}
        message.unmaskable = folders.instructions(caller, Path(message.cwd), message.text)
        # Only at a terminal can a command just have been typed, so only there is the file worth waiting for.
        since_ms = payload["timestamp"] if _is_at_terminal(caller) and not agent else None
        message.read_unmaskable = partial(_typed_output, transcript, since_ms)
    elif kind in ("before", "after"):
        _add_call(message, payload, caller)
        message.can_ask = _can_ask(caller)
    elif kind == "classic":
        message.classic = event[0].upper() + event[1:]
        message.classic_fields |= {name: payload[own] for own, name in _CLASSIC_FIELDS.items() if own in payload}
    return message


def _event(payload: Json) -> str:
    return str(payload["hookfold"]["event"])


def _is_at_terminal(caller: Caller) -> bool:
    return caller.has_terminal and caller.flags.isdisjoint({"-p", "--prompt"})


def _can_ask(caller: Caller) -> bool:
    return "--acp" in caller.flags or _is_at_terminal(caller)


def _typed_output(transcript: Path, since_ms: float | None) -> dict[str, str]:
    typed = session_file.typed_output(transcript, since_ms)
    return {"drop the output of the command that you typed with /clear": typed} if typed else {}


def _add_call(message: AgentMessage, payload: Json, caller: Caller) -> None:
    tool, arguments, cwd = payload["toolName"], arguments_in(payload["toolArgs"]), Path(message.cwd)
    message.calls = common_calls(tool, arguments, message.cwd, agent_id=payload.get("agentId"))
    message.keys = [key_of(tool, arguments)]
    if "-" in tool:
        home = folders.callers_folder(caller, cwd)
        message.respelled = partial(_under_real_names, message.calls[0], tool, home, cwd)
    if message.kind == "before" and tool == "skill":
        skills = folders.skills(caller, cwd, folders.plugins_of(caller, cwd))
        asked = (skill for skill in skills if arguments.get("skill") in (skill.name, skill.folder))
        message.unmaskable = {remedy_for(skill.file): skill.text for skill in asked}
    elif message.kind == "before":
        for path in (call["file_path"] for call in message.calls if isinstance(call.get("file_path"), str)):
            message.unmaskable |= folders.instructions_for(Path(path), cwd)
    if _event(payload) == "postToolUseFailure":
        message.text = as_text(payload["error"])
        message.is_error = message.is_final = True
    elif message.kind == "after":
        message.text = as_text(payload["toolResult"]["textResultForLlm"])
        message.is_error = _has_failed(payload)


def _has_failed(payload: Json) -> bool:
    result = payload["toolResult"]
    return result["resultType"] != "success" or _FAILED.search(as_text(result["textResultForLlm"])) is not None


def _under_real_names(call: Json, tool: str, home: Path, cwd: Path, mentioned: frozenset[str]) -> list[Json]:
    servers = [*folders.mcp_servers(home, cwd), *(name.split("__")[1] for name in mentioned)]
    return [call | {"tool": name} for name in mcp_names(tool, servers)]


def refuse(payload: Json, reason: str) -> Json:
    reason = reason if reason.strip() else "(empty)"
    if _event(payload) == "preToolUse":
        return {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"decision": "block", "reason": reason}


def keep_working(payload: Json, reason: str) -> Json:
    return refuse(payload, reason)


def submit(payload: Json, text: str, context: list[str]) -> Json:
    if text == payload["prompt"]:
        return add_context(payload, context)
    return {"modifiedPrompt": text if text.strip() else "(empty)", **add_context(payload, context)}


def proceed(payload: Json, calls: list[Json], ask: str | None) -> tuple[Json, str]:
    tool, given = payload["toolName"], arguments_in(payload["toolArgs"])
    arguments = arguments_to_run(tool, given, payload["cwd"], calls)
    key = key_of(tool, arguments)
    if arguments == given:
        return {} if ask is None else {"permissionDecision": "ask", "permissionDecisionReason": ask}, key
    if ask is not None:
        raise Unable(f"this call was rewritten and needs approval ({ask}), but Copilot CLI would run it as it came")
    is_plain_patch = tool == "apply_patch" and payload["toolArgs"] == given.get("input")
    return {"modifiedArgs": arguments["input"] if is_plain_patch else arguments}, key


def conclude(payload: Json, outcome: CallOutcome) -> Json:
    if _event(payload) == "preToolUse":
        return refuse(payload, "\n\n".join([outcome.text, *outcome.context]))
    if outcome.run is not None or _event(payload) == "postToolUseFailure":
        return add_context(payload, outcome.context)
    kind = "failure" if outcome.is_error and not _has_failed(payload) else "success"
    result = {"resultType": kind, "textResultForLlm": outcome.text}
    return {"modifiedResult": result, **add_context(payload, outcome.context)}


def add_context(payload: Json, context: list[str]) -> Json:
    return {"additionalContext": "\n".join(context)} if context else {}


def show_texts(payload: Json, texts: list[str]) -> Json:
    return refuse(payload, "hookfold: Copilot CLI cannot change text on its way to the model")


def is_question(reply: Json) -> bool:
    return reply.get("permissionDecision") == "ask"


def notify(reply: Json, notices: list[str]) -> Json:
    return {**reply, "notices": notices}
