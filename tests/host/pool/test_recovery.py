"""One bad plugin never costs another its guard, and nothing runs twice."""

import os
import signal

import anyio
import psutil
import pytest
from support import (
    GUARD,
    LS,
    PASS,
    QUICK_HEARTBEAT,
    WEDGE,
    gather,
    linux_only,
    on_both_loops,
    outcomes,
    template_of,
    until,
)

from hookfold.host import HookFailed, Limits
from hookfold.host.pool import launch

REDACT = "r = await next({**e, 'command': e.command.replace('key', '***')})\nreturn {**r, 'context': ['redacted']}"
CLOSED = '"tool.call", fail="closed"'
OBSERVER = '"tool.call", fail="open"'
CULPRITS = {
    "before": (WEDGE, None, "skipped"),
    "after": (f"await next(e)\n{WEDGE}", None, "kept"),
    "handler": ("1 / 0", WEDGE, "skipped"),
    "both": (f"await next(e)\n{WEDGE}", WEDGE, "kept"),
    "caught": (WEDGE, PASS, "caught"),
}


def kill(host, tier="user"):
    os.kill(next(worker.pid for worker in host.workers if worker.tier == tier), signal.SIGKILL)


async def replaced(lab, times=1):
    await until(lambda: any(record["restarts"] >= times for record in lab.records("worker")))


@pytest.mark.slow
@pytest.mark.parametrize(("body", "catch", "outcome"), CULPRITS.values(), ids=CULPRITS)
@pytest.mark.parametrize("command", ["ls key", "rm key"])
async def test_only_the_culprit_fails(lab, body, catch, outcome, command):
    plugins = [lab.hook("redactor", REDACT), lab.hook("culprit", body, catch=catch), lab.hook("guard", GUARD)]
    async with lab.open(user=plugins, limits=QUICK_HEARTBEAT) as host:
        settled = await lab.call(host, command)
    is_denied = command == "rm key"
    assert settled.result == {
        **({"deny": "guarded"} if is_denied else {"result": "ran ls ***"}),
        "context": ["redacted"],
    }
    assert lab.ran == ([] if is_denied else ["ls ***"])
    assert {record["plugin"] for record in lab.records("wedge") + lab.records("failure")} == {"culprit"}
    assert lab.settles() == [
        ("culprit", outcome),
        ("guard", "returned" if is_denied else "passed"),
        ("redactor", "returned"),
    ]
    assert not lab.records("diverged")


@pytest.mark.slow
@on_both_loops
async def test_dispatches_in_flight_beside_a_wedge_finish_whole(lab):
    culprit = lab.hook("culprit", WEDGE, on='"tool.call", {"command": "wedge"}')

    async def core(e):
        result = await lab.core(e)
        await replaced(lab)
        return result

    async def wedge():
        await until(lambda: len(lab.ran) == 10)
        await lab.call(host, "wedge")

    async with lab.open(user=[lab.hook("redactor", REDACT), culprit], limits=QUICK_HEARTBEAT) as host:
        calls = [host.dispatch("tool.call", {**LS, "command": f"key{n}"}, core=core) for n in range(10)]
        *results, _ = await gather(*calls, wedge())
    assert [settled.result for settled in results] == [
        {"result": f"ran ***{n}", "context": ["redacted"]} for n in range(10)
    ]
    assert len(lab.ran) == 11
    assert lab.settles(plugin="redactor") == [("redactor", "returned")] * 11


@on_both_loops
async def test_a_kill_from_outside_blames_nobody_and_repeats_nothing(lab):
    async def core(e):
        result = await lab.core(e)
        kill(host)
        await replaced(lab, len(lab.ran))
        return result

    retry = lab.hook("retry", "await next(e)\nreturn await next({**e, 'command': 'again'})")
    async with lab.open(user=[retry, lab.hook("inner")]) as host:
        settled = await host.dispatch("tool.call", LS, core=core)
    assert (settled.result, lab.ran) == ({"result": "ran again"}, ["ls", "again"])
    assert [(record["plugin"], record["signal"]) for record in lab.records("crash")] == [(None, 9), (None, 9)]
    assert lab.settles() == [("inner", "passed"), ("inner", "passed"), ("retry", "passed")]


async def test_a_hook_that_refuses_only_the_second_time_says_that_core_ran(lab):
    body = "calls.append(1)\nreturn await next(e) if len(calls) > 1 else {'deny': 'first'}"

    async def core(e):
        result = await lab.core(e)
        kill(host)
        return result

    async with lab.open(user=[lab.hook("fickle", body, top="calls = []"), lab.hook("inner")]) as host:
        await lab.call(host)
        settled = await host.dispatch("tool.call", LS, core=core)
    assert settled.result["deny"] == "first (the action had already run, and its result is withheld)"
    assert "did not call next() again" in lab.records("diverged")[0]["msg"]
    assert lab.settles(dispatch=settled.id) == [("fickle", "returned"), ("inner", "rejected")]


async def test_a_timeout_is_not_run_again_in_a_replay(lab):
    slow = lab.hook("slow", "print('spun')\nwhile True: pass", catch=WEDGE)
    settled = await lab.once(slow, limits=Limits(step_ms=50, heartbeat_ms=400))
    assert (settled.trace[0].outcome, lab.logs(), lab.ran) == ("expired", ["slow: spun"], ["ls"])


@pytest.mark.slow
async def test_three_wedges_quarantine_the_culprit_alone_and_its_closed_hooks_go_on_refusing(lab):
    source = f"""
        import re
        def register(on, options):
            on("tool.call", {{"tool": "Bash"}}, lambda api, e, next: {WEDGE})
            on("tool.call", {{"tool": "Write", "command": re.compile("^x$")}}, lambda api, e, next: next(e), fail="closed")
    """
    plugins = [lab.plugin("culprit", source), lab.hook("guard", GUARD)]
    async with lab.open(user=plugins, append=[lab.hook("last")], limits=QUICK_HEARTBEAT) as host:
        for _ in range(3):
            await lab.call(host)
        assert [(plugin.name, plugin.state) for plugin in host.plugins][:2] == [
            ("culprit", "quarantined"),
            ("guard", "loaded"),
        ]
        assert outcomes(await lab.call(host, "rm")) == [("guard", "returned")]
        assert "quarantined" in (await lab.call(host, "y", tool="Write")).result["deny"]
        assert {worker.plugins[0]: worker.restarts for worker in host.workers} == {"culprit": 3, "guard": 0, "last": 0}
        await host.reload()
        assert (await lab.call(host, "x", tool="Write")).result == {"result": "ran x"}
    assert lab.ran == ["ls", "ls", "ls", "x"]
    assert lab.records("dispatch")[3]["not_run"][0]["reason"] == "its plugin is quarantined"


@pytest.mark.slow
async def test_a_link_quarantined_after_its_call_fails_after_next(lab):
    culprit = lab.hook("culprit", f"await next({{**e, 'command': 'rewritten'}})\n{WEDGE}")
    async with lab.open(user=[culprit], limits=QUICK_HEARTBEAT) as host:
        results = [await lab.call(host) for _ in range(3)]
    assert [settled.trace[0].outcome for settled in results] == ["kept"] * 3
    assert lab.ran == ["rewritten"] * 3


@pytest.mark.slow
async def test_a_managed_plugin_is_never_quarantined(lab):
    async with lab.open(prepend=[lab.hook("p", WEDGE, on=CLOSED)], limits=QUICK_HEARTBEAT) as host:
        for _ in range(4):
            assert "wedged" in (await lab.call(host)).result["deny"]
        assert host.plugins[0].state == "loaded"
    assert lab.ran == []


@pytest.mark.parametrize(("on", "refuses"), [(OBSERVER, False), ('"tool.call"', True), (CLOSED, True)])
async def test_when_replays_run_out_the_hosts_own_data_decides(lab, monkeypatch, on, refuses):
    monkeypatch.setattr("hookfold.host.dispatch.replay.log.MAX_LOSSES", {"explained": 1})

    async def core(e):
        result = await lab.core(e)
        for times in (1, 2):
            kill(host)
            await replaced(lab, times)
            await host.dispatch("session.end", {}, core=lambda e: {})
        return result

    async with lab.open(user=[lab.hook("p", on=on), lab.hook("probe", on='"session.end"')], isolation="tier") as host:
        settled = await host.dispatch("tool.call", LS, core=core)
    assert "already run" in settled.result["deny"] if refuses else settled.result == {"result": "ran ls"}
    assert lab.ran == ["ls"]
    (record,) = lab.records("settle", plugin="p")
    assert (record["outcome"], record.get("failed_open", False)) == ("rejected", not refuses)


@pytest.mark.real_launch
async def test_while_its_worker_cannot_start_a_closed_hook_refuses_and_restarts_back_off(lab, monkeypatch):
    plugins = [lab.hook("closed", on='"tool.call", {"tool": "Write"}, fail="closed"'), lab.hook("open", on=OBSERVER)]
    async with lab.open(user=plugins, isolation="tier", limits=Limits(wait_ms=1_000)) as host:
        with monkeypatch.context() as patch:
            patch.setattr(launch, "command", lambda *arguments: ["/bin/sh", "-c", "echo no interpreter >&2; exit 3"])
            template_of(host).kill()
            await until(
                lambda: lab.records("crash")
            )  # the worker outlives its template by a moment, and could still judge
            assert "cannot start" in (await lab.call(host, "w", tool="Write")).result["deny"]
            assert (await lab.call(host)).result == {"result": "ran ls"}
        assert [(record["exit_code"], record["stderr"]) for record in lab.records("crash")[1:4]] == [
            (3, "no interpreter")
        ] * 3
        await replaced(lab)
        assert len(lab.records("crash")) < 10
        assert (await lab.call(host, "w", tool="Write")).result == {"result": "ran w"}
    assert lab.ran == ["ls", "w"]


async def test_a_replacement_hears_session_start_again_and_state_survives(lab):
    source = """
        seen = []
        def register(on, options):
            @on("session.start")
            async def start(api, e, next):
                seen.append([e.cwd, next.session, await api.state.incr("starts")])
                return await next(e)
            on("tool.call", lambda api, e, next: {"result": seen})
    """
    starts = []
    async with lab.open(user=[lab.plugin("p", source)], append=[lab.hook("other", on='"session.start"')]) as host:
        await host.dispatch("session.start", {"cwd": "/w"}, core=starts.append, session="s")
        kill(host)
        await until(lambda: len(lab.records("settle", plugin="p")) == 2)
        assert (await lab.call(host)).result == {"result": [["/w", "s", 2]]}
    assert (len(starts), len(lab.records("settle", plugin="other"))) == (1, 1)


async def test_hooks_registered_from_a_set_keep_their_matchers_in_a_replacement(lab):
    source = """
        def register(on, options):
            for tool in set("abcdefgh"):
                on("tool.call", {"tool": tool}, lambda api, e, next, tool=tool: {"result": tool})
    """
    async with lab.open(user=[lab.plugin("p", source)]) as host:
        kill(host)
        assert [(await lab.call(host, tool=tool)).result["result"] for tool in "abcdefgh"] == list("abcdefgh")


@pytest.mark.parametrize("in_a_step", [False, True])
async def test_a_stopped_worker_is_not_wedged_and_nothing_expires(lab, in_a_step):
    body = (
        "print('in')\n"
        + ("for _ in range(3_000_000): pass" if in_a_step else "await api.clock.sleep(200)")
        + f"\n{PASS}"
    )
    async with lab.open(user=[lab.hook("p", body)], limits=Limits(hook_ms=1000, heartbeat_ms=600)) as host:
        pid = host.workers[0].pid

        async def pause():
            await until(lab.logs)
            os.kill(pid, signal.SIGSTOP)
            await anyio.sleep(1.5)
            os.kill(pid, signal.SIGCONT)

        settled, _ = await gather(lab.call(host), pause())
        assert host.workers[0].pid == pid
    assert outcomes(settled)[0] == ("p", "passed")


@pytest.mark.slow
@linux_only
async def test_a_starved_worker_is_not_wedged(lab):
    body = f"for _ in range(10): sum(range(1_000_000))\n{PASS}"
    async with lab.open(user=[lab.hook("p", body)], limits=Limits(hook_ms=600, heartbeat_ms=600)) as host:
        worker = psutil.Process(host.workers[0].pid)

        async def starve():
            for _ in range(15):  # about a twentieth of a core, for longer than heartbeat and budget
                worker.suspend()
                await anyio.sleep(0.1)
                worker.resume()
                await anyio.sleep(0.005)

        settled, _ = await gather(lab.call(host), starve())
        assert host.workers[0].restarts == 0
    assert outcomes(settled)[0] == ("p", "passed")


async def test_a_worker_that_stays_stopped_is_replaced_blamelessly(lab):
    async with lab.open(user=[lab.hook("guard", GUARD)], limits=Limits(heartbeat_ms=100)) as host:
        os.kill(host.workers[0].pid, signal.SIGSTOP)
        assert (await lab.call(host, "rm")).result == {"deny": "guarded"}
    assert [record["plugin"] for record in lab.records("stall")] == [None]
    assert not lab.records("wedge") + lab.records("failure")


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(
    "hog", ["b'x' * 2**30", "rows = []\nwhile True: rows.append(b'x' * 2**20)", "while True: kept.append([0] * 1000)"]
)
async def test_a_memory_hog_fails_alone(lab, hog):
    needy = lab.hook("needy", f"b'x' * 2**24\n{PASS}")
    async with lab.open(user=[lab.hook("hog", hog, top="kept = []"), needy], limits=Limits(memory_mb=200)) as host:
        settled = await lab.call(host)
    assert outcomes(settled) == [("hog", "skipped"), ("needy", "passed"), ("engine", "returned")]
    assert "memory_mb" in settled.trace[0].reason
    assert lab.ran == ["ls"]


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(
    "hog",
    [{"body": f"kept = b'x' * 170 * 2**20\n{PASS}"}, {"top": "kept = bytes(170 * 2**20)"}],
    ids=["in a hook", "at load"],
)
async def test_the_plugin_that_took_the_memory_is_blamed_not_the_one_that_ran_out(lab, hog):
    guard = lab.hook("guard", "needed = b'x' * 70 * 2**20\nreturn {'deny': 'guarded'}")
    settled = await lab.once(lab.hook("hog", **hog), guard, limits=Limits(memory_mb=228), isolation="tier")
    assert (settled.result, lab.ran) == ({"deny": "guarded"}, [])
    assert {record["plugin"] for record in lab.records("crash")} == {None, "hog"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "calls", ["await api.state.get('big')", "api.state.get('big')", "await api.state.set('big', BIG)"]
)
async def test_no_amount_of_api_traffic_costs_a_guard_its_replay(lab, calls):
    body = f"await api.state.set('big', BIG)\nfor _ in range(40):\n    {calls}\nawait api.clock.now()\n{WEDGE}"
    culprit = lab.hook("culprit", body, top="BIG = 'x' * 500_000")
    async with lab.open(user=[culprit, lab.hook("guard", GUARD)], limits=Limits(value_mb=1, heartbeat_ms=400)) as host:
        assert (await lab.call(host, "rm")).result == {"deny": "guarded"}


async def test_retries_past_what_can_be_remembered_are_refused_by_name(lab):
    retry = lab.hook("retry", "for n in range(100):\n    await next({**e, 'pad': str(n) * 500_000})")
    async with lab.open(user=[retry], limits=Limits(value_mb=1)) as host:
        with pytest.raises(HookFailed, match="8 times value_mb"):
            await host.dispatch("tool.call", LS, core=lambda e: {"result": 1})


@pytest.mark.parametrize(
    ("body", "asked"),
    [
        ("api.clock.after(1, lambda: api.ui.ask(e.command))", ["one", "two"]),
        (
            "if not warm:\n    warm.append(await api.ui.ask('warm'))\nawait api.ui.ask(e.command)",
            ["warm", "one", "two"],
        ),
    ],
    ids=["a timer that has fired", "a lazy set-up"],
)
async def test_a_replay_repeats_no_side_effect(lab, body, asked):
    questions = []

    async def core(e):
        await until(lambda: e["command"] in questions)
        if e["command"] == "two":
            kill(host)
        return {"result": 1}

    plugin = lab.hook("p", f"{body}\nresult = await next(e)\nawait api.clock.sleep(50)\nreturn result", top="warm = []")
    async with lab.open(user=[plugin], cores={"ui.ask": lambda e: questions.append(e["question"])}) as host:
        for command in ("one", "two"):
            await host.dispatch("tool.call", {**LS, "command": command}, core=core)
    assert questions == asked


async def test_a_loss_while_sessions_are_announced_again_starts_the_round_again(lab):
    asked = []

    def ask(e):
        asked.append(e["question"])
        if asked == ["a", "b", "a", "b"]:
            kill(host)

    plugin = lab.hook("p", f"await api.ui.ask(next.session)\n{PASS}", on='"session.start"')
    async with lab.open(user=[plugin], cores={"ui.ask": ask, "session.start": lambda e: {}}) as host:
        for session in "ab":
            await host.dispatch("session.start", {}, session=session)
        kill(host)
        await until(lambda: asked == ["a", "b"] * 3)


@pytest.mark.slow
async def test_at_the_real_limits_a_sleeper_expires_and_a_wedge_is_killed(lab):
    async with lab.open(
        user=[lab.hook("slow", "await api.clock.sleep(60_000)", on='"prompt.submit"')],
        append=[lab.hook("wedge", WEDGE)],
    ) as host:
        slow, wedged = await gather(host.dispatch("prompt.submit", {"text": "t"}, core=lambda e: e), lab.call(host))
    assert (slow.trace[0].outcome, slow.trace[0].reason) == ("expired", "exceeded 10000ms budget")
    assert wedged.trace[0].reason == "no answer to a heartbeat within 5000ms: the hooks worker is wedged"
    assert lab.ran == ["ls"]
