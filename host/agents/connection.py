"""The `Connection` that puts hookfold into one CLI's settings, takes it out again, and checks it.

A subclass only works out new contents for files. This module writes them, and keeps a record of what was there before,
so that every CLI gets `--dry-run` and an `uninstall` that restores its files.
"""

import contextlib
import hashlib
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from hookfold.host.agents.dialect import Dialect
from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.storage import connections_folder, data_folder, read_record, replace_file, write_record

#: The whole new text of each file, in the order of writing. None removes the file.
Changes = dict[Path, str | None]
#: Users' settings hold this path, so it never moves.
CLIENT = Path(__file__).parents[1] / "service/client.py"
_MAX_BYTES = 8 << 20


class InstallRecord(msgspec.Struct):
    """What `install` found, and `uninstall` cannot tell from the files as they then are. It is a stored format."""

    #: The files and folders that `install` made.
    absent: list[str] = []
    #: The maps and lists that were there, and stay even if empty.
    present: list[str] = []
    #: The white space that a file ended in, or consisted of.
    endings: dict[str, str] = {}


def service_folder() -> Path:
    """Return the folder of the service's socket, log and records."""
    return data_folder() / "service"


def client_argv(*arguments: str) -> list[str]:
    """Return the command that runs the thin client, `service/client.py`, with these arguments."""
    python = Path(sys.prefix, "bin/python")  # one name for a virtual environment, however it was entered
    is_virtual = sys.prefix != sys.base_prefix and python.exists()
    return [
        str(python) if is_virtual else sys.executable,
        "-I",
        "-S",
        str(CLIENT),
        str(service_folder()),
        *arguments,
    ]


def text_of(path: Path) -> str | None:
    """Return a file's text, or None if it does not exist. Raises Rejected if it is too large or not UTF-8."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise unusable(path, f"it is over {_MAX_BYTES >> 20} MB")
        return data.decode()
    except FileNotFoundError:
        return None
    except UnicodeDecodeError:
        raise unusable(path, "it is not UTF-8") from None


def unusable(path: Path, why: object) -> Rejected:
    """Return the error for a file that hookfold will not edit."""
    return Rejected(f"{path} cannot be used, and nothing was changed: {why}")


class Connection(ABC):
    """One CLI's settings for this user. A command makes one, uses it for a moment, and drops it.

    A subclass sets `name` and `title`, and writes the five abstract methods, none of which changes the CLI's files. Its
    own `__init__` takes no argument: it finds the CLI's folder as the CLI would, environment variables included, and
    passes that on. For a file that it cannot safely edit, it raises `unusable(path, why)`.
    """

    #: The dialect's `NAME`, which is also the name of the CLI's program.
    name: str
    #: What messages call the CLI.
    title: str

    def __init__(self, folder: Path) -> None:
        #: Where the CLI keeps the user's settings.
        self.folder = Path(os.path.abspath(folder))
        digest = hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:12]
        self._record = connections_folder() / f"{self.name}-{digest}.json"
        recorded = read_record(self._record, InstallRecord)
        #: Whether `install` has been run for this folder, whatever has become of its files since.
        self.is_recorded = recorded is not None
        self.before = recorded or InstallRecord()

    @abstractmethod
    def installing(self) -> Changes:
        """Return the files as they must be for the CLI to send its events to the service.

        Keep all else in them as it is, and give the same text if hookfold is there already. Note in `self.before`
        whatever `uninstalling` will need to know.
        """

    @abstractmethod
    def uninstalling(self) -> Changes:
        """Return the files as they must be without hookfold, or `{}` if it is not there. See `restored`."""

    @abstractmethod
    def is_present(self) -> bool:
        """Return whether the CLI's files hold anything of hookfold's, even if edited or another installation's."""

    @abstractmethod
    def problems(self) -> list[str]:
        """Return every reason why the CLI would not call hookfold, each with its remedy.

        Look for whatever fails in silence: entries that are missing or edited, and the CLI's switches for hooks.
        """

    @abstractmethod
    def probe(self, message: bytes) -> bytes:
        """Send `doctor`'s message to the service by the way that the CLI would, and return the reply.

        Raise OSError, with the cause, if the client cannot be run.
        """

    def reinstall(self) -> str:
        """Return the remedy for most problems, as the end of a message."""
        return f"run `hookfold install {self.name}` again"

    def restored(self, path: Path, text: str, *, is_empty: bool) -> str | None:
        """Return what to write for a file whose text without hookfold is `text`.

        That is None if `install` made the file and nothing else is in it. Otherwise it gets back its old ending.
        """
        if is_empty and str(path) in self.before.absent:
            return None
        ending = self.before.endings.get(str(path))
        if ending is None:
            return text
        return ending if is_empty else text.rstrip() + ending

    def install(self, changes: Changes) -> None:
        """Write the changes. The record goes first, so that an install that is cut short can be undone."""
        made = {str(place) for path in changes for place in (path, *path.parents) if not os.path.lexists(place)}
        self.before.absent = sorted(made.union(self.before.absent))
        service_folder().mkdir(0o700, parents=True, exist_ok=True)
        write_record(self._record, self.before)
        _apply(changes)

    def uninstall(self, changes: Changes) -> None:
        """Write the changes, and remove the record and those folders of `install`'s that are now empty."""
        _apply(changes)
        for folder in sorted(self.before.absent, reverse=True):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        self._record.unlink(missing_ok=True)


class Agent(NamedTuple):
    """The two halves of a CLI's folder. Its `installer.py` gives this to the registry as `AGENT`."""

    #: Translates its messages, for the service.
    dialect: Dialect
    #: Reads its settings as they are now, for `install`, `uninstall` and `doctor`.
    connection: Callable[[], Connection]


def effective(changes: Changes) -> Changes:
    """Return the changes that differ from what is on disk."""
    return {path: text for path, text in changes.items() if text != text_of(path)}


def _apply(changes: Changes) -> None:
    """Write each file, after checking that none of them is read-only."""
    for path in changes:
        if path.exists() and not os.access(path, os.W_OK):
            raise unusable(path, "it is read-only")
    for path, text in changes.items():
        if text is None:
            path.unlink()
        else:
            replace_file(path, text.encode())
