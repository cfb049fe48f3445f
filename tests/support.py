"""What the tests share. Every host here has real workers, and core writes a marker file as ground truth."""

import asyncio
import functools
import inspect
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import psutil
import pytest
import trio

from hookfold.host import Limits, open_host

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "examples"
SHARED = ROOT.parent / "shared"
HOOKFOLD = [sys.executable, "-P", "-m", "hookfold.host.cli"]
LS = {"tool": "Bash", "command": "ls"}
#: No signal handler runs inside this loop, so only the heartbeat ends it.
WEDGE = "sum(range(10**13))"
PASS = "return await next(e)"
#: A guard with no `fail=`, which never fails by itself.
GUARD = "return {'deny': 'guarded'} if 'rm' in e.command else await next(e)"
QUICK_HEARTBEAT = Limits(heartbeat_ms=300)
PATIENCE_SECONDS = 60

needs_shared_data = pytest.mark.skipif(not (SHARED / "data").is_dir(), reason="the outside data is not here")
#: For a test with two plugins in one tier. Tiers never share a worker, so any other is placed alike under all three.
under_each_isolation = pytest.mark.usefixtures("each_isolation")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def indent(source, levels):
    return textwrap.indent(textwrap.dedent(source).strip("\n"), "    " * levels)


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.census = folder / "census.jsonl"
        self.marker = folder / "marker"
        self.project = folder / "project"
        self.project.mkdir()
        self.live = []
        self.isolation = None

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def plugin(self, name, source, manifest="", **siblings):
        for module, text in {"hooks": source, **siblings}.items():
            self.write(f"plugins/{name}/{module}.py", text)
        return self.write(f"plugins/{name}/plugin.toml", manifest).parent

    def hook(self, name, body=PASS, *, on='"tool.call"', catch=None, top="", manifest=""):
        """A plugin with one hook. `on` is the source of that call's arguments."""
        source = f"{indent(top, 0)}\ndef register(on, options):\n    @on({on})\n    async def hook(api, e, next):\n"
        source += indent(body, 2) + "\n"
        if catch:
            source += f"    @hook.catch\n    async def handler(api, e, next):\n{indent(catch, 2)}\n"
        return self.plugin(name, source, manifest)

    @asynccontextmanager
    async def open(self, config=None, *, violations=False, **arguments):
        defaults = {
            "census": self.census,
            "data_dir": self.folder / "data",
            "cwd": self.project,
            "isolation": self.isolation,
        }
        async with open_host(config, on_census=self.live.append, **defaults | arguments) as host:
            with anyio.fail_after(2 * PATIENCE_SECONDS):
                yield host
        assert violations or not self.records("violation")

    async def core(self, e):
        with self.marker.open("a") as marker:
            marker.write(json.dumps(e) + "\n")
        return {"result": f"ran {e.get('command')}"}

    @property
    def ran(self):
        """The commands that reached core."""
        lines = self.marker.read_text().splitlines() if self.marker.exists() else []
        return [json.loads(line).get("command") for line in lines]

    async def call(self, host, command="ls", **fields):
        return await host.dispatch("tool.call", {"tool": "Bash", "command": command, **fields}, core=self.core)

    async def once(self, *user, **arguments):
        async with self.open(user=user, **arguments) as host:
            return await self.call(host)

    def records(self, kind, **fields):
        wanted = {"kind": kind, **fields}.items()
        return [record for record in self.live if all(record.get(name) == value for name, value in wanted)]

    def settles(self, **fields):
        return sorted((record["plugin"], record["outcome"]) for record in self.records("settle", **fields))

    def blamed(self):
        """The plugins that a record of a lost worker names."""
        kinds = ("wedge", "crash", "stall", "violation", "quarantine")
        return {record["plugin"] for kind in kinds for record in self.records(kind)} - {None}

    def logs(self):
        return [record["msg"] for record in self.records("log")]

    def written(self):
        return [json.loads(line) for line in self.census.read_text().splitlines()]


def outcomes(settled):
    return [(entry.plugin, entry.outcome) for entry in settled.trace]


async def until(condition):
    with anyio.fail_after(PATIENCE_SECONDS):
        while not (value := condition()):
            await anyio.sleep(0.005)
    return value


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def worker_of(host, plugin):
    return next(worker for worker in host.workers if plugin in worker.plugins)


async def kill_worker(host, plugin):
    """Returns once the host has seen it go."""
    pid = await until(lambda: worker_of(host, plugin).layers and worker_of(host, plugin).pid)
    os.kill(pid, signal.SIGKILL)
    await until(lambda: worker_of(host, plugin).pid != pid)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def count_named(name, processes):
    """One that has ended since it was listed does not count."""
    count = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            count += process.name() == name
    return count


async def gather(*calls):
    results = [None] * len(calls)

    async def run(position):
        results[position] = await calls[position]

    async with anyio.create_task_group() as tasks:
        for position in range(len(calls)):
            tasks.start_soon(run, position)
    return results


def on_both_loops(test):
    @pytest.mark.parametrize("loop", ["trio", "asyncio"])
    def run(loop, **fixtures):
        if loop == "trio":
            trio.run(functools.partial(test, **fixtures))
        else:
            asyncio.run(test(**fixtures))  # not anyio.run, which prepares the loop in ways that an embedder would not

    names = ["loop", *inspect.signature(test).parameters]
    run.__signature__ = inspect.Signature([inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names])
    return run


def hookfold(*arguments, **options):
    argv = [*HOOKFOLD, *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS, **options)


def template_of(host):
    """An orphan's parent is init, so only a child of this process will do. Mark the test `real_launch`."""
    (pid,) = {psutil.Process(worker.pid).ppid() for worker in host.workers}
    template = psutil.Process(pid)
    assert template.ppid() == os.getpid(), "the workers have lost their template"
    return template
