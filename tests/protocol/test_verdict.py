"""An event's traits, and not its name, say what a failure means."""

import json

import pytest
from support import LS, PASS, QUICK_HEARTBEAT, WEDGE, hookfold

from hookfold.host import Event

LATE = "await next(e)\n%s"


@pytest.mark.parametrize("failure", ["1 / 0", WEDGE])
@pytest.mark.parametrize(("event", "ran"), [("classic.PreToolUse", []), ("tool.check", []), ("tool.call", ["ls"])])
async def test_a_refusal_says_that_the_action_ran_only_if_it_did(lab, event, ran, failure):
    plugin = lab.hook("p", LATE % failure, on=f'"{event}", fail="closed"')
    async with lab.open(user=[plugin], run=lab.core, limits=QUICK_HEARTBEAT) as host:
        reason = (await host.call_tool(LS)).result["deny"]
    assert (lab.ran, reason.count("already run")) == (ran, len(ran))


async def test_a_judge_that_fails_late_does_not_say_that_anything_ran(lab):
    judge = lab.hook("judge", LATE % "1 / 0", on='"plugin.register", fail="closed"')
    async with lab.open(user=[judge, lab.hook("p")]) as host:
        assert host.plugins[1].error.endswith("division by zero at hooks.py:5")


async def test_a_denial_after_next_is_not_warned_of_where_core_only_decides(lab):
    plugin = lab.hook("p", LATE % "return {'decision': 'deny', 'reason': 'no'}", on='"classic.PreToolUse"')
    async with lab.open(user=[plugin], run=lab.core) as host:
        assert (await host.call_tool(LS)).result == {"deny": "no"}
    assert (lab.ran, lab.records("warning")) == ([], [])


@pytest.mark.parametrize("name", ["classic.Deploy", "session.started", "tool.registered"])
async def test_a_declared_event_has_no_traits_whatever_its_name(lab, name):
    async with lab.open(user=[lab.hook("p", PASS, on=f'"{name}"')], events=[Event(name)]) as host:
        assert (await host.dispatch(name, {"to": "test"}, core=lambda e: e)).result == {"to": "test"}


@pytest.mark.parametrize("has_field", [True, False], ids=["now", "as 0.1.0 wrote it"])
async def test_check_knows_a_command_hooks_record(lab, has_field):
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": "exit 1"}]}]}
    async with lab.open(settings=[lab.write("s.json", json.dumps({"hooks": hooks}))], run=lab.core) as host:
        await host.call_tool(LS)
    old, new = ("command hook s.json", "reworded") if has_field else ('"command":true,', "")
    assert old in lab.census.read_text()
    lab.census.write_text(lab.census.read_text().replace(old, new))
    done = hookfold("census", "check", lab.census, "--expect", "s.json:classic.PreToolUse")
    assert (done.returncode, "gave no verdict" in done.stdout) == (1, True)
