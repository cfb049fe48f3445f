"""`hookfold audit` shows what is enforced, and who could change it."""

import json

import pytest
from homes import SECRET, Home
from support import linux_only

from hookfold.host.audit.plugins import audit_plugins
from hookfold.host.config.arguments import Arguments

GUARD = 'def register(on, options):\n    on("tool.check", lambda api, e, next: next(e))\n'


@linux_only
@pytest.mark.slow
def test_it_shows_modes_failures_options_rules_command_hooks_and_the_users_own_plugins(tmp_path):
    home = Home(tmp_path.resolve())
    hook = {"type": "command", "command": f"check --token {SECRET}"}
    home.write("etc/hooks.json", json.dumps({"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]}}))
    home.write("etc/org.py", GUARD)
    managed = home.write(
        "etc/managed.toml",
        """
        plugins.append = ["org.py"]
        plugin.org.mode = "shadow"
        classic.settings = ["hooks.json"]
        tools.run = { as = "Bash" }
        rule = [{ command = "npm publish", deny = "By CI." }]
        census.otlp = { endpoint = "https://collector.example", headers = { key = "not-for-reports" } }
        """,
    )
    home.use("undo@builtin", source=GUARD, more='[plugin.mine]\nfail = "open"\n[plugin.undo.options]\ndays = 3')
    report = json.loads(home.hookfold("audit", "--managed", managed, "--json"))
    plugins = {plugin["name"]: plugin for plugin in report["plugins"]}
    assert [(plugins[name]["mode"], plugins[name]["gating"][0]["fail"]) for name in ("org", "mine")] == [
        ("shadow", "closed"),
        ("enforce", "open"),
    ]
    assert plugins["undo"]["options"]["days"] == 3
    shown = home.hookfold("audit", "--managed", managed)
    for part in (
        "ENFORCES NOTHING",
        'command = ["npm publish"]; deny = "By CI."',
        "PreToolUse Bash: check --token [masked: github-token] (managed",
        "run: Bash (managed)",
        "to https://collector.example, by the managed file, without summaries",
    ):
        assert part in shown
    assert not any(secret in shown + json.dumps(report) for secret in (SECRET, "not-for-reports"))


@pytest.mark.parametrize("name", [None, "etc", "etc/managed.toml", "etc/org/hooks.py", "etc/hooks.json", "check"])
def test_whatever_others_can_write_of_the_managed_configuration_is_a_problem(lab, name):
    hook = {"type": "command", "command": f"/usr/bin/env {'A=1 ' * 20} sh -e {lab.write('check', '')} now"}
    lab.write("etc/hooks.json", json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}}))
    lab.write("etc/org/hooks.py", GUARD)
    managed = lab.write("etc/managed.toml", 'plugins.append = ["org"]\nclassic.settings = ["hooks.json"]')
    for path in (lab.folder, *lab.folder.rglob("*")):
        path.chmod(0o775 if name and path == lab.folder / name else 0o755)
    problems = audit_plugins(Arguments(managed=managed)).problems
    assert (
        [problem.rpartition("chmod go-w ")[2] for problem in problems] == [str(lab.folder / name)]
        if name
        else not problems
    )


def test_a_managed_plugin_that_fails_only_as_it_registers_is_a_problem(lab):
    lab.write("org.py", GUARD + "    1 / 0\n")
    managed = lab.write("managed.toml", 'plugins.append = ["org.py"]')
    assert "ZeroDivisionError" in audit_plugins(Arguments(managed=managed)).problems[0]
