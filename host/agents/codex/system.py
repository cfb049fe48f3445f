"""Connects Codex for every user, by managed hooks in requirements.toml, which need no trust and have no switch.

The hooks are one block of text between two comments, so that all else in the file stays as it is.
"""

import json
import re
import tomllib
from pathlib import Path

from hookfold.host.agents.codex import folders, messages, shell_startup, switches, toml_text
from hookfold.host.agents.codex.switches import BACKGROUND, HOOKS, TTY
from hookfold.host.agents.connection import Changes, SystemConnection, text_of, unusable
from hookfold.host.agents.dialect import MessageKind
from hookfold.host.agents.hook_settings import GATING_KINDS, TIMEOUT_SECONDS, CommandHookConnection
from hookfold.host.agents.json_text import JsonText
from hookfold.host.base.values import Json

#: The most that Codex allows.
_SESSION_END_SECONDS = 3
_MANAGED_DIR = ("hooks", "managed_dir")
#: All that may be set in requirements.toml, the last first.
_REQUIRED: list[toml_text.Key] = [BACKGROUND, _MANAGED_DIR, TTY, HOOKS]
_BEGIN = "# The hooks of `hookfold install --system` begin here."
_END = "# The hooks of `hookfold install --system` end here."
_BLOCK = re.compile(rf"\n{re.escape(_BEGIN)}.*?{re.escape(_END)}\r?\n?", re.DOTALL)


def with_codexs_fields(handler: Json, kind: MessageKind) -> Json:
    """Return a handler with its timeout, and for a gate the field that makes any failure a refusal."""
    handler = handler | {"timeout": _SESSION_END_SECONDS if kind == "end" else TIMEOUT_SECONDS}
    return handler | ({"onFailure": "block"} if kind in GATING_KINDS else {})


class CodexSystem(SystemConnection, CommandHookConnection):
    """Codex's folder for the whole machine. A command makes one, and uses it for a moment.

    The hooks have the same form as in hooks.json, so the checks of `CommandHookConnection` serve. Only the writing
    differs. The shells' variables cannot be required, and go into the machine's config.toml.
    """

    name = messages.NAME
    title = "Codex"
    TRIED_VERSION = "0.177.3"
    events = messages.EVENTS
    allows_comments = False
    can_forbid_background_commands = True

    def __init__(self) -> None:
        super().__init__(folders.SYSTEM_FOLDER)
        self.file = self.folder / "requirements.toml"
        self._config = self.folder / "config.toml"

    def handler(self, kind: MessageKind) -> Json:
        return with_codexs_fields(super().handler(kind), kind)

    def by_hand(self) -> str:
        return f"as root, delete its hooks from {self.file}, and BASH_ENV, ZDOTDIR and SHLVL from {self._config}"

    def read(self) -> JsonText:
        hooks = toml_text.read(self.file).get("hooks", {})
        return JsonText(json.dumps({"hooks": hooks}, default=str), allows_comments=False)

    def _without_ours(self) -> tuple[str, str]:
        """Return the texts of requirements.toml and config.toml as they would be without hookfold."""
        for file in (self.file, self._config):
            toml_text.read(file)  # It refuses a file that is broken.
        requirements = _BLOCK.sub("", text_of(self.file) or "")
        for key in _REQUIRED:
            requirements = toml_text.without_key(self.file, requirements, key, self.before)
        config = text_of(self._config) or ""
        for key in reversed(shell_startup.KEYS):
            config = toml_text.without_key(self._config, config, key, self.before)
        return requirements, config

    def _with_only(self, requirements: str, config: str, files: Changes) -> Changes:
        """Return the changes that leave these texts, and no start-up files but these."""
        texts = {self._config: config, self.file: requirements}
        kept = {file: text for file, text in texts.items() if text or file.exists()}
        restored = {file: self.restored(file, text, is_empty=not text.strip()) for file, text in kept.items()}
        return files | restored | {path: None for path in shell_startup.paths(self.folder) if path not in files}

    def installing(self) -> Changes:
        text, config = self._without_ours()
        self.before.replaced = {}
        settings: dict[toml_text.Key, str | bool] = {HOOKS: True, TTY: False}
        if toml_text.value_at(toml_text.parsed(text), _MANAGED_DIR) is None:
            settings[_MANAGED_DIR] = str(self.folder)
        if self.before.no_background_commands:
            settings[BACKGROUND] = False
        for key, value in settings.items():
            text = toml_text.with_key(self.file, text, key, value, self.before)
        files: Changes = {}
        if toml_text.value_at(toml_text.parsed(text), BACKGROUND) is not False:
            config, files = shell_startup.installing(self, self._config, config, {})
        text += self._block()
        try:
            toml_text.parsed(text)
        except tomllib.TOMLDecodeError:
            raise unusable(self.file, "write each of its hooks as a table of its own, [[hooks.EVENT]]") from None
        return self._with_only(text, config, files)

    def _block(self) -> str:
        lines = ["", _BEGIN]
        for event, kind in self.events.items():
            lines += [f"[[hooks.{event}]]", f"[[hooks.{event}.hooks]]"]
            lines += [f"{name} = {json.dumps(one, ensure_ascii=False)}" for name, one in self.handler(kind).items()]
        return "\n".join([*lines, _END, ""])

    def uninstalling(self) -> Changes:
        if not (self.is_present() or self.is_recorded):
            return {}
        return self._with_only(*self._without_ours(), {})

    def problems(self, cwd: Path) -> list[str]:
        if problems := super().problems(cwd):
            return problems
        if toml_text.value_at(toml_text.read(self.file), HOOKS) is not True:
            return [
                f"`features.hooks = true` is missing from {self.file}, so hooks can be turned off; {self.reinstall()}"
            ]
        return switches.channels_reopened(cwd, self)

    def warnings(self, cwd: Path) -> list[str]:
        return switches.open_channels(cwd)
