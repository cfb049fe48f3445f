"""The plugin author's tools: the kit, `hookfold new`, and the types."""

import subprocess
import sys

import pytest
import support
from support import EXAMPLES, LS

import hookfold.host
from hookfold.host import Limits, LoadError
from hookfold.host.testing import Inline, open_kit

DAY_MS = 86_400_000


def inline(name, body, manifest=""):
    source = f"def register(on, options):\n    @on('tool.call')\n    async def hook(api, e, next):\n{support.indent(body, 2)}"
    return Inline(name, source, manifest)


def test_inline_plugins_sit_at_any_tier_and_core_is_recorded():
    rewriter = inline(
        "rewriter", "await api.ui.toast('hi')\nprint('seen')\nreturn await next({**e, 'command': 'rm -rf x'})"
    )
    with open_kit(prepend=[rewriter], append=[EXAMPLES / "guard"]) as kit:
        assert [(entry.plugin, entry.tier) for entry in kit.call_tool(LS).trace] == [
            ("rewriter", "prepend"),
            ("guard", "append"),
        ]
        with pytest.raises(OSError, match="full"):
            kit.dispatch("tool.call", {"tool": "Write"}, core=OSError("full"))
    assert kit.core_saw == [("ui.toast", {"text": "hi"})] * 2 + [
        ("tool.call", {"tool": "Write", "command": "rm -rf x"})
    ]
    assert kit.logs == ["rewriter: seen"] * 2


def test_a_days_budget_runs_out_with_no_waiting():
    with open_kit(inline("slow", f"await api.clock.sleep({2 * DAY_MS})"), limits=Limits(hook_ms=DAY_MS)) as kit:
        began = kit.now_ms
        assert kit.dispatch("tool.call", LS).trace[0].outcome == "expired"
        assert kit.now_ms - began == pytest.approx(DAY_MS, abs=1000)


def test_timers_fire_only_when_the_clock_is_advanced():
    body = """
        async def tick():
            await api.store.incr("ticks")
            print(await api.clock.now() - began)
        began = await api.clock.now()
        api.clock.every(60_000, tick)
        return await next(e)
    """
    with open_kit(inline("p", body)) as kit:
        kit.dispatch("tool.call", LS)
        kit.advance(59_999)
        assert kit.logs == []
        kit.advance(130_000)
        assert kit.logs == ["p: 60000.0", "p: 120000.0", "p: 180000.0"]


def test_a_stream_is_read_whole():
    with open_kit(EXAMPLES / "stream-redactor") as kit:
        assert kit.stream("turn.step", {"model": "m"}, ["a AKIAIOSFO", "DNN7EXAMPLE"]).text == "a [redacted]"


def test_a_refused_plugin_fails_the_test():
    with pytest.raises(LoadError, match="`os` is not offered"), open_kit(inline("p", "import os")):
        pass


def python(*arguments, cwd):
    return subprocess.run([sys.executable, "-m", *map(str, arguments)], cwd=cwd, capture_output=True, text=True)


@pytest.mark.slow
def test_a_new_plugin_is_clean_and_passes_its_own_test(lab):
    folder = lab.folder / 'my "plugin"'
    assert support.hookfold("new", folder).returncode == 0
    assert support.hookfold("validate", "--strict", folder).stdout.startswith('my "plugin": clean')
    assert "2 passed" in python("pytest", folder, cwd=lab.folder).stdout
    again = support.hookfold("new", folder)
    assert (again.returncode, "not empty" in again.stderr) == (2, True)


@pytest.mark.slow
def test_mypy_accepts_the_examples_and_finds_a_mistake(lab):
    for folder in (path.parent for path in EXAMPLES.glob("*/hooks.py")):
        for file in folder.glob("*.py"):
            lab.write(f"checked/{folder.name.replace('-', '_')}/{file.name}", file.read_text())
    lab.write(
        "checked/wrong.py",
        "from hookfold.sandbox.types import Api\nasync def f(api: Api) -> int:\n    return await api.fs.read('x')",
    )
    names = ", ".join(hookfold.host.__all__)
    lab.write("checked/embedder.py", f"from hookfold.host import {names}\nlimit: float = Limits().value_mb")
    lab.write("checked/misspelt.py", "from hookfold.host import open_hosts")
    errors = [
        line
        for line in python("mypy", "--strict", "-p", "checked", cwd=lab.folder).stdout.splitlines()
        if ": error:" in line
    ]
    assert sorted(line.partition(":")[0] for line in errors) == ["checked/misspelt.py", "checked/wrong.py"], errors


def test_the_kit_takes_open_hosts_arguments():
    records = []
    with open_kit(inline("p", "return await next(e)"), run={"result": "given"}, on_census=records.append) as kit:
        assert kit.call_tool(LS).result == {"result": "given"}
        with pytest.raises(TimeoutError):
            kit.call_tool(LS, run=TimeoutError)
    assert records == kit.census


def test_a_dispatched_tool_call_meets_a_shipped_guard():
    with open_kit("shell-guard@builtin") as kit:
        assert "deny" in kit.dispatch("tool.call", {**LS, "command": "git reset --hard"}).result
        assert kit.core_saw == []
        assert kit.dispatch("tool.call", LS, {"result": "ran"}).result == {"result": "ran"}
        assert kit.core_saw == [("tool.call", LS)]


def test_the_public_names_are_imported_only_at_first_use():
    program = """
import sys, hookfold.host
assert "open_host" in hookfold.host.__all__ and "open_host" in dir(hookfold.host)
assert not [name for name in sys.modules if name.startswith("hookfold.host.")]
from hookfold.host import *
assert open_host.__module__ == "hookfold.host.runtime.opening"
"""
    subprocess.run([sys.executable, "-I", "-c", program], check=True)
