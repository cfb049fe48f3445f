"""The messages that the service understands, and the `Dialect` that translates one CLI's to and from them.

A CLI runs its tools itself, so a tool call takes two messages. On `before`, the service starts the chain. If that
reaches the tool, the reply is `proceed`, and the chain stays parked in `next`. On `after`, the result is given to the
parked chain, and the reply is `conclude`. Either message can get `refuse` instead.
"""

import json
from collections.abc import Callable
from typing import Literal, Protocol

from msgspec import Struct

from hookfold.host.base.values import Json

#: What a message reports, with the fields of `AgentMessage` that it uses. The first six are enough for most CLIs.
MessageKind = Literal[
    "start",  # A session begins.
    "prompt",  # The person has submitted a prompt: `text`, `context`, and `fields` for `turn.start`.
    "before",  # A tool is about to run: `calls`.
    "after",  # A tool has run: `calls`, `keys`, `text`, `is_error`.
    "turn_end",  # The agent has answered: `text`, and `fields` for `turn.complete`.
    "end",  # The session ends: `text`.
    "check",  # The CLI has changed a call since it was judged, and asks for `tool.check` alone: `calls`.
    "gone",  # The CLI has stopped a call that was let through, so no result will come: `keys`.
    "mention",  # The CLI is about to show the model a file: `text`, and `fields` for `prompt.mention`.
    "relay",  # The CLI is about to do something that an event wraps, as `tool.call` a tool: `event`, `fields`, `keys`.
    "relayed",  # It has done that: `fields`, `keys`.
    "classic",  # An event of command hooks that is nothing else, such as a subagent's stop: `classic`.
    "text",  # The CLI is about to give the model text that no other message carries, such as instructions: `texts`.
    "other",  # Anything else. The reply is empty.
]


#: What plugins hear behind every CLI whose dialect sends the first six kinds and calls `add_usual_classic`.
USUAL_EVENTS = frozenset(
    [
        "session.start",
        "session.end",
        "session.append",
        "prompt.submit",
        "turn.start",
        "turn.complete",
        "tool.call",
        "tool.check",
        "classic.PreToolUse",
        "classic.PostToolUse",
        "classic.PostToolUseFailure",
        "classic.SessionStart",
        "classic.SessionEnd",
        "classic.UserPromptSubmit",
        "classic.Stop",
    ]
)


class Unable(Exception):
    """The CLI has no way to do what a hook asked for. The service then refuses, and gives this text as the reason."""


class AgentMessage(Struct):
    """One message from a CLI, in the terms that all of them share."""

    kind: MessageKind
    #: The CLI's own id for the session.
    session: str
    #: Where the agent is now.
    cwd: str
    #: Where the session began, as far as this message tells. It decides whose project's plugins apply.
    first_cwd: str
    #: The inputs of `tool.call`, made by `tool_event`. There is one, except that a patch has one for each file.
    calls: list[Json] = []
    #: The first is the key under which the call was parked. Any others are those of calls that enclose it and get the
    #: same result, from the inside out.
    keys: list[str] = []
    #: The prompt, the tool's result, the mentioned file, the agent's answer, or why the session ended.
    text: str = ""
    #: What the CLI has already attached to a prompt.
    context: list[str] = []
    #: Whether the prompt is the person's own, and not a subagent's, a schedule's or another session's.
    is_typed: bool = True
    #: Whether the tool failed.
    is_error: bool = False
    #: For `after`: whether the model gets the result as it is, whatever the reply says.
    is_final: bool = False
    #: For `after`: whether the tool did not run, because a hook asked and the CLI found that nobody was there.
    was_unasked: bool = False
    #: For `after`: whether the tool ran, if that is known. A CLI may report a call that it declined as one that failed.
    has_run: bool | None = True
    #: For `prompt`, `turn_end` and `end`, from a CLI that reports no end of some calls: reads its session file, and
    #: returns by key or `tool_use_id` whether their tools ran, as far as that shows.
    read_endings: Callable[[], dict[str, bool]] | None = None
    #: The name of the event that a `relay` raises.
    event: str = ""
    #: Further fields of the event's input. For `relayed`, the result that the CLI's own action gave.
    fields: Json = {}
    #: The event of command hooks that this message also stands for, such as "Stop". The service raises `classic.NAME`
    #: for the kinds `start`, `prompt`, `turn_end`, `end` and `classic`. A tool call's own are raised by the tool path.
    classic: str = ""
    #: What such a hook reads on stdin, but for the session, the folder and the event's name. On a
    #: `before`, they are added to the stdin of the call's command hooks.
    classic_fields: Json = {}
    #: The pieces of a `text` message. Each passes `session.append`.
    texts: list[str] = []
    #: Whether the last of `calls` is only another reading of the first. If hooks refuse it, `proceed` gets the others.
    has_spare_call: bool = False
    #: Text that a prompt or a call would send to the model where no hook can change it, keyed by how the person can
    #: remove it. If `session.append` would change any, the prompt or the call is refused.
    unmaskable: dict[str, str] = {}
    #: Returns more of the same, for which it may have to wait. So the service calls it in a thread.
    read_unmaskable: Callable[[], dict[str, str]] | None = None
    #: Whether a person is there. In a headless run nobody is, so a question is a refusal.
    can_ask: bool = True
    #: Something that stays the same when the CLI changes the session's id. The service then goes on with the first id.
    thread: str = ""
    #: What the copies have in common that a CLI gives to two hooks, if it is not all their bytes. See `twins.py`.
    occasion: str = ""
    #: Whether the person reads the reply. If not, the session's notices wait for a later one.
    is_seen: bool = True
    #: For a CLI that changes the names of MCP tools. Given those that hooks mention, it returns what replaces `calls`.
    respelled: Callable[[frozenset[str]], list[Json]] | None = None


class CallOutcome(Struct):
    """What the model is to be given for a call that was not refused."""

    text: str
    is_error: bool
    #: Notes that hooks added for the model.
    context: list[str]
    #: Which run of the tool gave exactly this result, so that the CLI may keep its own; -1 is the last. None means that
    #: a hook made or changed the result.
    run: int | None


class Dialect(Protocol):
    """Translates between one CLI and the service. The module `NAME/messages.py` is the implementation.

    Its functions keep no state, and do no I/O but to read files. `payload` is always the JSON object that
    the CLI sent, and a returned object is the whole reply that the CLI will read. The service itself replies `{}` when
    it has nothing to say, so the CLI must take that as "go on". Its replies to `check`, `mention`, `relay` and
    `relayed` have one fixed form, which `service/events.py` and `service/calls/steps.py` give.
    """

    #: The name of the CLI's folder. Hooks read it as `next.origin.surface`.
    NAME: str
    #: Whether a reply can make the CLI ask the person before it runs a tool. If not, a hook's "ask" refuses the call.
    CAN_ASK: bool
    #: Whether hookfold's code in the CLI wraps the tool, so that a hook may call `next` twice or answer without it.
    #: It is False for command hooks, which only run before and after the tool.
    WRAPS_TOOL: bool
    #: Whether the CLI sends `turn.start` as a `relay`. If not, the service raises it after each accepted prompt.
    RELAYS_TURNS: bool
    #: Whether the CLI shows the person a refused call with its command and the reason. If not, a notice does.
    SHOWS_REFUSALS: bool
    #: The names of the events that plugins can hear behind this CLI.
    RAISES: frozenset[str]
    #: Tables in the form of `[tools.NAME]`, by which a guard for a usual tool judges one of the CLI's own too.
    TOOL_ALIASES: dict[str, Json]

    def parse(self, payload: Json) -> AgentMessage:
        """Translate a message. Give its tools the common names and arguments: `Bash`, `Read`, `Write` and `Edit`.

        A payload that is malformed may simply raise a LookupError, TypeError, ValueError or AttributeError. The
        service answers that with an error, on which the client refuses whatever can be refused.
        """

    def refuse(self, payload: Json, reason: str) -> Json:
        """Return the reply that drops a prompt, stops a tool from running, or withholds its result.

        It must refuse even if `reason` is empty. If the CLI runs the thin client in the user's shell, the reply must be
        that of `hook_replies.refuse`, which the client turns into exit status 2 where stdout may be spoiled.
        """

    def submit(self, payload: Json, text: str, context: list[str]) -> Json:
        """Return the reply that lets a prompt through as `text`, with `context` added for the model.

        Raise `Unable` if a hook changed the text and the CLI cannot apply that.
        """

    def proceed(self, payload: Json, calls: list[Json], ask: str | None) -> tuple[Json, str]:
        """Return the reply that runs these calls, and the key that `parse` will put first in their result's `keys`.

        `calls` are the message's own, as hooks left them. Raise `Unable` if the CLI would not run exactly those. `ask`
        is why the person must agree first, and is always None unless `CAN_ASK` is set.
        """

    def conclude(self, payload: Json, outcome: CallOutcome) -> Json:
        """Return the reply that gives the model this outcome. If `outcome.run` is None, the tool's own is replaced.

        When a hook has answered in the tool's place, the payload is that of `before`, and the tool must not run.
        """

    def keep_working(self, payload: Json, reason: str) -> Json:
        """Return the reply that has the agent go on, because a hook refused its stop. The model reads `reason`."""

    def add_context(self, payload: Json, context: list[str]) -> Json:
        """Return the reply to a `start` or a `classic` that gives the model this context, or `{}` if it cannot."""

    def show_texts(self, payload: Json, texts: list[str]) -> Json:
        """Return the reply to a `text`, which has the model read these in place of the message's own, one for one."""

    def is_question(self, reply: Json) -> bool:
        """Return whether this reply, which the dialect or the service made, has the CLI ask the person."""

    def notify(self, reply: Json, notices: list[str]) -> Json:
        """Return `reply`, which may be empty, with these lines added for the person to read."""


def add_usual_classic(message: AgentMessage, payload: Json) -> None:
    """Have a session's start or end, a prompt or a turn's end raise its event of command hooks too.

    The fields that the payload has under the names that such hooks know are passed on.
    """
    given = {name: payload[name] for name in ("transcript_path", "permission_mode") if payload.get(name)}
    match message.kind:
        case "start":
            message.classic = "SessionStart"
            given["source"] = payload.get("source") or "startup"
        case "prompt":
            message.classic = "UserPromptSubmit"
            given["prompt"] = message.text
        case "turn_end":
            message.classic = "Stop"
            given["stop_hook_active"] = bool(payload.get("stop_hook_active"))
            given["last_assistant_message"] = message.text
        case "end":
            message.classic = "SessionEnd"
            given["reason"] = message.text or "other"
    message.classic_fields = given


def as_text(value: object) -> str:
    """Return a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)


def renamed(arguments: Json, names: dict[str, str]) -> Json:
    """Return arguments with some under new names. One that had such a name gives way, since the tool ignores it."""
    kept = {name: value for name, value in arguments.items() if name not in names}
    return kept | {new: arguments[old] for old, new in names.items() if old in arguments}
