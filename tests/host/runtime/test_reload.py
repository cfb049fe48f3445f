"""A reload never takes code from under a dispatch, and never leaves a plugin ignorant of a session."""

import json

import anyio
import pytest
from support import GUARD, LS, PASS, gather, on_both_loops, until

from hookfold.host import HostClosed

REDACT = "async for chunk in next(e):\n    yield chunk | {'text': chunk.text.replace('key', '%s')}"
ARMED = """
    armed = []  # %s
    def register(on, options):
        on("session.start", lambda api, e, next: armed.append(next.session) or next(e))
        on("tool.call", lambda api, e, next: {"result": armed})
"""


async def model(e):
    yield {"kind": "text", "text": "key"}


def redactor(lab, mask):
    return lab.hook("redactor", REDACT % mask, on='"turn.step"')


@on_both_loops
async def test_a_stream_that_is_entered_after_a_reload_takes_the_new_chain(lab):
    async with lab.open(user=[lab.hook("guard", GUARD), redactor(lab, "old")]) as host:
        made = host.stream("turn.step", {"model": "m"}, core=model)
        redactor(lab, "new")
        await host.reload()
        async with made as stream:
            assert [chunk["text"] async for chunk in stream] == ["new"]
        assert (await lab.call(host, "rm")).result == {"deny": "guarded"}
    assert (lab.ran, lab.settles(dispatch=made.id)) == ([], [("redactor", "passed")])


@on_both_loops
async def test_a_stream_ends_on_the_chain_that_it_was_entered_on(lab):
    reloaded = anyio.Event()

    async def slow(e):
        await reloaded.wait()
        yield {"kind": "text", "text": "key"}

    async with lab.open(user=[redactor(lab, "old")]) as host:
        async with host.stream("turn.step", {"model": "m"}, core=slow) as stream:
            redactor(lab, "new")
            await host.reload()
            reloaded.set()
            assert [chunk["text"] async for chunk in stream] == ["old"]


async def test_a_stream_that_is_never_entered_holds_no_code(lab):
    config = lab.write("c.toml", f"[plugins]\nuser = ['{redactor(lab, 'old')}']")
    async with lab.open(config) as host:
        made = host.stream("turn.step", {"model": "m"}, core=model)
        config.write_text("")
        await host.reload()
        await until(lambda: not host.workers)
    with pytest.raises(HostClosed):
        await made.__aenter__()


async def test_a_call_keeps_the_command_hooks_that_it_began_with(lab):
    hooks = {"PostToolUse": [{"hooks": [{"type": "command", "command": "echo seen >&2; exit 2"}]}]}
    settings = lab.write("settings.json", json.dumps({"hooks": hooks}))

    async def run(e):
        settings.write_text("{}")
        await host.reload()
        return {"result": 1}

    async with lab.open(settings=[settings], run=run) as host:
        assert (await host.call_tool(LS)).result == {"result": 1, "context": ["seen"]}
        assert (await host.call_tool(LS)).result == {"result": 1}


async def test_a_call_that_outlives_its_dispatch_keeps_its_chain(lab):
    asked, reloaded = anyio.Event(), anyio.Event()

    async def ask(e):
        asked.set()
        await reloaded.wait()

    watcher = "r = await next(e)\nprint('%s')\nreturn r"
    plugins = [lab.hook("p", f"api.ui.ask('?')\n{PASS}"), lab.hook("watcher", watcher % "old", on='"ui.ask"')]
    async with lab.open(user=plugins, cores={"ui.ask": ask}) as host:
        await gather(lab.call(host), asked.wait())
        lab.hook("watcher", watcher % "new", on='"ui.ask"')
        await host.reload()
        reloaded.set()
        assert await until(lab.logs) == ["watcher: old"]


@on_both_loops
async def test_a_plugin_that_is_reloaded_during_a_session_start_hears_of_that_session_once(lab):
    async def start(e):
        lab.plugin("p", ARMED % "edited")
        await host.reload()

    async with lab.open(user=[lab.plugin("p", ARMED % "")]) as host:
        await host.dispatch("session.start", {}, core=lambda e: {}, session="earlier")
        await host.dispatch("session.start", {}, core=start, session="starting")
        assert (await lab.call(host)).result == {"result": ["earlier", "starting"]}


async def test_a_lease_is_released_once_and_a_retired_chain_gives_none(lab):
    async with lab.open(user=[lab.hook("p")]) as host:
        old = host._engine.chain
        lease = old.lease()
        await host.reload()
        lease.release()
        for misuse in (lease.release, lambda: lease.route("tool.call"), old.lease):
            with pytest.raises(RuntimeError):
                misuse()
        assert (await lab.call(host)).trace[0].outcome == "passed"
