"""A file's state at one moment, and a change from one state to another."""

import os
import stat
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

#: Folders that a build or an install makes again. They are kept only if git tracks them.
REBUILT = frozenset(
    b"node_modules .venv __pycache__ .mypy_cache .pytest_cache .ruff_cache .tox .nox .gradle .next .nuxt .turbo".split()
)
#: Folders that usually are too. They are kept if they are small, and nobody is asked or told about them.
LIKELY_REBUILT = frozenset(b"build coverage DerivedData dist obj Pods target .terraform venv".split())
BUILT_FILES = (b".class", b".o", b".obj", b".pyc", b".swp", b".DS_Store")
#: The name under which a file is written while it is being put back.
DRAFT = b".hookfold-undo.tmp"


class UndoError(Exception):
    """Something cannot be kept or put back. The text names the cause."""


class Version(Struct, frozen=True, array_like=True, gc=False):
    """What is at a path. `mode` is `st_mode`, which also says whether that is a file, a folder or a link."""

    mode: int
    #: A file's git object id, or a link's target. For a file that was not kept: `?`, its size and its time.
    content: bytes = b""

    @classmethod
    def unkept(cls, mode: int, size: int, mtime_ns: int) -> "Version":
        return cls(mode, b"?%d %d" % (size, mtime_ns))

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_kept(self) -> bool:
        return not (stat.S_ISREG(self.mode) and self.content.startswith(b"?"))

    @property
    def object_id(self) -> bytes | None:
        return self.content if stat.S_ISREG(self.mode) and self.is_kept else None


class Change(Struct, frozen=True, array_like=True, gc=False):
    """None stands for nothing at that path."""

    path: bytes
    before: Version | None
    after: Version | None

    @property
    def kind(self) -> Literal["added", "changed", "deleted"]:
        return "added" if self.before is None else "deleted" if self.after is None else "changed"

    @property
    def is_of_folder(self) -> bool:
        return all(version.is_folder for version in (self.before, self.after) if version)


def without_contents(path: bytes, mode: int, size: int, mtime_ns: int) -> Version | None:
    """Return the version of what is at an absolute path, with a file as not yet kept. A pipe or a socket has none."""
    if stat.S_ISREG(mode):
        return Version.unkept(mode, size, mtime_ns)
    if stat.S_ISLNK(mode):
        try:
            return Version(mode, os.readlink(path))
        except OSError:  # It has just gone.
            return None
    return Version(mode) if stat.S_ISDIR(mode) else None


def folders_above(path: bytes) -> list[bytes]:
    """Return the folders that hold a path, from the inside out, without the root."""
    folders = []
    while path := path.rpartition(b"/")[0]:
        folders.append(path)
    return folders


def worth_showing(changes: Iterable[Change]) -> list[Change]:
    """Return changes in order, without those of folders that came or went with what they hold."""
    ordered = sorted(changes, key=lambda change: change.path)
    holders = {folder for change in ordered for folder in folders_above(change.path)}
    return [one for one in ordered if not (one.is_of_folder and one.kind != "changed" and one.path in holders)]
