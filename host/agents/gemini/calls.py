"""Translates Gemini CLI's tool calls, and sees to it that a tool opens the very file that was judged.

Gemini CLI decodes a path, and looks for a relative one in several places. So a call is judged with an absolute path,
and is run with that path too. The exception is a name such as `feature.md`, which is in the plans folder in plan mode
and in the project otherwise. No hook is told the mode, so that call is judged once for each file, and is run as
it came. If only the plan is refused, the call runs with the project's path, which plan mode does not accept.
"""

import json
import posixpath
import re

from hookfold.host.agents.dialect import Unable
from hookfold.host.base.tool_event import tool_arguments, tool_event
from hookfold.host.base.values import Json

_TOOLS = {"run_shell_command": "Bash", "read_file": "Read", "write_file": "Write", "replace": "Edit"}
#: Paths that Gemini CLI would decode or search for, so that it might open another file than the one that was judged.
_ENCODED = r"%[\da-fA-F]{2}|\0"
_PATH_FIELDS = {"file_path": re.compile(f"{_ENCODED}|^(?!/)"), "dir_path": re.compile(f"{_ENCODED}|^@|^file:")}
#: What Claude Code turns into `_` in the name of an MCP server or tool.
_NOT_IN_MCP_NAME = re.compile(r"[^A-Za-z0-9_-]")


def calls_in(payload: Json) -> list[Json]:
    """Return the calls to judge: one, or the project's and then the plan's if either file could be written."""
    facts = payload.get("hookfold") or {}
    call = common_call(payload, payload["tool_input"], payload["cwd"])
    plans = facts.get("plans")
    if not plans or call["file_path"].startswith(f"{plans}/"):
        return [call]
    plan = common_call(payload, payload["tool_input"], plans)
    return [plan] if facts["is_plan"] else [call, plan]


def common_call(payload: Json, arguments: Json, folder: str) -> Json:
    """Return a call under its tool's common name, with a `file_path` that is made absolute from `folder`."""
    tool = _tool_name(payload)
    if tool in _TOOLS.values() and isinstance(arguments.get("file_path"), str):
        arguments = {**arguments, "file_path": posixpath.normpath(posixpath.join(folder, arguments["file_path"]))}
    return tool_event(tool, arguments)


def _tool_name(payload: Json) -> str:
    """Return the tool's common name. A subagent's own MCP server has no `mcp_context`, only `mcp_SERVER_TOOL`."""
    name: str = payload["tool_name"]
    mcp = payload.get("mcp_context") or {}
    if {"server_name", "tool_name"} <= mcp.keys():
        parts = [mcp["server_name"], mcp["tool_name"]]
    elif found := re.fullmatch(r"mcp_([^_]+)_(.+)", name):
        parts = list(found.groups())
    else:
        return _TOOLS.get(name, name)
    return _NOT_IN_MCP_NAME.sub("_", "__".join(["mcp", *parts]))


def key_of(payload: Json, arguments: Json) -> str:
    """Return the key of the call that runs with these arguments."""
    return key_of_call(common_call(payload, arguments, payload["cwd"]))


def key_of_call(call: Json) -> str:
    """Return what pairs a call with its result, since Gemini CLI gives calls no id.

    A file's new text is left out, because the user may edit it at the prompt.
    """
    fields = {"Bash": ("command", "dir_path"), "Write": ("file_path",), "Edit": ("file_path",)}.get(call["tool"])
    return json.dumps(
        [call["tool"], [call.get(field) for field in fields] if fields else tool_arguments(call)], sort_keys=True
    )


def arguments_to_run(payload: Json, judged: list[Json]) -> Json:
    """Return the arguments with which the tool does just what was judged. Raise `Unable` if there are none."""
    given, arguments = calls_in(payload), tool_arguments(judged[0])
    if judged[0]["tool"] not in _TOOLS.values():
        return arguments
    if judged[0]["tool"] == "Bash" and arguments.get("dir_path") != given[0].get("dir_path"):
        raise Unable("a hook changed dir_path, so the command was judged in the wrong folder; use `cd`")
    for field in _PATH_FIELDS.keys() & arguments.keys():
        if _PATH_FIELDS[field].search(str(arguments[field])):
            raise Unable(f"Gemini CLI would decode this {field}, so it cannot be judged; give a plain absolute path")
    if len(given) > 1 and [call.get("file_path") for call in judged] == [call["file_path"] for call in given]:
        as_typed = {"file_path": payload["tool_input"]["file_path"]}
        if arguments | as_typed == tool_arguments(judged[1]) | as_typed:
            return arguments | as_typed
    return arguments
