"""Turns a hook's `api` call into a dispatch of its own, with the caller as origin."""

import functools
from collections.abc import Callable
from typing import Any

import anyio

from hookfold.host.api.nouns import Nouns
from hookfold.host.base.api_errors import ApiFailure, Refused
from hookfold.host.base.values import Answer, Cause, Value
from hookfold.host.dispatch.call import Call, Work
from hookfold.host.dispatch.chain import Chain, Leg, Link, Route, timer_leg
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.host.dispatch.state import DispatchState, Origin
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.services import Services
from hookfold.host.tools.path import ToolPath
from hookfold.protocol.catalogue import API_CALLS, spec_of
from hookfold.protocol.data import InvalidData
from hookfold.protocol.messages import CallApi
from hookfold.protocol.text import suggest

_MIN_PERIOD_MS = 1.0


class Server:
    def __init__(self, services: Services, tools: ToolPath, present_chain: Callable[[], Chain]) -> None:
        self.services, self.tools, self.present_chain, self.nouns = services, tools, present_chain, Nouns(services)

    def prepare(self, parent: DispatchState, link: Link, message: CallApi, call: Call) -> Work:
        hooks = parent.cause.hooks if link.index < 0 else (*parent.cause.hooks, link.key)
        return _ApiCall(self, parent, link.plugin, message, call, Cause(hooks, parent.id)).perform


class _ApiCall:
    def __init__(
        self, server: Server, parent: DispatchState, plugin: LoadedPlugin, message: CallApi, call: Call, cause: Cause
    ) -> None:
        assert call.input is not None
        self.server, self.services, self.chain, self.session = server, server.services, parent.chain, parent.session
        self.plugin, self.method, self.timer = plugin, message.method, message.timer
        self.call, self.e, self.lease, self.cause = call, call.input, call.lease, cause
        self.spec, self.worker = spec_of(message.method), self.chain.pool.worker_of(plugin)
        self.process = self.worker.process

    async def perform(self) -> Answer:
        self.services.cause.set(self.cause)  # so that a dispatch made inside its core knows what led to it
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
        plugin, method, chain = self.plugin, self.method, self.chain
        limits = plugin.limits
        if not self.server.nouns.is_in_inventory(plugin, method, self.e.data):
            raise Refused("the call is not in the plugin's inventory; name the hook's first parameter `api`")
        if (noun := method.partition(".")[0]) in chain.withheld:
            raise Refused(f"the noun {noun!r} is withheld by a managed plugin")
        if method not in API_CALLS and method not in chain.providers:
            raise ApiFailure(f"no plugin provides it{suggest(method, chain.providers)}")
        if plugin.listed.is_managed and method in chain.providers and chain.providers[method].tier == "user":
            raise Refused("a managed plugin never calls a user plugin's noun")
        if len(self.cause.hooks) > limits.reentry_depth:
            raise ApiFailure(f"calls are nested past the limit reentry_depth of {limits.reentry_depth}")
        if plugin.detached_calls >= limits.calls_in_flight:
            raise ApiFailure(f"over the limit calls_in_flight of {limits.calls_in_flight}, in calls that nobody awaits")
        try:
            chain.events[method].check_input(self.e.data)
        except InvalidData as error:
            raise ApiFailure(str(error)) from None

    def _denial(self, refused: Refused) -> dict[str, str]:
        plugin, reason = self.plugin, f"api.{self.method} is denied to {self.plugin.name}: {refused}"
        if plugin.log_allowance.admit(reason) is not None:
            fields = {"plugin": plugin.name, "tier": plugin.tier, "event": self.method, "session": self.session}
            self.services.census.note("denied", reason, dispatch=self.cause.dispatch, **fields)
        return {"deny": reason}

    def _new_dispatch(self, route: Route, e: Value) -> Dispatch:
        origin = Origin(self.plugin.name, self.plugin.tier)
        return Dispatch(self.services, self.server, self.lease, route, e, None, origin, self.session, self.cause)

    async def _dispatch(self) -> Answer:
        e, plugin = self.e, self.plugin
        if self.spec.stamps_provider:
            e = Value.of(
                {**e.data, "provider": {"plugin": plugin.name, "tier": plugin.tier}}, plugin.limits.value_bytes
            )
        dispatch = self._new_dispatch(self.lease.route(self.method), e)
        if self.spec.runs_tool and self.server.tools.run:
            self.server.nouns.authorise(plugin, self.method, e.data)
            return await self.server.tools.walk(dispatch)
        dispatch.core, dispatch.core_may_decline = functools.partial(self._core, dispatch), True
        return await dispatch.run()

    async def _core(self, dispatch: Dispatch, e: dict[str, Any]) -> object:
        """Permissions are judged here, on the call as the chain has left it."""
        was_run, dispatch.core_ran = dispatch.core_ran, True
        try:
            if self.method in self.chain.providers:
                return (await self._alone(self.chain.providers[self.method], e).run()).result()
            if self.spec.timer:
                self._set_timer(e["ms"])
                return None
            return await self.server.nouns.perform(self.plugin, self.method, e)
        except Refused as refused:
            dispatch.core_ran = was_run
            return self._denial(refused)

    def _alone(self, leg: Leg, e: object) -> Dispatch:
        """A provider or a timer: one link, with nothing beneath."""
        dispatch = self._new_dispatch(Route(leg.spec, [leg], []), Value.of(e, leg.limits.value_bytes))
        dispatch.core_ran = True
        return dispatch

    def _set_timer(self, ms: float) -> None:
        plugin = self.plugin
        if len(plugin.timers) >= (limit := plugin.limits.timers_per_plugin):
            raise ApiFailure(f"over the limit timers_per_plugin of {limit}")
        if self.worker.process is self.process and plugin.timers.is_open and self.timer not in plugin.timers:
            plugin.timers[self.timer] = scope = anyio.CancelScope()
            self.services.spawn(self._keep_time, scope, ms)

    async def _keep_time(self, scope: anyio.CancelScope, ms: float) -> None:
        """`every` waits its period after each firing has ended, so firings never pile up."""
        plugin, repeats = self.plugin, self.spec.timer == "repeats"
        while True:
            with scope:
                await self.services.clock.wait_for_timer(max(ms, _MIN_PERIOD_MS) if repeats else ms)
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
        with self.server.present_chain().lease() as self.lease:
            leg, pool = timer_leg(self.worker, self.plugin), self.chain.pool
            pool.hold(self.plugin)  # one that is still loading is on no chain yet
            try:
                await self._alone(leg, {"timer": self.timer}).run_unattended()
            finally:
                leg.worker.forget(leg.id)
                pool.release(self.plugin)
