"""A plugin's `sha256`: the hash of what `sha256sum` prints for every file in its folder, sorted by path."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from hookfold.host.base.errors import LoadError

MAX_FILES = 10_000
MAX_MB = 64


def fingerprint(path: Path, already_read: Mapping[str, str] = {}) -> str:
    """Return the `sha256` of the plugin at `path`. Raise LoadError if it is too large or cannot be read whole.

    `already_read` has the hashes of files as they were analysed. Those are used, so none can be swapped in between.
    """
    hashes = dict(already_read)
    room = MAX_MB << 20
    try:
        for count, (name, file) in enumerate(entries(path), 1):
            if file.is_file():
                room -= file.stat().st_size
            if count > MAX_FILES or room < 0:
                raise LoadError(f"it is over the limit of {MAX_FILES:,} files or {MAX_MB} MB for a pinned plugin")
            if name not in hashes and (file.is_symlink() or not file.is_dir()):
                hashes[name] = _hash(file)
    except OSError as error:
        raise LoadError(f"{error.filename} cannot be read: {error.strerror}") from None
    lines = [b"%s  %s\n" % (hashes[name].encode(), _escaped(name)) for name in sorted(hashes, key=os.fsencode)]
    return hashlib.sha256(b"".join(lines)).hexdigest()


def entries(path: Path) -> Iterator[tuple[str, Path]]:
    """Yield the relative name and the path of all that is in a folder, or of the one file. No link is followed."""
    if not path.is_dir():
        yield path.name, path
        return
    folders = [path]
    while folders:
        with os.scandir(folders.pop()) as found:
            for entry in found:
                yield Path(entry).relative_to(path).as_posix(), Path(entry)
                if entry.is_dir(follow_symlinks=False):
                    folders.append(Path(entry))


def _hash(file: Path) -> str:
    """Return a file's hash. Anything else, such as a link to a folder, counts by where it leads."""
    if not file.is_file():
        return "-" + hashlib.sha256(os.fsencode(os.readlink(file)) if file.is_symlink() else b"").hexdigest()
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _escaped(name: str) -> bytes:
    """Return a name with backslashes and newlines escaped, so that it cannot pass for two lines."""
    return os.fsencode(name).replace(b"\\", b"\\\\").replace(b"\n", b"\\n")
