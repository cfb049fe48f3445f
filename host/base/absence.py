"""Tells a file that is absent from one that cannot be reached.

Taking the second for the first would turn guards off in silence, as when the folder of the user's configuration is a
link into a dotfiles checkout that has moved.
"""

import os
from pathlib import Path


def is_absent(path: Path | str) -> bool:
    """Return True only if the nearest folder above `path` can be entered, and has no entry that leads on to it."""
    place = given = os.fspath(path)
    while True:
        try:
            os.lstat(place or ".")
        except FileNotFoundError:
            if not place:
                return True
            place = os.path.dirname(place)
        except OSError:
            return False
        else:
            return place != given and os.path.isdir(place or ".")


def why_unreadable(path: Path, error: OSError) -> str:
    """Return the system's words for the error, or name the link on the way to `path` that leads nowhere."""
    for place in (path, *path.parents):
        if isinstance(error, FileNotFoundError) and os.path.islink(place) and not os.path.exists(place):
            return f"it cannot be reached, since the link {place} leads to {os.readlink(place)}, which does not exist"
    return str(error.strerror)
