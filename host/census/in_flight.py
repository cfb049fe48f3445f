"""Notices dispatches that take long, so that a host which is killed meanwhile has left a trace of them."""

from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Protocol

import anyio

WAITING_SECONDS = 0.25


class TimedDispatch(Protocol):
    """A dispatch that is under way. `began` is by `perf_counter`, and `note_waiting` writes its `waiting` record."""

    began: float

    def note_waiting(self) -> None: ...


class InFlight:
    """The dispatches of one host that are under way, and have no `waiting` record yet.

    One task watches them all, and only while there are any: a timer for each would cost more than its record. A
    dispatch that ends in time takes itself out of `flights`.
    """

    def __init__(self, spawn: Callable[[Callable[[], Awaitable[None]]], None]) -> None:
        self._spawn = spawn
        self._is_watched = False
        #: An ordered set, oldest first.
        self.flights: dict[TimedDispatch, None] = {}

    def add(self, flight: TimedDispatch) -> None:
        self.flights[flight] = None
        if not self._is_watched:
            self._is_watched = True
            self._spawn(self._watch)

    async def _watch(self) -> None:
        left: float | None = WAITING_SECONDS
        while left is not None:
            await anyio.sleep(left)
            left = self._note_overdue()
        self._is_watched = False

    def _note_overdue(self) -> float | None:
        """Have each overdue dispatch noted. Return the seconds until the next is due, if there is one.

        This is apart from `_watch` so that no local variable keeps a dispatch alive through the sleep.
        """
        while self.flights:
            oldest = next(iter(self.flights))
            if (left := oldest.began + WAITING_SECONDS - perf_counter()) > 0:
                return left
            del self.flights[oldest]
            oldest.note_waiting()
        return None
