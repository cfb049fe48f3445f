"""Nothing outlives the host, and the host does not change how its embedder's code fails."""

import asyncio
import contextvars
import os
import signal
import subprocess
import sys
import threading
import time

import anyio
import psutil
import pytest
from support import LS, PASS, WEDGE, count_named, gather, is_gone, linux_only, on_both_loops, until, wait_until

from hookfold.host import HostClosed, InvalidEvent, NoCore

pytestmark = pytest.mark.real_launch

EMBEDDER = """
import anyio, sys
from hookfold.host import Limits, open_host

async def main():
    limits = Limits(heartbeat_ms=int(sys.argv[3]), hook_ms=int(sys.argv[3]))
    tell = lambda record: record["kind"] in ("log", "wedge", "stall", "failure") and print(record["msg"], flush=True)
    async with open_host(user=[sys.argv[2]], limits=limits, on_census=tell) as host:
        print((await host.dispatch("tool.call", {"tool": "T"}, core=lambda e: {"result": 1})).trace[0].outcome)

anyio.run(main, backend=sys.argv[1])
"""


def embed(loop, plugin, ms):
    argv = [sys.executable, "-c", EMBEDDER, loop, plugin, str(ms)]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@on_both_loops
async def test_a_clean_close_leaves_no_process_descriptor_or_census_thread(lab):
    await lab.once(lab.hook("warm-up"))
    me = psutil.Process()
    before = me.num_fds(), me.children()
    await lab.once(lab.hook("p", f"await api.store.set('k', 1)\n{PASS}"), append=[lab.hook("q")])
    assert (me.num_fds(), me.children()) == before
    assert "hookfold-census" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("loop", ["trio", "asyncio"])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_wedged_worker_and_a_plugins_children_die_with_the_host(lab, loop, ending):
    body = f"api.process.run(['sh', '-c', 'sleep 600 & sleep 600'])\nawait api.clock.now()\n{WEDGE}"
    with embed(loop, lab.hook("p", body, manifest="[permissions]\nrun = ['sh']"), 600_000) as host:

        def family():
            found = psutil.Process(host.pid).children(recursive=True)
            return count_named("sleep", found) == 2 and found

        try:
            descendants = wait_until(family)
        finally:
            host.send_signal(ending)
        stderr = host.communicate()[1]
    assert ending == signal.SIGKILL or (stderr.endswith("KeyboardInterrupt\n") and "ExceptionGroup" not in stderr)
    wait_until(lambda: all(is_gone(child.pid) for child in descendants))


@pytest.mark.slow
def test_suspending_host_and_worker_together_costs_nothing(lab):
    body = f"print('in')\nfor _ in range(2_000_000): pass\nawait api.clock.sleep(200)\n{PASS}"
    with embed("trio", lab.hook("p", body), 1000) as host:
        assert host.stdout.readline() == "p: in\n"
        both = [host.pid, *(child.pid for child in psutil.Process(host.pid).children(recursive=True))]
        for pid in both:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(2)
        for pid in both:
            os.kill(pid, signal.SIGCONT)
        assert host.stdout.read() == "passed\n"


@on_both_loops
async def test_an_error_in_the_block_comes_out_as_itself(lab):
    with pytest.raises(KeyError):
        async with lab.open(user=[lab.hook("p")]):
            raise KeyError


@on_both_loops
async def test_core_runs_in_the_callers_context_and_task(lab):
    variable, seen = contextvars.ContextVar("variable"), []

    async def core(e):
        seen.append((variable.get(), anyio.get_current_task().id))
        await until(lambda: len(seen) == 2)
        return {"result": 1}

    async with lab.open(user=[lab.hook("p", "a, b = next(e), next(e)\nawait a\nreturn await b")]) as host:
        variable.set("mine")
        await host.dispatch("tool.call", LS, core=core)
    assert [value for value, _ in seen] == ["mine", "mine"]
    assert [task for _, task in seen].count(anyio.get_current_task().id) == 1


@pytest.mark.parametrize("calls", ["await next(e)", "a, b = next(e), next(e | {'command': 'b'})\n    await b"])
@on_both_loops
async def test_no_hook_can_swallow_a_base_exception(lab, calls):
    class Stop(BaseException):
        pass

    async def core(e):
        if e["command"] == "ls" and "a, b" in calls:
            await anyio.sleep_forever()
        raise Stop

    body = f"try:\n    {calls}\nexcept BaseException:\n    pass\nreturn {{'result': 'swallowed'}}"
    async with lab.open(user=[lab.hook("p", body)]) as host:
        with pytest.raises(Stop):
            await host.dispatch("tool.call", LS, core=core)


def test_asyncios_own_cancellation_reaches_core(lab):
    async def main():
        async with lab.open(user=[lab.hook("p")]) as host:
            started = asyncio.Event()

            async def core(e):
                started.set()
                await asyncio.Event().wait()

            task = asyncio.create_task(host.dispatch("tool.call", LS, core=core))
            await started.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert (await lab.call(host)).result == {"result": "ran ls"}

    asyncio.run(main())
    assert lab.settles() == [("p", "passed"), ("p", "rejected")]


def test_a_host_that_asyncio_cancels_again_and_again_still_closes_its_census(lab):
    async def embedder(opened):
        async with lab.open(user=[lab.hook("p")]):
            opened.set()
            await asyncio.Event().wait()

    async def main():
        task = asyncio.create_task(embedder(opened := asyncio.Event()))
        await opened.wait()
        while task.cancel():
            await asyncio.sleep(0)

    earlier = set(threading.enumerate())
    asyncio.run(main())
    wait_until(lambda: "hookfold-census" not in {thread.name for thread in set(threading.enumerate()) - earlier})
    assert lab.written()[-1]["kind"] == "close"


@on_both_loops
async def test_closing_the_host_ends_a_dispatch_in_another_task(lab):
    hosts = []

    async def owner():
        async with lab.open(user=[lab.hook("p", "print('in')\nawait api.clock.sleep(9000)")]) as host:
            hosts.append(host)
            await until(lab.logs)

    async def guest():
        await until(lambda: hosts)
        for _ in range(2):
            with pytest.raises(HostClosed):
                await lab.call(hosts[0])

    await gather(owner(), guest())
    assert (lab.ran, lab.settles()) == ([], [("p", "rejected")])


@pytest.mark.parametrize(
    ("event", "e", "core", "error", "why"),
    [
        ("tool.cal", LS, None, InvalidEvent, "did you mean 'tool.call'"),
        ("tool.call", {}, None, InvalidEvent, "`tool` is missing"),
        ("tool.call", {**LS, "at": {"x": object()}}, None, InvalidEvent, "`at.x` is a object"),
        ("tool.call", {**LS, "text": "\ud800"}, None, InvalidEvent, "lone surrogate"),
        ("tool.call", LS, lambda e: "text", InvalidEvent, "ran, but its result is malformed"),
        ("tool.call", LS, None, NoCore, "reached core"),
        ("turn.step", {"model": "m"}, None, InvalidEvent, "use host.stream"),
    ],
)
async def test_the_embedders_mistakes_are_named(lab, event, e, core, error, why):
    async with lab.open(user=[lab.hook("p")]) as host:
        with pytest.raises(error, match=why):
            await host.dispatch(event, e, core=core)
