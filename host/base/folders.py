"""The folders that a hook is told of. All have their symlinks resolved, so that they can be compared as text."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hookfold.host.base.arguments import expect, expect_path
from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.plainly import mended_text


def as_text(path: Path | str) -> str:
    """Return a path as text that a hook can put in an event or a result. Each byte that is not UTF-8 becomes U+FFFD."""
    return mended_text(str(path))


def from_text(path: str, folders: Iterable[Path]) -> str:
    """Undo `as_text` for a path that begins with one of these folders. Any other path is returned as it is."""
    for folder in folders:
        text = as_text(folder)
        if f"{path}/".startswith(f"{text}/"):
            return f"{folder}{path.removeprefix(text)}"
    return path


def agents_folder(root: Path, given: Any) -> str:
    """Return the folder that the agent says it is in. It need not exist, since an agent can delete it."""
    expect("cwd", given, str | os.PathLike, "a path")
    expect_path("cwd", given, InvalidEvent)
    return os.path.realpath(Path(root, given))


def home_folder() -> Path:
    """Return the user's home folder. A user who has none gets `/`, as at a login."""
    home = os.path.expanduser("~")
    return Path(os.path.realpath(home) if os.path.isabs(home) else "/")
