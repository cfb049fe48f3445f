"""The one list of agent CLIs. To add one, write its folder and give it a line here."""

from collections.abc import Callable
from typing import NamedTuple

from hookfold.host.agents.claude import installer as claude_installer
from hookfold.host.agents.claude import messages as claude_messages
from hookfold.host.agents.codex import installer as codex_installer
from hookfold.host.agents.codex import messages as codex_messages
from hookfold.host.agents.connection import Connection
from hookfold.host.agents.dialect import Dialect
from hookfold.host.agents.gemini import installer as gemini_installer
from hookfold.host.agents.gemini import messages as gemini_messages


class Agent(NamedTuple):
    """The two halves of a CLI's folder."""

    #: Translates its messages, for the service.
    dialect: Dialect
    #: Reads its settings as they are now, for `install`, `uninstall` and `doctor`.
    connection: Callable[[], Connection]


#: By the name that commands take, and that the client sends with each message.
AGENTS = {
    claude_messages.NAME: Agent(claude_messages, claude_installer.Claude),
    codex_messages.NAME: Agent(codex_messages, codex_installer.Codex),
    gemini_messages.NAME: Agent(gemini_messages, gemini_installer.Gemini),
}
