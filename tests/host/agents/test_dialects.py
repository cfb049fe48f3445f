"""Each CLI's translation, on what the real ones sent."""

import json

import pytest
from homes import PAYLOADS

from hookfold.host.agents import patches
from hookfold.host.agents.claude import messages as claude
from hookfold.host.agents.codex import messages as codex
from hookfold.host.agents.dialect import CallOutcome, Unable
from hookfold.host.agents.gemini import messages as gemini

NOTES = "/home/user/project/notes.txt"


def payload(name):
    return json.loads((PAYLOADS / f"{name}.json").read_text())


def from_mod(name, **more):
    given = payload(f"claude/{name}")
    e = {"tool": given["tool_name"], "tool_use_id": given["tool_use_id"], **given["tool_input"]}
    return {
        "kind": "after",
        "session_id": "s",
        "cwd": given["cwd"],
        "call": "c",
        "e": e,
        "shape": given.get("tool_response"),
        **more,
    }


@pytest.mark.parametrize(
    "file", sorted([*PAYLOADS.glob("codex/*"), *PAYLOADS.glob("gemini/*")]), ids=lambda file: file.stem
)
def test_every_payload_is_understood_and_a_result_finds_its_call(file):
    cli, given = {"codex": codex, "gemini": gemini}[file.parent.name], json.loads(file.read_text())
    message = cli.parse(given)
    assert (message.kind != "other", message.session, message.first_cwd) == (
        True,
        given["session_id"],
        "/home/user/project",
    )
    if message.kind == "before":
        after = cli.parse(
            json.loads(file.with_name(file.name.replace("Pre", "Post").replace("InstallRecord", "After")).read_text())
        )
        reply, key = cli.proceed(given, message.calls, None)
        assert key == after.keys[0]
        if given["tool_input"].get("file_path", "/")[0] == "/":
            assert reply == {}
        else:
            assert reply["hookSpecificOutput"]["tool_input"]["file_path"] == NOTES
        assert {call["tool"] for call in message.calls} <= {"Bash", "Read", "Write", "Edit"}


def test_tools_have_claude_codes_names_and_fields():
    assert codex.parse(payload("codex/PreToolUse-apply_patch-update")).calls == [
        {
            "tool": "Edit",
            "tool_use_id": "call_0003",
            "file_path": NOTES,
            "old_string": "one\ntwo\n",
            "new_string": "one\nthree\n",
        },
        {"tool": "Write", "tool_use_id": "call_0003", "file_path": "/home/user/project/other.txt", "content": "new\n"},
    ]
    assert gemini.parse(payload("gemini/BeforeTool-read_file")).calls == [{"tool": "Read", "file_path": NOTES}]
    elsewhere = payload("gemini/BeforeTool-run_shell_command") | {"tool_input": {"command": "ls", "dir_path": "/opt"}}
    assert gemini.parse(elsewhere).cwd == "/opt"
    for name in ("read_file", "run_shell_command"):
        assert [gemini.parse(payload(f"gemini/AfterTool-{name}{end}")).is_error for end in ("", "-failed")] == [
            False,
            True,
        ]


def test_a_patch_names_every_file_however_it_is_written():
    patch = "*** Begin Patch\r\n\t*** Delete File: ../a \r\n*** Update File: b\r\n*** Move to: /c\r\n@@\r\n-x\r\n+y\r\n*** End Patch"
    calls = patches.calls_in(patch, "/p/q")
    assert [(tool, fields["file_path"]) for tool, fields in calls] == [
        ("Write", "/p/a"),
        ("Edit", "/p/q/b"),
        ("Write", "/c"),
    ]
    assert calls[0][1]["delete"] and "y" in calls[1][1]["new_string"] and "y" in calls[2][1]["content"]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("codex/PreToolUse-Bash", {"timeout": 5}),
        ("codex/PreToolUse-apply_patch", {"mode": 1}),
        ("codex/PreToolUse-apply_patch", {"file_path": "/a\n*** Delete File: b"}),
        ("gemini/BeforeTool-run_shell_command", {"dir_path": "/"}),
        ("gemini/BeforeTool-write_file", {"file_path": "/p/%73ettings.json"}),
    ],
)
def test_a_rewrite_that_a_cli_cannot_apply_is_not_dropped(name, change):
    cli, given = codex if "codex" in name else gemini, payload(name)
    with pytest.raises(Unable):
        cli.proceed(given, [call | change for call in cli.parse(given).calls], None)


def test_a_changed_result_is_put_back_in_the_tools_own_shape():
    def put_back(name, text, is_error=False):
        return claude.conclude(from_mod(name), CallOutcome(text, is_error, [], None))

    assert put_back("PostToolUse-Bash", "x")["result"] == {"stdout": "x", "stderr": "", "interrupted": False}
    file = {"filePath": NOTES, "content": "one\n2\ttwo", "numLines": 2, "startLine": 7, "totalLines": 3}
    assert put_back("PostToolUse-Read", "7\tone\n8\t2\ttwo")["result"] == {"type": "text", "file": file}
    assert put_back("PostToolUse-Edit", "x")["refuse"].endswith("not an error:\nx")
    assert put_back("PostToolUseFailure-Bash", "x", is_error=True) == {"refuse": "x"}
    assert codex.conclude(payload("codex/PostToolUse-Bash"), CallOutcome("", False, [], None))["reason"]
    long = gemini.conclude(payload("gemini/AfterTool-read_file"), CallOutcome("a" * 99_000 + "z", False, [], None))[
        "reason"
    ]
    assert len(long) < 41_000 and long.endswith("z") and "59,001 characters are left out" in long
