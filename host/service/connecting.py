"""Connects an agent CLI to the service, and disconnects it: the steps that are the same for every CLI."""

from hookfold.host.agents.connection import Changes, Connection, SystemConnection, effective
from hookfold.host.agents.registry import AGENTS
from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.storage import locked
from hookfold.host.service import control


def open_connection(cli: str, *, system: bool = False) -> Connection:
    """Read a CLI's settings as they are now: the user's, or with `system` the managed ones."""
    make = AGENTS[cli].system if system else AGENTS[cli].connection
    if make is None:
        raise Rejected(f"{cli} has no managed settings; each user must run `hookfold install {cli}`")
    return make()


def preview(cli: str, *, system: bool = False, background_commands: bool | None = None) -> Changes:
    """Return the changes that `connect` would make."""
    return _installing(open_connection(cli, system=system), background_commands)


def _installing(connection: Connection, background_commands: bool | None) -> Changes:
    can_forbid = isinstance(connection, SystemConnection) and connection.can_forbid_background_commands
    if can_forbid and background_commands is not None:
        connection.before.no_background_commands = not background_commands
    return effective(connection.installing())


def connect(cli: str, *, system: bool = False, background_commands: bool | None = None) -> tuple[Connection, Changes]:
    """Put hookfold into the CLI's settings. Return its connection, and the changes that were made."""
    with locked():
        connection = open_connection(cli, system=system)
        changes = _installing(connection, background_commands)
        connection.install(changes)
        if not system:
            control.record_environment()
    if changes and not system:
        control.stop()  # A running service may be another installation's.
    return connection, changes


def disconnect(cli: str, *, system: bool = False) -> tuple[Connection, Changes]:
    """Take hookfold out of the CLI's settings. Return its connection, and the changes that were made."""
    with locked():
        connection = open_connection(cli, system=system)
        changes = effective(connection.uninstalling())
        connection.uninstall(changes)
    return connection, changes
