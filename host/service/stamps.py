"""Notices that files have changed, at the cost of one `stat` each, which every message can afford."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from hookfold.host.base.absence import is_absent

#: A file's time of change, inode and size.
Stamp = tuple[int, int, int] | None

_UNREACHABLE: Stamp = 0, 0, -1
#: The kernel dates a change by a clock that ticks only every few milliseconds.
_TICK_NS = 20_000_000


def stamp(path: Path | str) -> Stamp:
    """Return something that differs after any change to the file. None means that it is absent."""
    try:
        found = os.stat(path)
    except OSError:
        return None if is_absent(path) else _UNREACHABLE
    return found.st_ctime_ns, found.st_ino, found.st_size


class Stamps:
    """The state of the files that one load read. Make it before that load, and `add` what it turned out to read."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._began = time.time_ns()
        self._known = {path: stamp(path) for path in paths}
        self._is_in_doubt = False

    def add(self, paths: Iterable[Path]) -> None:
        """Add the files that the load read.

        One that changed during the load may have been read before that, so it counts as changed.
        """
        self._known = {path: stamp(path) for path in paths} | self._known
        changed_at = (found[0] for found in self._known.values() if found)
        self._is_in_doubt = any(self._began - _TICK_NS < when < time.time_ns() for when in changed_at)

    def have_changed(self) -> bool:
        return self._is_in_doubt or any(stamp(path) != known for path, known in self._known.items())
