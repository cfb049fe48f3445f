"""Wires the layers of one open host together, holds its present chain, and is the one way into it.

The embedder, plugins' `api` calls and timers, the loader and priming all describe what they want as a `Request`, and
call `submit`. So an event is checked, completed and routed in the same way, whoever raises it.
"""

import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextvars import Context, copy_context
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import msgspec

from hookfold.host.api.server import Server
from hookfold.host.base.clock import Clock
from hookfold.host.base.errors import HostClosed, NotAnAnswer
from hookfold.host.base.folders import as_text
from hookfold.host.base.loop import running_loop
from hookfold.host.base.values import Value
from hookfold.host.census.in_flight import InFlight
from hookfold.host.census.log import Census
from hookfold.host.census.share import Share
from hookfold.host.census.writer import rotated
from hookfold.host.command_hooks.event import run_event
from hookfold.host.command_hooks.running import stdin_object
from hookfold.host.config.commands import Commands
from hookfold.host.config.config import MANAGED_FILE, Config, users_file
from hookfold.host.dispatch.authors import DispatchResult
from hookfold.host.dispatch.chain import Chain, Lease
from hookfold.host.dispatch.core import Core
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.host.dispatch.request import Request
from hookfold.host.plugins.plugin import Plugin
from hookfold.host.plugins.source import Source
from hookfold.host.pool.budget import Budget, share_descriptors
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.pool import Pool
from hookfold.host.pool.services import Services
from hookfold.host.pool.spawner import Spawner
from hookfold.host.runtime.priming import Primer
from hookfold.host.tool_path.path import ToolCall, ToolDefaults
from hookfold.protocol.events import EventSpec

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

    from hookfold.host.census.otel import Telemetry

_CLOSING_SECONDS = 1.0


class Engine:
    """The inside of one open host: its services, its pool of workers, and the chains that are in use.

    `running.py` makes it when `open_host` is entered, and closes it when the block ends. `Host` is its public face.
    """

    def __init__(
        self,
        tasks: "TaskGroup",
        config: Config,
        census: Census,
        *,
        spawner: Spawner,
        cores: Mapping[str, Core],
        tools: ToolDefaults,
        events: Mapping[str, EventSpec],
        cwd: Path,
        shown_root: Path | None,
        data_dir: Path,
        clock: Clock,
        passthrough: tuple[type[BaseException], ...],
        telemetry: "Telemetry | None",
    ) -> None:
        self.tasks = tasks
        self.census = census
        self.tools = tools
        self.events = events
        self._context = copy_context()
        self._loop = running_loop()
        self._pid = os.getpid()
        self._has_ended = False
        #: By plugin's name, its share of the census, which outlasts its reloads.
        self._shares: dict[str, Share] = {}
        #: What no write grant reaches: the files of the present chain, and of a load that is under way or has failed.
        self.protected_paths: frozenset[Path] = frozenset()
        #: By listing, the last version whose permissions somebody accepted.
        self.accepted: dict[object, Source] = {}
        #: Why the last reload left the chain as it was, if it did.
        self.reload_failure: str | None = None
        #: All that the managed policy came to when it was last activated.
        self.policy: object = None
        self.primer = Primer(self)
        self.services = Services(
            loop=self._loop,
            spawn=self._spawn,
            clock=clock,
            census=census,
            cores=dict(cores),
            cwd=cwd,
            shown_root=shown_root or cwd,
            shown_root_text=as_text(shown_root or cwd),
            data_dir=data_dir,
            is_closed=lambda: self.is_closed,
            prime_restarted=self.primer.prime_restarted,
            tracing=telemetry.tracing if telemetry else None,
            protected=self._protected,
            may_act=config.simulation is None or config.simulation.may_act,
            keeps_state=config.arguments.is_behind_cli and config.simulation is None,
            in_flight=InFlight(self._spawn),
            passthrough=(*passthrough, NotAnAnswer),
        )
        self.pool = Pool(self.services, spawner)
        self.api = Server(self.services, self.submit, tools.run, lambda: self.chain)
        self.chain = Chain(self.pool, [], [], events, config, Commands({}, [], []))
        self._lease = self.chain.lease()
        #: The chains that have been active and may still be in use, oldest first.
        self._chains = [self.chain]

    @property
    def is_forked(self) -> bool:
        """Whether this is a copy, in a child of the process that opened the host."""
        return os.getpid() != self._pid

    @property
    def is_closed(self) -> bool:
        return self._has_ended or os.getpid() != self._pid

    def require_open(self) -> None:
        if self.is_closed:
            raise HostClosed("the host belongs to the parent process" if self.is_forked else "the host has closed")

    def _spawn(self, work: Callable[..., Awaitable[None]], *arguments: Any, context: Context | None = None) -> None:
        """Start a task of the host's, in a copy of `context` or of the one in which the host was opened."""
        context = (self._context if context is None else context).copy()
        self._loop.identify_in(context)
        context.run(self.tasks.start_soon, work, *arguments)  # type: ignore[arg-type]

    def _protected(self) -> Iterator[Path]:
        yield from (self.services.data_dir, MANAGED_FILE.parent, users_file(), *self.protected_paths)
        yield from (name for writer in self.census.writers for name in rotated(writer.path))

    def activate(self, chain: Chain) -> None:
        """Have dispatches begin on this chain from now on. The old one retires when the last of its own has ended."""
        old = self._lease
        self._lease = chain.lease()
        self.chain = chain
        old.release()
        self._chains = [*(earlier for earlier in self._chains if not earlier.is_retired), chain]
        runners = [plugin.budget for plugin in chain.plugins if plugin.grant.held.run]
        fetchers = [plugin.budget for plugin in chain.plugins if plugin.grant.held.hosts]
        share_descriptors(runners, fetchers)

    def chain_with(self, plugin: LoadedPlugin) -> Chain | None:
        """Return the newest chain that has this plugin and is still in use."""
        return next(
            (chain for chain in reversed(self._chains) if not chain.is_retired and plugin in chain.plugins), None
        )

    def new_plugin(self, listed: Plugin) -> LoadedPlugin:
        """Give a plugin its budget. Its share of the census lasts as long as the host, through any reloads."""
        name, limits = listed.name, listed.confinement.limits
        if name not in self._shares:
            self._shares[name] = Share(self.census, name, listed.tier, limits.census_mb)
        self.api.ever_provided.update(listed.source.inventory.provides)
        return LoadedPlugin(listed, Budget(limits, self.services.clock, self._shares[name]))

    def lease(self) -> Lease:
        if self.is_closed:
            self.require_open()
        return self.chain.lease()

    async def submit(self, request: Request, lease: Lease | None = None) -> DispatchResult:
        """Run a request to its end, on the chain that the caller has leased or else on the present one."""
        if lease is None:
            with self.lease() as lease:
                return await self.submit(request, lease)
        dispatch = self.prepare(request, lease)
        spec = dispatch.spec
        tool = request.tool if spec.runs_tool else None
        if tool is not None and (not tool.guards_only or lease.chain.has_tool_guards):
            return await ToolCall(dispatch, tool, self.tools).walk()
        if spec.command_event:
            return await run_event(dispatch)
        if spec.session and request.receipts is None:  # priming, which asks for receipts, only repeats a start
            return await self.primer.run_session_event(dispatch)
        return await dispatch.run()

    def prepare(self, request: Request, lease: Lease) -> Dispatch:
        """Add the fields that the host owes a request's input, and check it. Raises InvalidEvent."""
        e = request.input
        if type(e) is not Value:
            spec = lease.chain.spec(request.event)
            if spec.command_event and isinstance(e, Mapping):
                e = stdin_object(self.services, spec.command_event, e, request.session, request.cwd)
                request = msgspec.structs.replace(request, input=e)
            elif spec.stamps_provider and isinstance(e, Mapping):
                e = {"provider": {"plugin": "engine", "tier": "core"}, **e}
                request = msgspec.structs.replace(request, input=e)
        return Dispatch(self.services, self.api, lease, request)

    async def wind_down(self) -> None:
        """Give calls that nobody awaits, and the last settles of cancelled hooks, a moment to end."""
        self._has_ended = True
        with anyio.move_on_after(_CLOSING_SECONDS):
            while self._has_loose_ends():
                await anyio.sleep(0.002)

    def _has_loose_ends(self) -> bool:
        if any(plugin.budget.detached_calls or plugin.shadow_runs for plugin in self.chain.plugins):
            return True
        return any(job.is_aborted for job in self.pool.jobs())

    def close(self) -> None:
        """Interrupt the dispatches that are still under way, and cancel the host's tasks."""
        self._has_ended = True
        for share in self._shares.values():
            share.report()
        for job in self.pool.jobs():
            job.interrupt(HostClosed("the host closed during this dispatch"))
        self.tasks.cancel_scope.cancel()

    def release(self) -> None:
        """End the workers and close the store, once the last task has ended. This may block."""
        self.pool.close()
        self.api.nouns.close()
