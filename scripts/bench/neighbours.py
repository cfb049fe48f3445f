"""How long a closed guard's calls take while a bad neighbour, which does not hook them, is at work."""

import socket
import statistics
import time
from pathlib import Path

import anyio

from hookfold.host import Host, open_host

GUARD = """
def register(on, options):
    on("tool.call", lambda api, e, next: {"deny": "no"} if "rm" in e.command else next(e), fail="closed")
"""
NEIGHBOUR = """
kept = []
def register(on, options):
    @on("ui.message")
    async def trouble(api, e, next):
        {}
        return await next(e)
"""
TROUBLES = {
    "spinner": "while True: pass",
    "wedger": "sum(range(10**13))",
    "memory hog": "while True: kept.append(b'x' * 2**20)",
    "timer flood": "for _ in range(200): api.clock.every(1, int)",
    "descriptor flood": "for _ in range(200): api.http.fetch(e.text)",
    "census flood": "for n in range(200): print(n), api.ui.status(str(n))",
}
_SECONDS = 1.0


async def _median_us(host: Host) -> float:
    times, end = [], time.perf_counter() + _SECONDS
    while (began := time.perf_counter()) < end:
        await host.dispatch("tool.call", {"tool": "Bash", "command": "ls"}, core=lambda e: {"result": 1})
        times.append((time.perf_counter() - began) * 1e6)
    return statistics.median(times)


async def _provoke(host: Host, url: str) -> None:
    while True:
        await host.dispatch("ui.message", {"text": url}, core=lambda e: {})
        await anyio.sleep(0.05)


async def beside_bad_neighbours(folder: Path) -> dict[str, float]:
    """Each has its own quiet figure, from the same host a moment before."""
    figures, user = {}, [folder / "neighbour.py", folder / "guard.py"]
    user[1].write_text(GUARD)
    for name, trouble in TROUBLES.items():
        user[0].write_text(NEIGHBOUR.format(trouble))
        with socket.create_server(("127.0.0.1", 0)) as silent:
            address = f"127.0.0.1:{silent.getsockname()[1]}"
            settings = {"neighbour": {"required": True, "permissions": {"hosts": [address]}}}  # never quarantined
            places = {"census": folder / "census.jsonl", "data_dir": folder / "data"}
            async with open_host(user=user, plugin_settings=settings, **places) as host:
                figures[f"before {name}"] = await _median_us(host)
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(_provoke, host, f"http://{address}/")
                    await anyio.sleep(0.1)
                    figures[name] = await _median_us(host)
                    tasks.cancel_scope.cancel()
    return figures
