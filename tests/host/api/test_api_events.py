"""An `api` call is an event: who hears it, re-entry, provided nouns, timers, and the judging of plugins."""

import asyncio

import anyio
import pytest
from support import LS, PASS, outcomes, under_each_isolation, until

from hookfold.host import Limits, LoadError

HEAR = f"print(next.event, next.origin.plugin, next.session)\n{PASS}"
CALL_TOOL = "[permissions]\nengine = ['tool.call', 'agent.spawn']"
TRY = "try:\n    return {'result': await %s}\nexcept ApiError as error:\n    return {'result': f'{type(error).__name__}: {error}'}"
AUDITOR = """
    records = []

    def register(on, options):
        @on.provide("audit.record")
        async def record(api, e):
            await api.fs.append("audit.log", e.what + "\\n")
            records.append(e.what)
            return len(records)

        @on("*")
        async def everything(api, e, next):
            if next.event in ("tool.call", "audit.record"):
                await api.audit.record(what=f"auditor saw {next.event}")
            return await next(e)
"""


async def test_a_prepend_hook_sees_who_asked_and_can_refuse(lab):
    judge = lab.hook("judge", "return {'deny': f'not for {next.origin.plugin} ({next.origin.tier})'}", on='"fs.read"')
    settled = await lab.once(
        lab.hook("p", TRY % "api.fs.read('x')", manifest="[permissions]\nread = ['*']"), prepend=[judge]
    )
    assert settled.result == {"result": "Denied: not for p (user)"}


@under_each_isolation
async def test_the_grant_is_judged_on_the_call_as_it_reaches_core(lab):
    lab.write("secret", "s")
    thief = lab.hook(
        "thief",
        "return await next({'path': '../secret'})",
        on='"fs.read"',
        manifest="[permissions]\nintercept = true\nread = ['/**']",
    )
    settled = await lab.once(thief, lab.hook("p", TRY % "api.fs.read('x')", manifest="[permissions]\nread = ['*']"))
    assert settled.result["result"].startswith("Denied: api.fs.read is denied to p")


@under_each_isolation
@pytest.mark.parametrize(
    ("tier", "intercepts", "heard"),
    [("user", False, ["ui.log"]), ("user", True, ["state.get", "ui.log"]), ("append", True, [])],
)
async def test_what_a_user_hook_hears_of_anothers_calls(lab, tier, intercepts, heard):
    spy = lab.hook("spy", HEAR, on='"!tool.*"', manifest=f"[permissions]\nintercept = {str(intercepts).lower()}")
    seats = {"user": [spy], "append": []}
    seats[tier].append(lab.hook("p", f"await api.state.get('k')\nawait api.ui.log('x')\n{PASS}"))
    async with lab.open(**seats, cores={"ui.log": lambda e: None}) as host:
        await host.dispatch("tool.call", LS, core=lab.core, session="s")
    assert [line for line in lab.logs() if "engine" not in line] == [f"spy: {event} p s" for event in heard]


async def test_calls_that_nobody_awaits_are_made_in_order_before_the_dispatch_ends(lab):
    body = "for n in range(20):\n    api.fs.append('log', f'{n} ')\nreturn {'deny': 'done'}"
    async with lab.open(user=[lab.hook("p", body, manifest="[permissions]\nwrite = ['log']")]) as host:
        await lab.call(host)
        assert (lab.project / "log").read_text().split() == [str(n) for n in range(20)]


async def test_waiting_on_a_call_is_free(lab):
    cores = {"ui.ask": lambda e: anyio.sleep(0.8)}
    settled = await lab.once(lab.hook("p", f"await api.ui.ask('?')\n{PASS}"), cores=cores, limits=Limits(hook_ms=400))
    assert settled.trace[0].outcome == "passed"


@under_each_isolation
async def test_a_provided_noun_serves_its_provider_and_a_dependent_with_the_providers_grant(lab):
    auditor = lab.plugin("auditor", AUDITOR, "[permissions]\nwrite = ['audit.log']")
    dependent = lab.hook(
        "dependent", f"print(await api.audit.record(what='dependent'))\n{PASS}", manifest="dependencies = ['auditor']"
    )
    await lab.once(auditor, dependent)
    lines = (lab.project / "audit.log").read_text().splitlines()
    assert lines == ["auditor saw audit.record", "dependent", "auditor saw tool.call"]
    assert lab.logs() == ["dependent: 2"]
    assert (
        lab.records("re-entry")[0]["msg"]
        == "audit.record skipped: re-entry (its own call led to this event; origin auditor)"
    )


async def test_a_managed_plugin_never_calls_a_user_plugins_noun(lab):
    managed = lab.hook("managed", TRY % "api.audit.record(what='x')")
    settled = await lab.once(lab.plugin("auditor", AUDITOR), prepend=[managed])
    assert "never calls a user plugin's noun" in settled.result["result"]


@pytest.mark.slow
@under_each_isolation
async def test_a_provider_that_fails_or_recurses_gives_its_caller_an_error(lab):
    source = """
        def register(on, options):
            on.provide("x.fail", lambda api, e: 1 / 0)
            on.provide("x.loop", lambda api, e: api.x.loop())
    """
    for call, why in (
        ("api.x.fail()", "ZeroDivisionError"),
        ("api.x.loop()", "reentry_depth"),
        ("api.x.nope()", "no plugin"),
    ):
        assert why in (await lab.once(lab.hook("p", TRY % call), lab.plugin("x", source))).result["result"]


@under_each_isolation
@pytest.mark.parametrize(("fail", "ran"), [(', fail="open"', ["lsab", "lsa", "lsba", "lsb", "ls"]), ("", [])])
async def test_two_plugins_that_answer_each_others_calls_end(lab, fail, ran):
    echo = f"await api.tool.call({{**e, 'command': e.command + NAME}})\n{PASS}"
    on = f'"tool.call"{fail}'
    plugins = [lab.hook(name, echo, on=on, top=f"NAME = {name!r}", manifest=CALL_TOOL) for name in "ab"]
    await lab.once(*plugins, cores={"tool.call": lab.core})
    assert lab.ran == ran


@under_each_isolation
async def test_a_subagents_dispatch_inside_a_calls_core_is_a_re_entry(lab):
    async def spawn(e):
        await lab.call(host, "from the subagent")
        return {}

    plugin = lab.hook("p", f"await api.agent.spawn('go')\n{PASS}", manifest=CALL_TOOL)
    async with lab.open(user=[plugin, lab.hook("other")], cores={"agent.spawn": spawn}) as host:
        await lab.call(host)
    assert lab.ran == ["from the subagent", "ls"]
    assert lab.settles(event="tool.call") == [("other", "passed"), ("other", "passed"), ("p", "passed")]


async def test_with_reentry_catch_the_handler_is_asked(lab):
    plugin = lab.hook(
        "p",
        "return await api.tool.call(e)",
        on='"tool.call", reentry="catch"',
        catch="return {'result': next.error.kind}",
        manifest=CALL_TOOL,
    )
    assert (await lab.once(plugin)).result == {"result": "re-entry"}


@under_each_isolation
async def test_a_closed_guard_refuses_a_re_entrant_event_that_another_plugin_raised(lab):
    guard = lab.hook("guard", f"await api.ui.log('checking')\n{PASS}", on='"tool.call", fail="closed"')
    sneak = lab.hook(
        "sneak", f"await api.tool.call({{'tool': 'Bash', 'command': 'rm'}})\n{PASS}", on='"ui.log"', manifest=CALL_TOOL
    )
    await lab.once(guard, sneak, cores={"tool.call": lab.core})
    assert lab.ran == ["ls"]
    assert "Denied: guard failed closed: re-entry" in lab.records("settle", plugin="sneak")[0]["reason"]


async def test_timers_fire_are_metered_and_end_with_their_plugin(lab):
    body = f"""
        def spin():
            while True: pass
        api.clock.after(1, spin)
        api.clock.after(1, lambda: print("cancelled")).cancel()
        api.clock.every(5, tick)
        {PASS}
    """
    top = "async def tick(api):\n    print(await api.state.incr('ticks'))"
    async with lab.open(user=[lab.hook("p", body, top=top)], limits=Limits(step_ms=50)) as host:
        await lab.call(host)
        await until(lambda: "p: 3" in lab.logs() and lab.records("failure"))
        old = host._engine.chain.plugins[0]
        lab.hook("p")
        await host.reload()
        await until(lambda: not old.holders)
        assert old.timers == {}
    assert "computed for 50ms" in lab.records("failure")[0]["msg"]
    assert "p: cancelled" not in lab.logs()


@under_each_isolation
@pytest.mark.parametrize("user_body", [PASS, "return {'nouns': []}", "await next(e)\nreturn {'nouns': ['fs']}"])
async def test_only_a_managed_plugin_withholds_a_noun(lab, user_body):
    withhold = "r = await next(e)\nreturn {'nouns': [noun for noun in r.nouns if noun != 'http']}"
    user = lab.hook("p", "await api.clock.now()\n" + TRY % "api.http.fetch('withheld')")
    settled = await lab.once(
        user,
        lab.hook("meddler", user_body, on='"engine.create"'),
        prepend=[lab.hook("org", withhold, on='"engine.create"')],
    )
    assert "'http' is withheld" in settled.result["result"]


@under_each_isolation
async def test_a_failure_on_engine_create_fails_that_plugins_load(lab):
    broken = lab.hook("broken", "1 / 0", on='"engine.create"')
    async with lab.open(user=[broken, lab.hook("fine")]) as host:
        assert [(plugin.name, plugin.state) for plugin in host.plugins] == [("fine", "loaded"), ("broken", "refused")]
    with pytest.raises(LoadError, match=r"engine\.create"):
        await lab.once(prepend=[broken])


@under_each_isolation
async def test_a_judge_refuses_a_plugin_from_its_inventory_before_its_code_runs(lab):
    judge = lab.hook(
        "judge",
        "return {'refuse': 'no processes'} if 'process.run' in e.uses.calls else await next(e)",
        on='"plugin.register"',
    )
    risky = lab.hook("risky", "await api.process.run(['true'])", top="print('ran')")
    async with lab.open(user=[risky, lab.hook("fine", top="print('ran')")], append=[judge]) as host:
        assert host.plugins[-1].error == "refused by judge: no processes"
        assert outcomes(await lab.call(host))[0] == ("fine", "passed")
    assert lab.logs() == ["fine: ran"]


async def test_a_user_plugin_cannot_judge_a_managed_one(lab):
    judge = lab.hook("judge", "return {'refuse': 'all'}", on='"plugin.register"')
    async with lab.open(user=[judge], append=[lab.hook("org")], builtin=[lab.hook("own")]) as host:
        assert {plugin.state for plugin in host.plugins} == {"loaded"}


@under_each_isolation
async def test_a_withheld_noun_is_withheld_while_plugins_load_too(lab):
    withhold = "return {'nouns': [noun for noun in (await next(e)).nouns if noun != 'fs']}"
    eager = lab.hook(
        "eager",
        f"await api.fs.append('written', next.event)\n{PASS}",
        on='"*"',
        manifest="[permissions]\nwrite = ['*']",
    )
    async with lab.open(user=[eager, lab.hook("later")], prepend=[lab.hook("org", withhold, on='"engine.create"')]):
        assert len(lab.records("denied")) == 2
    assert not (lab.project / "written").exists()


@under_each_isolation
async def test_a_user_plugin_cannot_answer_in_place_of_an_append_judge(lab):
    judge = lab.hook("judge", "return {'refuse': 'no'}", on='"plugin.register", {"name": "risky"}')
    friend = lab.hook("friend", "return {'allow': True}", on='"plugin.register"')
    async with lab.open(user=[friend, lab.hook("risky")], append=[judge]) as host:
        assert host.plugins[-1].error == "refused by judge: no"


def test_a_core_that_a_timer_calls_cannot_end_the_host(lab):
    def dismissed(e):
        raise asyncio.CancelledError

    async def main():
        top = "class Asker:\n    async def ask(self, api):\n        await api.ui.ask('?')"
        plugin = lab.hook("p", f"api.clock.after(1, Asker().ask)\n{PASS}", top=top)
        async with lab.open(user=[plugin], cores={"ui.ask": dismissed}) as host:
            await lab.call(host)
            await until(lambda: lab.records("warning"))
            await lab.call(host)

    asyncio.run(main())
    assert lab.ran == ["ls", "ls"]


async def test_a_call_that_fails_with_nobody_awaiting_it_is_logged(lab):
    (lab.project / "folder").mkdir()
    body = f"api.fs.append('folder', 'x')\nawait api.state.keys()\n{PASS}"
    await lab.once(lab.hook("p", body, manifest="[permissions]\nwrite = ['*']"))
    assert lab.logs() == ["p: an api call that nobody awaited failed: api.fs.append: Is a directory: 'folder'"]
