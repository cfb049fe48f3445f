"""What an event declares, and the checks that host and worker both make from it."""

import re
from typing import Any, Literal

import msgspec

from hookfold.protocol.data import InvalidData, same
from hookfold.protocol.shapes import ANY, INT, MAP, STR, Shape, bytes_for_text, describe, mismatch, record

#: From the outside in. `builtin` holds the agent's own plugins, and `core` stands for its own behaviour.
Tier = Literal["prepend", "user", "append", "builtin", "core"]
TIERS: tuple[Tier, ...] = ("prepend", "user", "append", "builtin", "core")
#: The tiers that an administrator controls.
MANAGED = frozenset({"prepend", "append"})
#: For each tier whose hooks may call `next.to`, the tiers that they may name.
JUMPS: dict[str, tuple[Tier, ...]] = {"prepend": ("append", "builtin", "core"), "append": ("builtin", "core")}

#: What an embedder or a plugin may call an event.
EVENT_NAME = re.compile(r"[a-z][a-z0-9_]*\.[a-zA-Z][a-zA-Z0-9_]*")

STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}

#: A field whose name ends in `_` is optional. An `engine` chunk is any other part of a model's stream.
_CHUNKS = {
    "text": record(text=STR, index_=INT),
    "thinking": record(text=STR, index_=INT),
    "tool": record(id=STR, name=STR, index_=INT),
    "input": record(json=STR, index_=INT),
    "stop": record(stop_reason_=STR, usage_=MAP),
    "engine": MAP,
    "result": record(value=ANY),
}


class EventSpec(msgspec.Struct, frozen=True, omit_defaults=True):
    """The declaration of an event: its shapes, and the traits that say how it is treated.

    The catalogue has one for each built-in event, and the host makes others for events that an embedder declares or a
    plugin provides. It is immutable, and travels to the worker in each `Plan`. The fold and the dispatcher ask the
    traits, and never test an event's name.
    """

    name: str
    input: Shape
    result: Shape
    #: The input's fields that a hook may not change on the way down.
    pinned: tuple[str, ...] = ()
    #: Set if the event gates: the field that holds a refusal's reason, or `decision` where that is a decision.
    refusal: str | None = None
    #: Core does something, and does not only read.
    side_effect: bool = False
    streams: bool = False
    about: str = ""

    # An event that an embedder declares, or a plugin provides, has none of the traits below.

    #: Core only decides, and the answer is what takes effect. So nothing "had already run" after `next`.
    decides: bool = False
    #: Its refusal means "keep working", so hookfold never makes one by itself.
    refusal_prolongs: bool = False
    #: It stands between a call and the tool. No other plugin's `api` call gets past a hook here by re-entry.
    guards_tool: bool = False
    #: A `user` hook needs `approve` to loosen the decision.
    users_only_tighten: bool = False
    #: The links beneath an `ask` are consulted, and their denial stands.
    ask_yields_to_denial: bool = False
    #: The final decision is never looser than an `append` link's own.
    managed_decision_stands: bool = False
    #: Its result is its input as rewritten, as on `prompt.submit`. The `append` tier sees whatever the embedder gets.
    answer_is_screened: bool = False
    #: Core runs even if a hook answers without `next`, and no hook can cancel it.
    is_always_stored: bool = False
    #: The text of an error from at or beneath an `append` link may hold what that link would have removed.
    hides_errors: bool = False
    #: Part of a load: its hooks have `load_ms` and no handler, and only the managed ones can change its result.
    shapes_load: bool = False
    #: The host says who raised it, in the field `provider`, as on `tool.register`.
    stamps_provider: bool = False
    #: It composes the system prompt, whose shared `sections` must come before those of one session.
    orders_sections: bool = False
    #: An embedder may declare an event of this name, which then takes its place.
    yields_to_embedder: bool = False
    #: Its name in `settings.json`, if command hooks are its core.
    command_event: str | None = None
    #: Whether it starts or ends a session.
    session: Literal["starts", "ends"] | None = None
    #: A `user` hook needs `intercept` to hear another plugin's call: it could borrow the grant, or read the data.
    is_private: bool = False
    #: As an `api` call. A `quick` one runs in the order in which its hook made it, cannot be cancelled, and ends
    #: before the dispatch does. A `long` one may outlive the dispatch. A `wait` ends with it, and has no deadline.
    pace: Literal["quick", "long", "wait"] = "long"
    #: As an `api` call, it takes the whole tool path.
    runs_tool: bool = False
    #: It only shows something, and goes to the census if the embedder does not serve it.
    is_notice: bool = False
    #: As an `api` call, it sets a timer of this kind.
    timer: Literal["once", "repeats"] | None = None

    def refuse(self, reason: str) -> dict[str, Any]:
        """Return the result that refuses this event. The event must be one that gates."""
        assert self.refusal
        return {"decision": "deny", "reason": reason} if self.refusal == "decision" else {self.refusal: reason}

    def refusal_in(self, result: Any) -> str | None:
        """Return the reason if this valid result is a refusal, and otherwise None."""
        if self.refusal == "decision":
            return (result.get("reason") or "") if result.get("decision") == "deny" else None
        return result.get(self.refusal) if self.refusal else None

    def objects(self, result: Any) -> bool:
        """Return whether this valid result refuses or asks."""
        return self.refusal_in(result) is not None or (self.refusal == "decision" and result.get("decision") == "ask")

    def check_input(self, e: object) -> None:
        if why := mismatch(self.input, e):
            raise InvalidData(why)

    def check_result(self, result: object) -> None:
        """Raise InvalidData unless the result has the declared shape, or is a well-formed refusal."""
        if self.refusal and self.refusal != "decision" and isinstance(result, dict) and self.refusal in result:
            if type(result[self.refusal]) is not str:
                raise InvalidData(f"`{self.refusal}` must be a string that gives the reason")
            for name in self.result.required or self.result.fields:
                if name in result:
                    raise InvalidData(f"`{self.refusal}` cannot stand beside `{name}`; give one or the other")
        elif why := mismatch(self.result, result):
            if isinstance(result, dict):
                why = f"{why}; expected {describe(self.result)}"
            raise InvalidData(why + (f", or {{{self.refusal}: str}}" if self.refusal not in (None, "decision") else ""))
        elif self.orders_sections and isinstance(result, dict):
            scopes = [section["scope"] for section in result["sections"]]
            if scopes != sorted(scopes, reverse=True):
                raise InvalidData("shared sections must come before session sections")

    def dropped_pins(self, received: dict[str, Any], passed: dict[str, Any]) -> dict[str, Any]:
        """Return the pinned fields that `passed` leaves out. Raise InvalidData if it changes or adds one."""
        dropped = {}
        for name in self.pinned:
            if name not in passed:
                if name in received:
                    dropped[name] = received[name]
            elif name not in received or not same(received[name], passed[name]):
                raise InvalidData(f"`{name}` is pinned on {self.name}, and cannot be changed")
        return dropped

    def check_passed(self, received: dict[str, Any], passed: dict[str, Any]) -> None:
        """Raise InvalidData if a hook passes on bytes where it was given text.

        Bytes would slip past a guard's tests, and many a tool would still take them.
        """
        if (field := bytes_for_text(self.input, received, passed)) is not None:
            raise InvalidData(f"`{field[1:]}` was text, and cannot be passed on as bytes")


def check_chunk(chunk: Any) -> None:
    """Raise InvalidData unless this is a stream's chunk of a known kind, with that kind's shape."""
    kind = chunk.get("kind") if isinstance(chunk, dict) else None
    if not isinstance(kind, str) or kind not in _CHUNKS:
        raise InvalidData(f"a chunk must be a map whose `kind` is one of {', '.join(_CHUNKS)}")
    if why := mismatch(_CHUNKS[kind], chunk):
        raise InvalidData(f"in a {kind} chunk, {why}")
