"""`install`, `uninstall` and `doctor`, under a temporary home."""

import json
import os
import tomllib

import pytest
from click.testing import CliRunner
from homes import CLIS

from hookfold.host.agents.registry import AGENTS
from hookfold.host.cli import main

OWN = '{"hooks": [{"type": "command", "command": "mine"}]}'
FILES = {"codex": ".codex/hooks.json", "gemini": ".gemini/settings.json"}
SETTINGS = [
    "",
    "{}",
    "{\n}\n",
    '{"hooks": {}}',
    '{"a":1,"hooks":{"SessionStart":[]}}',
    '\ufeff{\r\n\t"é": "\\u00e9 // no comment",\r\n\t"n": 1.50\r\n}\r\n',
    '{\n    "hooks": {\n        "SessionStart": [\n            ' + OWN + '\n        ],\n        "Other": 1\n    }\n}',
]
COMMENTED = ['// top\n{\n  "a": 1 // one\n  /* two, } */\n}\n', "{ // nothing\n}"]
CONFIGS = [
    '# mine\nmodel = "x"',
    "[a]\r\nb = 1\r\n\r\n",
    '[features] # mine\nunified_exec_tty = true\n[shell_environment_policy]\nset = { A = "1", BASH_ENV = "/mine" }',
    'features = {}\nshell_environment_policy.inherit = "core"\n',
    'features.x = true\n\n[shell_environment_policy.set]\r\nA = "1"\r\n',
    '[hooks.state."k"]\ntrusted_hash = "h"\n\n[z]\ny = 1\n',
    "",
    'hooks.state.x.trusted_hash = "1"\napproval_policy = "never"\n',
]


def run(*arguments, code=0):
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.output


def snapshot(home):
    paths = [path for path in home.path.rglob("*") if ".local" not in path.parts]
    return {path: path.is_file() and path.read_bytes() for path in paths}


def put(home, name, text):
    (path := home.write(name, "")).write_bytes(text.encode())
    return path


def there_and_back(home, cli):
    original = snapshot(home)
    assert "would" in run("install", cli, "--dry-run") and snapshot(home) == original
    run("install", cli)
    installed = snapshot(home)
    assert "wrote" not in run("install", cli) and snapshot(home) == installed != original
    run("uninstall", cli)
    assert snapshot(home) == original
    assert "was not connected" in run("uninstall", cli)


@pytest.mark.parametrize("cli", CLIS)
def test_uninstall_leaves_an_empty_home_empty(home, cli):
    there_and_back(home, cli)


@pytest.mark.parametrize(
    ("cli", "text"), [*((cli, text) for cli in FILES for text in SETTINGS), *(("gemini", text) for text in COMMENTED)]
)
def test_uninstall_leaves_settings_as_they_were_to_the_byte(home, cli, text):
    put(home, FILES[cli], text)
    there_and_back(home, cli)


@pytest.mark.parametrize("text", CONFIGS)
def test_and_codexs_configuration_too(home, text):
    put(home, ".codex/config.toml", text)
    there_and_back(home, "codex")


def test_what_was_added_since_stays_and_keeps_its_trust(home):
    run("install", "codex")
    file, config = home.path / FILES["codex"], home.path / ".codex/config.toml"
    settings = json.loads(file.read_text())
    settings["hooks"]["Stop"].append(json.loads(OWN))
    settings["hooks"]["PreToolUse"][0]["hooks"] += json.loads(OWN)["hooks"]
    file.write_text(json.dumps(settings))
    config.write_text(f'{config.read_text()}# a note\n[hooks.state."{file}:stop:1:0"]\ntrusted_hash = "mine"\n')
    run("uninstall", "codex")
    assert json.loads(file.read_text()) == {"hooks": {"PreToolUse": [json.loads(OWN)], "Stop": [json.loads(OWN)]}}
    assert "# a note" in config.read_text()
    assert tomllib.loads(config.read_text()) == {"hooks": {"state": {f"{file}:stop:0:0": {"trusted_hash": "mine"}}}}


@pytest.mark.parametrize(
    ("cli", "name", "text", "why"),
    [
        ("gemini", FILES["gemini"], '{"a": 1,}', "line 1 column"),
        ("gemini", FILES["gemini"], '{"hooks": {}, "hooks": {}}', "there twice"),
        ("gemini", FILES["gemini"], '{"hooks": {"BeforeTool": {}}}', "Expected `array`"),
        ("gemini", FILES["gemini"], "[]", "Expected `object`"),
        ("codex", FILES["codex"], "// no\n{}", "line 1 column"),
        ("codex", ".codex/config.toml", "a = ", "Invalid value"),
        ("codex", ".codex/config.toml", "hooks = 1", "Expected `object`"),
        ("codex", ".codex/config.toml", "hooks = {state = {}}", "a table of its own"),
        ("claude", ".claude/skills/hookfold/SKILL.md", "mine", "something else is there"),
        ("copilot", ".copilot/hooks/hookfold.json", "{}", "something else is there"),
        ("pi", ".pi/agent/extensions/hookfold.js", "mine", "something else is there"),
    ],
)
def test_settings_that_cannot_be_used_are_left_untouched(home, cli, name, text, why):
    put(home, name, text)
    original = snapshot(home)
    assert why in run("install", cli, code=1) and snapshot(home) == original


@pytest.mark.parametrize(
    ("cli", "variable", "name"),
    [
        ("claude", "CLAUDE_CONFIG_DIR", "skills/hookfold"),
        ("codex", "CODEX_HOME", "hooks.json"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini"),
        ("copilot", "COPILOT_HOME", "hooks/hookfold.json"),
        ("pi", "PI_CODING_AGENT_DIR", "extensions/hookfold.js"),
    ],
)
def test_each_clis_own_variable_names_its_folder(home, monkeypatch, cli, variable, name):
    monkeypatch.setenv(variable, str(home.path / "else"))
    run("install", cli)
    assert (home.path / "else" / name).exists() and not (home.path / f".{cli}").exists()


def test_a_linked_file_stays_a_link_and_keeps_its_mode(home):
    real, link = put(home, "dotfiles/gemini.json", "{}"), home.write(FILES["gemini"], "")
    link.unlink()
    link.symlink_to(real)
    real.chmod(0o640)
    run("install", "gemini")
    assert link.is_symlink() and "BeforeTool" in real.read_text() and os.stat(real).st_mode & 0o777 == 0o640


@pytest.mark.slow
def test_doctor_names_each_way_in_which_a_cli_would_skip_hookfold(home):
    assert "no CLI is connected" in run("doctor", code=1)
    home.use()
    for cli in CLIS:
        run("install", cli)
    lines = run("doctor").split("\n\nwarning: ")[0].splitlines()
    assert [line.split() for line in lines if not line.startswith("  warning: ")] == [
        *([f"{cli}:", "ok", "(plugins:", "mine)"] for cli in CLIS),
        [],
        ["plugin", "tier", "mode", "state"],
        ["mine", "user", "enforce", "loaded"],
    ]
    for name, old, new, problem in [
        (".codex/config.toml", "sha256:", "sha256:0", "does not trust"),
        (".codex/config.toml", "[shell", "features.hooks = false\n[shell", "turned off"),
        (".codex/hooks.json", '"onFailure": "block"', '"a": 1', "edited"),
        (".gemini/settings.json", "{", '{"hooksConfig": {"enabled": false},', "turned off"),
        (".gemini/settings.json", '"hooks": [', '"matcher": "x", "hooks": [', "a matcher"),
        (".gemini/settings.json", "{", "", "cannot be used"),
        (".claude/skills/hookfold/hooks/hooks.json", "register", "x", "edited"),
        (".copilot/hooks/hookfold.json", "600", "1", "edited"),
        (".pi/agent/extensions/hookfold.js", "block: true", "block: false", "edited"),
    ]:
        text = (file := home.path / name).read_text()
        file.write_text(text.replace(old, new, 1))
        assert problem in run("doctor", code=1)
        file.write_text(text)
    put(home, ".claude/settings.json", '{"disableAllHooks": true}')
    assert "remove `disableAllHooks`" in run("install", "claude", code=1)


@pytest.mark.parametrize(
    ("cli", "name", "text", "is_off"),
    [
        ("copilot", ".copilot/settings.json", '// mine\n{"disableAllHooks": true}', True),
        ("copilot", ".copilot/settings.json", '{"disableAllHooks": false}', False),
        ("copilot", ".copilot/config.json", '{"disabledHooks": ["1f"]}', True),
        ("copilot", "../project/.claude/settings.local.json", '{"disableAllHooks": true}', True),
        ("pi", ".pi/agent/settings.json", '\ufeff{"extensions": ["-extensions/hookfold.js"]}', True),
        ("pi", ".pi/agent/settings.json", '{"extensions": ["!*.js"]}', True),
        ("pi", ".pi/agent/settings.json", '{"extensions": ["!*.js", "+extensions/hookfold.js"]}', False),
        ("pi", ".pi/agent/settings.json", '{"extensions": ["!{hookfold,x}.js"]}', True),
        ("pi", ".pi/agent/extensions/.gitignore", "*\r\n", True),
        ("pi", ".pi/agent/extensions/.gitignore", "*\n!hookfold.js\n", False),
    ],
)
def test_a_setting_that_turns_hookfold_off_is_named(home, cli, name, text, is_off):
    run("install", cli)
    file = put(home, name, text)
    problems = AGENTS[cli].connection().problems(home.project)
    assert [file.name in problem for problem in problems] == [True] * is_off


def test_the_settings_of_a_cli_whose_folder_is_moved_are_protected_at_once(home, monkeypatch):
    def reply_to(command):
        return home.hook("codex", "PreToolUse-Bash", tool_input={"command": command})

    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(home.path / "else"))
    home.use("protect-paths@builtin", source=None)
    run("install", "codex")
    assert "decision" not in reply_to("rm ~/else/settings.json")
    run("install", "pi")
    for name in ("extensions/hookfold.js", "settings.json"):
        assert "protect-paths" in reply_to(f"rm ~/else/{name}")["reason"]
    assert "allowed" in run("explain", "rm ~/else/notes.txt")


def test_the_service_ends_with_the_last_connection(home):
    home.hookfold("install", "codex", "pi")
    home.hook("codex", "SessionStart")
    home.hookfold("uninstall", "codex")
    assert home.status()
    home.hookfold("uninstall")
    assert home.status() is None


def test_a_user_with_only_plugins_of_their_own_is_told_of_the_shipped_guards(home):
    run("install", "codex")
    for shipped, is_told in (((), True), (("secrets@builtin",), False)):
        home.use(*shipped)
        assert ("no shipped guard is on" in run("install", "--dry-run")) == is_told
