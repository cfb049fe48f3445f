"""managed_only, the ceiling, pins, enabled, required, a plugin's two names, and several files."""

import json
import os
import re
import subprocess
import tomllib

import pytest
from support import GUARD, LS, PASS, hookfold, linux_only

from hookfold.host import ConfigError, LoadError

WRITER = f"try:\n    await api.fs.append(e.command, 'x')\nexcept Denied as denied:\n    return {{'deny': str(denied)}}\n{PASS}"
CLOSED = '"tool.call", fail="closed"'


def managed(lab, text=""):
    return lab.write("managed.toml", text)


def states(host):
    return {plugin.name: plugin.state for plugin in host.plugins if plugin.name != "sec-default"}


async def test_managed_only_loads_no_plugin_of_the_users_and_reports_each(lab):
    lab.hook("ours"), lab.hook("listed", GUARD, on=CLOSED)
    policy = managed(lab, "[plugins]\nmanaged_only = true\nuser = ['plugins/ours']")
    config = lab.write("user.toml", "[plugins]\nuser = ['plugins/listed', 'plugins/gone']")
    async with lab.open(config, managed=policy, user=[lab.hook("given", GUARD)]) as host:
        await lab.call(host, "rm")
        assert states(host) == {"ours": "loaded", "listed": "refused", "gone": "refused", "given": "refused"}
    assert (lab.ran, sum("managed_only" in record["msg"] for record in lab.records("refused"))) == (["rm"], 3)


@pytest.mark.parametrize(("key", "settings"), [("managed_only = true", {}), ("", {"allowManagedHooksOnly": True})])
async def test_nor_any_command_hook_of_theirs(lab, key, settings):
    def hooks(name):
        return {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": f"touch {name}"}]}]}}

    lab.write("org.json", json.dumps(hooks("ours") | settings))
    users = [lab.write("mine.json", json.dumps(hooks("mine"))), lab.write("broken.json", "{")]
    async with lab.open(managed=managed(lab, f"[classic]\nsettings = ['org.json']\n{key}"), settings=users) as host:
        await host.call_tool(LS, run=lab.core)
    assert (os.listdir(lab.project), len(lab.records("warning"))) == (["ours"], 2)


@pytest.mark.parametrize(
    "text", ["[ceiling]\nrun = []", "[plugins]\nmanaged_only = true", "[classic]\nmanaged_only = true"]
)
async def test_a_users_file_cannot_set_these(lab, text):
    with pytest.raises(ConfigError, match="only the managed file"):
        await lab.once(config=lab.write("user.toml", text))


async def test_a_call_must_lie_within_both_the_grant_and_the_ceiling(lab):
    user = lab.hook("p", WRITER, manifest="[permissions]\nwrite = ['src/**']")
    async with lab.open(user=[user], managed=managed(lab, "[ceiling]\nwrite = ['**/*.md']")) as host:
        results = [(await lab.call(host, path)).result.get("deny") for path in ("src/a.md", "src/a.py", "a.md")]
    assert (results[0], "[ceiling]" in results[1], "plugin.toml" in results[2]) == (None, True, True)
    assert [path.name for path in lab.project.rglob("*.*")] == ["a.md"]


@pytest.mark.parametrize(
    ("key", "asked", "most", "held"),
    [
        ("write", ["**"], ["out/*"], ["out/*"]),
        ("write", ["out/a", "b"], ["out/*"], ["out/a"]),
        ("read", ["src/**"], ["**/*.md"], ["src/**"]),
        ("read", ["out/**"], ["out/*"], ["out/*"]),
        ("hosts", ["*"], ["*.example.com"], ["*.example.com"]),
        ("hosts", ["A.example.com:8", "example.org"], ["*.example.com"], ["A.example.com:8"]),
        ("run", ["git", "sh"], ["sh"], ["sh"]),
        ("env", ["A", "B"], [], None),
        ("approve", True, False, None),
    ],
)
async def test_judges_hear_of_the_grant_that_is_in_effect(lab, key, asked, most, held):
    judge = lab.hook(
        "judge",
        f"await api.ui.log(json.dumps(e.permissions))\n{PASS}",
        on='"plugin.register", {"tier": "user"}',
        top="import json",
    )
    user = lab.hook("p", manifest=f"[permissions]\n{key} = {json.dumps(asked)}")
    heard, policy = [], managed(lab, f"[ceiling]\n{key} = {json.dumps(most)}")
    await lab.once(
        user, prepend=[judge], managed=policy, cores={"ui.log": lambda e: heard.append(json.loads(e["text"]))}
    )
    assert heard == [{key: held} if held else {}]


async def test_the_ceiling_binds_approve_and_what_the_users_file_grants_but_no_managed_plugin(lab):
    user = lab.hook("p", "return {'decision': 'allow'}", on='"tool.check"')
    ours = lab.hook("ours", WRITER, manifest="[permissions]\nwrite = ['*']")
    config = lab.write("user.toml", "[plugin.p]\npermissions = { approve = true }")
    async with lab.open(
        config, user=[user], append=[ours], managed=managed(lab, "[ceiling]\napprove = false\nwrite = []")
    ) as host:
        await host.call_tool(LS, run=lab.core, check=lambda e: {"decision": "deny"})
    assert (lab.ran, os.listdir(lab.project)) == ([], ["ls"])


def pin_of(plugin):
    return tomllib.loads(hookfold("validate", "--sha256", plugin).stdout.splitlines()[-1])["sha256"]


@linux_only
async def test_a_pin_covers_every_file_with_its_path_and_the_message_says_how_to_accept_a_change(lab):
    plugin = lab.hook("p", GUARD)
    data = lab.write("plugins/p/data/rules.txt", "a")
    recipe = "find . -type f -printf '%P\\0' | LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum"
    pin = subprocess.run(recipe, shell=True, cwd=plugin, capture_output=True, text=True).stdout.split()[0]
    assert pin == pin_of(plugin)
    changes = [lambda: data.write_text("b"), lambda: data.rename(data.with_name("other")), (plugin / ".new").touch]
    for change in changes:
        config = lab.write("user.toml", f"[plugin.p]\nsha256 = '{pin.upper()}'")
        assert "deny" in (await guarded(lab, plugin, config))[0]
        change()
        result, (info,) = await guarded(lab, plugin, config)
        assert ("deny" in result, info.state) == (False, "refused")
        pin = re.search(r'set sha256 = "(\w+)" under \[plugin.p\] in .*user.toml', info.error)[1]


async def guarded(lab, plugin, config):
    async with lab.open(config, user=[plugin]) as host:
        return (await lab.call(host, "rm")).result, host.plugins


async def test_a_disabled_plugin_does_not_load_even_if_it_is_closed_or_broken(lab):
    plugins = [lab.hook("closed", GUARD, on=CLOSED), lab.hook("broken", "(", on=CLOSED)]
    config = lab.write("user.toml", "[plugin.closed]\nenabled = false\n[plugin.broken]\nenabled = false")
    async with lab.open(config, user=plugins) as host:
        await lab.call(host, "rm")
        assert (states(host), host.workers) == ({"closed": "disabled", "broken": "disabled"}, [])
        config.write_text("[plugin.broken]\nenabled = false")
        await host.reload()
        await lab.call(host, "rm again")
    assert lab.ran == ["rm"]


@pytest.mark.parametrize("table", ["[plugin.gone]\nrequired = true", "[plugin.p]\nrequired = true\nenabled = false"])
@pytest.mark.parametrize("file", ["config", "managed"])
async def test_a_required_plugin_must_be_there_and_enabled(lab, table, file):
    with pytest.raises(LoadError, match="required"):
        await lab.once(lab.hook("p"), **{file: lab.write("file.toml", table)})


@pytest.mark.parametrize(
    "policy", ["[plugins]\nappend = ['plugins/g']", "[plugins]\nuser = ['plugins/g']\n[plugin.g]\nrequired = true"]
)
async def test_a_managed_or_managed_required_plugin_takes_nothing_from_the_users_file(lab, policy):
    lab.hook("g", f"sum(range(50_000))\n{GUARD}", manifest="name = 'other'\n[options.word]", top="# " + "x" * 2000)
    table = f"[plugin.other]\nenabled = false\nsha256 = '{'0' * 64}'\noptions = {{ unknown = 1 }}"
    config = lab.write("user.toml", f"[limits]\nhook_ms = 0.001\nsource_kb = 1\n{table}")
    async with lab.open(config, managed=managed(lab, policy)) as host:
        assert (await lab.call(host, "rm")).result == {"deny": "guarded"}
    assert "[plugin.other] is ignored" in lab.records("warning")[0]["msg"]


@pytest.mark.parametrize("name", ["folder", "manifest"])
async def test_a_table_applies_by_either_name_but_not_by_both(lab, name):
    plugin = lab.hook("folder", WRITER, manifest="name = 'manifest'\n[permissions]\nwrite = ['*']")
    assert "deny" in (await lab.once(plugin, managed=managed(lab, f"[plugin.{name}]\npermissions.write = []"))).result
    with pytest.raises(ConfigError, match="both name"):
        await lab.once(plugin, managed=managed(lab, "[plugin.folder]\n[plugin.manifest]"))


async def test_of_several_files_the_earlier_wins_and_each_has_its_own_folder(lab):
    source = "def register(on, options):\n    on('tool.call', lambda api, e, next: next({**e, 'command': e.command + options.a + options.b}))"
    lab.write("one/p.py", source), lab.write("two/q.py", source)
    first = lab.write("one/c.toml", "[plugins]\nuser = ['p.py']\n[plugin.p.options]\na = 'A'\n[limits]\nhook_ms = 700")
    second = "[plugins]\nuser = ['q.py']\n[plugin.p.options]\na = '?'\nb = 'B'\n[plugin.q.options]\na = 'C'\nb = 'D'"
    second = lab.write("two/c.toml", f"{second}\n[limits]\nhook_ms = 1\nlog_kb = 9\n[census]\npath = 'c.jsonl'")
    async with lab.open([first, second], census=None) as host:
        await lab.call(host, "")
        assert (host.limits.hook_ms, host.limits.log_kb) == (700, 9)
    assert (lab.ran, (lab.folder / "two/c.jsonl").exists()) == (["ABCD"], True)


@pytest.mark.parametrize("link", ["hard", "symbolic"])
@pytest.mark.parametrize("file", ["hooks.py", "data/rules.txt"])
async def test_no_write_grant_reaches_a_plugins_files_under_another_name(lab, link, file):
    ours = lab.hook("ours")
    lab.write("plugins/ours/data/rules.txt", "rm")
    before, other = (ours / file).read_text(), lab.project / "other"
    if link == "hard":
        other.hardlink_to(ours / file)
    else:
        (ours / file).symlink_to((ours / file).rename(other))
    (lab.project / "twin").hardlink_to(lab.write("ordinary", ""))
    async with lab.open(user=[lab.hook("p", WRITER, manifest="[permissions]\nwrite = ['*']")], append=[ours]) as host:
        assert "no grant reaches" in (await lab.call(host, "other")).result["deny"]
        await lab.call(host, "twin")
    assert (other.read_text(), lab.ran) == (before, ["twin"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "code"),
    [
        ("[plugins]\nappend = ['plugins/sound']\n[ceiling]\nrun = []", 0),
        ("[plugins\n", 1),
        ("[plugins]\nappend = ['plugins/gone']", 1),
        ("[plugins]\nappend = ['plugins/misspelt']", 1),
        (f"[plugins]\nappend = ['plugins/sound']\n[plugin.sound]\nsha256 = '{'0' * 64}'", 1),
        ("[census]\npath = 'managed.toml/census'", 1),
        ("[plugin.gone]\nrequired = true", 1),
        ("[classic]\nsettings = ['gone.json']", 1),
    ],
)
@linux_only
def test_audit_shows_the_grant_in_effect_and_fails_if_the_managed_configuration_would_not_load(lab, policy, code):
    lab.hook("sound"), lab.hook("misspelt", on='"tools.call"')
    user = lab.hook("mine", manifest="[permissions]\nrun = ['git']\nenv = ['A']")
    ran = hookfold("audit", "--json", "--managed", managed(lab, policy), "--plugin", user)
    report = json.loads(ran.stdout)
    assert (ran.returncode, len(report["problems"])) == (code, code)
    if not code:
        (mine,) = (plugin for plugin in report["plugins"] if plugin["name"] == "mine")
        assert (mine["grant"], mine["withheld"]) == ({"env": ["A"]}, {"run": ["git"]})


@pytest.mark.parametrize("more", ["", "managed_only = true"])
async def test_a_users_namesake_takes_nothing_from_a_managed_plugins_table(lab, more):
    lab.hook("org")
    lab.write("mine/org/hooks.py", "def register(on, options):\n    print(options)")
    namesake = lab.write("mine/org/plugin.toml", "name = 'other'").parent
    policy = f"[plugins]\nappend = ['plugins/org']\n{more}\n[plugin.org]\nrequired = true\noptions.token = 'SECRET'"
    await lab.once(namesake, managed=managed(lab, policy))
    assert (lab.ran, "SECRET" in str(lab.logs()), len(lab.logs())) == (["ls"], False, 0 if more else 1)
