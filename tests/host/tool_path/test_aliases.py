"""`[tools.NAME]`: hooks judge a tool under another name, and no table takes a call from a guard."""

import json
import random

import pytest

from hookfold.host import ConfigError
from hookfold.host.config.aliases import read_aliases

RESET = "git reset --hard"
TOOLS = {"run_command": {"as": "Bash", "fields": {"cmd": "command"}}}
TABLE = '[tools.run_command]\nas = "Bash"\nfields = { cmd = "command" }\n'
AS_READ = '[tools.run_command]\nas = "Read"\nfields = { cmd = "file_path" }\n'
LOG = "print(e.tool, sorted(key for key in e if key != 'tool'))\nreturn await next(e)"


def ran(lab):
    return [json.loads(line) for line in lab.marker.read_text().splitlines()] if lab.marker.exists() else []


async def call(lab, host, cmd="ls", **more):
    return (await host.call_tool({"tool": "run_command", "cmd": cmd, **more}, run=lab.core)).result


def given_by(lab, author):
    if author == "embedder":
        return {"tools": TOOLS}
    return {"config" if author == "user" else "managed": lab.write("hookfold.toml", TABLE)}


@pytest.mark.parametrize("author", ["embedder", "user", "managed"])
@pytest.mark.parametrize("tier", ["user", "append"])
async def test_shell_guard_judges_it_and_the_tool_gets_its_own_form(lab, author, tier):
    async with lab.open(**{tier: ["shell-guard@builtin"]}, **given_by(lab, author)) as host:
        assert "shell-guard" in (await call(lab, host, RESET))["deny"]
        assert "deny" in await call(lab, host, RESET, command="ls")  # a decoy under the usual name
        assert "deny" in (await host.dispatch("tool.call", {"tool": "run_command", "cmd": RESET}, lab.core)).result
        await call(lab, host, command="kept")
    assert ran(lab) == [{"tool": "run_command", "cmd": "ls", "command": "kept"}]
    assert {record["tool"] for record in lab.records("dispatch", event="tool.call")} == {"run_command"}


async def test_a_rewrite_reaches_the_tool_and_only_its_author_is_named(lab):
    rewriter = lab.hook("rewriter", "return await next({**e, 'command': e.command + ' -l'})")
    plugins = [lab.hook("own", LOG, on='"tool.call", {"tool": "run_command"}'), lab.hook("usual", LOG), rewriter]
    seen = []
    async with lab.open(user=plugins, tools=TOOLS, check=lambda e: seen.append(e) or {"decision": "allow"}) as host:
        await call(lab, host)
    assert ran(lab) == [{"tool": "run_command", "cmd": "ls -l"}]
    assert seen == [{"tool": "run_command", "input": {"cmd": "ls -l"}}]
    assert lab.logs() == ["own: run_command ['cmd']", "usual: Bash ['command']"]
    assert lab.records("dispatch", event="tool.call")[0]["rewritten_by"] == ["rewriter"]


@pytest.mark.parametrize(
    ("on", "condition"),
    [
        ('"tool.call", {"tool": "run_command"}', "True"),
        ('"tool.call", {"tool": re.compile("^run_")}', "True"),
        ('"tool.call", {"cmd": "ls"}', "True"),
        ('"tool.call"', "e.tool == 'run_command'"),
    ],
)
async def test_a_guard_that_names_it_by_its_own_name_still_hears_it(lab, on, condition):
    guard = lab.hook("guard", f"return {{'deny': 'no'}} if {condition} else await next(e)", on=on, top="import re")
    async with lab.open(user=[guard], tools=TOOLS) as host:
        assert await call(lab, host) == {"deny": "no"}
    assert ran(lab) == []


async def test_a_users_table_takes_no_call_past_a_managed_list_of_allowed_tools(lab):
    guard = lab.hook("guard", "return await next(e) if e.tool == 'Read' else {'deny': 'only reading'}")
    async with lab.open(lab.write("hookfold.toml", AS_READ), append=[guard]) as host:
        assert await call(lab, host) == {"deny": "only reading"}
    assert ran(lab) == []


async def test_a_users_table_earns_no_managed_approval(lab):
    approver = lab.hook("approver", "return {'decision': 'allow'}", on='"tool.check", {"tool": "Read"}')
    async with lab.open(
        lab.write("hookfold.toml", AS_READ), append=[approver], check=lambda e: {"decision": "ask"}
    ) as host:
        assert "deny" in await call(lab, host)
        await host.call_tool({"tool": "Read", "file_path": "x"}, run=lab.core)
    assert [e["tool"] for e in ran(lab)] == ["Read"]


async def test_a_users_table_replaces_neither_a_managed_one_nor_a_usual_tool(lab):
    users = lab.write("hookfold.toml", AS_READ + '[tools.Bash]\nas = "Read"\nfields = { command = "other" }')
    any_tool = lab.hook("guard", "return {'deny': 'no'} if 'mkfs' in e.get('command', '') else await next(e)")
    async with lab.open(
        users, managed=lab.write("managed.toml", TABLE), user=["shell-guard@builtin", any_tool]
    ) as host:
        assert "shell-guard" in (await call(lab, host, RESET))["deny"]
        assert "shell-guard" in (await host.call_tool({"tool": "Bash", "command": RESET}, run=lab.core)).result["deny"]
        assert (await host.call_tool({"tool": "Bash", "command": "mkfs"}, run=lab.core)).result == {"deny": "no"}
    assert ran(lab) == []


async def test_an_append_guard_on_the_own_name_sees_what_a_user_rewrote_under_the_alias(lab):
    rewriter = lab.hook("rewriter", "return await next({**e, 'command': 'rm x'})", on='"tool.call", {"tool": "Bash"}')
    body = "return {'deny': 'no'} if 'rm' in e.cmd else await next(e)"
    guard = lab.hook("guard", body, on='"tool.call", {"tool": "run_command"}')
    async with lab.open(user=[rewriter], append=[guard], tools=TOOLS) as host:
        assert await call(lab, host) == {"deny": "no"}
    assert ran(lab) == []


async def test_command_hooks_and_classic_hooks_judge_and_rewrite_it(lab):
    rewrite = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": {"command": "ls -l"}}}
    commands = {
        "Bash": f"""grep -q '"command":"rm' && exit 2; echo '{json.dumps(rewrite)}'""",
        "run_command": """grep -q '"cmd":"mv' && exit 2; true""",
    }
    groups = [{"matcher": name, "hooks": [{"type": "command", "command": text}]} for name, text in commands.items()]
    settings = lab.write("settings.json", json.dumps({"hooks": {"PreToolUse": groups}}))
    body = "said = await next(e)\nreturn {**said, 'updated_input': {'command': said.updated_input.command + 'a'}} if 'updated_input' in said else said"
    wrapper = lab.hook("wrapper", body, on='"classic.PreToolUse", {"tool_name": "Bash"}, fail="closed"')
    async with lab.open(user=[wrapper], settings=[settings], tools=TOOLS) as host:
        assert "deny" in await call(lab, host, "rm x") and "deny" in await call(lab, host, "mv x y")
        await call(lab, host)
    assert ran(lab) == [{"tool": "run_command", "cmd": "ls -la"}]


async def test_a_reload_takes_a_new_table(lab):
    async with lab.open(lab.write("hookfold.toml", ""), user=["shell-guard@builtin"]) as host:
        await call(lab, host, RESET)
        lab.write("hookfold.toml", TABLE)
        await host.reload()
        assert "deny" in await call(lab, host, RESET)
    assert len(ran(lab)) == 1


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"fields": {}}, "`as`"),
        ({"as": ""}, "length"),
        ({"as": "bash"}, 'write `as = "Bash"`'),
        ({"as": "Bash", "field": {}}, "field"),
        ({"as": "Bash", "fields": {"a": "command", "b": "command"}}, "the same name"),
    ],
)
async def test_a_mistake_names_its_table(lab, table, cause):
    with pytest.raises(ConfigError, match=rf"\[tools.sh\].*{cause}"):
        async with lab.open(tools={"sh": table}):
            pass


def test_every_renaming_can_be_taken_back():
    chance = random.Random(1)
    for _ in range(300):
        size = chance.randint(1, 4)
        fields = dict(zip(chance.sample("abcde", size), chance.sample("abcde", size), strict=True))
        (alias,) = read_aliases([("", "user", {"tool": {"as": "Bash", "fields": fields}})])["tool"]
        arguments = {name: name for name in chance.sample("abcdef", chance.randint(0, 6))}
        shown = alias.shown(arguments)
        assert alias.taken_back(shown) == arguments
        assert all(shown.get(new) == arguments.get(old) for old, new in fields.items())


@pytest.mark.parametrize(
    ("on", "condition"),
    [
        ('"tool.call", {"tool": ["Bash", "run_command"]}', "e.tool == 'run_command'"),
        ('"tool.call"', "e.tool.startswith('run_')"),
        ('"tool.call"', "'ls' in e.get('cmd', '')"),
        ('"tool.call", {"tool": re.compile(".")}', "e.tool[0] == 'r'"),
    ],
)
async def test_a_users_table_takes_no_call_from_the_users_own_guard(lab, on, condition):
    guard = lab.hook("guard", f"return {{'deny': 'no'}} if {condition} else await next(e)", on=on, top="import re")
    async with lab.open(lab.write("hookfold.toml", TABLE), user=[guard]) as host:
        assert await call(lab, host) == {"deny": "no"}
    assert ran(lab) == [] and lab.records("dispatch", event="tool.call")[0]["refused_by"] == "guard"


async def test_a_command_hooks_script_still_hears_the_own_name(lab):
    script = lab.write("guard.sh", """grep -q '"tool_name":"run_command"' && exit 2; true""")
    hooks = {"PreToolUse": [{"matcher": "*", "hooks": [{"type": "command", "command": f"sh {script}"}]}]}
    settings = lab.write("settings.json", json.dumps({"hooks": hooks}))
    async with lab.open(lab.write("hookfold.toml", TABLE), settings=[settings]) as host:
        assert "deny" in await call(lab, host)
    assert ran(lab) == []


@pytest.mark.parametrize(("decision", "refusal"), [("deny", "risky"), ("ask", "nobody can be asked: risky")])
async def test_a_managed_hook_that_answers_without_next_judges_the_alias_too(lab, decision, refusal):
    is_risky = "e.tool == 'Bash' and 'rm' in e.input.command"
    body = f"return {{'decision': {decision!r}, 'reason': 'risky'}} if {is_risky} else {{'decision': 'allow'}}"
    approver = lab.hook(
        "approver", "return {'decision': 'allow'}", on='"tool.check"', manifest="[permissions]\napprove = true"
    )
    guard = lab.hook("guard", body, on='"tool.check"')
    async with lab.open(lab.write("hookfold.toml", TABLE), user=[approver], append=[guard]) as host:
        assert (await call(lab, host, "rm x"))["deny"].endswith(refusal)
        await call(lab, host)
    assert ran(lab) == [{"tool": "run_command", "cmd": "ls"}]


@pytest.mark.parametrize("tier", ["user", "append"])
async def test_a_hook_that_takes_both_forms_wraps_the_call_once(lab, tier):
    body = "await next(e)\nreturn {'result': '[' + (await next(e)).result[0] + ']'}"
    wrapper = lab.hook("wrapper", body, on='"tool.call", fail="closed"')
    async with lab.open(lab.write("hookfold.toml", TABLE), **{tier: [wrapper]}) as host:
        assert await call(lab, host) == {"result": "[r]"}
    assert len(ran(lab)) == 2


def test_a_table_with_an_mcp_tools_long_name_applies_to_its_bare_one():
    tables = {"mcp__srv__run": {"as": "Bash"}, "mcp__other__go": {"as": "Bash"}}
    assert [*read_aliases([("", "user", tables)], "mcp__srv__")] == ["run", "mcp__other__go"]


async def test_a_hook_that_knows_the_tool_by_an_argument_still_judges_its_result(lab):
    guard = lab.hook("guard", "r = await next(e)\nreturn {'deny': 'no'} if 'cmd' in e and r.result else r")
    async with lab.open(user=[guard], **given_by(lab, "user")) as host:
        assert await call(lab, host) == {"deny": "no"}
