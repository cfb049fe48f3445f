"""Finds the settings that turn hookfold off behind Codex, or reopen a running command's channels, for `doctor`.

Codex lays its files over each other: the machine's, the user's, a profile, and then each `.codex/config.toml` from a
trusted project's root down to the folder. What requirements.toml says holds over all of them.
"""

import json
import shutil
import subprocess
import threading
from pathlib import Path
from typing import Any

from hookfold.host.agents.codex import folders, shell_startup, toml_text
from hookfold.host.agents.codex.toml_text import Key, value_at
from hookfold.host.agents.connection import Connection

REQUIREMENTS = folders.SYSTEM_FOLDER / "requirements.toml"
HOOKS = ("features", "hooks")
TTY = ("features", "unified_exec_tty")
BACKGROUND = ("features", "unified_exec")
_OLD_HOOKS = ("features", "codex_hooks")
_QUERY_SECONDS = 30


def forbids_background_commands() -> bool:
    return value_at(toml_text.read(REQUIREMENTS), BACKGROUND) is False


def _layers(cwd: Path) -> list[Path]:
    """Return the files that hold in this folder with no profile, the strongest last.

    A project that Codex has yet to ask about counts, since one answer makes it hold.
    """
    own = folders.users_folder() / "config.toml"
    config = toml_text.read(own)
    projects = folders.configured_project_folders(cwd, config)
    files = [folders.SYSTEM_FOLDER / "config.toml", own]
    for folder in projects:
        levels = (value_at(config, ("projects", str(one), "trust_level")) for one in (folder, projects[0]))
        if next(filter(None, levels), None) != "untrusted" and folder / ".codex" != own.parent:
            files.append(folder / ".codex/config.toml")
    return [*files, folders.SYSTEM_FOLDER / "managed_config.toml"]


def _in_force(key: Key, cwd: Path) -> tuple[Path | None, Any]:
    """Return the file that decides a key in this folder, and its value there."""
    for file in (REQUIREMENTS, *reversed(_layers(cwd))):
        if (value := value_at(toml_text.read(file), key)) is not None:
            return file, value
    return None, None


def _deciders(key: Key, cwd: Path) -> list[tuple[Path | None, Any]]:
    """Return what `_in_force` does, and the same for each profile that could be laid over it."""
    found = [_in_force(key, cwd)]
    if found[0][0] != REQUIREMENTS:
        profiles = sorted(folders.users_folder().glob("*.config.toml"))
        found += [(file, value) for file in profiles if (value := value_at(toml_text.read(file), key)) is not None]
    return found


def hooks_turned_off(cwd: Path) -> list[str]:
    """Return the settings that keep a user's hooks from running in this folder."""
    remedy = "run `hookfold install --system codex` as root"
    if toml_text.read(REQUIREMENTS).get("allow_managed_hooks_only") is True:
        return [f"`allow_managed_hooks_only` in {REQUIREMENTS} makes Codex skip hookfold's hooks; {remedy}"]
    if _in_force(HOOKS, cwd) == (REQUIREMENTS, True):
        return []
    return [
        f"hooks are turned off by `{'.'.join(key)} = false` in {file}; remove that, or {remedy}"
        for key in (HOOKS, _OLD_HOOKS)
        for file, value in _deciders(key, cwd)
        if value is False
    ]


def channels_reopened(cwd: Path, connection: Connection) -> list[str]:
    """Return the settings that undo what `install` did about running commands."""
    if forbids_background_commands():
        return []
    problems = [
        f"`{'.'.join(TTY)} = true` in {file} lets the model type into a command unjudged; remove that"
        for file, value in _deciders(TTY, cwd)
        if value is True
    ]
    places = (connection.folder, folders.users_folder(), folders.SYSTEM_FOLDER)
    sound = [shell_startup.settings(folder) for folder in places if shell_startup.is_sound(folder)]
    leak = "so the model reads a running command's output unmasked"
    for key in shell_startup.KEYS:
        for file, value in _deciders(key, cwd):
            if any(settings[key] == value for settings in sound):
                continue
            if file is None or file == connection.folder / "config.toml":
                what = f"`{'.'.join(key)}` in {connection.folder / 'config.toml'}, or its file, is missing or edited"
                problems.append(f"{what}, {leak}; {connection.reinstall()}")
            else:
                problems.append(f"`{'.'.join(key)}` in {file} replaces hookfold's, {leak}; remove that")
    for key in (("shell_environment_policy", name) for name in ("include_only", "filters")):
        file, patterns = _in_force(key, cwd)
        if isinstance(patterns, dict):
            patterns = [pattern for pattern, action in patterns.items() if action == "include"]
        if patterns and (dropped := shell_startup.left_out_by(patterns)):
            problems.append(f"`{'.'.join(key)}` in {file} leaves out {' and '.join(dropped)}, {leak}; add that")
    return problems


def open_channels(cwd: Path) -> list[str]:
    """Return what no hook can close behind Codex, and what closing a channel costs."""
    warnings = [
        "no hook sees the result of a patch or an MCP tool that fails, MCP tools' descriptions, images, "
        "or the provider's web search"
    ]
    if forbids_background_commands():
        cost = "no command runs in the background, and each is ended after 10 s unless the model asks for longer"
        return [*warnings, f"{cost} (`{'.'.join(BACKGROUND)} = false` in {REQUIREMENTS})"]
    shell = "with no transcript, or if a script computes a shell's name, a command in `sh` is unmasked as it runs"
    if _in_force(TTY, cwd)[1] is None:
        config = folders.users_folder() / "config.toml"
        shell += f", and can be typed into unless `{TTY[1]} = false` is under `[features]` in {config}"
    return [*warnings, shell]


def hooks_that_run(cwd: Path) -> set[str] | None:
    """Ask `codex app-server` for the keys of the hooks that it would run here. Return None if it is not on the path."""
    if not (program := shutil.which("codex")):
        return None
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "hookfold", "version": "1"}}},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(cwd)]}},
    ]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([program, "app-server"], **pipes) as server:
        assert server.stdin and server.stdout
        deadline = threading.Timer(_QUERY_SECONDS, server.terminate)
        deadline.start()
        try:
            for request in requests:
                server.stdin.write(json.dumps(request).encode() + b"\n")
                server.stdin.flush()
                while (reply := json.loads(server.stdout.readline())).get("id") != request["id"]:
                    pass
        finally:
            deadline.cancel()
            server.terminate()
    hooks = [hook for listed in reply["result"]["data"] for hook in listed["hooks"]]
    return {
        hook["key"] for hook in hooks if hook["trustStatus"] in ("trusted", "managed") and hook.get("enabled", True)
    }
