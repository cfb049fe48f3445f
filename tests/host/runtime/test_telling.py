"""Nothing that another plugin or the embedder does leaves a guard ready without having heard session.start."""

import anyio
import pytest
from support import LS, PASS, gather, kill_worker, under_each_isolation, until

from hookfold.host import Limits

RM = {**LS, "command": "rm"}
START = '"session.start"'
GUARD = """
    rules = []  # %s
    def register(on, options):
        @on("session.start")
        async def start(api, e, next):
            %s
            return await next(e)

        @on("tool.call")
        async def guard(api, e, next):
            return {"deny": "guarded"} if any(rule in e.command for rule in rules) else await next(e)
"""
SLOW_PROVIDER = """
    rules = []
    def register(on, options):
        on.provide("rules.get", lambda api, e: rules)
        @on("session.start")
        async def start(api, e, next):
            await api.clock.sleep(100)
            rules.append("rm")
            return await next(e)
"""


def guard(lab, first="pass", edit="", manifest=""):
    return lab.plugin("guard", GUARD % (edit, f"{first}; rules.append('rm')"), manifest)


async def start(host, core=lambda e: {}):
    await host.dispatch("session.start", {}, core, session="s")


async def refusal(lab, host):
    result = (await host.call_tool(RM, run=lab.core)).result
    assert lab.ran == []
    return result["deny"]


@under_each_isolation
async def test_a_guard_whose_start_is_cut_short_from_above_is_told_again(lab):
    cutter = lab.hook("cutter", "next(e)\nawait api.clock.sleep(10)\nreturn {}", on=START)
    async with lab.open(user=[cutter, guard(lab, "await api.clock.sleep(150)")]) as host:
        await start(host)
        assert await refusal(lab, host) == "guarded"


@under_each_isolation
async def test_so_is_one_whose_notice_a_neighbour_breaks(lab):
    broken = lab.hook("broken", "raise KeyError", on='"ui.*", fail="closed"')
    async with lab.open(user=[guard(lab, "await api.ui.log('loading')"), broken]) as host:
        await start(host)
        assert await refusal(lab, host) == "guarded"


async def test_one_that_is_always_kept_from_hearing_refuses_until_the_session_ends(lab):
    broken = lab.hook("broken", "raise KeyError", on='"clock.now", fail="closed"')
    async with lab.open(user=[guard(lab, "await api.clock.now()"), broken]) as host:
        await start(host)
        assert "broken had a hand in its api.clock.now" in await refusal(lab, host)
        assert "guard has not received session.start" in lab.records("warning")[0]["msg"]
        await host.dispatch("session.end", {}, lambda e: {}, session="s")
        while not lab.ran:
            await host.call_tool(LS, run=lab.core)
            await anyio.sleep(0.02)


@under_each_isolation
async def test_a_guard_that_is_being_told_waits_for_its_provider_to_be(lab):
    reader = lab.plugin("guard", GUARD % ("", "rules.extend(await api.rules.get())"))
    async with lab.open(user=[lab.plugin("provider", SLOW_PROVIDER), reader]) as host:
        await start(host)
        lab.plugin("provider", SLOW_PROVIDER + "# edited")
        lab.plugin("guard", GUARD % ("edited", "rules.extend(await api.rules.get())"))
        await host.reload()
        assert await refusal(lab, host) == "guarded"


async def test_a_session_whose_start_was_cancelled_is_remembered(lab):
    async def core(e):
        scope.cancel()
        await anyio.sleep_forever()

    async with lab.open(user=[guard(lab)]) as host:
        with anyio.CancelScope() as scope:
            await start(host, core)
        await kill_worker(host, "guard")
        assert await refusal(lab, host) == "guarded"


async def test_a_reload_during_a_start_tells_the_new_code_at_once_and_only_once(lab):
    async def core(e):
        guard(lab, "print('heard')", edit="edited")
        await host.reload()
        assert await refusal(lab, host) == "guarded"

    async with lab.open(user=[guard(lab)]) as host:
        await start(host, core)
        assert await refusal(lab, host) == "guarded"
    assert len(lab.logs()) == 1


async def test_two_guards_that_call_tools_as_they_start_do_not_wait_for_each_other(lab):
    def write(edit):
        source = GUARD % (edit, "await api.tool.call(tool='Bash', command='ls')")
        return [lab.plugin(name, source, "[permissions]\nengine = ['tool.call']") for name in "ab"]

    async with lab.open(user=write(""), run=lab.core, limits=Limits(wait_ms=600_000)) as host:
        await start(host)
        write("edited")
        await host.reload()
    assert lab.ran == ["ls"] * 4


@pytest.mark.parametrize("hook", ['{"tool": "Read"}', 'fail="open"'])
async def test_an_unready_hook_that_need_not_run_holds_up_no_neighbour(lab, hook):
    asked = []

    async def ask(e):
        if asked:
            await anyio.sleep_forever()
        asked.append(e)

    slow = GUARD.replace('"tool.call"', f'"tool.call", {hook}') % ("", "await api.ui.ask('ready?')")
    async with lab.open(user=[lab.plugin("slow", slow), guard(lab)], cores={"ui.ask": ask}) as host:
        await start(host)
        await kill_worker(host, "slow")
        await host.call_tool(LS, run=lab.core)
    assert (lab.ran, lab.settles(event="tool.call", plugin="guard")) == (["ls"], [("guard", "passed")])


async def test_a_replay_goes_on_without_an_unready_observer_and_runs_no_core_again(lab):
    asked, killed = [], anyio.Event()

    async def ask(e):
        if asked:
            await anyio.sleep_forever()
        asked.append(e)

    async def run(e):
        await lab.core(e)
        await killed.wait()
        return {"result": "ok"}

    async def kill():
        await until(lambda: lab.ran)
        await kill_worker(host, "slow")
        killed.set()

    slow = GUARD.replace('"tool.call"', '"tool.call", fail="open"') % ("", "await api.ui.ask('ready?')")
    async with lab.open(user=[lab.plugin("slow", slow)], cores={"ui.ask": ask}, limits=Limits(wait_ms=1500)) as host:
        await start(host)
        settled, _ = await gather(host.call_tool(LS, run=run), kill())
    assert (settled.result, lab.ran) == ({"result": "ok"}, ["ls"])


async def test_a_hook_that_passes_the_start_on_hears_it_once(lab):
    async with lab.open(user=[lab.hook("a", f"print('heard')\n{PASS}", on=START)]) as host:
        await start(host)
        await host.reload()
    assert len(lab.logs()) == 1
