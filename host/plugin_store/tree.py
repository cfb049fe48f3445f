"""Copies an untrusted folder: only plain files, only from within it, and only so many."""

import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugins.pin import MAX_FILES, MAX_MB

_MAX_DEPTH = 64


class Allowance:
    """Counts the files and bytes of a copy, so that it stays within the most that can be pinned."""

    def __init__(self) -> None:
        self._files = MAX_FILES
        self._bytes = MAX_MB << 20

    def spend(self, name: Path, size: int) -> None:
        self._files -= 1
        self._bytes -= size
        if self._files < 0 or self._bytes < 0:
            raise Rejected(f"the source is over the limit of {MAX_FILES:,} files or {MAX_MB} MB")
        if len(name.parts) > _MAX_DEPTH:
            raise Rejected(f"the source is over the limit of {_MAX_DEPTH} folders within one another")


def is_git_metadata(name: Path) -> bool:
    return any(part.lower() == ".git" for part in name.parts)


def within(root: Path, name: Path) -> Path:
    """Return where `name` really leads, and raise Rejected unless that exists within `root`, which must be resolved."""
    real = Path(os.path.realpath(root / name))
    if not real.is_relative_to(root) or is_git_metadata(real.relative_to(root)):
        raise Rejected(f"{name} leads out of the source's folder")
    if not real.exists():
        raise Rejected(f"{name} leads to nothing in the source")
    return real


def copy_tree(source: Path, target: Path) -> None:
    """Copy a folder or a file, once all of it has been measured. A link to a file becomes a copy of that file."""
    source = Path(os.path.realpath(source))
    entries = _walk(source) if source.is_dir() else [(Path(), source)]
    allowance = Allowance()
    plan = []
    for name, real in entries:
        status = real.stat()
        is_folder = stat.S_ISDIR(status.st_mode)
        if not (is_folder or stat.S_ISREG(status.st_mode)):
            raise Rejected(f"{name.name or source.name} is neither a plain file nor a folder")
        allowance.spend(name, 0 if is_folder else status.st_size)
        plan.append((name, real, status.st_mode))
    top_folder = target if source.is_dir() else target.parent
    top_folder.mkdir(parents=True)
    for name, real, mode in plan:
        if stat.S_ISREG(mode):
            shutil.copyfile(real, target / name)
            (target / name).chmod(0o755 if mode & stat.S_IXUSR else 0o644)
        elif real == source / name:
            (target / name).mkdir()
        else:
            (target / name).symlink_to(os.path.relpath(real, (source / name).parent))


def freeze(source: Path, target: Path) -> None:
    """Copy a trusted plugin with all that its links lead to, so that nothing outside the copy can change it."""
    real = Path(os.path.realpath(source))
    target.parent.mkdir(parents=True)
    if real.name != target.name:  # a plugin goes by both names
        target.symlink_to(Path(".real", real.name))
        target = target.parent / ".real" / real.name
        target.parent.mkdir()
    allowance = Allowance()
    waiting = [Path()]
    while waiting:
        name = waiting.pop()
        entry = real / name
        destination = Path(os.path.realpath(entry))
        allowance.spend(name, entry.stat().st_size if entry.is_file() else 0)
        if entry.is_file():
            shutil.copyfile(entry, target / name)
            (target / name).chmod(0o755 if entry.stat().st_mode & stat.S_IXUSR else 0o644)
        elif entry.is_symlink() and entry.is_dir() and destination.is_relative_to(real):
            (target / name).symlink_to(os.path.relpath(destination, entry.parent))
        elif entry.is_dir():
            (target / name).mkdir()
            waiting += [name / child for child in os.listdir(entry)]


def _walk(root: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each entry's relative name, and where it really is. A folder comes before what is in it."""
    folders = [Path()]
    while folders:
        folder = folders.pop()
        with os.scandir(root / folder) as found:
            for entry in found:
                name = folder / entry.name
                if not is_git_metadata(name):
                    yield name, within(root, name) if entry.is_symlink() else Path(entry)
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(name)
