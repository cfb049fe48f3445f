"""Command hooks from settings.json, with real child processes."""

import json

import anyio
import pytest
from support import LS, PASS, SHARED, is_gone, needs_shared_data, on_both_loops, until

from hookfold.host import ConfigError
from hookfold.host.command_hooks.conditions import Met, ToolUse
from hookfold.host.config.commands import read_settings
from hookfold.host.config.config import SettingsFile


def settings(lab, name="settings.json", **events):
    """Each event maps to a list of shell commands or whole handlers."""
    hooks = {
        event: [
            {
                "hooks": [
                    {"type": "command", **({"command": hook} if isinstance(hook, str) else hook)} for hook in listed
                ]
            }
        ]
        for event, listed in events.items()
    }
    return lab.write(name, json.dumps({"model": "ignored", "hooks": hooks}))


def says(**specific):
    return f"echo '{json.dumps({'hookSpecificOutput': {'hookEventName': 'PreToolUse', **specific}})}'"


async def call_with(lab, *pre, e=LS, ask=None, check=None, **events):
    async with lab.open(settings=[settings(lab, PreToolUse=pre, **events)]) as host:
        return (await host.call_tool(e, run=lab.core, ask=ask, check=check, session="s")).result


@on_both_loops
async def test_a_hook_gets_the_call_on_stdin_and_the_project_in_its_environment(lab):
    exec_form = {"command": "cp", "args": ["/dev/stdin", "${CLAUDE_PROJECT_DIR}/a $b"]}
    e = {**LS, "tool_use_id": "t1", "shadowed": {"tool": "inner", "command": "hidden"}}
    await call_with(lab, "echo $CLAUDE_PROJECT_DIR > dir", exec_form, e=e, PostToolUse=["cat > post"])
    assert (lab.project / "dir").read_text() == f"{lab.project}\n"
    assert json.loads((lab.project / "a $b").read_text()) == {
        "session_id": "s",
        "cwd": str(lab.project),
        "transcript_path": "",
        "permission_mode": "default",
        "hook_event_name": "PreToolUse",
        "tool_name": "Bash",
        "tool_input": {"command": "ls", "tool": "inner"},
        "tool_use_id": "t1",
    }
    assert json.loads((lab.project / "post").read_text())["tool_response"] == "ran ls"
    assert len(lab.records("settle", tool_use_id="t1")) == 3


@pytest.mark.parametrize(
    ("hooks", "result", "ran"),
    [
        (["echo no >&2; exit 2"], {"deny": "no"}, []),
        (["""echo '{"decision": "block", "reason": "old style"}'"""], {"deny": "old style"}, []),
        (["""echo '{"continue": false, "stopReason": "halt"}'"""], {"deny": "halt", "stop": "halt"}, []),
        (
            [
                says(permissionDecision=word, permissionDecisionReason=word, additionalContext=word)
                for word in ("allow", "deny", "ask")
            ],
            {"deny": "deny", "context": ["allow", "deny", "ask"]},
            [],
        ),
        (
            [says(permissionDecision="allow"), says(permissionDecision="ask", permissionDecisionReason="sure?")],
            {"deny": "the call needs approval, and nobody can be asked: sure?"},
            [],
        ),
        (
            ["sleep 0.1; " + says(updatedInput={"command": "a"}), says(updatedInput={"command": "b"})],
            {"result": "ran b"},
            ["b"],
        ),
        (["exit 1", "no-such-program", "echo chatter", "echo '{broken'"], {"result": "ran ls"}, ["ls"]),
        ([{"command": "sleep 600", "timeout": 0.1}], {"result": "ran ls"}, ["ls"]),
        ([{"command": "sleep 600; exit 2", "async": True}], {"result": "ran ls"}, ["ls"]),
    ],
)
async def test_what_the_hooks_decide(lab, hooks, result, ran):
    assert (await call_with(lab, *hooks), lab.ran) == (result, ran)
    assert len(lab.records("settle")) == len(hooks)
    assert len(lab.records("warning")) == (ran == ["b"])


@pytest.mark.parametrize("hook", ["exit 1", {"command": "sleep 600", "timeout": 0.1}, says(permissionDecision="Deny")])
async def test_a_failure_is_flagged_when_open_and_refuses_when_closed(lab, hook):
    await call_with(lab, hook)
    assert lab.records("settle")[0]["failed_open"]
    async with lab.open(lab.write("c.toml", "[classic]\nsettings = ['settings.json']\nfail = 'closed'")) as host:
        assert "failed closed" in (await host.call_tool(LS, run=lab.core)).result["deny"]
    assert lab.ran == ["ls"]


@pytest.mark.parametrize(
    ("verdict", "ran"), [({"decision": "ask"}, 1), ({"decision": "ask", "rule": "r"}, 0), ({"decision": "deny"}, 0)]
)
async def test_allow_skips_the_prompt_but_no_rule(lab, verdict, ran):
    await call_with(lab, says(permissionDecision="allow"), check=lambda e: verdict)
    assert len(lab.ran) == ran


async def test_post_tool_use_adds_context_and_can_replace_the_output(lab):
    result = await call_with(lab, PostToolUse=["echo lint failed >&2; exit 2", says(updatedToolOutput="masked")])
    assert result == {"result": "masked", "context": ["lint failed"]}


@pytest.mark.parametrize(
    ("matcher", "heard"),
    [
        (None, "all"),
        ("", "all"),
        ("*", "all"),
        ("Edit", ["Edit"]),
        ("Edit|Bash", ["Bash", "Edit"]),
        ("Edit, Bash", ["Bash", "Edit"]),
        ("Edit$", ["Edit", "NotebookEdit"]),
    ],
)
async def test_matchers(lab, matcher, heard):
    tools = ["Bash", "Edit", "NotebookEdit"]
    hooks = {"PreToolUse": [{"matcher": matcher, "hooks": [{"type": "command", "command": "exit 2"}]}]}
    async with lab.open(settings=[lab.write("s.json", json.dumps({"hooks": hooks}))]) as host:
        denied = [tool for tool in tools if "deny" in (await host.call_tool({"tool": tool}, run=lab.core)).result]
    assert denied == (tools if heard == "all" else heard)


async def test_the_other_events_are_dispatched_by_name_with_plugins_around_them(lab):
    file = settings(
        lab,
        UserPromptSubmit=["echo remember this"],
        SessionStart=["echo hello", "echo oops >&2; exit 2"],
        SessionEnd=["touch ended"],
        Stop=["echo keep going >&2; exit 2"],
    )
    plugin = lab.hook("p", f"print(e.hook_event_name)\n{PASS}", on='"classic.*"')
    async with lab.open(settings=[file], user=[plugin]) as host:
        results = [
            (await host.dispatch(f"classic.{name}", {})).result
            for name in ("UserPromptSubmit", "SessionStart", "SessionEnd", "Stop")
        ]
    assert results == [
        {"context": ["remember this"]},
        {"context": ["hello"], "messages": ["oops"]},
        {},
        {"decision": "deny", "reason": "keep going"},
    ]
    assert ((lab.project / "ended").exists(), len(lab.logs())) == (True, 4)


async def test_eight_command_hooks_run_at_once_and_eight_function_hooks_in_turn(lab):
    """Each command ends only when all eight have begun. The benchmark has the times."""
    rendezvous = "mktemp here.XXXXXX >/dev/null; until [ $(ls here.* | wc -l) = 8 ]; do sleep 0.01; done"
    await call_with(lab, *({"command": f"{rendezvous} # {n}", "timeout": 60} for n in range(8)))
    assert lab.settles() == [("settings.json", "passed")] * 8
    await lab.once(
        *(lab.hook(f"f{n}", f"print('in')\nawait api.clock.sleep(5)\nprint('out')\n{PASS}") for n in range(8))
    )
    assert lab.logs() == [f"f{n}: {edge}" for n in range(8) for edge in ("in", "out")]


@on_both_loops
async def test_a_large_payload_reaches_every_hook_even_if_one_never_reads(lab):
    deaf = {"command": "until [ -e b ]; do sleep 0.01; done", "timeout": 60}
    await call_with(lab, deaf, "cat > a", "cat > part; mv part b", e={**LS, "content": "x" * 2**21})
    assert [len(json.loads((lab.project / name).read_text())["tool_input"]["content"]) for name in "ab"] == [2**21] * 2
    assert not lab.records("failure")


async def test_a_hook_that_is_cut_short_leaves_nothing_behind(lab):
    pid = lab.project / "pid"
    async with (
        lab.open(settings=[settings(lab, PreToolUse=["sleep 600 & echo $! > pid; wait"])]) as host,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(lambda: host.call_tool(LS, run=lab.core))
        await until(lambda: pid.exists() and pid.read_text())
        tasks.cancel_scope.cancel()
    await until(lambda: is_gone(int(pid.read_text())))


async def test_a_background_job_may_go_on_writing_after_the_host_has_closed(lab):
    job = "(until [ -e go ]; do sleep 0.01; done; echo late >&2; touch done) >/dev/null &"
    assert await call_with(lab, job) == {"result": "ran ls"}
    (lab.project / "go").touch()
    await until((lab.project / "done").exists)


@pytest.mark.parametrize(("first", "fields"), [("", {"async": True}), ("""echo '{"async": true}'; """, {})])
async def test_an_async_hooks_context_reaches_its_own_session_later_and_once(lab, first, fields):
    hook = {"command": f"{first}until [ -e go ]; do sleep 0.01; done; {says(additionalContext='late')}", **fields}
    async with lab.open(settings=[settings(lab, Stop=[hook])]) as host:
        assert (await host.dispatch("classic.Stop", {}, session="a")).result == {}
        (lab.project / "go").touch()
        await until(lambda: lab.records("settle"))
        results = [(await host.call_tool(LS, run=lab.core, session=session)).result for session in "baa"]
    assert [result.get("context") for result in results] == [None, ["late"], None]


async def test_a_plugins_hooks_find_its_folders_and_each_plugin_has_its_own_run(lab):
    hook = 'echo "${CLAUDE_PLUGIN_ROOT}" >> roots; test -d "$CLAUDE_PLUGIN_DATA"'
    files = [settings(lab, f"{name}/hooks/hooks.json", PreToolUse=[hook]) for name in ("a", "it's b")]
    async with lab.open(settings=files) as host:
        await host.call_tool(LS, run=lab.core)
    assert sorted((lab.project / "roots").read_text().splitlines()) == [str(file.parents[1]) for file in files]
    assert lab.settles() == [("hooks.json", "passed")] * 2


@pytest.mark.parametrize("fields", [{"type": "prompt", "prompt": "?"}, {"command": "true", "timeout": 0}])
async def test_a_guard_that_blocks_on_failure_refuses_if_it_cannot_run(lab, fields):
    assert "cannot be run" in (await call_with(lab, {**fields, "onFailure": "block"}))["deny"]


async def test_output_too_long_to_read_refuses(lab, monkeypatch):
    monkeypatch.setattr("hookfold.host.command_hooks.process.MAX_OUTPUT_BYTES", 1000)
    assert "its output is over" in (await call_with(lab, "yes"))["deny"]


async def test_an_elicitation_can_be_declined(lab):
    async with lab.open(settings=[settings(lab, Elicitation=[says(action="decline")])]) as host:
        assert (await host.dispatch("classic.Elicitation", {})).result == {"decision": "deny"}


def test_a_users_settings_do_not_reach_a_managed_hook(lab):
    def read(policy, *users):
        hooks = {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}
        files = [
            SettingsFile(lab.write(f"{n}.json", json.dumps({"hooks": hooks, **keys})), n == 0, None)
            for n, keys in enumerate([policy, *users])
        ]
        return [command.env for command in read_settings(files).by_event.get("Stop", ())]

    assert read({"env": {"A": "1"}}, {"env": {"A": "2", "B": "2"}}) == [{"A": "1"}, {"A": "1", "B": "2"}]
    counts = [len(read({}, {}, {"disableAllHooks": True})), len(read({"disableAllHooks": True}, {}))]
    assert counts == [1, 0]


def test_settings_limit_addresses_and_variables(lab):
    handlers = [{"type": "http", "url": f"http://127.0.0.1/{n}", "allowedEnvVars": ["A", "B"]} for n in "ab"]
    limits = {"allowedHttpHookUrls": ["http://127.0.0.1/a*"], "httpHookAllowedEnvVars": ["B", "C"]}
    read = parse(lab.write("s.json", json.dumps({"hooks": {"SessionEnd": [{"hooks": handlers}]}, **limits})))
    [kept], [warning] = read.by_event["SessionEnd"], read.warnings
    assert (kept.url, kept.header_variables, kept.timeout_ms) == ("http://127.0.0.1/a", ("B",), 1500)
    assert "allowedHttpHookUrls" in warning


@pytest.mark.parametrize(
    ("rule", "tool", "arguments", "met"),
    [
        ("Bash(ls *)", "Bash", {"command": "ls -l"}, Met.YES),
        *(
            ("Bash(ls *)", "Bash", {"command": command}, Met.MAYBE)
            for command in ("./ls", "sudo ls", "ls; rm x", "ls $(rm x)", "PATH=. ls", "l?", 5)
        ),
        ("Bash(./deploy.sh *)", "Bash", {"command": "cd a && ./deploy.sh x"}, Met.MAYBE),
        ("Bash(curl * | sh)", "Bash", {"command": "curl x | sh"}, Met.MAYBE),
        ("Bash(a *)|Bash(b *)", "Bash", {"command": "b"}, Met.MAYBE),
        ("Bash", "BashOutput", {}, Met.NO),
        ("Read(./.env)", "Read", {"file_path": "a/../.env"}, Met.YES),
        ("Read(//etc/**)", "Read", {"file_path": "/etc/a/b"}, Met.YES),
        ("Read(*.{pem,key})", "Read", {"file_path": "/a.KEY"}, Met.MAYBE),
        ("WebFetch(domain:a.test)", "WebFetch", {"url": "https://A.test./x"}, Met.YES),
        ("WebFetch(domain:a.test)", "WebFetch", {"url": "https://b.test/a.test"}, Met.NO),
        ("mcp__notes", "mcp__notes__add", {}, Met.YES),
        ("mcp__notes", "mcp__notes2__add", {}, Met.NO),
    ],
)
def test_how_surely_a_call_meets_a_rule(rule, tool, arguments, met):
    assert ToolUse(arguments, "/project", "/project").meets(rule, tool) is met


async def test_what_is_not_supported_is_reported_by_name(lab):
    file = settings(
        lab,
        PreToolUse=[
            {"type": "prompt", "prompt": "?"},
            {"command": "true", "colour": "red"},
        ],
        PreToolUs=["true"],
    )
    async with lab.open(settings=[file]) as host:
        assert "deny" in (await host.call_tool(LS, run=lab.core, check=lambda e: {"decision": "ask"})).result
    warnings = "\n".join(record["msg"] for record in lab.records("warning"))
    assert all(
        part in warnings for part in ("the type `prompt`", "`colour` is not supported", "did you mean 'PreToolUse'")
    )


def parse(path):
    return read_settings([SettingsFile(path, False, None)])


def test_an_event_given_twice_is_refused_rather_than_half_lost(lab):
    with pytest.raises(ConfigError, match="'Stop' is given twice"):
        parse(lab.write("s.json", '{"hooks": {"Stop": [], "Stop": []}}'))


@needs_shared_data
def test_published_settings_files_are_accepted_or_refused_by_file_and_key():
    folder = SHARED / "data/settings"
    assert parse(folder / "valid/managed-settings.json")[:2] == ({}, [])
    complete = parse(folder / "valid/hooks-complete.json")
    assert len(complete.by_event) > 20
    assert not any("no such event" in warning for warning in complete.warnings)
    keys = {"invalid-hook-type": "type", "invalid-timeout-value": "timeout", "missing-required-hook-fields": "command"}
    for path in (folder / "invalid").iterdir():
        with pytest.raises(ConfigError, match=rf"{path.name}: hooks\.\w+\[0\]\.hooks\[0\]: .*`{keys[path.stem]}`"):
            read_settings([SettingsFile(path, is_managed=True, fail=None)])
        assert any(f"`{keys[path.stem]}`" in warning and "left out" in warning for warning in parse(path).warnings)


@pytest.mark.parametrize(
    ("hook", "result"),
    [
        ({"command": "exit 2", "if": "Bash(rm *)"}, {"result": "ran ls"}),
        ({"command": "exit 2", "if": "Write"}, {"result": "ran ls"}),
        ({"command": "echo no >&2; exit 2", "if": "Bash(ls:*)"}, {"deny": "no"}),
        ({"command": "[[ a == a ]] && echo bash >&2 && exit 2", "shell": "bash"}, {"deny": "bash"}),
        (says(permissionDecision="deny", permissionDecisionReason="why") + "; exit 2", {"deny": "why"}),
    ],
)
async def test_if_and_shell_are_honoured(lab, hook, result):
    assert await call_with(lab, hook) == result


async def test_a_tools_error_reaches_the_failure_hooks_with_what_the_embedder_adds(lab):
    file = settings(lab, PostToolUseFailure=["cat > failed"], PostToolUse=[says(updatedMCPToolOutput="masked")])
    async with lab.open(settings=[file]) as host:
        failed = {"result": "secret", "is_error": True}
        await host.call_tool(LS, run=lambda e: failed, command_input={"permission_mode": "plan"})
    assert (
        json.loads((lab.project / "failed").read_text()).items()
        >= {"error": "masked", "permission_mode": "plan"}.items()
    )


def test_hooks_outside_their_key_and_a_closed_managed_hook_that_cannot_run_are_refused(lab):
    with pytest.raises(ConfigError, match='must be inside "hooks"'):
        parse(lab.write("s.json", '{"PreToolUse": []}'))
    with pytest.raises(ConfigError, match="may not be left out"):
        read_settings([SettingsFile(settings(lab, PreTooluse=["exit 2"]), is_managed=True, fail="closed")])
