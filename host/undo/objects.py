"""The contents of files, as loose objects in a git directory of our own.

Git is given no configuration but ours, and no filter, hook or attribute applies. Objects are never packed, so that to
delete one is to delete a file, and a store that is cut short at any moment is still sound.
"""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from hookfold.host.undo.versions import UndoError

EMPTY_FILE = b"e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
_SECONDS = 300
_PIECE = 1 << 20
_ESCAPED = re.compile(rb'[\x00-\x1f"\\]')

#: Writes the object with this id to a file.
CopyObject = Callable[[bytes, IO[bytes]], None]


def _environment(**more: str) -> dict[str, str]:
    """Return all that git gets. With no HOME, it finds none of the user's files."""
    fixed = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
    return {"PATH": os.environ.get("PATH", os.defpath), **fixed, **more}


def run_git(
    arguments: Sequence[str | bytes], cwd: bytes, stdin: bytes = b"", **variables: str
) -> "subprocess.CompletedProcess[bytes]":
    try:
        return subprocess.run(
            ["git", *arguments],
            input=stdin,
            capture_output=True,
            cwd=cwd,
            env=_environment(**variables),
            timeout=_SECONDS,
        )
    except FileNotFoundError as error:
        raise UndoError("git is not on the path" if error.filename == "git" else str(error)) from None
    except subprocess.TimeoutExpired:
        raise UndoError(f"git gave no answer in {_SECONDS} s") from None


def _failure(stderr: bytes) -> UndoError:
    return UndoError(f"git failed: {' '.join(stderr.decode(errors='replace').split())[:300]}")


class Objects:
    """One store's git directory. Its `UndoStore` makes it, and it keeps no state."""

    def __init__(self, folder: Path, root: bytes) -> None:
        self._folder = folder
        self._root = root

    def create(self) -> None:
        """Make the least that git takes for a repository. `git init` would copy a template, with its hooks."""
        if not (self._folder / "HEAD").is_file() or not (self._folder / "HEAD").stat().st_size:
            for name in ("objects", "refs"):
                (self._folder / name).mkdir(parents=True, exist_ok=True)
            (self._folder / "HEAD").write_text("ref: refs/heads/main\n")

    def _git(self, arguments: Sequence[str | bytes], stdin: bytes) -> "subprocess.CompletedProcess[bytes]":
        return run_git(arguments, self._root, stdin, GIT_DIR=str(self._folder), GIT_WORK_TREE=".")

    def write(self, paths: Sequence[bytes], *, syncs: bool = False) -> dict[bytes, bytes]:
        """Keep these files as they are now, and return their ids. One that has gone or cannot be read is left out."""
        options = ["-c", "core.bigFileThreshold=1000g", *(["-c", "core.fsync=loose-object"] if syncs else [])]
        ids: dict[bytes, bytes] = {}
        failed = None
        while paths:
            quoted = (_ESCAPED.sub(lambda found: b"\\%03o" % found[0][0], path) for path in paths)
            lines = b"".join(b'"./%s"\n' % path for path in quoted)
            done = self._git([*options, "hash-object", "-w", "--no-filters", "--stdin-paths"], lines)
            written = done.stdout.split()
            ids.update(zip(paths, written, strict=False))
            paths = paths[len(written) :]
            if paths and not self._is_readable(paths[0]):
                paths = paths[1:]
            elif paths and paths[0] == failed:
                raise _failure(done.stderr)
            elif paths:  # It may have changed as it was read, so it is tried once more.
                failed = paths[0]
        return ids

    def _is_readable(self, path: bytes) -> bool:
        whole = os.path.join(self._root, path)
        return os.path.isfile(whole) and os.access(whole, os.R_OK)

    def ignored(self, paths: Sequence[bytes]) -> set[bytes]:
        """Return those of these paths that the project's `.gitignore` files leave out."""
        if not paths:
            return set()
        options = [b"-c", b"core.excludesFile=.git/info/exclude", b"check-ignore", b"--no-index", b"--stdin", b"-z"]
        done = self._git(options, b"".join(b"./%s\0" % path for path in paths))
        if done.returncode not in (0, 1):
            raise _failure(done.stderr)
        return {path[2:] for path in done.stdout.split(b"\0") if path}

    @contextlib.contextmanager
    def reading(self) -> Iterator[CopyObject]:
        """Yield a function that copies objects out. It raises UndoError for one that is missing or damaged."""
        with contextlib.ExitStack() as stack:
            readers: list[subprocess.Popen[bytes]] = []

            def copy(object_id: bytes, file: IO[bytes]) -> None:
                if not readers:
                    if not shutil.which("git"):
                        raise UndoError("git is not on the path")
                    argv = ["git", f"--git-dir={self._folder}", "cat-file", "--batch"]
                    pipes = subprocess.PIPE
                    started = subprocess.Popen(
                        argv, stdin=pipes, stdout=pipes, stderr=subprocess.DEVNULL, env=_environment()
                    )
                    readers.append(stack.enter_context(started))
                try:
                    _copy(readers[0], object_id, file)
                except BaseException:  # The rest of that object would be taken for the next.
                    readers.pop().kill()
                    raise

            yield copy

    def sizes(self) -> dict[bytes, int]:
        """Return the room that each object takes on the disk, by its id. What git has left half written is deleted."""
        sizes = {}
        for file in (self._folder / "objects").glob("??/*"):
            if file.name.startswith("tmp_"):
                file.unlink()
            else:
                sizes[os.fsencode(file.parent.name + file.name)] = file.stat().st_blocks * 512
        return sizes

    def delete(self, object_id: bytes) -> None:
        name = object_id.decode()
        (self._folder / "objects" / name[:2] / name[2:]).unlink(missing_ok=True)


def _copy(reader: "subprocess.Popen[bytes]", object_id: bytes, file: IO[bytes]) -> None:
    assert reader.stdin is not None and reader.stdout is not None
    reader.stdin.write(object_id + b"\n")
    reader.stdin.flush()
    header = reader.stdout.readline().split()
    left = int(header[2]) if header[1:2] == [b"blob"] else -1
    while left > 0 and (piece := reader.stdout.read(min(left, _PIECE))):
        file.write(piece)
        left -= len(piece)
    if left or reader.stdout.read(1) != b"\n":
        raise UndoError("its copy in the store is missing or damaged")
