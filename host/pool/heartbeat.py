"""Tells a wedged worker from one that is only stopped, starved or suspended.

Silence is counted in the host's own ticks, so a suspended machine adds none. Blame needs more than silence: the
worker must have burnt a heartbeat's worth of CPU within one step.
"""

from collections.abc import Callable, Mapping

import anyio

from hookfold.host.pool.jobs import Jobs
from hookfold.host.pool.process import Process
from hookfold.protocol.framing import ProtocolError
from hookfold.protocol.limits import TierLimits
from hookfold.protocol.messages import Ping

TICKS = 5
STALL_PERIODS = 12
_WEDGE_SHARE = 0.9
_MIN_START_MS = 10_000


class Heartbeat:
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
        self._counter = -1
        self._cpu_mark_ms = self._last_cpu_ms = 0.0
        self._loads_before_ping: set[int] = set()

    def pong(self) -> None:
        if not self._is_pinged or self._loads_before_ping & self._loading.keys():
            raise ProtocolError("a Pong came out of turn")
        self._is_pinged = False

    def note_progress(self) -> None:
        self._silent_ticks, self._counter = 0, -1

    async def watch(self) -> None:
        tick_ms = self._limits.heartbeat_ms / TICKS
        start_ms = max(self._limits.load_ms, _MIN_START_MS)
        while True:
            await anyio.sleep(tick_ms / 1000)
            if self._has_greeted():
                self._tick()
            elif (start_ms := start_ms - tick_ms) < 0:
                self._process.end("stall", "the hooks worker did not start in time")

    def _tick(self) -> None:
        process, heartbeat_ms = self._process, self._limits.heartbeat_ms
        page = process.page()
        has_stepped, self._counter = page.counter != self._counter, page.counter
        cpu_ms = self._cpu_ms()
        self._abandon_overdue(page.segment if cpu_ms > self._last_cpu_ms else 0)
        self._last_cpu_ms = cpu_ms
        self._jobs.start_queued()  # room also comes with time
        if has_stepped or not self._is_pinged:
            self._cpu_mark_ms = cpu_ms
        if not self._is_pinged:
            self._end_if_unanswered(has_stepped)
            self._is_pinged, self._silent_ticks = True, 0
            self._loads_before_ping = set(self._loading)
            process.send(Ping())
            return
        self._silent_ticks += 1
        is_unpacking = page.segment == 0 and self._loading
        allowed_ms = max(heartbeat_ms, self._limits.load_ms) if is_unpacking else heartbeat_ms
        if self._silent_ticks >= TICKS and cpu_ms - self._cpu_mark_ms >= _WEDGE_SHARE * allowed_ms:
            process.end("wedge", f"no answer to a heartbeat within {heartbeat_ms:g}ms: the hooks worker is wedged")
        elif self._silent_ticks >= TICKS * STALL_PERIODS * allowed_ms / heartbeat_ms:
            process.end("stall", f"the hooks worker was silent for {STALL_PERIODS} heartbeats, and nobody is blamed")

    def _abandon_overdue(self, at_work: int) -> None:
        """A job that has been sent can wait as long as one that has not: behind a neighbour, or in a stopped worker."""
        limits = self._limits
        for job in [*self._jobs.running.values()]:
            job.unserved_ticks = job.unserved_ticks + 1 if job.id != at_work and job.is_owed_a_frame() else 0
            if (job.unserved_ticks - 1) * limits.heartbeat_ms / TICKS >= limits.wait_ms:
                why = f"its worker is busy or stopped, and the limit wait_ms of {limits.wait_ms:g}ms has passed"
                self._jobs.abandon(job, why)

    def _end_if_unanswered(self, has_stepped: bool) -> None:
        """A worker that answers pings but sits on a dispatch would hang it for ever."""
        for segment in self._jobs.running.values():
            segment.idle_ticks = segment.idle_ticks + 1 if not has_stepped and segment.is_owed_a_frame() else 0
            if segment.idle_ticks > TICKS:
                self._process.end("violation", "the hooks worker broke the protocol: it left a dispatch unanswered")

    def _cpu_ms(self) -> float:
        assert self._process.pid is not None
        try:
            import psutil

            times = psutil.Process(self._process.pid).cpu_times()
        except Exception:  # the worker has gone, or no descriptor is free for the import
            return self._cpu_mark_ms
        return (times.user + times.system) * 1000
