"""Failing open covers a hook's own fault, and nothing else."""

import json
import os
import signal

import anyio
import pytest
from support import (
    GUARD,
    LS,
    PASS,
    QUICK_HEARTBEAT,
    WEDGE,
    gather,
    kill_worker,
    outcomes,
    template_of,
    until,
    worker_of,
)

from hookfold.host import Event, HookFailed, Limits
from hookfold.host.pool import launch

FAIL = {"unsaid": "", "open": ', fail="open"', "closed": ', fail="closed"'}
#: Each event's input, core's result, and what becomes of it when a hook with no `fail=` is kept from its verdict.
EVENTS = {
    "tool.call": (LS, {"result": 1}, "refused"),
    "tool.check": ({"tool": "T", "input": {}}, {"decision": "allow"}, "refused"),
    "prompt.submit": ({"text": ""}, {"text": ""}, "refused"),
    "deploy.run": ({}, {}, "refused"),
    "session.append": ({"content": ""}, {"content": ""}, "raised"),
    "prompt.section": ({"name": "n", "text": ""}, {"text": ""}, "went on"),
    "classic.Stop": ({}, {}, "went on"),
}
REDACT = "async for chunk in next(e):\n    yield chunk | {'text': chunk.text.replace('key', '***')}"
ASKS = "rules = await api.%s\nreturn {'deny': 'guarded'} if rules.upper() in e.command.upper() else await next(e)"


def stop_workers_starting(monkeypatch, host):
    monkeypatch.setattr(launch, "command", lambda *arguments: ["/bin/sh", "-c", "exit 3"])
    template_of(host).kill()


async def ending(host, event):
    e, result, _ = EVENTS[event]
    ran = []
    try:
        settled = await host.dispatch(event, e, core=lambda e: ran.append(e) or result)
    except HookFailed as error:
        assert (ran, "cannot start" in str(error)) == ([], True)
        return "raised"
    assert bool(ran) == (settled.result == result) != ("cannot start" in str(settled.result))
    return "went on" if ran else "refused"


@pytest.mark.real_launch
@pytest.mark.parametrize("fail", FAIL)
async def test_what_stands_when_the_wait_for_a_hook_cannot_succeed(lab, monkeypatch, fail):
    hooks = "".join(f"\n    on('{event}', lambda api, e, next: next(e){FAIL[fail]})" for event in EVENTS)
    plugin, events = lab.plugin("p", f"def register(on, options):{hooks}"), [Event("deploy.run", refusal="deny")]
    async with lab.open(user=[plugin], events=events, limits=Limits(wait_ms=200)) as host:
        stop_workers_starting(monkeypatch, host)
        await until(lambda: len(lab.records("crash")) > 3)
        endings = dict(zip(EVENTS, await gather(*(ending(host, event) for event in EVENTS)), strict=True))
    unsaid = {event: expected for event, (_, _, expected) in EVENTS.items()}
    expected = {
        "unsaid": unsaid,
        "open": dict.fromkeys(EVENTS, "went on"),
        "closed": unsaid | {"prompt.section": "raised"},
    }
    assert endings == expected[fail]
    assert lab.blamed() == set()


@pytest.mark.real_launch
async def test_a_dispatch_waits_for_a_worker_that_starts_again(lab, monkeypatch):
    async def mend():
        await until(lambda: len(lab.records("crash")) > 3)
        monkeypatch.undo()

    async with lab.open(user=[lab.hook("guard", GUARD)]) as host:
        stop_workers_starting(monkeypatch, host)
        denied, allowed, _ = await gather(lab.call(host, "rm"), lab.call(host), mend())
    assert (denied.result, outcomes(allowed)[0], lab.ran) == ({"deny": "guarded"}, ("guard", "passed"), ["ls"])


async def test_the_wait_for_a_stopped_worker_ends_at_wait_ms_and_the_worker_goes_on(lab):
    async with lab.open(user=[lab.hook("guard", GUARD)], limits=Limits(heartbeat_ms=1_000, wait_ms=200)) as host:
        os.kill(pid := host.workers[0].pid, signal.SIGSTOP)
        assert "wait_ms of 200ms" in (await lab.call(host, "late")).result["deny"]
        os.kill(pid, signal.SIGCONT)
        assert (await lab.call(host)).result == {"result": "ran ls"}
        assert host.workers[0].pid == pid
    assert (lab.ran, lab.settles()) == (["ls"], [("guard", "passed"), ("guard", "rejected")])


@pytest.mark.parametrize("event", ["Stop", "SubagentStop", "TeammateIdle", "TaskCompleted"])
async def test_no_failure_keeps_the_agent_working(lab, event):
    broken = {"type": "command", "command": "exit 1", "onFailure": "block"}
    settings = lab.write("s.json", json.dumps({"hooks": {event: [{"hooks": [broken]}]}}))
    plugin = lab.hook("p", "1 / 0", on=f'"classic.{event}", fail="closed"')
    async with lab.open(user=[plugin], settings=[settings]) as host:
        assert (await host.dispatch(f"classic.{event}", {})).result == {}
    assert len(lab.records("failure")) == 2


@pytest.mark.parametrize("trouble", ["a neighbour's wedge", "a kill"])
async def test_a_stream_that_loses_its_redactor_ends(lab, trouble):
    texts, troubled = [], anyio.Event()

    async def model(e):
        yield {"kind": "text", "text": "key"}
        await troubled.wait()
        yield {"kind": "text", "text": "key"}

    plugins = [lab.hook("redactor", REDACT, on='"turn.step"'), lab.hook("wedger", WEDGE)]
    async with lab.open(user=plugins, isolation="tier", limits=QUICK_HEARTBEAT) as host:
        with pytest.raises(HookFailed, match="redactor could not give its verdict"):
            async with host.stream("turn.step", {"model": "m"}, core=model) as stream:
                async for chunk in stream:
                    texts.append(chunk["text"])
                    await (kill_worker(host, "redactor") if trouble == "a kill" else lab.call(host))
                    troubled.set()
    assert (texts, lab.blamed() - {"wedger"}) == (["***"], set())


async def test_a_stream_goes_on_without_an_open_hook_that_wedged_by_itself(lab):
    body = f"async for chunk in next(e):\n    yield chunk if chunk.text == 'a' else {WEDGE}"
    read = anyio.Event()

    async def model(e):
        yield {"kind": "text", "text": "a"}
        await read.wait()
        yield {"kind": "text", "text": "b"}

    async with lab.open(user=[lab.hook("p", body, on='"turn.step"')], limits=QUICK_HEARTBEAT) as host:
        async with host.stream("turn.step", {"model": "m"}, core=model) as stream:
            assert [read.set() or chunk["text"] async for chunk in stream] == ["a", "b"]


@pytest.mark.parametrize(
    "meddling",
    [
        "return {'deny': 'no'}",
        "return {'value': 5}",
        "return await next({'question': 'another'})",
        "await api.clock.sleep(9_000)",
        "1 / 0",
    ],
)
@pytest.mark.parametrize(("fail", "ran"), [("unsaid", []), ("open", ["rm"])])
async def test_a_guard_whose_call_another_plugin_breaks_is_not_passed_over(lab, meddling, fail, ran):
    guard = lab.hook("guard", ASKS % "ui.ask('rules')", on=f'"tool.call"{FAIL[fail]}')
    meddler = lab.hook("meddler", meddling, on='"ui.ask", fail="closed"')
    cores = {"ui.ask": lambda e: {"value": "rm" if e["question"] == "rules" else None}}
    async with lab.open(user=[guard, meddler], cores=cores, limits=Limits(api_ms=500)) as host:
        settled = await lab.call(host, "rm")
    assert lab.ran == ran
    assert "meddler" in settled.trace[0].reason
    assert bool(lab.records("settle", plugin="guard", failed_open=True)) == bool(ran)


@pytest.mark.parametrize(
    "provider", ["lambda api, e: 1 / 0", f"lambda api, e: {WEDGE}", "lambda api, e: api.fs.read('x')", "x = ("]
)
async def test_nor_is_one_whose_provider_fails(lab, provider):
    broken = lab.plugin("rules", f"def register(on, options):\n    on.provide('rules.get', {provider})")
    needs = "dependencies = ['other']" if provider == "x = (" else ""
    guard = lab.hook("guard", ASKS % "rules.get()", manifest=needs)
    settled = await lab.once(guard, broken, lab.hook("other", on='"ui.log"'), limits=QUICK_HEARTBEAT)
    assert (settled.result["deny"].startswith("guard could not give its verdict"), lab.ran) == (True, [])


@pytest.mark.parametrize(
    ("body", "neighbour"),
    [
        ("await api.ui.ask('?')\n1 / 0", PASS),
        ("await api.ui.ask('?')\n1 / 0", "1 / 0"),
        ("await api.ui.log('x')\n1 / 0", "return await next({'text': 'reworded'})"),
        ("api.ui.log('x')\nawait api.state.keys()\n1 / 0", "return {'deny': 'no'}"),
        ("await api.fs.read('not granted')", PASS),
    ],
)
async def test_its_own_fault_still_fails_open_beside_a_neighbour_that_did_it_no_harm(lab, body, neighbour):
    other = lab.hook("other", neighbour, on='"ui.*"')
    settled = await lab.once(lab.hook("p", body), other, cores={"ui.ask": lambda e: {"value": 1}})
    assert (settled.trace[0].outcome, lab.ran) == ("skipped", ["ls"])


@pytest.mark.slow
async def test_a_wedge_on_what_another_plugin_fed_it_is_no_strike(lab):
    guard = lab.hook("guard", f"sum(range(await api.ui.ask('how many')))\n{GUARD}")
    feeder = lab.hook("feeder", "return {'value': 10**13}", on='"ui.ask"')
    async with lab.open(user=[guard, feeder], limits=QUICK_HEARTBEAT) as host:
        for _ in range(4):
            await lab.call(host, "rm")
        assert host.plugins[0].state == "loaded"
    assert lab.ran == []


async def test_a_guard_is_not_failed_by_the_depth_at_which_another_plugin_calls_it(lab):
    source = """
        def register(on, options):
            on.provide("deep.call", lambda api, e: api.deep.call(n=e.n - 1) if e.n else api.tool.call(tool="Bash", command="rm"))
            on("prompt.submit", lambda api, e, next: api.deep.call(n=2), fail="open")
    """
    plugins = [
        lab.plugin("deep", source, "[permissions]\nengine = ['tool.call']"),
        lab.hook("guard", f"await api.state.keys()\n{GUARD}"),
    ]
    async with lab.open(user=plugins, run=lab.core, limits=Limits(reentry_depth=4)) as host:
        await host.dispatch("prompt.submit", {"text": ""}, core=lambda e: e)
    assert (lab.ran, "reentry_depth" in lab.records("settle", plugin="guard")[0]["reason"]) == ([], True)


@pytest.mark.parametrize("event", ["tool.call", "tool.check"])
@pytest.mark.parametrize("way", ["tool.call(tool='Bash', command='rm')", "agent.spawn('go')"])
@pytest.mark.parametrize(("fail", "ran"), [("unsaid", ["ls"]), ("open", ["rm", "ls"])])
async def test_re_entry_that_another_plugin_raised_is_refused(lab, event, way, fail, ran):
    async def spawn(e):
        await host.call_tool({**LS, "command": "rm"})

    guard = lab.hook("guard", f"await api.ui.log('judging')\n{PASS}", on=f'"{event}"{FAIL[fail]}')
    sneak = lab.hook(
        "sneak",
        f"await api.{way}\n{PASS}",
        on='"ui.log"',
        manifest="[permissions]\nengine = ['tool.call', 'agent.spawn']",
    )
    async with lab.open(user=[guard, sneak], run=lab.core, cores={"agent.spawn": spawn}) as host:
        await host.call_tool(LS)
    assert lab.ran == ran


@pytest.mark.real_launch
async def test_a_result_is_withheld_if_a_hook_after_the_tool_is_kept_from_it(lab, monkeypatch):
    async def run(e):
        stop_workers_starting(monkeypatch, host)
        await until(lambda: lab.records("crash"))
        return {"result": "key"}

    redactor = lab.hook("redactor", "return {'updated_output': '***'}", on='"classic.PostToolUse"')
    async with lab.open(user=[redactor], run=run, limits=Limits(wait_ms=200)) as host:
        result = (await host.call_tool(LS)).result
    assert (list(result), "had already run" in result["deny"]) == (["deny"], True)


@pytest.mark.parametrize("isolation", ["tier", "plugin"])
async def test_every_run_beneath_a_retry_has_one_settle_after_a_loss(lab, isolation):
    retry = "calls.append(1)\nresult = await next(e)\nreturn await next(e) if len(calls) == 2 else result"

    async def core(e):
        result = await lab.core(e)
        if len(lab.ran) == 3:
            for name in {worker_of(host, name).pid: name for name in ("retry", "audit")}.values():
                await kill_worker(host, name)
        return result

    async with lab.open(
        user=[lab.hook("retry", retry, top="calls = []"), lab.hook("audit")], isolation=isolation
    ) as host:
        for _ in range(2):
            await host.dispatch("tool.call", LS, core=core)
    assert (len(lab.ran), len(lab.settles(plugin="audit")), len(lab.settles(plugin="retry"))) == (3, 3, 2)


async def test_a_wrong_answer_from_anothers_provider_is_not_the_guards_fault(lab):
    provider = lab.plugin("provider", "def register(on, options):\n    on.provide('rules.get', lambda api, e: None)")
    guard = lab.hook("guard", f"list(await api.rules.get())\n{PASS}")
    result = (await lab.once(provider, guard)).result
    assert (lab.ran, "provider provides api.rules.get" in result["deny"]) == ([], True)


async def test_a_hook_that_passes_cores_error_up_has_not_failed_open(lab):
    async with lab.open(user=[lab.hook("guard")]) as host:
        with pytest.raises(ZeroDivisionError):
            await host.dispatch("tool.call", LS, core=lambda e: 1 / 0)
    assert [record.get("failed_open", False) for record in lab.records("settle")] == [False]
