"""Which projects' files may load. Trust is in the contents: of the file, and of every file of its plugins."""

import hashlib
import os
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from hookfold.host.base.errors import LoadError
from hookfold.host.config.files import SHIPPED, read_project_file
from hookfold.host.config.manifest import read_bytes
from hookfold.host.manage.storage import data_folder, read_record, write_record
from hookfold.host.plugins.pin import fingerprint


class Project(NamedTuple):
    state: Literal["no file", "untrusted", "changed", "trusted"]
    file: Path

    @property
    def trusted_file(self) -> Path | None:
        return self.file if self.state == "trusted" else None


class _Trust(msgspec.Struct):
    sha256: str


def project_root(folder: Path) -> Path:
    """The git root above it, or else the folder."""
    folder = Path(os.path.realpath(folder))
    return next((above for above in (folder, *folder.parents) if os.path.lexists(above / ".git")), folder)


def project_file(root: Path) -> Path:
    return Path(os.path.realpath(root), ".hookfold/hookfold.toml")


def project_state(root: Path) -> Project:
    """An untrusted file is not even read. Whatever cannot be checked counts as changed."""
    file = project_file(root)
    if not os.path.isfile(file):
        return Project("no file", file)
    try:
        if (trust := read_record(record_of(file), _Trust)) is None:
            return Project("untrusted", file)
        return Project("trusted" if trust.sha256 == digest(file) else "changed", file)
    except (LoadError, OSError):
        return Project("changed", file)


def plugins_of(file: Path) -> list[Path]:
    """But for the shipped ones, which change with hookfold and not with the project."""
    return [path for path in map(Path, read_project_file(file).plugins.user) if path not in SHIPPED.values()]


def digest(file: Path) -> str:
    parts = [hashlib.sha256(read_bytes(file, str(file))).hexdigest()]
    for path in plugins_of(file):
        try:
            parts.append(fingerprint(path) if path.exists() else "absent")
        except LoadError as error:
            raise LoadError(f"the plugin at {path} cannot be trusted: {error}") from None
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def grant(file: Path, sha256: str) -> None:
    write_record(record_of(file), _Trust(sha256))


def revoke(file: Path) -> bool:
    """Whether there was any trust to revoke."""
    try:
        record_of(file).unlink()
    except FileNotFoundError:
        return False
    return True


def record_of(file: Path) -> Path:
    return data_folder() / "trust" / f"{hashlib.sha256(os.fsencode(file)).hexdigest()}.json"
