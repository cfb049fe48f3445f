import pytest
from support import LS, PASS, WEDGE, gather, outcomes, until

from hookfold.host import ConfigError, Limits, LoadError

SAY = "def register(on, options):\n    on('tool.call', lambda api, e, next: {'result': %s})\n"


async def error_of(lab, plugin, **arguments):
    async with lab.open(user=[plugin, lab.hook("healthy")], **arguments) as host:
        assert outcomes(await lab.call(host)) == [("healthy", "passed"), ("engine", "returned")]
        (refused,) = [plugin for plugin in host.plugins if plugin.state == "refused"]
    assert refused.error in lab.records("refused")[0]["msg"]
    return refused.error


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("x = (", "hooks.py:1: syntax error"),
        ("x = 1", "no `register`"),
        ("import os\ndef register(on, options): pass", "`os` is not offered"),
        ("1 / 0\ndef register(on, options): pass", "ZeroDivisionError: division by zero at hooks.py:1"),
        ("while True: pass\ndef register(on, options): pass", "computed for 100ms"),
        (f"def register(on, options):\n    {WEDGE}", "wedged"),
        ("def register(on, options):\n    on('tool.cal', print)", "did you mean 'tool.call'"),
        ("def register(on, options):\n    on('tool.call', print)\n    on('tool.call', repr)", "hooked twice"),
        ("def register(on, options):\n    on('tool.call')", "was given no hook"),
        ("def register(on, options):\n    on('turn.step', lambda api, e, next: 1)", "async generator"),
        (
            "def register(on, options):\n    h = on('tool.call', print)\n    h.catch(print)\n    h.catch(print)",
            "two handlers",
        ),
        (
            "def register(on, options):\n    for n in range(9): on('tool.call', {'n': n}, print)",
            "hooks_per_plugin of 5",
        ),
        ("def register(on, options): pass\n" + "#" * 20_000, "source_kb of 10"),
    ],
    ids=lambda value: value[:30],
)
async def test_a_bad_user_plugin_is_left_out_alone(lab, source, why):
    limits = Limits(step_ms=100, heartbeat_ms=400, hooks_per_plugin=5, source_kb=10)
    assert why in await error_of(lab, lab.plugin("bad", source), limits=limits)


@pytest.mark.parametrize(
    ("manifest", "why"),
    [
        ("nme = 'x'", "unknown key `nme`"),
        ("name = ", "not valid TOML"),
        ("name = 'engine'", "reserved"),
        ("format = 2", "reads format 1"),
        ("dependencies = ['absent']", "bad depends on absent"),
        ("[options.token]\nrequired = true", "'token' is required"),
        ("[options.n]\ntype = 'integer'\ndefault = 'x'", "not of type integer"),
        ("[permissions]\nhosts = ['https://example.com']", "not the URL"),
    ],
)
async def test_a_bad_manifest_is_named(lab, manifest, why):
    assert why in await error_of(lab, lab.hook("bad", manifest=manifest))


@pytest.mark.parametrize("how", ["managed", "required", "closed", "closed and unparsable", "absent"])
async def test_a_plugin_that_may_not_be_left_out_stops_the_host(lab, how):
    on = '"tool.call", fail="closed"' if "closed" in how else '"tool.call"'
    plugin = (
        lab.folder / "nowhere" if how == "absent" else lab.hook("bad", on=on, top="x = (" if "unp" in how else "1 / 0")
    )
    with pytest.raises(LoadError, match=plugin.name):
        async with lab.open(
            **{"append" if how == "managed" else "user": [plugin]},
            plugin_settings={"bad": {"required": how == "required"}},
        ):
            pass


async def test_a_plugin_moves_outside_its_dependency_and_a_cycle_keeps_its_members_out(lab):
    needs = {"first": [], "base": [], "middle": [], "top": ["base"], "x": ["y"], "y": ["x"], "z": ["x"]}
    plugins = [lab.hook(name, manifest=f"dependencies = {needed}") for name, needed in needs.items()]
    async with lab.open(user=plugins) as host:
        assert [name for name, _ in outcomes(await lab.call(host))] == ["first", "top", "base", "middle", "engine"]
        errors = {plugin.name: plugin.error for plugin in host.plugins if plugin.error}
    assert errors.keys() == {"x", "y", "z"}
    assert "x -> y -> x" in errors["x"] or "y -> x -> y" in errors["x"]


async def test_a_managed_plugin_wins_its_name(lab):
    impostor = lab.write("policy.py", SAY % "'impostor'")
    settled = await lab.once(impostor, append=[lab.plugin("policy", SAY % "'real'")])
    assert settled.result == {"result": "real"}


async def test_options_come_from_the_manifest_and_the_configuration(lab):
    lab.plugin("p", SAY % "options", "[options.a]\ndefault = 1\n[options.b]\ntype = 'list'\nrequired = true")
    config = lab.write(
        "hookfold.toml", "[plugins]\nuser = ['plugins/p']\n[plugin.p]\noptions = {b = [2]}\n[plugin.typo]"
    )
    async with lab.open(config) as host:
        assert (await lab.call(host)).result == {"result": {"a": 1, "b": [2]}}
    assert "[plugin.typo] is ignored" in lab.records("warning")[0]["msg"]


async def test_files_saved_with_a_bom_and_crlf_load(lab):
    plugin, config = (
        lab.plugin("p", SAY % "'é'", "version = '2'\n"),
        lab.write("c.toml", "[plugins]\nuser = ['plugins/p']\n"),
    )
    for path in (config, *plugin.iterdir()):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    async with lab.open(config) as host:
        assert ((await lab.call(host)).result, host.plugins[0].version) == ({"result": "é"}, "2")


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("[plugins]\nprepend = ['x']", "only the managed file or the embedder"),
        ("[limits]\nhook_ms = -1", "hook_ms must be a number above 0"),
        ("[limits]\nhok_ms = 1", "unknown key `hok_ms`; did you mean 'hook_ms'"),
        ("[plugin.p.permissions]\nread = 'x'", r"\[plugin.p\] permissions: .*`read`"),
    ],
)
async def test_a_bad_configuration_names_its_file_and_key(lab, text, why):
    with pytest.raises(ConfigError, match=f"c.toml: .*{why}"):
        async with lab.open(lab.write("c.toml", text)):
            pass


async def test_nothing_is_loaded_from_the_working_folder(lab, monkeypatch):
    lab.hook("p")
    lab.write("hookfold.toml", "[plugins]\nuser = ['plugins/p']")
    monkeypatch.chdir(lab.folder)
    async with lab.open(cwd=lab.folder) as host:
        assert (host.plugins, host.workers) == ([], [])


@pytest.mark.parametrize(
    ("on", "e", "is_heard"),
    [
        ("'tool.*'", {}, True),
        ("'*'", {}, True),
        ("'!tool.*'", {}, False),
        ("'!prompt.submit'", {}, True),
        ("'tool.call', {'n': 1}", {"n": True}, False),
        ("'tool.call', {'n': None}", {}, False),
        ("'tool.call', {'tool': ['Read', 'Bash']}", {}, True),
        ("'tool.call', {'paths': 'b'}", {"paths": ("a", "b")}, True),
        ("'tool.call', {'a': {'b': re.compile('^x')}}", {"a": {"b": ["y", "xy"], "c": 1}}, True),
        ("'tool.call', {'command': re.compile('^x')}", {}, False),
        ("'tool.call', {'command': 'rewritten'}", {"rewrite": True}, True),
    ],
)
async def test_patterns_and_matchers(lab, on, e, is_heard):
    rewriter = lab.hook(
        "rewriter", "return await next({**e, 'command': 'rewritten'})", on="'tool.call', {'rewrite': True}"
    )
    async with lab.open(user=[rewriter, lab.hook("p", on=on, top="import re")]) as host:
        assert (("p", "passed") in outcomes(await lab.call(host, **e))) == is_heard
    assert len(lab.ran) == 1


async def test_a_dispatch_in_flight_ends_on_the_old_code(lab):
    version = "r = await next(e)\nr = await next(e)\nreturn {'result': [%d, r.result]}"
    plugins = {"user": [lab.hook("p", version % 1)], "append": [lab.hook("q", version % 1)]}

    async def core(e):
        lab.hook("p", version % 2)
        lab.hook("q", version % 2)
        await host.reload()
        return {"result": 0}

    async with lab.open(**plugins) as host:
        assert (await host.dispatch("tool.call", LS, core=core)).result == {"result": [1, [1, 0]]}
        assert (await lab.call(host)).result == {"result": [2, [2, "ran ls"]]}
        assert [len(worker.plugins) for worker in host._engine.pool.workers] == [1, 1]


@pytest.mark.parametrize("edit", ["x = (", "1 / 0", WEDGE, "delete"])
async def test_a_broken_edit_keeps_the_old_version(lab, edit):
    plugin = lab.write("p.py", SAY % "'old'")
    async with lab.open(user=[plugin], limits=Limits(heartbeat_ms=300)) as host:
        plugin.unlink() if edit == "delete" else plugin.write_text(f"{edit}\n{SAY % 1}")
        await host.reload()
        assert (await lab.call(host)).result == {"result": "old"}
        assert [(plugin.state, "old version is kept" in plugin.error) for plugin in host.plugins] == [("loaded", True)]


async def test_a_reload_follows_the_configuration_and_leaves_unchanged_plugins_alone(lab):
    lab.hook("kept", f"calls.append(1)\nprint(len(calls))\n{PASS}", top="calls = []")
    lab.hook("gone")
    lab.hook("new")
    listing = "[plugins]\nisolation = 'plugin'\nuser = ['plugins/kept', 'plugins/%s']"
    async with lab.open(lab.write("c.toml", listing % "gone")) as host:
        await lab.call(host)
        lab.write("c.toml", listing % "new")
        await gather(host.reload(), host.reload())
        assert [name for name, _ in outcomes(await lab.call(host))] == ["kept", "new", "engine"]
        assert [worker.plugins for worker in host.workers] == [["kept"], ["new"]]
    assert lab.logs() == ["kept: 1", "kept: 2"]


async def test_the_watch_reloads_a_plugin_that_is_saved_by_renaming(lab):
    plugin = lab.plugin("p", SAY % "'old'")
    async with lab.open(user=[plugin], watch=True) as host:
        lab.write("draft", SAY % "'new'").replace(plugin / "hooks.py")
        await until(lambda: len(lab.records("load")) == 2)
        assert (await lab.call(host)).result == {"result": "new"}


@pytest.mark.parametrize(
    ("arguments", "why"), [({"cores": {"tool.cal": print}}, "did you mean"), ({"limits": {}}, "must be a hookfold")]
)
async def test_a_wrong_argument_is_named(lab, arguments, why):
    with pytest.raises(ConfigError, match=why):
        await lab.once(**arguments)
