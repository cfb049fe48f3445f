"""Dispatches through a worker that is killed and wedged at random, and checks that nothing goes wrong.

python scripts/chaos.py [--dispatches 100000] [--losses 240] [--seed 1] [--loop trio]
"""

import argparse
import array
import json
import os
import random
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import anyio
import psutil

from hookfold.host import Host, Limits, open_host

AT_ONCE = 20
HANG_SECONDS = 120
PLUGINS = {
    "redactor": """
        result = await next({**e, "command": e.command.replace("key", "***")})
        return {**result, "context": ["redacted"]}""",
    "counter": """
        if e.n % 10 == 0:
            await api.state.incr("calls")
        return {"result": await api.state.get("calls")} if e.n < 0 else await next(e)""",
    "culprit": """
        if e.get("wedge") == "after":
            await next(e)
        return sum(range(10**13)) if e.get("wedge") else await next(e)""",
    "guard": """
        return {"deny": "guarded"} if "rm" in e.command else await next(e)""",
}


class Chaos:
    def __init__(self, dispatches: int, losses: int, seed: int) -> None:
        self.dispatches, self.random = dispatches, random.Random(seed)
        spacing = dispatches // losses
        moments = [start + self.random.randrange(spacing) for start in range(0, spacing * losses, spacing)]
        self.plan = {n: self.random.choice(["kill", "kill", "kill", "before", "after"]) for n in moments}
        self.numbers = iter(range(dispatches))
        self.core_runs = array.array("B", bytes(dispatches))
        self.settles: dict[str, list[str]] = {}
        self.kinds: Counter[str] = Counter()
        self.problems: Counter[str] = Counter()
        self.samples: list[tuple[float, int]] = []

    def on_census(self, record: dict[str, Any]) -> None:
        self.kinds[record["kind"]] += 1
        if record["kind"] == "settle":
            self.settles.setdefault(record["dispatch"], []).append(record["plugin"])
        elif record["kind"] in ("wedge", "crash", "failure") and record["plugin"] not in (None, "culprit"):
            self.problems[f"{record['plugin']} was blamed"] += 1

    async def core(self, e: dict[str, Any]) -> dict[str, Any]:
        self.core_runs[e["n"]] += 1
        await anyio.sleep(self.random.choice([0, 0, 0, 0.001]))
        return {"result": e["command"]}

    async def client(self, host: Host) -> None:
        for n in self.numbers:
            trouble, is_denied = self.plan.get(n), self.random.random() < 0.2
            if trouble == "kill" and (pid := host.workers[0].pid):
                os.kill(pid, signal.SIGKILL)
            e = {"tool": "Bash", "n": n, "command": f"{'rm' if is_denied else 'ls'} key {n}"}
            with anyio.fail_after(HANG_SECONDS):
                wedge = {"wedge": trouble} if trouble in ("before", "after") else {}
                settled = await host.dispatch("tool.call", e | wedge, core=self.core)
            expected = {"deny": "guarded"} if is_denied else {"result": f"ls *** {n}"}
            self.problems["wrong result"] += settled.result != {**expected, "context": ["redacted"]}
            self.problems["core ran a wrong number of times"] += self.core_runs[n] != (not is_denied)
            self.problems["wrong settle records"] += sorted(self.settles.pop(settled.id, [])) != sorted(PLUGINS)
            if n % (self.dispatches // 20) == 0:
                self.samples.append((psutil.Process().memory_info().rss / 2**20, psutil.Process().num_fds()))

    async def run(self, folder: Path) -> None:
        for name, body in PLUGINS.items():
            head = "def register(on, options):\n    @on('tool.call')\n    async def hook(api, e, next):"
            (folder / f"{name}.py").write_text(head + body)
        async with open_host(
            user=[folder / f"{name}.py" for name in PLUGINS],
            plugin_settings={"culprit": {"required": True}},  # or it would soon be quarantined
            limits=Limits(heartbeat_ms=200),
            isolation="tier",
            census=folder / "census.jsonl",
            data_dir=folder / "data",
            on_census=self.on_census,
        ) as host:
            async with anyio.create_task_group() as tasks:
                for _ in range(AT_ONCE):
                    tasks.start_soon(self.client, host)
            counted = (await host.dispatch("tool.call", {"tool": "Bash", "n": -1, "command": ""})).result["result"]
        self.problems["an api call was lost or repeated"] += counted != len(range(0, self.dispatches, 10))

    def report(self) -> dict[str, Any]:
        (early_mb, _), (late_mb, _) = self.samples[len(self.samples) // 4], self.samples[-1]
        descriptors = [count for _, count in self.samples]
        self.problems["memory grew"] += late_mb > early_mb + 10
        self.problems["descriptors leaked"] += min(descriptors[-5:]) > max(descriptors[:5])
        self.problems["a replay diverged, or a worker broke the protocol"] += (
            self.kinds["diverged"] + self.kinds["violation"]
        )
        return {
            "dispatches": self.dispatches,
            "kills": self.kinds["crash"],
            "wedges": self.kinds["wedge"],
            "host_mb": [round(early_mb, 1), round(late_mb, 1)],
            "descriptors": [descriptors[0], descriptors[-1]],
            "problems": dict(+self.problems),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("dispatches", 100_000), ("losses", 240), ("seed", 1), ("loop", "trio")):
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options, began = parser.parse_args(), time.monotonic()
    chaos = Chaos(options.dispatches, options.losses, options.seed)
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(chaos.run, Path(folder), backend=options.loop)
    report = chaos.report()
    print(json.dumps(report | {"seconds": round(time.monotonic() - began)}))
    raise SystemExit(bool(report["problems"]))


if __name__ == "__main__":
    main()
