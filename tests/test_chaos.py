"""`scripts/chaos`: a short run finds nothing wrong, and each clause of its oracle finds what is broken on purpose."""

import json
import math
import subprocess
import sys

import anyio
import pytest
from support import ROOT

from scripts.chaos import hangs
from scripts.chaos.breaks import BREAKS
from scripts.chaos.oracle import Oracle, Problem
from scripts.chaos.trouble import SPELLS

#: A break ends the run as soon as it shows, so this is only how long it may take. It takes a few hundred calls.
UNTIL_IT_SHOWS = "--dispatches 100000 --trouble-every 50"
#: These show only at the end of a run, or after a wait.
OTHERWISE = {
    "recovery": f"{UNTIL_IT_SHOWS} --hang-seconds 1",
    "memory": "--dispatches 2000",
    "descriptors": "--dispatches 500 --trouble-every 200",
    "refusals": "--dispatches 100",
    "calm": "--dispatches 2000",
}


def chaos(options):
    command = [sys.executable, "-m", "scripts.chaos", *options.split()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == bool(report["problems"])
    return report


@pytest.mark.slow
@pytest.mark.parametrize(("isolation", "loop"), [("auto", "trio"), ("tier", "asyncio")])
def test_a_short_run_of_chaos(isolation, loop):
    report = chaos(f"--dispatches 1500 --isolation {isolation} --loop {loop}")
    assert report["examples"] == report["problems"] == {}
    assert [kind for kind, count in report["trouble"].items() if count] == list(SPELLS)


@pytest.mark.slow
@pytest.mark.parametrize("rule", BREAKS)
def test_the_oracle_sees_a_broken_rule(rule):
    report = chaos(f"--break {rule} --isolation tier --loop asyncio {OTHERWISE.get(rule, UNTIL_IT_SHOWS)}")
    assert BREAKS[rule].problem in report["problems"]
    if rule == "calm":
        assert "spinner" in report["examples"][Problem.NEVER_HAPPENED]


async def test_a_call_that_too_many_overtake_has_hung_though_the_rest_go_on(monkeypatch):
    async def wait_for_ever():
        with watch.watching("the stuck call"):
            await anyio.sleep_forever()

    monkeypatch.setattr(hangs, "MAX_OVERTAKEN", 100)
    oracle = Oracle()
    watch = hangs.HangWatch(oracle, standstill_seconds=math.inf)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch.run)
        tasks.start_soon(wait_for_ever)
        while not oracle.problems:
            with watch.watching("another call"):
                await anyio.sleep(0.001)
        tasks.cancel_scope.cancel()
    assert oracle.examples == {Problem.HANG: ["the stuck call"]}
