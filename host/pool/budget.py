"""One plugin's budget for what all plugins share in the host. Work past it waits its turn where it can."""

from collections.abc import Sequence

import anyio

from hookfold.host.base.bucket import Bucket
from hookfold.host.base.clock import Clock
from hookfold.host.census.share import Share
from hookfold.protocol.limits import TierLimits

#: For all of a host's plugins together. With command hooks and 60 workers, that fits in 1,024 descriptors.
_CHILDREN, _CONNECTIONS = 64, 128
_FILES_AT_ONCE = 4
_MINUTE = 60


class Budget:
    def __init__(self, limits: TierLimits, clock: Clock, census: Share) -> None:
        self._limits, self._clock, self.census = limits, clock, census
        self._calls = Bucket(limits.calls_in_flight, limits.calls_per_second)
        self._firings = Bucket(limits.timers_per_plugin, limits.calls_per_second / 4, lambda: clock.now_ms() / 1000)
        self.timer_cpu = Bucket(limits.timer_ms, limits.timer_ms / _MINUTE, lambda: clock.now_ms() / 1000)
        #: Held by a timer from before its firing until that first waits or ends.
        self.timer_turn = anyio.Semaphore(1)
        #: By noun, the calls that may be under way at once.
        self.turns = {
            "process": anyio.CapacityLimiter(limits.children_per_plugin),
            "http": anyio.CapacityLimiter(limits.connections_per_plugin),
            "fs": anyio.CapacityLimiter(_FILES_AT_ONCE),
            "store": anyio.CapacityLimiter(1),  # so that the plugins take turns at its one connection
            "state": anyio.CapacityLimiter(1),
        }
        self.max_bytes = limits.values_held * limits.value_bytes
        #: Of its calls that have outlived their dispatch: how many they are, and their size.
        self.detached_calls = self.detached_bytes = 0
        #: What the host keeps of its calls, in case they are replayed.
        self.remembered_bytes = 0

    async def wait_to_call(self) -> None:
        if seconds := self._calls.take(1):
            try:
                await anyio.sleep(seconds)
            except BaseException:
                self._calls.take(-1)
                raise

    async def wait_to_compute(self) -> None:
        while (ms := self.timer_cpu.take(0) * 1000) >= 1:
            await self._clock.wait_for_timer(ms)

    async def wait_to_fire(self) -> None:
        """By the plugins' clock, which a test may be holding still."""
        while (ms := max(self.timer_cpu.take(0), self._firings.take(0)) * 1000) >= 1:
            await self._clock.wait_for_timer(ms)
        self._firings.take(1)


def share_descriptors(runners: Sequence[Budget], fetchers: Sequence[Budget]) -> None:
    """Among the plugins that may run programs, and those that may fetch."""
    for budget in runners:
        budget.turns["process"].total_tokens = min(budget._limits.children_per_plugin, _CHILDREN // len(runners) or 1)
    for budget in fetchers:
        share = _CONNECTIONS // len(fetchers) or 1
        budget.turns["http"].total_tokens = min(budget._limits.connections_per_plugin, share)
