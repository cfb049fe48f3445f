"""Tells a wedged worker from one that is only stopped, starved or suspended.

The host ticks five times in each `heartbeat_ms`, and sends a `Ping` whenever the last has been answered. It ends the
process in three cases:

- A wedge: a ping is unanswered for a heartbeat, and one step has burnt about that much CPU. Its plugin can be blamed.
- A stall: a ping is unanswered for twelve heartbeats, or `Hello` never comes. Nobody is blamed.
- A violation: it answers pings, but neither takes a step nor sends the frame that a job is owed.

Silence is counted in the host's own ticks, so a suspended machine adds none.
"""

import functools
import time
from collections.abc import Callable, Mapping

import anyio

from hookfold.host.pool.jobs import Jobs
from hookfold.host.pool.process import Process
from hookfold.protocol.framing import ProtocolError
from hookfold.protocol.limits import TierLimits
from hookfold.protocol.messages import Ping

TICKS = 5
STALL_PERIODS = 12
#: The share of a heartbeat that one step must have spent on the CPU for the silence to count as a wedge.
_WEDGE_SHARE = 0.9
_MIN_START_MS = 10_000


class Heartbeat:
    """Watches one process. `Worker.attached` makes it, and the supervisor runs `watch` until the process is lost."""

    def __init__(
        self,
        process: Process,
        limits: TierLimits,
        jobs: Jobs,
        loading: Mapping[int, object],
        has_greeted: Callable[[], bool],
    ) -> None:
        self._process = process
        self._limits = limits
        self._jobs = jobs
        #: The worker's own record of the loads that the process has not answered.
        self._loading = loading
        self._has_greeted = has_greeted
        self._is_pinged = False
        self._silent_ticks = 0
        #: The page's step counter, and the process's CPU time, at the last tick.
        self._counter = -1
        self._last_cpu_ms = 0.0
        #: Its CPU time when it was last pinged, or last seen to have begun a step.
        self._cpu_mark_ms = 0.0
        self._loads_before_ping: set[int] = set()

    def pong(self) -> None:
        """Take a `Pong`. The process reads in order, so it must first have answered the loads sent before the ping."""
        if not self._is_pinged or self._loads_before_ping & self._loading.keys():
            raise ProtocolError("a Pong came out of turn")
        self._is_pinged = False

    def note_progress(self) -> None:
        """Count the silence afresh, since the process has finished a load and may have more ahead of the ping."""
        self._silent_ticks = 0
        self._counter = -1

    async def watch(self) -> None:
        tick_ms = self._limits.heartbeat_ms / TICKS
        start_ms = max(self._limits.load_ms, _MIN_START_MS)
        while True:
            await anyio.sleep(tick_ms / 1000)
            if self._has_greeted():
                self._tick()
                continue
            start_ms -= tick_ms
            if start_ms < 0:
                self._process.end("stall", "the hooks worker did not start in time")

    def _tick(self) -> None:
        process = self._process
        heartbeat_ms = self._limits.heartbeat_ms
        page = process.page()
        has_stepped = page.counter != self._counter
        self._counter = page.counter
        cpu_ms = self._cpu_ms()
        self._abandon_overdue(page.segment if cpu_ms > self._last_cpu_ms else 0)
        self._last_cpu_ms = cpu_ms
        self._jobs.start_queued()  # room also comes with time
        if has_stepped or not self._is_pinged:
            self._cpu_mark_ms = cpu_ms
        if not self._is_pinged:
            self._end_if_unanswered(has_stepped)
            self._is_pinged = True
            self._silent_ticks = 0
            self._loads_before_ping = set(self._loading)
            process.send(Ping())
            return
        self._silent_ticks += 1
        # A plugin's code is unpacked before its first step, so the page names nobody yet.
        is_unpacking = page.segment == 0 and self._loading
        allowed_ms = max(heartbeat_ms, self._limits.load_ms) if is_unpacking else heartbeat_ms
        if self._silent_ticks >= TICKS and cpu_ms - self._cpu_mark_ms >= _WEDGE_SHARE * allowed_ms:
            process.end("wedge", f"no answer to a heartbeat within {heartbeat_ms:g}ms: the hooks worker is wedged")
        elif self._silent_ticks >= TICKS * STALL_PERIODS * allowed_ms / heartbeat_ms:
            process.end("stall", f"the hooks worker was silent for {STALL_PERIODS} heartbeats, and nobody is blamed")

    def _abandon_overdue(self, at_work: int) -> None:
        """Give up each job that the process has left unserved for `wait_ms`. `at_work` is the one that it is computing.

        A job that has been sent can wait as long as one that has not: behind a neighbour, or in a stopped worker.
        """
        limits = self._limits
        for job in [*self._jobs.running.values()]:
            if job.id != at_work and job.is_owed_a_frame():
                job.unserved_ticks += 1
            else:
                job.unserved_ticks = 0
            if (job.unserved_ticks - 1) * limits.heartbeat_ms / TICKS >= limits.wait_ms:
                why = f"its worker is busy or stopped, and the limit wait_ms of {limits.wait_ms:g}ms has passed"
                self._jobs.abandon(job, why)

    def _end_if_unanswered(self, has_stepped: bool) -> None:
        """End a process that answers pings but sits on a job, whose dispatch would otherwise hang for ever."""
        for job in self._jobs.running.values():
            if not has_stepped and job.is_owed_a_frame():
                job.idle_ticks += 1
            else:
                job.idle_ticks = 0
            if job.idle_ticks > TICKS:
                self._process.end("violation", "the hooks worker broke the protocol: it left a dispatch unanswered")

    def _cpu_ms(self) -> float:
        assert self._process.pid is not None
        try:
            import psutil

            times = psutil.Process(self._process.pid).cpu_times()
        except Exception:  # the worker has gone, or no descriptor is free for the import
            return self._cpu_mark_ms
        return (times.user + times.system) * 1000 * cpu_time_scale()


@functools.cache
def cpu_time_scale() -> int:
    """Return by how much psutil understates CPU time. Under Rosetta, on macOS, that has been 42 times."""
    import psutil

    own = psutil.Process().cpu_times()
    return max(1, int(time.process_time() / (own.user + own.system) + 0.2)) if own.user else 1
