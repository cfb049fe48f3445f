"""Reads prompts and tool calls from one of pi's session files."""

import os
from collections.abc import Iterator
from typing import Any

import msgspec

from hookfold.host.agents.pi.calls import common_calls
from hookfold.host.agents.session_file import SessionFile, text_in
from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.values import Json
from hookfold.host.simulation.traffic import Place, RecordedEvent, Skipped

#: What `extension.js` gives as the result of a call that did not run.
_BLOCKED = "Blocked by hookfold: "
_DECLINED = "The user declined this call."


class _PiMessage(msgspec.Struct, rename="camel"):
    role: str
    content: str | list[dict[str, Any]] = ""
    tool_call_id: str = ""
    is_error: bool = False


class _PiCall(msgspec.Struct):
    id: str
    name: str
    arguments: dict[str, Any]


class PiSession(SessionFile):
    """One file from `~/.pi/agent/sessions`. It holds every branch of the session, in the order in which they grew."""

    name = "pi"

    @staticmethod
    def recognises(data: Json) -> bool:
        return data.get("type") == "session" and "id" in data and "cwd" in data

    def read(self, place: Place, data: Json) -> Iterator[RecordedEvent | Skipped]:
        if self.recognises(data):
            self.session = str(data["id"])
            self.move_to(data["cwd"])
        elif data.get("type") == "message":
            message = msgspec.convert(data.get("message"), _PiMessage)
            if message.role == "user":
                yield from self.prompt(place, text_in(message.content))
            elif message.role == "assistant" and isinstance(message.content, list):
                for part in message.content:
                    if part.get("type") == "toolCall":
                        self._hold_call(place, msgspec.convert(part, _PiCall))
            elif message.role == "toolResult":
                self._take_result(message)
            yield from self.ended_calls()

    def _hold_call(self, place: Place, call: _PiCall) -> None:
        try:
            calls = common_calls(call.name, call.arguments, self.cwd or "/", os.path.expanduser("~"), call.id)
        except (LookupError, TypeError):
            raise InvalidEvent("it has an edit that lacks its old or new text") from None
        self.hold(place, call.id, calls)

    def _take_result(self, result: _PiMessage) -> None:
        text = text_in(result.content)
        if result.is_error and text.startswith(_BLOCKED):
            self.refused_by_a_hook(result.tool_call_id, text.removeprefix(_BLOCKED))
        elif result.is_error and text == _DECLINED:
            self.declined(result.tool_call_id, text)
        else:
            self.ran(result.tool_call_id, text, is_error=result.is_error)
