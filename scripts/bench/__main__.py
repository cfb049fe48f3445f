"""The benchmark, for Linux. `docs/internals/performance.md` has the method.

python3 scripts/dev.py bench [SECTION]... [--rounds 5]
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio

from scripts.bench.cases import Cases
from scripts.bench.masking import scanning
from scripts.bench.neighbours import TROUBLES
from scripts.bench.records import reading, recording
from scripts.bench.rehearse import rehearsing
from scripts.bench.service import COMMANDS, behind_a_cli
from scripts.bench.shell import guarding
from scripts.bench.undo import undoing

LOOPS = ("trio", "asyncio")
OWN_FILE = {
    "records": recording,
    "reading": reading,
    "service": behind_a_cli,
    "shell": guarding,
    "secrets": scanning,
    "undo": undoing,
    "rehearse": rehearsing,
}
#: These take long and vary little, so they run once.
RUN_ONCE = ("secrets", "undo", "rehearse", "reading", "idle", "memory")


class Row(NamedTuple):
    """`figure` is divided by `baseline`, if there is one. `over` is what a reader knows that by."""

    section: str
    title: str
    figure: str
    unit: str = "µs"
    baseline: str | None = None
    over: str = ""


ROWS = [
    Row("dispatch", "the bare pipe, 1 hook", "limit 1"),
    Row("dispatch", "the bare pipe, 25 hooks", "limit 25"),
    Row("dispatch", "no hook matches, of 25", "no match", baseline="limit 1", over="the bare pipe"),
    Row("dispatch", "1 plugin", "1", baseline="limit 1", over="the bare pipe"),
    Row("dispatch", "25 plugins", "25", baseline="limit 25", over="the bare pipe"),
    Row("dispatch", "25 plugins in 25 workers, for each", "apart", baseline="limit 1", over="the bare pipe"),
    Row("dispatch", "25 plugins, p99", "25 p99", baseline="25", over="the median"),
    Row("dispatch", "250 plugins", "250", baseline="25", over="25 plugins"),
    Row("dispatch", "25 plugins, a 100 KB string", "string", baseline="25", over="the small event"),
    Row("dispatch", "25 plugins, 2,500 small maps", "maps", baseline="msgspec", over="msgspec"),
    Row("large", "a 1 MB event", "1 MB"),
    Row("large", "a 10 MB event", "10 MB", baseline="1 MB", over="1 MB"),
    Row("large", "peak memory, 10 MB event", "10 MB peak", "MB", "1 MB peak", "1 MB"),
    Row("concurrency", "64 at once, 1 plugin", "64, 1", "/s", "serial, 1", "serial"),
    Row("concurrency", "64 at once, 25 plugins", "64, 25", "/s", "serial, 25", "serial"),
    Row("start", "a whole process: import, open, dispatch, close", "whole", baseline="bare", over="a bare process"),
    Row("start", "`open_host` to the first answer, 1 plugin", "open 1", baseline="import", over="the imports"),
    Row("start", "`open_host`, 25 plugins", "open 25", baseline="import"),
    Row("start", 'the same, `isolation="plugin"`', "open apart", baseline="import", over="the imports"),
    Row("start", "those workers and their template, PSS", "pss", "MB"),
    Row("start", "first answer after a kill, 1 plugin", "recover 1", baseline="open 1", over="`open_host`"),
    Row("start", "the same, 25 plugins in one worker", "recover 25", baseline="open 25", over="`open_host`"),
    *(
        Row("neighbours", f"a closed guard beside a {name}", name, baseline=f"before {name}", over="quiet")
        for name in TROUBLES
    ),
    Row("stream", "chunks through 3 hooks", "chunks", "/s"),
    Row("stream", "one chunk's delay", "latency"),
    Row("stream", "growth over 100,000 chunks, slow reader", "growth", "MB"),
    Row("records", "the chain and the other records, 1 plugin", "with 1", baseline="without 1", over="without them"),
    Row("records", "the same, 25 plugins", "with 25", baseline="without 25", over="without them"),
    Row("records", "summaries and masking, 1 plugin", "summaries 1", baseline="with 1", over="without them"),
    *(
        Row("service", f"{cli}: a tool call's two hooks", cli, baseline="cat", over="two `cat` hooks")
        for cli in ("codex", "gemini", "copilot")
    ),
    Row("service", "claude: the same through the mod", "mod", baseline="cat", over="two `cat` hooks"),
    Row("service", "a session's start, with no service", "cold", baseline="bare", over="a bare process"),
    Row("service", "a further project's start", "further", baseline="bare", over="a bare process"),
    Row("service", "the memory of one project, PSS", "one", "MB"),
    Row("service", "the memory of five", "five", "MB", "one", "one project"),
    *(Row("service", f"`hookfold {command}`", command, baseline="bare", over="a bare process") for command in COMMANDS),
    Row("shell", "`shell-guard`, the median real command", "guard", baseline="pass", over="a pass-through hook"),
    Row("shell", "500 rules, the same command", "rules", baseline="pass", over="a pass-through hook"),
    Row("shell", "a script of 256 KB", "limit", baseline="tenth", over="a tenth of it"),
    Row("secrets", "`secrets`, a 1 MB result of code and prose", "speed", "MB/s"),
    Row("secrets", "the slowest hostile 1 MB", "result hostile", baseline="result hostile tenth", over="100 KB"),
    Row("secrets", "a stream of 10,000 one-character chunks", "stream ordinary"),
    Row("secrets", "the slowest hostile stream", "stream hostile", baseline="stream hostile tenth", over="1,000"),
    *(
        Row("undo", f"`undo`, a call that may write, {n:,} files", f"call {n}", "µs", f"status {n}", "`git status`")
        for n in (10_000, 100_000)
    ),
    Row("undo", "the memory that it allocates, 100,000 files", "memory 100000", "MB", "memory 10000", "10,000"),
    Row("undo", "the store's growth over 100 calls that change nothing", "growth", "MB"),
    Row("undo", "the first call, 100,000 files", "first call 100000"),
    Row("undo", "the first snapshot, in the background", "first snapshot 100000"),
    Row("rehearse", "`rehearse`, real commands through `shell-guard`", "rate 10", "/s"),
    Row("rehearse", "its memory, at ten times the size", "memory 10", "MB", "memory 1", "a tenth of it"),
    Row("idle", "idle host and its worker", "cpu", "% of a core"),
    Row("memory", "a worker with 25 plugins", "worker", "MB"),
    Row("memory", "growth over a million dispatches", "growth", "MB"),
    Row("reading", "`census stats`, a million records", "stats"),
    *(Row("reading", f"`census {name}`", name, baseline="stats", over="`stats`") for name in ("calls", "sessions")),
    *(
        Row("reading", f"the memory of `{name}`", f"{name} memory 100", "MB", f"{name} memory 10", "that for 100,000")
        for name in ("stats", "calls", "sessions")
    ),
    Row("others", "pluggy, 25 wrappers (in-process)", "pluggy"),
    Row("others", "a `sh` command hook", "sh"),
    Row("others", "a Python command hook", "python"),
    Row("others", "8 command hooks of 300 ms", "8 commands"),
    Row("others", "8 function hooks of 300 ms", "8 functions"),
]
SECTIONS = list(dict.fromkeys(row.section for row in ROWS))


def cell(row: Row, figures: dict[str, list[float]]) -> str:
    if row.figure not in figures:
        return "not measured"
    value, unit = statistics.median(figures[row.figure]), row.unit
    ratio = f" ({value / statistics.median(figures[row.baseline]):.2f}x)" if row.baseline in figures else ""
    if unit == "µs" and value >= 2000:
        value, unit = value / 1000, "ms"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 1 else 2}f}{'' if unit[0] in '/%' else ' '}{unit}{ratio}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}")
    print("| Case | trio | asyncio | Ratio to |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        cases = Cases(Path(folder))
        for section in options.sections or SECTIONS:
            figures: dict[str, dict[str, list[float]]] = {loop: defaultdict(list) for loop in LOOPS}
            measure = partial(OWN_FILE[section], cases.folder) if section in OWN_FILE else getattr(cases, section)
            for _ in range(1 if section in RUN_ONCE else options.rounds):
                for loop in LOOPS:
                    for name, value in anyio.run(measure, backend=loop).items():
                        figures[loop][name].append(value)
            for row in (row for row in ROWS if row.section == section):
                print(
                    f"| {row.title} | {' | '.join(cell(row, figures[loop]) for loop in LOOPS)} | {row.over} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
