"""The `Dialect` of Gemini CLI's command hooks."""

import json
import posixpath
import re

from hookfold.host.agents import hook_replies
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

NAME = "gemini"
CAN_ASK = True
WRAPS_TOOL = False
RELAYS_TURNS = False
SHOWS_REFUSALS = False
RAISES = USUAL_EVENTS
TOOL_ALIASES: dict[str, Json] = {}

EVENTS: dict[str, MessageKind] = {
    "SessionStart": "start",
    "BeforeAgent": "prompt",
    "BeforeTool": "before",
    "AfterTool": "after",
    "AfterAgent": "turn_end",
    "SessionEnd": "end",
}
_TOOLS = {"run_shell_command": "Bash", "read_file": "Read", "write_file": "Write", "replace": "Edit"}
#: Paths that Gemini CLI would decode or search for, so that it might open another file than the one that was judged.
_ENCODED = r"%[\da-fA-F]{2}|\0"
_PATH_FIELDS = {"file_path": re.compile(f"{_ENCODED}|^(?!/)"), "dir_path": re.compile(f"{_ENCODED}|^@|^file:")}
#: Gemini CLI shortens a tool's own result to about this, but not one that a hook gives in its place.
_MAX_CHARACTERS = 40_000
_FAILED = re.compile(r"^Exit Code: (?!0$)", re.MULTILINE)


def parse(payload: Json) -> AgentMessage:
    kind = EVENTS.get(payload["hook_event_name"], "other")
    message = AgentMessage(kind, payload["session_id"], payload["cwd"], payload["cwd"])
    message.text = as_text(payload.get({"prompt": "prompt", "turn_end": "prompt_response"}.get(kind, "reason")) or "")
    if kind in ("before", "after"):
        call = _call(payload, payload["tool_input"])
        message.calls = [call]
        message.keys = [_key(call)]
        if call["tool"] == "Bash":
            message.cwd = posixpath.join(message.cwd, call.get("dir_path") or ".")
    if kind == "after":
        response = payload["tool_response"]
        message.text = _text(response.get("llmContent", ""))
        error = (response.get("error") or {}).get("message")
        message.is_error = bool(error or (message.calls[0]["tool"] == "Bash" and _FAILED.search(message.text)))
        if error and error not in message.text:  # the model may be given either
            message.text += f"\n{error}"
    add_usual_classic(message, payload)
    return message


def _call(payload: Json, arguments: Json) -> Json:
    """Return a call under its tool's common name, with an absolute `file_path`."""
    tool: str = _TOOLS.get(payload["tool_name"]) or payload["tool_name"]
    if (mcp := payload.get("mcp_context")) and {"server_name", "tool_name"} <= mcp.keys():
        tool = f"mcp__{mcp['server_name']}__{mcp['tool_name']}"
    elif tool in _TOOLS.values() and isinstance(arguments.get("file_path"), str):
        arguments = {
            **arguments,
            "file_path": posixpath.normpath(posixpath.join(payload["cwd"], arguments["file_path"])),
        }
    return tool_event(tool, arguments)


def _key(call: Json) -> str:
    """Return what pairs a call with its result, since Gemini CLI gives calls no id.

    A file's new text is left out, because the user may edit it at the prompt.
    """
    fields = {"Bash": ("command", "dir_path"), "Write": ("file_path",), "Edit": ("file_path",)}.get(call["tool"])
    return json.dumps(
        [call["tool"], [call.get(field) for field in fields] if fields else tool_arguments(call)], sort_keys=True
    )


def _text(content: object) -> str:
    """Return the text of a result, which may be a string, a part or a list of parts."""
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if isinstance(content, dict) and ("text" in content or "inlineData" in content):
        return as_text(content.get("text", "(binary data)"))
    return as_text(content)


def proceed(payload: Json, calls: list[Json], ask: str | None) -> tuple[Json, str]:
    """Let the call run, with any path in the very form that was judged."""
    given, changed = tool_arguments(_call(payload, payload["tool_input"])), tool_arguments(calls[0])
    if calls[0]["tool"] == "Bash" and changed.get("dir_path") != given.get("dir_path"):
        raise Unable("a hook changed dir_path, so the command was judged in the wrong folder; use `cd`")
    reply = {} if changed == given else hook_specific_output(payload, tool_input=changed)
    if calls[0]["tool"] in _TOOLS.values():
        for field in _PATH_FIELDS.keys() & changed.keys():
            if _PATH_FIELDS[field].search(str(changed[field])):
                raise Unable(
                    f"Gemini CLI would decode this {field}, so it cannot be judged; give a plain absolute path"
                )
        if changed.get("file_path") != payload["tool_input"].get("file_path"):
            reply = hook_specific_output(
                payload, tool_input=changed
            )  # it would search for a relative one, or drop its @
    if ask is not None:
        reply |= {"decision": "ask", "reason": ask, "systemMessage": ask}
    return reply, _key(_call(payload, changed))


def conclude(payload: Json, outcome: CallOutcome) -> Json:
    """Conclude a call. A long replacement loses its middle, as the tool's own result would."""
    text = outcome.text
    extra = len(text) - _MAX_CHARACTERS
    if extra > 0:
        head = _MAX_CHARACTERS // 5
        outcome.text = f"{text[:head]}\n[{extra:,} characters are left out]\n{text[head + extra :]}"
    return hook_replies.conclude(payload, outcome)
