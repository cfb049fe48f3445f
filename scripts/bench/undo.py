"""What `undo@builtin` costs a shell call that may write, beside `git status --porcelain` in the same project."""

import contextlib
import sqlite3
import statistics
import subprocess
import time
import tracemalloc
from pathlib import Path

import anyio

from hookfold.host import Host, open_host

SIZES = (10_000, 100_000)
FILES_IN_A_FOLDER = 20
CALLS = 100


def lay_out(project: Path, size: int) -> None:
    """Make a repository of small source files, all committed."""
    for number in range(size):
        folder = project / f"part{number // 2000}/unit{number // FILES_IN_A_FOLDER}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.py").write_text(f"value = {number}\n" * 50)
    script = "git init -q; git add -A; git -c gc.auto=0 -c user.name=a -c user.email=a@example.com commit -qm a"
    subprocess.run(["sh", "-ec", script], cwd=project, check=True)


async def call_us(host: Host, writes: Path | None = None) -> float:
    def tool(e: object) -> dict[str, str]:
        if writes is not None:
            writes.write_text(str(time.time()))
        return {"result": ""}

    began = time.perf_counter()
    await host.call_tool({"tool": "Bash", "command": "make"}, run=tool)
    return (time.perf_counter() - began) * 1e6


def status_us(project: Path) -> float:
    began = time.perf_counter()
    subprocess.run(["git", "status", "--porcelain"], cwd=project, check=True, capture_output=True)
    return (time.perf_counter() - began) * 1e6


def pending(data: Path) -> int:
    with contextlib.closing(sqlite3.connect(next(data.glob("undo/*/undo.sqlite3")), timeout=60)) as database:
        return int(database.execute("SELECT total(pending) FROM folders").fetchone()[0])


def size_mb(data: Path) -> float:
    return sum(file.stat().st_size for file in (data / "undo").rglob("*")) / 1e6


async def undoing(folder: Path) -> dict[str, float]:
    figures = {}
    for size in SIZES:
        project, data = folder / f"project {size}", folder / f"store {size} {time.monotonic_ns()}"
        if not project.exists():
            lay_out(project, size)
        async with open_host(user=["undo@builtin"], cwd=project, data_dir=data, census=data / "census") as host:
            began = time.perf_counter()
            figures[f"first call {size}"] = await call_us(host)
            while pending(data):
                await anyio.sleep(0.2)
            figures[f"first snapshot {size}"] = (time.perf_counter() - began) * 1e6
            rows = [(status_us(project), await call_us(host, project / "part0/unit0/out")) for _ in range(9)]
            figures[f"status {size}"], figures[f"call {size}"] = map(statistics.median, zip(*rows, strict=True))
            tracemalloc.start()
            await call_us(host)
            figures[f"memory {size}"] = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            if size == SIZES[0]:
                before = size_mb(data)
                for _ in range(CALLS):
                    await call_us(host)
                figures["growth"] = size_mb(data) - before
    return figures
