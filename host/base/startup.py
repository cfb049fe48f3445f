"""What hookfold needs of the process that it finds itself in."""

import os
from pathlib import Path

#: What some Pythons cannot start without.
_START_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME")


def working_folder() -> Path:
    """If it has been deleted, the path that it had: any other folder would change what relative grants reach."""
    try:
        return Path.cwd()
    except FileNotFoundError:
        return Path(os.readlink("/proc/self/cwd").removesuffix(" (deleted)"))


def python_environment() -> dict[str, str]:
    """The least in which this interpreter starts again, from any folder."""
    return {
        name: os.pathsep.join(str(working_folder() / entry) for entry in value.split(os.pathsep))
        for name in _START_VARIABLES
        if (value := os.environ.get(name))
    }
