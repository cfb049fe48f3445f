"""The `Connection` that puts hookfold into one CLI's settings, takes it out again, and checks it.

A subclass only works out new contents for files. This module writes them, and keeps a record of what was there before,
so that every CLI gets `--dry-run` and an `uninstall` that restores its files. A `SystemConnection` does the same in
the CLI's managed settings, for every user.

What hookfold 0.2.0 put into a CLI's files is *format 1*, and what `install` writes now is *format 2*. Format 1 still
guards, so it is no problem: `doctor` only warns of it, `install` replaces it, and `uninstall` removes it.
"""

import contextlib
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from hookfold.host.agents.dialect import Dialect
from hookfold.host.agents.session_file import SessionFile
from hookfold.host.config.data_folder import connections_folder, data_folder
from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.storage import read_record, replace_file, write_record

#: The whole new text of each file, in the order of writing. None removes the file.
Changes = dict[Path, str | None]
#: Users' settings hold this path, so it never moves.
CLIENT = Path(__file__).parents[1] / "service/client.py"
#: The system's own, which no version manager moves or wraps.
PERL = "/usr/bin/perl"
#: The client's `EACH_USER`. In place of the service's folder, it means the folder of whichever user runs the hook.
EACH_USER = "each-user"
_MAX_BYTES = 8 << 20
_VERSION_SECONDS = 30


class InstallRecord(msgspec.Struct):
    """What `install` found, and `uninstall` cannot tell from the files as they then are. It is a stored format."""

    #: The files and folders that `install` made.
    absent: list[str] = []
    #: What the connection depends on. The guards protect it, wherever the CLI's folder has been moved to.
    protected: list[str] = []
    #: The maps and lists that were there, and stay even if empty.
    present: list[str] = []
    #: The white space that a file ended in, or consisted of.
    endings: dict[str, str] = {}
    #: The text of each setting that `install` overwrote, or None for one that it added.
    replaced: dict[str, str | None] = {}
    #: Whether `--no-background-commands` was given. It holds for later installs too, until it is taken back.
    no_background_commands: bool = False
    #: For managed settings, the command that runs their installation's client, up to its arguments.
    client: list[str] = []


def service_folder() -> Path:
    """Return the folder of the service's socket, log and records."""
    return data_folder() / "service"


def system_record_file(folder: Path) -> Path:
    """Return where `install --system` keeps its record, for the managed settings in this folder."""
    return folder / ".hookfold-install.json"


def this_client() -> list[str]:
    """Return the command that runs this installation's thin client, `service/client.py`, up to its arguments."""
    python = Path(sys.prefix, "bin/python")  # one name for a virtual environment, however it was entered
    is_virtual = sys.prefix != sys.base_prefix and python.exists()
    return [str(python) if is_virtual else sys.executable, "-I", "-S", str(CLIENT)]


def client_argv(*arguments: str) -> list[str]:
    """Return the command that runs the thin client for this user's service, with these arguments."""
    return [*this_client(), str(service_folder()), *arguments]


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

    A subclass sets the attributes below, and writes the abstract methods, none of which changes the CLI's files. Its
    own `__init__` takes no argument: it finds the CLI's folder as the CLI would, environment variables included, and
    passes that on. For a file that it cannot safely edit, it raises `unusable(path, why)`.
    """

    #: The dialect's `NAME`, which is also the name of the CLI's program.
    name: str
    #: What messages call the CLI.
    title: str
    #: The newest version of the CLI that hookfold has been tried with.
    TRIED_VERSION: str
    #: The files in its folder that could turn hookfold off, beside those that `install` writes.
    SWITCH_FILES: tuple[str, ...] = ()

    def __init__(self, folder: Path) -> None:
        #: Where the CLI keeps these settings.
        self.folder = Path(os.path.abspath(folder))
        self._record = self._record_file()
        recorded = self._read_record()
        #: Whether `install` has been run for this folder, whatever has become of its files since.
        self.is_recorded = recorded is not None
        self.before = recorded or InstallRecord()

    def _record_file(self) -> Path:
        digest = hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:12]
        return connections_folder() / f"{self.name}-{digest}.json"

    def _read_record(self) -> InstallRecord | None:
        return read_record(self._record, InstallRecord)

    def client_argv(self, *arguments: str) -> list[str]:
        """Return the command by which these settings run the thin client."""
        return client_argv(*arguments)

    def quick_client_command(self) -> str:
        """Return the shell text that runs `service/client.pl`, up to its FACTS, or nothing if there is no Perl.

        Without the variable, Perl warns of a locale that is not installed, and a CLI would show that.
        """
        *_, client, folder = self.client_argv()
        argv = [PERL, "-ft", "-C0", str(Path(client).with_suffix(".pl")), folder, self.name]
        return f"PERL_BADLANG=0 {shlex.join(argv)}" if os.access(PERL, os.X_OK) else ""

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
    def problems(self, cwd: Path) -> list[str]:
        """Return every reason why the CLI, started in `cwd`, would not call hookfold. `doctor` then exits 1.

        Look for whatever fails in silence: entries that are missing or edited, and the CLI's switches for hooks, also
        a project's or an untrusted folder's. Name the file, the key and the remedy. Sound files of format 1 are no
        problem.
        """

    def warnings(self, cwd: Path) -> list[str]:
        """Return the channels that stay open behind this CLI, and anything that it has yet to ask about `cwd`.

        A healthy setup shows these at every `doctor`, after the CLI's name, so keep each to one short sentence.
        `doctor` itself warns of `is_outdated` and of the CLI's version.
        """
        return []

    def is_outdated(self) -> bool:
        """Return whether the files hold this installation's format 1, so that `install` would now do better."""
        return False

    def version(self) -> str | None:
        """Return the version of the CLI that is on the path, such as "1.2.3", or None if that cannot be told.

        A CLI may leave files in the home even for this, so it gets an empty one. Only a version manager needs the real.
        """
        if not (program := shutil.which(self.name)):
            return None
        with tempfile.TemporaryDirectory(prefix="hookfold-", ignore_cleanup_errors=True) as home:
            return _version_of(program, {**os.environ, "HOME": home}) or _version_of(program, os.environ)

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
        _require_writable(changes)
        made = {str(place) for path in changes for place in (path, *path.parents) if not os.path.lexists(place)}
        self.before.absent = sorted(made.union(self.before.absent))
        depended_on = *changes, *(self.folder / name for name in self.SWITCH_FILES)
        self.before.protected = sorted({*map(str, depended_on), *self.before.protected})
        self._write_record()
        self._apply(changes)

    def uninstall(self, changes: Changes) -> None:
        """Write the changes, and remove the record and those folders of `install`'s that are now empty."""
        _require_writable(changes)
        self._apply(changes)
        self._record.unlink(missing_ok=True)
        for folder in sorted(self.before.absent, reverse=True):
            with contextlib.suppress(OSError):
                os.rmdir(folder)

    def _write_record(self) -> None:
        service_folder().mkdir(0o700, parents=True, exist_ok=True)
        write_record(self._record, self.before)

    def _apply(self, changes: Changes, *, is_public: bool = False) -> None:
        for path, text in changes.items():
            if text is None:
                path.unlink()
            else:
                replace_file(path, text.encode(), is_public=is_public)


class SystemConnection(Connection):
    """One CLI's managed settings, which hold for every user. A command makes one, uses it for a moment, and drops it.

    A subclass is written as a `Connection`'s is, and passes on the folder of the managed settings. To use
    `CommandHookConnection` too, derive from both, with this class first. Only root installs, but any user's `doctor`
    calls the other methods. So the record lies beside the settings, and all may read the files that are made.

    If a user has connected the CLI too, it may send each event twice. The service judges once when the thin client
    brings it the same bytes by both ways, and answers the later with `{}`. Code that runs inside a CLI must itself see
    to it that only one copy speaks. Never let a copy stand down because of what is on disk: a session that was open
    before `install --system` has only the user's.
    """

    #: Whether `installing` honours `self.before.no_background_commands`.
    can_forbid_background_commands = False

    def _record_file(self) -> Path:
        return system_record_file(self.folder)

    def client_argv(self, *arguments: str) -> list[str]:
        """Return the command of the installation that wrote these settings. A user's `doctor` may be another's."""
        return [*(self.before.client or this_client()), EACH_USER, *arguments]

    def _read_record(self) -> InstallRecord | None:
        """Return the record, or None also if its folder is shut to this user, whose CLI then reads nothing there."""
        return super()._read_record() if os.path.exists(self._record) else None

    def reinstall(self) -> str:
        return f"run `hookfold install --system {self.name}` again, as root"

    def _write_record(self) -> None:
        write_record(self._record, self.before, is_public=True)

    def _apply(self, changes: Changes, *, is_public: bool = True) -> None:
        super()._apply(changes, is_public=is_public)


class Agent(NamedTuple):
    """The parts of a CLI's folder. Its `installer.py` gives this to the registry as `AGENT`."""

    #: Translates its messages, for the service.
    dialect: Dialect
    #: Reads its settings as they are now, for `install`, `uninstall` and `doctor`.
    connection: Callable[[], Connection]
    #: Reads one of its session files, for `rehearse`.
    session_file: type[SessionFile]
    #: Reads its managed settings, if it has any.
    system: Callable[[], SystemConnection] | None = None


def effective(changes: Changes) -> Changes:
    """Return the changes that differ from what is on disk."""
    return {path: text for path, text in changes.items() if text != text_of(path)}


def _version_of(program: str, environment: Mapping[str, str]) -> str | None:
    argv = [program, "--version"]
    try:
        output = subprocess.check_output(
            argv, env=environment, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=_VERSION_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(rb"\d+(?:\.\d+)+", output)
    return found[0].decode() if found else None


def _require_writable(changes: Changes) -> None:
    for path in changes:
        if path.exists() and not os.access(path, os.W_OK):
            raise unusable(path, "it is read-only")
