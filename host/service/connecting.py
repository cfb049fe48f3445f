"""Connects an agent CLI to the service, and disconnects it: the steps that are the same for every CLI."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hookfold.host.agents.connection import Changes, Connection, SystemConnection, effective, this_client
from hookfold.host.agents.registry import AGENTS
from hookfold.host.base.errors import HookfoldError
from hookfold.host.config.data_folder import connections_folder
from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.storage import locked, replace_file
from hookfold.host.service import control


class Target(NamedTuple):
    """The settings that a command is to change: a CLI's for this user, or with `is_system` its managed ones."""

    cli: str
    is_system: bool = False
    #: None leaves it as the last `install` did.
    forbids_background_commands: bool | None = None

    def open(self) -> Connection:
        """Read the settings' record as it is now."""
        make = AGENTS[self.cli].system if self.is_system else AGENTS[self.cli].connection
        if make is None:
            raise Rejected(f"{self.cli} has no managed settings; each user must run `hookfold install {self.cli}`")
        return make()

    def is_connected(self) -> bool:
        """Return whether hookfold is in these settings or was put there, as far as they can be read."""
        try:
            connection = self.open()
            return connection.is_recorded or connection.is_present()
        except (HookfoldError, OSError):
            return False

    def can_forbid_background_commands(self) -> bool:
        connection = self.open()
        return isinstance(connection, SystemConnection) and connection.can_forbid_background_commands

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Return the user's lock, or none for managed settings.

        Under `sudo` the home may be another user's, whose service could not start in a folder that root had made.
        """
        return contextlib.nullcontext() if self.is_system else locked()


def preview(target: Target) -> tuple[Connection, Changes]:
    """Return the connection, and the changes that `connect` would make."""
    connection = target.open()
    if target.is_system:
        connection.before.client = this_client()
    if target.forbids_background_commands is not None and target.can_forbid_background_commands():
        connection.before.no_background_commands = target.forbids_background_commands
    return connection, effective(connection.installing())


def connect(target: Target) -> tuple[Connection, Changes]:
    """Put hookfold into the CLI's settings. Return its connection, and the changes that were made."""
    with target.lock():
        connection, changes = preview(target)
        connection.install(changes)
        if not target.is_system:
            control.record_environment()
    return connection, changes


def disconnect(target: Target) -> tuple[Connection, Changes]:
    """Take hookfold out of the CLI's settings. Return its connection, and the changes that were made."""
    with target.lock():
        connection = target.open()
        changes = effective(connection.uninstalling())
        connection.uninstall(changes)
    return connection, changes


def check(target: Target, cwd: Path) -> tuple[list[str], list[str]]:
    """Return why a CLI that was just connected would not call hookfold: in any folder, and only in `cwd`."""
    with _in_an_empty_home() if target.is_system else contextlib.nullcontext():
        connection = target.open()
        try:
            here = connection.problems(cwd)
            anywhere = connection.problems(Path("/")) if here else []
        except subprocess.TimeoutExpired as error:
            return [f"{connection.title} did not say whether it will run hookfold: {error}"], []
    return [problem for problem in here if problem in anywhere], [one for one in here if one not in anywhere]


@contextlib.contextmanager
def _in_an_empty_home() -> Iterator[None]:
    """Let a CLI that is asked as root answer as it would for a new user, and leave no file in anyone's home."""
    saved = dict(os.environ)
    old_home = Path.home()
    with tempfile.TemporaryDirectory(prefix="hookfold-", ignore_cleanup_errors=True) as home:
        for name, value in saved.items():
            if name != "PATH" and old_home.name and Path(value).is_relative_to(old_home):
                del os.environ[name]
        os.environ["HOME"] = home
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(saved)


def connected_clis() -> list[str]:
    """Return the CLIs that are connected for this user, by their own `install` or by the system's."""
    return [cli for cli in AGENTS if Target(cli).is_connected() or Target(cli, is_system=True).is_connected()]


def note_system_connections() -> None:
    """Do for a user whom `install --system` has connected what their own `install` would have done beside the hooks.

    Their service then starts in the environment of their commands, and so reads the files that those write.
    """
    note = connections_folder() / "system.json"
    with contextlib.suppress(OSError):  # The command itself says so, if it needs these folders.
        if not any(Target(cli, is_system=True).is_connected() for cli in AGENTS):
            note.unlink(missing_ok=True)
        elif not note.exists():
            control.record_environment(unless_recorded=True)
            replace_file(note, b"{}")
