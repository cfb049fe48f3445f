"""Python-level spinners are stopped inside the worker, which survives with every plugin's state."""

import pytest
from support import outcomes

from hookfold.host import Limits

COUNTER = "calls.append(1)\nreturn {'result': len(calls)}"
SPINNERS = {
    "loop": "while True:\n    pass",
    "swallows": "while True:\n    try:\n        while True: pass\n    except BaseException:\n        pass",
    "finally": "try:\n    while True: pass\nfinally:\n    while True: pass",
    "recursion": "def f():\n    try:\n        f()\n    finally:\n        f()\nf()",
    "comprehension": "[0 for _ in itertools.count() if False]",
    "regex": "re.match(r'(a+)+$', 'a' * 60 + 'b')",
    "power": "10 ** 10 ** 9",
    "message": "class E(Exception):\n    def __str__(self):\n        while True: pass\nraise E()",
    "result": "class D(dict):\n    def items(self):\n        while True: pass\nreturn D(result=1)",
    "exit": "class C:\n    def __enter__(s): pass\n    def __exit__(s, *a): return True\nwhile True:\n    with C():\n        while True: pass",
}


@pytest.mark.slow
@pytest.mark.parametrize("body", SPINNERS.values(), ids=SPINNERS)
async def test_a_spinner_is_stopped_as_a_timeout(lab, body):
    plugins = [lab.hook("spinner", body, top="import itertools, re"), lab.hook("counter", COUNTER, top="calls = []")]
    async with lab.open(user=plugins, limits=Limits(step_ms=100)) as host:
        await lab.call(host)
        settled = await lab.call(host)
        assert host.workers[0].restarts == 0
    assert outcomes(settled) == [("spinner", "expired"), ("counter", "returned")]
    assert settled.trace[0].reason == "computed for 100ms without waiting, and was stopped"
    assert settled.result == {"result": 2}


@pytest.mark.parametrize(("fail", "ran"), [("open", 1), ("closed", 0)])
async def test_a_backtracking_matcher_is_stopped(lab, fail, ran):
    hook = lab.hook("p", on=f'"tool.call", {{"command": re.compile("(a+)+$")}}, fail="{fail}"', top="import re")
    async with lab.open(user=[hook], limits=Limits(step_ms=100)) as host:
        settled = await lab.call(host, "a" * 60 + "b")
    assert settled.trace[0].reason.startswith("its matcher computed for 100ms")
    assert len(lab.ran) == ran


async def test_a_hook_that_spins_between_answered_waits_runs_out_of_budget(lab):
    body = "call = next(e)\nwhile True:\n    await call"
    settled = await lab.once(lab.hook("p", body), limits=Limits(hook_ms=100))
    assert (settled.trace[0].outcome, lab.ran) == ("expired", ["ls"])


async def test_without_step_ms_the_heartbeat_catches_a_spinner(lab):
    settled = await lab.once(lab.hook("p", SPINNERS["loop"]), limits=Limits(step_ms=None, heartbeat_ms=300))
    assert "wedged" in settled.trace[0].reason
