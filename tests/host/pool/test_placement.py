"""Who shares a worker, when they are parted, and who is blamed."""

import os
import signal

import anyio
import pytest
from support import GUARD, LS, PASS, QUICK_HEARTBEAT, WEDGE, gather, kill_worker, linux_only, outcomes, until

from hookfold.host import Limits

LITTER = """
    import functools
    class Rows:
        close = staticmethod(functools.partial(sum, range(%s)))
        def __iter__(self): return self
        def __next__(self): return 1
    def rows():
        yield from Rows()
    def litter():
        cycle = [rows()]
        cycle.append(cycle)
        for row in cycle[0]:
            break
"""
COLLECTS = f"await api.clock.now()\nrules = [[n] for n in range(200_000)]\n{GUARD}"


def placement(host):
    return sorted(sorted(worker.plugins) for worker in host.workers)


async def test_guards_get_workers_of_their_own_and_the_rest_of_a_tier_share_one(lab):
    user = [
        lab.hook("plain"),
        lab.hook("observer", on='"*", fail="open"'),
        lab.hook("closed", on='"tool.call", fail="closed"'),
        lab.hook("computed", on='"tool.call", fail=MODE', top="MODE = 'closed'"),
        lab.hook("streams", "yield {'kind': 'stop'}", on='"*"'),
        lab.hook("granted", manifest="[permissions]\nenv = ['X']"),
        lab.hook("stripped", manifest="[permissions]\nenv = ['X']"),
        lab.hook("required"),
    ]
    settings = {"required": {"required": True}, "stripped": {"permissions": {"env": []}}}
    async with lab.open(user=user, append=[lab.hook("x"), lab.hook("y")], plugin_settings=settings) as host:
        own = [[name] for name in ("closed", "computed", "granted", "required", "streams")]
        assert placement(host) == sorted([["observer", "plain", "stripped"], ["x", "y"], *own])


@pytest.mark.parametrize(("isolation", "after"), [("auto", [["a"], ["b"]]), ("tier", [["a", "b"]])])
async def test_a_shared_worker_that_is_lost_twice_is_parted_for_good(lab, isolation, after):
    async with lab.open(user=[lab.hook("a"), lab.hook("b")], isolation=isolation) as host:
        await kill_worker(host, "a")
        await lab.call(host)
        assert placement(host) == [["a", "b"]]
        await kill_worker(host, "a")
        lab.hook("b", top="# edited")
        await host.reload()
        assert outcomes(await lab.call(host)) == [("a", "passed"), ("b", "passed"), ("engine", "returned")]
        assert placement(host) == after


@pytest.mark.parametrize("parted_at", [1, 2, 3])
async def test_a_dispatch_in_flight_is_parted_with_nothing_run_twice(lab, parted_at):
    plugins = [
        lab.hook("outer", "await api.ui.ask('outer')\nr = await next(e)\nreturn {'result': [r.result]}"),
        lab.hook("idle", on='"tool.call", {"tool": "Other"}'),
        lab.hook("retry", "return {'result': [(await next({**e, 'command': c})).result for c in 'xyz']}"),
        lab.hook("inner", "await api.ui.ask(e.command)\nreturn await next(e)"),
    ]
    asked = []

    async def core(e):
        result = await lab.core(e)
        for _ in range(2 if len(lab.ran) == parted_at else 0):
            await kill_worker(host, "outer")
        return result

    async with lab.open(user=plugins, cores={"ui.ask": lambda e: asked.append(e["question"])}) as host:
        settled = await host.dispatch("tool.call", LS, core=core)
        assert len(host.workers) == 4
    assert (settled.result, lab.ran, asked) == ({"result": [["ran x", "ran y", "ran z"]]}, [*"xyz"], ["outer", *"xyz"])
    assert outcomes(settled) == [
        ("outer", "returned"),
        ("retry", "returned"),
        ("inner", "passed"),
        ("engine", "returned"),
    ]
    assert lab.settles() == [*[("inner", "passed")] * 3, ("outer", "returned"), ("retry", "returned")]
    assert not lab.records("diverged")


async def test_a_dispatch_that_is_cancelled_as_it_is_parted_settles_each_hook_once(lab):
    async def core(e):
        for _ in range(2):
            await kill_worker(host, "a")
        scope.cancel()
        await anyio.sleep_forever()

    async with lab.open(user=[lab.hook("a"), lab.hook("b")]) as host:
        with anyio.CancelScope() as scope:
            await host.dispatch("tool.call", LS, core=core)
    assert (lab.settles(), len(lab.records("dispatch"))) == ([("a", "rejected"), ("b", "rejected")], 1)


@pytest.mark.slow
async def test_a_wedge_that_parts_a_worker_is_not_made_again(lab):
    async with lab.open(user=[lab.hook("culprit", WEDGE), lab.hook("guard", GUARD)], limits=QUICK_HEARTBEAT) as host:
        assert [(await lab.call(host, "rm")).result for _ in range(2)] == [{"deny": "guarded"}] * 2
        assert (placement(host), len(lab.records("wedge"))) == ([["culprit"], ["guard"]], 2)


@linux_only
@pytest.mark.parametrize(("isolation", "result"), [("auto", "ran ls"), ("tier", None)])
@pytest.mark.parametrize("table", [{"top": "kept = bytes(70 << 20)"}, {"body": f"kept = bytes(70 << 20)\n{PASS}"}], ids=["at load", "in a hook"])  # fmt: skip
async def test_a_neighbours_memory_never_fails_a_guard_open(lab, isolation, result, table):
    guard = lab.hook("guard", f"bytes(170 << 20)\n{GUARD}")
    async with lab.open(
        user=[lab.hook("table", **table), guard], limits=Limits(memory_mb=228), isolation=isolation
    ) as host:
        assert "deny" in (await lab.call(host, "rm")).result
        assert (await lab.call(host)).result.get("result") == result
    assert ("rm" not in lab.ran, lab.blamed()) == (True, set())


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["auto", "tier"])
async def test_a_finalizer_that_never_ends_is_blamed_on_its_owner(lab, isolation):
    plugins = [lab.hook("litter", f"litter()\n{PASS}", top=LITTER % "10**13"), lab.hook("guard", COLLECTS)]
    async with lab.open(user=plugins, limits=QUICK_HEARTBEAT, isolation=isolation) as host:
        for command in ("rm", "ls") * 2:
            await lab.call(host, command)
        assert host.plugins[1].state == "loaded"
    assert (lab.ran, lab.blamed()) == (["ls", "ls"], {"litter"})


@pytest.mark.slow
async def test_a_neighbours_slow_finalizer_is_not_charged_to_the_guard(lab):
    plugins = [lab.hook("litter", f"litter()\n{PASS}", top=LITTER % "60_000_000"), lab.hook("guard", COLLECTS)]
    async with lab.open(user=plugins, limits=Limits(hook_ms=400)) as host:
        assert (await lab.call(host, "rm")).result == {"deny": "guarded"}


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
async def test_kills_that_keep_landing_in_one_step_blame_nobody(lab, how):
    guard = lab.hook("guard", f"print('in')\nfor _ in range(10_000_000): pass\n{GUARD}")

    async def kill_in_the_step():
        for times in range(1, 5):
            await until(lambda: len(lab.logs()) == times)  # noqa: B023
            os.kill(host.workers[0].pid, how)

    async with lab.open(user=[guard]) as host:
        settled, _ = await gather(lab.call(host, "rm"), kill_in_the_step())
    assert (settled.result, lab.blamed(), len(lab.records("crash"))) == ({"deny": "guarded"}, set(), 4)
