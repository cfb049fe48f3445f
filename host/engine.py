"""What one open host shares among its dispatches: its tasks, workers, census and present seating."""

import itertools
from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context, ContextVar, copy_context
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from hookfold.host.cause import NO_CAUSE, Cause
from hookfold.host.census.log import Census
from hookfold.host.classic.settings import Commands
from hookfold.host.clock import Clock
from hookfold.host.config import Config, Confinement
from hookfold.host.dispatch import EMBEDDER, Core, Dispatch, Origin
from hookfold.host.errors import HostClosed, InvalidEvent
from hookfold.host.loop import running_loop
from hookfold.host.nouns import Nouns
from hookfold.host.plugin import Plugin
from hookfold.host.seating import Lease, Seating
from hookfold.host.sessions import Sessions
from hookfold.host.tool_path import ToolPath
from hookfold.host.values import Value
from hookfold.host.worker import Worker
from hookfold.protocol.data import InvalidData
from hookfold.protocol.events import EventSpec, Tier
from hookfold.protocol.text import clip, suggest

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
        events: Mapping[str, EventSpec],
        cwd: Path,
        data_dir: Path,
        clock: Clock,
    ) -> None:
        self._tasks, self._context = tasks, copy_context()
        self.census, self.cores, self.events = census, dict(cores), events
        self.cwd, self.data_dir, self.clock = cwd, data_dir, clock
        clock.engine = self
        self.loop = running_loop()
        self.workers: list[Worker] = []
        self._workers_by_seat: dict[object, Worker] = {}
        self.seating = Seating([], [], events, config, Commands({}, []))
        self._lease = self.seating.lease()
        self.sessions, self.nouns, self.tools = Sessions(self), Nouns(self), ToolPath(self)
        self.cause: ContextVar[Cause] = ContextVar("hookfold.cause", default=NO_CAUSE)
        self.dispatch_ids, self.segment_ids = itertools.count(1), itertools.count(1)
        self.telemetry: Telemetry | None = None
        self.is_loading = self.is_closed = False

    @property
    def config(self) -> Config:
        return self.seating.config

    def seat(self, seating: Seating) -> None:
        """Dispatches begin on this chain from now on. The old one retires when the last of its own has ended."""
        old, self._lease, self.seating = self._lease, seating.lease(), seating
        old.release()

    def lease(self) -> Lease:
        if self.is_closed:
            raise HostClosed("the host has closed")
        return self.seating.lease()

    def new_dispatch_id(self) -> str:
        return f"{self.census.run}-{next(self.dispatch_ids)}"

    def spawn(self, work: Callable[..., Awaitable[None]], *arguments: Any, context: Context | None = None) -> None:
        """Run in a task that the host owns, with a copy of `context` or of the one in which the host was opened."""
        context = (self._context if context is None else context).copy()
        self.loop.identify_in(context)
        context.run(self._tasks.start_soon, work, *arguments)  # type: ignore[arg-type]

    async def run_unattended(self, dispatch: Dispatch) -> None:
        """No caller is there to take what a core raises past the hooks, and it must not end the host."""
        try:
            await dispatch.run()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:
            await anyio.lowlevel.checkpoint_if_cancelled()
            if not self.is_closed:
                msg = f"{dispatch.spec.name} was cut short by {type(error).__name__}, from one of the embedder's cores"
                self.census.note("warning", msg, dispatch=dispatch.id)

    def worker_for(self, tier: Tier, name: str, confinement: Confinement) -> Worker:
        seat = tier, name if confinement.isolation == "plugin" else None, confinement
        worker = self._workers_by_seat.get(seat)
        if worker is None or worker.is_retired:
            worker = self._workers_by_seat[seat] = Worker(self, tier, confinement)
            self.workers.append(worker)
            self.spawn(worker.supervise)
        return worker

    def prepare(
        self, lease: Lease, event: str, e: object, core: Core | None, session: str | None, origin: Origin = EMBEDDER
    ) -> Dispatch:
        """A dispatch of the embedder's, checked and ready to run."""
        seating = lease.seating
        if event not in seating.events:
            raise InvalidEvent(f"there is no event {event!r}{suggest(str(event), seating.events)}")
        if session is not None and not isinstance(session, str):
            raise TypeError(f"session must be a string, not {type(session).__name__}")
        route = lease.route(event)
        if route.spec.stamps_provider and isinstance(e, Mapping):
            e = {"provider": {"plugin": "engine", "tier": "core"}, **e}
        if route.spec.command_event and isinstance(e, Mapping):
            e = self.tools.classic.stdin_object(route.spec.command_event, e, session)
        value = self.checked_input(seating, route.spec, e)
        core = core or self.cores.get(event)
        return Dispatch(self, lease, route, value, core, origin, session and clip(session), self.cause.get())

    def checked_input(self, seating: Seating, spec: EventSpec, e: object) -> Value:
        try:
            value = Value.of(e, seating.config.limits.value_bytes)
            spec.check_input(value.data)
        except InvalidData as error:
            raise InvalidEvent(f"the input of {spec.name} is malformed: {error}") from None
        return value

    def log(self, plugin: Plugin, text: str) -> None:
        if (line := plugin.log_allowance.admit(clip(text))) is not None:
            self.census.note("log", f"{plugin.name}: {line}", plugin=plugin.name, tier=plugin.tier)

    async def wind_down(self) -> None:
        """Give calls that nobody awaits, and the last settles of cancelled hooks, a moment to end."""
        with anyio.move_on_after(_CLOSING_SECONDS):
            while any(plugin.detached_calls for plugin in self.seating.plugins) or any(
                segment.is_aborted for worker in self.workers for segment in worker.running.values()
            ):
                await anyio.sleep(0.002)

    def close(self) -> None:
        self.is_closed = True
        for worker in self.workers:
            for segment in [*worker.running.values(), *worker.waiting.values()]:
                segment.interrupt(HostClosed("the host closed during this dispatch"))
        self._tasks.cancel_scope.cancel()

    def release(self) -> None:
        """After the last task has ended. This may block."""
        self.nouns.close()
        if self.telemetry is not None:
            self.telemetry.close()
