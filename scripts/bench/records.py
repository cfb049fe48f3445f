"""What the census adds to a dispatch, and how long its commands take to read a large one."""

import contextlib
import json
import random
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import anyio

from hookfold.host import open_host
from hookfold.host.census.chain import HashChain
from hookfold.host.census.in_flight import InFlight
from hookfold.host.dispatch import authors
from hookfold.host.runtime.host import internals_of
from scripts.bench.cases import rss_mb

PLUGIN = 'def register(on, options):\n    on("tool.call", lambda api, e, next: next(e))\n'
CALL = {"tool": "Bash", "command": "cd web && git add -A && git commit -m 'Mend the form' && npm test 2>&1 | tail -20"}
AGENTS_COMMANDS = Path(__file__).resolve().parents[3] / "shared/data/agent-commands.jsonl"
BURSTS, CALLS = 30, 100


def without_them() -> contextlib.ExitStack:
    patches = contextlib.ExitStack()
    patches.enter_context(mock.patch.object(HashChain, "seal", lambda self, lines: lines))
    patches.enter_context(mock.patch.object(InFlight, "add", lambda self, flight: None))
    patches.enter_context(mock.patch.object(authors, "rewriters", lambda dispatch: []))
    patches.enter_context(mock.patch.object(authors, "result_rewriters", lambda dispatch: []))
    return patches


async def recording(folder: Path) -> dict[str, float]:
    """On one host, in short bursts that alternate. A burst is timed whole, so the census's own thread counts."""
    figures = {}
    lines = AGENTS_COMMANDS.read_text().splitlines() if AGENTS_COMMANDS.exists() else [json.dumps(CALL)]
    commands = [json.loads(line)["command"] for line in lines]
    calls = [CALL | {"command": command} for command in random.Random(0).choices(commands, k=CALLS)]
    for count in (1, 25):
        plugins = [folder / f"recorded{number}.py" for number in range(count)]
        for plugin in plugins:
            plugin.write_text(PLUGIN)
        times: dict[str, list[float]] = {f"{kind} {count}": [] for kind in ("with", "without", "summaries")}
        async with open_host(user=plugins, census=folder / "records.jsonl", data_dir=folder / "data") as host:
            for name in [*times] * BURSTS:
                internals_of(host).census.keeps_summaries = "summaries" in name
                with without_them() if "without" in name else contextlib.nullcontext():
                    began = time.perf_counter()
                    for call in calls:
                        await host.dispatch("tool.call", call, lambda e: {"result": ""})
                    times[name].append((time.perf_counter() - began) * 1e6 / CALLS)
        figures |= {name: statistics.median(taken) for name, taken in times.items()}
    return figures


async def reading(folder: Path) -> dict[str, float]:
    """Read a million records of calls through the shipped guards, and a tenth of that."""
    (config := folder / "summaries.toml").write_text("[census]\nsummaries = true")
    sample = folder / f"sample-{time.time_ns()}.jsonl"
    guards = [f"{name}@builtin" for name in ("shell-guard", "protect-paths", "secrets")]
    async with open_host(config, user=guards, census=sample, data_dir=folder / "data") as host:
        for number in range(2_500):
            await host.call_tool(CALL, run=lambda e: {"result": ""}, session=f"session {number // 100}")
    block = b"".join(sample.read_bytes().splitlines(keepends=True)[-10_000:])
    figures = {}
    for blocks in (10, 100):
        with sample.open("wb") as file:
            for year in range(3000, 3000 + blocks):
                file.write(re.sub(rb'"time":"\d{4}', b'"time":"%d' % year, block))
        for command in ("stats", "calls", "sessions"):
            began = time.perf_counter()
            argv = [sys.executable, "-P", "-m", "hookfold.host.cli", "census", command, str(sample)]
            with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as reader:
                peak_mb = 0.0
                while reader.poll() is None:
                    peak_mb = max(peak_mb, rss_mb(reader.pid))
                    await anyio.sleep(0.02)
            figures |= {command: (time.perf_counter() - began) * 1e6, f"{command} memory {blocks}": peak_mb}
    sample.unlink()
    return figures
