"""One project's undo store: where it is, its lock, its list of calls, and its bounds."""

import contextlib
import errno
import fcntl
import hashlib
import os
import secrets
import shutil
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct, msgpack

from hookfold.host.plugins.protected import UNDO_FOLDER
from hookfold.host.undo.objects import Objects
from hookfold.host.undo.versions import Change, UndoError, Version
from hookfold.protocol.limits import MB

#: The database's `user_version`.
FORMAT = 1
_FREE_SPACE = "; free some space on that disk, and try again"
_DATABASE = "undo.sqlite3"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS facts (record BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS calls (id TEXT PRIMARY KEY, time REAL NOT NULL, is_open INTEGER NOT NULL,
    record BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS calls_by_time ON calls (is_open, time);
CREATE TABLE IF NOT EXISTS folders (path BLOB PRIMARY KEY, signature BLOB NOT NULL, subfolders BLOB NOT NULL,
    bytes INTEGER NOT NULL, pending INTEGER NOT NULL, newest INTEGER NOT NULL, entries BLOB NOT NULL);
"""
_LOCK_SECONDS = 60
_DAY = 24 * 3600
#: What a file takes on the disk, at the least.
BLOCK = 4096


class Facts(Struct):
    """What a store knows of itself. The host that wrote last has set the bounds."""

    root: bytes
    max_mb: float = 2048
    days: float = 14
    #: hookfold's own files within the project, which are never kept.
    excluded: list[bytes] = []
    #: The room that the store takes, as last measured, and all that has been written since.
    used: int = 0
    #: When the snapshot was last brought up to date, and when the project was last found too large for one.
    scanned: float = 0.0
    overflowed: float = 0.0


class WatchedPath(Struct, frozen=True, array_like=True):
    """A path or a glob that a call names."""

    path: bytes
    is_deep: bool = False


class Call(Struct):
    """A tool call, or an undo, with what it changed. While it is open, more changes may be added."""

    id: str
    session: str | None
    tool: str
    summary: str
    #: When it ended. While it is open, when the paths that it names were last looked at.
    time: float
    changes: dict[bytes, Change] = {}
    #: The paths that it changed or may have changed, of which the earlier version was not kept.
    unkept: list[bytes] = []
    #: When its tool was about to run. It is 0 for an undo, which overlaps nothing.
    began: float = 0.0
    is_open: bool = False
    #: Whether its end was reported as it happened, so that `time` is true.
    has_true_end: bool = False
    #: The rest matters only while it is open. `key` is how its host, the process `owner`, finds it again.
    key: str = ""
    owner: int = 0
    #: Whether it may change anything, and not only its `targets`.
    may_change_all: bool = False
    targets: list[WatchedPath] = []
    #: What was at each path of the targets when they were last looked at.
    watched: dict[bytes, Version | None] = {}
    #: The folders within the targets that are not watched, since a build makes them.
    skipped: list[bytes] = []

    @property
    def shown_time(self) -> float:
        """The time by which it is listed. A call whose end is found out late is no newer for that."""
        return self.time if self.has_true_end else self.began or self.time

    def add(self, change: Change) -> None:
        """Add a change, which follows any that it has for the same path."""
        earlier = self.changes.pop(change.path, change)
        if earlier.before is not None and not earlier.before.is_kept:
            self.unkept.append(change.path)
        elif earlier.before != change.after:
            self.changes[change.path] = Change(change.path, earlier.before, change.after)


def end_mark(place: Path, key: str) -> Path:
    """Return the empty file whose time says when a call ended, if the disk was too full to record that."""
    return place / f"ended-{hashlib.sha256(key.encode()).hexdigest()[:16]}"


def folder_of_stores(data_dir: Path) -> Path:
    return data_dir / UNDO_FOLDER


def place_of(data_dir: Path, root: bytes) -> Path:
    return folder_of_stores(data_dir) / hashlib.sha256(root).hexdigest()[:16]


def exists(place: Path) -> bool:
    return (place / _DATABASE).exists()


@contextlib.contextmanager
def _locked(place: Path, seconds: float = _LOCK_SECONDS) -> Iterator[None]:
    """Hold a store's lock. It lies beside the store, so that it still holds while that is deleted."""
    place.parent.mkdir(0o700, parents=True, exist_ok=True)
    place.parent.chmod(0o700)
    deadline = time.monotonic() + seconds
    with open(os.open(place.with_suffix(".lock"), os.O_CREAT | os.O_RDWR, 0o600)) as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise UndoError(f"another process has held {place} for {seconds:g} s") from None
                time.sleep(0.002)
        yield


def clear(place: Path) -> None:
    with _locked(place):
        _delete(place)


def _delete(place: Path) -> None:
    """Delete the database first, so that a store which is half deleted lists no call that it cannot put back."""
    (place / _DATABASE).unlink(missing_ok=True)
    if place.exists():
        shutil.rmtree(place)


@contextlib.contextmanager
def open_store(place: Path, root: bytes, *, syncs: bool = False) -> Iterator["UndoStore"]:
    """Hold a store, which is made if it is absent. All that the block changes is saved at its end, or none of it.

    With `syncs`, that also outlasts a loss of power. Raises UndoError for any fault of the disk or the database.
    """
    try:
        with _locked(place):
            place.mkdir(0o700, exist_ok=True)
            os.close(os.open(place / _DATABASE, os.O_CREAT, 0o600))
            with contextlib.closing(sqlite3.connect(place / _DATABASE)) as database:
                database.execute(f"PRAGMA synchronous = {'FULL' if syncs else 'OFF'}")
                store = UndoStore(place, root, database)
                yield store
                store.commit()
    except OSError as error:
        raise UndoError(f"{error}{_FREE_SPACE if error.errno == errno.ENOSPC else ''}") from None
    except sqlite3.Error as error:
        remedy = "" if isinstance(error, sqlite3.OperationalError) else "; `hookfold undo --clear` starts it afresh"
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            remedy = _FREE_SPACE
        raise UndoError(f"{place / _DATABASE}: {error}{remedy}") from None


class UndoStore:
    """A store whose lock is held. `open_store` makes it, and it is good until that block ends."""

    def __init__(self, place: Path, root: bytes, database: sqlite3.Connection) -> None:
        self.place = place
        self.root = root
        self.database = database
        #: The calls that were closed while it was held, because their host will never report their end.
        self.orphans: list[Call] = []
        self.objects = Objects(place / "git", root)
        (found,) = database.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise UndoError(f"{place} has format {found}, and this hookfold reads only {FORMAT}; upgrade hookfold")
        if not found:
            database.executescript(
                f"PRAGMA auto_vacuum = FULL; BEGIN; {_SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"
            )
        self.objects.create()
        self._saved_facts: bytes | None = next((row[0] for row in database.execute("SELECT record FROM facts")), None)
        self.facts = msgpack.decode(self._saved_facts, type=Facts) if self._saved_facts else Facts(root)

    def commit(self) -> None:
        if (facts := msgpack.encode(self.facts)) != self._saved_facts:
            self.database.execute("DELETE FROM facts")
            self.database.execute("INSERT INTO facts VALUES (?)", [facts])
            self._saved_facts = facts
        self.database.commit()

    @property
    def room(self) -> int:
        """The most that the snapshot may take, in bytes. The other half is for what calls have changed."""
        return int(self.facts.max_mb * MB / 2)

    @property
    def max_file_bytes(self) -> int:
        return min(self.room, 100 * MB)

    def whole(self, path: bytes) -> bytes:
        return os.path.join(self.root, path)

    def keep(self, sizes: dict[bytes, int], *, syncs: bool = False) -> dict[bytes, bytes]:
        """Keep the files at these paths, and return their ids."""
        ids = self.objects.write(list(sizes), syncs=syncs)
        self.facts.used += sum(max(sizes[path], BLOCK) for path in ids)
        return ids

    def calls(self, *, is_open: bool | None = None, since: float = 0.0) -> Iterator[Call]:
        """Yield calls, the newest first."""
        kinds = (0, 1) if is_open is None else (is_open, is_open)
        query = "SELECT id FROM calls WHERE is_open IN (?, ?) AND time >= ? ORDER BY time DESC, rowid DESC"
        for (name,) in self.database.execute(query, (*kinds, since)).fetchall():
            (record,) = self.database.execute("SELECT record FROM calls WHERE id = ?", [name]).fetchone()
            yield msgpack.decode(record, type=Call)

    def new_call(self, session: str | None, tool: str, summary: str) -> Call:
        while self.database.execute("SELECT 1 FROM calls WHERE id = ?", [name := secrets.token_hex(3)]).fetchone():
            pass
        return Call(name, session, tool, summary, self.now())

    def now(self) -> float:
        """Return the time, but never one before that of a call, so that their order holds if the clock is set back."""
        (latest,) = self.database.execute("SELECT max(time) FROM calls WHERE is_open = 0").fetchone()
        return max(time.time(), float(latest or 0) + 1e-6)

    def save(self, call: Call) -> None:
        """Save a call. One that has ended and changed nothing is forgotten."""
        if call.is_open or call.changes or call.unkept:
            row = call.id, call.time, call.is_open, msgpack.encode(call)
            self.database.execute("INSERT OR REPLACE INTO calls VALUES (?, ?, ?, ?)", row)
        else:
            self.forget(call)

    def forget(self, call: Call) -> None:
        self.database.execute("DELETE FROM calls WHERE id = ?", [call.id])

    @property
    def oldest_time(self) -> float:
        """The time before which no call is kept."""
        return time.time() - self.facts.days * _DAY

    def is_past_bounds(self) -> bool:
        expired = self.database.execute("SELECT 1 FROM calls WHERE is_open = 0 AND time < ?", [self.oldest_time])
        return self.facts.used + self.database_bytes() > self.facts.max_mb * MB or expired.fetchone() is not None

    def database_bytes(self) -> int:
        return (self.place / _DATABASE).stat().st_size


def delete_unused_stores(data_dir: Path) -> None:
    """Delete each project's store that has not been written for as many days as it keeps a call."""
    for file in folder_of_stores(data_dir).glob(f"*/{_DATABASE}"):
        with contextlib.suppress(OSError, sqlite3.Error, UndoError), _locked(file.parent, 0):
            idle = time.time() - file.stat().st_mtime
            with contextlib.closing(sqlite3.connect(file)) as database:
                days = UndoStore(file.parent, b"", database).facts.days
            if idle > max(days, 1) * _DAY:
                _delete(file.parent)
