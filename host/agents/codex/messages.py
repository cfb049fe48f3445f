"""The `Dialect` of Codex's command hooks."""

from hookfold.host.agents import hook_replies
from hookfold.host.agents.codex import patches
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
    add_context,
    hook_specific_output,
    is_question,
    keep_working,
    notify,
    refuse,
    show_texts,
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
RAISES = USUAL_EVENTS
TOOL_ALIASES: dict[str, Json] = {}

EVENTS: dict[str, MessageKind] = {
    "SessionStart": "start",
    "UserPromptSubmit": "prompt",
    "PreToolUse": "before",
    "PostToolUse": "after",
    "Stop": "turn_end",
    "SessionEnd": "end",
}
#: The field of the payload that holds each kind's text.
_TEXT_FIELDS = {"prompt": "prompt", "after": "tool_response", "turn_end": "last_assistant_message", "end": "reason"}


def parse(payload: Json) -> AgentMessage:
    kind = EVENTS.get(payload["hook_event_name"], "other")
    message = AgentMessage(kind, payload["session_id"], payload["cwd"], payload.get("workspace_cwd") or payload["cwd"])
    if kind in ("before", "after"):
        message.calls = _calls(payload)
        message.keys = [payload["tool_use_id"]]
        # A patch in a shell command is a call within that command's, which gets no result of its own.
        if parent := payload.get("parent_tool_use_id"):
            message.keys.append(parent)
    message.fields = {name: payload[name] for name in ("turn_id", "agent_id") if payload.get(name)}
    if kind in _TEXT_FIELDS:
        message.text = as_text(payload.get(_TEXT_FIELDS[kind]) or "")
    add_usual_classic(message, payload)
    return message


def _calls(payload: Json) -> list[Json]:
    """Return the payload's call, or for a patch one call for each file."""
    tool, given = payload["tool_name"], payload["tool_input"]
    calls = [(tool, given if isinstance(given, dict) else {"input": given})]
    if tool == "apply_patch":
        calls = patches.calls_in(given["command"], payload["cwd"]) or calls
    return [tool_event(*call, tool_use_id=payload["tool_use_id"], agent_id=payload.get("agent_id")) for call in calls]


def proceed(payload: Json, calls: list[Json], ask: str | None) -> tuple[Json, str]:
    """Let the call run. Codex can apply a change only to a command, a patch or an MCP tool's arguments."""
    tool, key = payload["tool_name"], payload["tool_use_id"]
    if calls == _calls(payload):
        return {}, key
    changed = tool_arguments(calls[0])
    if calls[0]["tool"] != tool:
        patch = payload["tool_input"]["command"]
        changed = {"command": patches.rewritten(patch, payload["cwd"], [tool_arguments(call) for call in calls])}
    elif not (tool.startswith("mcp__") or (changed.keys() == {"command"} and isinstance(changed["command"], str))):
        raise Unable(f"a hook changed this {tool} call in a way that Codex cannot apply")
    # Codex ignores a rewrite without `allow`. Its own approvals and sandbox still apply.
    return hook_specific_output(payload, permissionDecision="allow", updatedInput=changed), key


def conclude(payload: Json, outcome: CallOutcome) -> Json:
    """Conclude a call. A command's new output says that its exit code is lost, so no failure passes for a success."""
    if payload["hook_event_name"] == "PostToolUse" and payload["tool_name"] == "Bash":
        outcome.text = f"(Exit code not known.)\n{outcome.text}"
    return hook_replies.conclude(payload, outcome)
