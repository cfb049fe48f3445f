"""Reads a census across its rotated files, in memory that does not grow with it, and follows it as it is written."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import IO

import msgspec

from hookfold.host.census.records import VERSION, NotRun
from hookfold.host.census.writer import rotated

_BLOCK_BYTES = 1 << 20
_POLL_SECONDS = 0.05


class Row(msgspec.Struct, gc=False):
    """The fields that the tools use, of a record of any kind."""

    v: int
    time: datetime
    run: str
    seq: int
    kind: str
    msg: str
    dispatch: str | None = None
    plugin: str | None = None
    hook: str | None = None
    tier: str | None = None
    event: str | None = None
    outcome: str | None = None
    reason: str | None = None
    session: str | None = None
    tool: str | None = None
    tool_use_id: str | None = None
    refused: bool = False
    failed_open: bool = False
    core_ran: bool = False
    command: bool = False
    self_ms: float = 0.0
    total_ms: float = 0.0
    budget_ms: float = 0.0
    count: int = 0
    restarts: int = 0
    error: str | None = None
    parent: str | None = None
    hooks: tuple[str, ...] = ()
    not_run: tuple[NotRun, ...] = ()


def is_of_a_command(settle: Row) -> bool:
    """A census written by 0.1.0 has no field `command`, and says so only in `msg`."""
    return settle.command or (settle.tier in ("prepend", "core") and settle.msg.startswith("command hook "))


#: Called with the file's name, the line's number and what is wrong with it.
OnDamage = Callable[[str, int, str], None]

_decode = msgspec.json.Decoder(Row).decode


class Reader:
    """Holds the files open, so that a rotation meanwhile neither hides nor repeats a record."""

    def __init__(self, path: Path, on_damage: OnDamage) -> None:
        self._path, self._on_damage = path if path.is_fifo() else Path(os.path.realpath(path)), on_damage
        self._files = _open_all(self._path)
        self.exists = bool(self._files)
        #: Whether older records may have been rotated away.
        self.is_truncated = rotated(self._path)[0].exists()
        self.size = sum(os.fstat(file.fileno()).st_size for file in self._files)
        self.on_progress: Callable[[int], None] = lambda size: None
        self._partial = b""
        self._line_number = 0

    def close(self) -> None:
        for file in self._files:
            file.close()

    def read(self, *, is_final: bool = True) -> Iterator[tuple[Row, bytes]]:
        """Each record, with its line. Unless `is_final`, a last line with no end is left for the next call."""
        while self._files:
            file = self._files[0]
            while block := file.read(_BLOCK_BYTES):
                self.on_progress(len(block))
                *lines, self._partial = (self._partial + block).split(b"\n")
                self._partial = self._partial[: 256 * _BLOCK_BYTES]
                yield from self._rows(file, lines)
            if len(self._files) == 1 and not is_final:
                return
            yield from self._rows(file, [self._partial])
            self._partial, self._line_number = b"", 0
            self._files.pop(0).close()

    def _rows(self, file: IO[bytes], lines: list[bytes]) -> Iterator[tuple[Row, bytes]]:
        for number, line in enumerate(lines, self._line_number + 1):
            try:
                row = _decode(line.removeprefix(b"\xef\xbb\xbf") if number == 1 else line)
            except (ValueError, RecursionError) as error:
                if line.strip():
                    self._on_damage(file.name, number, str(error))
                continue
            if row.v > VERSION:
                self._on_damage(file.name, number, f"it has version {row.v}, and this hookfold reads version {VERSION}")
            else:
                yield row, line
        self._line_number += len(lines)

    def follow(self, on_idle: Callable[[], None]) -> Iterator[tuple[Row, bytes]]:
        while True:
            self._find_successors()
            yield from self.read(is_final=False)
            on_idle()
            time.sleep(_POLL_SECONDS)

    def _find_successors(self) -> None:
        present = _open_all(self._path)
        known = [
            at
            for at, file in enumerate(present)
            if self._files and os.path.sameopenfile(file.fileno(), self._files[-1].fileno())
        ]
        start = known[0] + 1 if known else 0
        for file in present[:start]:
            file.close()
        if self._files and not known and len(present) > 1:
            self._on_damage(
                str(self._path), 0, "it was rotated faster than it was read, so records may have been missed"
            )
        elif known and (file := self._files[-1]).seekable() and os.fstat(file.fileno()).st_size < file.tell():
            file.seek(0)  # someone has truncated it
            self._partial, self._line_number = b"", 0
        self._files += present[start:]


def _open_all(path: Path) -> list[IO[bytes]]:
    """Oldest first. If a host rotates them meanwhile, this starts again."""
    while True:
        before = _identities(path)
        with contextlib.ExitStack() as stack, contextlib.suppress(FileNotFoundError):
            files: list[IO[bytes]] = [stack.enter_context(name.open("rb", buffering=0)) for name in before]
            if _identities(path) == before:
                stack.pop_all()
                return files


def _identities(path: Path) -> dict[Path, int]:
    found = {}
    for name in rotated(path):
        with contextlib.suppress(FileNotFoundError):
            found[name] = name.stat().st_ino
    return found
