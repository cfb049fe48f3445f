"""What the service decides reaches the CLI, the model and the person, or else the call is refused."""

import fcntl
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from homes import SECRET, without_offer
from support import EXAMPLES

from hookfold.host.agents import hook_settings
from hookfold.host.service import client

START_UP_FILES = {
    "greets": "echo 'Now using node 20'",
    "says goodbye": "trap 'echo bye' EXIT",
    "greets once": 'test -e "$HOME/greeted" || { echo hello; : > "$HOME/greeted"; }',
    "greets from a program": 'test -n "$GREETED" || /bin/echo hello; export GREETED=1',
}


def in_bash(home, name, cli="codex", **changes):
    """Return the exit status, stdout and stderr of the installed command, run by bash."""
    (home.path / "greeted").unlink(missing_ok=True)
    payload = home.payload(cli, name, **changes)
    with home.start_hook(cli, payload, "bash") as process:
        output, errors = process.communicate(json.dumps(payload).encode(), timeout=60)
    return process.returncode, output.decode(), without_offer(errors.decode())


def start_with(home, text):
    home.environment["BASH_ENV"] = str(home.write("start-up", text))


def command(text):
    return {"tool_input": {"command": text}}


def test_whatever_the_shell_prints_a_refusal_and_a_mask_hold_and_a_rewrite_is_refused(connected):
    home = connected
    home.use("secrets@builtin")
    for kind, text in START_UP_FILES.items():
        start_with(home, text)
        code, output, errors = in_bash(home, "PreToolUse-Bash", **command("STOP"))
        assert (code, errors) == (2, "that command is not allowed\nThe call was `STOP`.\n"), kind
        assert "that command is not allowed" in output and "systemMessage" not in output
        code, _, errors = in_bash(home, "PreToolUse-Bash", **command("OLD"))
        assert code == 2 and "must run in a rewritten form" in errors and "text of its own" in errors, kind
        assert in_bash(home, "PreToolUse-Bash", **command("ls"))[0] == 0
        code, output, errors = in_bash(home, "PostToolUse-Bash", **command("ls"), tool_response=SECRET)
        assert code == 2 and "[masked: github-token]" in errors and SECRET not in output + errors, kind
    code, _, errors = in_bash(home, "BeforeTool-run_shell_command", "gemini", **command("ASK"))
    assert code == 2 and "are you sure" in errors
    code, output, _ = in_bash(home, "Stop")
    assert code == 0 and output.count("mine refused `STOP`") == len(START_UP_FILES)
    assert home.status()["calls"] == 0


def test_after_a_silent_start_up_file_a_rewrite_holds_and_a_notice_comes_with_the_next_reply(connected):
    home = connected
    start_with(home, "export WHO=$(id -u); echo nobody reads this >/dev/null")
    code, output, errors = in_bash(home, "PreToolUse-Bash", **command("STOP"))
    assert (code, errors) == (2, "that command is not allowed\n") and "systemMessage" not in json.loads(output)
    code, output, _ = in_bash(home, "PreToolUse-Bash", **command("OLD"))
    reply = json.loads(output)
    assert code == 0 and reply["hookSpecificOutput"]["updatedInput"] == {"command": "new"}
    assert "hookfold: mine refused `STOP`: that command is not allowed" in reply["systemMessage"]


def test_the_clients_own_refusal_and_the_command_of_0_2_0_hold_after_a_greeting(connected):
    home = connected
    start_with(home, START_UP_FILES["greets"])
    old = ["bash", "-c", hook_settings.format_1_command("codex", is_gating=True)]
    payload = json.dumps(home.payload("codex", "PreToolUse-Bash", **command("STOP")))
    done = subprocess.run(old, input=payload, env=home.environment, capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.startswith("that command is not allowed")
    assert "Disregard the next line" in done.stderr.splitlines()[-2]
    home.kill_service()
    home.write(home.service / "environment.json", '{"environment": {"PYTHONHOME": "/nowhere"}}')
    code, _, errors = in_bash(home, "PreToolUse-Bash")
    assert code == 2 and "hookfold cannot judge this" in errors
    assert in_bash(home, "Stop")[0] == 0


ODD = """
VALUES = {
    "nan": float("nan"), "inf": [{"a": -float("inf")}], "bytes": b"x", "large": 2**53 + 1, "huge": 2**70,
    "proto": {"__proto__": {}}, "key": {1: 2}, "half": chr(0xD83D), "fine": [1.5, 2**53, None],
}

def register(on, options):
    @on("tool.call")
    async def rewrite(api, e, next):
        if e.command == "nul":
            return await next({**e, "command": "rm -r /" + chr(0) + "tmp/x"})
        deep = []
        for _ in range(200):
            deep = [deep]
        return await next({**e, "command": "true", "odd": VALUES.get(e.command, deep)})

    @on("prompt.context")
    async def context(api, e, next):
        await next(e)
        return {"blocks": [{"name": "a", "text": "changed", "score": float("nan"), "raw": b"x"}]}
"""


def test_a_rewrite_that_a_cli_would_ignore_or_misread_is_refused(connected):
    home = connected
    home.use(source=ODD)
    for name in ("nan", "inf", "bytes", "large", "huge", "proto", "key", "half", "nul", "deep"):
        assert "refuse" in home.mod("before", e={"tool": "Bash", "command": name}), name
    assert home.mod("before", e={"tool": "Bash", "command": "fine"})["run"]["odd"] == [1.5, 2**53, None]
    for cli, name in (("gemini", "BeforeTool-run_shell_command"), ("codex", "PreToolUse-Bash")):
        reply = home.hook(cli, name, **command("nan"))
        assert reply["decision"] == "block" and "its `odd` holds nan" in reply["reason"]
    relay = {"event": "prompt.context", "call": "r", "fields": {"blocks": []}}
    home.mod("relay", **relay)
    block = home.mod("relayed", **relay)["result"]["blocks"][0]
    assert (block["text"], block["score"]) == ("changed", None)


TALKER = f"""
def register(on, options):
    @on("tool.call")
    async def talk(api, e, next):
        if "STOP" in e.command:
            return {{"deny": "not with {SECRET}"}}
        return {{**await next(e), "context": ["use {SECRET}"]}}

    on("session.append", lambda api, e, next: {{"content": "no plugin rewrites what hooks say"}})
"""


def test_the_person_is_told_who_refused_or_masked_what_and_nobody_is_shown_a_secret(connected):
    home = connected
    home.use("secrets@builtin", source=TALKER)
    home.hook("codex", "SessionStart")
    reply = home.hook("codex", "PreToolUse-Bash", **command(f"STOP {SECRET}\n\x1b[2J"))
    masked = "[masked: github-token]"
    assert reply["reason"] == f"not with {masked}"
    assert reply["systemMessage"] == f"hookfold: mine refused `STOP {masked}\\n\\x1b[2J`: not with {masked}"
    assert home.hook("codex", "PreToolUse-Bash", **command("env")) == {}
    reply = home.hook("codex", "PostToolUse-Bash", **command("env"), tool_response=SECRET)
    assert reply["reason"].endswith(f"{masked}\n\nuse {masked}")
    assert reply["systemMessage"] == "hookfold: secrets masked a secret in the result of `env`"
    home.kill_service(signal.SIGTERM)
    home.hookfold("census", "check")


def test_text_is_masked_once_for_each_chain_and_withheld_if_it_cannot_be_judged(connected):
    home = connected
    source = """
    def register(on, options):
        @on("session.append", fail="closed")
        async def judge(api, e, next):
            print("heard")
            return await next(e) if e.content != "poison" else 1 / 0
    """
    home.use("secrets@builtin", source=source)
    for _ in range(2):
        texts = home.mod("text", texts=["plain", f"use {SECRET}", "poison"])["texts"]
        assert texts[:2] == ["plain", "use [masked: github-token]"] and "is withheld" in texts[2]
    home.use(source="def register(on, options): pass")
    assert home.mod("text", texts=[f"use {SECRET}"])["texts"] == [f"use {SECRET}"]
    home.write(home.config, "[plugins")
    assert "is withheld" in home.mod("text", texts=["plain"])["texts"][0]
    assert len(home.census("log")) == 4


@pytest.mark.skipif(not shutil.which("make"), reason="it needs make")
def test_the_example_keeps_the_agent_working_until_the_tests_pass(connected):
    home = connected
    home.use(str(EXAMPLES / "tests-pass"), "secrets@builtin", source=None)
    assert "decision" not in home.hook("codex", "Stop")
    home.write(home.project / "Makefile", f"test:\n\t@echo {SECRET}; test -e mended\n")
    for cli, name in (("codex", "Stop"), ("gemini", "AfterAgent")):
        reply = home.hook(cli, name)
        assert reply["decision"] == "block" and "Mend them.\n[masked: github-token]" in reply["reason"]
    start_with(home, START_UP_FILES["greets"])
    code, _, errors = in_bash(home, "Stop")
    assert code == 2 and errors.startswith("The tests fail.")
    home.write(home.project / "mended", "")
    assert in_bash(home, "Stop")[0] == 0 and "decision" not in home.hook("gemini", "AfterAgent")


def test_command_hooks_hear_every_event_and_no_failure_keeps_the_agent_working(connected):
    home = connected
    log = home.path / "heard"
    scripts = {
        "SessionStart": "echo a note for the start",
        "UserPromptSubmit": "tail -1 ~/heard | grep -q DROP && { echo no prompt >&2; exit 2; }; echo a note",
        "Stop": "tail -1 ~/heard | grep -q '\"stop_hook_active\":false' || exit 0; echo go on >&2; exit 2",
        "SessionEnd": "true",
    }
    hooks = {
        event: [{"hooks": [{"type": "command", "command": f"cat >> ~/heard; {script}"}]}]
        for event, script in scripts.items()
    }
    settings = home.write("settings.json", json.dumps({"hooks": hooks}))
    failing = 'def register(on, options):\n    on("classic.Stop", lambda api, e, next: 1 / 0, fail="closed")\n'
    home.use(source=None, more=f'[classic]\nsettings = ["{settings}"]')
    assert "a note for the start" in home.hook("codex", "SessionStart")["hookSpecificOutput"]["additionalContext"]
    assert home.hook("codex", "UserPromptSubmit", prompt="DROP") == {"decision": "block", "reason": "no prompt"}
    assert home.hook("codex", "UserPromptSubmit")["hookSpecificOutput"]["additionalContext"] == "a note"
    assert [home.hook("codex", "Stop") for _ in range(2)] == [{"decision": "block", "reason": "go on"}, {}]
    home.hook("codex", "SessionEnd")
    heard = [json.loads(line)["hook_event_name"] for line in log.read_text().splitlines()]
    assert heard == ["SessionStart", *["UserPromptSubmit"] * 2, *["Stop"] * 2, "SessionEnd"]
    home.use(source=failing)
    reply = home.hook("codex", "Stop")
    assert "decision" not in reply and "mine failed on classic.Stop" in reply["systemMessage"]
    home.write(home.config, "[plugins")
    assert "decision" not in home.hook("codex", "Stop")


def start_client(home, setting, stdin=subprocess.PIPE):
    """Start the client for a gate, after a statement that changes it."""
    script = (
        f"import sys; sys.path.append({client.__file__.rpartition('/')[0]!r}); import client; {setting}; "
        f"sys.exit(client.main({str(home.service)!r}, 'codex', 'gate'))"
    )
    return subprocess.Popen([sys.executable, "-ISc", script], stdin=stdin, stdout=subprocess.PIPE)


def test_the_clients_deadline_covers_its_stdin_and_the_start_lock(connected):
    home = connected
    with start_client(home, "client._DEADLINE_SECONDS = 0.05") as waiting:
        assert "no answer came" in json.loads(waiting.stdout.read())["reason"]
    address = client.address(str(home.service))
    client.connect_or_start(str(home.service)).close()
    home.kill_service()
    with open(f"{address}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for limit, cause in (("_DEADLINE_SECONDS", "no answer came"), ("_SILENCE_SECONDS", "has held")):
            with start_client(home, f"client.{limit} = 0.05", subprocess.DEVNULL) as waiting:
                assert cause in json.loads(waiting.stdout.read())["reason"]


def test_a_call_under_way_outlasts_its_turn_a_large_write_an_install_and_a_new_hostname(connected):
    home = connected
    assert "decision" not in home.hook("codex", "PreToolUse-Bash", **command("NOTE"))
    pid = home.status()["pid"]
    home.hook("codex", "Stop")
    assert "run" in home.mod("before", e={"tool": "Upload", "content": "x" * 17_000_000})
    home.environment["TZ"] = "UTC"
    home.hookfold("install", "gemini")
    payload = home.payload("codex", "PostToolUse-Bash", **command("NOTE"))
    with start_client(home, "client._socket.gethostname = lambda: 'renamed'") as renamed:
        reply = json.loads(renamed.communicate(json.dumps(payload).encode())[0])
    assert reply["hookSpecificOutput"]["additionalContext"] == "a note for the tool" and home.status()["pid"] == pid
    home.hookfold("service", "stop")
    assert not list(Path(client.address(str(home.service))).parent.glob("*.sock"))


def test_a_lost_calls_result_is_given_masked_if_only_secrets_could_change_it(connected):
    home = connected
    home.use("secrets@builtin", "shell-guard@builtin", source=None)
    assert "decision" not in home.hook("codex", "PostToolUse-Bash", tool_response="plain")
    reply = home.hook("codex", "PostToolUse-Bash", tool_response=f"built {SECRET}")
    assert reply["reason"].endswith("built [masked: github-token]") and "secrets masked" in reply["systemMessage"]
    home.use("secrets@builtin")
    assert "withheld" in home.hook("codex", "PostToolUse-Bash", tool_response="plain")["reason"]


def test_a_call_finds_its_session_by_its_thread_after_the_id_has_changed(connected):
    home = connected
    for session in ("one", "other"):
        assert "in force" in home.hook("gemini", "SessionStart", session_id=session)["systemMessage"]
    assert home.hook("gemini", "BeforeTool-run_shell_command", session_id="other", **command("NOTE")) == {}
    lost = home.hook("gemini", "AfterTool-run_shell_command", session_id="one", **command("NOTE"))
    assert "withheld" in lost["reason"]  # That id began a session of its own.
    found = home.hook("gemini", "AfterTool-run_shell_command", session_id="two", **command("NOTE"))
    assert found["hookSpecificOutput"]["additionalContext"] == "a note for the tool"
