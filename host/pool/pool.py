"""The workers of one host, and which plugin is in which."""

import contextlib
from collections.abc import Iterator

import anyio

from hookfold.host.pool.job import Job
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.placement import Placement, placement_of
from hookfold.host.pool.services import Services
from hookfold.host.pool.spawner import Spawner
from hookfold.host.pool.supervisor import Supervisor
from hookfold.host.pool.worker import Worker


class Pool:
    """Makes a worker for each placement that has a plugin, and retires it when it has none.

    The engine owns it for the life of the host. A plugin stays in its worker for as long as anyone holds it.
    """

    def __init__(self, services: Services, spawner: Spawner) -> None:
        self._services = services
        self._spawner = spawner
        spawner.own(services.spawn)
        self._by_placement: dict[Placement, Worker] = {}
        self._by_plugin: dict[LoadedPlugin, Worker] = {}
        self._split_placements: set[Placement] = set()
        self._is_loading = False
        #: Goes up whenever chains must plan again: a plugin has moved to another worker, or its `approve` has changed.
        self.epoch = 0

    @property
    def workers(self) -> list[Worker]:
        return list(self._by_placement.values())

    def worker_of(self, plugin: LoadedPlugin) -> Worker:
        return self._by_plugin[plugin]

    def jobs(self) -> list[Job]:
        return [
            job for worker in self.workers for job in (*worker.jobs.running.values(), *worker.jobs.waiting.values())
        ]

    def close(self) -> None:
        """End the template, unless it is shared, after the host's last task has ended. This may block."""
        self._spawner.release()

    def load(self, plugin: LoadedPlugin) -> anyio.Event:
        """Load a new plugin, and return an event that is set once it has loaded or been refused. Hold it at once."""
        loaded = anyio.Event()
        self._assign_worker(plugin).load(plugin, loaded)
        return loaded

    def _assign_worker(self, plugin: LoadedPlugin) -> Worker:
        placement = placement_of(plugin.listed)
        if placement.owner is not None or placement in self._split_placements:
            # Each version has its own, so that a faulty edit cannot take down the one that is running.
            placement = placement._replace(owner=f"{plugin.name} {plugin.id}")
        if (worker := self._by_placement.get(placement)) is None:
            can_be_split = placement.owner is None and placement.confinement.isolation == "auto"
            worker = Worker(self._services, placement)
            self._by_placement[placement] = worker
            self._services.spawn(Supervisor(worker, self._spawner, self._split if can_be_split else None).run)
        self._by_plugin[plugin] = worker
        return worker

    def _split(self, shared: Worker) -> None:
        """Give each plugin that shares this worker, or would later in the host's life, a worker of its own."""
        self._split_placements.add(shared.placement)
        self._by_placement.pop(shared.placement).end_by_split()
        self.epoch += 1
        names = ", ".join(dict.fromkeys(plugin.name for plugin in shared.plugins.values()))
        shared.note("warning", f"the plugins that shared the {shared.tier} worker now have one each: {names}")
        for plugin in shared.plugins.values():
            worker = self._assign_worker(plugin)
            worker.restarts = shared.restarts + 1  # it counts as restarted, so the plugin is primed again
            worker.load(plugin, shared.first_loads.pop(plugin.id, None))
        for job in shared.jobs.take_waiting():
            job.split()

    def hold(self, plugin: LoadedPlugin) -> None:
        plugin.holders += 1

    def release(self, plugin: LoadedPlugin) -> None:
        """Undo one `hold`. The last unloads the plugin."""
        plugin.holders -= 1
        if not plugin.holders:
            plugin.timers.close()
            self._by_plugin.pop(plugin).unload(plugin)
            self._retire_empty()

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Keep workers that have no plugin for the length of the block, since they may be about to get one."""
        self._is_loading = True
        try:
            yield
        finally:
            self._is_loading = False
            self._retire_empty()

    def _retire_empty(self) -> None:
        if self._is_loading:
            return
        for placement, worker in [*self._by_placement.items()]:
            if not worker.plugins:
                self._by_placement.pop(placement).retire()
