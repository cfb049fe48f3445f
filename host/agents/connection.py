"""What connecting any CLI comes to: new contents for some files, and a record of what was there before."""

import contextlib
import hashlib
import os
import sys
from abc import ABC, abstractmethod
from pathlib import Path

import msgspec

from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.storage import connections_folder, data_folder, read_record, replace_file, write_record

#: None removes the file.
Changes = dict[Path, str | None]
#: Users' settings hold this path, so it never moves.
CLIENT = Path(__file__).parents[1] / "service/client.py"
_MAX_BYTES = 8 << 20


class InstallRecord(msgspec.Struct):
    """What `uninstall` cannot tell from the files as they then are."""

    #: The files and folders that `install` made.
    absent: list[str] = []
    #: The maps and lists that were there, and stay even if empty.
    present: list[str] = []
    #: The white space that a file ended in, or consisted of.
    endings: dict[str, str] = {}


def service_folder() -> Path:
    return data_folder() / "service"


def client_argv(*arguments: str) -> list[str]:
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
    return Rejected(f"{path} cannot be used, and nothing was changed: {why}")


class Connection(ABC):
    name: str
    title: str

    def __init__(self, folder: Path) -> None:
        #: The CLI's own.
        self.folder = Path(os.path.abspath(folder))
        digest = hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:12]
        self._record = connections_folder() / f"{self.name}-{digest}.json"
        recorded = read_record(self._record, InstallRecord)
        self.is_recorded, self.before = recorded is not None, recorded or InstallRecord()

    @abstractmethod
    def installing(self) -> Changes:
        """It may add to `before`."""

    @abstractmethod
    def uninstalling(self) -> Changes: ...

    @abstractmethod
    def is_present(self) -> bool: ...

    @abstractmethod
    def problems(self) -> list[str]:
        """Why the CLI would not call hookfold, each with its remedy."""

    @abstractmethod
    def probe(self, message: bytes) -> bytes:
        """Sends it by the way that the CLI would."""

    def reinstall(self) -> str:
        return f"run `hookfold install {self.name}` again"

    def restored(self, path: Path, text: str, *, is_empty: bool) -> str | None:
        if is_empty and str(path) in self.before.absent:
            return None
        ending = self.before.endings.get(str(path))
        return text if ending is None else ("" if is_empty else text.rstrip()) + ending

    def install(self, changes: Changes) -> None:
        made = {str(place) for path in changes for place in (path, *path.parents) if not os.path.lexists(place)}
        self.before.absent = sorted(made.union(self.before.absent))
        service_folder().mkdir(0o700, parents=True, exist_ok=True)
        write_record(self._record, self.before)
        _apply(changes)

    def uninstall(self, changes: Changes) -> None:
        _apply(changes)
        for folder in sorted(self.before.absent, reverse=True):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        self._record.unlink(missing_ok=True)


def effective(changes: Changes) -> Changes:
    return {path: text for path, text in changes.items() if text != text_of(path)}


def _apply(changes: Changes) -> None:
    for path in changes:
        if path.exists() and not os.access(path, os.W_OK):
            raise unusable(path, "it is read-only")
    for path, text in changes.items():
        if text is None:
            path.unlink()
        else:
            replace_file(path, text.encode())
