"""The real Claude Code gives the answers in the table, which the ordinary suite holds hookfold to."""

import json
import os
import shlex
import signal
import sys
from pathlib import Path

import hook_server
import pytest
import scripted_cli
from command_hook_cases import ASKING, BATCHES, HTTP, Batch

PREFIX = os.environ["HOOKFOLD_AGENTS"]
#: Free, since each run has a network of its own.
PORT = 8731


def with_no_tool_allowed(folder):
    """A prefix whose `claude` leaves out the arguments that approve the tools."""
    (program := folder / "node_modules/.bin/claude").parent.mkdir(parents=True)
    real = Path(PREFIX, "node_modules/.bin/claude").resolve()
    program.write_text(f"#!/bin/sh\nexec {shlex.quote(str(real))} -p --permission-mode default -- go\n")
    program.chmod(0o755)
    return folder


@pytest.mark.parametrize("name", BATCHES)
def test_claude_code_gives_the_agreed_answers(tmp_path, name):
    folder = tmp_path.resolve()
    home, project, pid = folder / "home", folder / "project", folder / "pid"
    batch = Batch(BATCHES[name], folder, project, PORT)
    if name == HTTP:  # only a hook can start a server within that network
        serve = shlex.join(["timeout", "120", sys.executable, hook_server.__file__, str(PORT), str(pid)])
        start = f"{serve} >/dev/null 2>&1 & until [ -s {shlex.quote(str(pid))} ]; do sleep 0.02; done"
        batch.settings["hooks"]["SessionStart"] = [{"hooks": [{"type": "command", "command": start}]}]
    (home / ".claude").mkdir(parents=True)
    (home / ".claude/settings.json").write_text(json.dumps(batch.settings))
    prefix = with_no_tool_allowed(folder / "prefix") if name == ASKING else PREFIX
    steps = [scripted_cli.Raw(*call) for call in batch.calls]
    try:
        outcome = scripted_cli.run("claude", prefix=prefix, home=home, project=project, steps=steps)
    finally:
        if pid.exists():
            os.kill(int(pid.read_text()), signal.SIGKILL)
    assert outcome.exit_code != scripted_cli.TIMED_OUT
    assert len(outcome.tool_results) == (0 if name in ("halt", "dropped") else len(steps))
    assert batch.disagreements(json.dumps(outcome.requests[-1:]), is_claude=True) == {}
