"""The limit on what a plugin may print."""

import time

#: Each line costs this much besides its text, so that a flood of empty lines is limited too.
_LINE_OVERHEAD = 100


class LogAllowance:
    """One plugin's allowance of `log_kb` of output a minute.

    The worker applies it to spare the pipe, and the host applies it again because it distrusts the worker.
    """

    def __init__(self, log_kb: int) -> None:
        self._log_kb = log_kb
        self._minute_ends = 0.0
        self._left = 0

    def admit(self, text: str) -> str | None:
        """Return what to log for this line: its text, a notice if it is the first over the limit, or else None."""
        if (now := time.monotonic()) >= self._minute_ends:
            self._minute_ends = now + 60
            self._left = self._log_kb << 10
        if self._left < 0:
            return None
        self._left -= len(text) + _LINE_OVERHEAD
        return text if self._left >= 0 else f"output is dropped: over the limit log_kb of {self._log_kb} KB a minute"
