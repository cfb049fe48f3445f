"""What the three CLIs have in common. Each has a module that translates to this and back, with no I/O."""

import json
from typing import Any, Literal, Protocol

from msgspec import Struct

Json = dict[str, Any]
MessageKind = Literal[
    "start", "end", "turn_end", "prompt", "mention", "relay", "relayed", "before", "check", "after", "gone", "other"
]


class Unable(Exception):
    """The CLI has no way to do what a hook asked for."""


class AgentMessage(Struct):
    kind: MessageKind
    session: str
    cwd: str
    #: Where the session began, as far as this message tells.
    first_cwd: str
    #: `tool.call` events. A patch has one for each file.
    calls: list[Json] = []
    #: Pairs `before` with `after`. A result also answers the calls under further keys, from the inside out.
    keys: list[str] = []
    #: The prompt, the tool's result, or why the session ended.
    text: str = ""
    context: list[str] = []
    is_error: bool = False
    #: For a `relay`: the event, which wraps the CLI's own as a call wraps its tool.
    event: str = ""
    #: The input of any other event, or for `relayed` what the CLI's own gave.
    fields: Json = {}


class CallOutcome(Struct):
    """How a call ended, if it was not refused."""

    text: str
    is_error: bool
    context: list[str]
    #: Which run of the tool gave just this, if one did.
    run: int | None


class Dialect(Protocol):
    NAME: str
    CAN_ASK: bool
    #: Whether a hook may call `next` twice, or answer without it.
    WRAPS_TOOL: bool

    def parse(self, payload: Json) -> AgentMessage: ...
    def refuse(self, payload: Json, reason: str) -> Json: ...
    def submit(self, payload: Json, text: str, context: list[str]) -> Json: ...
    def proceed(self, payload: Json, calls: list[Json], ask: str | None) -> tuple[Json, str]:
        """The reply that runs these calls, and the key that their result will have."""

    def is_question(self, reply: Json) -> bool:
        """Whether the CLI will ask the person about this reply."""

    def conclude(self, payload: Json, outcome: CallOutcome) -> Json: ...
    def notify(self, reply: Json, notices: list[str]) -> Json: ...


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)
