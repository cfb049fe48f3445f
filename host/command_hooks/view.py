"""How a tool is shown to command hooks, which were written for Claude Code's names and shapes. Plugins see neither."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from hookfold.host.base.errors import InvalidEvent

_PAYLOAD = {"content", "structuredContent"}


class View(NamedTuple):
    """How one call is shown: the other names of its tool, and whether its result is shown as MCP's content blocks."""

    aliases: tuple[str, ...] = ()
    as_blocks: bool = False

    def shown(self, e: Mapping[str, Any], tool: str | None) -> Mapping[str, Any]:
        """Return the event as it is shown to a hook that matched the name `tool`."""
        if tool in self.aliases:
            e = {**e, "tool_name": tool}
        if self.as_blocks and "tool_response" in e:
            e = {**e, "tool_response": _blocks(e["tool_response"])}
        return e

    def taken_back(self, output: Any, original: Any) -> Any:
        """Return a hook's replacement for a result in the form that the tool's `original` had."""
        if not self.as_blocks or not _are_blocks(output):
            return output
        if _is_payload(original) or len(output) != 1 or output[0].keys() != {"type", "text"}:
            return {"content": output}  # without the structured copy, which may hold what the hook removed
        if not isinstance(original, str):
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                if (parsed := msgspec.json.decode(output[0]["text"])) is not None:
                    return parsed
        return output[0]["text"]


def split(command_input: Mapping[str, Any]) -> tuple[View, dict[str, Any]]:
    """Split an embedder's `command_input` into the view that it asks for, and the fields that it adds to stdin."""
    fields = dict(command_input)
    aliases = fields.pop("tool_aliases", ())
    as_blocks = fields.pop("response_as_blocks", False)
    if not isinstance(aliases, list | tuple) or not all(isinstance(alias, str) for alias in aliases):
        raise InvalidEvent("`tool_aliases` in command_input must be a list of names")
    if not isinstance(as_blocks, bool):
        raise InvalidEvent("`response_as_blocks` in command_input must be true or false")
    return View(tuple(aliases), as_blocks), fields


def _are_blocks(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(block, Mapping) and "type" in block for block in value)


def _is_payload(value: Any) -> bool:
    """Return whether this is an MCP tool's result: content blocks, and perhaps a structured copy."""
    return isinstance(value, Mapping) and value.keys() <= _PAYLOAD and _are_blocks(value.get("content"))


def _blocks(value: Any) -> list[Any]:
    if not _is_payload(value):
        return _blocks_of_text(value)
    blocks = list(value["content"])
    if "structuredContent" in value:  # a redactor must see the structured part too
        blocks += _blocks_of_text(value["structuredContent"])
    return blocks


def _blocks_of_text(value: Any) -> list[Any]:
    return [{"type": "text", "text": value if isinstance(value, str) else msgspec.json.encode(value).decode()}]
