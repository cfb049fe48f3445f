"""`census calls` and `census sessions`, against marker files."""

import json
import os
import re
import subprocess
import time
from datetime import UTC, datetime, timedelta

import anyio
import pytest
from census_cli import census
from homes import SECRET, Home
from support import HOOKFOLD, ROOT, until, wait_until

from hookfold.host.census import calls as calls_module

GUARD = """
if "STOP" in e.command:
    return {"deny": "not " + e.command}
if "ALONE" in e.command:
    return {"result": "made up"}
return await next(e | {"command": e.command.replace("OLD", "new")})
"""
ASKER = "return {'decision': 'ask', 'reason': 'sure?'} if 'ASK' in e.input.command else await next(e)"


def listed(*arguments, command="calls"):
    return [json.loads(line) for line in census(command, "--json", *arguments).stdout.splitlines()]


def summaries(*arguments):
    return [call["summary"] for call in listed(*arguments)]


def opened(lab, *more, **arguments):
    plugins = [*more, lab.hook("guard", GUARD), lab.hook("asker", ASKER, on='"tool.check"')]
    return lab.open(lab.write("c.toml", "[census]\nsummaries = true"), user=plugins, run=lab.core, **arguments)


def bash(command):
    return {"tool": "Bash", "command": command}


async def test_each_ending_has_its_verdict_and_only_a_call_that_ran_says_so(lab):
    async with opened(lab) as host:
        for command in ("ls", "STOP", "ALONE", "OLD", "ASK nobody"):
            await host.call_tool(bash(command), session="one", origin="mine")
        await host.call_tool(bash("ASK no"), ask=lambda e, reason: False)
        await host.call_tool(bash("ASK yes"), ask=lambda e, reason: True)
        await host.call_tool(bash("own rules"), check=lambda e: {"decision": "deny"})
    found = listed(lab.census)
    assert [(call["summary"], call["verdict"], call["by"]) for call in found] == [
        ("ls", "ran", None),
        ("STOP", "refused", "guard"),
        ("ALONE", "refused", "guard"),
        ("new", "ran", None),
        ("ASK nobody", "refused", "asker"),
        ("ASK no", "declined", None),
        ("ASK yes", "ran", None),
        ("own rules", "declined", None),
    ]
    assert [record["summary"] for record in lab.records("dispatch", event="tool.call", core_ran=True)] == lab.ran
    assert found[1] | {"time": None} == {
        "time": None,
        "session": "one",
        "cli": "mine",
        "project": str(lab.project),
        "tool": "Bash",
        "summary": "STOP",
        "verdict": "refused",
        "by": "guard",
        "reason": "not STOP",
    }
    lines = census("calls", lab.census).stdout.splitlines()
    assert lines[3].endswith("ran Bash  new [rewritten by guard from: OLD]") and "[asked by asker]" in lines[6]
    assert summaries(lab.census, "--refused", "--plugin", "guard", "--session", "on") == ["STOP", "ALONE"]
    assert summaries(lab.census, "-n", 1, "--since", "today", "--project", "project") == ["own rules"]
    assert summaries(lab.census, "--until", "yesterday") == summaries(lab.census, "--project", "/nowhere") == []
    sessions = listed(lab.census, command="sessions")
    assert [(one["session"], one["calls"], one["refused"]) for one in sessions] == [("one", 5, 3), (None, 3, 0)]


async def test_an_embedder_keeps_no_summary_unless_it_asks(lab):
    await lab.once(lab.hook("p"))
    assert summaries(lab.census) == [None]


async def test_a_shadows_false_alarm_is_shown_with_its_command(lab):
    shadow = lab.hook("trial", ASKER.replace("ASK", "odd"), on='"tool.check"')
    async with opened(lab, shadow, plugin_settings={"trial": {"mode": "shadow"}}) as host:
        for command in ("ls", "echo odd"):
            await host.call_tool(bash(command))
    assert "ran Bash  echo odd [trial would refuse: it asks: sure?]\n" in census("calls", lab.census, "--would").stdout
    assert summaries(lab.census, "--would") == ["echo odd"] and summaries(lab.census, "--would", "--plugin", "x") == []
    assert "`echo odd` in shadow would refuse" in census("tail", lab.census, "--would").stdout


async def test_a_slow_call_keeps_its_place_and_one_that_never_ended_is_unknown(lab, monkeypatch):
    async with opened(lab) as host, anyio.create_task_group() as tasks:
        done = anyio.Event()

        async def slow(e):
            await done.wait()
            return {"result": ""}

        tasks.start_soon(lambda: host.call_tool(bash("slow"), run=slow))
        await until(lambda: lab.records("waiting", core_ran=True))
        for number in range(5):
            await host.call_tool(bash(f"quick {number}"))
        await until(lambda: "quick 4" in lab.census.read_text())
        assert [call["verdict"] for call in listed(lab.census)] == ["unknown", *["ran"] * 5]
        assert summaries(lab.census, "--unfinished") == ["slow"]
        with monkeypatch.context() as patch:
            patch.setattr(calls_module, "_MAX_HELD", 2)
            assert summaries(lab.census)[:2] == ["slow", "quick 0"]
        done.set()
    assert [(call["summary"], call["verdict"]) for call in listed(lab.census)][:2] == [
        ("slow", "ran"),
        ("quick 0", "ran"),
    ]


async def test_no_record_and_no_log_holds_a_secret_or_the_half_of_one(lab, caplog):
    noisy = lab.hook("noisy", "print(e.command)\nraise ValueError(e.command)", top=f"TOKEN = '{SECRET}'")
    hook = {"type": "command", "command": f"echo {SECRET} postgres://admin:hunter2Xq93kfLp0aZ@db.example >&2; exit 1"}
    settings = lab.write("settings.json", json.dumps({"hooks": {"PreToolUse": [{"hooks": [hook]}]}}))
    literal = lab.hook("literal", f"int('{SECRET}')")
    async with opened(lab, noisy, literal, settings=[settings]) as host:
        for command in (f"deploy {SECRET}", f"STOP {SECRET}", *(f"STOP {'x' * size} {SECRET}" for size in (180, 280))):
            await host.call_tool(bash(command))
        await host.call_tool({"tool": "mcp__db__login", "password": "hunter2-Xk9#qq", "command": ""})
    assert {"log", "failure"} <= {record["kind"] for record in lab.written()} and lab.written() == lab.live
    for text in (lab.census.read_text(), caplog.text):
        assert "[masked: github-token]" in text and "ghp_" not in text and "hunter2" not in text
    assert max(len(summary) for summary in summaries(lab.census)) == 200
    assert census("check", "--strict", lab.census).returncode == 0


async def test_at_a_terminal_lines_fit_and_commands_stay_text(lab):
    async with opened(lab) as host:
        await host.call_tool(bash("STOP \x1b[2J\n[bold]\u202e " + "\u4e2d word " * 30), session="0123456789abcdef" * 3)
    for command in ("calls", "sessions"):
        ours, theirs = os.openpty()
        environment = os.environ | {"COLUMNS": "80", "TERM": "xterm", "NO_COLOR": ""}
        subprocess.run([*HOOKFOLD, "census", command, lab.census], stdout=theirs, env=environment, check=True)
        shown = os.read(ours, 1 << 16).decode()
        os.close(ours), os.close(theirs)
        bare = re.sub(r"\x1b\[\d+m", "", shown)
        assert "\x1b[31m" in shown and "\x1b" not in bare and "\u202e" not in bare
        assert max(len(line) + line.count("\u4e2d") for line in bare.splitlines()) <= 80, bare


async def test_following_prints_each_call_as_it_ends(lab):
    output = lab.folder / "followed"
    async with opened(lab) as host:
        await host.call_tool(bash("before"))
        with (
            output.open("w") as file,
            subprocess.Popen([*HOOKFOLD, "census", "calls", "-f", lab.census], stdout=file) as reader,
        ):
            try:
                await until(lambda: "before" in output.read_text())
                await host.call_tool(bash("after"))
                await until(lambda: "after" in output.read_text())
            finally:
                reader.kill()
    assert len(output.read_text().splitlines()) == 2


def test_days_are_local(lab, monkeypatch):
    monkeypatch.setenv("TZ", "XXX-13")
    time.tzset()
    try:
        midnight = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0).astimezone(UTC)
        head = {"v": 1, "run": "r", "kind": "dispatch", "msg": "", "event": "tool.call", "core_ran": True}
        times = {"yesterday": midnight - timedelta(hours=23), "today": midnight + timedelta(seconds=1)}
        lines = [head | {"seq": at, "time": f"{times[name]}", "session": name} for at, name in enumerate(times, 1)]
        lab.write("census.jsonl", "".join(f"{json.dumps(line)}\n" for line in lines))
        [session] = listed(lab.census, "--since", "yesterday", "--until", "today", command="sessions")
        assert session["session"] == "yesterday"
        assert "T00:00:01+13:00 - today ran" in census("calls", lab.census, "--since", "today").stdout
    finally:
        monkeypatch.undo()
        time.tzset()


@pytest.mark.parametrize("file", ["census-0.1.jsonl", "home-0.2.0/home/dot-local/state/hookfold/census.jsonl"])
async def test_a_census_of_an_earlier_release_opens_whole_and_a_new_run_may_follow_it(lab, file):
    lab.census.write_bytes((ROOT / "tests/data" / file).read_bytes())
    old = [record for record in lab.written() if (record["kind"], record.get("event")) == ("dispatch", "tool.call")]
    assert old and [call["verdict"] for call in listed(lab.census)] == [
        "ran" if record["core_ran"] else "refused" for record in old
    ]
    assert sum(session["calls"] for session in listed(lab.census, command="sessions")) == len(old)
    await lab.once(lab.hook("p"))
    for command in ("calls", "sessions", "tail", "stats", "check"):
        done = census(command, lab.census)
        assert (done.returncode, done.stderr) == (0, "")
    assert "missing" not in census("check", "--strict", lab.census).stdout


@pytest.fixture
def home(tmp_path):
    made = Home(tmp_path.resolve())
    made.use(source=None)
    made.hookfold("install", "codex")
    yield made
    made.close()


def behind_a_cli(home):
    home.kill_service(15)
    calls = map(json.loads, home.hookfold("census", "calls", "--json").splitlines())
    return [(call["summary"], call["verdict"], call["reason"]) for call in calls]


def test_behind_a_cli_every_call_is_recorded_and_none_has_run_until_the_cli_says_so(home):
    for name, events in (("ended", ["PreToolUse", "PostToolUse"]), ("lost", ["PreToolUse"])):
        for event in events:
            home.hook("codex", f"{event}-Bash", tool_use_id=name, tool_input={"command": name})
    file = home.path / ".local/state/hookfold/census.jsonl"
    wait_until(lambda: '"kind":"waiting"' in file.read_text())
    assert behind_a_cli(home) == [("ended", "ran", None), ("lost", "unknown", None)]
    assert not any(
        record["core_ran"] for kind in ("waiting", "dispatch") for record in home.census(kind, tool_use_id="lost")
    )


@pytest.mark.parametrize("text", ['[plugins]\nuser = ["missing.py"]', "[plugins"])
def test_a_call_that_hookfold_refuses_for_a_fault_is_recorded_too(home, text):
    home.write(home.config, text)
    assert home.hook("codex", "PreToolUse-Bash")["decision"] == "block"
    [(_, verdict, reason)] = behind_a_cli(home)
    assert verdict == "refused" and ("missing" in reason or "hookfold.toml" in reason)
    home.hookfold("census", "check", "--strict")
