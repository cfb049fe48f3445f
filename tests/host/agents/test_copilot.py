"""The hooks that `install copilot` writes, run as Copilot CLI runs them, on what the real one sent."""

import itertools
import json
import os
import subprocess
import time
from types import SimpleNamespace

import pytest
from homes import SECRET, without_offer

from hookfold.host.agents.caller import Caller
from hookfold.host.agents.copilot import calls, messages, session_file
from hookfold.host.agents.dialect import Unable
from hookfold.host.agents.registry import AGENTS

TIMES = itertools.count()


def run_hook(home, name, edit=str, **changes):
    """Return the exit status, the reply and stderr. `edit` changes each of the hook's arguments."""
    hooks = json.loads((home.path / ".copilot/hooks/hookfold.json").read_text())["hooks"]
    [hook] = hooks[name.partition("-")[0]]
    payload = json.dumps(home.payload("copilot", name, timestamp=next(TIMES), **changes))
    argv = [hook["exec"], *map(edit, hook["args"])]
    done = subprocess.run(argv, input=payload, env=home.environment, capture_output=True, text=True, timeout=60)
    return done.returncode, json.loads(without_offer(done.stdout)), done.stderr


def before(home, command):
    status, reply, _ = run_hook(home, "preToolUse-bash", toolArgs={"command": command})
    assert status == 0, "any other status makes Copilot CLI drop the reply"
    return reply


def after(home, command, text):
    result = {"resultType": "success", "textResultForLlm": text}
    return run_hook(home, "postToolUse-bash", toolArgs={"command": command}, toolResult=result)[1]


def test_a_refusal_a_rewrite_a_mask_and_a_dropped_prompt(connected):
    home = connected
    home.use("secrets@builtin")
    status, reply, notices = run_hook(home, "userPromptSubmitted", prompt="DROP")
    assert (status, reply) == (2, {"decision": "block", "reason": "that prompt is not allowed"})
    assert "in force" in notices
    assert before(home, "STOP") == {
        "permissionDecision": "deny",
        "permissionDecisionReason": "that command is not allowed",
    }
    assert before(home, "echo OLD") == {"modifiedArgs": {"command": "echo new"}}
    assert after(home, "echo new", SECRET)["modifiedResult"]["textResultForLlm"] == "[masked: github-token]"
    assert (before(home, "ls"), after(home, "ls", "fine")) == ({}, {})
    home.kill_service()
    assert "withheld" in json.dumps(after(home, "never began", SECRET))


@pytest.mark.parametrize("gone", ["service/client.pl", "service/client.py", "copilot/hook.py", "bin/python"])
def test_whichever_part_of_hookfold_is_gone_nothing_gets_through(connected, gone):
    def edit(argument):
        return argument.replace(gone, f"gone/{gone}")

    status, reply, _ = run_hook(connected, "preToolUse-bash", edit)
    assert (status, reply["permissionDecision"]) == (0, "deny")
    assert "delete" in reply["permissionDecisionReason"]
    status, reply, _ = run_hook(connected, "postToolUse-bash", edit)
    assert (status, reply["decision"]) == (0, "block")


def parsed(home, name, **changes):
    payload = home.payload("copilot", name, hookfold={"event": name.partition("-")[0], "pid": "1"}, **changes)
    return payload, messages.parse(payload)


@pytest.mark.parametrize(("name", "tool"), [("bash", "Bash"), ("view", "Read"), ("create", "Write"), ("edit", "Edit")])
def test_tools_have_the_common_names_and_a_result_finds_its_call(home, name, tool):
    payload, message = parsed(home, f"preToolUse-{name}")
    assert [call["tool"] for call in message.calls] == [tool]
    assert messages.proceed(payload, message.calls, None) == ({}, parsed(home, f"postToolUse-{name}")[1].keys[0])


def test_a_failure_is_known_for_one(home):
    names = "postToolUse-bash", "postToolUse-bash-failed", "postToolUseFailure-view"
    assert [parsed(home, name)[1].is_error for name in names] == [False, True, True]


def test_a_rewrite_that_needs_approval_is_refused_since_the_original_would_run(home):
    payload, message = parsed(home, "preToolUse-bash")
    assert messages.is_question(messages.proceed(payload, message.calls, "sure?")[0])
    with pytest.raises(Unable):
        messages.proceed(payload, [message.calls[0] | {"command": "other"}], "sure?")


def test_an_mcp_tool_is_judged_under_each_name_that_it_may_have():
    assert calls.mcp_names("prod-db-drop", ["prod", "prod-db", "other"]) == ["mcp__prod__db-drop", "mcp__prod-db__drop"]


def test_a_locale_that_is_not_installed_adds_nothing_to_a_notice(connected):
    connected.environment["LC_ALL"] = "xx_XX.UTF-8"
    assert run_hook(connected, "preToolUse-bash")[2] == ""


@pytest.mark.parametrize("name", [".github/hooks/z.json", ".github/copilot/settings.json"])
def test_doctor_warns_of_another_hook_that_could_rewrite_a_call(connected, name):
    file = connected.write(connected.project / name, '{"hooks": {"preToolUse": []}}')
    warnings = AGENTS["copilot"].connection().warnings(connected.project)
    assert [warning for warning in warnings if "can rewrite" in warning] == [
        f"a hook in {file} can rewrite a call after it is judged"
    ]


@pytest.mark.parametrize("is_first_prompt", [True, False])
def test_a_typed_commands_output_is_found_though_it_is_written_after_the_prompt(home, monkeypatch, is_first_prompt):
    caller = Caller(environment={"COPILOT_HOME": str(home.path)}, has_terminal=True)
    monkeypatch.setattr(messages, "caller_of", lambda pid, session: caller)
    file = home.path / "session-state/late/events.jsonl"
    line = {"type": "tool.execution_complete", "data": {"isUserRequested": True, "result": {"content": SECRET}}}
    now = time.time() + 60

    def write_while_it_waits(seconds):
        os.utime(home.write(file, json.dumps(line) + "\n"), (now + 1, now + 1))

    if not is_first_prompt:
        home.write(file, "")
    monkeypatch.setattr(session_file, "time", SimpleNamespace(monotonic=time.monotonic, sleep=write_while_it_waits))
    _, message = parsed(home, "userPromptSubmitted", sessionId="late", timestamp=now * 1000)
    assert list(message.read_unmaskable().values()) == [SECRET]


def test_a_prompt_is_refused_until_the_session_file_has_its_hooks_start(home, monkeypatch):
    caller = Caller(arguments=("copilot", "--config-dir", str(home.path)), has_terminal=True)
    monkeypatch.setattr(messages, "caller_of", lambda pid, session: caller)
    now_ms = (time.time() + 3600) * 1000  # The file system's clock is behind.
    _, message = parsed(home, "userPromptSubmitted", sessionId="late", timestamp=now_ms)
    with monkeypatch.context() as hasty, pytest.raises(Unable, match="has not written"):
        hasty.setattr(session_file, "_LONGEST_LAG_SECONDS", 0.05)
        message.read_unmaskable()
    start = {"type": "hook.start", "data": {"input": {"timestamp": now_ms}}}
    home.write("session-state/late/events.jsonl", json.dumps(start) + "\n")
    assert message.read_unmaskable() == {}
