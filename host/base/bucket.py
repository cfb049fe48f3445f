"""A token bucket: an allowance that refills at a steady rate."""

import time
from collections.abc import Callable


class Bucket:
    """A token bucket that starts full. It can be overdrawn, since the cost of work is often known only afterwards."""

    def __init__(self, size: float, per_second: float, now: Callable[[], float] = time.monotonic) -> None:
        self._size = size
        self._per_second = per_second
        self._now = now
        self._level = size
        self._filled_at = now()

    def take(self, amount: float) -> float:
        """Take this amount, and return the seconds until the bucket is out of debt. `take(0)` only asks."""
        now = self._now()
        refilled = min(self._size, self._level + max(0.0, now - self._filled_at) * self._per_second)
        self._level = refilled - amount
        self._filled_at = now
        return max(0.0, -self._level / self._per_second)
