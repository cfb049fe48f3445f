"""The time that plugins see. All of their sleeps and timers go through it, so that a test can replace it."""

import contextlib
import time
from collections.abc import Callable

import anyio


class Clock:
    #: Whether it is other than the system's, which workers can read for themselves.
    is_manual = False

    def shown_by(self, show: Callable[[float], object]) -> contextlib.AbstractContextManager[None]:
        """A manual clock gives `show` its time, at once and whenever it moves."""
        return contextlib.nullcontext()

    def now_ms(self) -> float:
        return time.time() * 1000

    async def sleep(self, ms: float) -> None:
        """A hook waits."""
        await anyio.sleep(ms / 1000)

    async def wait_for_timer(self, ms: float) -> None:
        await anyio.sleep(ms / 1000)
