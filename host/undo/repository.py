"""Asks the project's own git repositories what they hold. It only reads them, and takes a failure for "nothing"."""

import os
from collections.abc import Iterable, Iterator

from hookfold.host.undo.objects import run_git
from hookfold.host.undo.versions import folders_above

#: Without these, a repository's configuration could have git run a program, or fetch.
_HARMLESS = ("-c", "core.fsmonitor=false", "-c", "protocol.allow=never", "--literal-pathspecs")
#: Where a file's last version is found after a commit, a switch, a merge or a stash.
_REVISIONS = ("HEAD", "HEAD@{1}", "ORIG_HEAD", "stash", "stash^3")
#: With more paths than this, it is faster to list all.
_MAX_PATHS = 200


def _by_repository(root: bytes, paths: Iterable[bytes]) -> Iterator[tuple[bytes, list[bytes]]]:
    """Yield the root and each repository within it, as a prefix, with those of the paths that are its own."""
    grouped: dict[bytes, list[bytes]] = {}
    is_repository: dict[bytes, bool] = {}
    for path in paths:
        for folder in folders_above(path):
            if folder not in is_repository:
                is_repository[folder] = os.path.lexists(os.path.join(root, folder, b".git"))
        prefix = next((folder + b"/" for folder in folders_above(path) if is_repository[folder]), b"")
        grouped.setdefault(prefix, []).append(path[len(prefix) :])
    yield from grouped.items()


def _listed(root: bytes, prefix: bytes, command: list[str], paths: list[bytes]) -> list[bytes]:
    if not os.path.isdir(os.path.join(root, prefix)):
        return []
    wanted = paths if len(paths) <= _MAX_PATHS else []
    done = run_git([*_HARMLESS, *command, "--", *wanted], os.path.join(root, prefix))
    return done.stdout.split(b"\0")[:-1]


def tracked(root: bytes, paths: Iterable[bytes]) -> set[bytes]:
    """Return those of these paths that git tracks, or that hold something which it does."""
    found = set()
    for prefix, own in _by_repository(root, paths):
        files = _listed(root, prefix, ["ls-files", "-z"], own)
        known = {*files, *(folder for file in files for folder in folders_above(file))}
        found |= {prefix + path for path in own if path in known}
    return found


def copies(root: bytes, paths: Iterable[bytes]) -> set[bytes]:
    """Return the ids of the versions of these files that git has in its index, its last commits and its stash."""
    ids = set()
    for prefix, own in _by_repository(root, paths):
        ids |= {line.split(None, 2)[1] for line in _listed(root, prefix, ["ls-files", "-sz"], own)}
        for revision in _REVISIONS:
            ids |= {line.split(None, 3)[2] for line in _listed(root, prefix, ["ls-tree", "-rz", revision], own)}
    return ids


def present_copies(root: bytes, paths: Iterable[bytes]) -> set[bytes]:
    """Return the ids of the versions to which a checkout, a reset or a restore sets these files. This is quicker."""
    ids = set()
    for prefix, own in _by_repository(root, paths):
        if staged := _listed(root, prefix, ["ls-files", "-sz"], own):
            ids |= {line.split(None, 2)[1] for line in staged}
            ids |= {line.split(None, 3)[2] for line in _listed(root, prefix, ["ls-tree", "-rz", "HEAD"], own)}
    return ids
