import contextlib
import time

import anyio
import pytest
from support import LS, gather, on_both_loops, outcomes, under_each_isolation, until

from hookfold.host import Limits

TAG = "r = await next({**e, 'command': e.command + ' >NAME'})\nreturn {'result': r.result + ' <NAME'}"


def tagger(lab, name, **options):
    return lab.hook(name, TAG.replace("NAME", name), **options)


async def answer_of(lab, expression, **arguments):
    settled = await lab.once(lab.hook("p", f"return {{'result': {expression}}}", top="import json"), **arguments)
    assert settled.trace[0].outcome == "returned", settled.trace
    return settled.result["result"]


@pytest.mark.parametrize("isolation", ["tier", "plugin"])
@on_both_loops
async def test_an_event_goes_inwards_and_its_result_unwinds_in_reverse(lab, isolation):
    two_hooks = """
        def tag(name):
            async def hook(api, e, next):
                r = await next({**e, "command": f"{e.command} >{name}"})
                return {"result": f"{r.result} <{name}"}
            return hook

        def register(on, options):
            on("tool.call", {"tool": "Bash"}, tag("first"))
            on("tool.call", {"tool": "Bash"}, tag("second"))
    """
    user = [lab.plugin("both", two_hooks), tagger(lab, "other-user")]
    settled = await lab.once(*user, prepend=[tagger(lab, "prepend")], isolation=isolation)
    assert lab.ran == ["ls >prepend >first >second >other-user"]
    assert settled.result["result"].endswith(">other-user <other-user <second <first <prepend")


async def test_each_tier_has_its_own_worker_and_its_place(lab):
    tiers = {tier: [tagger(lab, tier)] for tier in ("builtin", "append", "user", "prepend")}
    async with lab.open(**tiers) as host:
        settled = await lab.call(host)
        assert len({worker.pid for worker in host.workers}) == 4
    assert lab.ran == ["ls >prepend >user >append >builtin"]
    assert [entry.tier for entry in settled.trace] == ["prepend", "user", "append", "builtin", "core"]
    assert settled.trace[2]["received"]["command"] == "ls >prepend >user"


async def test_events_read_as_mappings_and_by_attribute(lab):
    expression = "[e.command, e['tool'], e.get('x', 1), 'tool' in e, json.loads(json.dumps(e)), (e | {'a': [1]})['a']]"
    assert await answer_of(lab, expression) == ["ls", "Bash", 1, True, LS, [1]]


@pytest.mark.parametrize(
    "change",
    [
        "e['command'] = 'x'",
        "e.command = 'x'",
        "e.deep.rows.append(1)",
        "e.deep.rows[0].clear()",
        "dict.update(e, command='x')",
        "next.origin.tier = 'prepend'",
        "next.event = 'x'",
    ],
)
async def test_events_and_next_are_frozen_at_every_depth(lab, change):
    async with lab.open(user=[lab.hook("p", f"{change}\nreturn {{'deny': 'changed'}}")]) as host:
        settled = await lab.call(host, deep={"rows": [{"a": 1}]})
    assert outcomes(settled)[0] == ("p", "skipped")
    assert settled.trace[1].received == {**LS, "deep": {"rows": [{"a": 1}]}}


@pytest.mark.parametrize(
    ("call", "why"),
    [
        ("next()", "needs the event"),
        ("next('ls')", "must be"),
        ("next({**e, 'tool': 'Read'})", "`tool` is pinned"),
        ("next({**e, 'agent_id': 'forged'})", "`agent_id` is pinned"),
        ("next({**e, 'x': {1: 2}})", "keys must be strings"),
        ("next.to(e, 'core')", "may not jump"),
    ],
)
async def test_a_bad_call_raises_naming_the_hook_and_does_not_count(lab, call, why):
    settled = await lab.once(lab.hook("p", f"return await {call}"))
    assert settled.trace[0].outcome == "skipped"
    assert "p's hook hook" in settled.trace[0].reason
    assert why in settled.trace[0].reason
    assert lab.ran == ["ls"]


async def test_a_dropped_pinned_field_is_put_back(lab):
    settled = await lab.once(lab.hook("p", "return await next({'command': 'b'})"))
    assert settled.trace[-1].received == {"tool": "Bash", "command": "b"}


async def test_a_kept_next_is_dead_once_its_hook_has_settled(lab):
    body = "kept.append(next)\nreturn await kept[0](e)"
    async with lab.open(user=[lab.hook("p", body, top="kept = []")]) as host:
        await lab.call(host, "first")
        settled = await lab.call(host, "second")
    assert "after the hook settled" in settled.trace[0].reason
    assert lab.ran == ["first", "second"]


@under_each_isolation
@on_both_loops
async def test_two_calls_run_at_once(lab):
    arrived, both = [], anyio.Event()

    async def core(e):
        arrived.append(e["command"])
        if len(arrived) == 2:
            both.set()
        await both.wait()
        return {"result": e["command"]}

    body = "a, b = next(e), next({**e, 'command': 'b'})\nreturn {'result': [(await a).result, (await b).result]}"
    async with lab.open(user=[lab.hook("p", body), lab.hook("inner")]) as host:
        assert (await host.dispatch("tool.call", LS, core=core)).result == {"result": ["ls", "b"]}


@under_each_isolation
@on_both_loops
async def test_returning_with_a_call_pending_cancels_core_and_aborts_the_hooks_between(lab):
    started, cancelled = anyio.Event(), []

    async def core(e):
        if e["command"] == "quick":
            await started.wait()
            return {"result": "quick"}
        started.set()
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.append(e["command"])

    race = "next(e)\nreturn await next({**e, 'command': 'quick'})"
    inner = (
        "try:\n    return await next(e)\nexcept Aborted:\n    print(next.signal.aborted, next.signal.reason)\n    raise"
    )
    async with lab.open(user=[lab.hook("race", race), lab.hook("inner", inner)]) as host:
        assert (await host.dispatch("tool.call", LS, core=core)).result == {"result": "quick"}
        assert cancelled == ["ls"]
    assert lab.logs() == ["inner: True the hook above settled first"]
    assert lab.settles() == [("inner", "passed"), ("inner", "rejected"), ("race", "passed")]


@pytest.mark.parametrize("isolation", ["tier", "plugin"])
async def test_jumps_skip_the_tiers_between_and_add_up(lab, isolation):
    settled = await lab.once(
        tagger(lab, "user"),
        prepend=[lab.hook("jumper", "return await next.to(e, 'append')"), tagger(lab, "peer")],
        append=[lab.hook("second", "return await next.to(e, 'core')")],
        builtin=[tagger(lab, "builtin")],
        isolation=isolation,
    )
    assert lab.ran == ["ls >peer"]
    skipped = [(entry.plugin, entry.reason) for entry in settled.trace if entry.outcome == "skipped"]
    assert skipped == [("user", "bypassed by jumper"), ("builtin", "bypassed by second")]
    assert [link["reason"] for link in lab.records("dispatch")[0]["not_run"]] == [reason for _, reason in skipped]
    assert len(lab.records("bypass")) == 2


async def test_next_tells_origin_event_session_and_budget(lab):
    body = "return {'result': [next.origin.plugin, next.origin.tier, next.event, next.session, next.budget.ms, 0 < next.budget.remaining_ms <= 700, next.error, list(next.trace)]}"
    async with lab.open(user=[lab.hook("p", body)], limits=Limits(hook_ms=700)) as host:
        own = await host.dispatch("tool.call", LS, session="s1")
        surface = await host.dispatch("tool.call", LS, origin="editor")
    assert own.result["result"] == ["engine", "core", "tool.call", "s1", 700, True, None, []]
    assert surface.result["result"][:2] == ["client", "core"]


READ_TRACE = """
    await next(e)
    return {'result': [[t.plugin, t.outcome, t.received and t.received.command, t.returned] for t in next.trace]}
"""


@under_each_isolation
async def test_the_trace_runs_across_workers_and_leaves_out_a_missed_matcher(lab):
    missed = lab.hook("missed", on='"tool.call", {"tool": "Read"}')
    settled = await lab.once(
        missed, tagger(lab, "t"), lab.hook("bad", "1 / 0"), prepend=[lab.hook("reader", READ_TRACE)]
    )
    assert settled.result["result"] == [
        ["t", "returned", "ls", {"result": "ran ls >t <t"}],
        ["bad", "skipped", "ls >t", {"result": "ran ls >t"}],
        ["engine", "returned", "ls >t", {"result": "ran ls >t"}],
    ]


async def test_a_user_hook_cannot_read_what_an_append_link_removed(lab):
    redactor = lab.hook("redactor", "await next(e)\nreturn {'result': 'masked'}")
    settled = await lab.once(lab.hook("reader", READ_TRACE), append=[redactor])
    assert settled.result["result"] == [
        ["redactor", "returned", "ls", {"result": "masked"}],
        ["engine", "returned", None, None],
    ]
    assert settled.trace[-1].returned == {"result": "ran ls"}


@under_each_isolation
async def test_waiting_in_next_is_free_and_sleeping_is_not(lab):
    async def slow(e):
        await anyio.sleep(0.8)
        return {"result": 1}

    sleeper = lab.hook("sleeper", "await api.clock.sleep(100)\nreturn await next(e)")
    async with lab.open(user=[lab.hook("waiter"), sleeper], limits=Limits(hook_ms=600)) as host:
        began = time.perf_counter()
        settled = await host.dispatch("tool.call", LS, core=slow)
        whole_ms = (time.perf_counter() - began) * 1000
    assert outcomes(settled) == [("waiter", "passed"), ("sleeper", "passed"), ("engine", "returned")]
    # No moment is charged twice, however slow the machine is.
    waiter_ms, sleeper_ms = settled.trace[0].ms, settled.trace[1].ms
    assert sleeper_ms >= 100
    assert waiter_ms + sleeper_ms + 800 <= whole_ms


async def test_fifty_calls_through_a_guard_that_waits_are_fifty_verdicts(lab):
    guard = lab.hook("guard", "await api.clock.sleep(300)\nreturn {'deny': e.command}")
    async with lab.open(user=[guard], limits=Limits(hook_ms=1000)) as host:
        results = await gather(*(lab.call(host, str(number)) for number in range(50)))
    assert [settled.result for settled in results] == [{"deny": str(number)} for number in range(50)]


@on_both_loops
async def test_cancelling_a_dispatch_aborts_its_hooks_and_core(lab):
    ended = []
    body = "try:\n    return await next(e)\nfinally:\n    print('cleaned up')"
    async with lab.open(prepend=[lab.hook("outer", body)], user=[lab.hook("inner", body)]) as host:
        with anyio.CancelScope() as scope:

            async def core(e):
                scope.cancel()
                try:
                    await anyio.sleep_forever()
                finally:
                    ended.append(e)

            await host.dispatch("tool.call", LS, core=core)
        assert scope.cancelled_caught
        assert ended == [LS]
        record = (await until(lambda: lab.records("dispatch")))[0]
        assert (await lab.call(host)).result == {"result": "ran ls"}
    assert (record["error"], record["core_ran"]) == ("cancelled", True)
    assert lab.settles(dispatch=record["dispatch"]) == [("inner", "rejected"), ("outer", "rejected")]
    assert sorted(lab.logs()[:2]) == ["inner: cleaned up", "outer: cleaned up"]


@under_each_isolation
async def test_calls_past_the_limits_are_refused_by_name(lab):
    flood = lab.hook("flood", "for _ in range(100):\n    next(e)", on='"tool.call", {"command": "flood"}')
    loop = lab.hook("loop", "while True:\n    await next(e)", on='"tool.call", {"command": "loop"}')
    async with lab.open(user=[flood, loop], limits=Limits(calls_in_flight=4, calls_per_hook=9)) as host:
        assert "calls_in_flight of 4" in (await lab.call(host, "flood")).trace[0].reason
        assert "calls_per_hook of 9" in (await lab.call(host, "loop")).trace[0].reason
    assert (lab.ran.count("flood"), lab.ran.count("loop")) == (4, 10)


async def test_the_trace_shows_what_was_cut_short_beneath_a_hook_that_did_not_wait(lab):
    started = anyio.Event()

    async def core(e):
        started.set()
        await anyio.sleep_forever()

    hasty = lab.hook("hasty", "next(e)\nawait api.ui.ask('has core started?')\nreturn {'result': 'early'}")
    async with lab.open(prepend=[hasty], user=[lab.hook("inner")], cores={"ui.ask": lambda e: started.wait()}) as host:
        settled = await host.dispatch("tool.call", LS, core=core)
    assert outcomes(settled) == [("hasty", "returned"), ("inner", "rejected"), ("engine", "rejected")]


@pytest.mark.slow
@under_each_isolation
@pytest.mark.parametrize(
    "body", ["return await next(e)", "try:\n    await next(e)\nexcept CoreError:\n    pass\nreturn await next(e)"]
)
@pytest.mark.parametrize("raises", [False, True])
async def test_a_worker_frees_each_large_event_as_its_dispatch_ends(lab, body, raises):
    async with lab.open(user=[lab.hook("outer", body), lab.hook("inner")]) as host:
        sizes = []
        for _ in range(40):
            with contextlib.suppress(ZeroDivisionError):
                await host.dispatch(
                    "tool.call", {**LS, "pad": "x" * 2**21}, core=lambda e: {"result": 1 / (not raises)}
                )
            sizes.append(host.workers[0].memory_mb)
    assert max(sizes) - sizes[3] < 12
