"""Runs blocking work off the loop, without using up the embedder's own allowance of threads."""

from collections.abc import Callable
from typing import Any, TypeVar

import anyio
import anyio.to_thread

T = TypeVar("T")


async def in_thread(work: Callable[..., T], *arguments: Any, limiter: anyio.CapacityLimiter | None = None) -> T:
    """Run `work` in a thread. Cancellation abandons the thread, since a hung disk cannot be interrupted.

    Without a `limiter` each call gets a new one, so it never waits for another call.
    """
    limiter = limiter or anyio.CapacityLimiter(1)
    return await anyio.to_thread.run_sync(work, *arguments, abandon_on_cancel=True, limiter=limiter)
