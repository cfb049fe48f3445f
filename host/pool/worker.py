"""A worker as the rest of the host sees it: a set of plugins that stays loaded, whatever becomes of the process."""

import contextlib
import sys
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import anyio

from hookfold.host.base.errors import LoadError
from hookfold.host.pool import blame
from hookfold.host.pool.heartbeat import Heartbeat
from hookfold.host.pool.job import Job
from hookfold.host.pool.jobs import Jobs
from hookfold.host.pool.loaded import LoadedPlugin, PluginState
from hookfold.host.pool.placement import Placement
from hookfold.host.pool.process import Process
from hookfold.host.pool.services import Services
from hookfold.host.pool.spawner import Spawner
from hookfold.protocol import messages
from hookfold.protocol.framing import ProtocolError
from hookfold.protocol.template import Settings

_START_ATTEMPTS = 3
_LOSSES_BEFORE_SPLIT = 2
#: Seconds before each restart in a row. A process that did some good first starts the series again.
_BACKOFF = (0, 0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
_GOOD_SECONDS, _GOOD_SEGMENTS = 10, 100
_BACKLOG_POLL_SECONDS = 0.002


class WorkerState(Enum):
    #: There is no process, or it has not said Hello.
    STARTING = auto()
    #: The same, after several processes in a row have failed to.
    UNABLE = auto()
    LOADING = auto()
    READY = auto()
    #: Its plugins have each been given a worker of their own.
    SPLIT = auto()
    RETIRED = auto()


class Worker:
    def __init__(
        self, services: Services, spawner: Spawner, placement: Placement, split: "Callable[[Worker], None] | None"
    ) -> None:
        """`split` gives its plugins a worker each, if its place allows that."""
        self.services, self.placement, self._spawner, self._split = services, placement, spawner, split
        self.tier, self.limits = placement.tier, placement.confinement.limits
        self.plugins: dict[int, LoadedPlugin] = {}
        self.jobs = Jobs(self.limits, self.send)
        self.process: Process | None = None
        self.layers: dict[str, str | None] = {}
        self.restarts = 0
        self.state = WorkerState.STARTING
        self.has_down_plugins = False
        #: Set once a process has been lost in its collector.
        self.sweeps = False
        #: Loads that the process has been sent and has not answered, oldest first.
        self.loading: dict[int, LoadedPlugin] = {}
        self.first_loads: dict[int, anyio.Event] = {}
        #: Why it has no process that is ready.
        self._why = "it is starting"
        self._unloaded: set[int] = set()
        self._failed_starts = self._losses = 0
        self._scope = anyio.CancelScope()

    @property
    def has_greeted(self) -> bool:
        return self.state in (WorkerState.LOADING, WorkerState.READY)

    # Plugins.

    def load(self, plugin: LoadedPlugin, loaded: anyio.Event | None) -> None:
        """The event is set once a new plugin has loaded, or been refused."""
        self.plugins[plugin.id] = plugin
        self.has_down_plugins |= plugin.is_down
        if loaded is not None:
            self.first_loads[plugin.id] = loaded
        if self.has_greeted:
            self._send_load(plugin)
        elif self.state is not WorkerState.STARTING:
            self.fail_load(plugin, self._why)

    def _send_load(self, plugin: LoadedPlugin) -> None:
        self.loading[plugin.id] = plugin
        self.send(plugin.load_message())

    def fail_load(self, plugin: LoadedPlugin, why: str) -> None:
        if plugin.state in (PluginState.LOADED, PluginState.DOWN):
            blame.take_down(self, plugin, f"it did not load into a new worker: {why}")
        else:
            plugin.state, plugin.why = PluginState.REFUSED, why
            if loaded := self.first_loads.pop(plugin.id, None):
                loaded.set()

    def unload(self, plugin: LoadedPlugin) -> None:
        del self.plugins[plugin.id]
        self.first_loads.pop(plugin.id, None)
        self._unloaded.add(plugin.id)
        self.send(messages.Unload(plugin.id))
        self.note_priming()
        self.has_down_plugins = any(other.is_down for other in self.plugins.values())

    def note_priming(self) -> None:
        """Let the waiting jobs look again, after a change in a plugin's `priming`."""
        self.jobs.has_unprimed_plugins = not all(plugin.is_primed for plugin in self.plugins.values())
        self.jobs.resume()
        for job in self.jobs.waiting.values():
            job.note_waiting()

    def retire(self, state: WorkerState = WorkerState.RETIRED) -> None:
        if self.state is not WorkerState.SPLIT:
            self.state, self._why, self.jobs.is_open = state, "the host has closed", False
        self._scope.cancel()

    # Jobs.

    def submit(self, job: Job) -> None:
        if self.state is WorkerState.READY:
            self.jobs.submit(job)
        elif self.state is WorkerState.SPLIT:
            job.split()
        elif self.state is WorkerState.RETIRED or (self.state is WorkerState.UNABLE and job.only_observes()):
            job.give_up(self._why)
        else:
            self.jobs.submit(job)

    def why_waiting(self, job: Job) -> str:
        if self.state is not WorkerState.READY:
            return self._why if self.state is WorkerState.UNABLE else f"its worker is not ready ({self._why})"
        if plugin := job.unprimed_plugin():
            return f"{plugin.name} has not yet received session.start"
        return "its worker is overloaded"

    def send(self, message: messages.Message) -> None:
        if self.process is not None and (self.state is WorkerState.READY or self.state is WorkerState.LOADING):
            self.process.send(message)

    async def wait_for_backlog(self) -> None:
        """A plugin that asks for data faster than its worker reads it waits here, and does not fill the host."""
        while self.process is not None and self.process.backlog > self.limits.value_bytes:
            await anyio.sleep(_BACKLOG_POLL_SECONDS)

    # What a process may send: first a Hello, then the messages in `_HANDLERS`, or those of a running segment.

    def _receive(self, message: Any) -> None:
        kind = type(message)
        if self.state is WorkerState.RETIRED:
            return
        if (self.state is WorkerState.READY or self.has_greeted) == (kind is messages.Hello):
            raise ProtocolError(f"a {kind.__name__} came {'after' if self.has_greeted else 'before'} the handshake")
        if (handle := _HANDLERS.get(kind)) is not None:
            handle(self, message)
        else:
            self.jobs.receive(message)

    def _hello(self, hello: messages.Hello) -> None:
        if hello.version != messages.VERSION:
            raise ProtocolError(f"it speaks version {hello.version}, and the host {messages.VERSION}")
        assert self.process is not None
        self.layers = hello.layers
        missing = {layer: why for layer, why in hello.layers.items() if why is not None}
        if sys.platform == "linux" and self.placement.confinement.requires_sandbox:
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
        self._heartbeat.note_progress()
        del plugin.suspicions["load"]
        if problem is not None:
            self.fail_load(plugin, problem or "no reason was given")
        elif event := self.first_loads.pop(plugin.id, None):
            event.set()
        self._open_if_loaded()

    def _open_if_loaded(self) -> None:
        if self.state is not WorkerState.LOADING or self.loading:
            return
        self.state = WorkerState.READY
        if self.restarts:
            self.services.prime_restarted(self.plugins.values())
        self.jobs.is_open = True
        self.note_priming()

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
                    if await self._run_process():
                        losses_in_a_row = 0
                    await anyio.sleep(_BACKOFF[min(losses_in_a_row, len(_BACKOFF) - 1)])
                    losses_in_a_row += 1
                    self.restarts += 1
        finally:
            self.retire()
            for job in (*self.jobs.lose_process(), *self.jobs.take_waiting()):
                job.give_up(self._why)
            self._fail_first_loads()

    async def _run_process(self) -> bool:
        """Gives whether it did some good."""
        process, began = Process(self.services.loop, self.limits, self._receive), anyio.current_time()
        clock = self.services.clock
        settings = Settings(self.limits, self._split is not None, self.sweeps, clock.is_manual)
        with contextlib.closing(process):
            try:
                await process.start(self._spawner, settings, clock)
            except OSError as error:
                self.note("crash", f"the hooks worker could not be spawned: {error}")
                self._fail_start(str(error))
                return False
            self.process, self._heartbeat = process, Heartbeat(self, process)
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._heartbeat.watch)
                    await process.serve()
                    tasks.cancel_scope.cancel()
                did_good = anyio.current_time() - began > _GOOD_SECONDS or self.jobs.finished >= _GOOD_SEGMENTS
                # Each shortage is met by less load, and waiting would only hold up the jobs that then fit.
                return self._lose(process) or did_good
            finally:
                self.process = None
                self.loading.clear()
                self._unloaded.clear()

    def _lose(self, process: Process) -> bool:
        """Gives whether the load has been lessened."""
        if had_greeted := self.has_greeted:
            self.state, self._why = WorkerState.STARTING, process.why
        is_lost = had_greeted or (process.pid is not None and process.ending == "crash" and process.was_killed)
        self._losses += is_lost
        for plugin in self.plugins.values():
            plugin.losses += 1
            plugin.timers.cancel_all()
        is_lessened = process.is_short_of_memory and self.jobs.queue.halve()
        split = self._split if len(self.plugins) > 1 and is_lost else None
        is_split = split is not None and (process.is_short_of_memory or self._losses >= _LOSSES_BEFORE_SPLIT)
        blame.account_for_loss(self, process, is_mended=is_lessened or is_split)
        if split is not None and is_split and self.state is not WorkerState.RETIRED:
            split(self)
        elif not had_greeted:
            why = f"{process.why}{f': {process.stderr[-500:]}' if process.stderr else ''}"
            self._fail_start(why)
        return is_lessened

    def _fail_start(self, why: str) -> None:
        self._failed_starts += 1
        if self._failed_starts >= _START_ATTEMPTS and self.state is not WorkerState.RETIRED:
            self.state, self._why = WorkerState.UNABLE, f"the {self.tier} worker cannot start: {why}"
            for job in self.jobs.take_waiting(lambda job: job.only_observes()):
                job.give_up(self._why)
            self._fail_first_loads()

    def _fail_first_loads(self) -> None:
        for plugin_id in [*self.first_loads]:
            self.fail_load(self.plugins[plugin_id], self._why)

    def raise_if_cannot_start(self) -> None:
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
