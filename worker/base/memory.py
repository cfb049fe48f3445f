"""Who has taken the worker's memory. The one who runs out is often not the one who took it."""

import gc
import mmap
import os
from collections.abc import Sized
from typing import NoReturn

from hookfold.protocol.limits import MB
from hookfold.protocol.messages import IN_STEP, PAGE, SHORT_OF_MEMORY
from hookfold.protocol.template import Settings

#: Segment, path key, link and step, as on the page.
Place = tuple[int, int, int, int]
#: A plugin, and the segment in which it took memory; below 0 for its load.
Holder = tuple[int, int]

#: The share of the cap that others may hold while a step still counts as having been alone.
_NEGLIGIBLE = 1 / 16


def _can_map(size_mb: int) -> bool:
    try:
        mmap.mmap(-1, size_mb * MB).close()
    except (OSError, MemoryError):
        return False
    return True


class Accounts:
    """Measuring costs system calls, so it is on only for loads and replays: a crash is blamed only once it recurs."""

    def __init__(self, page: mmap.mmap, settings: Settings, plugins: Sized, segments: Sized) -> None:
        self._page, self._memory_mb, self._can_be_separated = page, settings.limits.memory_mb, settings.can_be_parted
        self._plugins, self._segments = plugins, segments
        self.is_on = False
        self._free_mb = self._memory_mb
        self._room_mb = self.free_mb()
        #: For each holder, the megabytes that it has taken, and its largest single taking with the place of that.
        self._taken: dict[Holder, int] = {}
        self._largest: dict[Holder, tuple[int, Place]] = {}

    def free_mb(self) -> int:
        last = self._free_mb
        if last and _can_map(last) and not _can_map(last + 1):  # as it is after most steps
            return last
        low, high = 0, self._memory_mb
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if _can_map(middle) else (low, middle - 1)
        self._free_mb = low
        return low

    def measure(self) -> int | None:
        """Before a step that is to be charged. Plugins that would be parted at a shortage need no accounts."""
        return None if self._would_be_separated() else self.free_mb()

    def _would_be_separated(self) -> bool:
        return self._can_be_separated and len(self._plugins) > 1

    def charge(self, plugin: int, place: Place, free_before_mb: int) -> None:
        holder, taken = (plugin, place[0]), free_before_mb - self.free_mb()
        self._taken[holder] = self._taken.get(holder, 0) + taken
        if holder not in self._largest or taken > self._largest[holder][0]:
            self._largest[holder] = taken, place

    def forget(self, *, plugin: int | None = None, segment: int | None = None) -> None:
        """What was taken in a dispatch that has ended can no longer be blamed on a step."""
        for holder in [holder for holder in self._taken if holder[0] == plugin or holder[1] == segment]:
            del self._taken[holder], self._largest[holder]

    def is_nearly_full(self) -> bool:
        return not _can_map(max(self._memory_mb // 32, 1))

    def judge_shortage(self, plugin: int, segment: int) -> bool:
        """After that plugin's step. Gives whether the fault is its own; or exits, if a fresh worker would tell more."""
        if self._would_be_separated():
            self._exit(SHORT_OF_MEMORY)
        gc.collect()
        free_mb = self.free_mb()
        own_mb = sum(
            mb for (by, within), mb in self._taken.items() if by == plugin and (within == segment or within < 0)
        )
        company = len(self._segments) - (segment > 0)
        is_alone = len(self._plugins) == 1 and not company
        if is_alone or self._room_mb - free_mb - own_mb <= self._memory_mb * _NEGLIGIBLE:
            if free_mb < self._room_mb // 2:  # what it keeps would fail the hooks that come after
                self._exit(1)
            return True
        if company or not self.is_on or self._holder_of_half():
            self.exit()
        return False

    def _holder_of_half(self) -> Holder | None:
        return next((holder for holder, taken_mb in self._taken.items() if taken_mb >= self._room_mb // 2), None)

    def exit(self) -> NoReturn:
        """With the page naming whoever holds half of the memory, if anyone is known to."""
        if (hog := self._holder_of_half()) is None or self._would_be_separated():
            self._exit(SHORT_OF_MEMORY)
        PAGE.pack_into(self._page, 0, 0, *self._largest[hog][1], IN_STEP)
        self._exit(1)

    def _exit(self, code: int) -> NoReturn:
        os.write(2, b"out of memory: the worker reached its limit memory_mb\n")
        os._exit(code)
