"""One plugin's budget for what all plugins share in the host. Work past it waits its turn where it can."""

from collections.abc import Sequence

import anyio

from hookfold.host.base.bucket import Bucket
from hookfold.host.base.clock import Clock
from hookfold.host.census.share import Share
from hookfold.protocol.limits import TierLimits

#: The most for all of a host's plugins together. With command hooks and 60 workers, that fits in 1,024 descriptors.
_CHILDREN = 64
_CONNECTIONS = 128
_FILES_AT_ONCE = 4
_MINUTE = 60


class Budget:
    """What one plugin may use of the host: `api` calls, timer CPU, descriptors, memory and census.

    The engine makes one for each version of a plugin, and it lasts through that version's workers and processes.
    """

    def __init__(self, limits: TierLimits, clock: Clock, census: Share) -> None:
        self._limits = limits
        self._clock = clock
        self.census = census
        self._calls = Bucket(limits.calls_in_flight, limits.calls_per_second)
        self._firings = Bucket(limits.timers_per_plugin, limits.calls_per_second / 4, lambda: clock.now_ms() / 1000)
        #: The milliseconds that its timers may compute. It refills by `timer_ms` each minute.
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
        #: How many of its calls are still running after their segment has ended, and the size of their arguments.
        self.detached_calls = 0
        self.detached_bytes = 0
        #: What the host keeps of its calls, in case they are replayed.
        self.remembered_bytes = 0

    async def wait_to_call(self) -> None:
        """Wait until `calls_per_second` allows one more call. One that is cancelled meanwhile is refunded."""
        if seconds := self._calls.take(1):
            try:
                await anyio.sleep(seconds)
            except BaseException:
                self._calls.take(-1)
                raise

    async def wait_to_compute(self) -> None:
        """Wait until its timers have paid off the CPU time that they have overdrawn."""
        while (ms := self.timer_cpu.take(0) * 1000) >= 1:
            await self._clock.wait_for_timer(ms)

    async def wait_to_fire(self) -> None:
        """Wait until one more timer may fire. This goes by the plugins' clock, which a test may be holding still."""
        while (ms := max(self.timer_cpu.take(0), self._firings.take(0)) * 1000) >= 1:
            await self._clock.wait_for_timer(ms)
        self._firings.take(1)


def share_descriptors(runners: Sequence[Budget], fetchers: Sequence[Budget]) -> None:
    """Divide the host's children among the plugins that run programs, and its connections among those that fetch."""
    for budget in runners:
        share = max(1, _CHILDREN // len(runners))
        budget.turns["process"].total_tokens = min(budget._limits.children_per_plugin, share)
    for budget in fetchers:
        share = max(1, _CONNECTIONS // len(fetchers))
        budget.turns["http"].total_tokens = min(budget._limits.connections_per_plugin, share)
