"""The workers of one host, and which plugin is in which."""

import contextlib
from collections.abc import Iterator

import anyio

from hookfold.host.pool.job import Job
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.placement import Place, place_of
from hookfold.host.pool.services import Services
from hookfold.host.pool.spawner import Spawner
from hookfold.host.pool.worker import Worker


class Pool:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._spawner = Spawner(services.spawn, "hookfold.worker.main")
        self._by_place: dict[Place, Worker] = {}
        self._by_plugin: dict[LoadedPlugin, Worker] = {}
        self._is_loading = False

    @property
    def workers(self) -> list[Worker]:
        return list(self._by_place.values())

    def worker_of(self, plugin: LoadedPlugin) -> Worker:
        return self._by_plugin[plugin]

    def jobs(self) -> list[Job]:
        return [job for worker in self.workers for job in (*worker.running.values(), *worker.waiting.values())]

    def prepare(self) -> None:
        """Have the template do its imports while the plugins are still being read."""
        with contextlib.suppress(OSError):  # a worker will meet it again, and report it
            self._spawner.prepare()

    def close(self) -> None:
        """After the host's last task has ended. This may block."""
        self._spawner.close()

    def _worker_at(self, place: Place) -> Worker:
        if (worker := self._by_place.get(place)) is None:
            worker = self._by_place[place] = Worker(self._services, self._spawner, place.tier, place.confinement)
            self._services.spawn(worker.supervise)
        return worker

    def load(self, plugin: LoadedPlugin) -> anyio.Event:
        """The event is set once the plugin is no longer new. It stays loaded for as long as it is held."""
        worker = self._by_plugin[plugin] = self._worker_at(place_of(plugin.listed))
        return worker.load(plugin)

    def hold(self, plugin: LoadedPlugin) -> None:
        plugin.holders += 1

    def release(self, plugin: LoadedPlugin) -> None:
        plugin.holders -= 1
        if not plugin.holders:
            plugin.timers.close()
            self._by_plugin.pop(plugin).unload(plugin)
            self._retire_empty()

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Meanwhile a worker with no plugin is kept, since it may be about to get one."""
        self._is_loading = True
        try:
            yield
        finally:
            self._is_loading = False
            self._retire_empty()

    def _retire_empty(self) -> None:
        for place, worker in [] if self._is_loading else [*self._by_place.items()]:
            if not worker.plugins:
                self._by_place.pop(place).retire()
