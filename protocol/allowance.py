"""The limit on what a plugin may print."""

import time

_LINE_OVERHEAD = 100


class LogAllowance:
    """So many bytes a minute. The worker applies it to spare the pipe, and the host because it distrusts the worker."""

    def __init__(self, log_kb: int) -> None:
        self._log_kb = log_kb
        self._minute_ends = 0.0
        self._left = 0

    def admit(self, text: str) -> str | None:
        """The line to log: the text, a notice for the first line over the limit, and then nothing."""
        if (now := time.monotonic()) >= self._minute_ends:
            self._minute_ends, self._left = now + 60, self._log_kb << 10
        if self._left < 0:
            return None
        self._left -= len(text) + _LINE_OVERHEAD
        return text if self._left >= 0 else f"output is dropped: over the limit log_kb of {self._log_kb} KB a minute"
