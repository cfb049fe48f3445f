"""An allowance that refills at a steady rate."""

import time
from collections.abc import Callable


class Bucket:
    """It can be overdrawn, since the cost of work is often known only afterwards."""

    def __init__(self, size: float, per_second: float, now: Callable[[], float] = time.monotonic) -> None:
        self._size, self._per_second, self._now = size, per_second, now
        self._level, self._filled_at = size, now()

    def take(self, amount: float) -> float:
        """Gives the seconds until it is out of debt."""
        now = self._now()
        refilled = min(self._size, self._level + max(0.0, now - self._filled_at) * self._per_second)
        self._level, self._filled_at = refilled - amount, now
        return max(0.0, -self._level / self._per_second)
