"""Looks at the paths that a call names. That needs no scan of the project, and reaches into ignored folders too."""

import contextlib
import glob
import itertools
import os
import re
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import NamedTuple

from hookfold.host.undo.snapshot import MAX_FILES, entries_of
from hookfold.host.undo.store import BLOCK, Call, UndoStore, WatchedPath
from hookfold.host.undo.versions import DRAFT, LIKELY_REBUILT, REBUILT, Version, folders_above, without_contents
from hookfold.protocol.limits import MB


class NamedLimits(NamedTuple):
    files: int
    bytes: int


#: How much that is not in the snapshot one call may wait for, and how much of that may be a build's output.
MOST = NamedLimits(20_000, 500 * MB)
_MOST_BUILT = NamedLimits(1_000, 20 * MB)
_MARKS_OF_A_BUILD = (b"pyvenv.cfg", b"CACHEDIR.TAG")

_Statuses = dict[bytes, os.stat_result]


class TooLarge(Exception):
    """A target holds more than can be kept."""


def is_likely_built(path: bytes) -> bool:
    return any(name in REBUILT or name in LIKELY_REBUILT for name in path.split(b"/"))


def targets_for(store: UndoStore, path: bytes, *, is_deep: bool, follows: bool) -> list[WatchedPath]:
    """Return the targets within the project that an absolute path stands for, with the links on its way resolved."""
    if b"\0" in path:
        return []
    folder, name = os.path.split(path)
    if name in (b"", b".", b".."):
        places = [os.path.realpath(path)]
    else:
        unfollowed = os.path.join(os.path.realpath(folder), name)
        places = [os.path.realpath(path), unfollowed] if follows else [unfollowed]
    inside = (place for place in dict.fromkeys(places) if (place + b"/").startswith(store.root.rstrip(b"/") + b"/"))
    return [WatchedPath(place[len(store.root) :].strip(b"/"), is_deep) for place in inside]


class Look:
    """One look at some targets. It is made for each, since it remembers the snapshot and how much it has kept."""

    def __init__(self, store: UndoStore) -> None:
        self._store = store
        self._entries = cache(partial(entries_of, store))
        self._excluded = {b".git", *store.facts.excluded}
        self._left = NamedLimits(MOST.files, min(MOST.bytes, store.room))
        #: Whether a build's output was too large, or a file has other names too. A scan may cover those.
        self.has_left_out = False
        #: The folders that were not looked into. What is found in them later is not new for that.
        self.skipped: list[bytes] = []

    def at(self, target: WatchedPath, *, follows: bool = True) -> dict[bytes, Version | None]:
        """Keep all that a target stands for, and return it. Raises TooLarge, having kept none of it."""
        statuses: _Statuses = {}
        built: list[bytes] = []
        for path in self._matches(target, follows and not target.is_deep):
            self._walk(path, target.is_deep, statuses, built)
        versions = self._versions(statuses, self._left)
        for folder in built:
            try:
                self._walk(folder, True, statuses := {}, None)
                versions |= self._versions(statuses, NamedLimits(*map(min, self._left, _MOST_BUILT)))
            except TooLarge:
                self.has_left_out = True
                self.skipped.append(folder)
        return versions

    def status(self, path: bytes) -> os.stat_result | None:
        """Return a path's status, unless it is absent, lies beyond a link, or is never kept."""
        holders = folders_above(path)
        whole = os.path.join(self._store.root, path)
        if not self._excluded.isdisjoint([path, *holders]) or os.path.basename(path) == DRAFT:
            return None
        try:
            is_direct = not holders or os.path.realpath(os.path.dirname(whole)) == os.path.dirname(whole)
            return os.lstat(whole) if is_direct else None
        except OSError:
            return None

    def _matches(self, target: WatchedPath, follows: bool) -> Iterator[bytes]:
        """Yield a target's path as it stands and, if it is a glob, what it matches within the project."""
        path, root = target.path, self._store.root
        yield path
        if b"**" in path:
            start = os.path.dirname(re.split(rb"[*?[]", path)[0])
            everything: _Statuses = {}
            self._walk(start, True, everything, [])
            pattern = path.replace(b"**/", b"*")
            yield from (one for one in everything if fnmatchcase(one, pattern) and self._has_name(one, path))
        elif glob.has_magic(path):
            folder, name = os.path.split(path)
            if os.path.isdir(self._store.whole(folder)):  # Its name may have brackets in it.
                path = os.path.join(glob.escape(folder), name)
            for found in itertools.islice(glob.iglob(path, root_dir=root), MAX_FILES):
                for one in targets_for(self._store, os.path.join(root, found), is_deep=False, follows=follows):
                    yield one.path

    @staticmethod
    def _has_name(path: bytes, pattern: bytes) -> bool:
        return fnmatchcase(os.path.basename(path), os.path.basename(pattern))

    def _walk(self, top: bytes, is_deep: bool, statuses: _Statuses, built: list[bytes] | None) -> None:
        """Add the status of a path, and perhaps of all beneath it. A build's folders are put off to `built`."""
        if top in statuses or (status := self.status(top)) is None:
            return
        waiting = [(top, status)]
        while waiting:
            path, status = waiting.pop()
            if is_deep and stat.S_ISDIR(status.st_mode):
                if self._is_rebuilt(path):
                    self.skipped.append(path)
                    continue
                if built is not None and is_likely_built(path):
                    built.append(path)
                    continue
                waiting += self._listing(path)
            if path:
                statuses[path] = status
            if len(statuses) > (MAX_FILES if built is not None else MOST.files):
                raise TooLarge

    def _listing(self, folder: bytes) -> Iterator[tuple[bytes, os.stat_result]]:
        with contextlib.suppress(OSError), os.scandir(os.path.join(self._store.root, folder)) as entries:
            for entry in entries:
                if (path := os.path.join(folder, entry.name)) not in self._excluded:
                    with contextlib.suppress(OSError):
                        yield path, entry.stat(follow_symlinks=False)

    def _is_rebuilt(self, folder: bytes) -> bool:
        """Return whether a build makes this folder again, and it is not in the snapshot."""
        whole = os.path.join(self._store.root, folder)
        is_marked = any(os.path.exists(os.path.join(whole, mark)) for mark in _MARKS_OF_A_BUILD)
        return bool(folder) and (is_marked or not REBUILT.isdisjoint(folder.split(b"/"))) and not self._entries(folder)

    def _versions(self, statuses: _Statuses, allowance: NamedLimits) -> dict[bytes, Version | None]:
        """Keep these files. One that is as the snapshot has it costs nothing."""
        versions: dict[bytes, Version | None] = {}
        sizes = {}
        for path, status in statuses.items():
            mode, size, mtime_ns = status.st_mode, status.st_size, status.st_mtime_ns
            self.has_left_out |= stat.S_ISREG(mode) and status.st_nlink > 1
            folder, name = os.path.split(path)
            entry = self._entries(folder).get(name)
            if entry and entry.version.object_id and entry.is_as(mode, status.st_ctime_ns, mtime_ns, size):
                versions[path] = entry.version
                continue
            versions[path] = without_contents(os.path.join(self._store.root, path), mode, size, mtime_ns)
            if stat.S_ISREG(mode):
                sizes[path] = size
        total = sum(max(size, BLOCK) for size in sizes.values())
        if len(sizes) > allowance.files or total > allowance.bytes:
            raise TooLarge
        self._left = NamedLimits(self._left.files - len(sizes), self._left.bytes - total)
        ids = self._store.keep(sizes)
        return versions | {path: Version(statuses[path].st_mode, object_id) for path, object_id in ids.items()}

    def again(self, call: Call) -> dict[bytes, Version | None]:
        """Return what is now at the paths that a call watches, and at any new ones that its targets stand for."""
        now: dict[bytes, Version | None] = {}
        for target in call.targets:
            with contextlib.suppress(TooLarge):
                now |= self.at(target, follows=False)
        if skipped := set(call.skipped):
            was_seen = (
                path for path in now if path in call.watched or skipped.isdisjoint([path, *folders_above(path)])
            )
            now = {path: now[path] for path in was_seen}
        statuses = {path: self.status(path) for path in call.watched.keys() - now.keys()}
        for path, status in statuses.items():
            whole = os.path.join(self._store.root, path)
            now[path] = status and without_contents(whole, status.st_mode, status.st_size, status.st_mtime_ns)
        with contextlib.suppress(TooLarge):
            now |= self._versions({path: status for path, status in statuses.items() if status}, self._left)
        return now
