"""The folders that a hook is told of. All have their symlinks resolved, so that they can be compared as text."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hookfold.host.base.arguments import expect, expect_path
from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.plainly import mended_text


def as_text(path: Path | str) -> str:
    """Each byte that is not UTF-8 becomes U+FFFD, so that a hook can put the path in an event or a result."""
    return mended_text(str(path))


def from_text(path: str, folders: Iterable[Path]) -> str:
    """Undoes `as_text`, for a path that begins with one of the folders."""
    for folder in folders:
        if f"{path}/".startswith(f"{(text := as_text(folder))}/"):
            return f"{folder}{path.removeprefix(text)}"
    return path


def agents_folder(root: Path, given: Any) -> str:
    """It need not exist: an agent can delete the folder that it is in."""
    expect("cwd", given, str | os.PathLike, "a path")
    expect_path("cwd", given, InvalidEvent)
    return os.path.realpath(Path(root, given))


def home_folder() -> Path:
    """A user who has none gets `/`, as at a login."""
    home = os.path.expanduser("~")
    return Path(os.path.realpath(home) if os.path.isabs(home) else "/")
