"""Random chains of random behaviours, through real workers, against a short model of the link rule."""

import anyio.from_thread
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import under_each_isolation

from hookfold.host import Limits

pytestmark = under_each_isolation

PUPPET = """
async def act(api, e, next, steps, name):
    result = None
    for step in steps:
        if step == "next":
            result = await next(e)
        elif step == "rewrite":
            result = await next({**e, "command": e.command + name})
        elif step == "edit":
            result = {"result": f"{name}({result and result.get('result')})"}
        elif step == "deny":
            result = {"deny": name}
        elif step == "junk":
            result = {"neither": name}
        elif step == "raise":
            raise ValueError(name)
    return result

def register(on, options):
    async def hook(api, e, next):
        return await act(api, e, next, e.script[NAME].hook, NAME)

    async def handler(api, e, next):
        return await act(api, e, next, e.script[NAME].handler, NAME)

    on("tool.call", {"script": {NAME: {"fail": "open"}}}, hook).catch(handler)
    on("tool.call", {"script": {NAME: {"fail": "closed"}}}, hook, fail="closed").catch(handler)
"""
SEATS = {"prepend": "ab", "user": "cde", "append": "f"}
STEPS = st.lists(st.sampled_from(["next", "next", "rewrite", "rewrite", "edit", "deny", "junk", "raise"]), max_size=3)
BEHAVIOUR = st.fixed_dictionaries(
    {"hook": STEPS, "handler": STEPS, "fail": st.sampled_from(["open", "open", "closed"])}
)
RAISED = "core raised"


class Model:
    def __init__(self, script, raising_calls):
        self.script, self.raising_calls, self.calls = script, raising_calls, []

    def fold(self, names, command):
        """The result (or RAISED), and the trace."""
        if not names:
            self.calls.append(command)
            if len(self.calls) in self.raising_calls:
                return RAISED, [("engine", "rejected")]
            return {"result": command}, [("engine", "returned")]
        name, behaviour, last = names[0], self.script[names[0]], None

        def act(steps, replays):
            nonlocal last
            result = None
            for step in steps:
                if step in ("next", "rewrite"):
                    if last is None or not replays:
                        last = self.fold(names[1:], command + name * (step == "rewrite"))
                    if (result := last[0]) is RAISED:
                        return None
                elif step == "raise":
                    return None
                else:
                    edited = {"result": f"{name}({result and result.get('result')})"}
                    result = {"edit": edited, "deny": {"deny": name}, "junk": {"neither": name}}[step]
            return None if result and "neither" in result else result

        def settle(outcome, result):
            return result, [(name, outcome), *(last[1] if last else [])]

        if result := act(behaviour["hook"], replays=False):
            return settle("passed" if last and result is last[0] else "returned", result)
        called = last is not None
        if result := act(behaviour["handler"], replays=True):
            return settle("caught", result)
        if behaviour["fail"] == "closed" and not (last and last[0] is RAISED):
            return settle("caught", {"deny": name})
        last = last or self.fold(names[1:], command)
        return settle("skipped" if not called else "rejected" if last[0] is RAISED else "kept", last[0])


@pytest.mark.slow
def test_real_chains_agree_with_the_model(lab):
    tiers = {tier: [lab.plugin(name, f"NAME = {name!r}\n{PUPPET}") for name in names] for tier, names in SEATS.items()}
    with (
        anyio.from_thread.start_blocking_portal("trio") as portal,
        portal.wrap_async_context_manager(lab.open(limits=Limits(), **tiers)) as host,
    ):

        @settings(max_examples=300)
        @given(st.dictionaries(st.sampled_from("abcdef"), BEHAVIOUR), st.sets(st.integers(1, 4), max_size=2))
        def agrees(script, raising_calls):
            model, calls = Model(script, raising_calls), []
            expected, trace = model.fold(sorted(script), "")

            async def core(e):
                calls.append(e["command"])
                if len(calls) in raising_calls:
                    raise LookupError
                return {"result": e["command"]}

            try:
                settled = portal.call(host.dispatch, "tool.call", {"tool": "T", "command": "", "script": script}, core)
            except LookupError:
                assert expected is RAISED
            else:
                result = {"deny": settled.result["deny"][0]} if "deny" in settled.result else settled.result
                assert result == expected
                assert [(entry.plugin, entry.outcome) for entry in settled.trace] == trace
            assert calls == model.calls

        agrees()
