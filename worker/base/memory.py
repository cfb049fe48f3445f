"""Works out who is to blame when a worker runs short of memory.

The kernel caps the worker's whole address space, so the plugin that gets the MemoryError is often not the one that took
the memory. A confined worker cannot ask how much it uses. It finds out how much is free by trying to map memory, and
charges a step with the difference between before and after.

That costs system calls, so accounts are kept only during loads and replays. The first shortage in a shared worker
therefore usually ends it with SHORT_OF_MEMORY, which blames nobody. The host then gives each plugin a worker of its
own, or replays the dispatches; if the shortage comes again, there are accounts to settle it by.

A shortage ends in one of four ways:

- The running plugin is at fault and the memory is free again: its hook fails, and the worker goes on.
- Other plugins hold the memory, but no one of them holds half: the hook counts as hindered, and the worker goes on.
- One plugin keeps half of it: the worker exits with code 1, and the shared page names that plugin's step.
- It is not clear, and a fresh worker would tell more: the worker exits with SHORT_OF_MEMORY.
"""

import gc
import mmap
import os
from collections.abc import Sized
from typing import NoReturn

from hookfold.protocol.limits import MB
from hookfold.protocol.messages import IN_STEP, PAGE, SHORT_OF_MEMORY
from hookfold.protocol.template import Settings

#: A step's segment, path key, link and number, as they are written on the shared page.
Place = tuple[int, int, int, int]
#: A plugin (the id of its builtins), and the segment in which it took memory. A negative segment is its load.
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
    """How much memory each plugin has taken in each segment. The `Meter` owns one for the worker's life.

    `plugins` and `segments` are the port's live collections, of which only the sizes are read.
    """

    def __init__(self, page: mmap.mmap, settings: Settings, plugins: Sized, segments: Sized) -> None:
        self._page = page
        self._memory_mb = settings.limits.memory_mb
        self._can_be_separated = settings.can_be_split
        self._plugins = plugins
        self._segments = segments
        self.is_on = False
        self._free_mb = self._memory_mb
        #: What was free before any plugin was loaded.
        self._room_mb = self.free_mb()
        #: For each holder, the megabytes that it has taken, and its largest single taking with the place of that.
        self._taken: dict[Holder, int] = {}
        self._largest: dict[Holder, tuple[int, Place]] = {}

    def free_mb(self) -> int:
        """Return the most megabytes that can be mapped now, found by a binary search."""
        last = self._free_mb
        if last and _can_map(last) and not _can_map(last + 1):  # as it is after most steps
            return last
        low, high = 0, self._memory_mb
        while low < high:
            middle = (low + high + 1) // 2
            if _can_map(middle):
                low = middle
            else:
                high = middle - 1
        self._free_mb = low
        return low

    def measure(self) -> int | None:
        """Return the free megabytes before a step, or None if the step need not be charged.

        It need not be if a shortage would make the host move each plugin to a worker of its own anyway.
        """
        return None if self._would_be_separated() else self.free_mb()

    def _would_be_separated(self) -> bool:
        return self._can_be_separated and len(self._plugins) > 1

    def charge(self, plugin: int, place: Place, free_before_mb: int) -> None:
        """Charge the plugin with what was taken since `free_before_mb` was measured. A release is a credit."""
        holder = (plugin, place[0])
        taken = free_before_mb - self.free_mb()
        self._taken[holder] = self._taken.get(holder, 0) + taken
        if holder not in self._largest or taken > self._largest[holder][0]:
            self._largest[holder] = taken, place

    def forget(self, *, plugin: int | None = None, segment: int | None = None) -> None:
        """Drop the accounts of a plugin or a segment that is gone, since no step of it can be blamed now."""
        for holder in [holder for holder in self._taken if holder[0] == plugin or holder[1] == segment]:
            del self._taken[holder], self._largest[holder]

    def is_nearly_full(self) -> bool:
        return not _can_map(max(self._memory_mb // 32, 1))

    def judge_shortage(self, plugin: int, segment: int) -> bool:
        """Return whether a shortage after this plugin's step is its own fault.

        This exits instead if the worker cannot usefully go on, or if a fresh worker would tell more.
        """
        if self._would_be_separated():
            self._exit(SHORT_OF_MEMORY)
        gc.collect()
        free_mb = self.free_mb()
        own_mb = sum(
            mb for (by, within), mb in self._taken.items() if by == plugin and (within == segment or within < 0)
        )
        is_loading = segment <= 0
        other_segments = len(self._segments) if is_loading else len(self._segments) - 1
        is_alone = len(self._plugins) == 1 and not other_segments
        others_mb = self._room_mb - free_mb - own_mb
        if is_alone or others_mb <= self._memory_mb * _NEGLIGIBLE:
            if free_mb < self._room_mb // 2:  # what it keeps would fail the hooks that come after
                self._exit(1)
            return True
        if other_segments or not self.is_on or self._holder_of_half():
            self.exit()
        return False

    def _holder_of_half(self) -> Holder | None:
        """Return the holder that has taken half of the memory, if there is one."""
        return next((holder for holder, taken_mb in self._taken.items() if taken_mb >= self._room_mb // 2), None)

    def exit(self) -> NoReturn:
        """End the worker for lack of memory. If one holder has half of it, the page is made to name its step."""
        if (hog := self._holder_of_half()) is None or self._would_be_separated():
            self._exit(SHORT_OF_MEMORY)
        PAGE.pack_into(self._page, 0, 0, *self._largest[hog][1], IN_STEP)
        self._exit(1)

    def _exit(self, code: int) -> NoReturn:
        os.write(2, b"out of memory: the worker reached its limit memory_mb\n")
        os._exit(code)
