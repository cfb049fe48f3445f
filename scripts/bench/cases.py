"""What the benchmark measures. Sandbox, budgets, shape checks and census are always on."""

import json
import os
import signal
import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import anyio
import msgspec
import pluggy
import psutil

from hookfold.host import Host, open_host
from scripts.bench.floor import limit_us
from scripts.bench.neighbours import beside_bad_neighbours

Figures = dict[str, float]

SMALL = {"tool": "Bash", "command": "ls -la " + "x" * 170}
MAPS = {"tool": "Bash", "rows": [{"id": n, "name": f"row-{n:05}", "path": "src/a.py", "ok": True} for n in range(2500)]}
HOOKS = {
    "pass": "@on('tool.call')\n    async def hook(api, e, next):\n        return await next(e)",
    "miss": "@on('tool.call', {'tool': 'Read'})\n    async def hook(api, e, next):\n        return await next(e)",
    "wait": "@on('tool.call')\n    async def hook(api, e, next):\n"
    "        await api.clock.sleep(300)\n        return await next(e)",
    "relay": "@on('turn.step')\n    async def hook(api, e, next):\n"
    "        async for chunk in next(e):\n            yield chunk",
}
PROGRAMS = {
    "import": "import msgspec, RestrictedPython",
    "bare": "import asyncio, anyio, msgspec",
    "whole": """
import asyncio
from hookfold.host import open_host
async def main():
    async with open_host(user=["pass0.py"], census="census.jsonl", data_dir="data") as host:
        await host.dispatch("tool.call", {"tool": "Bash"}, lambda e: {"result": "ok"})
asyncio.run(main())
""",
}


async def core(e: object) -> dict[str, str]:
    return {"result": "ok"}


async def times_us(action: Callable[[], Awaitable[object]], count: int) -> list[float]:
    """After a warm-up of a fifth as many."""
    times = []
    for _ in range(count + count // 5):
        began = time.perf_counter()
        await action()
        times.append((time.perf_counter() - began) * 1e6)
    return times[count // 5 :]


async def median_us(host: Host, e: dict[str, Any], count: int) -> float:
    return statistics.median(await times_us(lambda: host.dispatch("tool.call", e, core=core), count))


def rss_mb(pid: int | None = None) -> float:
    return psutil.Process(pid).memory_info().rss / 2**20


class Cases:
    def __init__(self, folder: Path) -> None:
        self.folder, self.census = folder, folder / "census.jsonl"

    def open(self, kind: str, count: int, **arguments: Any) -> AbstractAsyncContextManager[Host]:
        paths = [self.folder / f"{kind}{number}.py" for number in range(count)]
        for path in paths:
            if not path.exists():
                path.write_text(f"def register(on, options):\n    {HOOKS[kind]}\n")
        return open_host(user=paths, **{"census": self.census, "data_dir": self.folder / "data"} | arguments)

    async def dispatch(self) -> Figures:
        figures = {f"limit {hooks}": limit_us(hooks) for hooks in (1, 25)}
        async with self.open("pass", 25, isolation="plugin") as host:
            figures["apart"] = await median_us(host, SMALL, 50) / 25
        for name, kind, count, times in (
            ("no match", "miss", 25, 3000),
            ("1", "pass", 1, 1200),
            ("250", "pass", 250, 150),
        ):
            async with self.open(kind, count) as host:
                figures[name] = await median_us(host, SMALL, times)
        async with self.open("pass", 25) as host:
            times25 = await times_us(lambda: host.dispatch("tool.call", SMALL, core=core), 1200)
            figures |= {"25": statistics.median(times25), "25 p99": statistics.quantiles(times25, n=100)[98]}
            figures["string"] = await median_us(host, {**SMALL, "command": "x" * 100_000}, 500)
            figures["maps"] = await median_us(host, MAPS, 100)

        async def round_trip() -> None:
            msgspec.msgpack.decode(msgspec.msgpack.encode(MAPS))

        return figures | {"msgspec": statistics.median(await times_us(round_trip, 100))}

    async def concurrency(self) -> Figures:
        async def client(host: Host, count: int) -> None:
            for _ in range(count):
                await host.dispatch("tool.call", SMALL, core=core)

        figures = {}
        for plugins in (1, 25):
            async with self.open("pass", plugins) as host:
                await client(host, 200)
                for name, clients in (("serial", 1), ("64", 64)):
                    began = time.perf_counter()
                    async with anyio.create_task_group() as tasks:
                        for _ in range(clients):
                            tasks.start_soon(client, host, 1280 // clients)
                    figures[f"{name}, {plugins}"] = 1280 / (time.perf_counter() - began)
        return figures

    async def large(self) -> Figures:
        figures = {}
        for size in (1, 10):
            e = {**SMALL, "command": "x" * (size << 20)}
            async with self.open("pass", 25) as host:
                pid = host.workers[0].pid
                before = rss_mb(pid)
                figures[f"{size} MB"] = await median_us(host, e, 15)
                tracemalloc.start()
                await host.dispatch("tool.call", e, core=core)
                host_mb = tracemalloc.get_traced_memory()[1] / 2**20
                tracemalloc.stop()
                peak_kb = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
                figures[f"{size} MB peak"] = host_mb + int(peak_kb) / 1024 - before
        return figures

    async def start(self) -> Figures:
        self.open("pass", 1)  # which writes the plugin
        figures = {}
        for name, program in PROGRAMS.items():
            began = time.perf_counter()
            subprocess.run([sys.executable, "-c", program], cwd=self.folder, check=True)
            figures[name] = time.perf_counter() - began
        for count in (25, 1):
            opening, began = self.open("pass", count), time.perf_counter()
            async with opening as host:
                await host.dispatch("tool.call", SMALL, core=core)
                figures[f"open {count}"] = time.perf_counter() - began
                began = time.perf_counter()
                os.kill(host.workers[0].pid or 2**22, signal.SIGKILL)
                await host.dispatch("tool.call", SMALL, core=core)
                figures[f"recover {count}"] = time.perf_counter() - began
        opening, began = self.open("pass", 25, isolation="plugin"), time.perf_counter()
        async with opening as host:
            figures["open apart"] = time.perf_counter() - began
            await median_us(host, SMALL, 50)
            template = psutil.Process(psutil.Process(host.workers[0].pid).ppid())
            pss_mb = sum(process.memory_full_info().pss for process in (template, *template.children())) / 2**20
        return {name: seconds * 1e6 for name, seconds in figures.items()} | {"pss": pss_mb}

    async def neighbours(self) -> Figures:
        return await beside_bad_neighbours(self.folder)

    async def others(self) -> Figures:
        figures = {}
        commands = {
            "sh": ["cat >/dev/null"],
            "python": [f"{sys.executable} -c 'import json, sys; json.load(sys.stdin)'"],
        }
        for name, listed in (commands | {"8 commands": [f"sleep 0.3 # {n}" for n in range(8)]}).items():
            hooks = [{"hooks": [{"type": "command", "command": command} for command in listed]}]
            (settings := self.folder / "settings.json").write_text(json.dumps({"hooks": {"PreToolUse": hooks}}))
            async with self.open("pass", 0, settings=[settings], run=core) as host:
                figures[name] = statistics.median(
                    await times_us(lambda: host.call_tool(SMALL), 20 // len(listed) ** 2 or 1)
                )
        async with self.open("wait", 8) as host:
            figures["8 functions"] = await median_us(host, SMALL, 1)
        return figures | {"pluggy": statistics.median(await times_us(_pluggy_call(25), 2000))}

    async def stream(self) -> Figures:
        async def model(e: object) -> AsyncIterator[dict[str, str]]:
            for _ in range(100_000):
                yield {"kind": "text", "text": "token "}

        figures = {}
        async with self.open("relay", 3) as host:
            pids = [worker.pid for worker in host.workers]
            for is_slow in (False, True):
                began, count, early_mb = time.perf_counter(), 0, 0.0
                async with host.stream("turn.step", {"model": "m"}, core=model) as chunks:
                    async for _ in chunks:
                        count += 1
                        if is_slow and count % 100 == 0:
                            await anyio.sleep(0.005)
                        if count in (10, 100_000):
                            early_mb = early_mb or rss_mb() + sum(map(rss_mb, pids))
                            figures["growth"] = rss_mb() + sum(map(rss_mb, pids)) - early_mb
                figures.setdefault("chunks", count / (time.perf_counter() - began))

            async def lockstep(e: object) -> AsyncIterator[dict[str, str]]:
                """It makes a chunk only once the last has been read, so one that was held back would hang it."""
                for _ in range(500):
                    sent.append((time.perf_counter(), anyio.Event()))
                    yield {"kind": "text", "text": "token "}
                    await sent[-1][1].wait()

            sent: list[tuple[float, anyio.Event]] = []
            delays = []
            async with host.stream("turn.step", {"model": "m"}, core=lockstep) as chunks:
                async for _ in chunks:
                    delays.append((time.perf_counter() - sent[-1][0]) * 1e6)
                    sent[-1][1].set()
        return figures | {"latency": statistics.median(delays)}

    async def idle(self) -> Figures:
        def worker_seconds(pid: int | None) -> float:
            return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9

        async with self.open("pass", 25) as host:
            await anyio.sleep(1)
            before = time.process_time() + worker_seconds(host.workers[0].pid)
            await anyio.sleep(10)
            return {"cpu": (time.process_time() + worker_seconds(host.workers[0].pid) - before) * 10}

    async def memory(self) -> Figures:
        async def client(host: Host, count: int) -> None:
            for _ in range(count):
                await host.dispatch("tool.call", SMALL, core=core)

        async with self.open("pass", 25) as host:
            await client(host, 1000)
            figures = {"worker": rss_mb(host.workers[0].pid)}
        async with self.open("pass", 1) as host:
            for count in (50_000, 950_000):
                before = rss_mb() + rss_mb(host.workers[0].pid)
                async with anyio.create_task_group() as tasks:
                    for _ in range(50):
                        tasks.start_soon(client, host, count // 50)
                figures["growth"] = rss_mb() + rss_mb(host.workers[0].pid) - before
        return figures


def _pluggy_call(wrappers: int) -> Callable[[], Awaitable[object]]:
    implements, manager = pluggy.HookimplMarker("bench"), pluggy.PluginManager("bench")

    class Wrapper:
        @implements(wrapper=True)
        def tool_call(self, e: object) -> Any:
            return (yield)

    class Core:
        @implements
        def tool_call(self, e: object) -> object:
            return {"result": "ok"}

    for plugin in (Core(), *(Wrapper() for _ in range(wrappers))):
        manager.register(plugin)

    async def call() -> object:
        return manager.hook.tool_call(e=SMALL)

    return call
