import json
import os
import runpy
import sys
from collections import Counter
from pathlib import Path

import pytest
from support import EXAMPLES, SHARED, hookfold, needs_shared_data

from hookfold.host.testing import open_kit

CHAIN = ["--prepend", EXAMPLES / "policy", "--plugin", EXAMPLES / "redactor", "--plugin", EXAMPLES / "guard"]
KEY = "AKIAIOSFODNN7EXAMPLE"


def test_the_short_file_shows_a_denial_a_rewrite_and_both_ways_of_failing(lab):
    done = hookfold("run", EXAMPLES / "events.jsonl", *CHAIN, "--json", "--census", lab.census)
    denied, rewritten, opened, closed = map(json.loads, done.stdout.splitlines())
    assert denied["result"] == {"deny": "rm -rf is not allowed"}
    assert rewritten["trace"][-1]["received"]["command"] == "deploy --key [redacted]"
    assert (opened["trace"][0]["outcome"], opened["trace"][-1]["plugin"]) == ("skipped", "engine")
    assert closed["result"]["deny"].startswith("guard failed closed")
    assert KEY not in lab.census.read_text()


@pytest.mark.slow
@needs_shared_data
def test_real_commands_get_the_verdicts_of_the_rule_called_directly(lab):
    objection, events = runpy.run_path(EXAMPLES / "guard/hooks.py")["objection"], lab.folder / "events.jsonl"
    events.write_text("\n".join((SHARED / "data/shell-commands.jsonl").read_text().splitlines()[:1000]))
    done = hookfold("run", events, *CHAIN, "--json", "--census", lab.census)
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    verdicts = Counter()
    for entry in (entry for row in rows for entry in row["trace"] if entry["plugin"] == "guard"):
        try:
            expected = objection(entry["received"]["command"])
        except ValueError as error:
            expected = f"guard failed closed: ValueError: {error}"
        assert entry["returned"].get("deny", "").partition(" at hooks.py")[0] == (expected or "")
        verdicts[entry["outcome"]] += 1
    assert len(rows) == 1000
    assert verdicts.keys() == {"passed", "returned", "caught"}
    started = Counter(entry["plugin"] for row in rows for entry in row["trace"] if entry["tier"] != "core")
    assert Counter(record["plugin"] for record in lab.written() if record["kind"] == "settle") == started
    assert started["guard"] + started["policy"] == 1000


async def test_the_formatter_formats_an_edited_file(lab, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    good, bad = lab.write("project/-good.py", "x=1"), lab.write("project/bad.py", "x=(")
    async with lab.open(user=[EXAMPLES / "formatter"]) as host:
        assert "context" not in (await lab.call(host, tool="Edit", file_path=good.name)).result
        assert "could not format" in (await lab.call(host, tool="Edit", file_path=bad.name)).result["context"][0]
    assert good.read_text() == "x = 1\n"


async def test_the_audit_log_hears_everything_but_itself(lab):
    async with lab.open(user=[EXAMPLES / "audit-log"]) as host:
        await host.call_tool({"tool": "Bash", "command": "ls"}, run=lab.core)
    lines = [json.loads(line) for line in (lab.project / "audit.jsonl").read_text().splitlines()]
    assert [(line["event"], line["tool"]) for line in lines] == [
        ("engine.create", None),
        ("tool.call", "Bash"),
        ("classic.PreToolUse", None),
        ("tool.check", "Bash"),
        ("classic.PostToolUse", None),
    ]


async def test_the_cost_limit_is_per_session(lab):
    asked = []

    async def model(e):
        asked.append(e["model"])
        yield {"kind": "stop", "usage": {"input_tokens": 40, "output_tokens": 20}}

    settings = {"cost-limit": {"options": {"max_tokens": 100}}}
    async with lab.open(user=[EXAMPLES / "cost-limit"], plugin_settings=settings) as host:
        for session in "aaab":
            async with host.stream("turn.step", {"model": session}, core=model, session=session) as stream:
                assert [chunk async for chunk in stream][-1]["kind"] == "stop"
    assert asked == ["a", "a", "b"]


@pytest.mark.parametrize("text", [f"the key {KEY} is here", f"ends with {KEY}"])
async def test_the_stream_redactor_catches_a_secret_wherever_it_is_split(lab, text):
    async def model(e):
        for part in (text[: e["index"]], text[e["index"] :]):
            yield {"kind": "text", "text": part}
        yield {"kind": "stop"}
        yield {"kind": "result", "value": {"content": [text]}}

    clean = text.replace(KEY, "[redacted]")
    async with lab.open(user=[EXAMPLES / "stream-redactor"]) as host:
        for cut in range(len(text)):
            async with host.stream("turn.step", {"model": "m", "index": cut}, core=model) as stream:
                chunks = [chunk async for chunk in stream]
            assert ("".join(chunk["text"] for chunk in chunks[:-1]), stream.result) == (clean, {"content": [clean]})


def test_the_stream_redactor_keeps_text_ahead_of_a_tool_call():
    with open_kit(EXAMPLES / "stream-redactor") as kit:
        streamed = kit.stream("turn.step", {"model": "m"}, ["Let me check", {"kind": "tool", "id": "1", "name": "ls"}])
    assert [chunk["kind"] for chunk in streamed.chunks] == ["text", "text", "tool"]
