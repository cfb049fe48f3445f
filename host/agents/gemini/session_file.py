"""Reads prompts and tool calls from one of Gemini CLI's session files.

A message is written again whenever it changes, so a call comes first as `scheduled` and then with its result. The first
shows it as the model made it. The file does not name its project, but one beside its folder does.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from hookfold.host.agents.dialect import as_text
from hookfold.host.agents.gemini.calls import common_call, key_of_call
from hookfold.host.agents.session_file import SessionFile, text_in
from hookfold.host.base.values import Json
from hookfold.host.simulation.traffic import Place, RecordedEvent, Skipped

_BY_A_HOOK = "Tool execution blocked: "
_DECLINED = re.compile(r"Tool execution (?:denied by policy|for .* requires user confirmation)|.*User denied execution")
_WRAPPED = re.compile(r"<untrusted_context>\n(.*)\n</untrusted_context>", re.DOTALL)


class _GeminiCall(msgspec.Struct):
    id: str
    name: str
    args: dict[str, Any] = {}
    status: str = ""
    result: Any = None


class _GeminiMessage(msgspec.Struct, rename="camel"):
    id: str
    type: str
    content: Any = None
    tool_calls: list[_GeminiCall] = []


class GeminiSession(SessionFile):
    """One file from `~/.gemini/tmp/PROJECT/chats`."""

    name = "gemini"

    def __init__(self, file: str) -> None:
        super().__init__(file)
        self._is_subagents = False
        for folder in Path(file).resolve().parents[:3]:
            with contextlib.suppress(OSError):
                self.move_to((folder / ".project_root").read_text(errors="replace").strip())
                break

    @staticmethod
    def recognises(data: Json) -> bool:
        return "sessionId" in data and "projectHash" in data

    def read(self, place: Place, data: Json) -> Iterator[RecordedEvent | Skipped]:
        if self.recognises(data):
            self.session = str(data["sessionId"])
            self._is_subagents = data.get("kind") == "subagent"
        elif not any(name.startswith("$") for name in data):
            message = msgspec.convert(data, _GeminiMessage)
            text = text_in(message.content)
            is_typed = message.type == "user" and not self._is_subagents and not text.startswith("<session_context>")
            if is_typed and text and self.is_new(message.id):
                yield from self.prompt(place, text)
            for call in message.tool_calls:
                if self.is_new(call.id):
                    self.hold(place, call.id, [common_call({"tool_name": call.name}, call.args, self.cwd or "")])
                self._take_result(call)
            yield from self.ended_calls()

    def _take_result(self, call: _GeminiCall) -> None:
        match call.result:
            case [{"functionResponse": {"response": dict(response)}}, *_]:
                text = as_text(response.get("error") or response.get("output") or "")
            case _:
                return
        if call.status != "success" and text.startswith(_BY_A_HOOK):
            self.refused_by_a_hook(call.id, text.removeprefix(_BY_A_HOOK))
        elif call.status != "success" and _DECLINED.match(text):
            self.declined(call.id, text)
            for held in self.awaited.get(call.id, ()):  # A hook may have rewritten it before it was declined.
                held.input = common_call({"tool_name": call.name}, call.args, self.cwd or "")
        elif call.status != "cancelled":
            wrapped = _WRAPPED.fullmatch(text)
            self.ran(call.id, wrapped[1] if wrapped else text, is_error=call.status == "error")


def endings(transcript: object, cwd: str) -> dict[str, bool]:
    """Return False by the key of each call that was declined in the last turn. Gemini CLI reports all the others."""
    declined: dict[str, bool] = {}
    for event in GeminiSession.latest(transcript, cwd):
        if event.event == "prompt.submit":
            declined.clear()
        elif event.standing_refusal is not None:
            declined[key_of_call(event.input)] = False
    return declined
