"""Reads prompts and tool calls from a Claude Code transcript."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.tool_event import tool_event
from hookfold.host.base.values import Json
from hookfold.host.simulation.traffic import ALLOWED, Place, RecordedEvent, Skipped, Verdict

#: The types of line that hold no event.
_BOOKKEEPING = frozenset({
    "agent-name", "ai-title", "api-request", "api-request-blob", "api-request-route", "api-request-shape",
    "atis-latch", "attachment", "call-started", "cost-state", "custom-title", "file-history-snapshot", "last-prompt",
    "permission-mode", "progress", "queue-operation", "summary", "system", "tag", "tools-used",
})  # fmt: skip
#: How the user's lines begin that no person typed as a prompt.
_NOT_TYPED = ("<command-", "<local-command-", "<bash-", "<task-notification", "[Request interrupted")
#: These tell who refused a call, on the lines that have no `permissionDecision`.
_BY_A_HOOK = re.compile(r"PreToolUse:\S+ hook (?:blocking )?error: |Hook PreToolUse:\S+ denied")
_BY_A_MOD = re.compile(r"<tool_use_error>(?!.*your permission settings)(.*)</tool_use_error>", re.DOTALL)
_BY_THE_AGENT = re.compile(r"Permission to use .* has been denied|The user doesn't want to proceed", re.DOTALL)
_MAX_AWAITED = 256


class _Block(msgspec.Struct):
    type: str
    text: str = ""
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: Any = None
    is_error: bool | None = None


class _LineMessage(msgspec.Struct):
    content: str | list[_Block]


class _RecordedPermission(msgspec.Struct, rename="camel"):
    decision: str = ""
    source: str = ""
    reason_code: str = ""


class _TranscriptLine(msgspec.Struct, rename="camel"):
    type: str
    message: _LineMessage
    session_id: str | None = None
    agent_id: str | None = None
    cwd: str | None = None
    is_meta: bool = False
    is_sidechain: bool = False
    is_compact_summary: bool = False
    tool_denial_kind: str | None = None
    permission_decision: _RecordedPermission = msgspec.field(default_factory=_RecordedPermission)


class Transcript:
    """Turns one file's lines into events, in their order. `files.read` makes one for each file.

    A call's result comes on a later line, so the call is held until then, and so are the calls after it.
    """

    def __init__(self) -> None:
        self._root: str | None = None
        self._awaited: dict[str, RecordedEvent] = {}

    def read(self, place: Place, data: Json) -> Iterator[RecordedEvent | Skipped]:
        """Take one line, and yield the events that are complete after it."""
        if self._root is None and isinstance(data.get("cwd"), str) and "\0" not in data["cwd"]:
            self._root = data["cwd"] or None
        if data["type"] in _BOOKKEEPING:
            return
        if data["type"] not in ("user", "assistant"):
            yield Skipped(place, "unknown", f"a transcript line of the unknown type {data['type'][:50]!r}")
            return
        row = msgspec.convert(data, _TranscriptLine)
        content = row.message.content
        blocks = [_Block("text", content)] if isinstance(content, str) else content
        if row.type == "assistant":
            self._hold_calls(place, row, blocks)
        elif results := [block for block in blocks if block.type == "tool_result"]:
            for block in results:
                if (call := self._awaited.get(block.tool_use_id or "")) is not None:
                    _take_result(call, row, block)
        elif not (row.is_meta or row.is_sidechain or row.is_compact_summary):
            text = "\n".join(block.text for block in blocks if block.type == "text")
            if text and not text.startswith(_NOT_TYPED):
                yield from self.rest()
                yield self._recorded(place, row, "prompt.submit", {"text": text})
        yield from self._release_calls()

    def _hold_calls(self, place: Place, row: _TranscriptLine, blocks: list[_Block]) -> None:
        for block in (block for block in blocks if block.type == "tool_use"):
            if block.id is None or block.name is None or not isinstance(block.input, dict):
                raise InvalidEvent("it has a tool_use that lacks its id, name or input")
            e = tool_event(block.name, block.input, tool_use_id=block.id, agent_id=row.agent_id)
            self._awaited.setdefault(block.id, self._recorded(place, row, "tool.call", e))

    def _release_calls(self) -> Iterator[RecordedEvent]:
        """Yield the oldest calls for as long as they have their results, or too many are held."""
        while self._awaited:
            key, call = next(iter(self._awaited.items()))
            if call.verdict is None and len(self._awaited) <= _MAX_AWAITED:
                break
            yield self._awaited.pop(key)

    def rest(self) -> Iterator[RecordedEvent]:
        """Give up waiting, and return the calls that are still held."""
        awaited, self._awaited = self._awaited, {}
        return iter(awaited.values())

    def _recorded(self, place: Place, row: _TranscriptLine, event: str, e: Json) -> RecordedEvent:
        return RecordedEvent(place, event, e, None, row.session_id or place.file, row.cwd or None, self._root, "claude")


def _take_result(call: RecordedEvent, row: _TranscriptLine, result: _Block) -> None:
    """Note on a call what its result shows: that it ran, or that a hook, a mod or the agent itself refused it."""
    text = _text(result.content)
    permission = row.permission_decision
    is_silent = bool(result.is_error) and not permission.decision
    is_rejected = permission.decision == "reject" or row.tool_denial_kind is not None
    is_a_hooks = permission.source == "hook" or permission.reason_code.startswith("hook:")
    framing = _BY_A_HOOK.match(text) if is_silent or is_rejected else None
    if is_rejected and not permission.decision and (by_a_mod := _BY_A_MOD.fullmatch(text)):
        call.verdict = Verdict("refused", None, by_a_mod[1])
    elif framing or (is_rejected and is_a_hooks):
        call.verdict = Verdict("refused", None, text[framing.end() if framing else 0 :].strip() or text)
    elif is_rejected or (is_silent and _BY_THE_AGENT.match(text)):
        call.verdict = Verdict("refused", "engine", text)
        call.standing_refusal = text
    else:
        call.verdict = ALLOWED
        call.core = {"result": text, **({"is_error": True} if result.is_error else {})}


def _text(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(str(block["text"]) for block in content if isinstance(block, dict) and "text" in block)
    return "" if content is None else str(content)
