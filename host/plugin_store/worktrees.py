"""Finds the repository that a folder belongs to, by reading git's files. No git command runs."""

import os
import re
from pathlib import Path

_MAX_BYTES = 1 << 20


def git_root(folder: Path) -> Path:
    """Return the git root above the folder, or else the folder."""
    folder = Path(os.path.realpath(folder))
    return next((above for above in (folder, *folder.parents) if os.path.lexists(above / ".git")), folder)


def main_checkout(root: Path) -> Path:
    """Return the folder that stands for all worktrees of this one's repository. For most folders that is `root`.

    Any download can hold a `.git` file that points at a trusted repository, so the repository must point back.
    """
    try:
        own = _path_in(root / ".git", "gitdir: ")
        common = _path_in(own / "commondir")
        if _path_in(own / "gitdir") != root / ".git" or own.parent != common / "worktrees":
            return root
        if common.name == ".git":
            return common.parent
        submodule = re.search(r"^\s*worktree\s*=\s*(.*\S)", _text_of(common / "config"), re.MULTILINE)
    except (OSError, ValueError):
        return root
    return Path(os.path.realpath(common / submodule[1])) if submodule else common


def _path_in(file: Path, prefix: str = "") -> Path:
    return Path(os.path.realpath(file.parent / _text_of(file).removeprefix(prefix).rstrip("\r\n")))


def _text_of(file: Path) -> str:
    if not file.is_file():  # reading a pipe would wait for ever
        raise FileNotFoundError(file)
    with file.open("rb") as opened:
        return os.fsdecode(opened.read(_MAX_BYTES))
