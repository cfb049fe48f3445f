"""Reads prompts and tool calls from one of Codex's session files, which it calls rollouts.

The model's own calls are `response_item` lines. In code mode it calls only `exec`, with a script. What that script runs
appears as `item_completed` lines, which are all that there is of those calls, so one that a hook refused is not there.
"""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import msgspec

from hookfold.host.agents import patches
from hookfold.host.agents.session_file import SessionFile, text_in
from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.tool_event import tool_event
from hookfold.host.base.values import Json
from hookfold.host.simulation.traffic import Place, RecordedEvent, Skipped

_BY_A_HOOK = re.compile(r"(?:Command|Tool call) blocked by PreToolUse hook: ")
_DECLINED = re.compile(r'\w+ failed: \w+ \{ message: "Rejected\(|(?:exec command|patch) rejected|user rejected')
#: Such a call may have been waiting for the person, or running. A later line says which.
_ABORTED = re.compile(r"(?:Wall time: [^\n]*\n)?aborted by user")
_FRAMING = re.compile(r"(?:Chunk ID|Exit code): .*?^Output:\n", re.DOTALL | re.MULTILINE)
_FAILED = re.compile(r"(?:Process exited with code|Exit code:) (?!0$)", re.MULTILINE)
#: The tools that no hook hears: they only run a script, or go on with an earlier call.
_UNHEARD = ("exec", "wait", "write_stdin")
_RUNS_OF_TOOLS = ("CommandExecution", "FileChange", "McpToolCall")


class _RolloutItem(msgspec.Struct):
    """The fields that are used, of a `response_item` or of the item that was completed."""

    type: str
    id: str | None = None
    call_id: str = ""
    name: str = ""
    namespace: str | None = None
    arguments: Any = None
    input: str = ""
    output: Any = None
    content: Any = None
    status: str | None = None
    command: list[str] = []
    cwd: str = ""
    aggregated_output: str | None = None
    changes: dict[str, dict[str, Any]] = {}
    server: str = ""
    tool: str = ""
    result: Any = None


class CodexSession(SessionFile):
    """One file from `~/.codex/sessions`."""

    name = "codex"

    @staticmethod
    def recognises(data: Json) -> bool:
        return isinstance(data.get("payload"), dict) and "timestamp" in data and "type" in data

    def read(self, place: Place, data: Json) -> Iterator[RecordedEvent | Skipped]:
        if not isinstance(payload := data.get("payload"), dict):
            raise InvalidEvent("it has no payload, as each line of Codex's session files has")
        if data.get("type") in ("session_meta", "turn_context"):
            self.move_to(payload.get("cwd"))
            self.session = str(payload.get("id") or self.session)
        elif data.get("type") == "response_item":
            if str(payload.get("type")).startswith(("function_call", "custom_tool_call")):
                self._take_response(place, msgspec.convert(payload, _RolloutItem))
        elif payload.get("type") == "user_message":  # as earlier versions wrote a prompt
            yield from self.prompt(place, str(payload.get("message")))
        elif payload.get("type") == "item_completed" and isinstance(item := payload.get("item"), dict):
            if item.get("type") == "UserMessage":
                yield from self.prompt(place, text_in(item.get("content")))
            elif item.get("type") in _RUNS_OF_TOOLS and item.get("source") != "user_shell":
                self._take_completed(place, msgspec.convert(item, _RolloutItem))
        yield from self.ended_calls()

    def _take_response(self, place: Place, item: _RolloutItem) -> None:
        key, text = item.call_id, text_in(item.output)
        if not item.type.endswith("_output"):
            if self.is_new(key) and item.name not in _UNHEARD:
                self._hold_call(place, item)
        elif framing := _BY_A_HOOK.match(text):
            self.refused_by_a_hook(key, text[framing.end() :])
        elif _DECLINED.match(text):
            self.declined(key, text)
        elif not _ABORTED.match(text):
            framing = _FRAMING.match(text)
            is_error = bool(framing and _FAILED.search(framing[0]))
            self.ran(key, text[framing.end() :] if framing else text, is_error=is_error)

    def _hold_call(self, place: Place, item: _RolloutItem) -> None:
        try:
            arguments = json.loads(item.arguments) if isinstance(item.arguments, str) else {"input": item.input}
        except ValueError:  # The model wrote it badly, so Codex ran nothing.
            return
        arguments = arguments if isinstance(arguments, dict) else {"input": arguments}
        name = f"{item.namespace}__{item.name}" if (item.namespace or "").startswith("mcp__") else item.name
        calls = [(name, arguments)]
        if name == "apply_patch":
            calls = patches.calls_in(str(arguments.get("input")), self.cwd or "/") or calls
        elif name in ("exec_command", "shell_command", "shell"):
            calls = [("Bash", {"command": _shell_text(arguments.get("cmd") or arguments.get("command"))})]
        for call in self.hold(place, item.call_id, [tool_event(*call, tool_use_id=item.call_id) for call in calls]):
            if isinstance(arguments.get("workdir"), str):
                call.cwd = posixpath.join(self.cwd or "", arguments["workdir"])

    def _take_completed(self, place: Place, item: _RolloutItem) -> None:
        """Hold a call that a script made. One of the model's own has been seen already."""
        key = item.id or str(place)
        if key not in self.seen:
            calls = [tool_event(*call, tool_use_id=key) for call in _completed_calls(item)]
            for call in self.hold(place, key, calls):
                call.cwd = unquote(item.cwd.removeprefix("file://")) or call.cwd
        if item.status == "declined":
            self.declined(key, "the user declined the call")
        elif key not in self.seen:
            result = text_in(item.result.get("content")) if isinstance(item.result, dict) else item.aggregated_output
            self.ran(key, result or "", is_error=item.status == "failed")


def _shell_text(command: object) -> str:
    if not isinstance(command, list):
        return str(command or "")
    words = list(map(str, command))
    return words[2] if len(words) == 3 and words[1] in ("-c", "-lc") else shlex.join(words)


def _completed_calls(item: _RolloutItem) -> Iterator[tuple[str, Json]]:
    """Yield the calls that a script made."""
    if item.type == "CommandExecution":
        yield "Bash", {"command": _shell_text(item.command)}
    elif item.type == "McpToolCall":
        yield f"mcp__{item.server}__{item.tool}", item.arguments if isinstance(item.arguments, dict) else {}
    for path, change in item.changes.items():
        added = "".join(f"+{line}\n" for line in str(change.get("content")).splitlines())
        hunks = re.sub(r"(?m)^@@.*", "@@", str(change.get("unified_diff")))
        parts = {"add": f"Add File: {path}\n{added}", "delete": f"Delete File: {path}\n"}
        part = parts.get(str(change.get("type")), f"Update File: {path}\n{hunks}")
        yield from patches.calls_in(f"*** Begin Patch\n*** {part}*** End Patch\n", "/")
