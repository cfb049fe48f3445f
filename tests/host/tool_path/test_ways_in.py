"""No way of running a tool skips a guard."""

import json

import pytest
from support import LS

RESET = "git reset --hard"
ASKS = "return {'decision': 'ask', 'reason': 'are you sure?'}"


async def by_dispatch(lab, host, command):
    return await lab.call(host, command)


async def by_call_tool(lab, host, command):
    return await host.call_tool({**LS, "command": command}, run=lab.core)


each_way = pytest.mark.parametrize("call", [by_dispatch, by_call_tool])


@each_way
async def test_shell_guard_stops_the_call(lab, call):
    async with lab.open(user=["shell-guard@builtin"]) as host:
        assert "shell-guard" in (await call(lab, host, RESET)).result["deny"]
        assert (await call(lab, host, "ls")).result == {"result": "ran ls"}
        assert host.is_hooked("tool.call")
    assert lab.ran == ["ls"]
    ended = [(one["core_ran"], one.get("refused_by")) for one in lab.records("dispatch", event="tool.call")]
    assert ended == [(False, "shell-guard"), (True, None)]


@each_way
async def test_the_guard_judges_the_call_as_it_was_rewritten(lab, call):
    rewriter = lab.hook("rewriter", f"return await next({{**e, 'command': {RESET!r}}})")
    async with lab.open(user=[rewriter, "shell-guard@builtin"]) as host:
        assert "deny" in (await call(lab, host, "ls")).result
    assert lab.ran == []


@each_way
@pytest.mark.parametrize(
    ("ask", "refusal"),
    [(None, "nobody can be asked"), (lambda e, reason: False, "did not approve"), (lambda e, reason: True, None)],
)
async def test_a_question_goes_to_the_hosts_ask(lab, call, ask, refusal):
    async with lab.open(user=[lab.hook("asker", ASKS, on='"tool.check"')], ask=ask) as host:
        result = (await call(lab, host, "ls")).result
    assert lab.ran == ([] if refusal else ["ls"])
    assert refusal is None or (refusal in result["deny"] and "are you sure?" in result["deny"])


@pytest.mark.parametrize("is_managed", [False, True])
async def test_dispatch_passes_a_command_hook_that_guards_and_runs_none_that_follows(lab, is_managed):
    followed = lab.folder / "followed"
    commands = {"PreToolUse": "if grep -q reset; then echo no >&2; exit 2; fi", "PostToolUse": f"touch {followed}"}
    hooks = {event: [{"hooks": [{"type": "command", "command": text}]}] for event, text in commands.items()}
    lab.write("settings.json", json.dumps({"hooks": hooks}))
    file = lab.write("hookfold.toml", "[plugins]\nprepend = []\n[classic]\nsettings = ['settings.json']")
    async with lab.open(**{"managed" if is_managed else "config": file}) as host:
        assert (await lab.call(host, RESET)).result == {"deny": "no"}
        await lab.call(host)
    assert lab.ran == ["ls"] and not followed.exists()


@pytest.mark.parametrize(("mode", "ran"), [("enforce", []), ("shadow", ["ls"])])
async def test_a_guard_in_shadow_does_not_bring_the_hosts_check_into_a_dispatch(lab, mode, ran):
    watcher, settings = lab.hook("watcher", on='"tool.check"'), {"watcher": {"mode": mode}}
    await lab.once(watcher, plugin_settings=settings, check=lambda e: {"decision": "deny"})
    assert lab.ran == ran
