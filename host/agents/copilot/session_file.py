"""Reads prompts and tool calls from one of Copilot CLI's `events.jsonl` files."""

import contextlib
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from hookfold.host.agents.copilot.calls import arguments_in, common_calls, key_of
from hookfold.host.agents.dialect import Unable
from hookfold.host.agents.session_file import SessionFile, latest_lines
from hookfold.host.base.values import Json
from hookfold.host.simulation.traffic import Place, RecordedEvent, Skipped

_BY_A_HOOK = re.compile(r"Denied by preToolUse hook[^:]*: ")
#: How a result begins that a hook withheld after the tool had run.
_WITHHELD = "Tool result blocked: "
_STOPPED = ("denied", "rejected")
_LAG_SECONDS = 2
#: After this long a prompt is refused, since a typed command's output could not be checked.
_LONGEST_LAG_SECONDS = 15


class _ToolData(msgspec.Struct, rename="camel"):
    """The fields that are used, of a line that begins or ends a call."""

    tool_call_id: str
    tool_name: str = ""
    arguments: Any = None
    success: bool = False
    result: dict[str, Any] | None = None
    error: dict[str, Any] | None = None

    @property
    def text(self) -> str:
        return str((self.result or {}).get("content") or (self.error or {}).get("message") or "")

    @property
    def was_stopped(self) -> bool:
        """Whether a hook, a rule or the person kept the tool from running."""
        return (self.error or {}).get("code") in _STOPPED and not self.text.startswith(_WITHHELD)


class CopilotSession(SessionFile):
    """One file from `~/.copilot/session-state`."""

    name = "copilot"

    @staticmethod
    def recognises(data: Json) -> bool:
        return data.get("type") == "session.start" and isinstance(data.get("data"), dict)

    def read(self, place: Place, data: Json) -> Iterator[RecordedEvent | Skipped]:
        given = msgspec.convert(data.get("data", {}), Json)
        match data.get("type"):
            case "session.start" | "session.resume":
                self.session = str(given.get("sessionId") or self.session)
                self.move_to(msgspec.convert(given.get("context") or {}, Json).get("cwd"))
            case "session.context_changed":
                self.move_to(given.get("cwd"))
            case "user.message" if not (data.get("agentId") or given.get("source")):
                yield from self.prompt(place, str(given.get("content")))
            case "tool.execution_start":
                call = msgspec.convert(given, _ToolData)
                arguments, key = arguments_in(call.arguments), call.tool_call_id
                self.hold(place, key, common_calls(call.tool_name, arguments, self.cwd or "/", tool_use_id=key))
            case "tool.execution_complete":
                self._take_result(msgspec.convert(given, _ToolData))
        yield from self.ended_calls()

    def _take_result(self, end: _ToolData) -> None:
        if not end.was_stopped:
            self.ran(end.tool_call_id, end.text, is_error=not end.success)
        elif framing := _BY_A_HOOK.match(end.text):
            self.refused_by_a_hook(end.tool_call_id, end.text[framing.end() :])
        else:
            self.declined(end.tool_call_id, end.text)


def _latest(file: Path) -> Iterator[tuple[str, Json]]:
    for line in latest_lines(str(file)):
        if isinstance(line.get("data"), dict):
            yield str(line.get("type")), line["data"]


def _wait_until_written(file: Path, since_ms: float, seconds: float) -> bool:
    """Return whether the file came to hold all that was before a hook of that time.

    Copilot CLI writes its lines in batches, up to half a second late. A hook's own start is one such line, and tells
    where the file system's clock is coarse or behind. At a session's first prompt, the file is not there yet.
    """
    deadline = time.monotonic() + seconds
    searched_size = 0
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            status = file.stat()
            if status.st_mtime * 1000 >= since_ms or (status.st_size != searched_size and _has_hook(file, since_ms)):
                return True
            searched_size = status.st_size
        time.sleep(0.02)
    return False


def _has_hook(file: Path, time_ms: float) -> bool:
    starts = (data.get("input") or {} for kind, data in _latest(file) if kind == "hook.start")
    return any(start.get("timestamp") == time_ms for start in starts)


def _is_stop(kind: str, data: Json) -> bool:
    """Return whether a line says that a call will not run. A question that is cancelled ends its call with no other."""
    if kind == "permission.completed":
        return bool(data["result"]["kind"] == "cancelled")
    return kind == "tool.execution_complete" and msgspec.convert(data, _ToolData).was_stopped


def endings(file: Path, now_ms: float) -> dict[str, bool]:
    """Return False by the key of each call that was declined in the last turn, as the model made it."""
    _wait_until_written(file, now_ms, _LAG_SECONDS)
    keys: dict[str, str] = {}
    declined: dict[str, bool] = {}
    for kind, data in _latest(file):
        with contextlib.suppress(msgspec.ValidationError, LookupError, TypeError):
            if kind == "user.message":
                declined.clear()
            elif kind == "tool.execution_start":
                key = keys[data["toolCallId"]] = key_of(data["toolName"], arguments_in(data["arguments"]))
                declined.pop(key, None)
            elif _is_stop(kind, data):
                declined[keys[data["toolCallId"]]] = False
    return declined


def typed_output(file: Path, since_ms: float | None) -> str:
    """Return the output of the commands that the person has typed after `!`, which goes with their next prompt."""
    if since_ms is not None and not _wait_until_written(file, since_ms, _LONGEST_LAG_SECONDS):
        raise Unable(
            f"Copilot CLI has not written {file}, so the output of a command that you typed cannot be checked; "
            "see that its disk has room, and send the prompt again"
        )
    typed = (data for kind, data in _latest(file) if kind == "tool.execution_complete" and data.get("isUserRequested"))
    return "\n".join(str((data.get("result") or {}).get("content") or json.dumps(data.get("error"))) for data in typed)
