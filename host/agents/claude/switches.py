"""Finds the settings that keep Claude Code from loading a mod, of which it says nothing in a session."""

import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

from hookfold.host.agents.connection import text_of
from hookfold.host.base.values import Json
from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.worktrees import git_root, main_checkout
from hookfold.protocol.text import printable

#: Each of these has Claude Code load only managed mods. It ignores them in a project's `env`.
_VARIABLES = ("CLAUDE_CODE_SAFE_MODE", "CLAUDE_CODE_SIMPLE")
#: The managed settings that do the same.
_MANAGED_ONLY = (
    ("allowManagedHooksOnly",),
    ("pluginConfigs", "cc-plugin-sec-default@builtin", "options", "allowManagedModsOnly"),
)
_ASK_ADMINISTRATOR = "an administrator can run `hookfold install --system claude`"


class Setting(NamedTuple):
    """The value in force for a key, and the file that gives it."""

    value: object
    file: Path | None


def managed_folder() -> Path:
    return Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")


def managed_files() -> list[Path]:
    """Return the files of managed settings, of which a later one overrules an earlier."""
    folder = managed_folder()
    drop_ins = [file for file in folder.glob("managed-settings.d/*.json") if not file.name.startswith(".")]
    return [folder / "managed-settings.json", *sorted(drop_ins)]


def _project_files(cwd: Path) -> list[Path]:
    """Return a session's project settings, of which a later one overrules an earlier.

    The shared file is read only where the session starts. The local one is also read at the top of the repository,
    which for a linked worktree is the main one.
    """
    local = ".claude/settings.local.json"
    return [cwd / ".claude/settings.json", cwd / local, main_checkout(git_root(cwd)) / local]


def _read(file: Path) -> Json:
    """Return a file's settings. Claude Code goes on without a file that it cannot parse, and says so itself."""
    try:
        settings = json.loads((text_of(file) or "").removeprefix("\ufeff"))
    except (OSError, Rejected, ValueError, RecursionError):
        return {}
    return settings if isinstance(settings, dict) else {}


def setting(files: list[Path], *keys: str) -> Setting:
    """Return what the last of these files that has the key gives it."""
    for file in reversed(files):
        value: object = _read(file)
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return Setting(value, file)
    return Setting(None, None)


def against_managed_mod(plugin: str) -> list[str]:
    """Return the problems with settings that turn off the mod of `install --system`. Only managed ones can."""
    managed = managed_files()
    return [*_all_hooks_off(managed), *_plugin_off(managed, plugin)]


def against_users_mod(plugin: str, users_file: Path, cwd: Path) -> list[str]:
    """Return the problems with settings that turn off a user's mod, in a session that starts in `cwd`."""
    managed = managed_files()
    project = _project_files(cwd)
    # A project's `"disableAllHooks": false` does not undo the user's `true`.
    problems = _all_hooks_off([users_file, *managed]) + _all_hooks_off([*project, *managed])
    problems += _plugin_off([users_file, *project, *managed], plugin)
    problems += _namesakes([users_file, *project], plugin)
    for keys in _MANAGED_ONLY:
        found = setting(managed, *keys)
        if found.value is True:
            problems.append(f"`{keys[-1]}` in {found.file} keeps a user's mod from loading; {_ASK_ADMINISTRATOR}")
    for name in _VARIABLES:
        found = setting([users_file, *managed], "env", name)
        value = found.value if found.file else os.environ.get(name)
        if str(value).strip().lower() in ("1", "true", "yes", "on"):
            place = f"`env` in {found.file}" if found.file else "your environment"
            problems.append(f"mods are turned off; remove `{name}` from {place}")
    return list(dict.fromkeys(problems))


def hidden_from_users_mod() -> list[str]:
    """Return the warning for a machine with managed settings, where Claude Code shows a user's mod only part."""
    files = [file for file in managed_files() if _read(file)]
    seated = setting(files, "prependPlugins").value
    if not files or (isinstance(seated, list) and "sec-default@builtin" not in str(seated)):
        return []
    return [
        f"because of {files[0]}, instructions, skills' text and Stop are kept from a user's mod, so they are not "
        f"judged or masked; {_ASK_ADMINISTRATOR}"
    ]


def _all_hooks_off(files: list[Path]) -> list[str]:
    found = setting(files, "disableAllHooks")
    return [f"hooks are turned off; remove `disableAllHooks` from {found.file}"] if found.value is True else []


def _plugin_off(files: list[Path], plugin: str) -> list[str]:
    found = setting(files, "enabledPlugins", plugin)
    if found.value is not False:
        return []
    return [f"the mod is turned off; remove `{plugin}` from `enabledPlugins` in {found.file}"]


def _namesakes(files: list[Path], plugin: str) -> list[str]:
    """Return the problems with enabled plugins that have the mod's name, since Claude Code loads one in its place."""
    prefix = f"{plugin.partition('@')[0]}@"
    tables = [table for file in files if isinstance(table := _read(file).get("enabledPlugins"), dict)]
    others = {name for table in tables for name in table if name.startswith(prefix) and name != plugin}
    found = {name: setting(files, "enabledPlugins", name) for name in sorted(others)}
    return [
        f"another plugin takes the mod's place; remove `{printable(name)}` from `enabledPlugins` in {enabled.file}"
        for name, enabled in found.items()
        if enabled.value
    ]
