"""`hookfold install` with no CLI named, commands that take several things, and `doctor`'s warnings."""

import json
import os
import pty
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from homes import CLIS
from support import PATIENCE_SECONDS

from hookfold.host.agents import hook_settings
from hookfold.host.agents.connection import Connection, this_client
from hookfold.host.agents.registry import AGENTS
from hookfold.host.cli import main
from hookfold.host.plugin_store.starter import STARTER_PLUGINS
from hookfold.host.service import client

STARTERS = [f"{name}@builtin" for name in STARTER_PLUGINS]
UNHEARD = """
def register(on, options):
    @on("ui.render")
    async def draw(api, e, next):
        return await next(e)

    @on("tool.*")
    async def tools(api, e, next):
        return await next(e)

    @on("state.get")
    async def state(api, e, next):
        return await next(e)
"""


def run(*arguments, code=0):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.output


def files(home):
    return {path: path.read_bytes() for path in home.path.rglob("*") if path.is_file() and ".local" not in path.parts}


def listed(home):
    return tomllib.loads(home.config.read_text())["plugins"]["user"]


def connected():
    return [cli for cli in CLIS if AGENTS[cli].connection().is_present()]


@pytest.fixture
def on_path(home, monkeypatch):
    """Put a program on the path in Gemini CLI's name, which tells its version and leaves a file in the home."""

    def put(version="0.1.0"):
        program = home.write("bin/gemini", f'#!/bin/sh\ntouch "$HOME/litter"\necho {version}\n')
        program.chmod(0o755)
        home.environment["PATH"] = f"{program.parent}{os.pathsep}{os.defpath}"
        monkeypatch.setenv("PATH", home.environment["PATH"])

    return put


def at_a_terminal(home, answer):
    """Run `hookfold install` at 80 columns, and answer its question. Return its status and the screen's lines."""
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-m", "hookfold.host.cli", "install"]
    environment = home.environment | {"COLUMNS": "80", "TERM": "dumb"}
    with subprocess.Popen(argv, env=environment, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # which is how a terminal ends
            while True:
                shown += os.read(ours, 4096)
                if shown.endswith(b"[y/N]: "):
                    os.write(ours, answer)
    os.close(ours)
    return process.returncode, shown.decode().splitlines()


@pytest.mark.slow
def test_a_new_user_is_asked_and_then_guarded_and_a_second_run_asks_nothing(home, on_path):
    on_path()
    original = files(home)
    status, lines = at_a_terminal(home, b"n\n")
    assert (status, files(home)) == (1, original)
    assert all(word in "\n".join(lines) for word in ("Gemini CLI", "~/.gemini", *STARTER_PLUGINS))

    status, lines = at_a_terminal(home, b"y\n")
    assert status == 0 and max(map(len, lines)) <= 80, lines
    assert f"gemini: ok (plugins: {', '.join(STARTER_PLUGINS)})" in lines
    assert (listed(home), connected()) == (STARTERS, ["gemini"])

    installed = files(home)
    assert "Already connected: Gemini CLI" in run("install") and files(home) == installed


def test_nothing_is_changed_with_no_cli_with_no_terminal_or_in_a_dry_run(home, on_path):
    assert "no agent CLI is on your path" in run("install", "--yes", code=1) and not files(home)
    on_path()
    original = files(home)
    assert "run it again with --yes" in run("install", code=2)
    assert "secrets" in run("install", "--dry-run", "--yes")
    assert files(home) == original and not home.service.exists()


def test_a_users_file_that_cannot_be_read_stops_it_since_every_call_would_be_refused(home, on_path):
    on_path()
    home.write(home.config, "[plugins")
    assert "not valid TOML" in run("install", "--yes", code=2) and not connected()


@pytest.mark.slow
def test_a_cli_that_cannot_be_connected_holds_up_no_other_and_a_users_plugins_are_left(home, on_path):
    on_path()
    home.use("secrets@builtin", source=None)
    run("install", "codex")
    broken = home.write(".codex/config.toml", "a = ")
    assert "codex cannot be connected" in run("install", "--yes", code=1)
    assert (listed(home), broken.read_text()) == (["secrets@builtin"], "a = ") and "gemini" in connected()


def test_several_clis_are_connected_and_disconnected_at_once(home):
    taken = home.write(".claude/skills/hookfold/SKILL.md", "mine")
    assert "claude was not connected" in run("install", *CLIS, code=1)
    assert connected() == CLIS[1:] and not home.config.exists()
    taken.unlink()
    run("install", "claude")
    run("uninstall", "claude", "gemini", "copilot", "pi")
    assert connected() == ["codex"]
    run("uninstall")
    assert not files(home) and "No CLI was connected" in run("uninstall")


@pytest.mark.parametrize("option", ["--force", "--no-background-commands"])
def test_the_options_of_a_system_install_are_refused_without_it(home, option):
    assert "only with --system" in run("install", "codex", option, code=2) and not files(home)


def test_several_plugins_are_added_and_a_bare_shipped_name_is_one_unless_it_is_a_path(home):
    home.write(home.project / "secrets/hooks.py", UNHEARD)
    shown = run("plugin", "add", "--yes", "shell-guard", "protect-path", "secrets", "shell-guard@builtin", code=1)
    assert "did you mean 'protect-paths'" in shown and "write secrets@builtin" in shown
    first, second = listed(home)
    assert first == "shell-guard@builtin" and second.endswith("/secrets")
    assert "one source at a time" in run("plugin", "add", "a", "b", "--ref", "main", code=2)


@pytest.mark.slow
def test_hooks_that_a_connected_cli_never_raises_are_named_but_not_a_shipped_guards(home):
    hooks = {"hooks": {event: [{"hooks": [{"type": "command", "command": "true"}]}] for event in ("Setup", "Stop")}}
    settings = home.write("hooks.json", json.dumps(hooks))
    home.use("secrets@builtin", source=None, more=f"[classic]\nsettings = {json.dumps([str(settings)])}\n")
    run("install", "codex", "gemini")
    added = run("plugin", "add", "--yes", home.write("drawn.py", UNHEARD))
    assert "note: never raised behind codex or gemini: ui.render\n" in added
    named = [line.strip() for line in run("doctor").splitlines() if "Codex never raises" in line]
    assert named == [
        "warning: the plugin drawn hooks ui.render, which Codex never raises",
        f"warning: a command in {settings} hooks classic.Setup, which Codex never raises",
    ]


@pytest.mark.slow
def test_doctor_warns_of_a_newer_cli_and_has_the_project_examined_once(home, on_path, monkeypatch):
    tried = AGENTS["gemini"].connection().TRIED_VERSION
    monkeypatch.setattr(AGENTS["gemini"].connection, "version", Connection.version)
    home.use()
    run("install", "codex", "gemini")
    for version, is_newer in [(tried, False), ("0.9.0", False), ("0.1000.0-preview.1", True)]:
        on_path(version)
        assert (f"is newer than the one tried, {tried}" in run("doctor")) is is_newer
    assert not (home.path / "litter").exists()
    again = {"hookfold_probe": True, "cwd": str(home.project), "examined": [home.status()["pid"]]}
    assert json.loads(client.exchange(str(home.service), "codex", json.dumps(again).encode()))["plugins"] == []
    assert [one["plugins"] for one in json.loads(run("doctor", "--json"))["clis"] if one["installed"]] == [["mine"]] * 2


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh", "fish"])
def test_once_hookfold_is_gone_the_refusal_says_which_file_to_edit_and_what_to_delete(home, monkeypatch, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    connection = AGENTS["codex"].connection()
    assert isinstance(connection, hook_settings.CommandHookConnection)
    python, *flags, script = this_client()
    shutil.copy(Path(script).with_suffix(".pl"), home.path / "refusing.pl")
    refusing = home.write("refusing.py", "import sys; sys.stderr.write('a guard says no'); sys.exit(2)")

    def errors(*argv):
        monkeypatch.setattr(connection, "client_argv", lambda *rest: [*map(str, argv), "folder", *rest])
        command = connection.handler("before")["command"]
        done = subprocess.run(
            [shell, "-c", command], input="{}", capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
        assert done.returncode == 2
        return done.stderr

    for argv in ([home.path / "gone", *flags, script], [python, *flags, home.path / "gone"]):
        assert str(connection.file) in errors(*argv) and "delete each entry whose command names" in errors(*argv)
    assert errors(python, *flags, refusing) == "a guard says no"
