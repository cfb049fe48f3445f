"""The host starts wherever Python does."""

import json
import os
import shlex
import sys

import pytest
from support import EXAMPLES, GUARD, LS, QUICK_HEARTBEAT, WEDGE, hookfold, linux_only

from hookfold.host.base.startup import python_environment

pytestmark = pytest.mark.real_launch


async def judges(lab, *others, **arguments):
    async with lab.open(user=[*others, lab.hook("guard", GUARD)], run=lab.core, **arguments) as host:
        results = [(await host.call_tool({**LS, "command": command})).result for command in ("rm", "ls")]
    return (results, lab.ran) == ([{"deny": "guarded"}, {"result": "ran ls"}], ["ls"])


@pytest.fixture
def deleted_folder(lab, monkeypatch):
    (folder := lab.folder / "deleted").mkdir()
    monkeypatch.chdir(folder)
    folder.rmdir()
    return folder


@pytest.mark.slow
async def test_without_memfd_the_page_still_names_the_culprit(lab, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert await judges(lab, lab.hook("culprit", WEDGE), limits=QUICK_HEARTBEAT)
    assert {record["plugin"] for record in lab.records("wedge")} == {"culprit"}


@pytest.mark.parametrize("is_relative", [False, True])
async def test_a_python_that_needs_its_library_path(lab, monkeypatch, is_relative):
    lab.write("libraries/libpython", "")
    script = f'#!/bin/sh\ntest -e "${{LD_LIBRARY_PATH%%:*}}/libpython" && exec {shlex.quote(sys.executable)} "$@"'
    (launcher := lab.write("python", script)).chmod(0o755)
    monkeypatch.chdir(lab.folder)
    monkeypatch.setenv("LD_LIBRARY_PATH", "libraries" if is_relative else str(lab.folder / "libraries"), prepend=":")
    monkeypatch.setattr(sys, "executable", str(launcher))
    assert await judges(lab)


async def test_a_pythonhome_that_is_meant_for_others_is_not_obeyed(lab, monkeypatch):
    monkeypatch.setenv("PYTHONHOME", str(lab.project))
    assert await judges(lab)


def test_the_loaders_own_variables_stay_as_they_are(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "$ORIGIN/../lib:/opt/lib")
    assert python_environment()["LD_LIBRARY_PATH"] == "$ORIGIN/../lib:/opt/lib"


@linux_only
@pytest.mark.parametrize("cwd", [{}, {"cwd": None}], ids=["cwd given", "cwd left out"])
async def test_a_process_whose_folder_is_deleted(lab, deleted_folder, cwd):
    assert await judges(lab, **cwd)


@linux_only
async def test_grants_and_command_hooks_stay_with_the_deleted_folder(lab, deleted_folder):
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": "echo $CLAUDE_PROJECT_DIR $(ls) >&2; exit 2"}]}]}
    reader = lab.hook("p", f"print(await api.fs.exists('x'))\nreturn await api.fs.read('{lab.census}')", manifest="[permissions]\nread = ['**']")  # fmt: skip
    async with lab.open(user=[reader], cwd=None, settings=[lab.write("s.json", json.dumps({"hooks": hooks}))]) as host:
        assert (await host.call_tool(LS, run=lab.core)).result == {"deny": str(deleted_folder)}
    assert lab.logs() == ["p: False"]
    assert len(lab.records("denied")) == 1


@pytest.mark.slow
@linux_only
def test_the_commands_in_a_deleted_folder(lab, deleted_folder):
    guard = EXAMPLES / "guard"
    for command in (["run", EXAMPLES / "events.jsonl", "--plugin", guard], ["validate", guard], ["audit"]):
        assert (done := hookfold(*command)).returncode == 0, done.stderr
    assert hookfold("mcp-proxy", "--", "cat", input="").returncode == 0
    assert "No such file or directory: 'here'" in hookfold("new", "here").stderr
