"""Reads a census across its rotated files, in memory that does not grow with it, and follows it as it is written."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import IO, Annotated

import msgspec

from hookfold.host.census.records import VERSION, EarlierRun, NotRun
from hookfold.host.census.writer import rotated

_BLOCK_BYTES = 1 << 16
_MAX_LINE_BYTES = 1 << 28
_RUN_AND_SEQ = re.compile(rb'\{"v":\d+,"time":"[^"]*","run":"(\w+)","seq":(\d{1,18})[^\n]*')


class RecordedOrigin(msgspec.Struct, frozen=True, gc=False):
    plugin: str | None = None
    tier: str | None = None
    surface: str | None = None


class CensusRow(msgspec.Struct, gc=False):
    """The fields that the tools use, of a record of any kind."""

    v: int
    time: Annotated[datetime, msgspec.Meta(tz=True)]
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
    refused_by: str | None = None
    refusal: str | None = None
    asked_by: str | None = None
    rewritten_by: tuple[str, ...] = ()
    result_rewritten_by: tuple[str, ...] = ()
    overridden: tuple[str, ...] = ()
    shadow: bool = False
    would: str | None = None
    hostname: str | None = None
    user: str | None = None
    simulated: bool = False
    follows: tuple[tuple[EarlierRun, ...], ...] = ()
    files: dict[str, list[str]] | None = None
    origin: RecordedOrigin = RecordedOrigin()
    verdict: str | None = None
    summary: str | None = None
    asked_for: str | None = None
    spare: bool = False
    project: str | None = None
    root: str | None = None
    allowed_once: tuple[str, ...] = ()
    id: str | None = None


def is_of_a_command(settle: CensusRow) -> bool:
    """Return whether a settle is a command hook's. A census from 0.1.0 says so only in `msg`."""
    return settle.command or (settle.tier in ("prepend", "core") and settle.msg.startswith("command hook "))


#: Called with the file's name, the line's number and what is wrong with it.
OnDamage = Callable[[str, int, str], None]

_decode = msgspec.json.Decoder(CensusRow).decode


def resolved(path: Path) -> Path:
    """Return the path with its links followed, unless it is a pipe, whose link may lead to no path at all."""
    return path if path.is_fifo() else Path(os.path.realpath(path))


class CensusReader:
    """Reads one census: its rotated files, oldest first, and then the live one.

    A `Merged` owns it, and closes it. It holds the files open from the start, so that a rotation meanwhile neither
    hides nor repeats a record. A line that cannot be read is reported to `on_damage`, and skipped.
    """

    def __init__(self, path: Path, on_damage: OnDamage) -> None:
        self.path = resolved(path)
        self._on_damage = on_damage
        self._files = _open_all(self.path)
        self.exists = bool(self._files)
        #: Whether older records may have been rotated away.
        self.is_truncated = rotated(self.path)[0].exists()
        self.size = sum(os.fstat(file.fileno()).st_size for file in self._files)
        self.on_progress: Callable[[int], None] = lambda size: None
        #: Where the last record was.
        self.file_name = str(self.path)
        self.line_number = 0
        #: The start of a line whose end has not been read yet.
        self._partial = bytearray()

    def close(self) -> None:
        for file in self._files:
            file.close()

    def spans(self) -> dict[str, tuple[int, int]]:
        """Return the first and last `seq` of each run, by a quick scan before reading. A pipe is not scanned."""
        firsts: dict[bytes, bytes] = {}
        lasts: dict[bytes, bytes] = {}
        for file in self._files:
            if file.seekable():
                with open(file.fileno(), "rb", closefd=False) as buffered:
                    while block := buffered.read(_BLOCK_BYTES):
                        found = _RUN_AND_SEQ.findall(block + buffered.readline(_MAX_LINE_BYTES))
                        for run, seq in dict(reversed(found)).items():
                            firsts.setdefault(run, seq)
                        lasts.update(found)
                file.seek(0)
        return {run.decode(): (int(first), int(lasts[run])) for run, first in firsts.items()}

    def read(self, *, is_final: bool = True) -> Iterator[tuple[CensusRow, bytes]]:
        """Yield each record with its line. Unless `is_final`, an unfinished last line is left for the next call."""
        while self._files:
            file = self._files[0]
            self.file_name = file.name
            while block := file.read(_BLOCK_BYTES):
                self.on_progress(len(block))
                *lines, rest = block.split(b"\n")
                if lines:
                    lines[0] = bytes(self._partial) + lines[0]
                    self._partial.clear()
                if len(self._partial) < _MAX_LINE_BYTES:
                    self._partial += rest
                yield from self._rows(lines)
            if len(self._files) == 1 and not is_final:
                return
            yield from self._rows([bytes(self._partial)])
            self._restart_lines()
            self._files.pop(0).close()

    def _restart_lines(self) -> None:
        self._partial = bytearray()
        self.line_number = 0

    def _rows(self, lines: list[bytes]) -> Iterator[tuple[CensusRow, bytes]]:
        for number, line in enumerate(lines, self.line_number + 1):
            self.line_number = number
            try:
                row = _decode(line.removeprefix(b"\xef\xbb\xbf") if number == 1 else line)
            except (ValueError, RecursionError) as error:
                if line.strip():
                    self._on_damage(self.file_name, number, str(error))
                continue
            if row.v > VERSION:
                why = f"it has version {row.v}, and this hookfold reads version {VERSION}"
                self._on_damage(self.file_name, number, why)
            else:
                yield row, line

    def find_successors(self) -> None:
        """Open the files that are newer than those in hand, for a caller that follows the census."""
        present = _open_all(self.path)
        # Where the newest file in hand stands among the present ones, if it is still there.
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
                str(self.path), 0, "it was rotated faster than it was read, so records may have been missed"
            )
        elif known and (file := self._files[-1]).seekable() and os.fstat(file.fileno()).st_size < file.tell():
            file.seek(0)  # someone has truncated it
            self._restart_lines()
        self._files += present[start:]


def _open_all(path: Path) -> list[IO[bytes]]:
    """Open all of a census's files, oldest first. If a host rotates them meanwhile, start again."""
    while True:
        before = _identities(path)
        with contextlib.ExitStack() as stack, contextlib.suppress(FileNotFoundError):
            files: list[IO[bytes]] = [stack.enter_context(name.open("rb", buffering=0)) for name in before]
            if _identities(path) == before:
                stack.pop_all()
                return files


def _identities(path: Path) -> dict[Path, int]:
    """Return the inode of each of a census's files that exists."""
    found = {}
    for name in rotated(path):
        with contextlib.suppress(FileNotFoundError):
            found[name] = name.stat().st_ino
    return found
