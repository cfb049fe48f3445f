"""hookfold gives the answers that tests/agents/test_command_hooks.py finds Claude Code to give."""

import json
import threading

import anyio
import hook_server
import pytest
from command_hook_cases import ASKING, BATCHES, CASES, Batch
from support import ROOT

from hookfold.host import tool_event


@pytest.fixture
def port():
    with hook_server.server() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server.server_port
        server.shutdown()


async def turn(host, batch, verdict):
    """What the model is told."""

    async def run(e):
        command = e.get("command", "") if e.get("command", "").startswith("touch ") else None
        ran = command and await anyio.run_process(command, cwd=batch.project, check=False)
        return {"result": "", "is_error": bool(ran and ran.returncode)}

    told = [(await host.dispatch("classic.SessionStart", {"source": "startup"})).result]
    told.append((await host.dispatch("classic.UserPromptSubmit", {"prompt": "go"})).result)
    if told[-1].get("decision") == "deny":
        return []
    for call in batch.calls:
        told.append((await host.call_tool(tool_event(*call), run=run, check=lambda e: {"decision": verdict})).result)
    return [*told, (await host.dispatch("classic.Stop", {})).result]


@pytest.mark.slow
@pytest.mark.parametrize("name", BATCHES)
async def test_hookfold_gives_the_agreed_answers(lab, name, port):
    # These hooks would each be started for most of the others' calls, which is slow.
    parts = [[case] for case in BATCHES[name]] if name in ("rules", "matchers") else [BATCHES[name]]
    wrong = {}
    for cases in parts:
        batch = Batch(cases, lab.folder, lab.project, port)
        async with lab.open(settings=[lab.write("settings.json", json.dumps(batch.settings))]) as host:
            told = await turn(host, batch, "ask" if name == ASKING else "allow")
        wrong |= batch.disagreements(json.dumps([{**result, "messages": None} for result in told]), is_claude=False)
    assert wrong == {}


def test_every_difference_is_documented_and_none_lets_a_call_through():
    page = (ROOT / "docs/reference/command-hooks.md").read_text()
    for case in filter(lambda case: case.differs, CASES):
        assert f"\n| {case.differs[1]}" in page
        assert "ran" not in case.outcome or "ran" in case.differs[0]
