"""Keeps the time for `clock.after` and `clock.every`, and fires each timer within its plugin's budget."""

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
    def __init__(self, services: Services, submit: Submit, present_chain: Callable[[], Chain]) -> None:
        self._services = services
        self._submit = submit
        self._present_chain = present_chain
        #: By its id, the plugin of each firing that holds that plugin's turn.
        self._turns: dict[str, LoadedPlugin] = {}

    def set(
        self, plugin: LoadedPlugin, number: int, ms: float, repeats: bool, call: HostCall, make: MakeFiring
    ) -> None:
        if len(plugin.timers) >= (limit := plugin.limits.timers_per_plugin):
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
        """`every` waits its period after each firing has ended, so firings never pile up."""
        while await self._wait_for_turn(plugin, max(ms, _MIN_PERIOD_MS) if repeats else ms, scope):
            if repeats:
                plugin.timers[number] = scope = anyio.CancelScope()
            else:
                del plugin.timers[number]
                call.is_stale = False
            await self._fire(plugin, make)
            if not repeats:
                return

    async def _wait_for_turn(self, plugin: LoadedPlugin, ms: float, scope: anyio.CancelScope) -> bool:
        """One firing computes at a time, so that each is charged before the next begins. False if it is cancelled."""
        budget, has_turn = plugin.budget, False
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
        """That dispatch has ended, or made a call. If it is a firing, the next may begin."""
        if (plugin := self._turns.pop(dispatch, None)) is not None:
            plugin.budget.timer_turn.release()
