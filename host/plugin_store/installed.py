"""Finds what the user has installed: their own file, and the version of a project that they trust."""

from pathlib import Path

import msgspec

from hookfold.host.base.absence import is_absent
from hookfold.host.base.errors import ConfigError
from hookfold.host.config.arguments import Arguments
from hookfold.host.config.config import MANAGED_FILE, users_file
from hookfold.host.plugin_store import trust


def users_files() -> list[Path]:
    """Return the user's file unless it is surely absent. One that cannot be reached fails when it is read."""
    return [] if is_absent(users_file()) else [users_file()]


def files_looked_for(folder: Path) -> list[Path]:
    """Return the files that decide what is installed for this folder, whether or not they exist."""
    file = trust.project_file(trust.project_root(folder))
    return [MANAGED_FILE, users_file(), file, *trust.records_of(file)]


def with_installed(arguments: Arguments) -> Arguments:
    """Add what is installed now, if the arguments ask for that. Raises ConfigError if a trusted version is lost."""
    if (folder := arguments.installed_at) is None:
        return arguments
    project = trust.project_state(trust.project_root(folder))
    if project.state == "lost":
        raise ConfigError(trust.why_not_as_trusted(project))
    config = list(dict.fromkeys([*arguments.config, *users_files()]))
    return msgspec.structs.replace(arguments, config=config, project=project, looked_for=files_looked_for(folder))
