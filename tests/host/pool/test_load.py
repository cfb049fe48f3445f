"""Overload queues, and each plugin has a budget for what all share."""

import json
import resource
import socket
import time

import anyio
import psutil
import pytest
from support import GUARD, LS, PASS, count_named, gather, linux_only, on_both_loops, until

from hookfold.host import Limits
from hookfold.host.base.clock import Clock
from hookfold.host.pool import services

SMALL = Limits(memory_mb=128, value_mb=4)
BIG = "x" * 3_000_000


@pytest.mark.slow
@linux_only
@on_both_loops
async def test_more_events_than_a_worker_can_hold_wait_their_turn(lab):
    async def core(e):
        ran.append(e["n"])
        await anyio.sleep(0.01)
        return {"result": 1}

    ran = []
    async with lab.open(user=[lab.hook("guard", f"text = e.pad.upper()\n{GUARD}")], limits=SMALL) as host:
        events = [{**LS, "command": ("ls", "rm")[n % 2], "n": n, "pad": BIG} for n in range(40)]
        await gather(*(host.dispatch("tool.call", e, core=core) for e in events))
    assert (sorted(ran), lab.records("crash")) == (list(range(0, 40, 2)), [])


@linux_only
async def test_hooks_that_together_need_more_than_the_worker_has_are_run_fewer_at_a_time(lab):
    guard = lab.hook("guard", f"scratch = bytes(40 << 20)\nawait api.clock.sleep(20)\n{GUARD}")
    async with lab.open(user=[guard], limits=Limits(memory_mb=256)) as host:
        results = await gather(*(lab.call(host, ("ls", "rm")[n % 2]) for n in range(24)))
    assert [settled.result for settled in results] == [{"result": "ran ls"}, {"deny": "guarded"}] * 12
    assert (len(lab.ran), lab.blamed(), lab.records("failure")) == (12, set(), [])


async def test_a_session_that_fills_the_worker_does_not_keep_another_out(lab):
    released = anyio.Event()

    async def held(e):
        await released.wait()
        return {"result": 1}

    async def other():
        await until(lambda: len(host.status().in_flight) == 10)
        await host.dispatch("tool.call", LS, core=lab.core, session="quiet")
        released.set()

    async with lab.open(user=[lab.hook("guard", GUARD)], limits=SMALL) as host:
        await gather(
            *(host.dispatch("tool.call", {**LS, "pad": BIG}, core=held, session="busy") for _ in range(10)), other()
        )
    assert (lab.ran, len(lab.settles())) == (["ls"], 11)


@pytest.mark.slow
async def test_sessions_take_turns_at_a_busy_worker(lab):
    async def late():
        await until(lambda: len(host.status().in_flight) > 100)
        await host.dispatch("tool.call", {**LS, "command": "quiet"}, core=lab.core, session="quiet")

    async with lab.open(user=[lab.hook("guard", f"sum(range(300_000))\n{GUARD}")]) as host:
        await gather(*(lab.call(host) for _ in range(200)), late())
    assert lab.ran.index("quiet") < 100


@pytest.mark.slow
async def test_a_nested_dispatch_does_not_queue_behind_the_one_that_waits_for_it(lab):
    async def run(e):
        if e["command"] != "nested":
            await host.call_tool({**LS, "command": "nested", "pad": BIG})
        return await lab.core({"command": e["command"]})

    source = "def register(on, options):\n    on('*', lambda api, e, next: next(e))"
    async with lab.open(user=[lab.plugin("p", source)], run=run, limits=Limits(memory_mb=400, value_mb=4)) as host:
        await gather(*(host.call_tool({**LS, "pad": BIG}) for _ in range(10)))
    assert sorted(lab.ran) == ["ls"] * 10 + ["nested"] * 10


async def test_a_dispatch_that_cannot_get_its_turn_is_refused_by_name(lab):
    async def core(e):
        await until(lambda: lab.records("dispatch"))
        return await lab.core({"command": "ls"})

    async with lab.open(user=[lab.hook("guard", GUARD)], limits=Limits(memory_mb=128, value_mb=8, wait_ms=100)) as host:
        results = await gather(*(host.dispatch("tool.call", {**LS, "pad": BIG * 2}, core=core) for _ in range(2)))
    (reason,) = [settled.result["deny"] for settled in results if "deny" in settled.result]
    assert (lab.ran, "overloaded" in reason, "wait_ms of 100ms" in reason) == (["ls"], True, True)


async def test_calls_that_nobody_awaits_hold_no_more_than_their_budget(lab):
    async def ask(e):
        asked.append(1)
        await anyio.sleep_forever()

    asked = []
    hoarder = lab.hook("hoarder", f"api.ui.ask('x' * 900_000)\nawait api.state.keys()\n{PASS}")
    async with lab.open(user=[hoarder], cores={"ui.ask": ask}, limits=Limits(value_mb=1)) as host:
        for _ in range(8):
            assert (await lab.call(host)).trace[0].outcome == "passed"
    assert (len(asked), sum("values_held" in line for line in lab.logs())) == (4, 4)


async def test_what_is_kept_for_replays_is_bounded_across_dispatches(lab):
    async def core(e):
        await lab.core(e)
        await until(lambda: len(lab.ran) == 12)
        held.append(budget.remembered_bytes)
        return {"result": 1}

    held, cores = [], {"settings.read": lambda e: {"value": "x" * 900_000}}
    reader = lab.hook("p", f"await api.settings.read()\n{PASS}", manifest="[permissions]\nengine = ['settings.read']")
    async with lab.open(user=[reader], cores=cores, limits=Limits(value_mb=1)) as host:
        budget = host._engine.chain.plugins[0].budget
        await gather(*(host.dispatch("tool.call", LS, core=core) for _ in range(12)))
    assert (max(held) // 900_000, budget.remembered_bytes) == (4, 0)


async def test_one_plugins_connections_and_children_wait_their_turn(lab, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        body = f"for _ in range(50):\n    api.http.fetch('http://{address}')\n    api.process.run(['sleep', '600'])\n{PASS}"
        flooder = lab.hook("flooder", body, manifest=f"[permissions]\nhosts = ['{address}']\nrun = ['sleep']")
        guard = lab.hook("guard", f"await api.process.run(['true'])\n{PASS}", manifest="[permissions]\nrun = ['true']")

        def held():
            me = psutil.Process()
            return (
                sum(connection.raddr == silent.getsockname() for connection in me.net_connections()),
                count_named("sleep", me.children()),
            )

        async with lab.open(
            user=[flooder, guard], limits=Limits(connections_per_plugin=5, children_per_plugin=3)
        ) as host:
            await lab.call(host)
            await until(lambda: held() == (5, 3))
            assert (await lab.call(host)).trace[1].outcome == "passed"
            assert held() == (5, 3)


async def test_many_plugins_share_the_hosts_descriptors(lab):
    plugins = [lab.hook(f"p{n}", manifest="[permissions]\nhosts = ['*']\nrun = ['true']") for n in range(8)]
    async with lab.open(user=plugins) as host:
        turns = [plugin.budget.turns for plugin in host._engine.chain.plugins]
        assert [sum(turn[noun].total_tokens for turn in turns) for noun in ("process", "http")] == [64, 128]


@pytest.mark.parametrize("call", ["fs.read('rules')", "process.run(['true'])"])
async def test_a_guard_is_not_at_fault_when_the_host_has_no_descriptor_left(lab, call):
    lab.write("project/rules", "rm")
    guard = lab.hook("guard", f"await api.{call}\n{GUARD}", manifest="[permissions]\nread = ['*']\nrun = ['true']")
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": "exit 2"}]}]}
    ran, before = [], resource.getrlimit(resource.RLIMIT_NOFILE)
    async with lab.open(
        user=[guard], settings=[lab.write("s.json", json.dumps({"hooks": hooks}))], run=ran.append
    ) as host:
        await lab.call(host, "rm")
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, before[1]))
        try:
            plugin = await host.dispatch("tool.call", {**LS, "command": "rm"}, core=ran.append)
            command = await host.call_tool(LS)
            settled = await host.dispatch("classic.PreToolUse", {"tool_name": "T", "tool_input": {}})
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert ["Too many open files" in reason for reason in (plugin.result["deny"], command.result["deny"], settled.result["reason"])] == [True] * 3  # fmt: skip
    assert ran == []


async def test_a_result_is_withheld_if_its_command_hook_cannot_be_started(lab):
    def run(e):
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, before[1]))
        return {"result": "key"}

    hooks, before = {"PostToolUse": [{"hooks": [{"type": "command", "command": "true"}]}]}, resource.getrlimit(resource.RLIMIT_NOFILE)  # fmt: skip
    async with lab.open(settings=[lab.write("s.json", json.dumps({"hooks": hooks}))], run=run) as host:
        try:
            result = (await host.call_tool(LS)).result
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert ("result" in result, "had already run" in result["deny"]) == (False, True)


async def test_command_hooks_wait_their_turn(lab, monkeypatch):
    monkeypatch.setattr(services, "_COMMANDS_AT_ONCE", 1)
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": "mkdir lock && rmdir lock && exit 2"}]}]}
    async with lab.open(settings=[lab.write("s.json", json.dumps({"hooks": hooks}))], run=lab.core) as host:
        await gather(*(host.call_tool(LS) for _ in range(20)))
    assert (lab.ran, lab.settles()) == ([], [("s.json", "returned")] * 20)


async def test_calls_past_the_rate_wait_and_none_fails(lab):
    """Some 40 of the calls are rationed. A slow machine only adds to the time that they must take."""
    body = "for _ in range(60):\n    await api.state.incr('n')\nreturn {'result': await api.state.get('n')}"
    async with lab.open(user=[lab.hook("p", body)], limits=Limits(calls_per_second=100, calls_in_flight=4)) as host:
        began = time.monotonic()
        assert (await lab.call(host)).result == {"result": 60}
        assert time.monotonic() - began >= 40 / 100


@pytest.mark.slow
@pytest.mark.parametrize("timer", ["spin", "wait_and_spin"])
async def test_spinning_timers_give_way_to_a_neighbour(lab, timer):
    top = "def spin():\n    while True: pass\nasync def wait_and_spin(api):\n    await api.clock.sleep(200)\n    spin()"
    spinner = lab.hook(
        "spinner", f"for _ in range(100):\n    api.clock.every(1, {timer})\n{PASS}", on='"ui.message"', top=top
    )
    async with lab.open(user=[spinner, lab.hook("guard", GUARD)], limits=Limits(step_ms=150)) as host:
        await host.dispatch("ui.message", {"text": ""}, core=lambda e: {})
        await until(lambda: lab.records("failure"))
        assert (await lab.call(host, "rm")).result == {"deny": "guarded"}
        assert len(lab.records("failure")) < 20


@pytest.mark.slow
def test_timers_wait_once_they_have_used_their_cpu(hookfold):
    from hookfold.host.testing import Inline

    source = """
        def spin():
            print("fired")
            while True: pass
        def register(on, options):
            on("tool.call", lambda api, e, next: [api.clock.after(1, spin) for _ in range(5)] and next(e))
    """
    kit = hookfold(Inline("p", source), limits=Limits(step_ms=100, timer_ms=90))
    kit.dispatch("tool.call", LS)
    kit.advance(1_000)
    assert len(kit.logs) == 1
    kit.advance(3_600_000)
    assert len(kit.logs) == 5


@pytest.mark.slow
@pytest.mark.parametrize("flood", ["print('x' * 100)", "await api.ui.status('x')", "await api.clock.after(0, int)"])
async def test_past_its_share_a_plugins_records_are_counted_and_the_embedders_are_written(lab, flood):
    chatty = lab.hook("chatty", f"for _ in range(200):\n    {flood}\n{PASS}")
    config = lab.write("c.toml", "[census]\nmax_mb = 0.25")
    async with lab.open(config, user=[chatty, lab.hook("listener", on='"ui.*"')]) as host:
        for _ in range(5):
            await lab.call(host)
    written = lab.written()
    assert sum(record["kind"] == "settle" and record["event"] == "tool.call" for record in written) == 5
    assert [record["seq"] for record in written] == list(range(1, len(written) + 1))
    assert sum(record["count"] for record in lab.records("warning", plugin="chatty")) > 800


async def test_the_readers_of_streams_that_fill_a_worker_can_still_call_tools(lab):
    source = """
        def register(on, options):
            on("tool.call", lambda api, e, next: next(e))
            @on("turn.step")
            async def relay(api, e, next):
                async for chunk in next(e):
                    yield chunk
    """

    async def model(e):
        for _ in range(100):
            yield {"kind": "text", "text": "a"}

    async def read(session):
        async with host.stream("turn.step", {"model": "x" * 3_000_000}, model, session=session) as stream:
            async for _ in stream:
                await until(lambda: len(host.status().in_flight) >= 8 or lab.ran)
                return await host.call_tool(LS, run=lab.core, session=session)

    async with lab.open(user=[lab.plugin("both", source)], limits=Limits(memory_mb=200, wait_ms=600_000)) as host:
        await gather(*(read(f"s{n}") for n in range(8)))
    assert lab.ran == ["ls"] * 8


async def test_after_a_shortage_of_memory_a_long_call_shuts_nobody_out(lab):
    body = f"while e.command == 'hog' and not await api.state.get('done'):\n    await api.state.set('done', True)\n    while True: kept.append(bytes(10**6))\n{PASS}"
    others_ran = anyio.Event()

    async def run(e):
        await lab.core(e)
        if e["command"] == "build":
            await others_ran.wait()
        return {"result": ""}

    async def hog():
        await until(lambda: lab.ran)
        await host.call_tool({**LS, "command": "hog"}, run=run, session="b")

    async def other():
        await until(lambda: lab.records("crash"))
        await host.call_tool(LS, run=run, session="c")
        others_ran.set()

    limits = Limits(memory_mb=200, wait_ms=600_000)
    async with lab.open(user=[lab.hook("guard", body, top="kept = []")], limits=limits) as host:
        await gather(host.call_tool({**LS, "command": "build"}, run=run, session="a"), hog(), other())
    assert lab.ran == ["build", "ls", "hog"]


async def test_a_firing_that_waits_between_its_steps_is_still_held_to_timer_ms(lab, monkeypatch):
    async def note_wait(clock, ms, wait=Clock.wait_for_timer):
        waits_ms.append(ms)
        await wait(clock, ms)

    waits_ms = []
    monkeypatch.setattr(Clock, "wait_for_timer", note_wait)
    top = """
        async def churn(api):
            for step in range(10):
                sum(range(3_000_000))
                await api.ui.log("step")
    """
    timers = lab.hook("timers", f"await api.clock.after(1, churn)\n{PASS}", top=top)
    async with lab.open(user=[timers], limits=Limits(timer_ms=1)) as host:
        await lab.call(host)
        await until(lambda: any(hook.event == "clock.timer" for hook in host.status().in_flight))
        await host.dispatch("tool.call", {"tool": "Bash"}, core=lambda e: {"result": ""})
        await until(lambda: len(waits_ms) > 1 or lab.logs())
    # The first wait is the timer's own. The second holds the firing at its first call, until its CPU time is repaid.
    assert lab.logs() == []
    assert waits_ms[1] > 60_000
