"""A worker as the rest of the host sees it: a set of plugins that stays loaded, whatever becomes of the process."""

import sys
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import anyio

from hookfold.host.base.errors import LoadError
from hookfold.host.config.config import Confinement
from hookfold.host.pool import blame
from hookfold.host.pool.heartbeat import Heartbeat
from hookfold.host.pool.job import Job
from hookfold.host.pool.loaded import LoadedPlugin, PluginState
from hookfold.host.pool.process import Process
from hookfold.host.pool.services import Services
from hookfold.host.pool.spawner import Spawner
from hookfold.protocol import messages
from hookfold.protocol.events import Tier
from hookfold.protocol.framing import ProtocolError
from hookfold.protocol.template import Settings

_START_ATTEMPTS = 3
#: Seconds before each restart in a row. A process that did some good first starts the series again.
_BACKOFF = (0, 0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
_GOOD_SECONDS, _GOOD_SEGMENTS = 10, 100
_SESSION_START_SECONDS = 1.0
_SESSION_START_ROUNDS = 3
_BACKLOG_POLL_SECONDS = 0.002


class WorkerState(Enum):
    #: There is no process, or it has not said Hello.
    STARTING = auto()
    #: The same, after several processes in a row have failed to.
    UNABLE = auto()
    LOADING = auto()
    READY = auto()
    RETIRED = auto()


class Worker:
    def __init__(self, services: Services, spawner: Spawner, tier: Tier, confinement: Confinement) -> None:
        self.services, self.tier, self.confinement, self.limits = services, tier, confinement, confinement.limits
        self._spawner = spawner
        self.plugins: dict[int, LoadedPlugin] = {}
        self.process: Process | None = None
        self.layers: dict[str, str | None] = {}
        self.restarts = 0
        self.state = WorkerState.STARTING
        self.has_down_plugins = False
        #: Loads that the process has been sent and has not answered, oldest first.
        self.loading: dict[int, LoadedPlugin] = {}
        self.running: dict[int, Job] = {}
        self.waiting: dict[int, Job] = {}
        #: Why it is unable or retired.
        self._why = ""
        self._first_loads: dict[int, anyio.Event] = {}
        self._unloaded: set[int] = set()
        self._plans: set[int] = set()
        self._is_restarting_sessions = self._holds_embedder = False
        self._segments_done = self._failed_starts = 0
        self._scope = anyio.CancelScope()

    @property
    def has_greeted(self) -> bool:
        return self.state in (WorkerState.LOADING, WorkerState.READY)

    # Plugins.

    def load(self, plugin: LoadedPlugin) -> anyio.Event:
        """The event is set once the plugin has loaded, or been refused."""
        self.plugins[plugin.id] = plugin
        loaded = self._first_loads[plugin.id] = anyio.Event()
        if self.has_greeted:
            self._send_load(plugin)
        elif self.state is not WorkerState.STARTING:
            self.fail_load(plugin, self._why)
        return loaded

    def _send_load(self, plugin: LoadedPlugin) -> None:
        self.loading[plugin.id] = plugin
        self.send(plugin.load_message())

    def fail_load(self, plugin: LoadedPlugin, why: str) -> None:
        if plugin.state in (PluginState.LOADED, PluginState.DOWN):
            blame.take_down(self, plugin, f"it did not load into a new worker: {why}")
        else:
            plugin.state, plugin.why = PluginState.REFUSED, why
            if loaded := self._first_loads.pop(plugin.id, None):
                loaded.set()

    def unload(self, plugin: LoadedPlugin) -> None:
        del self.plugins[plugin.id]
        self._first_loads.pop(plugin.id, None)
        self._unloaded.add(plugin.id)
        self.send(messages.Unload(plugin.id))
        self.has_down_plugins = any(other.is_down for other in self.plugins.values())

    def retire(self) -> None:
        self.state, self._why = WorkerState.RETIRED, "the host has closed"
        self._scope.cancel()

    # Segments.

    def submit(self, segment: Job) -> None:
        if self.state is WorkerState.READY and not (self._holds_embedder and segment.waits_for_session_start):
            self.running[segment.id] = segment
            if segment.plan_id not in self._plans:
                self._plans.add(segment.plan_id)
                self.send(segment.plan_message())
            self.send(segment.start_message())
        elif self.state in (WorkerState.UNABLE, WorkerState.RETIRED):
            segment.give_up(self._why)
        else:
            self.waiting[segment.id] = segment

    def finish(self, segment: Job) -> None:
        del self.running[segment.id]
        self._segments_done += 1

    def forget(self, plan: int) -> None:
        if plan in self._plans:
            self._plans.remove(plan)
            self.send(messages.Forget(plan))

    def send(self, message: messages.Message) -> None:
        if self.process is not None and (self.state is WorkerState.READY or self.state is WorkerState.LOADING):
            self.process.send(message)

    async def caught_up(self) -> None:
        """A plugin that asks for data faster than its worker reads it waits here, and does not fill the host."""
        while self.process is not None and self.process.backlog > self.limits.value_bytes:
            await anyio.sleep(_BACKLOG_POLL_SECONDS)

    def _submit_waiting(self) -> None:
        waiting, self.waiting = self.waiting, {}
        for segment in waiting.values():
            self.submit(segment)

    # What a process may send: first a Hello, then the messages in `_HANDLERS`, or those of a running segment.

    def _receive(self, message: Any) -> None:
        kind = type(message)
        if self.state is WorkerState.RETIRED:
            return
        if (self.state is WorkerState.READY or self.has_greeted) == (kind is messages.Hello):
            raise ProtocolError(f"a {kind.__name__} came {'after' if self.has_greeted else 'before'} the handshake")
        if (handle := _HANDLERS.get(kind)) is not None:
            handle(self, message)
        elif (segment := self.running.get(message.segment)) is not None:
            segment.receive(message)
        else:
            raise ProtocolError(f"a {kind.__name__} names a segment that it was not given")

    def _hello(self, hello: messages.Hello) -> None:
        if hello.version != messages.VERSION:
            raise ProtocolError(f"it speaks version {hello.version}, and the host {messages.VERSION}")
        assert self.process is not None
        self.layers = hello.layers
        missing = {layer: why for layer, why in hello.layers.items() if why is not None}
        if sys.platform == "linux" and self.confinement.requires_sandbox:
            for layer in ("seccomp", "rlimits", "memory"):
                if why := hello.layers.get(layer, "it was not reported"):
                    remedy = "to run without it, pass require_sandbox=False or set `required = false` under [sandbox]"
                    self.process.end("violation", f"the sandbox layer {layer} is missing ({why}); {remedy}")
                    return
        self.state, self._failed_starts = WorkerState.LOADING, 0
        lacks = "".join(f"; without {layer}: {why}" for layer, why in missing.items())
        self.note("worker", f"the {self.tier} worker started{lacks}", restarts=self.restarts, layers=hello.layers)
        for plugin in self.plugins.values():
            if plugin.state in (PluginState.NEW, PluginState.LOADED):
                self._send_load(plugin)
        self._open_if_loaded()

    def _loaded(self, loaded: messages.Loaded) -> None:
        if loaded.plugin != next(iter(self.loading), None):
            raise ProtocolError("it answered a load that it was not asked for")
        plugin = self.loading[loaded.plugin]
        problem = loaded.error if loaded.error is not None else plugin.accept(loaded.hooks)
        del self.loading[plugin.id]
        self._heartbeat.note_life()
        del plugin.suspicions["load"]
        if problem is not None:
            self.fail_load(plugin, problem or "no reason was given")
        elif event := self._first_loads.pop(plugin.id, None):
            event.set()
        self._open_if_loaded()

    def _open_if_loaded(self) -> None:
        if self.state is not WorkerState.LOADING or self.loading:
            return
        self.state = WorkerState.READY
        # One that is under way is being replayed; another could wedge the worker again, without end.
        if (
            self.restarts
            and self.services.sessions.would_tell(self.plugins.values())
            and not self._is_restarting_sessions
        ):
            self._is_restarting_sessions = self._holds_embedder = True
            self.services.spawn(self._restart_sessions)
            self.services.spawn(self._stop_holding_soon)
        self._submit_waiting()

    async def _restart_sessions(self) -> None:
        try:
            for _ in range(_SESSION_START_ROUNDS):
                restarts = self.restarts
                await self.services.sessions.tell(set(self.plugins.values()))
                if self.restarts == restarts:
                    break
        finally:
            self._is_restarting_sessions = self._holds_embedder = False
        self._submit_waiting()

    async def _stop_holding_soon(self) -> None:
        await anyio.sleep(_SESSION_START_SECONDS)
        self._holds_embedder = False
        self._submit_waiting()

    def _own_plugin(self, plugin_id: int) -> LoadedPlugin | None:
        if plugin_id not in self.plugins and plugin_id not in self._unloaded:
            raise ProtocolError("it spoke for a plugin that is not its own")
        return self.plugins.get(plugin_id)

    def _log(self, log: messages.Log) -> None:
        if plugin := self._own_plugin(log.plugin):
            self.services.log(plugin, log.text)

    def _cancel_timer(self, cancel: messages.CancelTimer) -> None:
        if (plugin := self._own_plugin(cancel.plugin)) and (timer := plugin.timers.pop(cancel.timer, None)):
            timer.cancel()

    def _pong(self, pong: messages.Pong) -> None:
        self._heartbeat.pong()

    # The succession of processes.

    async def supervise(self) -> None:
        losses_in_a_row = 0
        try:
            with self._scope:
                while True:
                    began, self._segments_done = anyio.current_time(), 0
                    await self._run_process()
                    if anyio.current_time() - began > _GOOD_SECONDS or self._segments_done >= _GOOD_SEGMENTS:
                        losses_in_a_row = 0
                    await anyio.sleep(_BACKOFF[min(losses_in_a_row, len(_BACKOFF) - 1)])
                    losses_in_a_row += 1
                    self.restarts += 1
        finally:
            self.retire()
            self._give_up_all(self._why)

    async def _run_process(self) -> None:
        process = Process(self.services.loop, self.limits, self._receive)
        try:
            try:
                await process.start(self._spawner, Settings(self.limits))
            except OSError as error:
                self.note("crash", f"the hooks worker could not be spawned: {error}")
                self._fail_start(str(error))
                return
            self.process = process
            self._heartbeat = Heartbeat(self, process)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._heartbeat.watch)
                await process.serve()
                tasks.cancel_scope.cancel()
            if had_greeted := self.has_greeted:
                self.state = WorkerState.STARTING
            blame.account_for_loss(self, process)
            if not had_greeted:
                self._fail_start(f"{process.why}{f': {process.stderr[-500:]}' if process.stderr else ''}")
        finally:
            self.process = None
            process.close()
            for held in (self.loading, self._plans, self._unloaded):
                held.clear()
            for plugin in self.plugins.values():
                plugin.timers.cancel_all()

    def _fail_start(self, why: str) -> None:
        self._failed_starts += 1
        if self._failed_starts >= _START_ATTEMPTS and self.state is not WorkerState.RETIRED:
            self.state, self._why = WorkerState.UNABLE, f"the {self.tier} worker cannot start: {why}"
            self._give_up_all(self._why)

    def _give_up_all(self, why: str) -> None:
        segments = [*self.running.values(), *self.waiting.values()]
        self.running, self.waiting = {}, {}
        for segment in segments:
            segment.give_up(why)
        for plugin_id in [*self._first_loads]:
            if plugin_id in self.plugins:
                self.fail_load(self.plugins[plugin_id], why)

    def require_able(self) -> None:
        if self.state in (WorkerState.UNABLE, WorkerState.RETIRED):
            raise LoadError(self._why)

    def note(self, kind: str, msg: str, **fields: object) -> None:
        self.services.census.note(kind, msg, tier=self.tier, pid=self.process and self.process.pid, **fields)


_HANDLERS: dict[type, Callable[[Worker, Any], None]] = {
    messages.Hello: Worker._hello,
    messages.Loaded: Worker._loaded,
    messages.Log: Worker._log,
    messages.CancelTimer: Worker._cancel_timer,
    messages.Pong: Worker._pong,
}
