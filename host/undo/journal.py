"""Gives each change in the project to the call that made it.

A call is *open* from just before its tool runs until it ends. One that names all its files has only those watched. For
any other, the project is scanned at its start and at its end. What a scan finds while no such call is open is the
person's own work, and is listed nowhere. Where calls overlap, a change goes to the one that names its path, or else to
the one that is ending, or else to the latest. So each change is listed once.
"""

import contextlib
import itertools
import os
import time
from typing import NamedTuple

import psutil

from hookfold.host.undo import snapshot
from hookfold.host.undo.named import Look, TooLarge, is_likely_built, targets_for
from hookfold.host.undo.store import Call, UndoStore, WatchedPath, end_mark
from hookfold.host.undo.versions import BUILT_FILES, Change, Version, folders_above
from hookfold.protocol.limits import MB

#: A call that has been open for this long is taken to have ended.
_OPEN_SECONDS = 2 * 3600
#: After a project is found too large to scan, it is not tried again for this long.
_RETRY_SECONDS = 600


class Named(NamedTuple):
    """A path or a glob that a call is seen to change."""

    path: bytes
    is_deep: bool
    #: Whether the change goes through a link at the path's end, as a write does and a deletion does not.
    follows: bool
    #: Whether the call surely deletes or overwrites it.
    is_destroyed: bool


class Begun(NamedTuple):
    #: What the call destroys that is too large to keep.
    too_large: list[bytes]
    #: Why the project cannot be scanned, if the call needed that.
    why_no_scan: str | None
    #: How many files the snapshot has yet to keep.
    pending: int


def why_no_scan(store: UndoStore, home: bytes) -> str | None:
    if (os.path.realpath(home) + b"/").startswith(store.root.rstrip(b"/") + b"/"):
        return "it holds the whole home folder"
    if time.time() - store.facts.overflowed < _RETRY_SECONDS:
        return f"it has over {snapshot.MAX_FILES:,} files"
    return None


def begin(store: UndoStore, new: Call, named: list[Named], home: bytes) -> Begun:
    """Open a call, or add to the open one that has the same key. Keep what it may change."""
    calls = _still_open(store)
    call = next((one for one in calls if one.key == new.key), new)
    if call is not new and new.summary not in call.summary:
        call.summary = f"{call.summary}, {new.summary}"[:200]
    may_scan = why_no_scan(store, home) is None
    has_scanned = new.may_change_all and may_scan and _scan(store, [one for one in calls if one is not new])
    look = Look(store)
    too_large = []
    for one in named:
        for target in targets_for(store, one.path, is_deep=one.is_deep, follows=one.follows):
            try:
                _watch(call, look, target)
            except TooLarge:
                look.has_left_out = True
                if not is_likely_built(target.path):
                    call.unkept.append(target.path)
                    if one.is_destroyed:
                        too_large.append(target.path)
    if look.has_left_out and may_scan and not new.may_change_all:
        has_scanned = _scan(store, calls)
    needed = new.may_change_all
    call.may_change_all = has_scanned or (call is not new and call.may_change_all)
    call.time = store.now()
    for opened in calls if call is not new else [*calls, new]:
        store.save(opened)
    pending = snapshot.pending_files(store) if has_scanned else 0
    return Begun(too_large, why_no_scan(store, home) if needed else None, pending)


def _watch(call: Call, look: Look, target: WatchedPath) -> None:
    """Keep a target. If nothing is there yet, all that comes there is the call's, with the folders made for it."""
    found: dict[bytes, Version | None] = look.at(target)
    if look.status(target.path) is None:
        target = WatchedPath(target.path, is_deep=target.is_deep or not found)
        found |= {path: None for path in (target.path, *folders_above(target.path)) if look.status(path) is None}
    call.watched = found | call.watched
    call.targets.append(target)
    call.skipped = list(dict.fromkeys([*call.skipped, *look.skipped]))


def end(store: UndoStore, keys: set[str], *, has_run: bool = True, is_on_time: bool = True) -> list[Call]:
    """Close the open calls that have these keys, and return them. One whose tool did not run gets no more changes."""
    calls = _still_open(store, but=keys)
    ending = [call for call in calls if call.key in keys]
    if has_run:
        _catch_up(store, calls, ending)
    for call in ending:
        call.has_true_end = is_on_time
        if not has_run:
            call.unkept.clear()
        _close(store, call)
    for call in calls:
        store.save(call)
    return ending


def catch_up(store: UndoStore) -> None:
    """Give the open calls what has changed so far. A CLI does not always report a call that the person interrupted."""
    calls = _still_open(store)
    _catch_up(store, calls, calls)
    for call in calls:
        store.save(call)


def refresh(store: UndoStore, home: bytes) -> None:
    """Bring the snapshot up to date, or take the first, while no call waits for it."""
    if why_no_scan(store, home) is None:
        _scan(store, calls := _still_open(store))
        for call in calls:
            store.save(call)


def _still_open(store: UndoStore, but: set[str] | None = None) -> list[Call]:
    """Return the open calls, the latest first, having closed those whose end nobody will report."""
    calls = sorted(store.calls(is_open=True), key=lambda call: -call.began)
    marks = {call.id: end_mark(store.place, call.key) for call in calls}
    orphans = [
        call
        for call in calls
        if call.key not in (but or ())
        and (not _is_alive(call.owner) or time.time() - call.began > _OPEN_SECONDS or marks[call.id].exists())
    ]
    _catch_up(store, calls, orphans)
    for call in orphans:
        if marks[call.id].exists():
            _drop_changes_after(store, call, marks[call.id].stat().st_mtime_ns)
        _close(store, call)
        store.save(call)
    if orphans:
        store.commit()
    for call in orphans:
        marks[call.id].unlink(missing_ok=True)
    store.orphans += orphans
    return [call for call in calls if call.is_open]


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _drop_changes_after(store: UndoStore, call: Call, ended_ns: int) -> None:
    """Take from a call the files that were written after it had ended."""
    for path, change in list(call.changes.items()):
        with contextlib.suppress(OSError):
            if change.after and os.lstat(store.whole(path)).st_ctime_ns > ended_ns:
                del call.changes[path]


def _close(store: UndoStore, call: Call) -> None:
    call.is_open, call.time = False, store.now()
    call.targets, call.watched, call.skipped = [], {}, []
    lost = (path for path in call.unkept if not (is_likely_built(path) or path.endswith(BUILT_FILES)))
    call.unkept = sorted(set(lost) - call.changes.keys())


def _catch_up(store: UndoStore, calls: list[Call], due: list[Call]) -> None:
    """Find what the calls that are `due` have changed. `calls` are all that are open."""
    if any(call.may_change_all for call in due):
        _scan(store, [*due, *calls])
    for call in due:
        if call.targets:
            now = Look(store).again(call)
            found = [Change(path, call.watched.get(path), version) for path, version in now.items()]
            for change in _unexplained(store, [one for one in found if one.before != one.after], call.time):
                if change.path in call.watched or change.path not in call.changes:
                    call.add(change)
            call.watched, call.time = now, store.now()


def _scan(store: UndoStore, calls: list[Call]) -> bool:
    """Scan, and give each change to the first of these calls that may have made it. Return False if it is too large."""
    since = store.facts.scanned
    default = next((call for call in calls if call.may_change_all), None)
    try:
        changes = snapshot.Scan(store).run()
    except snapshot.TooManyFiles:
        store.facts.overflowed = time.time()
        for call in calls:
            if call.may_change_all:
                call.unkept.append(b".")
            call.may_change_all = False
        return False
    if default is not None:
        for change in _unexplained(store, changes, since):
            _give(change, calls, default)
    return True


def _give(change: Change, calls: list[Call], default: Call) -> None:
    """Give a change to the call that names its path and has not yet seen it, or else to `default`."""
    path, before = change.path, change.before
    watcher = next((call for call in calls if call.watched.get(path, change.after) != change.after), None)
    if watcher is None:
        has_better_copy = before and not before.is_kept and any(path in call.watched for call in calls)
        if not has_better_copy:
            default.add(change)
        return
    if watcher is not default and (before is None or before.is_kept):
        default.add(Change(path, before, watcher.watched[path]))  # That was done before the watcher began.
    watcher.add(Change(path, watcher.watched[path], change.after))
    watcher.watched[path] = change.after


def _unexplained(store: UndoStore, changes: list[Change], since: float) -> list[Change]:
    """Take out of these changes whatever a call or an undo that has ended since then is known to have done."""
    left = {change.path: change for change in changes}
    for call in store.calls(is_open=False, since=since) if left else ():
        for path in left.keys() & call.changes.keys():
            if left[path].after == call.changes[path].after:
                left[path] = Change(path, left[path].before, call.changes[path].before)
    return [change for change in left.values() if change.before != change.after]


def prune(store: UndoStore) -> None:
    """Forget the calls that are too old, and then the oldest until the store fits. Delete what only they needed."""
    if not store.is_past_bounds():
        return
    sizes = store.objects.sizes()
    needed = {object_id for object_id in snapshot.object_ids(store) if object_id}
    used = sum(sizes.get(object_id, 0) for object_id in needed)
    room = 0.9 * store.facts.max_mb * MB - store.database_bytes()
    is_first, is_full = True, False
    for call in itertools.chain(store.calls(is_open=True), store.calls(is_open=False)):
        versions = [*(change.before for change in call.changes.values()), *call.watched.values()]
        own = {version.object_id for version in versions if version and version.object_id} - needed
        size = sum(sizes.get(object_id, 0) for object_id in own)
        if not call.is_open:
            is_full = is_full or (used + size > room and not is_first)
            is_first = False
        if not call.is_open and (is_full or call.time < store.oldest_time):
            store.forget(call)
        else:
            needed |= own
            used += size
    store.facts.used = used
    store.commit()
    for object_id in sizes.keys() - needed:
        store.objects.delete(object_id)
