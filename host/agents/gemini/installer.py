"""Connects Gemini CLI by command hooks in its settings.json."""

import os
from pathlib import Path

from hookfold.host.agents.connection import Agent
from hookfold.host.agents.dialect import MessageKind
from hookfold.host.agents.gemini import messages
from hookfold.host.agents.hook_settings import TIMEOUT_SECONDS, CommandHookConnection, format_1_command
from hookfold.host.base.values import Json


class Gemini(CommandHookConnection):
    """Gemini CLI's folder for this user."""

    name = messages.NAME
    title = "Gemini CLI"
    TRIED_VERSION = "0.72.0"
    events = messages.EVENTS
    allows_comments = True

    def __init__(self) -> None:
        super().__init__(Path(os.environ.get("GEMINI_CLI_HOME") or Path.home(), ".gemini"))
        self.file = self.folder / "settings.json"

    def handler(self, kind: MessageKind) -> Json:
        handler = super().handler(kind)
        command = handler["command"].replace("$", "$''")  # it expands $NAME in its settings, even within quotes
        return {"name": "hookfold", **handler, "command": command, "timeout": TIMEOUT_SECONDS * 1000}

    def format_1(self) -> dict[str, Json]:
        def handler(is_gating: bool) -> Json:
            command = format_1_command(self.name, is_gating=is_gating).replace("$", "$''")
            return {"name": "hookfold", "type": "command", "command": command, "timeout": 600_000}

        gates = dict.fromkeys(("BeforeAgent", "BeforeTool", "AfterTool"), handler(is_gating=True))
        return gates | dict.fromkeys(("SessionStart", "AfterAgent", "SessionEnd"), handler(is_gating=False))

    def problems(self, cwd: Path) -> list[str]:
        problems = super().problems(cwd)
        switches = self.read().value.get("hooksConfig")
        if isinstance(switches, dict) and switches.get("enabled") is False:
            problems.append(f"hooks are turned off; remove `hooksConfig.enabled` from {self.file}")
        if isinstance(switches, dict) and "hookfold" in (switches.get("disabled") or ()):
            problems.append(f"hookfold's hooks are turned off; take it out of `hooksConfig.disabled` in {self.file}")
        return problems


AGENT = Agent(messages, Gemini)
