"""The time that plugins see. All of their sleeps and timers go through it, so that a test can replace it."""

import contextlib
import time
from collections.abc import Callable

import anyio


class Clock:
    """The system's clock. The test kit's manual clock is a subclass."""

    #: Whether it is other than the system's, which workers can read for themselves.
    is_manual = False

    def shown_by(self, show: Callable[[float], object]) -> contextlib.AbstractContextManager[None]:
        """Within the block, a manual clock calls `show` with its time, at once and whenever it moves."""
        return contextlib.nullcontext()

    def now_ms(self) -> float:
        return time.time() * 1000

    async def sleep(self, ms: float) -> None:
        """Wait on behalf of a hook that has called `api.clock.sleep`."""
        await anyio.sleep(ms / 1000)

    async def wait_for_timer(self, ms: float) -> None:
        """Wait on behalf of a timer. A manual clock treats that differently from a hook's sleep."""
        await anyio.sleep(ms / 1000)
