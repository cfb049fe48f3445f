"""Every outcome of a link, with the marker file to say whether core ran."""

import pytest
from support import LS, PASS, outcomes, under_each_isolation

from hookfold.host import HookFailed, Limits

SHORT = Limits(hook_ms=400, catch_ms=200)
RAN = {"result": "ran ls"}
CLOSED = '"tool.call", fail="closed"'
SLEEP = "await api.clock.sleep(60_000)"


@pytest.mark.parametrize(
    ("body", "catch", "outcome", "result", "ran"),
    [
        (PASS, None, "passed", RAN, ["ls"]),
        ("return next(e)", None, "passed", RAN, ["ls"]),
        ("return {**await next(e)}", None, "returned", RAN, ["ls"]),
        ("return {'deny': 'no'}", None, "returned", {"deny": "no"}, []),
        ("await next(e)\nreturn await next({**e, 'command': 'b'})", None, "passed", {"result": "ran b"}, ["ls", "b"]),
        ("raise KeyError('x')", None, "skipped", RAN, ["ls"]),
        ("raise SystemExit", None, "skipped", RAN, ["ls"]),
        ("return None", None, "skipped", RAN, ["ls"]),
        ("return {'deny': 'no', 'result': 1}", None, "skipped", RAN, ["ls"]),
        ("return {'result': object()}", None, "skipped", RAN, ["ls"]),
        ("if next(e):\n    return {'result': 1}", None, "kept", RAN, ["ls"]),
        ("if next(e) == {}:\n    pass\nreturn {'result': 1}", None, "kept", RAN, ["ls"]),
        ("await next({**e, 'command': 'b'})\n1 / 0", None, "kept", {"result": "ran b"}, ["b"]),
        ("next({**e, 'command': 'b'})\n1 / 0", None, "kept", {"result": "ran b"}, ["b"]),
        ("next(e)\nreturn {'deny': 'no'}", None, "returned", {"deny": "no"}, []),
        (SLEEP, None, "expired", RAN, ["ls"]),
        (f"await next(e | {{'command': 'b'}})\n{SLEEP}", None, "expired", {"result": "ran b"}, ["b"]),
        ("await next.signal.wait()", None, "expired", RAN, ["ls"]),
        ("1 / 0", "return {'deny': next.error.kind}", "caught", {"deny": "throw"}, []),
        (SLEEP, "return {'deny': next.error.kind}", "caught", {"deny": "timeout"}, []),
        ("return 5", "return {'result': [next.error.kind, next.called]}", "caught", {"result": ["throw", False]}, []),
        ("await next(e)\n1 / 0", "return await next({'unread': 1})", "caught", RAN, ["ls"]),
        ("1 / 0", "await next(e)\nreturn await next(e)", "caught", RAN, ["ls"]),
        ("1 / 0", "return None", "skipped", RAN, ["ls"]),
        ("1 / 0", "await next(e)\n1 / 0", "skipped", RAN, ["ls"]),
        ("await next(e)\n1 / 0", SLEEP, "kept", RAN, ["ls"]),
    ],
)
async def test_what_stands(lab, body, catch, outcome, result, ran):
    settled = await lab.once(lab.hook("p", body, catch=catch), limits=SHORT)
    assert (settled.trace[0].outcome, settled.result, lab.ran) == (outcome, result, ran)
    assert lab.settles(event="tool.call") == [("p", outcome)]


@under_each_isolation
async def test_cores_own_exception_passes_up_even_through_a_closed_hook(lab):
    error = OSError("disk")

    async def core(e):
        await lab.core(e)
        raise error

    plugins = [lab.hook("outer", on=CLOSED), lab.hook("inner", catch="print(next.error.message)")]
    async with lab.open(user=plugins, builtin=[lab.hook("last")]) as host:
        with pytest.raises(OSError) as raised:
            await host.dispatch("tool.call", LS, core=core)
    assert raised.value is error
    assert lab.ran == ["ls"]
    assert lab.settles() == [("inner", "rejected"), ("last", "rejected"), ("outer", "rejected")]
    assert lab.logs() == ["inner: OSError: disk"]


@under_each_isolation
async def test_a_hook_can_retry_when_core_raises(lab):
    async def flaky(e):
        result = await lab.core(e)
        if len(lab.ran) < 3:
            raise TimeoutError
        return result

    retry = "while True:\n    try:\n        return await next(e)\n    except CoreError:\n        pass"
    async with lab.open(user=[lab.hook("retry", retry), lab.hook("inner")]) as host:
        settled = await host.dispatch("tool.call", LS, core=flaky)
    assert (settled.result, len(lab.ran)) == (RAN, 3)
    assert lab.settles() == [("inner", "passed"), ("inner", "rejected"), ("inner", "rejected"), ("retry", "passed")]


async def test_a_closed_hook_that_fails_refuses(lab):
    settled = await lab.once(lab.hook("p", "e.typo", on=CLOSED))
    assert settled.result["deny"].startswith("p failed closed: AttributeError: no field 'typo'")
    assert (outcomes(settled), lab.ran) == ([("p", "caught")], [])


async def test_a_closed_hook_that_fails_late_withholds_the_result_and_says_so(lab):
    settled = await lab.once(lab.hook("p", "await next(e)\n1 / 0", on=CLOSED))
    assert list(settled.result) == ["deny"]
    assert "already run" in settled.result["deny"]
    assert lab.ran == ["ls"]


async def test_a_closed_hook_on_an_event_with_no_refusal_raises(lab):
    async with lab.open(user=[lab.hook("p", "1 / 0", on='"ui.message", fail="closed"')]) as host:
        with pytest.raises(HookFailed, match="p failed closed: ZeroDivisionError"):
            await host.dispatch("ui.message", {"text": "hi"}, core=lab.core)
    assert lab.ran == []


async def test_a_hook_that_throws_leaves_its_sibling_guard_standing(lab):
    source = """
        def register(on, options):
            on("tool.call", lambda api, e, next: 1 / 0)
            on("tool.call", {"tool": "Bash"}, lambda api, e, next: {"deny": "no"})
    """
    settled = await lab.once(lab.plugin("p", source))
    assert (outcomes(settled), lab.ran) == ([("p", "skipped"), ("p", "returned")], [])


async def test_the_census_says_why_a_hook_and_its_handler_failed(lab):
    await lab.once(lab.hook("guard", SLEEP, catch="raise ValueError('too')"), limits=SHORT)
    assert [record["msg"] for record in lab.records("failure")] == [
        "hook failed: guard: exceeded 400ms budget (tool.call; skipped; what is below it ran in its place)",
        "handler failed: guard: ValueError: too at hooks.py:7 (tool.call; it counts as absent)",
    ]


async def test_a_refusal_after_next_is_warned_of(lab):
    await lab.once(lab.hook("late", "await next(e)\nreturn {'deny': 'oops'}"))
    assert "core had already run" in lab.records("warning")[0]["msg"]
