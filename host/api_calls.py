"""Turns a hook's `api` call into a dispatch of its own, with the caller as origin."""

import functools
from typing import TYPE_CHECKING, Any

import anyio

from hookfold.host.call import Call, Work
from hookfold.host.cause import Cause
from hookfold.host.nouns.failure import ApiFailure, Refused
from hookfold.host.plugin import Plugin
from hookfold.host.seating import Leg, Link, Route, timer_leg
from hookfold.host.values import Answer, Value
from hookfold.protocol.catalogue import API_CALLS, spec_of
from hookfold.protocol.data import InvalidData
from hookfold.protocol.messages import CallApi
from hookfold.protocol.text import suggest

if TYPE_CHECKING:
    from hookfold.host.dispatch import Dispatch

_MIN_PERIOD_MS = 1.0


def prepare(parent: "Dispatch", link: Link, message: CallApi, call: Call) -> Work:
    hooks = parent.cause.hooks if link.index < 0 else (*parent.cause.hooks, link.key)
    return _ApiCall(parent, link.plugin, message, call, Cause(hooks, parent.id)).perform


class _ApiCall:
    def __init__(self, parent: "Dispatch", plugin: Plugin, message: CallApi, call: Call, cause: Cause) -> None:
        assert call.input is not None
        self.engine, self.seating, self.session = parent.engine, parent.seating, parent.session
        self.lease, self.spec = call.lease, spec_of(message.method)
        self.plugin, self.method, self.timer = plugin, message.method, message.timer
        self.call, self.e, self.cause, self.process = call, call.input, cause, plugin.worker.process

    async def perform(self) -> Answer:
        self.engine.cause.set(self.cause)  # so that a dispatch made inside its core knows what led to it
        api_ms = self.plugin.limits.api_ms
        try:
            self._admit()
            with anyio.move_on_after(None if self.spec.pace == "wait" else api_ms / 1000):
                return await self._dispatch()
            raise TimeoutError(f"no answer within the limit api_ms of {api_ms:g}ms")
        except Refused as refused:
            return Answer(Value.of(self._denial(refused), self.plugin.limits.value_bytes))
        except Exception as error:
            return Answer(None, error)

    def _admit(self) -> None:
        plugin, method, seating = self.plugin, self.method, self.seating
        inventory, limits = plugin.inventory, plugin.limits
        variables = inventory.env_reads if method == "env.get" else inventory.env_writes
        if method not in inventory.calls or (method.startswith("env.") and self.e.data.get("name") not in variables):
            raise Refused("the call is not in the plugin's inventory; name the hook's first parameter `api`")
        if (noun := method.partition(".")[0]) in seating.withheld:
            raise Refused(f"the noun {noun!r} is withheld by a managed plugin")
        if method not in API_CALLS and method not in seating.providers:
            raise ApiFailure(f"no plugin provides it{suggest(method, seating.providers)}")
        if plugin.is_managed and method in seating.providers and seating.providers[method].tier == "user":
            raise Refused("a managed plugin never calls a user plugin's noun")
        if len(self.cause.hooks) > limits.reentry_depth:
            raise ApiFailure(f"calls are nested past the limit reentry_depth of {limits.reentry_depth}")
        if plugin.detached_calls >= limits.calls_in_flight:
            raise ApiFailure(f"over the limit calls_in_flight of {limits.calls_in_flight}, in calls that nobody awaits")
        try:
            seating.events[method].check_input(self.e.data)
        except InvalidData as error:
            raise ApiFailure(str(error)) from None

    def _denial(self, refused: Refused) -> dict[str, str]:
        plugin, reason = self.plugin, f"api.{self.method} is denied to {self.plugin.name}: {refused}"
        if plugin.log_allowance.admit(reason) is not None:
            fields = {"plugin": plugin.name, "tier": plugin.tier, "event": self.method, "session": self.session}
            self.engine.census.note("denied", reason, dispatch=self.cause.dispatch, **fields)
        return {"deny": reason}

    def _new_dispatch(self, route: Route, e: Value) -> "Dispatch":
        from hookfold.host.dispatch import Dispatch, Origin

        origin = Origin(self.plugin.name, self.plugin.tier)
        return Dispatch(self.engine, self.lease, route, e, None, origin, self.session, self.cause)

    async def _dispatch(self) -> Answer:
        e, plugin = self.e, self.plugin
        if self.spec.stamps_provider:
            e = Value.of(
                {**e.data, "provider": {"plugin": plugin.name, "tier": plugin.tier}}, plugin.limits.value_bytes
            )
        dispatch = self._new_dispatch(self.lease.route(self.method), e)
        if self.spec.runs_tool and (self.engine.tools.default_run or self.method in self.engine.cores):
            self.engine.nouns.authorise(plugin, self.method, e.data)
            return await self.engine.tools.walk(dispatch)
        dispatch.core, dispatch.core_may_decline = functools.partial(self._core, dispatch), True
        return await dispatch.run()

    async def _core(self, dispatch: "Dispatch", e: dict[str, Any]) -> object:
        """Permissions are judged here, on the call as the chain has left it."""
        was_run, dispatch.core_ran = dispatch.core_ran, True
        try:
            if self.method in self.seating.providers:
                return (await self._alone(self.seating.providers[self.method], e).run()).result()
            if self.spec.timer:
                self._set_timer(e["ms"])
                return None
            return await self.engine.nouns.perform(self.plugin, self.method, e)
        except Refused as refused:
            dispatch.core_ran = was_run
            return self._denial(refused)

    def _alone(self, leg: Leg, e: object) -> "Dispatch":
        """A provider or a timer: one link, with nothing beneath."""
        dispatch = self._new_dispatch(Route(leg.spec, [leg], []), Value.of(e, leg.limits.value_bytes))
        dispatch.core_ran = True
        return dispatch

    def _set_timer(self, ms: float) -> None:
        plugin = self.plugin
        if len(plugin.timers) >= (limit := plugin.limits.timers_per_plugin):
            raise ApiFailure(f"over the limit timers_per_plugin of {limit}")
        if plugin.worker.process is self.process and not plugin.is_replaced and self.timer not in plugin.timers:
            plugin.timers[self.timer] = scope = anyio.CancelScope()
            self.engine.spawn(self._keep_time, scope, ms)

    async def _keep_time(self, scope: anyio.CancelScope, ms: float) -> None:
        """`every` waits its period after each firing has ended, so firings never pile up."""
        plugin, repeats = self.plugin, self.spec.timer == "repeats"
        while True:
            with scope:
                await self.engine.clock.wait_for_timer(max(ms, _MIN_PERIOD_MS) if repeats else ms)
            if scope.cancel_called:
                return
            if repeats:
                plugin.timers[self.timer] = scope = anyio.CancelScope()
            else:
                del plugin.timers[self.timer]
                self.call.is_stale = False
            await self._fire()
            if not repeats:
                return

    async def _fire(self) -> None:
        with self.engine.seating.lease() as self.lease:
            leg = timer_leg(self.plugin)
            self.plugin.hold()  # one that is still loading is on no chain yet
            try:
                await self.engine.run_unattended(self._alone(leg, {"timer": self.timer}))
            finally:
                leg.worker.forget(leg)
                self.plugin.release()
