"""`hookfold explain`, as a user runs it. Each line that it suggests is then tried."""

import json

import pytest

GUARDS = "shell-guard@builtin", "protect-paths@builtin"
RULE = '[[rule]]\ncommand = "npm publish"\nwrite = "locked/**"\ndeny = "Publishing is done by CI."\n'


def verdict(home, command, code=1):
    return json.loads(home.hookfold("explain", command, "--json", code=code).splitlines()[0])


def test_it_gives_each_verdict_and_neither_runs_nor_records(home):
    home.use(*GUARDS, source=None, more=RULE)
    assert verdict(home, "touch ran", 0) == {"verdict": "allowed", "plugin": None, "reason": None}
    assert verdict(home, "npm publish") == {
        "verdict": "refused",
        "plugin": "config-rules",
        "reason": "Publishing is done by CI.",
    }
    asked = verdict(home, "terraform destroy")
    assert (asked["verdict"], asked["plugin"]) == ("ask", "shell-guard")
    assert asked["reason"].startswith("shell-guard (infrastructure): ")
    assert not (home.project / "ran").exists()
    assert [path for path in home.path.rglob("*") if path.is_file()] == [home.config]


@pytest.mark.parametrize("command", ["npm publish --tag 'a b' && rm -rf ~/x", 'echo "é" | tee locked/a ~/.bashrc'])
def test_the_lines_that_it_suggests_allow_the_command(home, command):
    home.use(*GUARDS, source=None, more=RULE)
    said = home.hookfold("explain", command, code=1)
    assert f"the rule at {home.config}:3" in said and "and then refused by" in said
    lines = [line.strip() for line in said.splitlines() if line.startswith("    ")]
    home.use(*GUARDS, source=None, more=RULE + "\n".join(lines))
    assert home.hookfold("explain", command).startswith("allowed (in force: config-rules, shell-guard")
    assert verdict(home, "npm publish")["verdict"] == "refused"


def test_it_suggests_no_line_that_would_allow_much_else(home):
    home.use(*GUARDS, source=None, more=RULE)
    for command in ("rm -rf /opt/*", "cat > locked/a"):
        assert " = [" not in home.hookfold("explain", command, code=1)


def test_a_projects_rules_count_once_they_are_trusted(home):
    home.write(home.project / ".hookfold/hookfold.toml", RULE)
    assert "is not trusted" in home.hookfold("explain", "npm publish")
    assert 'and 1 rule\nrule: command = ["npm publish"]' in home.hookfold("trust", "--yes")
    assert "and then run `hookfold trust`" in home.hookfold("explain", "npm publish", code=1)
    home.write(home.project / ".hookfold/hookfold.toml", "")
    assert verdict(home, "npm publish")["verdict"] == "refused"


def test_what_the_service_would_refuse_is_refused(home):
    home.use(source="def register(on, options:")
    assert "the plugin mine is not in force" in verdict(home, "ls")["reason"]
    home.use(source=None, more="[[rule]]\ncommand = 'a'")
    assert "hookfold.toml:3" in verdict(home, "ls")["reason"]


def test_rules_are_listed_and_are_not_removed_as_a_plugin_is(home):
    home.use(source=None, more=RULE)
    assert "the user file's [[rule]] tables" in home.hookfold("plugin", "list")
    assert "delete those" in home.hookfold("plugin", "remove", "config-rules", code=1)
    home.hookfold("plugin", "shadow", "config-rules")
    assert verdict(home, "npm publish", 0)["verdict"] == "allowed"


def test_hookfolds_own_data_and_census_are_as_protected_as_in_the_service(home):
    home.use("protect-paths@builtin", source=None)
    for command in ("rm -r ~/.local/share/hookfold/trust", "rm ~/.local/state/hookfold/census.jsonl"):
        assert "refused by protect-paths" in home.hookfold("explain", command, code=1)
