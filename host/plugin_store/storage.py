"""Writes a file whole or not at all, and keeps versioned records."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from hookfold.host.base.absence import is_absent, why_unreadable
from hookfold.host.base.errors import ConfigError
from hookfold.host.config.data_folder import connections_folder, data_folder

T = TypeVar("T")

#: The version of the records of installs and of trust.
FORMAT = 1


class _Versioned(msgspec.Struct):
    format: int


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Hold the lock that orders all edits of the user's file and of trust.

    Never hold it across a question or a download.

    It is a bare `flock`, since the kernel drops that when its process dies, and a library would add nothing.
    """
    data_folder().mkdir(parents=True, exist_ok=True)
    with (data_folder() / "edit.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def replace_file(path: Path, data: bytes, *, is_public: bool = False) -> None:
    """Replace a file whole or not at all. A link is followed, and the mode and the owner are kept.

    A new file is private. With `is_public`, all may read it and the folders that are made for it, whatever the umask.

    The standard library has no atomic write, and this one must also sync each folder that it makes.
    """
    path = Path(os.path.realpath(path))
    made = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_public:
        for folder in made:
            folder.chmod(0o755)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        if is_public:
            os.chmod(draft, 0o644)
        with contextlib.suppress(OSError):  # It is new, or this user may not give a file away.
            os.chown(draft, path.stat().st_uid, path.stat().st_gid)
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    for entry in (path, *made):
        sync(entry.parent)


def sync(path: Path) -> None:
    """Put a file's bytes, or the names in a folder, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(folder: Path) -> None:
    """Put a new folder on the disk. Do this before any file names it, or a power cut may leave it empty."""
    for parent, _, names in os.walk(folder):
        for file in (Path(parent, name) for name in names):
            if not file.is_symlink():
                sync(file)
        sync(Path(parent))
    for above in folder.parents:
        if above.is_relative_to(data_folder().parent):
            sync(above)


def has_connected_cli() -> bool:
    """Return whether there is a record of this user's `install`, or a note that the system's has connected them."""
    return any(connections_folder().glob("*.json"))


def write_record(path: Path, record: msgspec.Struct, *, is_public: bool = False) -> None:
    replace_file(path, msgspec.json.encode({"format": FORMAT, **msgspec.to_builtins(record)}), is_public=is_public)


def read_record(path: Path, kind: type[T]) -> T | None:
    """Return the record at `path`, or None if it is surely absent. Raise ConfigError if it cannot be read."""
    try:
        data = path.read_bytes()
        if (found := msgspec.json.decode(data, type=_Versioned).format) != FORMAT:
            raise ConfigError(f"{path}: it has format {found}, and this hookfold reads format {FORMAT}")
        return msgspec.json.decode(data, type=kind)
    except OSError as error:
        if is_absent(path):
            return None
        raise ConfigError(f"{path}: {why_unreadable(path, error)}") from None
    except msgspec.DecodeError as error:
        raise ConfigError(f"{path}: it is damaged: {error}") from None


def from_home(path: Path) -> str:
    """Return a path as the user's file has it: from `~` if it can, so that the file also serves in another home."""
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)
