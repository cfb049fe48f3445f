"""Translates Copilot CLI's tool calls into the common names and arguments, and back."""

import contextlib
import json
import posixpath
import re
from collections.abc import Iterable
from typing import Any

from hookfold.host.agents import patches
from hookfold.host.agents.dialect import Unable, renamed
from hookfold.host.base.tool_event import tool_arguments, tool_event
from hookfold.host.base.values import Json

_PATH = {"path": "file_path"}
#: By the CLI's name for a tool: its common name, and those of its arguments that have other names.
_TOOLS = {
    "bash": ("Bash", {}),
    "write_bash": ("Bash", {"input": "command"}),
    "view": ("Read", _PATH),
    "create": ("Write", _PATH | {"file_text": "content"}),
    "edit": ("Edit", _PATH | {"old_str": "old_string", "new_str": "new_string"}),
    "grep": ("Grep", {}),
    "rg": ("Grep", {}),
    "glob": ("Glob", {}),
    "web_fetch": ("WebFetch", {}),
    "web_search": ("WebSearch", {}),
}
#: Some models get one tool for all files, whose `command` says what it does.
_ONE_EDITOR = "str_replace_editor"


def arguments_in(given: Any) -> Json:
    """Return a call's arguments as a map. They may come as JSON in a string, and a patch as plain text."""
    if isinstance(given, str):
        with contextlib.suppress(ValueError):
            given = json.loads(given)
    return given if isinstance(given, dict) else {"input": given}


def _translation(tool: str, arguments: Json) -> tuple[str, dict[str, str]]:
    if tool == _ONE_EDITOR:
        tool = arguments["command"] if arguments.get("command") in ("view", "create") else "edit"
    return _TOOLS.get(tool, (tool, {}))


def common_calls(tool: str, arguments: Json, cwd: str, **identity: Any) -> list[Json]:
    """Return the calls to judge, each with an absolute path. A patch is one for each file."""
    if tool == "apply_patch" and (files := patches.calls_in(str(arguments.get("input")), cwd)):
        return [tool_event(*call, **identity) for call in files]
    name, fields = _translation(tool, arguments)
    arguments = renamed(arguments, fields)
    if "path" in fields and isinstance(arguments.get("file_path"), str):
        arguments["file_path"] = posixpath.normpath(posixpath.join(cwd, arguments["file_path"]))
    if name == "Edit":
        arguments = {"old_string": "", "new_string": ""} | arguments
    return [tool_event(mcp_names(tool, ())[0] if "-" in tool else name, arguments, **identity)]


def mcp_names(tool: str, servers: Iterable[str]) -> list[str]:
    """Return what `SERVER-TOOL` may be as `mcp__SERVER__TOOL`. With no server known, its name has no hyphen."""
    fitting = [server for server in servers if tool.startswith(re.sub(r"[^\w-]", "-", server) + "-")]
    return [f"mcp__{server}__{tool[len(server) + 1 :]}" for server in sorted({*fitting}) or [tool.partition("-")[0]]]


def arguments_to_run(tool: str, given: Json, cwd: str, judged: list[Json]) -> Json:
    """Return the arguments with which the tool does just what was judged. Raise `Unable` if there are none."""
    found = [tool_arguments(call) for call in common_calls(tool, given, cwd)]
    wanted = [tool_arguments(call) for call in judged]
    if tool == "apply_patch" and judged[0]["tool"] != tool:
        return given if wanted == found else {"input": patches.rewritten(given["input"], cwd, wanted)}
    if wanted.count(wanted[0]) < len(wanted):
        raise Unable("this tool's name fits several MCP servers, and hooks changed the call under only some of them")
    fields = _translation(tool, given)[1]
    if wanted[0] == found[0] and given.keys().isdisjoint(fields.values()):
        return given
    if tool == _ONE_EDITOR and wanted[0].get("command") != given.get("command"):
        raise Unable("a hook changed what this call does to its file, which Copilot CLI cannot apply")
    return renamed(wanted[0], {common: own for own, common in fields.items()})


def key_of(tool: str, arguments: Json) -> str:
    """Return what pairs a call with its result, since Copilot CLI gives hooks no id."""
    return json.dumps([tool, arguments.get("command") if tool == "bash" else arguments], sort_keys=True)
