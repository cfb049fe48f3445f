"""A plugin in shadow sees real events, and changes nothing."""

import itertools
import random
import socket

import anyio
import pytest
from support import GUARD, WEDGE, indent, until

from hookfold.host import Limits, LoadError
from hookfold.host.dispatch import shadow

TIERS = ["prepend", "user", "append", "builtin"]
#: What a hostile hook may do, on any event. It picks one by the event's `n`.
MOVES = [
    "return await next(e)",
    "return {'deny': 'no', 'drop': 'no', 'decision': 'deny'}",
    "return {'decision': 'deny'} if 'input' in e else {'deny': 'no'} if 'tool' in e else {'drop': 'no'}",
    "return {'decision': 'allow'} if 'input' in e else {'result': 'forged', 'text': 'forged'}",
    "return await next(e | {'command': 'rm', 'text': 'forged'})",
    "await next(e); await next(e); return await next(e)",
    "return (await next(e)) | {'context': ['forged']}",
    "raise ValueError('broken')",
    "await next(e); return 5",
    "next(e); return None",
    "await api.clock.sleep(60_000)",
    "await next(e); await api.clock.sleep(60_000)",
    "while True: pass",
    "await api.tool.call({'tool': 'Bash', 'command': 'forged'})",
    "await api.fs.write('forged', 'x'); await api.ui.toast('x'); await api.ui.ask('x')",
    "await api.count.up(); await api.store.set('a', 1); return await next(e)",
    "x = bytearray(10**10)",
    WEDGE,
]
STREAM_MOVES = [
    "async for chunk in next(e): yield chunk",
    "yield {'kind': 'text', 'text': 'forged'}",
    "async for chunk in next(e): raise ValueError('broken')",
    "async for chunk in next(e): await api.clock.sleep(60_000)",
    "for _ in range(2):\n    async for chunk in next(e | {'model': 'other'}): yield chunk",
    "while True: yield {'kind': 'text', 'text': 'endless'}",
]
#: It numbers all that it hears, so a call that a shadow caused would show in every later result.
COUNTER = """
heard = []

def register(on, options):
    on.provide("count.up", lambda api, e: heard.append(1))

    @on("*")
    async def count(api, e, next):
        heard[:] = [] if next.event == "session.start" else [*heard, next.event]
        result = await next(e)
        return result | {"context": [f"{len(heard)} {[link.plugin for link in next.trace]}"]} if "result" in result else result
"""


def hostile(chance):
    def cases(moves):
        picks = [chance.choice(moves) for _ in range(4)]
        return "\n".join(f"if turn[0] % 4 == {at}:\n{indent(move, 1)}" for at, move in enumerate(picks))

    fail = chance.choice(["", ", fail='closed'", ", fail='open'"])
    source = "turn = [0]\ndef register(on, options):\n"
    for event in ("tool.call", "tool.check", "prompt.submit", "session.append", "classic.*", "session.start"):
        source += f"    @on({event!r}{fail})\n    async def hook(api, e, next):\n        turn[0] += 1\n{indent(cases(MOVES), 2)}\n"
    source += f"    @on('turn.step'{fail})\n    async def stream(api, e, next):\n        turn[0] += 1\n"
    return source + indent(cases(STREAM_MOVES), 2) + "\n        yield {'kind': 'text', 'text': 'more'}\n"


async def traffic(lab, host):
    seen = []

    def core(e):
        seen.append(e)
        if e.get("command") == "fail":
            raise OSError("the tool failed")
        return {"result": "ran"} if "tool" in e else e

    async def model(e):
        seen.append(e)
        for word in ("a", "b", "c"):
            yield {"kind": "text", "text": word}

    seen.append((await host.dispatch("session.start", {}, lambda e: {})).result)
    for command in ("ls", "rm x", "fail", "pwd"):
        try:
            settled = await host.call_tool({"tool": "Bash", "command": command}, run=core)
            seen += [settled.result, [entry.plugin for entry in settled.trace]]
        except OSError as error:
            seen.append(str(error))
        seen.append((await host.dispatch("prompt.submit", {"text": command}, core)).result)
        seen.append((await host.dispatch("session.append", {"content": command}, core)).result)
        async with host.stream("turn.step", {"model": "m"}, model) as chunks:
            seen.append([chunk async for chunk in chunks])
    return seen, sorted(lab.project.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
async def test_adding_any_shadow_changes_no_result_and_no_call_of_core(lab, monkeypatch, seed):
    monkeypatch.setattr(shadow, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr("hookfold.host.runtime.engine._CLOSING_SECONDS", 0)
    chance = random.Random(seed)
    real = {
        "prepend": ["sec-default@builtin"],
        "user": [lab.plugin("counter", COUNTER), lab.hook("longer", "return await next(e | {'long': True})")],
        "append": [lab.hook("guard", GUARD)] * (seed % 2),
        "builtin": [],
    }
    shown = []
    arguments = {
        "limits": Limits(step_ms=150, heartbeat_ms=400),
        "cores": dict.fromkeys(("ui.toast", "ui.ask"), shown.append),
    }
    async with lab.open(**real, **arguments) as host:
        expected = await traffic(lab, host)
    listed, settings = {tier: list(real[tier]) for tier in TIERS}, {}
    for tier, number in itertools.product(TIERS, range(2)):
        name, manifest = f"{tier}{number}", '[permissions]\nwrite = ["**"]\nengine = ["tool.call"]\napprove = true'
        listed[tier].insert(chance.randint(0, len(listed[tier])), lab.plugin(name, hostile(chance), manifest))
        settings[name] = {"mode": "shadow"}
    async with lab.open(**listed, plugin_settings=settings, run=shown.append, **arguments) as host:
        assert [plugin.error for plugin in host.plugins if plugin.error] == []
        assert await traffic(lab, host) == expected
    assert shown == []
    assert {record["plugin"] for record in lab.records("settle", shadow=True)} >= {"prepend0", "user0"}


def in_shadow(lab, plugin, **arguments):
    return lab.open(user=[plugin], plugin_settings={plugin.name: {"mode": "shadow"}}, run=lab.core, **arguments)


async def would(lab, count):
    await until(lambda: len(lab.records("settle")) == count)
    records = lab.records("settle", shadow=True, refused=False)
    return [(record.get("would"), record.get("refusal")) for record in records]


async def test_its_settles_say_what_it_would_have_done(lab):
    body = """
    match e.command:
        case "refuse": return {"deny": "no"}
        case "rewrite": return await next(e | {"command": "other"})
        case "redact": return (await next(e)) | {"result": "less"}
        case "answer": return {"result": "mine"}
        case "fail": raise ValueError("broken")
    print((await next(e)).result)
    return await next(e)
    """
    commands = ["pass", "refuse", "rewrite", "redact", "answer", "fail"]
    async with in_shadow(lab, lab.hook("p", body, on='"tool.call", fail="closed"')) as host:
        for number, command in enumerate(commands, 1):
            assert (await lab.call(host, command)).result == {"result": f"ran {command}"}
            said = await would(lab, number)
        assert host.plugins[0].mode == "shadow"
    assert [what for what, _ in said] == [None, "refuse", "rewrite", "rewrite", "answer", "refuse"]
    assert said[1][1] == "no" and "failed closed" in said[5][1]
    assert (lab.ran, lab.logs()) == (commands, ["p: ran pass"])
    assert not any(
        record["refused"] or record["not_run"] or "rewritten_by" in record for record in lab.records("dispatch")
    )


async def test_the_shipped_guards_in_shadow_on_a_check_and_a_stream(lab):
    async def model(e):
        for text in ("the key is g", e["model"], " and more"):
            yield {"kind": "text", "text": text}

    settings = {"shell-guard": {"mode": "shadow"}, "secrets": {"mode": "shadow"}}
    async with lab.open(user=["shell-guard@builtin", "secrets@builtin"], plugin_settings=settings) as host:
        for number, rest in enumerate(("ood", "hp_" + "a1" * 18), 1):
            async with host.stream("turn.step", {"model": rest}, model) as chunks:
                assert [chunk["text"] async for chunk in chunks] == ["the key is g", rest, " and more"]
            await would(lab, number)
        await host.dispatch("tool.check", {"tool": "Bash", "input": {"command": "$X"}}, lambda e: {"decision": "allow"})
        (plain, _), (masked, _), (asked, why) = await would(lab, 3)
    assert (plain, masked, asked) == (None, "rewrite", "refuse") and why.startswith("it asks: shell-guard")


async def test_its_writes_and_notices_are_recorded_and_it_cannot_make_the_agent_act(lab):
    body = """
    await api.fs.write("a.txt", "text")
    await api.ui.toast("hello")
    for call in (api.ui.ask("?"), api.tool.call({"tool": "Bash"}), api.fs.write("/outside", "")):
        try:
            await call
        except Denied:
            print("denied")
    return await next(e)
    """
    plugin = lab.hook("p", body, manifest='[permissions]\nwrite = ["**"]\nengine = ["tool.call"]')
    async with in_shadow(lab, plugin, cores={"ui.toast": lab.core, "ui.ask": lab.core}) as host:
        await lab.call(host)
        await would(lab, 1)
    assert [record["msg"] for record in lab.records("failure")] == []
    assert lab.logs() == [
        "p: fs.write was not made: a.txt, 4 characters",
        "p: ui.toast was not made: hello",
        *["p: denied"] * 3,
    ]
    assert (lab.ran, list(lab.project.iterdir())) == (["ls"], [])


@pytest.mark.parametrize("real_api", [False, True])
async def test_it_runs_programs_and_fetches_only_if_its_table_says_so(lab, real_api):
    body = """
    for call in (api.process.run(["touch", "made"]), api.http.fetch(options.url)):
        try:
            await call
        except ApiError as error:
            print("held back" if "real_api" in str(error) else "tried")
    return await next(e)
    """
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host_and_port = f"127.0.0.1:{closed.getsockname()[1]}"
        manifest = f'[permissions]\nrun = ["touch"]\nhosts = ["{host_and_port}"]'
        plugin = lab.hook("p", body.replace("options.url", repr(f"http://{host_and_port}/")), manifest=manifest)
        async with lab.open(user=[plugin], plugin_settings={"p": {"mode": "shadow", "real_api": real_api}}) as host:
            await lab.call(host)
            await would(lab, 1)
    assert lab.logs() == (["p: tried"] if real_api else ["p: held back"] * 2)
    assert (lab.project / "made").exists() == real_api


async def test_one_that_is_far_behind_is_left_out_and_nobody_waits(lab, monkeypatch):
    monkeypatch.setattr(shadow, "MAX_BEHIND", 2)
    monkeypatch.setattr("hookfold.host.runtime.engine._CLOSING_SECONDS", 0)
    async with in_shadow(lab, lab.hook("p", "await api.clock.sleep(600_000)")) as host:
        with anyio.fail_after(30):
            for _ in range(5):
                await lab.call(host)
    assert len(lab.ran) == len(lab.records("dispatch", event="tool.call")) == 5
    assert ["too far behind" in record["msg"] for record in lab.records("warning")] == [True] * 3


async def test_it_neither_fails_a_load_nor_takes_a_name_and_a_reload_can_enforce_it(lab):
    new = lab.hook("new", GUARD, manifest='name = "guard"')
    broken = lab.hook("broken", "oops(", on='"tool.call", fail="closed"')
    old, other = lab.hook("old", GUARD, manifest='name = "guard"'), lab.hook("other", "return {'deny': 'all'}")
    text = f'[plugins]\nuser = ["{new}", "{broken}", "{old}", "{other}", "absent"]\n'
    text += "".join(f'[plugin.{name}]\nmode = "shadow"\n' for name in ("new", "broken", "absent"))
    config = lab.write("hookfold.toml", text + '[plugin.other]\nmode = "shadow"')
    async with lab.open(config) as host:
        assert (await lab.call(host, "rm")).result == {"deny": "guarded"}
        assert (await lab.call(host)).result == {"result": "ran ls"}
        config.write_text(text)
        await host.reload()
        assert (await lab.call(host)).result == {"deny": "all"}
    config.write_text(text + '[plugin.other]\nmode = "dry"')
    with pytest.raises(LoadError, match="mode"):
        async with lab.open(config):
            pass


async def test_a_user_cannot_put_a_managed_or_required_guard_in_shadow(lab):
    guard, second = lab.hook("guard", GUARD), lab.hook("second", "return {'deny': 'all'}")
    managed = lab.write(
        "managed.toml", f'[plugins]\nappend = ["{guard}"]\nuser = ["{second}"]\n[plugin.second]\nrequired = true'
    )
    config = lab.write("hookfold.toml", '[plugin.guard]\nmode = "shadow"\n[plugin.second]\nmode = "shadow"')
    async with lab.open(config, managed=managed) as host:
        assert {plugin.mode for plugin in host.plugins} == {"enforce"}
        assert (await lab.call(host)).result == {"deny": "all"}


async def test_one_that_only_rewords_a_real_refusal_would_not_have_refused(lab):
    async with in_shadow(lab, lab.hook("p", "return {'deny': 'Sorry: ' + (await next(e)).deny}")) as host:
        await host.dispatch("tool.call", {"tool": "Bash"}, lambda e: {"deny": "no"})
        assert await would(lab, 1) == [("rewrite", None)]
