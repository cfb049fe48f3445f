"""Makes calls through three tiers of plugins amid bad neighbours, kills and reloads, and checks that no guard is lost.

It prints a report in JSON, and exits 1 if that has any `problems`. A seed fixes the plan of trouble and the mix of
calls, but not their timing.
"""

import argparse
import ctypes
import faulthandler
import gc
import json
import os
import random
import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import anyio
import psutil
from anyio.abc import SocketAttribute

from hookfold.host import Host, open_host
from scripts.chaos.breaks import BREAKS
from scripts.chaos.cast import Cast
from scripts.chaos.hangs import HangWatch
from scripts.chaos.oracle import Oracle, Problem, Usage
from scripts.chaos.traffic import Traffic
from scripts.chaos.trouble import SPELLS, WEIGHTS, SilentServer, Trouble, until

AT_ONCE = 16
MAX_DESCRIPTORS = 1_024
_CALLS_PER_SESSION = 500
#: Between a client's calls, once enough have been made. At full speed they would starve the trouble that they wait for.
_OVERTIME_PAUSE_SECONDS = 0.1
_REST_SECONDS = 120
_LAST_RESORT_SECONDS = 600
#: A shared worker is split once in a host's life, so a long run begins with short-lived hosts.
_CALLS_PER_EXTRA_HOST, _SHORT_LIFE = 50_000, 1_000
_TRAFFIC = ("ran", "denied", "streamed", "cancelled", "flaky", "counted", "padding")


class Life:
    """One host, from its opening to its close."""

    def __init__(self, chaos: "Chaos", host: Host, cast: Cast) -> None:
        self._chaos, self._host, self._oracle = chaos, host, chaos.oracle
        self._traffic = Traffic(host, chaos.oracle, chaos.mix, chaos.hangs)
        self._trouble = Trouble(host, cast, self._traffic, chaos.oracle, chaos.server, chaos.mix)
        self._spells = 0

    async def work(self, calls: int, kinds: list[str]) -> None:
        """The calls go on for as long as the trouble does, so there may be more than were asked for."""
        chaos = self._chaos
        end, spacing = chaos.calls + calls, calls / max(len(kinds), 1)
        plan = [(chaos.calls + (n + chaos.plan.random()) * spacing, kind) for n, kind in enumerate(kinds)][::-1]

        async def spell(kind: str) -> None:
            await self._trouble.make(kind, chaos.happened)
            self._spells -= 1

        async def client() -> None:
            session = await self._traffic.start_session()
            while chaos.calls < end or plan or self._spells:
                chaos.calls += 1
                if plan and plan[-1][0] <= chaos.calls:
                    self._spells += 1
                    tasks.start_soon(spell, plan.pop()[1])
                await self._traffic.call_at_random(session)
                if chaos.calls > end:
                    await anyio.sleep(chaos.mix.uniform(0, 2 * _OVERTIME_PAUSE_SECONDS))
                if chaos.mix.random() < 1 / _CALLS_PER_SESSION:
                    await self._traffic.end_session(session)
                    session = await self._traffic.start_session()
                if chaos.is_cut_off:
                    tasks.cancel_scope.cancel()
                if chaos.is_cut_off or chaos.calls % 100 == 0:  # a call that is refused at once waits for nothing
                    await anyio.lowlevel.checkpoint()
            await self._traffic.end_session(session)

        async with anyio.create_task_group() as tasks:
            for _ in range(AT_ONCE):
                tasks.start_soon(client)
        if not chaos.is_cut_off:
            await until(self._is_at_rest, _REST_SECONDS)
            self._oracle.close_cases()

    def _is_at_rest(self) -> bool:
        status = self._host.status()
        is_busy = self._oracle.cases or status.in_flight or self._chaos.server.connections
        if is_busy or not all(worker.pid and worker.layers for worker in status.workers):
            return False
        return self._usage().processes <= len(status.workers) + 1  # those that were retired have gone

    def _usage(self) -> Usage:
        me = psutil.Process()
        mb, processes = round(me.memory_info().rss / 2**20, 1), len(me.children(recursive=True))
        return Usage(mb, sys.getallocatedblocks(), me.num_fds(), processes, len(self._host.workers))

    async def measure(self, early: Usage | None = None) -> Usage:
        """Descriptors are closed a moment after their process or connection has ended."""
        if early is not None:
            await until(lambda: not self._usage().leaks_since(early), 0 if self._chaos.broken else 10)
        gc.collect()
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # or freed events would count as growth
            trim(0)
        return self._usage()


class Chaos:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.oracle, self.server = options, Oracle(), SilentServer()
        self.plan, self.mix = random.Random(options.seed), random.Random(f"mix {options.seed}")
        self.hangs = HangWatch(self.oracle, options.hang_seconds)
        self.broken = BREAKS.get(options.broken)
        self.kinds: list[str] = list(options.trouble or (self.broken.trouble if self.broken else SPELLS))
        self.happened: Counter[str] = Counter()
        self.calls = 0
        self.usage: list[Usage] = []

    @property
    def is_cut_off(self) -> bool:
        """After a hang, the run might never end; and a break needs to be shown only once."""
        problems = self.oracle.problems
        return Problem.HANG in problems or (self.broken is not None and self.broken.problem in problems)

    def _deal(self, calls: int, *, each_kind: bool) -> list[str]:
        kinds = list(self.kinds) if each_kind else []
        more = max(calls // self.options.trouble_every - len(kinds), 0)
        kinds += self.plan.choices(self.kinds, [WEIGHTS[kind] for kind in self.kinds], k=more)
        self.plan.shuffle(kinds)
        return kinds

    async def run(self) -> None:
        listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
        async with listener, anyio.create_task_group() as tasks:
            tasks.start_soon(listener.serve, self.server.hold)
            tasks.start_soon(self.hangs.run)
            tasks.start_soon(self._keep_watch)
            port, extra = listener.extra(SocketAttribute.local_port), self.options.dispatches // _CALLS_PER_EXTRA_HOST
            for is_last in [False] * (extra if self.options.isolation == "auto" else 0) + [True]:
                if not self.is_cut_off:
                    with tempfile.TemporaryDirectory() as folder:
                        await self._live(Cast(Path(folder).resolve(), port), is_last)
            tasks.cancel_scope.cancel()

    async def _keep_watch(self) -> None:
        """For a hang that no cancellation can end: it prints each thread's stack, and exits 1."""
        while True:
            calls = self.calls
            faulthandler.dump_traceback_later(_LAST_RESORT_SECONDS + self.options.hang_seconds, exit=True)
            while self.calls == calls:
                await anyio.sleep(1)

    async def _live(self, cast: Cast, is_last: bool) -> None:
        oracle = self.oracle
        cores = {"ui.log": oracle.api_ran, "ui.status": lambda e: oracle.signs.update([("status", e["text"])])}
        arguments = {"isolation": self.options.isolation, "cores": cores, "on_census": oracle.on_census}
        async with open_host(**cast.arguments(), **arguments) as host:
            life = Life(self, host, cast)
            if not is_last:
                kinds = [kind for kind in self._deal(0, each_kind=True) if kind != "quarantine"]
                await life.work(_SHORT_LIFE, kinds[:5])
                return
            # Growth is counted from when each kind of trouble has been through once, and caches and imports are warm.
            calls = max(self.options.dispatches - self.calls, 0) // 5
            await life.work(calls, self._deal(calls, each_kind=True))
            if not self.is_cut_off:
                early, calls = await life.measure(), max(self.options.dispatches - self.calls, calls)
                await life.work(calls, self._deal(calls, each_kind=False))
            if not self.is_cut_off:
                self.usage = [early, await life.measure(early)]
                oracle.compare(*self.usage)

    def report(self) -> dict[str, Any]:
        oracle = self.oracle
        if not self.is_cut_off:
            oracle.judge_share(self.calls)
            absent = [kind for kind in self.kinds if not self.happened[kind]]
            absent += [kind for kind in _TRAFFIC if not oracle.answers[kind]]
            if self.options.isolation == "auto" and len(self.kinds) == len(SPELLS) and not oracle.signs["split", None]:
                absent.append("split")
            for kind in absent:
                oracle.flag(Problem.NEVER_HAPPENED, kind)
        return {
            "dispatches": self.calls,
            "answers": dict(oracle.answers.most_common()),
            "turned_away": dict(oracle.causes.most_common(8)),
            "trouble": {kind: self.happened[kind] for kind in self.kinds},
            "workers_lost": oracle.losses,
            "splits": oracle.signs["split", None],
            "usage": {name: [getattr(usage, name) for usage in self.usage] for name in Usage._fields},
            "problems": dict(oracle.problems),
            "examples": oracle.examples,
        }


def positive(text: str) -> int:
    if (number := int(text)) <= 0:
        raise ValueError(text)
    return number


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="chaos", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--dispatches", type=positive, default=100_000, help="the embedder's calls, at least")
    add("--seed", type=int, default=1, help="for the plan of trouble and the mix of calls")
    add("--loop", choices=["trio", "asyncio"], default="trio", help="the host's event loop")
    add("--isolation", choices=["auto", "tier", "plugin"], default="auto", help="as for open_host")
    add("--trouble-every", type=positive, default=2_000, metavar="CALLS", help="each kind comes at least once")
    add("--trouble", choices=SPELLS, action="append", help="only this kind; it can be given more than once")
    add("--hang-seconds", type=positive, default=60, help="a standstill that lasts longer is a hang")
    add("--break", choices=BREAKS, dest="broken", help="break a rule on purpose, and stop when the oracle sees that")
    return parser.parse_args()


def main() -> None:
    options, began = parse_options(), time.monotonic()
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (MAX_DESCRIPTORS, hard))
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1"  # the flood is for our own server alone
    chaos = Chaos(options)
    if chaos.broken:
        chaos.broken.apply()
    anyio.run(chaos.run, backend=options.loop)
    report = chaos.report()
    print(json.dumps(report | {"seconds": round(time.monotonic() - began, 1)}, indent=2))
    raise SystemExit(bool(report["problems"]))


if __name__ == "__main__":
    main()
