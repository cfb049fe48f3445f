"""Translates pi's tool calls into the common names and arguments, and back."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from hookfold.host.agents.dialect import Unable, renamed
from hookfold.host.base.tool_event import tool_arguments, tool_event
from hookfold.host.base.values import Json

_FILE_TOOLS = {"read": "Read", "write": "Write", "edit": "Edit"}
_FOLDER_TOOLS = {"grep": "Grep", "find": "Glob", "ls": "LS"}
_TOOLS = {"bash": "Bash", "powershell": "Bash", **_FILE_TOOLS, **_FOLDER_TOOLS}
_EDIT_FIELDS = {"oldText": "old_string", "newText": "new_string"}
_OTHER_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")


def _absolute(path: str, cwd: str, home: str) -> str:
    if path == "~" or path.startswith("~/"):
        path = home + path[1:]
    elif path.startswith("file://"):
        path = unquote(urlsplit(path.replace("\\", "/")).path)
    return posixpath.normpath(posixpath.join(cwd, path))


def _spellings(path: str) -> Iterator[str]:
    """Yield the names that pi tries for a file, in its order. They are those that macOS gives to screenshots."""
    for one in (path, _OTHER_SPACES.sub(" ", path)):
        decomposed = unicodedata.normalize("NFD", one)
        yield from (one, re.sub(r"(?i) (AM|PM)\.", "\u202f\\1.", one), decomposed)
        yield from (one.replace("'", "\u2019"), decomposed.replace("'", "\u2019"))


def _file_for(tool: str, path: str, cwd: str, home: str) -> str:
    """Return the file that a tool would open. The tool is then given this path, so that it cannot differ."""
    file = _absolute(path, cwd, home)
    return file if tool == "write" else next(filter(os.path.lexists, _spellings(file)), file)


def common_calls(tool: str, given: Json, cwd: str, home: str, call_id: str) -> list[Json]:
    """Return the calls to judge, each with an absolute path. An edit is one for each text that it replaces."""
    arguments = dict(given)
    if tool in _FILE_TOOLS | _FOLDER_TOOLS and isinstance(given.get("path"), str):
        arguments["path"] = _file_for(tool, given["path"], cwd, home)
    if tool in _FILE_TOOLS:
        arguments = renamed(arguments, {"path": "file_path"})
    calls = [arguments]
    if tool == "edit" and isinstance(edits := arguments.pop("edits", None), list) and edits:
        calls = [arguments | {common: edit[own] for own, common in _EDIT_FIELDS.items()} for edit in edits]
    return [tool_event(_TOOLS.get(tool, tool), one, tool_use_id=call_id) for one in calls]


def arguments_to_run(tool: str, judged: list[Json]) -> Json:
    """Return the arguments with which the tool does just what was judged. Raise `Unable` if there are none."""
    wanted = [tool_arguments(call) for call in judged]
    if tool == "edit":
        edits = [{own: one.pop(common, "") for own, common in _EDIT_FIELDS.items()} for one in wanted]
        wanted = [one | {"edits": edits} for one in wanted]
    if wanted.count(wanted[0]) < len(wanted):
        raise Unable("hooks changed the parts of this call in ways that do not fit together")
    return renamed(wanted[0], {"file_path": "path"}) if tool in _FILE_TOOLS else wanted[0]
