"""Connects Codex by command hooks in its hooks.json.

Codex skips a hook, in silence, unless its config.toml trusts it. Trust is a table whose key is the hook's file, event
and position, and which holds a hash of the hook. So this module keeps the two files in step.
"""

import contextlib
import hashlib
import json
import os
import re
import tomllib
from pathlib import Path

import msgspec

from hookfold.host.agents.codex import folders, messages, shell_startup, switches, toml_text
from hookfold.host.agents.codex.session_file import CodexSession
from hookfold.host.agents.codex.system import CodexSystem, with_codexs_fields
from hookfold.host.agents.connection import Agent, Changes, text_of, unusable
from hookfold.host.agents.dialect import MessageKind
from hookfold.host.agents.hook_settings import (
    CommandHookConnection,
    HookEntry,
    format_1_command,
)
from hookfold.host.base.values import Json


class Codex(CommandHookConnection):
    """Codex's folder for this user. A command makes one, and uses it for a moment."""

    name = messages.NAME
    title = "Codex"
    TRIED_VERSION = CodexSystem.TRIED_VERSION
    events = messages.EVENTS
    allows_comments = False

    def __init__(self) -> None:
        super().__init__(folders.users_folder())
        self.file = self.folder / "hooks.json"
        self._config = self.folder / "config.toml"

    def handler(self, kind: MessageKind) -> Json:
        return with_codexs_fields(super().handler(kind), kind)

    def format_1(self) -> dict[str, Json]:
        tell = {"type": "command", "command": format_1_command(self.name, is_gating=False), "timeout": 600}
        gate = tell | {"command": format_1_command(self.name, is_gating=True), "onFailure": "block"}
        gates = dict.fromkeys(("UserPromptSubmit", "PreToolUse", "PostToolUse"), gate)
        return gates | {"SessionStart": tell, "Stop": tell, "SessionEnd": tell | {"timeout": 3}}

    def _key(self, entry: HookEntry) -> str:
        """Return the key under which Codex keeps a hook's trust."""
        return f"{self.file}:{_snake_case(entry.event)}:{entry.group}:{entry.position}"

    def _read_config(self) -> tuple[str, Json, Json]:
        """Return the text of config.toml, all that it says except for hooks' trust, and that trust by key."""
        text = text_of(self._config) or ""
        try:
            return text, *_parse_config(text)
        except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
            raise unusable(self._config, error) from None

    def _with_trust(self, text: str, moves: dict[str, str | None], added: dict[str, str]) -> str:
        """Return config.toml's text with trust moved from key to key, and `added` trusted. A move to None removes.

        It is edited as text, so that nothing else changes, and then parsed to check that it means what it should.
        """
        rest, state = _parse_config(text)
        newline = "\r\n" if "\r\n" in text else "\n"
        for old, new in moves.items():
            header = rf"^[ \t]*{re.escape(_header(old))}"
            if new is None:
                text = re.sub(rf"(?m)(?:^\r?\n)?{header}.*\n?(?:^[ \t]*[\w\"'].*\n?)*", "", text)
            else:
                text = re.sub(f"(?m){header}", _header(new).replace("\\", r"\\"), text)
        for key, digest in added.items():
            if text:  # End its last line, and leave a blank one.
                text += newline if text.endswith("\n") else newline * 2
            text += f'{_header(key)}{newline}trusted_hash = "{digest}"{newline}'
        wanted = {new: table for key, table in state.items() if (new := moves.get(key, key))}
        with contextlib.suppress(tomllib.TOMLDecodeError):
            if _parse_config(text) == (rest, wanted | {key: {"trusted_hash": digest} for key, digest in added.items()}):
                return text
        raise unusable(self._config, 'write the trust of each hook as a table of its own, [hooks.state."KEY"]')

    def installing(self) -> Changes:
        """Add the hooks, their trust, and the settings that close a running command's channels."""
        document = self.with_ours()
        text, config, state = self._read_config()
        if not self.is_present() and self._config.exists():
            self.before.endings[str(self._config)] = text[len(text.rstrip()) :]
        files: Changes = {}
        if not switches.forbids_background_commands():
            text, files = shell_startup.installing(self, self._config, text, os.environ)
        # A second `[features]` is an error, and Codex's manual has people append one. So none is made here. The relay
        # refuses a terminal too.
        if "features" in config:
            text = toml_text.with_key(self._config, text, switches.TTY, False, self.before)
        ours = {self._key(entry): _hash(entry) for entry in self.entries(document) if entry.is_ours}
        wrong = {key: digest for key, digest in ours.items() if state.get(key) != {"trusted_hash": digest}}
        return files | {self._config: self._with_trust(text, dict.fromkeys(wrong), wrong), self.file: document.text}

    def uninstalling(self) -> Changes:
        """Remove all that `installing` added. A later hook moves up, and its trust must move with it."""
        changes = super().uninstalling()
        if not (changes or self.is_recorded):
            return {}
        if self._config.exists():
            before = list(self.entries(self.read()))
            moves: dict[str, str | None] = {self._key(entry): None for entry in before if entry.is_ours}
            kept = zip((one for one in before if not one.is_ours), self.entries(self.without_ours()), strict=True)
            moves |= {self._key(old): self._key(new) for old, new in kept if old != new}
            text = self._with_trust(self._read_config()[0], moves, {})
            for key in (switches.TTY, *reversed(shell_startup.KEYS)):
                text = toml_text.without_key(self._config, text, key, self.before)
            changes[self._config] = self.restored(self._config, text, is_empty=not text.strip())
        return changes | dict.fromkeys(shell_startup.paths(self.folder))

    def by_hand(self) -> str:
        return f"{super().by_hand()}; and in {self._config}, delete BASH_ENV, ZDOTDIR and SHLVL"

    def warnings(self, cwd: Path) -> list[str]:
        return switches.open_channels(cwd)

    def problems(self, cwd: Path) -> list[str]:
        """Check the hooks, the switches and the trust. If Codex is on the path, ask it which hooks run in `cwd`."""
        if problems := super().problems(cwd):
            return problems
        if not CodexSystem().is_present():  # Otherwise the managed hooks guard, whatever becomes of these.
            problems = switches.hooks_turned_off(cwd) or self._skipped_hooks(cwd)
        if not self.is_outdated():
            problems += switches.channels_reopened(cwd, self)
        return problems

    def _skipped_hooks(self, cwd: Path) -> list[str]:
        state = self._read_config()[2]
        ours = [entry for entry in self.entries(self.read()) if entry.is_ours]
        tables = [(entry, state.get(self._key(entry), {})) for entry in ours]
        skipped = [
            one.event
            for one, table in tables
            if table.get("trusted_hash") != _hash(one) or table.get("enabled") is False
        ]
        if skipped:
            why = f"Codex does not trust hookfold's hooks on {', '.join(skipped)}, and skips them in silence"
            return [f"{why}; {self.reinstall()}, or trust them with /hooks in Codex"]
        try:
            running = switches.hooks_that_run(cwd)
        except (OSError, ValueError, LookupError, TypeError) as error:
            return [f"`codex app-server` did not list its hooks ({error}); upgrade Codex, or mend its configuration"]
        if running is not None and (skipped := [entry.event for entry in ours if self._key(entry) not in running]):
            why = f"Codex says that it will not run hookfold's hooks on {', '.join(skipped)} in {cwd}"
            return [f"{why}; look at /hooks in Codex, and at any policy that your organisation gives it"]
        return []


def _parse_config(text: str) -> tuple[Json, Json]:
    """Return a configuration without its `hooks.state`, and that table."""
    config = toml_text.parsed(text)
    config["hooks"] = msgspec.convert(config.get("hooks", {}), Json)
    return config, msgspec.convert(config["hooks"].pop("state", {}), dict[str, Json])


def _header(key: str) -> str:
    return f"[hooks.state.{json.dumps(key, ensure_ascii=False)}]"


def _snake_case(event: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower()


def _hash(entry: HookEntry) -> str:
    """Return the hash by which Codex trusts a hook."""
    identity = {"event_name": _snake_case(entry.event), "hooks": [{**entry.handler, "async": False}]}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


AGENT = Agent(messages, Codex, CodexSession, CodexSystem)
