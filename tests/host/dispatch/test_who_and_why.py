"""What a dispatch's record says of who refused or changed it, and what is written while it is in flight."""

import json
import os
import time
import weakref

import pytest
import trio
from support import GUARD, LS, until

from hookfold.host import ConfigError
from hookfold.host.census import in_flight
from hookfold.host.testing import open_kit

CHECKER = """
verdict = await next(e)
return {"decision": e.input.command, "reason": "by the checker"} if e.input.command in ("deny", "ask") else verdict
"""
CLASSIC = """
match e.tool_input.command:
    case "classic": return {"decision": "deny", "reason": "by classic"}
    case "classic rewrite": return {"updated_input": {"command": "ls"}}
return await next(e)
"""


def settings(lab, name):
    rewrite = json.dumps({"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": {"command": "ls"}}})
    script = f"case $(cat) in *'{name} rewrite'*) echo '{rewrite}';; *'\"{name}\"'*) echo by {name} >&2; exit 2;; esac"
    return lab.write(
        f"{name}.json", json.dumps({"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": script}]}]}})
    )


async def test_the_calls_own_record_names_whoever_refused_or_rewrote_it_anywhere_on_the_path(lab):
    managed = lab.write("managed.toml", f'[plugins]\nprepend = []\n[classic]\nsettings = ["{settings(lab, "org")}"]')
    user = [
        lab.hook("outer", "return await next(e | {'command': 'rm'} if e.command == 'worse' else {**e})"),
        lab.hook("guard", GUARD.replace("'rm' in e.command", "e.command == 'rm'")),
        lab.hook("checker", CHECKER, on='"tool.check"'),
        lab.hook("classic", CLASSIC, on='"classic.PreToolUse"'),
    ]
    expected = {
        "ls": {},
        "rm": {"refused_by": "guard", "refusal": "guarded"},
        "worse": {"refused_by": "guard", "refusal": "guarded", "rewritten_by": ["outer"]},
        "deny": {"refused_by": "checker", "refusal": "by the checker"},
        "ask": {
            "refused_by": "engine",
            "refusal": "the user did not approve the call: by the checker",
            "asked_by": "checker",
        },
        "own": {"refused_by": "engine", "refusal": "by the embedder"},
        "classic": {"refused_by": "classic", "refusal": "by classic"},
        "classic rewrite": {"rewritten_by": ["classic"]},
        **{name: {"refused_by": f"{name}.json", "refusal": f"by {name}"} for name in ("org", "mine")},
        **{f"{name} rewrite": {"rewritten_by": [f"{name}.json"]} for name in ("org", "mine")},
    }

    def check(e):
        return (
            {"decision": "deny", "reason": "by the embedder"}
            if e["input"]["command"] == "own"
            else {"decision": "allow"}
        )

    async with lab.open(managed=managed, user=user, settings=[settings(lab, "mine")]) as host:
        for command in expected:
            await host.call_tool(
                LS | {"command": command, "tool_use_id": command}, run=lab.core, check=check, ask=lambda e, why: False
            )
    fields = "refused_by", "refusal", "rewritten_by", "asked_by"
    records = lab.records("dispatch", event="tool.call")
    assert {
        record["tool_use_id"]: {name: record[name] for name in fields if name in record} for record in records
    } == expected


async def test_rewording_a_refusal_is_not_refusing_and_a_changed_result_names_its_author(lab):
    user = [
        lab.hook("polite", "r = await next(e)\nreturn {'deny': 'Sorry: ' + r.deny} if 'deny' in r else r"),
        lab.hook("noter", "r = await next(e)\nreturn r if 'deny' in r else r | {'context': ['noted']}"),
        lab.hook("masker", "r = await next(e)\nreturn r if 'deny' in r else r | {'result': 'masked'}"),
        lab.hook("guard", GUARD),
    ]
    async with lab.open(user=user, run=lab.core) as host:
        await host.call_tool(LS | {"command": "rm"})
        await host.call_tool(LS, check=lambda e: {"decision": "deny", "reason": "no"})
        await host.call_tool(LS)
    told = [(r.get("refused_by"), r.get("result_rewritten_by")) for r in lab.records("dispatch", event="tool.call")]
    assert told == [("guard", None), ("engine", None), (None, ["masker"])]


async def test_a_result_that_is_changed_after_the_tool_names_its_author_too(lab):
    answer = json.dumps({"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": "by a command"}})
    hooks = {"PostToolUse": [{"hooks": [{"type": "command", "command": f"echo '{answer}'"}]}]}
    body = "return {'updated_output': 'by a plugin'} if e.tool_input.command == 'pwd' else await next(e)"
    user = [lab.hook("after", body, on='"classic.PostToolUse"')]
    async with lab.open(user=user, settings=[lab.write("s.json", json.dumps({"hooks": hooks}))], run=lab.core) as host:
        results = [(await host.call_tool(LS | {"command": command})).result["result"] for command in ("ls", "pwd")]
    assert results == ["by a command", "by a plugin"]
    assert [r["result_rewritten_by"] for r in lab.records("dispatch", event="tool.call")] == [["s.json"], ["after"]]


async def test_a_call_is_recorded_if_only_its_check_is_hooked_and_reasons_can_be_left_out(lab):
    config = lab.write("hookfold.toml", '[census]\nreasons = false\nlabels = {team = "a"}')
    async with lab.open(config, user=[lab.hook("checker", CHECKER, on='"tool.check"')]) as host:
        await host.call_tool(LS | {"command": "deny"}, run=lab.core)
    assert [record["refused_by"] for record in lab.records("dispatch", event="tool.call")] == ["checker"]
    assert "by the checker" not in lab.census.read_text()
    first, *_, last = lab.written()
    assert (first["kind"], first["pid"], first["labels"], last["kind"]) == ("open", os.getpid(), {"team": "a"}, "close")
    assert "simulated" not in first and lab.written() == lab.live


async def test_a_guard_that_cannot_even_be_read_leaves_a_hole_in_each_calls_record(lab):
    await lab.once(lab.plugin("guard", "oops("))
    assert [link["plugin"] for link in lab.records("dispatch")[0]["not_run"]] == ["guard"]


async def test_a_slow_dispatch_is_recorded_as_it_waits_and_again_when_core_begins(lab, monkeypatch):
    monkeypatch.setattr(in_flight, "WAITING_SECONDS", 0.01)

    async def ask(e, why):
        return await until(lambda: lab.records("waiting", event="tool.call"))

    async with lab.open(user=[lab.hook("p")]) as host:
        await host.call_tool(LS | {"tool_use_id": "t"}, run=lab.core, check=lambda e: {"decision": "ask"}, ask=ask)
    assert [(record["tool_use_id"], record["core_ran"]) for record in lab.records("waiting")] == [
        ("t", False),
        ("t", True),
    ]


async def test_the_watcher_does_not_keep_a_flight_that_it_has_noted():
    class Flight:
        def __init__(self, seconds_from_now):
            self.began = time.perf_counter() + seconds_from_now

        def note_waiting(self):
            pass

    async with trio.open_nursery() as tasks:
        watcher = in_flight.InFlight(tasks.start_soon)
        watcher.add(Flight(-1))
        noted = weakref.ref(next(iter(watcher.flights)))
        watcher.add(Flight(3600))
        await until(lambda: noted() is None)
        tasks.cancel_scope.cancel()


def test_the_kit_writes_only_the_census_that_it_is_given_and_never_the_managed_one(lab):
    managed = lab.write("managed.toml", '[census]\npath = "real.jsonl"')
    with open_kit(managed=managed) as kit:
        assert kit.census[0]["simulated"]
    with open_kit(managed=managed, census=lab.census):
        pass
    assert [path.name for path in lab.folder.rglob("*.jsonl")] == ["census.jsonl"]
    with (
        pytest.raises(ConfigError, match="managed census"),
        open_kit(managed=managed, census=lab.folder / "real.jsonl"),
    ):
        pass
