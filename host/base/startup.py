"""Reads what hookfold needs from the process that it runs in, to start other processes like it."""

import os
import sys
from pathlib import Path

_LIBRARY_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


def working_folder() -> Path:
    """Return the working folder, or the path that it had if it has been deleted.

    To fall back on any other folder would change what relative grants reach.
    """
    try:
        return Path.cwd()
    except FileNotFoundError:
        if sys.platform == "linux":
            return Path(os.readlink("/proc/self/cwd").removesuffix(" (deleted)"))
        named = os.environ.get("PWD", "")
        if os.path.isabs(named) and not os.path.exists(named):
            return Path(named)
        raise FileNotFoundError("the working folder has been deleted; change to another") from None


def python_environment() -> dict[str, str]:
    """Return the fewest environment variables with which this interpreter starts again, from any folder."""
    paths = {name: value.split(os.pathsep) for name in _LIBRARY_PATHS if (value := os.environ.get(name))}
    environment = {name: os.pathsep.join(map(_from_anywhere, entries)) for name, entries in paths.items()}
    if os.environ.get("PYTHONHOME") and not sys.flags.ignore_environment:  # the variable may have changed since
        environment["PYTHONHOME"] = os.pathsep.join(map(_from_anywhere, (sys.base_prefix, sys.base_exec_prefix)))
    return environment


def zone_environment() -> dict[str, str]:
    """Return the environment variables that give a process in another folder this one's time zone."""
    zone = {"TZ": os.environ["TZ"]} if "TZ" in os.environ else {}
    if folder := os.environ.get("TZDIR"):
        zone["TZDIR"] = _from_anywhere(folder)
    return zone


def _from_anywhere(folder: str) -> str:
    """Make a folder absolute, unless it begins with `$ORIGIN` or its like, which the dynamic loader expands."""
    return folder if folder.startswith(("$", "@")) else str(working_folder() / folder)
