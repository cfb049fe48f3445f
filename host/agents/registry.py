"""The one list of agent CLIs. This package's `__init__.py` says how to add one."""

import importlib

from hookfold.host.agents.connection import Agent

#: Each is a folder here, the name that commands take, and the name that the client sends with each message.
_NAMES = ("claude", "codex", "gemini", "copilot", "pi")

AGENTS: dict[str, Agent] = {name: importlib.import_module(f"{__package__}.{name}.installer").AGENT for name in _NAMES}
