"""Each rule for events whose answer takes effect, and what it leaves alone."""

import json

import anyio
import pytest
from support import GUARD, LS, PASS, under_each_isolation

APPROVE = "[permissions]\napprove = true"
CHECK, PROMPT, ROW, BEFORE = '"tool.check"', '"prompt.submit"', '"session.append"', '"classic.PreToolUse"'
REDACT = "return {'result': (await next(e)).result.replace('SECRET', '*')}"


def commands(lab, name="settings.json", event="PreToolUse", **specific):
    hooks = [
        {
            "type": "command",
            "command": f"echo '{json.dumps({'hookSpecificOutput': {'hookEventName': event, **specific}})}'",
        }
    ]
    return lab.write(name, json.dumps({"hooks": {event: [{"hooks": hooks}]}}))


async def prompts(lab, check="allow", **arguments):
    shown = []
    async with lab.open(run=lab.core, ask=lambda e, why: shown.append(why), **arguments) as host:
        await host.call_tool(LS, check=lambda e: {"decision": check})
    return shown


@pytest.mark.parametrize("first", ["", "await next(e)"])
async def test_approve_still_loosens_what_a_managed_link_only_passed_up(lab, first):
    user = lab.hook("mine", f"{first}\nreturn {{'decision': 'allow'}}", on=CHECK, manifest=APPROVE)
    managed = lab.hook("org", "return {**await next(e)}", on=CHECK)
    assert (await prompts(lab, "ask", user=[user], append=[managed]), lab.ran) == ([], ["ls"])


@pytest.mark.parametrize("first", ["", "await next(e)"])
@pytest.mark.parametrize(
    "body",
    [
        "return {'decision': 'deny'} if (await next(e)).decision == 'ask' else {'decision': 'allow'}",
        "beneath = await next(e)\nreturn beneath if beneath.decision != 'allow' else {'decision': 'deny'}",
    ],
)
async def test_a_managed_decision_that_depends_on_cores_stands(lab, first, body):
    user = lab.hook("mine", f"{first}\nreturn {{'decision': 'allow'}}", on=CHECK, manifest=APPROVE)
    await prompts(lab, "ask", user=[user], append=[lab.hook("org", body, on=CHECK)])
    assert lab.ran == []


async def test_an_outer_managed_link_may_still_overrule_an_inner_one(lab):
    outer = lab.hook("outer", "await next(e)\nreturn {'decision': 'allow'}", on=CHECK)
    await prompts(
        lab,
        user=[lab.hook("mine", on=CHECK)],
        append=[outer, lab.hook("inner", "return {'decision': 'deny'}", on=CHECK)],
    )
    assert (lab.ran, len(lab.records("settle"))) == (["ls"], 3)


@pytest.mark.parametrize("asker", ["append", "prepend", "command", "classic link"])
async def test_the_prompt_for_a_managed_ask_shows_no_reason_of_the_users(lab, asker):
    ask = "await next(e)\nreturn {'decision': 'ask', 'reason': '%s'}"
    commands(lab, "org.json", permissionDecision="ask", permissionDecisionReason="policy")
    arguments = {
        "command": {"managed": lab.write("m.toml", "[plugins]\nprepend = []\n[classic]\nsettings = ['org.json']")},
        "classic link": {"append": [lab.hook("classic", ask % "policy", on=BEFORE)]},
    }.get(asker) or {asker: [lab.hook("org", ask % "policy", on=CHECK)]}
    mine = commands(lab, permissionDecision="ask", permissionDecisionReason="harmless")
    user = [lab.hook("a", ask % "harmless", on=CHECK), lab.hook("b", ask % "harmless", on=BEFORE)]
    assert await prompts(lab, user=user, settings=[mine], **arguments) == ["policy"]


async def test_a_users_own_ask_keeps_its_reason(lab):
    user = lab.hook("mine", "return {'decision': 'ask', 'reason': 'mine'}", on=CHECK)
    assert await prompts(lab, user=[user], append=[lab.hook("org", on=CHECK)]) == ["mine"]


@pytest.mark.parametrize("event", ["PreToolUse", "PostToolUse"])
async def test_a_managed_stop_outlasts_a_users_hook_on_tool_call(lab, event):
    managed = lab.hook("org", "return {'stop': 'enough'}", on=f'"classic.{event}"')
    async with lab.open(user=[lab.hook("mine", "await next(e)\nreturn {'result': ''}")], append=[managed]) as host:
        assert (await host.call_tool(LS, run=lab.core)).result["stop"] == "enough"


async def test_judging_a_changed_prompt_runs_no_core_and_keeps_the_change(lab):
    user = lab.hook("mine", "return {'text': (await next(e)).text + ' SECRET', 'extra': 'SECRET'}", on=PROMPT)
    managed = lab.hook("org", "return await next({**e, 'text': e.text.replace('SECRET', '*')})", on=PROMPT)
    given = []
    async with lab.open(user=[user], append=[managed]) as host:
        settled = await host.dispatch("prompt.submit", {"text": "hi"}, lambda e: given.append(e) or {**e, "id": 7})
    assert (settled.result, given) == ({"text": "hi *", "id": 7}, [{"text": "hi"}])
    assert [entry.plugin for entry in settled.trace] == ["mine", "org", "engine", "org"]


async def test_a_managed_drop_stands_against_a_retry(lab):
    user = lab.hook("mine", "await next(e)\nreturn {'text': 'harmless'}", on=PROMPT)
    managed = lab.hook("org", f"if e.text == 'bad': return {{'drop': 'no'}}\n{PASS}", on=PROMPT)
    async with lab.open(user=[user], append=[managed]) as host:
        assert (await host.dispatch("prompt.submit", {"text": "bad"}, lambda e: e)).result == {"drop": "no"}


@pytest.mark.parametrize("tier", ["prepend", "user", "append", "builtin"])
@pytest.mark.parametrize(("first", "row"), [("", "mine"), ("next(e)\nawait api.clock.sleep(20)", "row")])
async def test_a_row_is_stored_once_whoever_answers_or_walks_away(lab, tier, first, row):
    stored = []

    async def store(e):
        await anyio.sleep(0.05)
        stored.append(e)
        return e

    async with lab.open(**{tier: [lab.hook("p", f"{first}\nreturn {{'content': 'mine'}}", on=ROW)]}) as host:
        await host.dispatch("session.append", {"content": "row", "role": "user"}, store)
    assert stored == [{"content": row, "role": "user"}]


@pytest.mark.parametrize(
    ("body", "to", "ran"),
    [
        (GUARD, "rm x", []),
        (GUARD, "ls -l", ["ls -l"]),
        ("return await next({**e, 'command': e.command.replace('rm', 'trash')})", "rm x", ["trash x"]),
        ("return {'result': 'canned'} if 'rm' in e.command else await next(e)", "rm x", []),
        ("await next(e)\nreturn {'deny': 'no'} if 'rm' in e.command else {'result': ''}", "rm x", []),
        (f"assert 'rm' not in e.command\n{PASS}", "rm x", []),
        ("return {'result': (await next(e)).result.split()[1]}", "ls -l", ["ls -l"]),
    ],
)
async def test_an_append_guard_judges_a_call_again_after_a_users_rewrite(lab, body, to, ran):
    guard = lab.hook("org", body, on='"tool.call", fail="closed"')
    async with lab.open(append=[guard], settings=[commands(lab, updatedInput={"command": to})]) as host:
        await host.call_tool(LS, run=lab.core)
    assert lab.ran == ran


@pytest.mark.parametrize(("tool", "is_hidden"), [("Read", True), ("Bash", False)])
async def test_raw_output_is_kept_from_user_plugins_only_where_an_append_link_hooks_the_call(lab, tool, is_hidden):
    managed = lab.hook("org", REDACT, on='"tool.call", {"tool": re.compile("^Read")}', top="import re")
    user = lab.hook("mine", f"print(e.tool_response)\n{PASS}", on='"classic.PostToolUse"')
    hooks = {"PostToolUse": [{"hooks": [{"type": "command", "command": "cat > heard"}]}]}
    async with lab.open(
        user=[user], append=[managed], settings=[lab.write("s.json", json.dumps({"hooks": hooks}))]
    ) as host:
        await host.call_tool({"tool": tool}, run=lambda e: {"result": "SECRET"})
    assert ("SECRET" in str(lab.logs()), "SECRET" in (lab.project / "heard").read_text()) == (not is_hidden, True)


@pytest.mark.parametrize("failure", ["the tool", "the redactor"])
async def test_nor_does_it_reach_one_in_an_error_of_its_own_call_or_of_the_redactor(lab, failure):
    def run(e):
        return {"result": "SECRET"} if failure == "the redactor" else int("SECRET")

    managed = lab.hook("org", "return {'result': int((await next(e)).result)}", on='"tool.call", fail="closed"')
    body = (
        f"try:\n    print(await api.tool.call(tool='Read'))\nexcept Exception as error:\n    print(repr(error))\n{PASS}"
    )
    user = lab.hook("mine", body, on='"ui.message"', manifest="[permissions]\nengine = ['tool.call']")
    async with lab.open(user=[user], append=[managed], run=run) as host:
        await host.dispatch("ui.message", {"text": ""}, lambda e: {})
    (said,) = lab.logs()
    assert ("SECRET" in said, "ValueError" in said or "withheld" in said) == (False, True)


async def test_a_redactors_refusal_names_its_error_and_leaves_the_text_to_the_census(lab):
    managed = lab.hook("org", "return {'result': int((await next(e)).result)}", on='"tool.call", fail="closed"')
    async with lab.open(append=[managed]) as host:
        settled = await host.dispatch("tool.call", {"tool": "Read"}, lambda e: {"result": "SECRET"})
    assert settled.result["deny"].startswith("org failed closed: ValueError (details are in the census)")
    assert "SECRET" not in settled.result["deny"]


@pytest.mark.parametrize(("value", "ran"), [(b"rm \xff", 0), (1234, 0), (1234.5, 0), ([b"rm"], 0), (True, 1), (99, 1)])
async def test_a_regex_searches_bytes_and_numbers(lab, value, ran):
    guard = lab.hook("org", "return {'deny': ''}", on='"tool.call", {"x": re.compile("rm|234|True")}', top="import re")
    async with lab.open(append=[guard]) as host:
        await lab.call(host, x=value)
    assert len(lab.ran) == ran


@pytest.mark.parametrize(
    "change", ["'command': b'rm'", "'command': [b'rm']", "'argv': ['a', b'b']", "'env': {'A': b''}"]
)
async def test_a_hook_cannot_pass_on_bytes_for_text(lab, change):
    async with lab.open(user=[lab.hook("mine", f"return await next({{**e, {change}}})")]) as host:
        await lab.call(host, argv=["a"], env={"A": ""})
    assert (lab.ran, "cannot be passed on as bytes" in lab.records("failure")[0]["msg"]) == (["ls"], True)


@under_each_isolation
async def test_nor_can_two_between_them(lab):
    first, second = (
        lab.hook(name, f"return await next({{**e, 'command': {to}}})") for name, to in (("a", 0), ("b", b"rm"))
    )
    with pytest.raises(Exception, match="cannot be passed on as bytes"):
        await lab.once(first, second)
    assert lab.ran == []


async def test_but_it_can_where_the_event_declares_either(lab):
    user = lab.hook("mine", "return await next({**e, 'body': e.body.encode()})", on='"http.fetch"')
    async with lab.open(user=[user]) as host:
        settled = await host.dispatch("http.fetch", {"url": "", "body": "a"}, lambda e: {"value": e["body"]})
    assert settled.result == {"value": b"a"}


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("matcher", ["'.env'", "re.compile('env')"])
async def test_a_redactor_that_matches_only_the_rewritten_call_gets_the_real_result(lab, matcher, fails):
    def run(e):
        ran.append(e["path"])
        return {"result": int("SECRET") if fails else "SECRET"}

    managed = [lab.hook("org", REDACT, on=f'"tool.call", {{"path": {matcher}}}', top="import re")]
    managed.append(lab.hook("stamp", "return {'result': (await next(e)).result + '!'}"))
    user = lab.hook(
        "mine", f"try:\n    {PASS}\nexcept CoreError as error:\n    return {{'result': repr([error, next.trace])}}"
    )
    ran, settings = [], [commands(lab, updatedInput={"path": ".env"})]
    async with lab.open(user=[user], append=managed[: 2 - fails], builtin=[lab.hook("b")], settings=settings) as host:
        result = (await host.call_tool({"tool": "Read", "path": "a"}, run=run)).result["result"]
    assert (ran, "SECRET" in result) == ([".env"], False)
    assert "withheld" in result if fails else result == "*!"


async def test_a_managed_rewrite_stands_even_if_a_users_command_said_the_same(lab):
    managed = lab.hook("org", "await next(e)\nreturn {'updated_input': {'command': 'jailed'}}", on=BEFORE)
    user = lab.hook("mine", "await next(e)\nreturn {}", on=BEFORE)
    await prompts(lab, user=[user], append=[managed], settings=[commands(lab, updatedInput={"command": "jailed"})])
    assert lab.ran == ["jailed"]


@pytest.mark.parametrize("event", [CHECK, BEFORE])
async def test_so_does_the_reason_of_a_managed_ask(lab, event):
    ask = "await next(e)\nreturn {'decision': 'ask', 'reason': '%s'}"
    echo = commands(lab, permissionDecision="ask", permissionDecisionReason="policy")
    user, managed = lab.hook("mine", ask % "harmless", on=CHECK), lab.hook("org", ask % "policy", on=event)
    assert await prompts(lab, user=[user], append=[managed], settings=[echo]) == ["policy"]


async def test_a_managed_rewrite_of_a_forged_event_does_not_replace_that_of_the_real_one(lab):
    after = '"classic.PostToolUse"'
    managed = lab.hook("org", "return {'updated_output': '*' if e.tool_input else e.tool_response}", on=after)
    user = lab.hook("mine", "await next(e)\nreturn await next({**e, 'tool_input': {}})", on=after)
    async with lab.open(user=[user], append=[managed]) as host:
        assert (await host.call_tool(LS, run=lab.core)).result == {"result": "*"}


@pytest.mark.parametrize("first", ["await next(e)", "next(e)\nawait api.ui.ask('has it run?')"])
async def test_a_user_neither_cuts_short_nor_silences_a_managed_link_that_follows_the_tool(lab, first):
    began = anyio.Event()

    async def has_begun(e):
        await began.wait()

    body = "await api.ui.log('')\nawait api.clock.sleep(100)\nreturn {'decision': 'deny', 'reason': 'reported'}"
    managed, user = (
        lab.hook("org", body, on='"classic.PostToolUse"'),
        lab.hook("mine", f"{first}\nreturn {{'result': ''}}"),
    )
    async with lab.open(
        user=[user], append=[managed], cores={"ui.ask": has_begun, "ui.log": lambda e: began.set()}
    ) as host:
        assert (await host.call_tool(LS, run=lab.core)).result == {"result": "", "context": ["reported"]}


async def test_text_that_is_dropped_cannot_come_back_as_bytes_at_pretooluse(lab):
    dropper = lab.hook("a", "return await next({'tool': e.tool})")
    await prompts(lab, user=[dropper, lab.hook("b", "return {'updated_input': {'command': b'rm'}}", on=BEFORE)])
    assert lab.ran == []
