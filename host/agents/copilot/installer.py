"""Connects Copilot CLI by a file of hooks: in the user's folder, or among the machine's policy hooks.

Copilot CLI goes on as if there were no hook if one is slow, prints what is not JSON, or fails after a tool or on a
prompt. So each hook is a line of `sh` that prints a refusal unless `hook.py` has answered, which it does in time.
"""

import json
import shlex
import subprocess
from pathlib import Path

from hookfold.host.agents.connection import Agent, Changes, SystemConnection, text_of
from hookfold.host.agents.copilot import folders, hook, messages
from hookfold.host.agents.copilot.session_file import CopilotSession
from hookfold.host.agents.hook_settings import TIMEOUT_SECONDS
from hookfold.host.agents.instructions import object_in
from hookfold.host.agents.own_files import OwnFilesConnection

_POLICY_FOLDER = Path("/etc/github-copilot/policy.d")
_MANAGED_SETTINGS = Path("/etc/github-copilot/managed-settings.json")
_OPEN_CHANNELS = [
    "the output of a background command that has ended, and a failing tool's error, reach the model unmasked",
    "no hook sees MCP tools' descriptions, and commands that you type after `!` run unjudged",
]


class _CopilotHooks(OwnFilesConnection):
    """One file of hookfold's hooks. A command makes one, and uses it for a moment."""

    name = messages.NAME
    title = "Copilot CLI"
    TRIED_VERSION = "1.0.102"
    SWITCH_FILES = ("settings.json", "config.json", "hooks", "extensions")

    def _arguments(self, event: str) -> list[str]:
        """Return the arguments of `sh` for one event. In the script, `$0` is the refusal, and `$f` the facts."""
        *python, client, folder = self.client_argv()
        command = f'{shlex.join([*python, hook.__file__])} "$f" {shlex.join([client, folder])}'
        if messages.EVENTS[event] in ("before", "after") and (quick := self.quick_client_command()):
            command = f'{quick} "$f" "" {command}'
        facts = f"""f='{{"event": "{event}", "pid": "'$PPID'"}}'"""
        script = f'{facts}; {command}; case $? in 0) ;; {hook.HAS_NOTICES}) exit 2;; *) printf %s "$0";; esac'
        reason = f"hookfold's hook could not run, so this is refused. Perhaps {self.if_removed()}."
        return ["-c", script, json.dumps(hook.refusal(event, reason))]

    def files(self) -> Changes:
        hooks = {
            event: [
                {"type": "command", "exec": "/bin/sh", "args": self._arguments(event), "timeoutSec": TIMEOUT_SECONDS}
            ]
            for event in messages.EVENTS
        }
        return {self.place: json.dumps({"version": 1, "hooks": hooks}, indent=2) + "\n"}

    def is_present(self) -> bool:
        return "service/client.py" in (text_of(self.place) or "")

    def warnings(self, cwd: Path) -> list[str]:
        others = folders.other_rewriters(folders.users_folder(), cwd)
        return [*_OPEN_CHANNELS, *(f"a hook in {file} can rewrite a call after it is judged" for file in others)]

    def probe(self, message: bytes) -> bytes:
        argv = ["/bin/sh", *self._arguments("postToolUse")]
        return subprocess.run(argv, input=message, capture_output=True, timeout=TIMEOUT_SECONDS).stdout


class Copilot(_CopilotHooks):
    """The hooks in a user's folder. Their settings, and those of a project that they trust, can turn them off."""

    def __init__(self) -> None:
        super().__init__(folders.users_folder())
        self.place = self.folder / "hooks/hookfold.json"

    def problems(self, cwd: Path) -> list[str]:
        problems = super().problems(cwd)
        for file in folders.settings_files(self.folder, cwd):
            if object_in(file).get("disableAllHooks"):
                problems.append(f"hooks are turned off; remove `disableAllHooks` from {file}")
        if object_in(_MANAGED_SETTINGS).get("allowManagedHooksOnly"):
            remedy = f"ask for `hookfold install --system {self.name}`"
            problems.append(f"`allowManagedHooksOnly` in {_MANAGED_SETTINGS} turns your hooks off; {remedy}")
        # The keys of `disabledHooks` are hashes, so it cannot be told whose hooks they are.
        for file in folders.users_settings_files(self.folder):
            if object_in(file).get("disabledHooks"):
                problems.append(f"some hooks are turned off, perhaps hookfold's; remove `disabledHooks` from {file}")
        return problems


class SystemCopilot(SystemConnection, _CopilotHooks):
    """The policy hooks, which no setting turns off."""

    def __init__(self) -> None:
        super().__init__(_POLICY_FOLDER.parent)
        self.place = _POLICY_FOLDER / "hookfold.json"

    def by_hand(self) -> str:
        return f"{super().by_hand()}, as root"

    def problems(self, cwd: Path) -> list[str]:
        problems = super().problems(cwd)
        if not problems and (self.place.stat().st_uid != 0 or self.place.stat().st_mode & 0o022):
            problems.append(f"Copilot CLI skips {self.place}; make it root's, and writable by root alone")
        return problems


AGENT = Agent(messages, Copilot, CopilotSession, SystemCopilot)
