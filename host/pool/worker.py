"""A worker as the rest of the host sees it: a set of plugins that stays loaded, whatever becomes of the process.

`life.py` has its states, `supervisor.py` supplies its processes, and `jobs.py` holds the segments that it is given.
Only `wait_for_backlog` ever waits, so no other task can see a change of state half made.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import anyio

from hookfold.host.base.errors import LoadError
from hookfold.host.pool.heartbeat import Heartbeat
from hookfold.host.pool.job import Job
from hookfold.host.pool.jobs import Jobs
from hookfold.host.pool.life import TRANSITIONS, WorkerState
from hookfold.host.pool.loaded import LoadedPlugin, PluginState
from hookfold.host.pool.placement import Placement
from hookfold.host.pool.process import Process
from hookfold.host.pool.services import Services
from hookfold.protocol import messages
from hookfold.protocol.framing import ProtocolError
from hookfold.protocol.layers import refusal_for, why_unconfined

_BACKLOG_POLL_SECONDS = 0.002


class Worker:
    """The plugins of one placement, and the host's end of the exchange with the process that runs them.

    It loads its plugins into each new process, takes jobs, and routes what the process sends. The pool makes it for
    the first plugin with that placement, and drops it when it is split or its last plugin has been unloaded.
    """

    def __init__(self, services: Services, placement: Placement) -> None:
        self.services = services
        self.placement = placement
        self.tier = placement.tier
        self.limits = placement.confinement.limits
        self.state = WorkerState.STARTING
        #: Why it has no process that is ready.
        self._why = "it is starting"
        #: The supervisor runs in this scope, which is cancelled when the worker ends.
        self.lifetime = anyio.CancelScope()
        self.restarts = 0
        self.jobs = Jobs(self.limits, self.send)
        #: Its plugins by id, including any that are down or were refused and have not been unloaded yet.
        self.plugins: dict[int, LoadedPlugin] = {}
        self.has_down_plugins = False
        #: For each new plugin, the event to set once it has loaded or been refused.
        self.first_loads: dict[int, anyio.Event] = {}
        #: Whether its processes collect garbage around every step. They do once one has been lost in the collector.
        self.sweeps = False
        #: The sandbox layers of the last `Hello`: None for one that is on, and otherwise why it is not.
        self.layers: dict[str, str | None] = {}
        self.process: Process | None = None
        #: The loads that the process has been sent and has not answered, oldest first.
        self.loading: dict[int, LoadedPlugin] = {}
        #: The plugins that the process may still speak of, since it may not have read their `Unload` yet.
        self._unloaded: set[int] = set()

    # Its life.

    def _move_to(self, state: WorkerState) -> None:
        assert state in TRANSITIONS[self.state], f"a worker cannot go from {self.state.name} to {state.name}"
        self.state = state

    @property
    def has_greeted(self) -> bool:
        """Whether it has a process that has said `Hello`."""
        return self.state in (WorkerState.LOADING, WorkerState.READY)

    @property
    def has_ended(self) -> bool:
        return self.state in (WorkerState.SPLIT, WorkerState.RETIRED)

    @contextlib.contextmanager
    def attached(self, process: Process) -> Iterator[Heartbeat]:
        """Make this the worker's process for the length of the block, and yield the heartbeat that is to watch it."""
        self.process = process
        self._heartbeat = Heartbeat(process, self.limits, self.jobs, self.loading, lambda: self.has_greeted)
        try:
            yield self._heartbeat
        finally:
            self.process = None
            self.loading.clear()
            self._unloaded.clear()

    def lose_process(self, why: str) -> None:
        """Note that the process has gone, and with it the plugins' variables and timers. Blame deals with its jobs."""
        if self.has_greeted:
            self._move_to(WorkerState.STARTING)
            self._why = why
        for plugin in self.plugins.values():
            plugin.losses += 1
            plugin.timers.cancel_all()

    def note_unable(self, why: str) -> None:
        """Note that yet another process has failed to start, and release whatever need not wait for one."""
        if self.state is not WorkerState.UNABLE:
            self._move_to(WorkerState.UNABLE)
        self._why = f"the {self.tier} worker cannot start: {why}"
        for job in self.jobs.take_waiting(lambda job: job.only_observes()):
            job.give_up(self._why)
        self._fail_first_loads()

    def raise_if_cannot_start(self) -> None:
        if self.state in (WorkerState.UNABLE, WorkerState.RETIRED):
            raise LoadError(self._why)

    def retire(self) -> None:
        """End it, unless it has ended. Its supervisor then kills the process, and calls `give_up_everything`."""
        if not self.has_ended:
            self._end(WorkerState.RETIRED)

    def end_by_split(self) -> None:
        """End it between two processes. The pool moves its plugins and its waiting jobs to other workers."""
        self._end(WorkerState.SPLIT)

    def _end(self, state: WorkerState) -> None:
        self._move_to(state)
        self._why = "its worker was lost" if state is WorkerState.SPLIT else "the host has closed"
        self.jobs.is_open = False
        self.lifetime.cancel()

    def give_up_everything(self) -> None:
        """Give up every job and refuse every new plugin, since there will be no further process."""
        for job in (*self.jobs.lose_process(), *self.jobs.take_waiting()):
            job.give_up(self._why)
        self._fail_first_loads()

    def note(self, kind: str, msg: str, **fields: object) -> None:
        """Write a record about this worker to the census."""
        self.services.census.note(kind, msg, tier=self.tier, pid=self.process and self.process.pid, **fields)

    # Its plugins.

    def load(self, plugin: LoadedPlugin, loaded: anyio.Event | None) -> None:
        """Load a plugin into this process and all later ones. `loaded` is set once a new one has loaded or failed."""
        self.plugins[plugin.id] = plugin
        if plugin.is_down:
            self.has_down_plugins = True
        if loaded is not None:
            self.first_loads[plugin.id] = loaded
        if self.has_greeted:
            self._send_load(plugin)
        elif self.state is not WorkerState.STARTING:
            self.fail_load(plugin, self._why)

    def _send_load(self, plugin: LoadedPlugin) -> None:
        """Send a plugin to the process, unless it is not shipped and the process is not confined."""
        needs_wall = self.placement.confinement.requires_sandbox and not plugin.listed.listing.is_shipped
        if needs_wall and (why := why_unconfined(self.layers)):
            self.fail_load(plugin, refusal_for(why))
            return
        self.loading[plugin.id] = plugin
        self.send(plugin.load_message())

    def fail_load(self, plugin: LoadedPlugin, why: str) -> None:
        """Refuse a new plugin, or take down one that had loaded into an earlier process."""
        if plugin.state in (PluginState.LOADED, PluginState.DOWN):
            self.take_down(plugin, f"it did not load into a new worker: {why}")
        else:
            plugin.state = PluginState.REFUSED
            plugin.why = why
            if loaded := self.first_loads.pop(plugin.id, None):
                loaded.set()

    def _fail_first_loads(self) -> None:
        for plugin_id in [*self.first_loads]:
            self.fail_load(self.plugins[plugin_id], self._why)

    def take_down(self, plugin: LoadedPlugin, why: str) -> None:
        """Stop running a plugin until it is reloaded. It stays in the chain, where its closed hooks go on refusing."""
        plugin.state = PluginState.DOWN
        plugin.why = why
        self.has_down_plugins = True
        kind = "refused" if plugin.listed.is_required else "quarantine"
        self.note(kind, f"{plugin.name}: {why}", plugin=plugin.name)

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

    # Its jobs.

    def submit(self, job: Job) -> None:
        """Start a job or queue it. One that this worker will never run is told so at once."""
        if self.state is WorkerState.READY:
            self.jobs.submit(job)
        elif self.state is WorkerState.SPLIT:
            job.split()
        elif self.state is WorkerState.RETIRED or (self.state is WorkerState.UNABLE and job.only_observes()):
            job.give_up(self._why)
        else:
            self.jobs.submit(job)

    def why_waiting(self, job: Job) -> str:
        """Return why a job has not started, for the message with which it is given up."""
        if self.state is not WorkerState.READY:
            return self._why if self.state is WorkerState.UNABLE else f"its worker is not ready ({self._why})"
        if plugin := job.unprimed_plugin():
            return f"{plugin.name} has not yet received session.start"
        return "its worker is overloaded"

    def send(self, message: messages.Message) -> None:
        """Send a message to the process, or drop it if none has said `Hello`."""
        if self.process is not None and (self.state is WorkerState.READY or self.state is WorkerState.LOADING):
            self.process.send(message)

    async def wait_for_backlog(self) -> None:
        """Wait until the process has read most of what it was sent, so that its answers cannot pile up in the host."""
        while self.process is not None and self.process.backlog > self.limits.value_bytes:
            await anyio.sleep(_BACKLOG_POLL_SECONDS)

    # What a process may send: first a Hello, then the messages in `_HANDLERS`, or those of a running segment.

    def receive(self, message: Any) -> None:
        """Handle one message from the process. Raises ProtocolError if it is out of turn."""
        kind = type(message)
        if self.state is WorkerState.READY or self.state is WorkerState.LOADING:
            if kind is messages.Hello:
                raise ProtocolError("a Hello came after the handshake")
        elif self.state is WorkerState.RETIRED:
            return
        elif kind is not messages.Hello:
            raise ProtocolError(f"a {kind.__name__} came before the handshake")
        if (handle := _HANDLERS.get(kind)) is not None:
            handle(self, message)
        else:
            self.jobs.receive(message)

    def _hello(self, hello: messages.Hello) -> None:
        """Check the process's version, and send it every plugin that may run."""
        if hello.version != messages.VERSION:
            raise ProtocolError(f"it speaks version {hello.version}, and the host {messages.VERSION}")
        self.layers = hello.layers
        missing = {layer: why for layer, why in hello.layers.items() if why is not None}
        self._move_to(WorkerState.LOADING)
        lacks = "".join(f"; without {layer}: {why}" for layer, why in missing.items())
        self.note("worker", f"the {self.tier} worker started{lacks}", restarts=self.restarts, layers=hello.layers)
        for plugin in self.plugins.values():
            if plugin.state in (PluginState.NEW, PluginState.LOADED):
                self._send_load(plugin)
        self._open_if_loaded()

    def _loaded(self, loaded: messages.Loaded) -> None:
        """Take the process's answer to the oldest load."""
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
        self._move_to(WorkerState.READY)
        if self.restarts:  # this comes first, or a waiting job could reach a plugin that has lost its variables
            self.services.prime_restarted(self.plugins.values())
        self.jobs.is_open = True
        self.note_priming()

    def _own_plugin(self, plugin_id: int) -> LoadedPlugin | None:
        """Return the plugin that a message names, or None if it has just been unloaded."""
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


_HANDLERS: dict[type, Callable[[Worker, Any], None]] = {
    messages.Hello: Worker._hello,
    messages.Loaded: Worker._loaded,
    messages.Log: Worker._log,
    messages.CancelTimer: Worker._cancel_timer,
    messages.Pong: Worker._pong,
}
