"""Keeps the time for `clock.after` and `clock.every`, and fires each timer within its plugin's budget.

The timer's function stays in the worker, and the host knows it by a number. Each timer is a task here. When it is due,
it waits for its plugin's turn, and submits a request with one link, which has the worker call that function.
"""

from collections.abc import Callable

import anyio

from hookfold.host.base.api_errors import ApiFailure
from hookfold.host.dispatch.call import HostCall
from hookfold.host.dispatch.chain import Chain, SegmentPlan, timer_plan
from hookfold.host.dispatch.request import Request, Submit, submit_unattended
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.services import Services

_MIN_PERIOD_MS = 1.0

#: Makes the request for one firing, with its id.
MakeFiring = Callable[[SegmentPlan], Request]


class Timers:
    """Runs the timers of all of a host's plugins. The `api` server owns it, and it lasts as long as the host."""

    def __init__(self, services: Services, submit: Submit, present_chain: Callable[[], Chain]) -> None:
        self._services = services
        self._submit = submit
        self._present_chain = present_chain
        #: By its id, the plugin of each firing that holds that plugin's turn.
        self._turns: dict[str, LoadedPlugin] = {}

    def set(
        self, plugin: LoadedPlugin, number: int, ms: float, repeats: bool, call: HostCall, make: MakeFiring
    ) -> None:
        """Start a timer, unless its plugin has been replaced. Raises ApiFailure if the plugin has too many."""
        limit = plugin.limits.timers_per_plugin
        if len(plugin.timers) >= limit:
            raise ApiFailure(f"over the limit timers_per_plugin of {limit}")
        if plugin.timers.is_open and number not in plugin.timers:
            plugin.timers[number] = scope = anyio.CancelScope()
            self._services.spawn(self._keep_time, plugin, number, ms, repeats, call, make, scope)

    async def _keep_time(
        self,
        plugin: LoadedPlugin,
        number: int,
        ms: float,
        repeats: bool,
        call: HostCall,
        make: MakeFiring,
        scope: anyio.CancelScope,
    ) -> None:
        """Fire a timer whenever it is due. `every` waits its period after each firing, so firings never pile up."""
        if repeats:
            ms = max(ms, _MIN_PERIOD_MS)
        while await self._wait_for_turn(plugin, ms, scope):
            if repeats:
                plugin.timers[number] = scope = anyio.CancelScope()
            else:
                del plugin.timers[number]
                call.is_stale = False  # it has had its one firing, so a replay must not set it again
            await self._fire(plugin, make)
            if not repeats:
                return

    async def _wait_for_turn(self, plugin: LoadedPlugin, ms: float, scope: anyio.CancelScope) -> bool:
        """Wait until the timer is due and holds its plugin's turn. Return False if it is cancelled first.

        One firing computes at a time, so that each is charged before the next begins.
        """
        budget = plugin.budget
        has_turn = False
        with scope:
            await self._services.clock.wait_for_timer(ms)
            await budget.timer_turn.acquire()
            has_turn = True
            await budget.wait_to_fire()
        if scope.cancel_called and has_turn:
            budget.timer_turn.release()
        return not scope.cancel_called

    async def _fire(self, plugin: LoadedPlugin, make: MakeFiring) -> None:
        with self._present_chain().lease() as lease:
            pool = lease.chain.pool
            plan = timer_plan(pool.worker_of(plugin), plugin)
            firing = make(plan)
            assert firing.id is not None
            self._turns[firing.id] = plugin
            pool.hold(plugin)  # one that is still loading is on no chain yet
            try:
                await submit_unattended(self._services, self._submit, firing, lease)
            finally:
                self.end_turn(firing.id)
                plan.worker.jobs.forget(plan.id)
                pool.release(plugin)

    def end_turn(self, dispatch: str) -> None:
        """Note that a dispatch has ended or made a call. If it is a firing, its plugin's next one may now begin."""
        if (plugin := self._turns.pop(dispatch, None)) is not None:
            plugin.budget.timer_turn.release()
