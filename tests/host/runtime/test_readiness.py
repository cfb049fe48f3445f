"""A guard is ready before it judges, and keeps its seat."""

import anyio
import pytest
from support import GUARD, LS, PASS, QUICK_HEARTBEAT, WEDGE, gather, kill_worker, under_each_isolation, until

from hookfold.host import Limits

RULED = """
    rules = []  # %s
    def register(on, options):
        @on("session.start")
        async def start(api, e, next):
            rules.append(await api.ui.ask("rules"))
            return await next(e)

        @on("tool.call")
        async def guard(api, e, next):
            return {"deny": "guarded"} if any(rule in e.command for rule in rules) else await next(e)
"""
PROVIDES = "def register(on, options):\n    on.provide('rules.get', lambda api, e: %r)"
CALL_TOOL = "[permissions]\nengine = ['tool.call']"


class Rules:
    """Gives the rules at once the first time, and afterwards only when told to."""

    def __init__(self):
        self.asked, self.released = 0, anyio.Event()
        self.cores = {"ui.ask": self.ask, "session.start": lambda e: {}}

    async def ask(self, e):
        self.asked += 1
        if self.asked > 1:
            await self.released.wait()
        return {"value": "rm"}


@under_each_isolation
@pytest.mark.parametrize("caller", ["the embedder", "a plugin"])
@pytest.mark.parametrize("change", ["reload", "restart"])
async def test_no_dispatch_reaches_a_guard_that_is_still_reading_its_rules(lab, change, caller):
    rules = Rules()

    async def make_the_change():
        lab.plugin("guard", RULED % "edited")
        await (host.reload() if change == "reload" else kill_worker(host, "guard"))

    async def call():
        await until(lambda: rules.asked == 2)
        if caller == "a plugin":
            await host.dispatch("ui.message", {"text": ""}, core=lambda e: {})
        else:
            await host.call_tool({**LS, "command": "rm"})

    async def release():
        await until(lambda: any(hook.event == "tool.call" for hook in host.status().in_flight) or lab.ran)
        rules.released.set()

    other = lab.hook("other", f"await api.tool.call(tool='Bash', command='rm')\n{PASS}", on='"ui.message", fail="open"', manifest=CALL_TOOL)  # fmt: skip
    async with lab.open(user=[lab.plugin("guard", RULED % ""), other], cores=rules.cores, run=lab.core) as host:
        await host.dispatch("session.start", {}, session="s")
        await gather(make_the_change(), call(), release())
    assert (lab.ran, lab.settles(plugin="guard", event="tool.call")) == ([], [("guard", "returned")])


async def test_a_guard_that_never_becomes_ready_refuses_and_holds_up_nothing_else(lab):
    rules = Rules()
    plugins = [lab.plugin("guard", RULED % ""), lab.hook("other", on='"ui.message"')]
    async with lab.open(user=plugins, cores=rules.cores, limits=Limits(wait_ms=300)) as host:
        await host.dispatch("session.start", {}, session="s")
        await kill_worker(host, "guard")
        await until(lambda: rules.asked == 2)
        assert "guard has not yet received session.start" in (await lab.call(host)).result["deny"]
        assert (await host.dispatch("ui.message", {"text": ""}, core=lambda e: {})).trace[0].outcome == "passed"
    assert lab.ran == []


async def test_old_code_that_a_dispatch_still_needs_is_told_too(lab):
    rules = Rules()
    rules.released.set()

    async def core(e):
        lab.plugin("guard", RULED % "edited")
        await host.reload()
        await kill_worker(host, "guard")
        return await lab.core(e)

    retry = lab.hook("retry", "await next(e)\nreturn await next({**e, 'command': 'rm'})")
    async with lab.open(user=[retry, lab.plugin("guard", RULED % "")], cores=rules.cores, isolation="plugin") as host:
        await host.dispatch("session.start", {}, session="s")
        assert (await host.dispatch("tool.call", LS, core=core)).result == {"deny": "guarded"}


@under_each_isolation
async def test_a_neighbour_cannot_keep_a_guard_from_being_told(lab):
    rules = Rules()
    rules.released.set()
    deaf = lab.hook("deaf", "return {} if await api.state.incr('n') > 1 else await next(e)", on='"session.start"')
    async with lab.open(user=[deaf, lab.plugin("guard", RULED % "")], cores=rules.cores) as host:
        await host.dispatch("session.start", {}, session="s")
        await kill_worker(host, "guard")
        assert (await lab.call(host, "rm")).result == {"deny": "guarded"}


@pytest.mark.parametrize(("body", "heard"), [("return {}", 1), (PASS, 1), ("return await next.to(e, 'core')", 0)])
async def test_nor_from_hearing_the_first_time_unless_it_may_jump(lab, body, heard):
    rules = Rules()
    seats = {"prepend": [lab.hook("outer", body, on='"session.start"')], "user": [lab.plugin("guard", RULED % "")]}
    async with lab.open(**seats, cores=rules.cores) as host:
        await host.dispatch("session.start", {}, session="s")
        await lab.call(host, "rm")
    assert (rules.asked, lab.ran) == (heard, [] if heard else ["rm"])


async def test_plugins_that_hear_each_others_calls_are_both_told(lab):
    body = f"if next.event == 'session.start':\n    await api.ui.log('ready')\n{PASS}"
    async with lab.open(user=[lab.hook(name, body, on='"*"') for name in "ab"]) as host:
        await host.dispatch("session.start", {}, core=lambda e: {})
        await kill_worker(host, "a")
        assert (await lab.call(host)).result == {"result": "ran ls"}


async def test_a_guard_that_restarts_after_its_part_in_a_session_start_is_told_of_that_session(lab):
    rules = Rules()
    rules.released.set()
    outer = lab.hook("outer", "r = await next(e)\nawait api.model.complete()\nreturn r", on='"session.start"', manifest="[permissions]\nengine = ['model.complete']")  # fmt: skip
    cores = rules.cores | {"model.complete": lambda e: kill_worker(host, "guard")}
    async with lab.open(user=[outer, lab.plugin("guard", RULED % "")], cores=cores) as host:
        await host.dispatch("session.start", {}, session="s")
        assert (await lab.call(host, "rm")).result == {"deny": "guarded"}


async def test_a_plugin_that_wedges_whenever_it_is_told_is_not_told_for_ever(lab):
    plugin = lab.hook("p", f"return {WEDGE} if next.event == 'session.start' else await next(e)", on='"*"')
    async with lab.open(append=[plugin], limits=QUICK_HEARTBEAT) as host:
        await host.dispatch("session.start", {}, core=lambda e: {})
        assert (await lab.call(host)).result == {"result": "ran ls"}


@pytest.mark.slow
@pytest.mark.parametrize("tier", ["user", "builtin"])
@pytest.mark.parametrize(
    "edit",
    [
        {"manifest": "name = 'guard'"},
        {"manifest": "name = 'renamed'"},
        {"manifest": "dependencies = ['guard']"},
        {"on": '"plugin.register", fail="closed"', "body": "1 / 0"},
        {"on": '"plugin.register", fail="closed"', "body": WEDGE},
        {"on": '"plugin.register"', "body": "1 / 0", "catch": "return {'refuse': 'it failed'}"},
        {"on": '"engine.create", fail="closed"', "body": "1 / 0"},
        {"top": WEDGE},
    ],
    ids=str,
)
async def test_a_faulty_edit_of_one_plugin_unseats_no_other(lab, tier, edit):
    seats = {"user": [], "builtin": []}
    seats[tier].append(lab.hook("other"))
    is_needed = "guard" not in edit.get("manifest", "guard") or "dependencies" in edit.get("manifest", "")
    seats["user"].append(lab.hook("guard", GUARD, manifest="dependencies = ['other']" * is_needed))
    async with lab.open(**seats, limits=QUICK_HEARTBEAT) as host:
        lab.hook("other", **edit)
        await host.reload()
        assert [(await lab.call(host, command)).result for command in ("rm", "ls")] == [{"deny": "guarded"}, {"result": "ran ls"}]  # fmt: skip
        assert sorted((plugin.name, plugin.state) for plugin in host.plugins) == [
            ("guard", "loaded"),
            ("other", "loaded"),
        ]


async def test_a_running_plugin_keeps_its_noun_until_it_gives_it_up(lab):
    asks = lab.hook("asks", "return {'result': await api.rules.get()}")
    async with lab.open(
        user=[lab.hook("first"), lab.plugin("second", PROVIDES % "second"), asks], isolation="plugin"
    ) as host:
        lab.plugin("first", PROVIDES % "first")
        await host.reload()
        assert (await lab.call(host)).result == {"result": "second"}
        lab.hook("second")
        await host.reload()
        assert (await lab.call(host)).result == {"result": "first"}


async def test_a_judges_own_verdict_still_unseats(lab):
    async with lab.open(append=[lab.hook("judge")], user=[lab.hook("p")]) as host:
        lab.hook("judge", "return {'refuse': 'new policy'}", on='"plugin.register"')
        await host.reload()
        assert host.plugins[-1].error == "refused by judge: new policy"
