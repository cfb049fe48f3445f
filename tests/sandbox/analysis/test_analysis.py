import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import EXAMPLES, ROOT, hookfold

from hookfold.sandbox.analysis.source import analyse

WORDS = (EXAMPLES / "stream-redactor/hooks.py").read_text().split(" ")
LINES = [
    line.strip()
    for line in """
    api = on | x = api.fs | on("tool.call", f).catch(f) | on(*a, **k) | on() | on.provide() | on.provide("a.b")(f) | next.to()
    f(api) | f(*a, api) | f(api=on) | api.env.get() | api.clock.after(1, f) | global on | del api | import hooks | from . import f
    yield api | return on | h = h | h.catch() | h = on("*") | class on: pass | [api for api in on] | lambda on: api | f = f
    on("tool.call", {**a, 1: 10**99}, lambda *a: api) | from hooks import f | from .. import x | nonlocal api | api.a.b.c()
    """.replace("\n", "|").split("|")
]


def analysed(source, **siblings):
    files = {"hooks": source, **siblings}
    return analyse("hooks", lambda name: (f"{name}.py", files[name]) if name in files else None)


def in_hook(body):
    return f"def register(on, options):\n    @on('tool.call')\n    async def hook(api, e, next):\n        {body}\n"


@pytest.mark.parametrize(
    ("source", "why"),
    [
        (in_hook("mine = api"), "bound to a name or stored"),
        (in_hook("files = api.fs"), "bound to a name or stored"),
        (in_hook("read = api.fs.read"), "bound to a name or stored"),
        (in_hook("return api"), "returned"),
        (in_hook("getattr(api, e.noun)"), "computed name"),
        (in_hook("api['fs']"), "computed name"),
        (in_hook("print(api)"), "other than a top-level function"),
        (in_hook("(lambda x: x)(api)"), "other than a top-level function"),
        (in_hook("api.env.get(e.name)"), "must be a literal"),
        (in_hook("next.to(e, e.tier)"), "must be a literal"),
        (in_hook("api.fs.raed('x')"), "did you mean 'api.fs.read'"),
        (in_hook("open('x')"), "use api.fs.read"),
        (in_hook("import subprocess"), "use api.process.run"),
        (in_hook("from functools import wraps"), "not offered"),
        ("def register(on, options):\n    on(options.event, print)", "must be a literal"),
        ("def register(on, options):\n    kept = [on]", "stored"),
        ("def register(on, options):\n    def inner(on): pass", "shadowed"),
        ("def register(on, options):\n    on('engine.create', print).catch(print)", "cannot have a handler"),
        ("def register(on, options):\n    on.provide('fs.erase', print)", "hookfold's own"),
        (in_hook("import string; string.Template"), "`string.Template` is not offered"),
        (in_hook("next.to(e, 'croe')"), "did you mean 'core'"),
        (in_hook("api.store.get('k', defualt=1)"), "did you mean 'default'"),
        ("def register(on, options):\n    on('tool.call', print, fail=None)", "must be 'open' or 'closed'"),
        ("def register(on, options):\n    on('tool.call', print, reentry='yes')", "must be 'skip' or 'catch'"),
        ("def register(on, options):\n    on('tool.call', lambda e, next: next(e))", "three parameters"),
        ("async def register(on, options): pass", "plain `def`"),
        ("def keep(a):\n    return [a]\n" + in_hook("keep(api)"), "stored"),
    ],
)
def test_the_analysis_refuses(source, why):
    (refusal,) = analysed(source).refusals
    assert why in refusal.message
    assert refusal.line


def test_every_refusal_is_reported_at_once_across_files():
    refusals = analysed("import os, util\n" + in_hook("x = api; e.__dict__"), util="\neval('1')").refusals
    assert [(refusal.file, refusal.line) for refusal in refusals] == [
        ("hooks.py", 1),
        *[("hooks.py", 5)] * 2,
        ("util.py", 2),
    ]


@settings(max_examples=300)
@given(st.text() | st.lists(st.sampled_from(WORDS), max_size=30).map(" ".join))
def test_arbitrary_text_gives_refusals_and_no_exception(source):
    assert analysed(source).refusals or "register" in source


@pytest.mark.slow
@settings(max_examples=600)
@given(st.lists(st.sampled_from(LINES), max_size=4), st.lists(st.sampled_from(LINES), max_size=4))
def test_arbitrary_uses_of_on_and_api_give_refusals_and_no_exception(outer, inner):
    source = "\n    ".join(["def f(api, e=1, next=2):", *inner, "pass\ndef register(on, options):", *outer, "pass"])
    assert all(refusal.file == "hooks.py" and refusal.message for refusal in analysed(source).refusals)


CONTRACT_PLUGIN = """
    from notes import note

    def register(on, options):
        @on("tool.call", {"tool": "Bash"})
        async def guard(api, e, next):
            await api.store.set("home", await api.env.get("HOME"))
            note(api, "checked")
            return await next(e)

        on("tool.call", {"tool": "Write"}, lambda api, e, next: next(e)).catch(lambda api, e, next: None)
        raise SystemExit("validate ran plugin code")
"""


def test_validate_prints_the_inventory_and_strict_wants_a_failure_rule(lab):
    plugin = lab.plugin(
        "p", CONTRACT_PLUGIN, "[permissions]\nenv = ['HOME']", notes="def note(a, text): a.ui.toast(text)"
    )
    done = hookfold("validate", plugin)
    assert (done.returncode, done.stdout.splitlines()[1:]) == (
        0,
        [
            "hooks: tool.call{tool=Bash}, tool.call{tool=Write}",
            "calls: api.env.get, api.store.set, api.ui.toast (via note)",
            "env reads: HOME",
            "gating hook without .catch: tool.call{tool=Bash}",
            "gating hook with .catch: tool.call{tool=Write}",
        ],
    )
    strict = hookfold("validate", "--strict", "--json", plugin)
    assert strict.returncode == 1
    assert [refusal["line"] for refusal in json.loads(strict.stdout)["plugins"][0]["refusals"]] == [4]


def test_validate_tells_refused_from_could_not_run(lab):
    refused = hookfold("validate", lab.write("p.py", "import os\ndef register(on, options): on('tool.cal', print)"))
    assert (refused.returncode, refused.stdout.count("p.py:")) == (1, 2)
    assert hookfold("validate", lab.folder / "absent").returncode == 2


def test_the_shipped_plugins_are_clean_under_strict():
    plugins = [path.parent for path in (*EXAMPLES.glob("*/hooks.py"), *Path(ROOT, "host/shipped").glob("*/hooks.py"))]
    done = hookfold("validate", "--strict", *plugins)
    assert (done.returncode, done.stdout.count(": clean\n"), "warning" in done.stdout) == (0, len(plugins), False)


def test_a_handler_belongs_to_the_outermost_of_stacked_decorators():
    source = in_hook("pass").replace("    @on('tool.call')", "    @on('agent.spawn')\n    @on('tool.call')")
    hooks = analysed(f"{source}    hook.catch(print)").inventory.hooks
    assert [(hook.pattern, hook.catches) for hook in hooks] == [("agent.spawn", True), ("tool.call", False)]


def test_an_import_for_type_checkers_is_let_be():
    assert (
        analysed("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import pathlib\n" + in_hook("pass")).refusals
        == []
    )
