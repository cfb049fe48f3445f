"""Codex's command hooks."""

from hookfold.host.agents import hook_replies
from hookfold.host.agents.codex import patches
from hookfold.host.agents.dialect import AgentMessage, CallOutcome, Json, MessageKind, Unable, as_text
from hookfold.host.agents.hook_replies import hook_specific_output, is_question, notify, refuse, submit
from hookfold.host.base.tool_event import tool_arguments, tool_event

__all__ = ["CAN_ASK", "WRAPS_TOOL", "NAME", "conclude", "parse", "is_question", "notify", "proceed", "refuse", "submit"]

NAME, CAN_ASK, WRAPS_TOOL = "codex", False, False
EVENTS: dict[str, MessageKind] = {
    "SessionStart": "start",
    "UserPromptSubmit": "prompt",
    "PreToolUse": "before",
    "PostToolUse": "after",
    "Stop": "turn_end",
    "SessionEnd": "end",
}


def parse(payload: Json) -> AgentMessage:
    kind, cwd = EVENTS.get(payload["hook_event_name"], "other"), payload["cwd"]
    message = AgentMessage(kind, payload["session_id"], cwd, payload.get("workspace_cwd") or cwd)
    if kind in ("before", "after"):
        # A patch in a shell command is a call within that command's, which gets no result of its own.
        message.calls, message.keys = (
            _calls(payload),
            [payload["tool_use_id"], *filter(None, [payload.get("parent_tool_use_id")])],
        )
    field = {"prompt": "prompt", "after": "tool_response", "turn_end": "last_assistant_message", "end": "reason"}.get(
        kind
    )
    message.fields = {name: payload[name] for name in ("turn_id", "agent_id") if payload.get(name)}
    message.text = as_text(payload.get(field) or "") if field else ""
    return message


def _calls(payload: Json) -> list[Json]:
    tool, given = payload["tool_name"], payload["tool_input"]
    calls = [(tool, given if isinstance(given, dict) else {"input": given})]
    if tool == "apply_patch":
        calls = patches.calls_in(given["command"], payload["cwd"]) or calls
    return [tool_event(*call, tool_use_id=payload["tool_use_id"], agent_id=payload.get("agent_id")) for call in calls]


def proceed(payload: Json, calls: list[Json], ask: str | None) -> tuple[Json, str]:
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
    if payload["hook_event_name"] == "PostToolUse" and payload["tool_name"] == "Bash":
        outcome.text = f"(Exit code not known.)\n{outcome.text}"  # or a failure would pass for a success
    return hook_replies.conclude(payload, outcome)
