"""Calls whose end a CLI does not report, or reports to another service."""

import json

import pytest
from homes import Home


@pytest.fixture
def home(tmp_path):
    made = Home(tmp_path.resolve())
    made.use("undo@builtin", source=None)
    made.hookfold("install", "codex")
    for name in "ab":
        (made.project / name).write_text(name)
    yield made
    made.close()


def send(home, event, name):
    return home.hook("codex", f"{event}-Bash", tool_use_id=name, tool_input={"command": f"make {name}"})


def listed(home):
    calls = map(json.loads, home.hookfold("undo", "--list", "--json").splitlines())
    return [(call["summary"], [file["path"] for file in call["files"]]) for call in calls]


def test_an_interrupted_call_ends_at_the_next_prompt_and_is_no_newer_for_that(home):
    send(home, "PreToolUse", "a")
    (home.project / "a").unlink()
    send(home, "PreToolUse", "b")
    (home.project / "b").unlink()
    send(home, "PostToolUse", "b")
    assert listed(home) == [("make b", ["b"]), ("make a", ["a"])]
    assert "`make a` deleted" in home.hook("codex", "UserPromptSubmit")["systemMessage"]
    (home.project / "essay").write_text("mine")
    home.hook("codex", "Stop")
    assert listed(home) == [("make b", ["b"]), ("make a", ["a"])]


def test_a_call_that_outlives_the_service_is_ended_and_told_of_by_the_next(home):
    send(home, "PreToolUse", "a")
    (home.project / "a").unlink()
    home.kill_service()
    assert "`make a` deleted" in json.dumps([send(home, "PostToolUse", "a"), send(home, "PreToolUse", "b")])
    send(home, "PostToolUse", "b")
    (home.project / "essay").write_text("mine")
    assert listed(home) == [("make a", ["a"])]
