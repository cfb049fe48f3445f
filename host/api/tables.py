"""`api.store` and `api.state`: each plugin's own keys and values, on disk or for the host's life.

`_apply` holds the verbs and the quota, and works on any `_Rows`. Three classes supply those:

- `Store` is `api.store`, which is on disk for good.
- `MemoryState` is `api.state` for an embedder, and ends with the host.
- `LastingState` is `api.state` behind a CLI, where a session outlives any one host.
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
    """One plugin's encoded values. `used` is the bytes that they count for; set it before `put`, which may save it."""

    used: int

    def get(self, key: str) -> bytes | None: ...
    def put(self, key: str, blob: bytes | None) -> None: ...
    def keys(self) -> list[str]: ...


def _apply(rows: _Rows, plugin: LoadedPlugin, verb: str, e: dict[str, Any]) -> object:
    """Perform `get`, `set`, `incr`, `delete` or `keys` on a plugin's rows, and return the call's value."""
    if verb == "keys":
        return rows.keys()
    key = e["key"]
    if len(key) > _MAX_KEY:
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
    else:  # delete
        answer = old is not None
        new = None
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
    """`api.state` in memory. It goes by a plugin's name, so it outlasts a reload."""

    def __init__(self) -> None:
        self._rows: dict[str, _MemoryRows] = defaultdict(_MemoryRows)

    async def perform(self, plugin: LoadedPlugin, verb: str, e: dict[str, Any]) -> object:
        return _apply(self._rows[plugin.name], plugin, verb, e)

    def close(self) -> None:
        self._rows.clear()


class _StoredRows:
    """One plugin's rows in SQLite, for the length of one transaction."""

    def __init__(self, database: sqlite3.Connection, plugin: str) -> None:
        self._run = database.execute
        self._plugin = plugin
        usage = self._run("SELECT bytes FROM usage WHERE plugin = ?", (plugin,)).fetchone()
        self.used: int = usage[0] if usage else 0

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

    _name = "store"
    _file_name = FILE_NAME
    _version = VERSION
    _schema = _SCHEMA

    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / self._file_name
        self._database: sqlite3.Connection | None = None
        # Calls queue for `_turn`. One that is abandoned at its deadline gives that up while its thread still runs,
        # so the connection needs a lock as well.
        self._lock = threading.Lock()
        self._turn = anyio.CapacityLimiter(1)

    async def perform(self, plugin: LoadedPlugin, verb: str, e: dict[str, Any]) -> object:
        return await in_thread(self._transact, self._owner(plugin), plugin, verb, e, limiter=self._turn)

    def why_unusable(self) -> str | None:
        """Return what is wrong with the file and what to do about it, or None if it is sound or absent."""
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
        """Return the name under which this plugin's rows are kept."""
        return plugin.name

    def _transact(self, owner: str, plugin: LoadedPlugin, verb: str, e: dict[str, Any]) -> object:
        with self._lock:
            try:
                if self._database is None:
                    self._database = self._open()
                with self._database:
                    return _apply(self._begin(self._database, owner, verb), plugin, verb, e)
            except sqlite3.Error as error:
                raise ApiFailure(f"the {self._name} at {self._path} cannot be used: {error}") from None

    def _begin(self, database: sqlite3.Connection, plugin: str, verb: str) -> _Rows:
        """Begin a transaction. One that writes takes the lock first, so that no other host's `incr` is lost."""
        database.execute("BEGIN" if verb in ("get", "keys") else "BEGIN IMMEDIATE")
        return _StoredRows(database, plugin)

    def _open(self) -> sqlite3.Connection:
        """Open the file, and create it and its tables if they are missing. A newer version's file is refused."""
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        # Create it private. Never open one that exists: to close that would drop the locks that SQLite holds on it.
        with contextlib.suppress(FileExistsError):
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

    _name = "state"
    _file_name = STATE_FILE_NAME
    _version = STATE_VERSION
    _schema = _STATE_SCHEMA

    def __init__(self, data_dir: Path, root: Callable[[LoadedPlugin], Path]) -> None:
        super().__init__(data_dir)
        self._root = root

    def _owner(self, plugin: LoadedPlugin) -> str:
        return f"{hashlib.sha256(os.fsencode(self._root(plugin))).hexdigest()[:32]}/{plugin.name}"

    def _begin(self, database: sqlite3.Connection, plugin: str, verb: str) -> _Rows:
        """Begin a transaction, and first delete every plugin's expired keys."""
        database.execute("BEGIN IMMEDIATE")
        expired = database.execute("SELECT plugin, key FROM writes WHERE time < ?", (time.time() - STATE_SECONDS,))
        for owner, key in expired.fetchall():
            rows = _DatedRows(database, owner)
            rows.used -= _size(key, rows.get(key))
            rows.put(key, None)
        return _DatedRows(database, plugin)


def _use_write_ahead_log(database: sqlite3.Connection) -> None:
    """Switch to WAL mode, with retries: if two hosts switch at once, SQLite fails one without waiting."""
    for attempts_left in reversed(range(100)):
        try:
            database.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not attempts_left:
                raise
            time.sleep(0.01)
    database.execute("PRAGMA synchronous = NORMAL")
