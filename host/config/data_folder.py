"""Where hookfold keeps a user's data."""

from pathlib import Path

import platformdirs


def data_folder() -> Path:
    return platformdirs.user_data_path("hookfold")


def connections_folder() -> Path:
    """Return the folder in which `hookfold install` keeps a record for each agent CLI that it has connected."""
    return data_folder() / "service" / "installed"
