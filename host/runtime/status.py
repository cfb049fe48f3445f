"""Snapshots of a running host, for `host.workers` and `host.status()`."""

import contextlib
from time import perf_counter

import msgspec

from hookfold.host.dispatch.replay.fallback import links_in_play
from hookfold.host.dispatch.segment import Segment
from hookfold.host.plugins.plugin import PluginInfo
from hookfold.host.pool.worker import Worker
from hookfold.host.runtime.engine import Engine
from hookfold.protocol.limits import MB


class WorkerInfo(msgspec.Struct, frozen=True):
    """One worker at one moment.

    `pid` is None between processes. `layers` are the sandbox layers that are on, and `missing_layers` says why each of
    the others is not.
    """

    pid: int | None
    tier: str
    plugins: list[str]
    restarts: int
    layers: list[str]
    missing_layers: dict[str, str]
    memory_mb: float
    cpu_seconds: float


class HookInFlight(msgspec.Struct, frozen=True):
    """A hook of a running segment that has not settled. It may be waiting for an outer one to call `next`."""

    dispatch: str
    event: str
    plugin: str
    hook: str
    tier: str
    age_ms: float


class Status(msgspec.Struct, frozen=True):
    """A host at one moment. `run` is its id in the census, and `census_lost` counts the records never written."""

    run: str
    workers: list[WorkerInfo]
    plugins: list[PluginInfo]
    in_flight: list[HookInFlight]
    census_lost: int


def describe_worker(worker: Worker) -> WorkerInfo:
    import psutil

    pid = worker.process.pid if worker.process else None
    memory_mb = cpu_seconds = 0.0
    if pid is not None:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            memory_mb = process.memory_info().rss / MB
            times = process.cpu_times()
            cpu_seconds = times.user + times.system
    names = list(dict.fromkeys(plugin.name for plugin in worker.plugins.values()))
    layers = [layer for layer, why in worker.layers.items() if why is None]
    missing = {layer: why for layer, why in worker.layers.items() if why is not None}
    return WorkerInfo(pid, worker.tier, names, worker.restarts, layers, missing, memory_mb, cpu_seconds)


def describe_host(engine: Engine, plugins: list[PluginInfo]) -> Status:
    now = perf_counter()
    in_flight = [
        HookInFlight(
            segment.dispatch.id, segment.plan.spec.name, link.plugin.name, link.name, segment.plan.tier,
            (now - segment.recorder.began) * 1000,
        )
        for segment in engine.pool.jobs()
        if isinstance(segment, Segment)
        for position, link in links_in_play(segment).items()
        if ("", position) not in segment.settles
    ]  # fmt: skip
    workers = [describe_worker(worker) for worker in engine.pool.workers]
    return Status(engine.census.run, workers, plugins, in_flight, sum(writer.lost for writer in engine.census.writers))
