"""Performs `api.hookfold.links`, which tells a shipped guard the other names that links give to paths.

A guard cannot see the disk, and a link may have been made by the call before, so nothing is kept between calls. Every
step on the way from a path to its end counts as a name of it, which is why `os.path.realpath` will not do.
"""

import contextlib
import glob
import itertools
import os
import stat
from collections.abc import Iterator
from typing import Any

from hookfold.host.base.folders import as_text

#: The most links that Linux follows in one path.
_MAX_LINKS = 40
_MAX_PATH = 4_096
#: The most matches of one glob, or entries beneath one listed folder, that are looked at.
_MAX_ENTRIES = 1_000


def resolve(e: dict[str, Any]) -> dict[str, Any]:
    """Return the other names of the paths in a call. This blocks, so it runs in a thread.

    `listed` maps each path to whether the targets of the links inside it count too. Each of `changes` is a path,
    whether a link at its end is followed, and its target if the change makes it a link. For each change the answer has
    its other names, and whether it makes, replaces or removes a link, and so changes what all beneath it means.
    Those of the paths in `sought` that exist are given as `present`.
    """
    disk = _Disk()
    listed = {path: names for path, looks_inside in e["listed"].items() if (names := disk.listed(path, looks_inside))}
    present = [path for path in e.get("sought") or () if _status(path)]
    return {"listed": listed, "changes": [disk.changed(*change) for change in e["changes"]], "present": present}


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (OSError, ValueError):
        return None


def _matches(path: str) -> list[str]:
    """Return a path and, if it is a glob, what it matches now. `**` is not searched."""
    if "\0" in path or len(path) > _MAX_PATH:
        return []
    if not glob.has_magic(path) or "**" in path:
        return [path]
    return [path, *itertools.islice(glob.iglob(path), _MAX_ENTRIES)]


def _beneath(folder: str) -> Iterator[os.DirEntry[str]]:
    """Yield what lies in a folder, the nearest first, without following links."""
    folders = [folder]
    for current in folders:
        with contextlib.suppress(OSError), os.scandir(current) as entries:
            for entry in entries:
                yield entry
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)


def _pointed_to(file: str, prefix: str = "") -> str | None:
    """Return the folder that one of git's pointer files names, or None if there is no such file."""
    if not os.path.isfile(file):
        return None
    with contextlib.suppress(OSError, ValueError), open(file, "rb") as opened:
        line = os.fsdecode(opened.readline(_MAX_PATH)).rstrip("\r\n")
        if line and line.startswith(prefix):
            return os.path.realpath(os.path.join(os.path.dirname(file), line.removeprefix(prefix)))
    return None


def _git_folders(project: str) -> list[str]:
    """Return where git keeps what `.git` would hold, for a worktree, a submodule or a folder within a repository.

    A `.git` that is a file is among them, since a change to it moves all the rest.
    """
    folder = project
    while not os.path.lexists(marker := f"{folder}/.git"):
        if not folder:
            return []
        folder = folder.rpartition("/")[0]
    if (own := _pointed_to(marker, "gitdir: ")) is None:
        return [] if folder == project else [marker]
    return [marker, own, *filter(None, [_pointed_to(f"{own}/commondir")])]


class _Disk:
    """The links on disk, and those that the changes so far would make. `resolve` makes one for each call."""

    def __init__(self) -> None:
        #: The target of each path that has been looked at, or "" if it is no link.
        self._targets: dict[str, str] = {}
        #: The folders that are known to have no link in their paths.
        self._plain: set[str] = set()
        self._folders: set[str] = set()
        self._git: dict[str, list[str]] = {}
        #: Where the listed paths really lead. A hard link's other names are looked for there.
        self._ends: list[str] = []

    def _target(self, path: str) -> str:
        if path not in self._targets:
            self._targets[path] = ""
            # Most listed paths do not exist, and `access` finds that out without the cost of an exception.
            if os.access(path, os.F_OK, follow_symlinks=False) and (status := _status(path)):
                if stat.S_ISDIR(status.st_mode):
                    self._folders.add(path)
                elif stat.S_ISLNK(status.st_mode):
                    with contextlib.suppress(OSError):
                        self._targets[path] = os.readlink(path)
        return self._targets[path]

    def _steps(self, path: str, follows: bool = True) -> list[str]:
        """Return the path as each link in it is replaced by its target. The last is where it really leads."""
        folder, _, last = path.rpartition("/")
        if folder in self._plain and last not in ("", ".", "..") and not (follows and self._target(path)):
            return [path]
        steps: list[str] = []
        reached = ""
        ahead = path.split("/")[::-1]
        while ahead and len(steps) < _MAX_LINKS:
            name = ahead.pop()
            if name == "..":
                reached = reached.rpartition("/")[0]
            elif name not in ("", "."):
                self._plain.add(reached)
                here = f"{reached}/{name}"
                if (ahead or follows) and (target := self._target(here)):
                    steps.append("" if ".." in ahead else os.path.normpath("/".join([here, *ahead[::-1]])))
                    ahead += target.split("/")[::-1]
                    reached = "" if target.startswith("/") else reached
                else:
                    reached = here
        return [*filter(None, steps), "/".join([reached, *ahead[::-1]]) or "/"]

    def _places(self, path: str) -> list[str]:
        """Return what a listed path matches, and the same in the real git folder if it lies in `.git`."""
        places = _matches(path)
        project, marker, rest = path.partition("/.git/")
        if marker and "**" not in project:
            if project not in self._git:
                self._git[project] = _git_folders(project)
            for folder in self._git[project]:
                places += [folder] if os.path.isfile(folder) else _matches(f"{folder}/{rest}")
        return places

    def listed(self, path: str, looks_inside: bool) -> list[str]:
        """Return the other names of a listed path."""
        names = []
        for place in self._places(path):
            steps = self._steps(place)
            names += steps
            self._ends.append(steps[-1])
            if looks_inside and steps[-1] in self._folders:
                for entry in itertools.islice(_beneath(steps[-1]), _MAX_ENTRIES):
                    if entry.is_symlink():
                        names += self._steps(entry.path)[1:]
                        self._ends.append(self._steps(entry.path)[-1])
        if names == [path]:
            return []
        return [as_text(name) for name in dict.fromkeys(names) if name != path]

    def _hard_links(self, status: os.stat_result) -> Iterator[str]:
        """Yield the names that a file has among the listed paths, or beneath them."""
        for end in self._ends:
            for file in (end, *(entry.path for entry in itertools.islice(_beneath(end), _MAX_ENTRIES))):
                if (other := _status(file)) and os.path.samestat(status, other):
                    yield file

    def changed(self, path: str, follows: bool, target: str) -> tuple[list[str], bool]:
        """Return the other names of a changed path, and whether the change makes, replaces or removes a link there."""
        names = []
        moves_link = False
        for place in _matches(path):
            steps = self._steps(place, follows)
            end = steps[-1]
            if steps != [place] and not os.path.isfile(os.path.dirname(end)):  # nothing can lie in a file
                names += steps
            status = _status(end)
            if follows and status and stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                names += self._hard_links(status)
            if target and "\0" not in target and not (status and stat.S_ISDIR(status.st_mode)):
                self._targets[end] = target
                self._plain.clear()
            moves_link = moves_link or (not follows and bool(self._target(end)))
        return [as_text(name) for name in dict.fromkeys(names) if name != path], moves_link
