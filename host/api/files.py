"""Performs `api.fs` calls, so that a symlink cannot lead one out of its grant.

A path is resolved, and then judged against the grant. It is then opened a part at a time, each relative to the folder
before and without following any symlink. So a link that is swapped in after the check fails the call.
"""

import contextlib
import itertools
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hookfold.host.api.grants import Grants
from hookfold.host.base.api_errors import ApiFailure, Hindered, is_shortage
from hookfold.host.pool.loaded import LoadedPlugin

_FOLDER_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_MAX_ENTRIES = 100_000
#: Room for what encoding adds around a file's contents.
_RESULT_OVERHEAD = 64


def perform(grants: Grants, plugin: LoadedPlugin, verb: str, e: dict[str, Any]) -> object:
    """Check and perform the call `fs.<verb>`, and return its value. This blocks, so it runs in a thread."""
    writing = verb in ("write", "append")
    path = grants.path(plugin, e["path"], writing=writing)
    name = path.name or "."
    try:
        with _opened_folder(path.parent, create=writing) as folder:
            match verb:
                case "read":
                    return _as_asked(_read(folder, name, plugin.limits.value_bytes - _RESULT_OVERHEAD), name, e)
                case "write":
                    _write(folder, name, e["text"].encode())
                case "append":
                    with _regular_file(folder, name, os.O_WRONLY | os.O_APPEND | os.O_CREAT, "ab") as file:
                        grants.refuse_hard_link(path, os.fstat(file.fileno()))  # it may have been linked since
                        file.write(e["text"].encode())
                case "list":
                    return _list(folder, name)
                case _:  # stat or exists
                    status = os.stat(name, dir_fd=folder, follow_symlinks=False)
                    return True if verb == "exists" else _describe(path, status)
    except OSError as error:
        if verb == "exists" and isinstance(error, FileNotFoundError | NotADirectoryError):
            return False
        kind = Hindered if is_shortage(error) else type(error)
        raise kind(f"{error.strerror}: {e['path']!r}") from None
    return None


@contextlib.contextmanager
def _opened_folder(path: Path, *, create: bool) -> Iterator[int]:
    """Yield a descriptor of the folder at a resolved path. With `create`, make any part that is missing."""
    current = os.open("/", _FOLDER_FLAGS)
    try:
        for part in path.parts[1:]:
            if create and not os.access(part, os.F_OK, dir_fd=current):
                with contextlib.suppress(FileExistsError):
                    os.mkdir(part, dir_fd=current)
            parent, current = current, os.open(part, _FOLDER_FLAGS, dir_fd=current)
            os.close(parent)
        yield current
    finally:
        os.close(current)


@contextlib.contextmanager
def _regular_file(folder: int, name: str, flags: int, mode: str) -> Iterator[Any]:
    """Open a file within a folder, and refuse anything else. A FIFO or a device could block for ever."""
    with open(name, mode, opener=lambda name, _: os.open(name, flags | _FILE_FLAGS, 0o666, dir_fd=folder)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise ApiFailure(f"{name!r} is not a regular file")
        yield file


def _read(folder: int, name: str, max_bytes: int) -> bytes:
    with _regular_file(folder, name, os.O_RDONLY, "rb") as file:
        if os.fstat(file.fileno()).st_size <= max_bytes:
            data: bytes = file.read(max_bytes + 1)
            if len(data) <= max_bytes:  # it may have grown since
                return data
    raise ApiFailure(f"{name!r} is over the limit value_mb")


def _as_asked(data: bytes, name: str, e: dict[str, Any]) -> str | bytes:
    """Return a file's contents as bytes or as text, as the call's `binary` and `errors` ask."""
    if e.get("binary"):
        if e.get("errors"):
            raise ApiFailure("`errors` is for text, so leave it out with binary=True")
        return data
    try:
        return data.decode(errors=e.get("errors") or "strict")
    except UnicodeError as error:
        raise ApiFailure(f'{name!r} is not UTF-8 text: {error}; pass errors="replace" or binary=True') from None


def _write(folder: int, name: str, data: bytes) -> None:
    """Replace a file whole, so that a reader sees the old one or the new one. The file keeps its mode.

    This is done by hand because no library's atomic write works relative to a folder's descriptor.
    """
    temporary = f".hookfold-{os.urandom(8).hex()}"
    try:
        with _regular_file(folder, temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, "wb") as file:
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(name, dir_fd=folder, follow_symlinks=False)
                if not stat.S_ISREG(status.st_mode):
                    raise ApiFailure(f"{name!r} is not a regular file")
                os.fchmod(file.fileno(), status.st_mode & 0o777)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary, dir_fd=folder)
        raise


def _list(folder: int, name: str) -> list[str]:
    opened = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    try:
        with os.scandir(opened) as entries:
            names = [entry.name for entry in itertools.islice(entries, _MAX_ENTRIES + 1)]
    finally:
        os.close(opened)
    if len(names) > _MAX_ENTRIES:
        raise ApiFailure(f"{name!r} is over the limit of {_MAX_ENTRIES:,} entries")
    return sorted(os.fsencode(entry).decode(errors="replace") for entry in names)


def _describe(path: Path, status: os.stat_result) -> dict[str, object]:
    kind = {stat.S_IFREG: "file", stat.S_IFDIR: "directory"}.get(stat.S_IFMT(status.st_mode), "other")
    return {"path": str(path), "kind": kind, "size": status.st_size, "mtime_ms": status.st_mtime * 1000}
