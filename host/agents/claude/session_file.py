"""Reads prompts and tool calls from a Claude Code transcript."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from hookfold.host.agents.session_file import SessionFile, text_in
from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.tool_event import tool_event
from hookfold.host.base.values import Json
from hookfold.host.simulation.traffic import Place, RecordedEvent, Skipped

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
#: A call that was interrupted has the words of one that was declined, and then these.
STOPPED_WHILE_RUNNING = re.compile(r"The user doesn't want to proceed[^\n]* this call was stopped while running")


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
    is_meta: bool = False
    is_sidechain: bool = False
    is_compact_summary: bool = False
    tool_denial_kind: str | None = None
    permission_decision: _RecordedPermission = msgspec.field(default_factory=_RecordedPermission)


class ClaudeSession(SessionFile):
    """One transcript, from `~/.claude/projects`."""

    name = "claude"

    @staticmethod
    def recognises(data: Json) -> bool:
        return data.get("type") in (*_BOOKKEEPING, "user", "assistant")

    def read(self, place: Place, data: Json) -> Iterator[RecordedEvent | Skipped]:
        self.move_to(data.get("cwd"))
        if (kind := str(data.get("type"))) in _BOOKKEEPING:
            return
        if kind not in ("user", "assistant"):
            yield Skipped(place, "unknown", f"a transcript line of the unknown type {kind[:50]!r}")
            return
        row = msgspec.convert(data, _TranscriptLine)
        self.session = row.session_id or self.session
        content = row.message.content
        blocks = [_Block("text", content)] if isinstance(content, str) else content
        if row.type == "assistant":
            self._hold_calls(place, row, blocks)
        elif results := [block for block in blocks if block.type == "tool_result"]:
            for block in results:
                self._take_result(row, block)
        elif not (row.is_meta or row.is_sidechain or row.is_compact_summary):
            text = "\n".join(block.text for block in blocks if block.type == "text")
            if text and not text.startswith(_NOT_TYPED):
                yield from self.prompt(place, text)
        yield from self.ended_calls()

    def _hold_calls(self, place: Place, row: _TranscriptLine, blocks: list[_Block]) -> None:
        for block in (block for block in blocks if block.type == "tool_use"):
            if block.id is None or block.name is None or not isinstance(block.input, dict):
                raise InvalidEvent("it has a tool_use that lacks its id, name or input")
            self.hold(
                place, block.id, [tool_event(block.name, block.input, tool_use_id=block.id, agent_id=row.agent_id)]
            )

    def _take_result(self, row: _TranscriptLine, result: _Block) -> None:
        """Note what a result shows: that its call ran, or that a hook, a mod or the agent itself refused it."""
        key, text = result.tool_use_id or "", text_in(result.content)
        permission = row.permission_decision
        is_silent = bool(result.is_error) and not permission.decision
        is_rejected = permission.decision == "reject" or row.tool_denial_kind is not None
        is_a_hooks = permission.source == "hook" or permission.reason_code.startswith("hook:")
        framing = _BY_A_HOOK.match(text) if is_silent or is_rejected else None
        if STOPPED_WHILE_RUNNING.match(text):
            self.ran(key, text, is_error=True)
        elif is_rejected and not permission.decision and (by_a_mod := _BY_A_MOD.fullmatch(text)):
            self.refused_by_a_hook(key, by_a_mod[1])
        elif framing or (is_rejected and is_a_hooks):
            self.refused_by_a_hook(key, text[framing.end() if framing else 0 :].strip() or text)
        elif is_rejected or (is_silent and _BY_THE_AGENT.match(text)):
            self.declined(key, text)
        else:
            self.ran(key, text, is_error=bool(result.is_error))
