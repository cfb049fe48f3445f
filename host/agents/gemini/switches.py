"""Works out, as Gemini CLI would, what keeps hookfold's hooks from running in a folder.

There are two ways in. Hooks in its settings run only in a trusted folder. An extension's hooks run in any folder,
unless the extension is disabled. `hooksConfig` stops both.
"""

import os
import re
import sys
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from hookfold.host.agents.connection import text_of, unusable
from hookfold.host.agents.json_text import JsonText
from hookfold.host.base.values import Json

EXTENSION = "hookfold"


def user_folder() -> Path:
    return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home(), ".gemini")


def system_file() -> Path:
    """Return the settings that overrule every user's and project's."""
    folder = "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"
    return Path(os.environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or f"{folder}/settings.json")


def insecure_part(file: Path) -> Path | None:
    """Return a part of a system file's path that others than root may change. Gemini CLI then skips the file."""
    real = file.resolve()
    for part in (real, *real.parents, *file.parents):
        if part.exists() and (part.stat().st_uid != 0 or part.stat().st_mode & 0o022):
            return part
    return None


class _SettingsLayer(NamedTuple):
    file: Path
    settings: Json


def _read(file: Path) -> _SettingsLayer:
    """Read a file of Gemini CLI's. An absent or blank one is empty."""
    try:
        value = JsonText((text_of(file) or "").strip() or "{}", allows_comments=True).value
    except NotADirectoryError:
        value = {}
    except (ValueError, RecursionError) as error:
        raise unusable(file, error) from None
    if not isinstance(value, dict):
        raise unusable(file, "it is not a JSON object")
    return _SettingsLayer(file, value)


def _last_setting(layers: list[_SettingsLayer], *keys: str) -> tuple[Path | None, object]:
    """Return the file that decides a setting, and the value. What is no object hides the keys beneath it."""
    for layer in reversed(layers):
        value: object = layer.settings
        for key in keys:
            if not isinstance(value, dict):
                return layer.file, None
            if key not in value:
                break
            value = value[key]
        else:
            return layer.file, value
    return None, None


class Switches:
    """Gemini CLI's settings as they apply in one folder. `doctor` makes one, and uses it for a moment.

    A project that Gemini CLI has not asked about has its settings counted, since one key press puts them in force.
    """

    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd
        system = system_file()
        defaults = Path(os.environ.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json"))
        below = [] if insecure_part(defaults) else [_read(defaults)]
        above = [] if insecure_part(system) else [_read(system)]
        below.append(_read(user_folder() / "settings.json"))
        #: Whether the folder is trusted, or None if Gemini CLI will ask; and where that is said.
        self.is_trusted, self.trust_source = self._trust([*below, *above])
        if self.is_trusted is not False:
            below.append(_read(cwd / ".gemini/settings.json"))
        #: A later one overrules an earlier.
        self._layers = [*below, *above]

    def _trust(self, layers: list[_SettingsLayer]) -> tuple[bool | None, str]:
        for variable, value in (("GEMINI_RESTRICTED_MODE", "true"), ("GEMINI_CLI_TRUST_WORKSPACE", "false")):
            if os.environ.get(variable) == value:
                return False, f"`{variable}` in the environment"
        is_always_trusted = _last_setting(layers, "security", "folderTrust", "enabled")[1] is False
        if is_always_trusted or os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") == "true":
            return True, ""
        rules = _read(Path(os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or user_folder() / "trustedFolders.json"))
        for path in sorted(rules.settings, key=len, reverse=True):
            level = rules.settings[path]
            covered = Path(path).parent if level == "TRUST_PARENT" else Path(path)
            if self._cwd.resolve().is_relative_to(covered.resolve()):
                return level != "DO_NOT_TRUST", f"`{level}` for {path} in {rules.file}"
        return None, ""

    def against_hooks(self, name: str) -> list[str]:
        """Return the switches that stop the hooks of this name by both ways in, each with its remedy."""
        found = []
        file, enabled = _last_setting(self._layers, "hooksConfig", "enabled")
        if file and enabled not in (True, "true"):
            found.append(f"hooks are turned off; remove `hooksConfig.enabled` from {file}")
        for layer in self._layers:
            disabled = _last_setting([layer], "hooksConfig", "disabled")[1]
            if isinstance(disabled, list | str) and name in disabled:
                found.append(
                    f"hookfold's hooks are turned off; take {name} out of `hooksConfig.disabled` in {layer.file}"
                )
        return found

    def against_settings(self, events: Collection[str], file: Path) -> str | None:
        """Return why the hooks that `file` has for these events do not run here, if they do not."""
        if self.is_trusted is False:
            return f"this folder is untrusted ({self.trust_source})"
        files = [layer.file for layer in self._layers]
        later = self._layers[files.index(file) + 1 :] if file in files else []
        for layer in later:
            hooks = layer.settings.get("hooks", {})
            if not isinstance(hooks, dict) or any(not isinstance(hooks.get(event, []), list) for event in events):
                return f"`hooks` in {layer.file} replaces them"
        return None

    def against_extension(self) -> str | None:
        """Return why Gemini CLI does not load hookfold's extension here, if it does not."""
        file, allowed = _last_setting(self._layers, "security", "allowedExtensions")
        if allowed:
            return f"`security.allowedExtensions` in {file} keeps its extension out"
        enablement = _read(user_folder() / "extensions/extension-enablement.json")
        rules = _last_setting([enablement], EXTENSION, "overrides")[1]
        for rule in reversed(rules if isinstance(rules, list) else []):
            pattern = re.escape(str(rule).removeprefix("!")).replace(r"\*", ".*")
            if re.fullmatch(pattern, f"{self._cwd}/"):
                if not str(rule).startswith("!"):
                    break
                return f"its extension is disabled by `{EXTENSION}.overrides` in {enablement.file}"
        return None
