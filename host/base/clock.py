"""The time that plugins see. All of their sleeps and timers go through it, so that a test can replace it."""

import time

import anyio


class Clock:
    def now_ms(self) -> float:
        return time.time() * 1000

    async def sleep(self, ms: float) -> None:
        """A hook waits."""
        await anyio.sleep(ms / 1000)

    async def wait_for_timer(self, ms: float) -> None:
        await anyio.sleep(ms / 1000)
