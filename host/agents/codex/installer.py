"""Connects Codex by command hooks in its hooks.json.

Codex skips a hook, in silence, unless its config.toml trusts it. Trust is a table whose key is the hook's file, event
and position, and which holds a hash of the hook. So this module keeps the two files in step.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
import subprocess
import threading
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from hookfold.host.agents.codex import messages
from hookfold.host.agents.connection import Agent, Changes, text_of, unusable
from hookfold.host.agents.dialect import MessageKind
from hookfold.host.agents.hook_settings import (
    GATING_KINDS,
    TIMEOUT_SECONDS,
    CommandHookConnection,
    HookEntry,
    format_1_command,
)
from hookfold.host.base.values import Json

_QUERY_SECONDS = 30
#: The most that Codex allows.
_SESSION_END_SECONDS = 3


class Codex(CommandHookConnection):
    """Codex's folder for this user. A command makes one, and uses it for a moment."""

    name = messages.NAME
    title = "Codex"
    TRIED_VERSION = "0.177.3"
    events = messages.EVENTS
    allows_comments = False

    def __init__(self) -> None:
        given = os.environ.get("CODEX_HOME")
        super().__init__(Path(os.path.realpath(given)) if given else Path.home() / ".codex")  # as Codex spells it
        self.file = self.folder / "hooks.json"
        self._config = self.folder / "config.toml"

    def handler(self, kind: MessageKind) -> Json:
        handler = super().handler(kind) | {"timeout": _SESSION_END_SECONDS if kind == "end" else TIMEOUT_SECONDS}
        return handler | ({"onFailure": "block"} if kind in GATING_KINDS else {})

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

    def _with_trust(self, moves: dict[str, str | None], added: dict[str, str]) -> str:
        """Return config.toml with trust moved from key to key, and `added` trusted. A move to None removes.

        It is edited as text, so that nothing else changes, and then parsed to check that it means what it should.
        """
        text, rest, state = self._read_config()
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
        document = self.with_ours()
        text, _, state = self._read_config()
        if not self.is_present() and self._config.exists():
            self.before.endings[str(self._config)] = text[len(text.rstrip()) :]
        ours = {self._key(entry): _hash(entry) for entry in self.entries(document) if entry.is_ours}
        wrong = {key: digest for key, digest in ours.items() if state.get(key) != {"trusted_hash": digest}}
        return {self._config: self._with_trust(dict.fromkeys(wrong), wrong), self.file: document.text}

    def uninstalling(self) -> Changes:
        """Remove hookfold's hooks and their trust. A later hook moves up, and its trust must move with it."""
        if not (changes := super().uninstalling()) or not self._config.exists():
            return changes
        before = list(self.entries(self.read()))
        moves: dict[str, str | None] = {self._key(entry): None for entry in before if entry.is_ours}
        pairs = zip((entry for entry in before if not entry.is_ours), self.entries(self.without_ours()), strict=True)
        text = self._with_trust(moves | {self._key(old): self._key(new) for old, new in pairs if old != new}, {})
        return changes | {self._config: self.restored(self._config, text, is_empty=not text.strip())}

    def problems(self, cwd: Path) -> list[str]:
        """Check the hooks, the feature's switch and the trust. If Codex is on the path, ask it which hooks run."""
        if problems := super().problems(cwd):
            return problems
        _, config, state = self._read_config()
        ours = [entry for entry in self.entries(self.read()) if entry.is_ours]
        features = config.get("features", {})
        if isinstance(features, dict) and any(features.get(name) is False for name in ("hooks", "codex_hooks")):
            return [f"hooks are turned off; remove that from `[features]` in {self._config}"]
        tables = [(entry, state.get(self._key(entry), {})) for entry in ours]
        skipped = [
            one.event
            for one, table in tables
            if table.get("trusted_hash") != _hash(one) or table.get("enabled") is False
        ]
        if not skipped and (program := shutil.which("codex")):
            try:
                running = _hooks_that_run(program)
            except (OSError, ValueError, LookupError, TypeError) as error:
                return [
                    f"`codex app-server` did not list its hooks ({error}); upgrade Codex, or mend its configuration"
                ]
            skipped = [entry.event for entry in ours if self._key(entry) not in running]
        if skipped:
            why = f"Codex does not trust hookfold's hooks on {', '.join(skipped)}, and skips them in silence"
            return [f"{why}; {self.reinstall()}, or trust them with /hooks in Codex"]
        return []


def _parse_config(text: str) -> tuple[Json, Json]:
    """Return a configuration without its `hooks.state`, and that table."""
    config = tomllib.loads(text.removeprefix("\ufeff"))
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


def _hooks_that_run(program: str) -> set[str]:
    """Ask `codex app-server` for the keys of the hooks that are trusted and enabled."""
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "hookfold", "version": "1"}}},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(Path.home())]}},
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


AGENT = Agent(messages, Codex)
