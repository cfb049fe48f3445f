"""Turns a hook's `api` call into a dispatch of its own, with the caller as origin.

1. `_admit` checks what does not depend on other hooks: the inventory, withheld nouns, shadow, depth and shape.
2. The call goes down the chain as an event, so other plugins can hear, rewrite or refuse it.
3. Its core, `_core`, runs the plugin that provides it, sets a timer, or has `nouns.py` perform it within the grant.
4. `hindrance.py` says whether another plugin shaped the answer. If so, and the caller then fails, it was hindered.
"""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio
import msgspec

from hookfold.host.api.hindrance import hindrance
from hookfold.host.api.nouns import Nouns
from hookfold.host.api.timers import Timers
from hookfold.host.base.api_errors import ApiFailure, Hindered, Refused
from hookfold.host.base.values import Answer, Cause, Value, calling_session
from hookfold.host.dispatch.call import HostCall, Work
from hookfold.host.dispatch.cause import why_unheard
from hookfold.host.dispatch.chain import Chain, Lease, Link, SegmentPlan
from hookfold.host.dispatch.core import Core, Declined
from hookfold.host.dispatch.request import Origin, Request, Submit, ToolOptions
from hookfold.host.dispatch.state import DispatchState
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.services import Services
from hookfold.protocol.catalogue import API_CALLS, ENGINE_CALLS, spec_of
from hookfold.protocol.data import InvalidData
from hookfold.protocol.messages import CallApi
from hookfold.protocol.text import suggest

_MAKE_THE_AGENT_ACT = ENGINE_CALLS | {"ui.ask"}


class Server:
    """Serves the `api` calls of all of a host's plugins. The engine makes one, and it lasts as long as the host."""

    def __init__(
        self, services: Services, submit: Submit, tool: Core | None, present_chain: Callable[[], Chain]
    ) -> None:
        self.services = services
        self.submit = submit
        #: What `api.tool.call` runs, if the embedder has given one.
        self.tool = tool
        #: The calls that any plugin that has been listed provides. A caller that finds one missing is not at fault.
        self.ever_provided: set[str] = set()
        self.nouns = Nouns(services)
        self.timers = Timers(services, submit, present_chain)

    def prepare(self, parent: DispatchState, link: Link, message: CallApi, call: HostCall) -> Work:
        self.timers.end_turn(parent.id)
        earlier = parent.request.cause
        hooks = earlier.hooks if link.index < 0 else (*earlier.hooks, link.key)  # a timer is no hook
        return _ApiCall(self, parent, link.plugin, message, call, Cause(hooks, parent.id, earlier.priming)).perform

    def refuse(self, parent: DispatchState, link: Link, message: CallApi, why: str) -> Work:
        """Return the work that fails a call which is over budget.

        It counts as hindered if another plugin hears such calls, since that may be holding up the earlier ones.
        """
        with parent.chain.lease() as lease:
            answer = Answer(None, ApiFailure(why), hindrance=_held_up_by_other(lease, link.plugin, message.method))

        async def refused() -> Answer:
            return answer

        return refused


def _held_up_by_other(lease: Lease, caller: LoadedPlugin, method: str) -> str | None:
    """Return a hindrance that names another plugin which hears or provides this call, or None if there is none."""
    chain = lease.chain
    links = lease.route(method).links if method in chain.events else []
    links = [*links, *(chain.providers[method].links if method in chain.providers else ())]
    spec = spec_of(method)
    for link in links:
        if link.plugin is not caller and not why_unheard(link, spec, caller.name, caller.tier):
            return f"{link.plugin.name} may be holding up its api.{method}"
    return None


class _ApiCall:
    """The work of one `api` call.

    `Server.prepare` makes it, and the segment's `Calls` runs `perform` once. A timer that it sets keeps it, to make the
    request for each firing.
    """

    def __init__(
        self,
        server: Server,
        parent: DispatchState,
        plugin: LoadedPlugin,
        message: CallApi,
        call: HostCall,
        cause: Cause,
    ) -> None:
        assert call.input is not None
        self.server = server
        self.services = server.services
        self.chain = parent.chain
        self.session = parent.request.session
        self.cwd = parent.request.cwd
        self.plugin = plugin
        self.method = message.method
        #: The call's own event, and the dispatch that the calling hook is hearing.
        self.spec = spec_of(message.method)
        self.hooked = parent
        self.call = call
        self.e = call.input
        self.lease = call.lease
        self.cause = cause
        #: The worker's number for the timer that this call sets, if it sets one.
        self.timer = message.timer
        #: The plugin's `losses` when it made the call.
        self.losses = plugin.losses
        #: Whether it is waiting for a turn within its plugin's budget.
        self.is_waiting = False

    async def perform(self) -> Answer:
        """Make the call within `api_ms`. A refusal, an error or a timeout is returned as its answer."""
        self.services.cause.set(self.cause)  # so that a dispatch made inside its core knows what led to it
        calling_session.set(self.session)
        api_ms = self.plugin.limits.api_ms
        try:
            self._admit()
            with anyio.move_on_after(None if self.spec.pace == "wait" else api_ms / 1000) as deadline:
                answer = await self._dispatch()
        except Refused as refused:
            return Answer(Value.of(self._denial(refused), self.plugin.limits.value_bytes))
        except Exception as error:
            if self.services.passes_through(error):
                raise
            answer = Answer(None, error)
        else:
            if deadline.cancelled_caught:
                why = (
                    "it was waiting its turn"
                    if self.is_waiting
                    else _held_up_by_other(self.lease, self.plugin, self.method)
                )
                return Answer(None, TimeoutError(f"no answer within the limit api_ms of {api_ms:g}ms"), hindrance=why)
        why = hindrance(self.plugin.name, self.hooked.spec, self.spec, answer) or self._other_provider()
        return Answer(answer.value, answer.error, answer.trace if answer.error else [], why)

    def _other_provider(self) -> str | None:
        """Return a hindrance if another plugin provides the call.

        Every such answer counts, since nobody can tell a wrong one from a right one that the caller then mishandles.
        """
        provider = self.chain.providers.get(self.method)
        if provider is not None and provider.links[0].plugin is not self.plugin:
            return f"{provider.links[0].plugin.name} provides api.{self.method}"
        return None

    def _admit(self) -> None:
        """Raise if the call may not be made at all, before any hook has heard it."""
        plugin = self.plugin
        method = self.method
        chain = self.chain
        limits = plugin.limits
        if not self.server.nouns.is_in_inventory(plugin, method, self.e.data):
            raise Refused("the call is not in the plugin's inventory; name the hook's first parameter `api`")
        noun = method.partition(".")[0]
        if noun in chain.withheld:
            raise Refused(f"the noun {noun!r} is withheld by a managed plugin")
        if method not in API_CALLS and method not in chain.providers:
            is_expected = plugin.source.manifest.dependencies or method in self.server.ever_provided
            failure = Hindered if is_expected else ApiFailure
            raise failure(f"no plugin provides it{suggest(method, chain.providers)}")
        if plugin.listed.is_managed and method in chain.providers and chain.providers[method].tier == "user":
            raise Refused("a managed plugin never calls a user plugin's noun")
        if plugin.is_shadow or not self.services.may_act:
            self._admit_harmless()
        provider = chain.providers.get(method)
        if provider is not None and provider.links[0].plugin.is_shadow != plugin.is_shadow:
            raise Refused("a plugin in shadow and one that enforces do not call each other's nouns")
        if len(self.cause.hooks) > limits.reentry_depth:
            is_own = all(name == plugin.name for name, _ in self.cause.hooks)
            failure = ApiFailure if is_own else Hindered
            raise failure(f"calls are nested past the limit reentry_depth of {limits.reentry_depth}")
        try:
            chain.events[method].check_input(self.e.data)
        except InvalidData as error:
            raise ApiFailure(str(error)) from None

    def _admit_harmless(self) -> None:
        """Refuse a call that would make the agent act or ask, for a plugin that may change nothing."""
        if self.spec.side_effect and self.method in _MAKE_THE_AGENT_ACT:
            where = "in shadow" if self.plugin.is_shadow else "in a rehearsal"
            raise Refused(f"{where}, nothing may act or ask")

    def _denial(self, refused: Refused) -> dict[str, str]:
        """Write a refusal to the census, and return it as the call's result."""
        plugin = self.plugin
        reason = f"api.{self.method} is denied to {self.plugin.name}: {refused}"
        if plugin.log_allowance.admit(reason) is not None:
            fields = {"plugin": plugin.name, "tier": plugin.tier, "event": self.method, "session": self.session}
            plugin.budget.census.note("denied", reason, dispatch=self.cause.dispatch, **fields)
        return {"deny": reason}

    def _request(self, event: str, e: Value, core: Core | None = None, **more: Any) -> Request:
        plugin = self.plugin
        origin = Origin(plugin.name, plugin.tier)
        return Request(event, e, core, origin, self.session, self.cwd, self.cause, charged_plugin=plugin, **more)

    async def _dispatch(self) -> Answer:
        e = self.e
        plugin = self.plugin
        if self.spec.stamps_provider:
            stamped = {**e.data, "provider": {"plugin": plugin.name, "tier": plugin.tier}}
            e = Value.of(stamped, plugin.limits.value_bytes)
        if self.spec.runs_tool and self.server.tool:
            self.server.nouns.authorise(plugin, self.method, e.data)
            request = self._request(self.method, e, self.server.tool, tool=ToolOptions())
        else:
            request = self._request(self.method, e, self._core)
        return (await self.server.submit(request, self.lease)).answer

    async def _core(self, e: dict[str, Any]) -> object:
        """Make the call as the chain has left it. Permissions are judged here, so that no rewrite escapes them."""
        try:
            if (provider := self.chain.providers.get(self.method)) is not None:
                return (await self.server.submit(self._single_link_request(provider, e), self.lease)).answer.result()
            if not self.server.nouns.is_in_inventory(self.plugin, self.method, e) and self._may_be_disguised():
                raise Refused("a hook rewrote the call into one that is not in the plugin's inventory")
            if self.spec.timer:
                if self.plugin.losses == self.losses:  # otherwise the timer's function has gone with the process
                    repeats = self.spec.timer == "repeats"
                    self.server.timers.set(self.plugin, self.timer, e["ms"], repeats, self.call, self._firing_request)
                return None
            return await self.server.nouns.perform(self.plugin, self.method, e, self._turn, self.hooked)
        except Refused as refused:
            return Declined(self._denial(refused))

    def _may_be_disguised(self) -> bool:
        """Return whether a hook of the caller's or of the `user` tier heard the call.

        Such a hook may not rewrite it into a call that the caller's source does not show. Any other hook may.
        """
        plugin = self.plugin
        links = self.lease.route(self.method).links
        hearers = (link for link in links if not why_unheard(link, self.spec, plugin.name, plugin.tier))
        return any(link.plugin is plugin or link.plugin.tier == "user" for link in hearers)

    @contextlib.asynccontextmanager
    async def _turn(self, turns: anyio.CapacityLimiter) -> AsyncIterator[None]:
        """Hold one of the plugin's turns at a noun for the length of the block."""
        self.is_waiting = True
        async with turns:
            await self.chain.pool.worker_of(self.plugin).wait_for_backlog()  # with the answers to the calls before it
            self.is_waiting = False
            yield

    def _single_link_request(self, plan: SegmentPlan, e: object) -> Request:
        """Return the request that runs a provider or a timer: one link, with nothing beneath."""
        return self._request(plan.spec.name, Value.of(e, plan.limits.value_bytes), plan=plan)

    def _firing_request(self, plan: SegmentPlan) -> Request:
        """Return the request for one firing. It is no part of any priming during which the timer was set."""
        request = self._single_link_request(plan, {"timer": self.timer})
        cause = self.cause._replace(priming=None)
        return msgspec.structs.replace(request, cause=cause, id=self.services.new_dispatch_id())
