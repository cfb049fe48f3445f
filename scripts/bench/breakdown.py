"""Where the time of a dispatch and of a start goes. `python -m scripts.bench.breakdown`"""

import cProfile
import pstats
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import anyio

from scripts.bench.cases import MAPS, SMALL, Cases, core, median_us

CASES: dict[str, tuple[str, int, dict[str, Any], dict[str, Any], int]] = {
    "no hook matches": ("miss", 25, SMALL, {}, 5000),
    "1 plugin": ("pass", 1, SMALL, {}, 3000),
    "25 plugins": ("pass", 25, SMALL, {}, 2000),
    "25 workers": ("pass", 25, SMALL, {"isolation": "plugin"}, 100),
    "2,500 maps": ("pass", 25, MAPS, {}, 150),
}
#: The first whose text is in a function's file or name has it. A builtin with none goes to its callers' parts.
PARTS = {
    "waiting": ("epoll",),
    "system calls": ("_socket.socket",),
    "event loop": ("asyncio", "anyio", "selectors", "base/loop"),
    "census": ("census", "recorder", "authors"),
    "checks and copies": ("protocol/", "values.py", "checks.py"),
    "segments and queues": ("hookfold/",),
}
SHOWN = [part for part in PARTS if part != "waiting"]

#: Each `mark` ends a step.
STARTS = {
    "a whole process": """
import asyncio; mark("`asyncio`")
from hookfold.host import open_host; mark("importing `open_host`")
async def main():
    async with open_host(user=["pass0.py"], census="census.jsonl", data_dir="data") as host:
        mark("opening")
        await host.dispatch("tool.call", {"tool": "Bash"}, lambda e: {"result": "ok"}); mark("a dispatch")
    mark("closing")
asyncio.run(main())
""",
    "the host's imports, which opening does": """
import asyncio; mark("`asyncio`")
import anyio, msgspec, anyio._backends._asyncio; mark("`anyio` and `msgspec`")
import RestrictedPython, dataclasses, hashlib, json, platformdirs.unix, sqlite3, tomllib; mark("other libraries")
from hookfold.host.runtime import given, opening, running; mark("hookfold's modules")
""",
    "the template, meanwhile": """
import gc; gc.disable(); import msgspec; mark("`msgspec`")
from hookfold.worker import main; mark("the worker's modules")
main.warm_up(); main.build_facades(); mark("the facades")
""",
}
MARK = 'import time\ndef mark(step): print(step, time.perf_counter(), sep="=")\nmark("Python")'


def start_ms(program: str, folder: Path) -> dict[str, float]:
    """Of each step, the median over 21 new processes."""
    times: dict[str, list[float]] = defaultdict(list)
    for _ in range(21):
        began = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-c", MARK + program], cwd=folder, text=True)
        marks = [("", began), *(line.split("=") for line in printed.splitlines()), ("exit", time.perf_counter())]
        for (_, early), (step, late) in pairwise(marks):
            times[step].append((float(late) - float(early)) * 1000)
    return {step: statistics.median(taken) for step, taken in times.items()}


def print_starts(folder: Path) -> None:
    print("\n| Process | Steps of its start, in ms |\n|---|---|")
    for process, program in STARTS.items():
        print(f"| {process} | {'; '.join(f'{step} {ms:.0f}' for step, ms in start_ms(program, folder).items())} |")


def part_of(function: tuple[str, int, str]) -> str | None:
    return next(
        (part for part, texts in PARTS.items() if any(text in function[0] + function[2] for text in texts)), None
    )


def shares(profile: cProfile.Profile) -> list[float]:
    seconds: Counter[str | None] = Counter()
    for function, (_, _, own, _, callers) in pstats.Stats(profile).stats.items():
        if part := part_of(function):
            seconds[part] += own
        else:
            for caller, (_, _, for_it, _) in callers.items():
                seconds[part_of(caller)] += for_it
    return [seconds[part] / sum(seconds[part] for part in SHOWN) for part in SHOWN]


async def main(folder: Path) -> None:
    print(f"| Case | Median | Workers' CPU | Host's CPU | {' | '.join(SHOWN)} |\n{'|---' * (4 + len(SHOWN))}|")
    for title, (kind, plugins, e, arguments, count) in CASES.items():
        async with Cases(folder).open(kind, plugins, **arguments) as host:
            files = [Path(f"/proc/{worker.pid}/schedstat") for worker in host.workers]

            def cpu_us(files: list[Path] = files) -> tuple[float, float]:
                return sum(int(file.read_text().split()[0]) for file in files) / 1e3, time.process_time() * 1e6

            before, median, after = cpu_us(), await median_us(host, e, count), cpu_us()
            with cProfile.Profile() as profile:
                for _ in range(count):
                    await host.dispatch("tool.call", e, core=core)
        times = [median, *((late - early) / (count + count // 5) for early, late in zip(before, after, strict=True))]
        cells = [*(f"{us:,.0f} µs" for us in times), *(f"{share:.0%}" for share in shares(profile))]
        print(f"| {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        anyio.run(main, Path(temporary), backend="asyncio")
        print_starts(Path(temporary))
