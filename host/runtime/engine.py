"""Wires the layers of one open host together, and holds its present chain."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextvars import Context, copy_context
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from hookfold.host.api.server import Server
from hookfold.host.base.arguments import expect, expect_functions
from hookfold.host.base.clock import Clock
from hookfold.host.base.errors import HostClosed
from hookfold.host.base.loop import running_loop
from hookfold.host.census.log import Census
from hookfold.host.census.writer import rotated
from hookfold.host.config.commands import Commands
from hookfold.host.config.config import MANAGED_FILE, Config
from hookfold.host.dispatch.chain import Chain, Lease
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.host.dispatch.state import EMBEDDER, Core, Origin, checked_input
from hookfold.host.pool.pool import Pool
from hookfold.host.pool.services import Services
from hookfold.host.runtime.sessions import Sessions
from hookfold.host.tools.path import ToolPath
from hookfold.protocol.events import EventSpec
from hookfold.protocol.text import clip

if TYPE_CHECKING:
    from hookfold.host.census.otel import Telemetry

_CLOSING_SECONDS = 1.0


class Engine:
    def __init__(
        self,
        tasks: TaskGroup,
        config: Config,
        census: Census,
        *,
        cores: Mapping[str, Core],
        tools: ToolPath,
        events: Mapping[str, EventSpec],
        cwd: Path,
        data_dir: Path,
        clock: Clock,
        telemetry: "Telemetry | None",
    ) -> None:
        self._tasks, self._context, self._loop = tasks, copy_context(), running_loop()
        self.census, self.tools, self.events, self._telemetry = census, tools, events, telemetry
        self.is_closed = False
        self.sessions = Sessions(self)
        self.services = Services(
            loop=self._loop,
            spawn=self._spawn,
            clock=clock,
            census=census,
            cores=dict(cores),
            cwd=cwd,
            data_dir=data_dir,
            is_closed=lambda: self.is_closed,
            sessions=self.sessions,
            tracing=telemetry.tracing if telemetry else None,
            protected=self._protected,
        )
        self.pool = Pool(self.services)
        self.api = Server(self.services, tools, lambda: self.chain)
        self.chain = Chain(self.pool, [], [], events, config, Commands({}, []))
        self._lease = self.chain.lease()

    def _spawn(self, work: Callable[..., Awaitable[None]], *arguments: Any, context: Context | None = None) -> None:
        context = (self._context if context is None else context).copy()
        self._loop.identify_in(context)
        context.run(self._tasks.start_soon, work, *arguments)  # type: ignore[arg-type]

    def _protected(self) -> Iterator[Path]:
        chain, config = self.chain, self.chain.config
        yield from (self.services.data_dir, MANAGED_FILE.parent, *config.files)
        yield from (file.path for file in config.settings_files())
        yield from (path for listed in config.listed.values() for path in listed)
        yield from (name for writer in self.census.writers for name in rotated(writer.path))
        for plugin in chain.plugins:
            if folder := plugin.source.folder:  # these may be symlinks to files elsewhere
                yield folder / "plugin.toml"
                yield from (folder / file for file, _ in plugin.source.files.values())

    def seat(self, chain: Chain) -> None:
        """Dispatches begin on this chain from now on. The old one retires when the last of its own has ended."""
        old, self._lease, self.chain = self._lease, chain.lease(), chain
        old.release()

    def lease(self) -> Lease:
        if self.is_closed:
            raise HostClosed("the host has closed")
        return self.chain.lease()

    def prepare(
        self,
        lease: Lease,
        spec: EventSpec,
        e: object,
        core: Core | None,
        session: str | None,
        origin: Origin = EMBEDDER,
    ) -> Dispatch:
        """A dispatch of the embedder's, checked and ready to run."""
        chain, services = lease.chain, self.services
        if core is not None and not callable(core):
            expect_functions(core=core)
        if session is not None:
            expect("session", session, str, "a string")
        route = lease.route(spec.name)
        if spec.stamps_provider and isinstance(e, Mapping):
            e = {"provider": {"plugin": "engine", "tier": "core"}, **e}
        value, core = checked_input(chain, spec, e), core or services.cores.get(spec.name)
        return Dispatch(
            services, self.api, lease, route, value, core, origin, session and clip(session), services.cause.get()
        )

    async def wind_down(self) -> None:
        """Give calls that nobody awaits, and the last settles of cancelled hooks, a moment to end."""
        with anyio.move_on_after(_CLOSING_SECONDS):
            while any(plugin.detached_calls for plugin in self.chain.plugins) or any(
                job.is_aborted for job in self.pool.jobs()
            ):
                await anyio.sleep(0.002)

    def close(self) -> None:
        self.is_closed = True
        for job in self.pool.jobs():
            job.interrupt(HostClosed("the host closed during this dispatch"))
        self._tasks.cancel_scope.cancel()

    def release(self) -> None:
        """After the last task has ended. This may block."""
        self.pool.close()
        self.api.nouns.close()
        if self._telemetry is not None:
            self._telemetry.close()
