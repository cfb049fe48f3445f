"""The test kit's clock. It runs in the host's loop, which there is trio's.

Time moves in two ways. A hook's sleep moves it to that sleep's end, once the workers have had their say, so that a test
of a budget takes no real time. A timer never moves it, and fires only when a sleep or `advance` takes it past.
"""

import contextlib
import time
from collections.abc import Callable, Iterator

import trio
import trio.testing

from hookfold.host.base.clock import Clock
from hookfold.host.pool.worker import Worker

#: 2030-01-01T00:00:00Z
START_MS = 1_893_456_000_000.0
_POLL_SECONDS = 0.001
#: Not every frame has an answer, so the wait for one is bounded.
_ANSWER_SECONDS = 0.25


class ManualClock(Clock):
    """A clock that stands still, except that it jumps to the end of a hook's sleep once nothing else is happening.

    A `Kit` owns it, and gives it to its host. Each sleep and timer is an event, kept with its deadline until it ends.
    """

    is_manual = True

    def __init__(self) -> None:
        self._now_ms = START_MS
        #: The kit sets this once its host is open.
        self.busy_workers: Callable[[], list[Worker]] = list
        self._sleeps: dict[trio.Event, float] = {}
        self._timers: dict[trio.Event, float] = {}
        self._shows: list[Callable[[float], object]] = []

    @contextlib.contextmanager
    def shown_by(self, show: Callable[[float], object]) -> Iterator[None]:
        """Tell `show` the time now, and whenever it moves during the block."""
        show(self._now_ms)
        self._shows.append(show)
        try:
            yield
        finally:
            self._shows.remove(show)

    def now_ms(self) -> float:
        return self._now_ms

    async def sleep(self, ms: float) -> None:
        """Wait until the deadline. Only the earliest sleep moves the clock, so that sleeps end in order."""
        woken = trio.Event()
        deadline = self._now_ms + ms
        self._sleeps[woken] = deadline
        try:
            while not woken.is_set():
                await self._workers_answered()
                if not woken.is_set() and deadline == min(self._sleeps.values()):
                    self._step_towards(deadline)
        finally:
            del self._sleeps[woken]

    async def wait_for_timer(self, ms: float) -> None:
        woken = trio.Event()
        self._timers[woken] = self._now_ms + ms
        try:
            await woken.wait()
        finally:
            del self._timers[woken]

    async def advance(self, ms: float) -> None:
        """Move the clock from one deadline to the next, and let what each wakes run to its end."""
        target = self._now_ms + ms
        while self._step_towards(target):
            await trio.testing.wait_all_tasks_blocked()
            while self.busy_workers():
                await trio.sleep(_POLL_SECONDS)
                await trio.testing.wait_all_tasks_blocked()

    def _step_towards(self, target: float) -> bool:
        """Move to the next deadline, or else to the target, and wake what is due. Return whether anything was."""
        waiting = {woken: deadline for woken, deadline in (self._sleeps | self._timers).items() if not woken.is_set()}
        self._now_ms = max(self._now_ms, min([target, *waiting.values()]))
        for show in self._shows:
            show(self._now_ms)
        due = [woken for woken, deadline in waiting.items() if deadline <= self._now_ms]
        for woken in due:
            woken.set()
        return bool(due)

    async def _workers_answered(self) -> None:
        """Wait until the host is idle, and each busy worker has answered the last frame that it was sent."""
        give_up = time.monotonic() + _ANSWER_SECONDS
        while True:
            await trio.sleep(_POLL_SECONDS)
            await trio.testing.wait_all_tasks_blocked()
            busy = (worker.process for worker in self.busy_workers() if worker.jobs.running)
            if all(process is None or process.spoke_last for process in busy) or time.monotonic() > give_up:
                return
