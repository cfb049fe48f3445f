"""Between a tool's arguments and the flat fields of a `tool.call` event."""

from collections.abc import Mapping
from typing import Any

from hookfold.host.base.arguments import expect

#: The input of `tool.call`.
ToolEvent = dict[str, Any]

_IDENTITY = ("tool", "tool_use_id", "agent_id")
_RESERVED = (*_IDENTITY, "shadowed")
_TELLING = ("command", "file_path", "notebook_path", "url", "pattern", "path", "query")


def tool_event(
    tool: str, arguments: Mapping[str, Any], *, tool_use_id: str | None = None, agent_id: str | None = None
) -> dict[str, Any]:
    """Build the input of `tool.call`. An argument that has the name of one of its fields goes under `shadowed`."""
    expect("tool", tool, str, "a string")
    expect("arguments", arguments, Mapping, "a dict")
    expect("tool_use_id", tool_use_id, str | None, "a string")
    expect("agent_id", agent_id, str | None, "a string")
    e: dict[str, Any] = {"tool": tool}
    e |= {name: value for name, value in (("tool_use_id", tool_use_id), ("agent_id", agent_id)) if value is not None}
    for name, value in arguments.items():
        if name in _RESERVED:
            e.setdefault("shadowed", {})[name] = value
        else:
            e[name] = value
    return e


def tool_arguments(e: Mapping[str, Any]) -> dict[str, Any]:
    """Return the tool's arguments from the input of `tool.call`.

    Names under `shadowed` that do not collide are ignored, or a hook could hide an argument there from a guard.
    """
    expect("e", e, Mapping, "a dict")
    shadowed = e["shadowed"] if isinstance(e.get("shadowed"), Mapping) else {}
    arguments = {name: value for name, value in e.items() if name not in _RESERVED}
    return arguments | {name: shadowed[name] for name in _RESERVED if name in shadowed}


def identity(e: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that say which call this is, as against what it does."""
    return {name: e[name] for name in _IDENTITY if e.get(name) is not None}


def telling_argument(arguments: Mapping[str, Any]) -> Any:
    """Return the argument that says most about a call, such as its command or its path, or None if it has none."""
    return next((arguments[name] for name in _TELLING if arguments.get(name)), None)
