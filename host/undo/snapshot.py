"""The whole project as it was last seen, so that whatever a call changes can be found and put back.

A scan takes the status of every file, and compares a digest of each folder's listing with the one that it has. Only
where those differ does it read the folder's record and keep files. Git's index would do the same, but it has no modes,
empty folders or nested repositories, and its times are too coarse to see a `chmod`.

A scan keeps only so many files, the most recently changed first. The rest are *pending*, and `fill` keeps them a batch
at a time. So the first snapshot of a large project holds no call up, and what git is least likely to have comes first.
"""

import hashlib
import marshal
import os
import stat
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Struct, msgpack

from hookfold.host.undo import repository
from hookfold.host.undo.store import BLOCK, UndoStore
from hookfold.host.undo.versions import (
    BUILT_FILES,
    DRAFT,
    LIKELY_REBUILT,
    REBUILT,
    Change,
    UndoError,
    Version,
    without_contents,
)
from hookfold.protocol.limits import MB

MAX_FILES = 250_000
#: An ignored file is kept up to this size.
SMALL_BYTES = 5 * MB
FILES_AT_ONCE = 3_000
_BYTES_AT_ONCE = 100 * MB
_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

#: A name, its mode, the times of its last change of status and of contents, and its size.
_Status = tuple[str, int, int, int, int]


class TooManyFiles(UndoError):
    pass


class Entry(Struct, array_like=True, gc=False):
    """What the snapshot has of one name in a folder."""

    version: Version
    #: 0 if it had changed so recently that it may have changed again with the same time.
    ctime_ns: int
    mtime_ns: int
    size: int
    #: `unkept` is too large or unreadable, and `ignored` is left out as the project's git leaves it out.
    state: Literal["kept", "pending", "unkept", "ignored"]

    def is_as(self, mode: int, ctime_ns: int, mtime_ns: int, size: int) -> bool:
        """Return whether a file with this status is surely the one that was seen."""
        is_same_time = self.ctime_ns == ctime_ns or (self.state != "kept" and not self.ctime_ns)
        return is_same_time and (self.version.mode, self.mtime_ns, self.size) == (mode, mtime_ns, size)


Entries = dict[bytes, Entry]


class _Visit(NamedTuple):
    """A folder that a scan is to look at."""

    path: bytes
    #: Whether a `.gitignore` above it has changed.
    has_new_rules: bool = False
    #: Whether it was ignored until now, so that what it holds is new only to the snapshot.
    was_ignored: bool = False


class _Changed(NamedTuple):
    """A folder whose listing has changed."""

    visit: _Visit
    signature: bytes
    old: Entries
    new: Entries


def entries_of(store: UndoStore, folder: bytes) -> Entries:
    row = store.database.execute("SELECT entries FROM folders WHERE path = ?", [folder]).fetchone()
    return msgpack.decode(row[0], type=Entries) if row else {}


def object_ids(store: UndoStore) -> Iterator[bytes | None]:
    for (entries,) in store.database.execute("SELECT entries FROM folders"):
        yield from (entry.version.object_id for entry in msgpack.decode(entries, type=Entries).values())


def pending_files(store: UndoStore) -> int:
    return int(store.database.execute("SELECT total(pending) FROM folders").fetchone()[0])


def _kept_bytes(store: UndoStore) -> int:
    return int(store.database.execute("SELECT total(bytes) FROM folders").fetchone()[0])


def _save(store: UndoStore, folder: bytes, signature: bytes, entries: Entries) -> None:
    subfolders = [name for name, entry in entries.items() if entry.version.is_folder and entry.state == "kept"]
    pending = [entry.mtime_ns // 10**9 for entry in entries.values() if entry.state == "pending"]
    size = sum(max(entry.size, BLOCK) for entry in entries.values() if entry.version.object_id)
    if any(entry.version.object_id and not entry.ctime_ns for entry in entries.values()):
        signature = b""
    row = folder, signature, b"/".join(subfolders), size, len(pending), max(pending, default=0), msgpack.encode(entries)
    store.database.execute("INSERT OR REPLACE INTO folders VALUES (?, ?, ?, ?, ?, ?, ?)", row)


def _listing(folder: bytes) -> list[_Status] | None:
    """Return the status of each name in a folder, or None if it cannot be read. This runs for every file."""
    try:
        descriptor = os.open(folder, _OPEN_FOLDER)
    except OSError:
        return None
    try:
        lstat, is_folder = os.lstat, stat.S_ISDIR
        listing = []
        for name in os.listdir(descriptor):
            try:
                status = lstat(name, dir_fd=descriptor)
            except FileNotFoundError:
                continue
            if is_folder(mode := status.st_mode):
                listing.append((name, mode, 0, 0, 0))
            else:
                listing.append((name, mode, status.st_ctime_ns, status.st_mtime_ns, status.st_size))
        return listing
    except OSError:
        return None
    finally:
        os.close(descriptor)


def _settled_time(ctime_ns: int, now_ns: int) -> int:
    """Return a time of change, or 0 if another change now could have the same. Some file systems count in seconds."""
    tick_ns = 2 * 10**9 if ctime_ns % 10**9 == 0 else 50 * 10**6
    return ctime_ns if now_ns - ctime_ns > tick_ns else 0


def _keep(store: UndoStore, files: dict[bytes, Entry], kept_bytes: int, *, at_most: int | None = None) -> None:
    """Keep pending files, the most recently changed first, as far as there is room in the snapshot."""
    sizes: dict[bytes, int] = {}
    total = 0
    for path, entry in sorted(files.items(), key=lambda pair: -pair[1].mtime_ns):
        if at_most is not None and (len(sizes) >= at_most or total > _BYTES_AT_ONCE):
            break
        entry.state = "unkept"
        if entry.size <= store.max_file_bytes and kept_bytes + total + entry.size <= store.room:
            sizes[path] = entry.size
            total += max(entry.size, BLOCK)
    for path, object_id in store.keep(sizes).items():
        files[path].version = Version(files[path].version.mode, object_id)
        files[path].state = "kept"


class Scan:
    """One comparison of the project with the snapshot, which it brings up to date. It is made only to call `run`."""

    def __init__(self, store: UndoStore) -> None:
        self._store = store
        self._now_ns = time.time_ns()
        rows = store.database.execute("SELECT path, signature, subfolders FROM folders")
        self._known: dict[bytes, tuple[bytes, bytes]] = {path: (signature, names) for path, signature, names in rows}
        self._excluded = set(store.facts.excluded)
        self._files = 0
        self._changed: list[_Changed] = []
        #: The files whose contents have yet to be kept.
        self._fresh: dict[bytes, Entry] = {}

    def run(self) -> list[Change]:
        """Return what has changed since the last scan. The first scan returns nothing."""
        store = self._store
        level = [_Visit(b"", was_ignored=not self._known)]
        while level:
            level = self._visit_all(level)
        changes = [change for changed in self._changed for change in self._drop_subfolders(changed)]
        replaced = sum(
            max(entry.size, BLOCK)
            for _, _, old, new in self._changed
            for name, entry in old.items()
            if entry.version.object_id and new.get(name) is not entry
        )
        _keep(store, self._fresh, _kept_bytes(store) - replaced, at_most=FILES_AT_ONCE)
        for changed in self._changed:
            _save(store, changed.visit.path, changed.signature, changed.new)
            if not changed.visit.was_ignored:
                changes += _differences(changed)
        store.facts.scanned = store.now()
        return changes

    def _visit_all(self, level: list[_Visit]) -> list[_Visit]:
        """Look at the folders of one depth, so that git is asked about them together. Return those beneath."""
        beneath: list[_Visit] = []
        changed: list[_Changed] = []
        root = os.path.join(self._store.root, b"")
        for visit in level:
            listing = _listing(root + visit.path)
            if listing is None and not visit.path and not os.path.lexists(root):
                listing = []  # The whole project has been deleted.
            if listing is None:
                continue
            self._files += len(listing)
            if self._files > MAX_FILES:
                raise TooManyFiles(f"it has over {MAX_FILES:,} files")
            signature = hashlib.blake2b(marshal.dumps(listing, 2), digest_size=16).digest()
            known, subfolders = self._known.get(visit.path, (None, b""))
            if known != signature or visit.has_new_rules:
                changed.append(self._read(visit, signature, listing))
            elif subfolders:
                prefix = os.path.join(visit.path, b"")
                beneath += [_Visit(prefix + name) for name in subfolders.split(b"/")]
        self._sort_out(changed)
        self._changed += changed
        for visit, _, old, new in changed:
            for name, entry in new.items():
                if entry.version.is_folder and entry.state == "kept":
                    was_ignored = visit.was_ignored or (name in old and old[name].state == "ignored")
                    beneath.append(_Visit(os.path.join(visit.path, name), visit.has_new_rules, was_ignored))
        return beneath

    def _read(self, visit: _Visit, signature: bytes, listing: list[_Status]) -> _Changed:
        """Return a folder's new entries. One that has not changed is the old object, and any other is pending."""
        old = entries_of(self._store, visit.path)
        new = {}
        for text, mode, ctime_ns, mtime_ns, size in listing:
            name = os.fsencode(text)
            path = os.path.join(visit.path, name)
            if name == DRAFT or path in self._excluded or (name == b".git" and (path == name or stat.S_ISDIR(mode))):
                continue
            if name in old and old[name].is_as(mode, ctime_ns, mtime_ns, size):
                new[name] = old[name]
            elif version := without_contents(os.path.join(self._store.root, path), mode, size, mtime_ns):
                new[name] = Entry(version, _settled_time(ctime_ns, self._now_ns), mtime_ns, size, "pending")
        rules = [entries.get(b".gitignore") for entries in (old, new)]
        stamps = [entry and (entry.mtime_ns, entry.size) for entry in rules]
        return _Changed(
            visit._replace(has_new_rules=visit.has_new_rules or stamps[0] != stamps[1]), signature, old, new
        )

    def _sort_out(self, changed: list[_Changed]) -> None:
        """Decide which new entries are left out. Only for a folder, or a large or built file, is git asked."""
        fresh: dict[bytes, Entry] = {}
        for visit, _, old, new in changed:
            for name, entry in new.items():
                # A folder that is in the snapshot stays there, or a call could hide its losses by ignoring it.
                stays = entry.state == "kept" and name not in LIKELY_REBUILT
                if entry.version.is_folder and visit.has_new_rules and not stays:
                    entry = new[name] = Entry(entry.version, 0, 0, 0, "pending")
                if entry is not old.get(name):
                    fresh[os.path.join(visit.path, name)] = entry
        doubtful = [
            path
            for path, entry in fresh.items()
            if entry.version.is_folder or entry.size > SMALL_BYTES or path.endswith(BUILT_FILES)
        ]
        rebuilt = {path for path in doubtful if os.path.basename(path) in REBUILT}
        ignored = rebuilt | self._store.objects.ignored([path for path in doubtful if path not in rebuilt])
        ignored -= repository.tracked(self._store.root, ignored)
        for path, entry in fresh.items():
            if path in ignored:
                entry.state = "ignored"
            elif entry.version.is_kept:
                entry.state = "kept"
            else:
                self._fresh[path] = entry

    def _drop_subfolders(self, changed: _Changed) -> Iterator[Change]:
        """Forget the subfolders that have gone or are now ignored, and yield the loss of what the former held."""
        for name, entry in changed.old.items():
            now = changed.new.get(name)
            is_there = now is not None and now.version.is_folder
            if entry.version.is_folder and not (is_there and now and now.state == "kept"):
                losses = self._drop(os.path.join(changed.visit.path, name))
                yield from () if is_there else losses

    def _drop(self, top: bytes) -> list[Change]:
        losses: list[Change] = []
        folders = [top]
        for folder in folders:
            entries = entries_of(self._store, folder)
            self._store.database.execute("DELETE FROM folders WHERE path = ?", [folder])
            folders += [os.path.join(folder, name) for name, entry in entries.items() if entry.version.is_folder]
            losses += _differences(_Changed(_Visit(folder), b"", entries, {}))
        return losses


def _differences(changed: _Changed) -> Iterator[Change]:
    """Yield a folder's changes. Of what is ignored, only a loss is news, and it is one that was not kept."""
    for name in changed.old.keys() | changed.new.keys():
        old, new = changed.old.get(name), changed.new.get(name)
        path = os.path.join(changed.visit.path, name)
        if old is not None and old.state == "ignored":
            if new is None or new.version.is_folder != old.version.is_folder or (old.size and not new.size):
                yield Change(path, Version.unkept(stat.S_IFREG, old.size, old.mtime_ns), None)
        elif old is None:
            if new is not None and new.state != "ignored":
                yield Change(path, None, new.version)
        elif new is None or old.version != new.version:
            yield Change(path, old.version, new.version if new else None)


def fill(store: UndoStore) -> int:
    """Keep one batch of the pending files, and return how many are left. One that has changed is left to a scan."""
    query = "SELECT path, signature FROM folders WHERE pending ORDER BY newest DESC LIMIT ?"
    folders = []
    files: dict[bytes, Entry] = {}
    for folder, signature in store.database.execute(query, [FILES_AT_ONCE]).fetchall():
        folders.append((folder, signature, entries := entries_of(store, folder)))
        files |= {os.path.join(folder, name): entry for name, entry in entries.items() if entry.state == "pending"}
        if len(files) >= FILES_AT_ONCE // 2:
            break
    unkept = {path: entry.version for path, entry in files.items()}
    _keep(store, files, _kept_bytes(store), at_most=FILES_AT_ONCE)
    for path, entry in files.items():
        if entry.state == "kept" and not _has_same_contents(os.path.join(store.root, path), entry):
            entry.version, entry.state = unkept[path], "unkept"
    for row in folders:
        _save(store, *row)
    return pending_files(store)


def _has_same_contents(path: bytes, entry: Entry) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return (status.st_mtime_ns, status.st_size) == (entry.mtime_ns, entry.size)
