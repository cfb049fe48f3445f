"""Writes one census file from a thread of its own, so that no disk can stall a dispatch.

The loop puts batches of lines on a bounded queue, and the thread masks, hashes and appends them. Lines that find the
queue full, or that the disk refuses, are dropped. The thread sees that as a gap in `seq`, and writes a `lost` record
once it can.

Rotation is done by hand because several hosts may share one file, which `logging`'s rotating handlers do not allow.
Each append takes `flock` on the census itself, one system call that needs no lock file and ends with its process.
"""

import contextlib
import fcntl
import itertools
import logging
import os
import shutil
import stat
import threading
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from hookfold.host.base.forks import kept_from_children
from hookfold.host.census.chain import HashChain
from hookfold.host.census.masking import masked_records
from hookfold.host.census.records import VERSION
from hookfold.protocol.limits import MB

#: The live file and its rotated predecessors, which share `max_mb` equally.
FILES = 4
MAX_QUEUED_BYTES = 16 * MB
_GATHER_SECONDS = 0.02
_RETRY_SECONDS = 1.0
_CLOSE_SECONDS = 3.0


def rotated(path: Path) -> list[Path]:
    """Return the names that a census's files can have, oldest first."""
    return [*(path.with_name(f"{path.name}.{age}") for age in range(FILES - 1, 0, -1)), path]


class Writer:
    """The queue and the thread through which one run's records reach one census file.

    The host starts it on opening, and stops and joins it on closing. The loop and the thread take no lock: each counter
    is written by only one of them.
    """

    def __init__(self, path: Path, max_mb: float, wants_contents: bool, run: str) -> None:
        self.path = Path(os.path.realpath(path))
        self.wants_contents = wants_contents
        self._run = run
        self.max_bytes = int(max_mb * MB)
        self._file_bytes = int(max_mb * MB / FILES)
        #: Each batch's first `seq`, its number of records, its lines, and whether they must be masked.
        self._queue: deque[tuple[int, int, bytes, bool]] = deque()
        self._chain = HashChain()
        # The loop writes these two. `_last_put` is a `seq`, and counts dropped records too.
        self._bytes_put = 0
        self._last_put = 0
        # The thread writes these four.
        self._bytes_taken = 0
        self._last_written = 0
        self._failure: str | None = None
        self.lost = 0
        #: Whether the thread may be asleep. It spares `put` the cost of setting `_work` for every record.
        self._is_idle = True
        self._work = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="hookfold-census", daemon=True)

    def check(self) -> None:
        """Create the file if need be, and make it private. Raise OSError if it cannot be opened."""
        file = self._open()
        with contextlib.suppress(OSError):  # it may be someone else's
            if stat.S_ISREG(os.fstat(file).st_mode):
                os.fchmod(file, 0o600)
        os.close(file)

    def why_unwritable(self) -> str | None:
        """Return why records are being lost, or would be."""
        try:
            self.check()
            has_room = not self.path.is_file() or shutil.disk_usage(self.path).free > 0
        except OSError as error:
            return error.strerror
        return self._failure if has_room else "the disk is full"

    def start(self) -> None:
        self._thread.start()

    @property
    def is_backed_up(self) -> bool:
        return self._bytes_put - self._bytes_taken > MAX_QUEUED_BYTES // 2

    def put(self, first_seq: int, count: int, lines: bytes, has_quotes: bool) -> None:
        """Queue the lines of `count` records, or drop them if the queue is full. This never waits."""
        if self._bytes_put - self._bytes_taken < MAX_QUEUED_BYTES:
            self._bytes_put += len(lines)
            self._queue.append((first_seq, count, lines, has_quotes))
        self._last_put = first_seq + count - 1
        if self._is_idle:
            self._is_idle = False
            self._work.set()

    def stop(self) -> None:
        """Tell the thread to end, once it has written what it has been given."""
        self._closing.set()
        self._work.set()

    def join(self) -> None:
        self._thread.join(_CLOSE_SECONDS)

    def _serve(self) -> None:
        """Drain the queue until stopped, with a short pause after each drain so that records gather into batches."""
        while not self._closing.is_set():
            self._work.clear()
            self._is_idle = True
            if not self._queue and not self._closing.is_set():
                self._work.wait(_RETRY_SECONDS if self._last_written < self._last_put else None)
            self._is_idle = False
            self._drain()
            self._closing.wait(_GATHER_SECONDS)
        self._drain()

    def _drain(self) -> None:
        """Write all that is queued, with a `lost` record wherever some are missing."""
        last_put = self._last_put
        batches = [self._queue.popleft() for _ in range(len(self._queue))]
        try:
            consecutive: list[bytes] = []
            expected = self._last_written + 1
            for first_seq, count, lines, has_quotes in batches:
                if first_seq != expected:
                    self._write_records(b"".join(consecutive))
                    self._report_lost(first_seq - 1)
                    consecutive = []
                consecutive.append(self._chain.seal(masked_records(lines) if has_quotes else lines))
                expected = first_seq + count
            self._write_records(b"".join(consecutive))
            self._report_lost(last_put)
        except OSError as error:
            if self._failure is None:
                logging.getLogger("hookfold").warning("the census cannot be written: %s", error)
            self._failure = error.strerror
        finally:
            self._bytes_taken += sum(len(lines) for _, _, lines, _ in batches)

    def _write_records(self, lines: bytes) -> None:
        while lines:
            written = self._append(lines)
            self._last_written += lines.count(b"\n", 0, written)
            lines = lines[written:]

    def _report_lost(self, through: int) -> None:
        """Write a `lost` record for those up to this `seq` that were not written. It takes the first one's `seq`."""
        if (count := through - self._last_written) <= 0:
            return
        msg = f"{count} census records were lost: {self._failure or 'the disk was too slow'}"
        head = {"v": VERSION, "time": datetime.now(UTC), "run": self._run, "seq": self._last_written + 1}
        self._append(msgspec.json.encode(head | {"kind": "lost", "msg": msg, "count": count}) + b"\n")
        self._last_written, self._failure = through, None
        self.lost += count
        logging.getLogger("hookfold").warning("%s", msg)

    def _open(self) -> int:
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        return os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)

    def _append(self, lines: bytes) -> int:
        """Write at least one whole line, under a lock that all hosts share. Return how many bytes were written."""
        while True:
            with self._opened() as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                status = os.fstat(file)
                if not stat.S_ISREG(status.st_mode):
                    return os.write(file, lines)
                if not (self.path.exists() and os.path.samestat(status, self.path.stat())):
                    continue  # another host rotated it meanwhile
                # Take as many whole lines as fit. If none does, rotate; an empty file takes one line of any length.
                end = lines.rfind(b"\n", 0, max(0, self._file_bytes - status.st_size)) + 1
                if not end and status.st_size:
                    self._rotate()
                    continue
                if status.st_size and os.pread(file, 1, status.st_size - 1) != b"\n":
                    os.write(file, b"\n")  # or a torn line would swallow the next record
                return _write_whole_lines(file, lines[: end or lines.index(b"\n") + 1])

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        file = self._open()
        try:
            with kept_from_children(file):
                yield file
        finally:
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)  # closing would not, if a fork had just copied the descriptor
            os.close(file)

    def _rotate(self) -> None:
        names = rotated(self.path)
        for older, newer in itertools.pairwise(names):
            if newer.exists():
                newer.replace(older)


def _write_whole_lines(file: int, lines: bytes) -> int:
    """Write the lines, and cut off a last one that fitted only in part. Return the bytes that stay."""
    written = os.write(file, lines)
    whole = lines.rfind(b"\n", 0, written) + 1
    if whole < written:
        os.ftruncate(file, os.fstat(file).st_size - (written - whole))
    if not whole:
        raise OSError(0, "the disk is full")
    return whole
