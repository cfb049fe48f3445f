"""Connects an agent CLI to the service, and disconnects it: the steps that are the same for every CLI."""

from hookfold.host.agents.connection import Changes, Connection, effective
from hookfold.host.agents.registry import AGENTS
from hookfold.host.plugin_store.storage import locked
from hookfold.host.service import control


def preview(cli: str) -> Changes:
    """Return the changes that `connect` would make."""
    return effective(AGENTS[cli].connection().installing())


def connect(cli: str) -> tuple[Connection, Changes]:
    """Put hookfold into the CLI's settings. Return its connection, and the changes that were made."""
    with locked():
        connection = AGENTS[cli].connection()
        changes = effective(connection.installing())
        connection.install(changes)
        control.record_environment()
    if changes:
        control.stop()  # A running service may be another installation's.
    return connection, changes


def disconnect(cli: str) -> tuple[Connection, Changes]:
    """Take hookfold out of the CLI's settings. Return its connection, and the changes that were made."""
    with locked():
        connection = AGENTS[cli].connection()
        changes = effective(connection.uninstalling())
        connection.uninstall(changes)
    return connection, changes
