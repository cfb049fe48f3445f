"""Puts back what calls changed, and loses nothing in doing so.

1. `plan` compares each file with what the call left. One that has changed since is left alone, unless that is forced.
2. `restore` keeps the present state of every file in the plan, and saves the undo as a call, before it changes any.
3. Each file is written under another name and then renamed, so a kill or a full disk leaves it whole, old or new.

Every path is opened a folder at a time, and through no link, so nothing outside the project is ever changed.
"""

import contextlib
import errno
import itertools
import math
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hookfold.host.undo.objects import CopyObject
from hookfold.host.undo.snapshot import SMALL_BYTES
from hookfold.host.undo.store import Call, UndoStore
from hookfold.host.undo.versions import DRAFT, Change, UndoError, Version, folders_above, without_contents

_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NEW_FOLDER = Version(stat.S_IFDIR | 0o755)
CHANGED_SINCE = "it has changed since"
MAY_BE_MOVED = "the call lost files that were not kept, and may have moved one of them here"


class RestorePlan(NamedTuple):
    #: From what is there now to what is to be there.
    steps: dict[bytes, Change]
    #: The paths that are left as they are, each with the reason.
    left: dict[bytes, str]
    #: The status that each path had when it was looked at.
    seen: dict[bytes, os.stat_result | None]


@contextlib.contextmanager
def _folder_of(root: bytes, path: bytes) -> Iterator[int]:
    """Open the folder that holds a path. Raises OSError if the way there is missing, or has a file or a link in it."""
    descriptor = os.open(root, _OPEN_FOLDER)
    try:
        for name in path.split(b"/")[:-1]:
            outer, descriptor = descriptor, os.open(name, _OPEN_FOLDER, dir_fd=descriptor)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


def _status(root: bytes, path: bytes) -> os.stat_result | None:
    try:
        with _folder_of(root, path) as folder:
            return os.lstat(os.path.basename(path), dir_fd=folder)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES):
            return None
        raise


def plan(store: UndoStore, calls: Sequence[Call], *, force: bool, syncs: bool = False) -> RestorePlan:
    """Work out how to reverse these calls, which are newest first. It keeps the present contents of their files."""
    seen = {path: _status(store.root, path) for call in calls for path in call.changes}
    files = {path: status.st_size for path, status in seen.items() if status and stat.S_ISREG(status.st_mode)}
    ids = store.keep(_within_bounds(store, files), syncs=syncs)
    has_unkept_loss = any(call.unkept for call in calls)
    steps: dict[bytes, Change] = {}
    left = {}
    for path, status in seen.items():
        # A file that was too large to keep when its call ended is known only by its size and its time.
        by_status = status and without_contents(store.whole(path), status.st_mode, status.st_size, status.st_mtime_ns)
        present = Version(status.st_mode, ids[path]) if status and path in ids else by_status
        if status and (present is None or not present.is_kept):
            left[path] = "what is there now cannot be kept, being too large or unreadable; move it away yourself"
            continue
        wanted, is_reversed_whole = _reversed(calls, path, present, by_status, force=force)
        if not is_reversed_whole:
            left[path] = CHANGED_SINCE
        if wanted == present:
            continue
        if has_unkept_loss and not force and path in files and (wanted is None or files[path] > SMALL_BYTES):
            left[path] = MAY_BE_MOVED
        else:
            steps[path] = Change(path, present, wanted)
    for folder in {folder for path in left for folder in folders_above(path)} & steps.keys():
        if steps[folder].after is None:
            del steps[folder]
    _provide_folders(store.root, steps, seen)
    return RestorePlan(steps, left, seen)


def _within_bounds(store: UndoStore, sizes: dict[bytes, int]) -> dict[bytes, int]:
    """Return the files that the store could go on holding, the smallest first. No other may be replaced."""
    ordered = sorted(sizes, key=sizes.__getitem__)
    totals = itertools.accumulate(sizes[path] for path in ordered)
    fitting = (path for path, total in zip(ordered, totals, strict=True) if total <= store.room)
    return {path: sizes[path] for path in fitting if sizes[path] <= store.max_file_bytes}


def _reversed(
    calls: Sequence[Call], path: bytes, present: Version | None, by_status: Version | None, *, force: bool
) -> tuple[Version | None, bool]:
    """Take a path back through its calls. Return its version then, and False if somebody's edit stopped that."""
    version = present
    reversed_since = math.inf
    for call in _latest_change_first(calls, path):
        change = call.changes[path]
        is_as_left = version == change.after or (version is present and by_status == change.after)
        is_as_left |= _is_same_folder(version, change.after)
        if not (is_as_left or force) and _is_same_folder(version, change.before):
            continue  # Somebody has made the folder again, and it keeps the mode that they gave it.
        is_covered_by_a_longer_call = call.time >= reversed_since
        if is_as_left or (force and not is_covered_by_a_longer_call):
            version, reversed_since = change.before, call.began or call.time
        elif version != change.before and not is_covered_by_a_longer_call:
            return version, False
    return version, True


def _provide_folders(root: bytes, steps: dict[bytes, Change], seen: dict[bytes, os.stat_result | None]) -> None:
    """Amend a plan, so that each folder into which it puts something stays or is made."""
    for folder in {folder for step in steps.values() if step.after for folder in folders_above(step.path)}:
        step = steps.get(folder)
        if step is None and _status(root, folder) is None:
            steps[folder], seen[folder] = Change(folder, None, _NEW_FOLDER), None
        elif step and step.after is None and step.is_of_folder:
            del steps[folder]
        elif step and step.after is None:
            steps[folder] = Change(folder, step.before, _NEW_FOLDER)


def _latest_change_first(calls: Sequence[Call], path: bytes) -> list[Call]:
    """Return the calls that changed a path. Of two that overlapped, the one that ended last may have come first."""
    ordered: list[Call] = []
    for call in calls:
        if (change := call.changes.get(path)) is not None:
            earlier = (
                position
                for position, other in enumerate(ordered)
                if 0 < other.began < call.time and other.changes[path].after == change.before
            )
            ordered.insert(next(earlier, len(ordered)), call)
    return ordered


def _is_same_folder(one: Version | None, other: Version | None) -> bool:
    return one is not None and other is not None and one.is_folder and other.is_folder


def restore(
    store: UndoStore, planned: RestorePlan, summary: str, advance: Callable[[float], None]
) -> tuple[Call, dict[bytes, str]]:
    """Carry a plan out. Return the undo as a call, and the paths that could not be put back, each with the reason."""
    undo = store.new_call(None, "undo", summary)
    undo.changes = dict(planned.steps)
    store.save(undo)
    store.commit()
    failed: dict[bytes, str] = {}
    ordered = sorted(planned.steps.values(), key=lambda step: step.path)

    def attempt(step: Change, work: Callable[[int, bytes], None]) -> None:
        if step.path in undo.changes:
            try:
                with _folder_of(store.root, step.path) as folder:
                    work(folder, os.path.basename(step.path))
            except (OSError, UndoError) as error:
                del undo.changes[step.path]
                if why := _reason(step, error):
                    failed[step.path] = why

    with store.objects.reading() as copy:
        for step in ordered:
            if step.before and step.before.is_folder:  # It must be possible to write in it.
                attempt(step, lambda folder, name: _set_mode(folder, name, None))
        for step in reversed(ordered):
            if step.before and (step.after is None or step.before.is_folder != step.after.is_folder):
                attempt(step, _FileStep(step, planned.seen[step.path], copy).remove)
        for step in ordered:
            if step.after:
                attempt(step, _FileStep(step, planned.seen[step.path], copy).put)
            advance(1)
    for step in reversed(ordered):
        final = step.after if step.path in undo.changes else step.before
        if final and final.is_folder:
            with contextlib.suppress(OSError), _folder_of(store.root, step.path) as folder:
                _set_mode(folder, os.path.basename(step.path), final.mode)
    for path in failed:  # One may have been removed to make way, and then not replaced.
        if (step := planned.steps[path]).before and _status(store.root, path) is None:
            undo.changes[path] = Change(path, step.before, None)
    store.save(undo)
    return undo, failed


def _reason(step: Change, error: Exception) -> str | None:
    """Return why a step failed, or None if that does not matter: a new folder may stay for what else is in it."""
    if not isinstance(error, OSError):
        return str(error)
    if error.errno == errno.ENOTEMPTY:
        return None if step.after is None else "a folder with other files is in its place"
    if error.errno in (errno.ELOOP, errno.ENOTDIR):
        return "a link or a file is in the place of its folder"
    return (error.strerror or str(error)).lower()


def _set_mode(folder: int, name: bytes, mode: int | None) -> None:
    """Give a folder this mode, or with None, all rights for its owner."""
    status = os.lstat(name, dir_fd=folder)
    if stat.S_ISDIR(status.st_mode):
        os.chmod(name, stat.S_IMODE(status.st_mode | 0o700 if mode is None else mode), dir_fd=folder)


class _FileStep(NamedTuple):
    """One step of a plan. Each method takes the open folder that holds its path, and its name there."""

    change: Change
    seen: os.stat_result | None
    copy: CopyObject

    def remove(self, folder: int, name: bytes) -> None:
        if self.change.before and self.change.before.is_folder:
            os.rmdir(name, dir_fd=folder)
        else:
            self._require_unchanged(folder, name)
            os.unlink(name, dir_fd=folder)

    def put(self, folder: int, name: bytes) -> None:
        version = self.change.after
        assert version is not None
        if version.is_folder:
            if not _is_same_folder(self.change.before, version):
                os.mkdir(name, 0o700, dir_fd=folder)
                _set_mode(folder, name, version.mode | 0o700)  # now, in case this undo is killed
            return
        with contextlib.suppress(FileNotFoundError):
            os.unlink(DRAFT, dir_fd=folder)
        try:
            self._write_draft(folder, version)
            self._require_unchanged(folder, name)
            os.rename(DRAFT, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(DRAFT, dir_fd=folder)
            raise

    def _write_draft(self, folder: int, version: Version) -> None:
        if version.object_id is None:
            os.symlink(version.content, DRAFT, dir_fd=folder)
            return
        with open(os.open(DRAFT, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
            self.copy(version.object_id, file)
            file.flush()
            os.fchmod(file.fileno(), stat.S_IMODE(version.mode))
            if self.change.before is not None:
                os.fsync(file.fileno())

    def _require_unchanged(self, folder: int, name: bytes) -> None:
        """Raise if something is there other than what was kept, as when an editor has just saved it."""
        try:
            now = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            return
        if self.seen is None or _stamp(now) != _stamp(self.seen):
            raise UndoError(CHANGED_SINCE)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    """Leave out the time of the last change of status, which the removal of another hard link moves."""
    return status.st_ino, status.st_mode, status.st_mtime_ns, status.st_size
