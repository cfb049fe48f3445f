"""Blocking work, kept off the loop and out of the embedder's own pool of threads."""

from collections.abc import Callable
from typing import Any, TypeVar

import anyio
import anyio.to_thread

T = TypeVar("T")


async def in_thread(work: Callable[..., T], *arguments: Any, limiter: anyio.CapacityLimiter | None = None) -> T:
    """A deadline abandons the thread, since a hung disk cannot be interrupted."""
    limiter = limiter or anyio.CapacityLimiter(1)
    return await anyio.to_thread.run_sync(work, *arguments, abandon_on_cancel=True, limiter=limiter)
