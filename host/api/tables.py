"""`api.store` and `api.state`: each plugin's own keys and values, on disk or for the host's life.

One rule (`_apply`) serves three kinds of rows. `Store` is on disk for good. `MemoryState` is in memory, for an embedder.
`LastingState` takes its place behind a CLI, where a session outlives any one host.
"""

import contextlib
import hashlib
import os
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import anyio

from hookfold.host.base.api_errors import ApiFailure
from hookfold.host.base.threads import in_thread
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.protocol.data import decode, encode, pack
from hookfold.protocol.limits import MB

#: The store's `user_version`.
VERSION = 1
FILE_NAME = "store.sqlite3"
STATE_VERSION = 1
STATE_FILE_NAME = "state.sqlite3"
STATE_SECONDS = 30 * 24 * 3600
_MAX_KEY = 1_024
_ROW_OVERHEAD = 64
_BUSY_SECONDS = 60
_SCHEMA: tuple[str, ...] = (
    "CREATE TABLE entries (plugin TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (plugin, key))",
    "CREATE TABLE usage (plugin TEXT PRIMARY KEY, bytes INTEGER NOT NULL)",
)
_STATE_SCHEMA = (
    *_SCHEMA,
    "CREATE TABLE writes (plugin TEXT, key TEXT, time REAL NOT NULL, PRIMARY KEY (plugin, key))",
    "CREATE INDEX writes_by_time ON writes (time)",
)


class _Rows(Protocol):
    used: int

    def get(self, key: str) -> bytes | None: ...
    def put(self, key: str, blob: bytes | None) -> None: ...
    def keys(self) -> list[str]: ...


def _apply(rows: _Rows, plugin: LoadedPlugin, verb: str, e: dict[str, Any]) -> object:
    if verb == "keys":
        return rows.keys()
    if len(key := e["key"]) > _MAX_KEY:
        raise ApiFailure(f"a key is over the limit of {_MAX_KEY} characters")
    old = rows.get(key)
    if verb == "get":
        return e.get("default") if old is None else decode(old)
    answer: Any = None
    if verb == "incr":
        count = 0 if old is None else decode(old)
        if type(count) not in (int, float):
            raise ApiFailure(f"{key!r} holds a {type(count).__name__}, not a number")
        answer, new = pack(count + (1 if e.get("by") is None else e["by"]), MB)
    elif verb == "set":
        new = encode(e["value"])
    else:
        answer, new = old is not None, None
    growth = _size(key, new) - _size(key, old)
    if growth > 0 and rows.used + growth > plugin.limits.store_mb * MB:
        raise ApiFailure(f"over the limit store_mb of {plugin.limits.store_mb} MB")
    rows.used += growth
    rows.put(key, new)
    return answer


def _size(key: str, blob: bytes | None) -> int:
    return 0 if blob is None else len(key) + len(blob) + _ROW_OVERHEAD


class _MemoryRows:
    def __init__(self) -> None:
        self.used = 0
        self._blobs: dict[str, bytes] = {}

    def get(self, key: str) -> bytes | None:
        return self._blobs.get(key)

    def put(self, key: str, blob: bytes | None) -> None:
        if blob is None:
            self._blobs.pop(key, None)
        else:
            self._blobs[key] = blob

    def keys(self) -> list[str]:
        return sorted(self._blobs)


class MemoryState:
    def __init__(self) -> None:
        self._rows: dict[str, _MemoryRows] = defaultdict(_MemoryRows)

    async def perform(self, plugin: LoadedPlugin, verb: str, e: dict[str, Any]) -> object:
        return _apply(self._rows[plugin.name], plugin, verb, e)

    def close(self) -> None:
        self._rows.clear()


class _StoredRows:
    def __init__(self, database: sqlite3.Connection, plugin: str) -> None:
        self._run, self._plugin = database.execute, plugin
        self.used = (self._run("SELECT bytes FROM usage WHERE plugin = ?", (plugin,)).fetchone() or (0,))[0]

    def get(self, key: str) -> bytes | None:
        row = self._run("SELECT value FROM entries WHERE plugin = ? AND key = ?", (self._plugin, key)).fetchone()
        return bytes(row[0]) if row else None

    def put(self, key: str, blob: bytes | None) -> None:
        if blob is None:
            self._run("DELETE FROM entries WHERE plugin = ? AND key = ?", (self._plugin, key))
        else:
            self._run("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", (self._plugin, key, blob))
        self._run("INSERT OR REPLACE INTO usage VALUES (?, ?)", (self._plugin, self.used))

    def keys(self) -> list[str]:
        return [key for (key,) in self._run("SELECT key FROM entries WHERE plugin = ? ORDER BY key", (self._plugin,))]


class _DatedRows(_StoredRows):
    """Rows that also note when each was written."""

    def put(self, key: str, blob: bytes | None) -> None:
        super().put(key, blob)
        if blob is None:
            self._run("DELETE FROM writes WHERE plugin = ? AND key = ?", (self._plugin, key))
        else:
            self._run("INSERT OR REPLACE INTO writes VALUES (?, ?, ?)", (self._plugin, key, time.time()))


class Store:
    """One host's connection to the SQLite file that all hosts of a user share.

    Each call is one transaction, in a thread. The file is made at the first call, and closed with the host.
    """

    _name, _file_name, _version, _schema = "store", FILE_NAME, VERSION, _SCHEMA

    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / self._file_name
        self._database: sqlite3.Connection | None = None
        self._lock = threading.Lock()  # a call that was abandoned at its deadline has given up its turn, but not this
        self._turn = anyio.CapacityLimiter(1)

    async def perform(self, plugin: LoadedPlugin, verb: str, e: dict[str, Any]) -> object:
        return await in_thread(self._transact, self._owner(plugin), plugin, verb, e, limiter=self._turn)

    def why_unusable(self) -> str | None:
        if not os.path.lexists(self._path):
            return None
        try:
            with contextlib.closing(self._open()) as database:
                (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
        except (OSError, sqlite3.Error) as error:
            verdict = str(error)
        remedy = "mend it, or move it away and run `hookfold service stop`"
        return None if verdict == "ok" else f"the {self._name} at {self._path} cannot be used: {verdict}; {remedy}"

    def _owner(self, plugin: LoadedPlugin) -> str:
        return plugin.name

    def _transact(self, owner: str, plugin: LoadedPlugin, verb: str, e: dict[str, Any]) -> object:
        with self._lock:
            try:
                database = self._database = self._database or self._open()
                with database:
                    return _apply(self._begin(database, owner, verb), plugin, verb, e)
            except sqlite3.Error as error:
                raise ApiFailure(f"the {self._name} at {self._path} cannot be used: {error}") from None

    def _begin(self, database: sqlite3.Connection, plugin: str, verb: str) -> _Rows:
        database.execute("BEGIN" if verb in ("get", "keys") else "BEGIN IMMEDIATE")
        return _StoredRows(database, plugin)

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):  # closing a file that SQLite has open would drop its locks
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        database = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            _use_write_ahead_log(database)
            with database:
                database.execute("BEGIN IMMEDIATE")
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version > self._version:
                    raise sqlite3.Error(f"it has version {version}, and this hookfold reads version {self._version}")
                if not version:
                    for statement in (*self._schema, f"PRAGMA user_version = {self._version}"):
                        database.execute(statement)
        except BaseException:
            database.close()
            raise
        return database

    def close(self) -> None:
        with self._lock:
            if self._database is not None:
                self._database.close()


class LastingState(Store):
    """`api.state` behind a CLI. Each project has its own, and a key goes 30 days after it was last written."""

    _name, _file_name, _version, _schema = "state", STATE_FILE_NAME, STATE_VERSION, _STATE_SCHEMA

    def __init__(self, data_dir: Path, root: Callable[[LoadedPlugin], Path]) -> None:
        super().__init__(data_dir)
        self._root = root

    def _owner(self, plugin: LoadedPlugin) -> str:
        return f"{hashlib.sha256(os.fsencode(self._root(plugin))).hexdigest()[:32]}/{plugin.name}"

    def _begin(self, database: sqlite3.Connection, plugin: str, verb: str) -> _Rows:
        database.execute("BEGIN IMMEDIATE")
        expired = database.execute("SELECT plugin, key FROM writes WHERE time < ?", (time.time() - STATE_SECONDS,))
        for owner, key in expired.fetchall():
            rows = _DatedRows(database, owner)
            rows.used -= _size(key, rows.get(key))
            rows.put(key, None)
        return _DatedRows(database, plugin)


def _use_write_ahead_log(database: sqlite3.Connection) -> None:
    """When two hosts make the switch at once, SQLite tells one that it is busy without waiting."""
    for attempts_left in reversed(range(100)):
        try:
            database.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not attempts_left:
                raise
            time.sleep(0.01)
    database.execute("PRAGMA synchronous = NORMAL")
