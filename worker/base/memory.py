"""Who has taken the worker's memory. The one who runs out is often not the one who took it."""

import gc
import mmap
import os
from typing import NoReturn

from hookfold.protocol.limits import MB
from hookfold.protocol.messages import PAGE

#: Segment, path key, link and step, as on the page.
Place = tuple[int, int, int, int]

_BASELINE_MB = 64


def _can_map(size_mb: int) -> bool:
    try:
        mmap.mmap(-1, size_mb * MB).close()
    except (OSError, MemoryError):
        return False
    return True


class Accounts:
    """Measuring costs system calls, so it is on only for loads and replays: a crash is blamed only once it recurs."""

    def __init__(self, page: mmap.mmap, memory_mb: int) -> None:
        self._page, self._memory_mb = page, memory_mb
        self.is_on = False
        #: For each owner, the megabytes that it has taken, and its largest single taking with the place of that.
        self._taken: dict[int, int] = {}
        self._largest: dict[int, tuple[int, Place]] = {}

    def free_mb(self) -> int:
        low, high = 0, self._memory_mb
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if _can_map(middle) else (low, middle - 1)
        return low

    def charge(self, owner: int, place: Place, free_before_mb: int) -> None:
        taken = free_before_mb - self.free_mb()
        self._taken[owner] = self._taken.get(owner, 0) + taken
        if owner not in self._largest or taken > self._largest[owner][0]:
            self._largest[owner] = taken, place

    def forget(self, owner: int) -> None:
        self._taken.pop(owner, None)
        self._largest.pop(owner, None)

    def close_replays(self) -> None:
        """What was taken in a dispatch that has ended can no longer be blamed on a step."""
        self.is_on = False
        for owner in [owner for owner, (_, place) in self._largest.items() if place[0] > 0]:
            self.forget(owner)

    def exit_if_exhausted(self, *, ran_out: bool) -> None:
        """Memory that is kept would fail the neighbours. A fresh worker and a replay tell who kept it."""
        if ran_out:
            gc.collect()
        if not _can_map(max((self._memory_mb - _BASELINE_MB) // 2 if ran_out else 0, self._memory_mb // 32, 1)):
            self.exit()

    def exit(self) -> NoReturn:
        """With the page naming the largest holder, if there is one to speak of."""
        owner = max(self._taken, key=self._taken.__getitem__, default=None)
        if owner is not None and self._taken[owner] >= self._memory_mb // 8:
            PAGE.pack_into(self._page, 0, 0, *self._largest[owner][1])
        os.write(2, b"out of memory: the worker reached its limit memory_mb\n")
        os._exit(1)
