"""The `Dialect` of Gemini CLI's command hooks."""

import posixpath
import re
from functools import partial

from hookfold.host.agents import hook_replies
from hookfold.host.agents.caller import Caller, caller_of
from hookfold.host.agents.dialect import (
    USUAL_EVENTS,
    AgentMessage,
    CallOutcome,
    MessageKind,
    Unable,
    add_usual_classic,
    as_text,
)
from hookfold.host.agents.gemini import session_file
from hookfold.host.agents.gemini.calls import arguments_to_run, calls_in, key_of
from hookfold.host.agents.hook_replies import (
    add_context,
    hook_specific_output,
    is_question,
    keep_working,
    notify,
    refuse,
)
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
RAISES = USUAL_EVENTS | {"classic.Notification", "classic.PreCompact"}
TOOL_ALIASES: dict[str, Json] = {}

EVENTS: dict[str, MessageKind] = {
    "SessionStart": "start",
    "BeforeAgent": "prompt",
    "BeforeModel": "text",
    "BeforeTool": "before",
    "AfterTool": "after",
    "Notification": "classic",
    "PreCompress": "classic",
    "AfterAgent": "turn_end",
    "SessionEnd": "end",
}
_INTERACTIVE_FLAGS = {"-i", "--prompt-interactive", "--promptInteractive", "--acp", "--experimental-acp"}
_HEADLESS_FLAGS = {"-p", "--prompt"}
#: Gemini CLI shortens a tool's own result to about this, but not one that a hook gives in its place.
_MAX_CHARACTERS = 40_000
_FAILED = re.compile(r"^Exit Code: (?!0$)", re.MULTILINE)
#: What Gemini CLI puts after the typed prompt, and then before the text of each file that it mentions.
_MENTIONS = "\n--- Content from referenced files ---"
_MENTION = re.compile(r"\nContent from @(.+):\n")


def parse(payload: Json) -> AgentMessage:
    kind = EVENTS.get(payload["hook_event_name"], "other")
    message = AgentMessage(kind, payload["session_id"], payload["cwd"], payload["cwd"])
    message.thread = payload.get("transcript_path") or ""  # A fallback to another model changes the id, and not this.
    message.text = as_text(payload.get({"prompt": "prompt", "turn_end": "prompt_response"}.get(kind, "reason")) or "")
    add_usual_classic(message, payload)
    if kind in ("prompt", "turn_end", "end"):
        message.read_endings = partial(session_file.endings, payload.get("transcript_path"), message.cwd)
    if kind in ("before", "after"):
        message.calls = calls_in(payload)
        message.has_spare_call = len(message.calls) > 1
        message.keys = [key_of(payload, payload["tool_input"])]
        if pid := (payload.get("hookfold") or {}).get("pid"):
            message.can_ask = _is_interactive(caller_of(pid, message.session))
        if message.calls[0]["tool"] == "Bash":
            message.cwd = posixpath.join(message.cwd, message.calls[0].get("dir_path") or ".")
    if kind == "after":
        _add_result(message, payload["tool_response"])
    elif kind == "prompt":
        message.unmaskable = (payload.get("hookfold") or {}).get("unmaskable", {})
    elif kind == "text":
        message.texts = [said["content"] for said in payload["llm_request"]["messages"]]
    elif kind == "classic":
        _add_classic(message, payload)
    return message


def _is_interactive(caller: Caller) -> bool:
    """Return whether a person is there, by Gemini CLI's own rule."""
    if caller.flags & _HEADLESS_FLAGS:
        return False
    is_ci = "true" in (caller.environment.get("CI"), caller.environment.get("GITHUB_ACTIONS"))
    return bool(caller.flags & _INTERACTIVE_FLAGS) or (caller.has_terminal and not is_ci)


def _add_result(message: AgentMessage, response: Json) -> None:
    message.text = _text(response.get("llmContent", ""))
    error = (response.get("error") or {}).get("message")
    message.is_error = bool(error or (message.calls[0]["tool"] == "Bash" and _FAILED.search(message.text)))
    if error and error not in message.text:  # the model may be given either
        message.text += f"\n{error}"


def _add_classic(message: AgentMessage, payload: Json) -> None:
    """Name the event of command hooks that a `Notification` or a `PreCompress` stands for.

    Gemini CLI sends an automatic `PreCompress` before every request, whether it then compresses or not.
    """
    if payload["hook_event_name"] == "Notification":
        message.classic = "Notification"
        message.classic_fields |= {"notification_type": "permission_prompt", "message": payload["message"]}
    elif payload["trigger"] == "manual":
        message.classic = "PreCompact"
        message.classic_fields |= {"trigger": "manual", "custom_instructions": ""}
    else:
        message.kind = "other"


def _text(content: object) -> str:
    """Return the text of a result, which may be a string, a part or a list of parts."""
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if isinstance(content, dict) and ("text" in content or "inlineData" in content):
        return as_text(content.get("text", "(binary data)"))
    return as_text(content)


def submit(payload: Json, text: str, context: list[str]) -> Json:
    """Let a prompt through unchanged, or name the mentioned files that a hook has changed.

    `BeforeModel` could mask those, but Gemini CLI first sends the whole prompt to its model router, past every hook.
    """
    typed, _, mentions = payload["prompt"].partition(_MENTIONS)
    pieces = _MENTION.split(mentions)
    changed = [f"@{name}" for name, content in zip(pieces[1::2], pieces[2::2], strict=True) if content not in text]
    if changed and typed in text:
        raise Unable(
            f"a hook changed the text of {', '.join(changed)} (to mask a secret, perhaps), which Gemini CLI would "
            "send unchanged; name the file without the @, so that the agent reads it with a tool"
        )
    return hook_replies.submit(payload, text, context)


def show_texts(payload: Json, texts: list[str]) -> Json:
    """Replace the request's messages, up to the last that has changed.

    Gemini CLI keeps calls, images and their signatures, but makes one plain part of the text in each message that it
    is given. It leaves the messages after those exactly as they are.
    """
    given = payload["llm_request"]["messages"]
    changed = [at for at, text in enumerate(texts) if text != given[at]["content"]]
    if not changed:
        return {}
    shown = [{"role": given[at]["role"], "content": texts[at] or "(empty)"} for at in range(changed[-1] + 1)]
    return hook_specific_output(payload, llm_request={"messages": shown})


def proceed(payload: Json, calls: list[Json], ask: str | None) -> tuple[Json, str]:
    """Let the call run as it was judged."""
    arguments = arguments_to_run(payload, calls)
    reply = {} if arguments == payload["tool_input"] else hook_specific_output(payload, tool_input=arguments)
    if ask is not None:
        reply |= {"decision": "ask", "reason": ask, "systemMessage": ask}
    return reply, key_of(payload, arguments)


def conclude(payload: Json, outcome: CallOutcome) -> Json:
    """Conclude a call. A long replacement loses its middle, as the tool's own result would."""
    text = outcome.text
    extra = len(text) - _MAX_CHARACTERS
    if extra > 0:
        head = _MAX_CHARACTERS // 5
        outcome.text = f"{text[:head]}\n[{extra:,} characters are left out]\n{text[head + extra :]}"
    return hook_replies.conclude(payload, outcome)
