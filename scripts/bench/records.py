"""What the hash chain, the watch for slow dispatches and the search for rewriters add to a dispatch."""

import contextlib
import statistics
import time
from pathlib import Path
from unittest import mock

from hookfold.host import open_host
from hookfold.host.census.chain import HashChain
from hookfold.host.census.in_flight import InFlight
from hookfold.host.dispatch import authors

PLUGIN = 'def register(on, options):\n    on("tool.call", lambda api, e, next: next(e))\n'
BURSTS, CALLS = 60, 30


def without_them() -> contextlib.ExitStack:
    patches = contextlib.ExitStack()
    patches.enter_context(mock.patch.object(HashChain, "seal", lambda self, lines: lines))
    patches.enter_context(mock.patch.object(InFlight, "add", lambda self, flight: None))
    patches.enter_context(mock.patch.object(authors, "rewriters", lambda dispatch: []))
    patches.enter_context(mock.patch.object(authors, "result_rewriters", lambda dispatch: []))
    return patches


async def recording(folder: Path) -> dict[str, float]:
    """On one host, in short bursts that alternate."""
    figures = {}
    for count in (1, 25):
        plugins = [folder / f"recorded{number}.py" for number in range(count)]
        for plugin in plugins:
            plugin.write_text(PLUGIN)
        times: dict[str, list[float]] = {f"with {count}": [], f"without {count}": []}
        async with open_host(user=plugins, census=folder / "records.jsonl", data_dir=folder / "data") as host:
            for name in [*times] * BURSTS:
                with without_them() if "without" in name else contextlib.nullcontext():
                    for _ in range(CALLS):
                        began = time.perf_counter()
                        await host.dispatch("tool.call", {"tool": "Bash", "command": "ls"}, lambda e: {"result": ""})
                        times[name].append((time.perf_counter() - began) * 1e6)
        figures |= {name: statistics.median(taken) for name, taken in times.items()}
    return figures
