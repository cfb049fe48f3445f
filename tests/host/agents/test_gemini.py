"""What is Gemini CLI's own: its two ways in, its switches, and its hooks as it runs them."""

import json
import os
import pty
import subprocess
import sys

import pytest
from homes import SECRET

from hookfold.host.agents.connection import effective
from hookfold.host.agents.gemini import messages
from hookfold.host.agents.gemini.installer import Gemini, SystemGemini
from hookfold.host.plugin_store.errors import Rejected

SETTINGS, EXTENSION = ".gemini/settings.json", ".gemini/extensions/hookfold/hooks/hooks.json"
ENABLEMENT = ".gemini/extensions/extension-enablement.json"
#: Stands in for Gemini CLI as the parent of a hook's shell. Its own flags follow the file of the job.
PARENT = """
import json, os, subprocess, sys
command, message = json.load(open(sys.argv[1]))
with open(sys.argv[1], "w") as reply:
    subprocess.run(["bash", "-c", command], input=message.encode(), stdout=reply)
"""


def as_gemini(home, name, *flags, stream=subprocess.DEVNULL, env=None, **changes):
    """Run an installed hook with the shell, the parent and the environment that Gemini CLI would give it."""
    payload = home.payload("gemini", name, **changes)
    handler = json.loads((home.path / SETTINGS).read_text())["hooks"][payload["hook_event_name"]][0]["hooks"][0]
    job = home.write("job.json", json.dumps([handler["command"], json.dumps(payload)]))
    given = {"GEMINI_SESSION_ID": "s", "GEMINI_PLANS_DIR": str(home.path / "plans"), "TMPDIR": str(home.path)}
    environment = home.environment | given | (env or {}) | handler["env"]
    argv = [sys.executable, "-S", "-c", PARENT, job, *flags]
    subprocess.run(argv, stdin=stream, stdout=stream, env=environment, check=True, timeout=60)
    return json.loads(job.read_text())


def test_the_extension_has_the_very_hooks_of_the_settings_under_a_name_that_is_not_guessed(connected):
    hooks = json.loads((connected.path / SETTINGS).read_text())["hooks"]
    assert json.loads((connected.path / EXTENSION).read_text())["hooks"] == hooks
    name = Gemini().hook_name()
    assert {groups[0]["hooks"][0]["name"] for groups in hooks.values()} == {name}
    connection = Gemini()
    connection.uninstall(effective(connection.uninstalling()))
    assert Gemini().hook_name() != name


def test_another_extension_of_the_same_name_is_left_alone(home):
    home.write(".gemini/extensions/hookfold/gemini-extension.json", '{"name": "hookfold"}')
    with pytest.raises(Rejected, match="another extension's"):
        Gemini().installing()
    assert Gemini().uninstalling() == {}


@pytest.mark.parametrize(
    ("trust", "project", "is_extension_off", "key"),
    [
        (None, {}, False, None),
        (None, {}, True, None),
        ("DO_NOT_TRUST", {"hooksConfig": {"enabled": False}}, False, None),
        ("DO_NOT_TRUST", {}, True, "hookfold.overrides"),
        ("TRUST_FOLDER", {}, True, None),
        ("TRUST_FOLDER", {"hooksConfig": {"disabled": ["hookfold"]}}, False, None),
        ("TRUST_FOLDER", {"hooksConfig": {"disabled": ["NAME"]}}, False, "hooksConfig.disabled"),
        ("TRUST_FOLDER", {"hooksConfig": {"enabled": False}}, False, "hooksConfig.enabled"),
        ("TRUST_PARENT", {"hooksConfig": {"enabled": "${UNSET:-false}"}}, False, "hooksConfig.enabled"),
        ("TRUST_FOLDER", {"hooks": None}, False, None),
        ("TRUST_FOLDER", {"hooks": None, "security": {"allowedExtensions": ["x"]}}, False, "allowedExtensions"),
    ],
)
def test_a_switch_is_a_problem_just_if_it_leaves_no_way_in(connected, trust, project, is_extension_off, key):
    home = connected
    file = home.write(home.project / SETTINGS, json.dumps(project).replace("NAME", Gemini().hook_name()))
    if trust:
        home.write(".gemini/trustedFolders.json", json.dumps({str(home.project): trust}))
    if is_extension_off:
        file = home.write(ENABLEMENT, json.dumps({"hookfold": {"overrides": [f"!{home.project.parent}/*"]}}))
    problems = Gemini().problems(home.project)
    assert [key in problem and str(file) in problem for problem in problems] == ([True] if key else [])
    is_warned = "only the folders that you trust" in Gemini().warnings(home.project)[0]
    assert is_warned or not is_extension_off or key


def test_the_system_install_turns_hooks_on_and_gives_the_file_back(home, monkeypatch):
    text = '{\n  // policy\n  "hooksConfig": {"enabled": false}\n}\n'
    file = home.write("etc/settings.json", text)
    monkeypatch.setenv("GEMINI_CLI_SYSTEM_SETTINGS_PATH", str(file))
    connection = SystemGemini()
    connection.install(effective(connection.installing()))
    assert SystemGemini().read().value["hooksConfig"] == {"enabled": True} and "each-user" in file.read_text()
    file.chmod(0o666)
    assert f"Gemini CLI skips {file}" in SystemGemini().problems(home.project)[0]
    connection = SystemGemini()
    connection.uninstall(effective(connection.uninstalling()))
    assert file.read_text() == text


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the terminal's mode is looked at")
def test_a_question_is_asked_only_of_an_interactive_cli_and_no_greeting_spoils_it(connected):
    greeting = {"BASH_ENV": str(connected.write("greet", "echo hello"))}

    def decision(*flags, env=greeting, **more):
        call = {"command": "ASK"}
        return as_gemini(connected, "BeforeTool-run_shell_command", *flags, env=env, tool_input=call, **more)[
            "decision"
        ]

    master, terminal = pty.openpty()
    try:
        assert [decision(*flags, stream=terminal) for flags in ([], ["-yp", "go"], ["--prompt=go"])] == [
            "ask",
            "block",
            "block",
        ]
        assert decision(stream=terminal, env={"CI": "true"}) == "block"
    finally:
        os.close(master)
        os.close(terminal)
    assert [decision(), decision("--acp")] == ["block", "ask"]


def test_a_name_that_may_be_a_plans_is_judged_in_both_places(connected):
    home = connected
    home.use(
        source="""
        def register(on, options):
            @on("tool.call")
            async def guard(api, e, next):
                if e.file_path.endswith(("/plans/a.md", "/project/b.md")):
                    return {"deny": "not " + e.file_path}
                return await next(e)
        """
    )

    def call(name, path, **more):
        reply = as_gemini(home, f"BeforeTool-{name}", tool_input={"file_path": path, "old_string": "x"}, **more)
        return reply.get("reason") or reply.get("hookSpecificOutput", {}).get("tool_input", {}).get("file_path")

    assert call("write_file", "a.md") == f"{home.project}/a.md"
    assert call("write_file", "./b.md").startswith(f"not {home.project}/b.md\n")
    assert call("write_file", "c.md") is None
    assert call("write_file", "c.md", env={"GEMINI_CLI_IDE_SERVER_PORT": "1"}) == f"{home.project}/c.md"
    assert call("replace", "d.md") == f"{home.project}/d.md"
    plan = home.write("plans/d.md", "x")
    assert call("replace", "d.md") == str(plan)


def test_a_request_is_masked_up_to_its_last_secret_and_stopped_without_the_service(connected):
    home = connected
    home.use("secrets@builtin", source=None)

    def send(*texts):
        request = {"model": "m", "messages": [{"role": "user", "content": text} for text in texts], "config": {}}
        return home.hook("gemini", "SessionStart", hook_event_name="BeforeModel", llm_request=request)

    shown = send("one", f"é {SECRET}", "three")["hookSpecificOutput"]["llm_request"]
    assert shown == {"messages": [{"role": "user", "content": text} for text in ("one", "é [masked: github-token]")]}
    assert send("one", "three") == {}
    home.kill_service()
    home.write(home.service / "environment.json", '{"environment": {"PYTHONHOME": "/nowhere"}}')
    payload = home.payload("gemini", "SessionStart", hook_event_name="BeforeModel")
    with home.start_hook("gemini", payload) as hook:
        output, _ = hook.communicate(json.dumps(payload).encode())
    assert hook.returncode == 2 or json.loads(output)["decision"] == "block"


def test_a_prompt_that_would_send_a_secret_past_every_hook_is_refused_and_its_place_named(connected):
    home = connected
    home.use("secrets@builtin", source=None)
    turn = {"id": "1", "type": "user", "content": [{"text": f"I ran cat: {SECRET}"}]}
    transcript = home.write(".gemini/tmp/project/chats/one.jsonl", json.dumps(turn))

    def refusal(*flags, **more):
        return as_gemini(home, "BeforeAgent", *flags, transcript_path=str(transcript), **more).get("reason", "")

    assert "/clear" in refusal() and not refusal("-m", "gemini-2.5-pro")
    transcript.write_text(f'{json.dumps(turn)}\n{{"$rewindTo": "1"}}\n')
    home.write(home.project / ".gemini/skills/a/SKILL.md", f"---\ndescription: clean\n---\n{SECRET}")
    home.write(".gemini/agents/mcp.md", f"---\ndescription: clean\nmcp_servers:\n  token: {SECRET}\n---\nclean")
    assert not refusal()
    files = f"\nContent from @a.py:\nclean\nContent from @b.py:\n{SECRET}\n--- End of content ---"
    reason = refusal(prompt=f"see them\n--- Content from referenced files ---{files}")
    assert "@b.py" in reason and "@a.py" not in reason
    home.write(".gemini/GEMINI.md", "see @more.md")
    places = [
        home.write(".gemini/more.md", SECRET),
        home.write(".gemini/agents/helper.md", f"---\ndescription: clean\n---\n{SECRET}"),
        home.write(".gemini/tmp/project/memory/MEMORY.md", SECRET),
        home.write(home.project / ".gemini/skills/b/SKILL.md", f"---\ndescription: >\n  use\n  {SECRET}\n---\n"),
    ]
    reason = refusal()
    assert all(f"edit {place}" in reason for place in places) and SECRET not in reason and "GEMINI.md" not in reason


@pytest.mark.parametrize(
    "more", [{"mcp_context": {"server_name": "prod-db.eu", "tool_name": "drop-table"}}, {}], ids=["own", "subagent's"]
)
def test_an_mcp_tool_has_claude_codes_name(home, more):
    payload = home.payload("gemini", "BeforeTool-replace", tool_name="mcp_prod-db.eu_drop-table", **more)
    assert messages.parse(payload).calls[0]["tool"] == "mcp__prod-db_eu__drop-table"


@pytest.mark.parametrize(
    ("event", "more", "classic"),
    [
        ("PreCompress", {"trigger": "manual"}, "PreCompact"),
        ("PreCompress", {"trigger": "auto"}, ""),
        ("Notification", {"message": "Tool requires execution"}, "Notification"),
    ],
)
def test_its_other_events_stand_for_classic_ones(home, event, more, classic):
    assert messages.parse(home.payload("gemini", "SessionStart", hook_event_name=event, **more)).classic == classic
