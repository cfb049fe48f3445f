"""Which version of a project's file and plugins is in force.

Trust is in contents: those of the project's file, and of every file of its plugins. `grant` copies them into the data
folder, and hosts load that copy. So a pull, another branch or the agent's own edit changes nothing that runs, until the
user trusts the new version or revokes the old. All worktrees of a repository share one record.

    trust/KEY.json            the hash of the project's files, and the name and hash of the copy
    trust/KEY/COPY/           hookfold.toml, and a numbered folder for each plugin that it lists
"""

import contextlib
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec

from hookfold.host.base.errors import LoadError
from hookfold.host.config.arguments import ProjectFile
from hookfold.host.config.data_folder import data_folder
from hookfold.host.config.files import SHIPPED
from hookfold.host.config.manifest import read_bytes
from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.storage import locked, read_record, sync, sync_tree, write_record
from hookfold.host.plugin_store.tree import freeze
from hookfold.host.plugin_store.worktrees import git_root, main_checkout
from hookfold.host.plugins.pin import fingerprint
from hookfold.host.plugins.source import read_source
from hookfold.protocol.limits import Limits


class _TrustRecord(msgspec.Struct):
    """One repository's trust. A record with no `copy` gets one as soon as the project's files are found to match."""

    sha256: str
    copy: str | None = None
    copy_sha256: str | None = None
    #: Every name by which a table can mean one of its plugins.
    names: list[str] = []
    #: Those of the names that are shipped plugins'.
    shipped: list[str] = []
    root: bytes = b""


def project_root(folder: Path) -> Path:
    """Return the git root above the folder, or else the folder.

    A folder that was trusted by itself stays a project when `git init` is run above it, or its guards would go.
    """
    folder = Path(os.path.realpath(folder))
    root = git_root(folder)
    return folder if root != folder and _has_record(folder) and not _has_record(root) else root


def _has_record(root: Path) -> bool:
    return any(map(os.path.lexists, records_of(project_file(root))))


def project_file(root: Path) -> Path:
    return Path(os.path.realpath(root), ".hookfold/hookfold.toml")


def project_state(root: Path) -> ProjectFile:
    """Return how far the project at `root` is trusted. An untrusted file is not even read."""
    file = project_file(root)
    try:
        place, record = _find_record(file)
    except LoadError:
        return ProjectFile("lost", file)
    if record is None:
        return ProjectFile("untrusted" if os.path.isfile(file) else "no file", file)
    is_unchanged = _matches(as_it_is(file), record.sha256)
    if record.copy is not None:
        kept = ProjectFile("trusted" if is_unchanged else "changed", file, place.with_suffix("") / record.copy)
        if _matches(kept, record.copy_sha256):
            return kept
    if not is_unchanged:
        return ProjectFile("lost", file)
    # The files are the trusted ones, so a full disk is no reason to go without them.
    with contextlib.suppress(OSError, LoadError, Rejected), locked():
        if _find_record(file) != (place, record):  # another process has mended or revoked it meanwhile
            return ProjectFile("trusted", file) if place.exists() else ProjectFile("untrusted", file)
        return _copy_and_record(place, file, record.sha256)
    return as_it_is(file)


def why_not_as_trusted(project: ProjectFile) -> str | None:
    """Return what the user should know of a project whose files are not the ones that run."""
    remedy = "review them with `hookfold trust`, or end the trust with `hookfold trust --revoke`"
    return {
        "untrusted": f"{project.file} is not trusted, so its plugins do not run; review them with `hookfold trust`",
        "changed": f"{project.file} or one of its plugins has changed since it was trusted, and the version that "
        f"you trusted stays in force; {remedy}",
        "lost": f"{project.file} was trusted, but neither its files nor hookfold's copy of them are as they were; "
        f"{remedy}",
    }.get(project.state)


def as_it_is(file: Path) -> ProjectFile:
    """Return the project as it would be if its present files were trusted."""
    return ProjectFile("trusted", file)


def plugins_of(project: ProjectFile) -> list[Path]:
    """Return where its plugins load from, but for the shipped ones, which change with hookfold and not with it."""
    listed = enumerate(map(Path, project.read().plugins.user))
    return [project.place_of(position, path) for position, path in listed if path not in SHIPPED.values()]


def digest(project: ProjectFile) -> str:
    """Return the hash that trust is given to: that of the project's file, and of each plugin that it lists."""
    file = project.copy / project.file.name if project.copy else project.file
    if not os.path.isfile(file):  # reading a pipe would wait for ever
        raise LoadError(f"there is no file at {file}")
    parts = [hashlib.sha256(read_bytes(file, str(file))).hexdigest()]
    for path in plugins_of(project):
        try:
            parts.append(fingerprint(path) if path.exists() else "absent")
        except LoadError as error:
            raise LoadError(f"the plugin at {path} cannot be trusted: {error}") from None
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def grant(file: Path, sha256: str) -> None:
    """Trust the project's files, which must still have this hash."""
    with locked():
        *own, shared = records_of(file)
        _copy_and_record(shared, file, sha256)
        for place in own:
            _forget(place)


def revoke(file: Path) -> bool:
    """End the trust of the project and of all its worktrees. Return whether there was any."""
    with locked():
        forgotten = [_forget(place) for place in records_of(file)]
    return any(forgotten)


def records_of(file: Path) -> list[Path]:
    """Return where the project's record may be: that of this very folder first, and that of its repository last."""
    files = dict.fromkeys([file, project_file(main_checkout(file.parents[1]))])
    return [_folder() / f"{hashlib.sha256(os.fsencode(one)).hexdigest()}.json" for one in files]


def trusted_names() -> set[str]:
    """Return the names of the plugins of all trusted projects."""
    return {name for record in _records() for name in record.names}


def would_clash(name: str, *, is_shipped: bool) -> bool:
    """Return whether a new plugin of the user's would take the name of a different one in a trusted project."""
    return any(name in record.names and not (is_shipped and name in record.shipped) for record in _records())


def why_displaced(root: Path) -> list[str]:
    """Return a warning for each trusted folder within this repository, whose file the root's has displaced."""
    folders = (Path(os.fsdecode(record.root)) for record in _records() if record.root)
    return [
        f"{project_file(folder)} is trusted, but its plugins do not run, since the project there is now {root}; "
        f"list them in {project_file(root)}, or run `hookfold trust --revoke {folder}`"
        for folder in folders
        if root in folder.parents and project_root(folder) == root
    ]


def _records() -> Iterator[_TrustRecord]:
    """Yield the record of every trusted project, but for those that cannot be read."""
    for place in _folder().glob("*.json"):
        with contextlib.suppress(LoadError):
            if (record := read_record(place, _TrustRecord)) is not None:
                yield record


def _folder() -> Path:
    return data_folder() / "trust"


def _find_record(file: Path) -> tuple[Path, _TrustRecord | None]:
    """Return the project's record and its place. If it has none, the place is where a new one would go."""
    for place in records_of(file):
        if (record := read_record(place, _TrustRecord)) is not None:
            break
    return place, record


def _matches(project: ProjectFile, sha256: str | None) -> bool:
    """Return whether the project's files have this hash. Whatever cannot be checked counts as changed."""
    try:
        return digest(project) == sha256
    except (LoadError, OSError):
        return False


def _copy_and_record(place: Path, file: Path, sha256: str) -> ProjectFile:
    """Copy the project's files, and then make the record name that copy. Call this with the lock held."""
    copy = place.with_suffix("") / secrets.token_hex(6)
    kept = ProjectFile("trusted", file, copy)
    try:
        copy.mkdir(0o700, parents=True)
        (copy / file.name).write_bytes(read_bytes(file, str(file)))
        names: set[str] = set()
        entries = [Path(entry) for entry in kept.read().plugins.user]
        shipped = [listed for listed in entries if listed in SHIPPED.values()]
        for position, listed in enumerate(entries):
            if listed.exists():
                if listed not in shipped:
                    freeze(listed, kept.place_of(position, listed))
                names |= read_source(kept.place_of(position, listed), Limits().source_kb).names
        if digest(as_it_is(file)) != sha256:
            raise Rejected("the project changed meanwhile; run `hookfold trust` again")
        shipped_names = [listed.name for listed in shipped]
        root = os.fsencode(file.parents[1])
        record = _TrustRecord(sha256, copy.name, digest(kept), sorted(names), shipped_names, root)
        sync_tree(copy)
    except BaseException:
        shutil.rmtree(copy, ignore_errors=True)
        raise
    write_record(place, record)
    for earlier in set(copy.parent.iterdir()) - {copy}:
        shutil.rmtree(earlier, ignore_errors=True)
    return kept


def _forget(place: Path) -> bool:
    """Delete a record and its copies. Return whether the record was there."""
    if was_there := os.path.lexists(place):
        place.unlink()
        sync(place.parent)
    shutil.rmtree(place.with_suffix(""), ignore_errors=True)
    return was_there
