"""Tells a call that has hung from one that is only slow on a busy machine, by what else gets done meanwhile.

A call has hung if `MAX_OVERTAKEN` others end while it waits, or if none at all ends during a standstill of some
seconds. A standstill counts only the time in which the workers were asleep, and the CPU time that they spent. The time
in which one waited for a CPU, or the whole run was suspended, is no sign of a hang.
"""

import contextlib
from collections.abc import Iterator

import anyio
import psutil

from scripts.chaos.oracle import Oracle, Problem

MAX_OVERTAKEN = 20_000
TICK_SECONDS = 0.1


class HangWatch:
    """The calls that are under way in one run. It cancels each that has hung, and tells the oracle."""

    def __init__(self, oracle: Oracle, standstill_seconds: float) -> None:
        self._oracle = oracle
        self._standstill_seconds = standstill_seconds
        self._ended = 0
        #: For each call that is under way, how many had ended when it began.
        self._waiting: dict[anyio.CancelScope, int] = {}

    @contextlib.contextmanager
    def watching(self, what: object) -> Iterator[None]:
        with anyio.CancelScope() as scope:
            self._waiting[scope] = self._ended
            try:
                yield
            finally:
                del self._waiting[scope]
                self._ended += 1
        if scope.cancelled_caught:
            self._oracle.flag(Problem.HANG, what)

    async def run(self) -> None:
        standstill = _Standstill()
        while True:
            ended_before = self._ended
            await anyio.sleep(TICK_SECONDS)
            if self._waiting and self._ended == ended_before:
                standstill.tick()
            else:
                standstill = _Standstill()
            for scope, ended_then in self._waiting.items():
                if standstill.seconds >= self._standstill_seconds or self._ended - ended_then >= MAX_OVERTAKEN:
                    scope.cancel()


class _Standstill:
    """A run of ticks in which no call has ended."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._cpu_seconds: dict[int, float] = {}

    def tick(self) -> None:
        spent = 0.0
        is_any_awake = False
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                is_any_awake |= child.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
                times = child.cpu_times()
                total = times.user + times.system
                spent += total - self._cpu_seconds.get(child.pid, total)
                self._cpu_seconds[child.pid] = total
        self.seconds += spent if is_any_awake else TICK_SECONDS
