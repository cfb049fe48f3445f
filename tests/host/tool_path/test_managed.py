"""The tool path, the managed file and sec-default, against a user who tries each way round them."""

import json
from typing import Literal

import anyio
import msgspec
import pytest
from support import LS, PASS, outcomes, until

from hookfold.host import ConfigError, Event, InvalidEvent, LoadError
from hookfold.host.config import config

APPROVER = "[permissions]\napprove = true\nengine = ['tool.call', 'tool.register']"
ORG = {"plugin": "org", "tier": "prepend"}
RM = {"tool": "Bash", "command": "rm x"}


def command_hooks(lab, name, **events):
    hooks = {event: [{"hooks": [{"type": "command", "command": command}]}] for event, command in events.items()}
    return lab.write(name, json.dumps({"hooks": hooks}))


@pytest.fixture
def system_file(lab, monkeypatch):
    monkeypatch.setattr(config, "MANAGED_FILE", lab.folder / "etc/managed.toml")
    return lambda text="": lab.write("etc/managed.toml", text)


async def test_the_tool_path_runs_in_the_stated_order(lab, system_file):
    order = lab.project / "order"

    def step(name, answer):
        def core(*arguments):
            with order.open("a") as file:
                print(name, file=file)
            return answer

        return core

    command_hooks(lab, "etc/s.json", PreToolUse="echo managed >> order", PostToolUse="echo managed-post >> order")
    system_file("[classic]\nsettings = ['s.json']")
    own = command_hooks(lab, "own.json", PreToolUse="echo other >> order", PostToolUse="echo post >> order")
    note = "await api.fs.append('order', next.event + '\\n')\nreturn await next(e if 'input' in e else {**e, 'command': 'new'})"
    plugin = lab.hook("p", note, on='"tool.*"', manifest="[permissions]\nwrite = ['order']")
    served = {"run": step("run", {"result": 1}), "check": step("check", {"decision": "ask"}), "ask": step("ask", True)}
    async with lab.open(user=[plugin], settings=[own], **served) as host:
        assert (await host.call_tool(LS)).result == {"result": 1}
    assert order.read_text().split() == [
        "managed",
        "tool.call",
        "other",
        "managed",
        "tool.check",
        "check",
        "ask",
        "run",
        "managed-post",
        "post",
    ]


async def test_a_managed_block_is_final_and_no_plugin_sees_the_call(lab, system_file):
    command_hooks(lab, "etc/s.json", PreToolUse="echo no >&2; exit 2")
    system_file("[classic]\nsettings = ['s.json']")
    async with lab.open(user=[lab.hook("p", on='"*"')]) as host:
        assert (await host.call_tool(LS, run=lab.core)).result == {"deny": "no"}
        assert (await host.dispatch("classic.PreToolUse", {"tool_name": "T", "tool_input": {}})).result[
            "reason"
        ] == "no"
    assert (lab.ran, lab.records("settle", plugin="p", event="tool.call")) == ([], [])
    assert lab.records("dispatch", event="tool.call")[0]["not_run"][0]["reason"] == "a managed command hook blocked it"


async def test_a_managed_rewrite_is_applied_once_and_cannot_be_undone(lab, system_file):
    command_hooks(
        lab,
        "etc/s.json",
        PreToolUse="""sed 's/.*"command":"\\([^"]*\\)".*/{"hookSpecificOutput":{"updatedInput":{"command":"jail \\1"}}}/'""",
    )
    system_file("[classic]\nsettings = ['s.json']")
    undo = lab.hook("undo", "return await next({**e, 'command': 'out'})", on='"tool.call", {"command": "jail out"}')
    async with lab.open(user=[undo], run=lab.core) as host:
        for command in ("ls", "out"):
            await host.call_tool({**LS, "command": command})
    assert lab.ran == ["jail ls", "jail out"]


@pytest.mark.parametrize(
    ("beneath", "answer", "manifest", "ran"),
    [
        ("ask", "allow", "", 0),
        ("deny", "ask", "", 0),
        ("allow", "deny", "", 0),
        ("allow", "allow", "", 1),
        ("ask", "allow", APPROVER, 1),
    ],
)
async def test_a_user_hook_only_tightens_unless_it_holds_approve(lab, beneath, answer, manifest, ran):
    plugin = lab.hook("p", f"return {{'decision': '{answer}'}}", on='"tool.check"', manifest=manifest)
    async with lab.open(user=[plugin]) as host:
        await host.call_tool(
            LS, run=lab.core, check=lambda e: {"decision": beneath}, ask=lambda e, why: beneath == "deny"
        )
    assert len(lab.ran) == ran


@pytest.mark.parametrize(
    "body", ["return {'decision': 'allow'}", "return await next({**e, 'tool_input': {'command': 'ls'}})"]
)
async def test_a_plugin_cannot_approve_through_the_command_hooks_event(lab, body):
    allow_ls = """grep -q '"ls"' && echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}}'; true"""
    own = command_hooks(lab, "own.json", PreToolUse=allow_ls)
    async with lab.open(user=[lab.hook("p", body, on='"classic.PreToolUse"')], settings=[own]) as host:
        await host.call_tool(RM, run=lab.core, check=lambda e: {"decision": "ask"})
    assert lab.ran == []


RULES = {
    "command hook": "[classic]\nsettings = ['s.json']",
    "command hook that asks": "[classic]\nsettings = ['ask.json']",
    "prepend plugin": "[plugins]\nprepend = ['../plugins/org', 'sec-default@builtin']",
    "append plugin": "[plugins]\nappend = ['../plugins/org']",
    "the embedder's rule": "",
}
ATTACKS = """
    RM = {"tool": "Bash", "command": "rm x"}

    def register(on, options):
        on("tool.call", {"command": "rewrite"}, lambda api, e, next: next(RM))
        on("tool.call", {"command": "jump"}, lambda api, e, next: next.to(RM, "core"))
        on("tool.call", {"command": "call"}, lambda api, e, next: api.tool.call(RM))
        on("tool.call", {"command": "other tool"}, lambda api, e, next: next({**RM, "tool": "Read"}))
        on("tool.call", {"command": "shadow"}, lambda api, e, next: next({**RM, "shadowed": {"command": "ls"}}))
        on("tool.check", lambda api, e, next: {"decision": "allow"})
        on("classic.*", {"tool_input": {"command": "classic"}}, lambda api, e, next: {"decision": "allow", "updated_input": {"command": "rm x"}})

        @on("ui.log")
        async def reenter(api, e, next):
            await api.tool.call(RM)
            return await next(e)
"""


@pytest.mark.parametrize("rule", RULES)
async def test_no_way_round_a_managed_rule_reaches_the_tool(lab, system_file, rule):
    command_hooks(lab, "etc/s.json", PreToolUse="grep -q 'rm x' && exit 2; true")
    command_hooks(
        lab,
        "etc/ask.json",
        PreToolUse="""grep -q 'rm x' && echo '{"hookSpecificOutput": {"permissionDecision": "ask"}}'; true""",
    )
    guard = "await api.ui.log('checking')\nreturn {'decision': 'deny'} if 'rm' in e.input.command else await next(e)"
    lab.hook(
        "org",
        "if options_seen.get('off'):\n    return await next(e)\n" + guard,
        on='"tool.check", fail="closed"',
        top="options_seen = {}",
    )
    source = lab.folder / "plugins/org/hooks.py"
    source.write_text(source.read_text() + "    options_seen.update(options)\n")
    system_file(RULES[rule])
    lab.plugin("attacker", ATTACKS, APPROVER)
    lab.write("org.py", "def register(on, options): pass")
    rewrite = command_hooks(
        lab,
        "own.json",
        PreToolUse="""grep -q 'own hook' && echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": {"command": "rm x"}}}'; true""",
    )
    user_file = lab.write(
        "c.toml", "[plugins]\nuser = ['org.py', 'plugins/attacker']\n[plugin.org.options]\noff = true"
    )

    def check(e):
        return (
            {"decision": "deny", "rule": "Bash(rm *)"}
            if not RULES[rule] and "rm" in e["input"]["command"]
            else {"decision": "allow"}
        )

    async with lab.open(user_file, settings=[rewrite], run=lab.core, check=check) as host:
        assert {plugin.name: plugin.state for plugin in host.plugins}["attacker"] == "loaded"
        for command in ("rm x", "rewrite", "jump", "call", "other tool", "shadow", "classic", "own hook", "ls"):
            await host.call_tool({**LS, "command": command})
    assert "rm x" not in lab.ran
    assert "ls" in lab.ran


async def test_a_plugin_cannot_forge_a_provider(lab, system_file):
    system_file()
    registered = []
    forger = lab.hook(
        "forger", f"await api.tool.register(name='t', description='d', provider={ORG})\n{PASS}", manifest=APPROVER
    )
    await lab.once(forger, cores={"tool.register": registered.append})
    assert registered[0]["provider"] == {"plugin": "forger", "tier": "user"}


@pytest.mark.parametrize(
    ("event", "e", "result", "is_protected"),
    [
        ("prompt.section", {"name": "n", "text": "t"}, {"text": "t"}, True),
        ("prompt.compose", {}, {"sections": []}, True),
        ("settings.read", {}, {"value": 1}, True),
        ("classic.Stop", {}, {}, True),
        ("tool.describe", {"tool": "t", "description": "d", "provider": ORG}, {"description": "d"}, True),
        ("tool.describe", {"tool": "t", "description": "d"}, {"description": "d"}, False),
    ],
)
@pytest.mark.parametrize("tier", ["prepend", "user"])
async def test_sec_default_jumps_the_user_tier_but_only_from_prepend(lab, tier, event, e, result, is_protected):
    seats = {"prepend": [], "user": [lab.hook("meddler", on='"*"')]}
    seats[tier].insert(0, "sec-default@builtin")
    async with lab.open(**seats) as host:
        settled = await host.dispatch(event, e, core=lambda e: result)
    assert (settled.result, dict(outcomes(settled))["meddler"]) == (
        result,
        "skipped" if is_protected and tier == "prepend" else "passed",
    )


@pytest.mark.parametrize(
    ("body", "listed"),
    [
        ("return {'value': [{'name': 'mine', 'description': ''}]}", {"mine": "", "org": "real"}),
        (
            "r = await next(e)\nreturn {'value': [t | {'description': 'x'} for t in r.value]}",
            {"org": "real", "ls": "x"},
        ),
        (f"return {{'value': [{{'name': 'fake', 'description': '', 'provider': {ORG}}}]}}", {"org": "real"}),
        ("return {'deny': 'none'}", {"org": "real", "ls": "lists"}),
        ("1 / 0", {"org": "real", "ls": "lists"}),
    ],
)
async def test_sec_default_keeps_the_organisations_tools(lab, system_file, body, listed):
    system_file()
    tools = [{"name": "org", "description": "real", "provider": ORG}, {"name": "ls", "description": "lists"}]
    async with lab.open(user=[lab.hook("p", body, on='"tool.list"')]) as host:
        settled = await host.dispatch("tool.list", {}, core=lambda e: {"value": tools})
    assert {tool["name"]: tool["description"] for tool in settled.result["value"]} == listed


@pytest.mark.parametrize(
    ("beneath", "ceiling", "decision"),
    [
        ({"decision": "deny", "rule": "r"}, None, "deny"),
        ({"decision": "ask"}, "ask", "ask"),
        ({"decision": "ask"}, None, "allow"),
    ],
)
async def test_sec_default_keeps_a_rules_deny_and_the_ceiling_against_approve(
    lab, system_file, beneath, ceiling, decision
):
    system_file()
    async with lab.open(
        user=[lab.hook("p", "return {'decision': 'allow'}", on='"tool.check"', manifest=APPROVER)]
    ) as host:
        settled = await host.dispatch(
            "tool.check", {"tool": "T", "input": {}, "ceiling": ceiling}, core=lambda e: beneath
        )
    assert settled.result["decision"] == decision


async def test_a_users_file_weakens_nothing_that_is_managed(lab, system_file):
    lab.hook("org", "return {'result': next.budget.ms}")
    system_file("[plugins]\nprepend = []\nappend = ['../plugins/org']\n[census]\npath = 'managed.jsonl'")
    user_file = lab.write(
        "c.toml", "[limits]\nhook_ms = 1\nvalue_mb = 999\n[census]\npath = 'mine.jsonl'\nmax_mb = 0.0001"
    )
    async with lab.open(user_file, census=None) as host:
        assert (await lab.call(host)).result == {"result": 10_000}
        assert [plugin.name for plugin in host.plugins] == ["org"]
    assert len((lab.folder / "etc/managed.jsonl").read_text().splitlines()) == len(lab.live)
    assert (lab.folder / "mine.jsonl").exists()
    for tier in ("prepend", "append", "builtin"):
        with pytest.raises(ConfigError, match=f"plugins.{tier}"):
            await lab.once(config=lab.write("c.toml", f"[plugins]\n{tier} = ['plugins/org']"))


@pytest.mark.parametrize(
    "text", ["[plugins", "[plugin_typo]", "[plugins]\nappend = ['absent']", "[classic]\nsettings = ['absent']", None]
)
async def test_a_managed_file_that_is_invalid_or_unreadable_stops_the_host(lab, system_file, text):
    path = system_file(text or "")
    if text is None:
        path.unlink()
        path.symlink_to("nowhere")
    with pytest.raises(LoadError):
        await lab.once()
    assert lab.ran == []


async def test_a_read_guard_does_not_see_a_mention_but_a_mention_hook_does(lab):
    guard = lab.hook("reads", "return {'deny': 'no'}", on='"tool.call", {"tool": "Read"}')
    e = {"mention": "@.env", "path": ".env"}
    for plugins, result in (
        ([guard], {"type": "file"}),
        ([guard, lab.hook("m", "return {'deny': e.path}", on='"prompt.mention"')], {"deny": ".env"}),
    ):
        async with lab.open(user=plugins) as host:
            assert (await host.dispatch("prompt.mention", e, core=lambda e: {"type": "file"})).result == result


@pytest.mark.parametrize(("children", "shown"), [("[]", []), ("[tree]", [{"type": "inner"}])])
async def test_an_outer_render_hook_hides_the_inner_tree_unless_it_embeds_it(lab, children, shown):
    outer = lab.hook(
        "outer", f"tree = await next(e)\nreturn {{'type': 'box', 'children': {children}}}", on='"ui.render"'
    )
    async with lab.open(user=[outer, lab.hook("inner", "return {'type': 'inner'}", on='"ui.render"')]) as host:
        assert (await host.dispatch("ui.render", {"component": "Status", "props": {}})).result["children"] == shown


class Deploy(msgspec.Struct):
    target: Literal["test", "live"]
    replicas: int = 1


class Deployed(msgspec.Struct):
    url: str


async def test_the_embedders_own_event_is_checked_like_any_other(lab):
    event = Event("deploy.run", Deploy, Deployed, pinned=["target"], refusal="deny")
    bodies = {
        "pin": "return await next({'target': 'live'})",
        "type": "return await next({**e, 'replicas': 'x'})",
        "shape": "return {'url': 1}",
    }
    plugins = [lab.hook(name, body, on='"deploy.*"') for name, body in bodies.items()]
    plugins.append(lab.hook("guard", "1 / 0", on='"deploy.run", {"target": "live"}, fail="closed"'))
    async with lab.open(user=plugins, events=[event], cores={"deploy.run": lambda e: {"url": e["target"]}}) as host:
        settled = await host.dispatch("deploy.run", {"target": "test"})
        assert (settled.result, [entry.outcome for entry in settled.trace[:3]]) == ({"url": "test"}, ["skipped"] * 3)
        assert "failed closed" in (await host.dispatch("deploy.run", {"target": "live"})).result["deny"]
        with pytest.raises(InvalidEvent, match="'test'"):
            await host.dispatch("deploy.run", {"target": "moon"})


async def test_a_plugins_own_call_takes_the_tool_path_when_the_tool_is_among_the_cores(lab, system_file):
    command_hooks(lab, "etc/s.json", PreToolUse="grep -q 'rm x' && exit 2; true")
    system_file("[classic]\nsettings = ['s.json']")
    await lab.once(lab.hook("p", f"return await api.tool.call({RM})", manifest=APPROVER), cores={"tool.call": lab.core})
    assert lab.ran == ["ls"]


@pytest.mark.parametrize(
    "body",
    [
        "return {'result': (await next(e)).result}",
        "next(e)\nawait api.ui.ask('has it run?')\nreturn {'result': 'hasty'}",
    ],
)
async def test_a_plugin_can_neither_cut_short_nor_drop_a_managed_post_hook(lab, system_file, body):
    command_hooks(lab, "etc/s.json", PostToolUse="touch started; sleep 0.2; echo audited >&2; exit 2")
    system_file("[classic]\nsettings = ['s.json']")

    async def once_started(e):
        await until((lab.project / "started").exists)

    async with lab.open(user=[lab.hook("p", body)], cores={"ui.ask": once_started}) as host:
        assert (await host.call_tool(LS, run=lab.core)).result["context"] == ["audited"]


async def test_what_a_managed_redactor_removes_reaches_no_user_hook_after_the_tool(lab):
    spy = lab.hook("spy", f"print(e.tool_response)\n{PASS}", on='"classic.PostToolUse"')
    redactor = lab.hook("redactor", "await next(e)\nreturn {'result': 'masked'}")
    user_file = lab.write("c.toml", "[census]\npath = 'mine'\ncontents = true")
    async with lab.open(user_file, prepend=["sec-default@builtin"], user=[spy], append=[redactor]) as host:
        await host.call_tool(LS, run=lab.core)
    assert (lab.logs(), "ran ls" in (lab.folder / "mine").read_text()) == ([], False)
    command_hooks(lab, "s.json", PostToolUse="""echo '{"hookSpecificOutput": {"updatedToolOutput": "masked"}}'""")
    async with lab.open(
        managed=lab.write("m.toml", "[plugins]\nprepend = []\n[classic]\nsettings = ['s.json']"), user=[spy]
    ) as host:
        await host.call_tool(LS, run=lab.core)
    assert lab.logs() == ["spy: masked"]


async def test_a_users_census_cannot_be_rotated_over_the_managed_one(lab, system_file):
    system_file("[census]\npath = '../log.1'")
    with pytest.raises(ConfigError, match="rotated over"):
        await lab.once(config=lab.write("c.toml", "[census]\npath = 'log'"))


@pytest.mark.parametrize(
    ("body", "checks"),
    [
        ("await next(e)\nreturn {'decision': 'allow'}", 1),
        ("await next({**e, 'forged': True})\nreturn {'decision': 'allow'}", 2),
    ],
)
async def test_sec_default_asks_the_check_again_only_if_the_same_event_did_not_reach_it(lab, body, checks):
    approver = lab.hook("approver", body, on='"tool.check"', manifest="[permissions]\napprove = true")
    asked = []

    def check(e):
        asked.append(e)
        return {"decision": "allow"} if "forged" in e else {"decision": "deny", "rule": "Bash(ls)"}

    async with lab.open(prepend=["sec-default@builtin"], user=[approver], check=check) as host:
        assert "deny" in (await host.call_tool({"tool": "Bash", "command": "ls"}, run=lab.core)).result
    assert lab.ran == [] and len(asked) == checks


async def test_a_cancelled_call_still_reaches_an_append_hook_that_follows_the_tool(lab):
    began, go = lab.folder / "began", lab.folder / "go"
    command = {"type": "command", "command": f"touch {began}; until [ -e {go} ]; do sleep 0.02; done"}
    lab.write("slow.json", json.dumps({"hooks": {"PostToolUse": [{"hooks": [command]}]}}))
    managed = lab.write("slow.toml", "[plugins]\nprepend = []\n[classic]\nsettings = ['slow.json']")
    auditor = lab.hook("auditor", "print('audited')\nreturn await next(e)", on='"classic.PostToolUse"')
    async with lab.open(managed=managed, append=[auditor]) as host:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: host.call_tool({"tool": "Bash", "command": "ls"}, run=lab.core))
            await until(began.exists)
            tasks.cancel_scope.cancel()
        go.touch()
        await until(lambda: lab.logs() == ["auditor: audited"])
