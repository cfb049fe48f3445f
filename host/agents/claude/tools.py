"""Claude Code's other tools, in the terms of `Bash`, `Read`, `Write` and `Edit`, for which guards are written.

A tool that is one of those under another name gets an alias, with the fields filled in that such a guard reads. A tool
that only includes such an act keeps its name, and the act is judged beside it as an implied call, which can be refused
but not rewritten.
"""

import posixpath
import shlex
from collections.abc import Iterator

from hookfold.host.base.values import Json

TOOL_ALIASES: dict[str, Json] = {
    "Monitor": {"as": "Bash"},
    "PowerShell": {"as": "Bash"},
    "NotebookEdit": {"as": "Edit", "fields": {"notebook_path": "file_path", "new_source": "new_string"}},
}

#: What `ExitWorktree` does with `discard_changes`, but for deleting the branch, whose name the call does not give.
_DISCARD_WORKTREE = "git reset --hard && git clean -fd && git worktree remove --force ."
#: For each tool that sends local files away, the arguments that name them. `a.b` is the `b` of each item of `a`.
_UPLOADED = {
    "Artifact": ("file_path", "file_paths", "writes.file_path"),
    "ArtifactData": ("file_path", "writes.file_path"),
    "DesignSync": ("files.localPath",),
    "Projects": ("local_path",),
    "PublishPlugin": ("path",),
    "SavePlugin": ("path",),
    "SendFile": ("files",),
    "SendUserFile": ("files",),
}


def filled_in(e: Json) -> Json:
    """Return the fields that a guard for the tool's alias reads, and that this call lacks."""
    if e["tool"] == "Monitor" and not e.get("command"):
        return {"command": shlex.join(["websocat", *_strings(e.get("ws"), "url")])}
    if e["tool"] == "NotebookEdit" and "old_string" not in e:
        return {"old_string": ""}
    return {}


def implied_calls(e: Json, cwd: str) -> list[tuple[str, Json]]:
    """Return the name and the arguments of each call of a usual tool that this call amounts to."""
    if e["tool"] == "ExitWorktree" and e.get("action") == "remove" and e.get("discard_changes"):
        return [("Bash", {"command": _DISCARD_WORKTREE})]
    if e["tool"] not in _UPLOADED:
        return []
    read = [path for argument in _UPLOADED[e["tool"]] for path in _strings(e, *argument.split("."))]
    if e["tool"] == "Artifact":
        read += _artifact_files(e)
    calls: list[tuple[str, Json]] = [("Read", {"file_path": _absolute(path, cwd)}) for path in dict.fromkeys(read)]
    return calls + [("Write", {"file_path": _absolute(path, cwd), "content": ""}) for path in _downloads(e)]


def _artifact_files(e: Json) -> list[str]:
    """Return the sources of an artifact's further files: a list of them, or a map from where each is published."""
    files = e.get("files")
    if isinstance(files, dict):
        items = list(files.values())
        names = [*_strings(items), *_strings(items, "from")]
    else:
        names = [*_strings(files), *_strings(files, "path")]
    root = next(_strings(e, "root"), "")
    return [posixpath.join(root, name) for name in names]


def _downloads(e: Json) -> list[str]:
    """Return the files that a call saves under `out_dir`, or that folder if the call does not name them."""
    names = [*_strings(e, "path"), *_strings(e, "paths"), *_strings(e, "asset_id")] or [""]
    return [f"{folder}/{name}" for folder in _strings(e, "out_dir") for name in names]


def _strings(value: object, *keys: str) -> Iterator[str]:
    """Yield the strings that these keys lead to, through any lists on the way. The model may have given any shape."""
    if isinstance(value, list):
        for item in value:
            yield from _strings(item, *keys)
    elif keys and isinstance(value, dict):
        yield from _strings(value.get(keys[0]), *keys[1:])
    elif not keys and isinstance(value, str) and value:
        yield value


def _absolute(path: str, cwd: str) -> str:
    return posixpath.normpath(posixpath.join(cwd, posixpath.expanduser(path)))
