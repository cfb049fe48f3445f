"""Checks that this installation is fit to run as every user, as `install --system` makes it do.

Whoever can change any of its code would run theirs as each user, root too. Whoever cannot read it would have every call
refused. Its code is the interpreter, all that lies on its import path, and hookfold itself. A folder above any of those
counts too, since its owner can put another in its place. So does /tmp, where anyone can once it has been emptied.
"""

import json
import os
import stat
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from hookfold.host.agents.connection import CLIENT, this_client

#: Prints where a service that starts without any of this user's variables takes its code from.
_LIST_CODE = """
import json, os, sys, sysconfig
import hookfold.host.service.service, hookfold.protocol, hookfold.sandbox, hookfold.worker
parts = [part.__path__[0] for part in (hookfold.host, hookfold.protocol, hookfold.sandbox, hookfold.worker)]
library = os.path.join(*(sysconfig.get_config_var(name) or "?" for name in ("LIBDIR", "INSTSONAME")))
others = [path for path in (library, os.path.join(sys.prefix, "pyvenv.cfg")) if os.path.exists(path)]
print(json.dumps([*parts, *filter(os.path.isabs, sys.path), *others]))
"""
_QUERY_SECONDS = 60


def why_unfit_for_all() -> str | None:
    """Return the first reason why this installation must not run as every user, or None if there is none."""
    python = this_client()[0]
    done = subprocess.run([python, "-I", "-B", "-c", _LIST_CODE], env={}, capture_output=True, timeout=_QUERY_SECONDS)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return f"{python} cannot start hookfold without your own variables and packages ({cause})"
    listed: list[str] = json.loads(done.stdout.splitlines()[-1])
    return next(faults_of([Path(python), CLIENT, *map(Path, listed)]), None)


def faults_of(places: Iterable[Path]) -> Iterator[str]:
    """Yield what is wrong with these files and folders, with the way to each, and with all that is within them."""
    waiting = list(places)[::-1]
    seen: set[Path] = set()
    while waiting:
        place = waiting.pop()
        for folder in _folders_on_the_way(place):
            for fault in _faults(folder, folder.stat(), stat.S_IXOTH):
                yield fault if folder in place.parents else f"{fault}, to which {place} leads"
        real = Path(os.path.realpath(place))
        if real.exists():
            yield from _faults_within(real, seen, waiting)


def why_unreadable_by_all(path: Path) -> str | None:
    """Return why some user could not read this file, as far as it and its folders exist yet."""
    needs = dict.fromkeys(_folders_on_the_way(path), stat.S_IXOTH) | {path: stat.S_IROTH}
    for place, needed in needs.items():
        if place.exists() and not place.stat().st_mode & needed:
            return f"not every user can read {place}"
    return None


def _folders_on_the_way(place: Path, links_left: int = 40) -> Iterator[Path]:
    """Yield each folder in which a name is looked up to reach this place, through every link."""
    for step in (*reversed(place.parents), place):
        folder = Path(os.path.realpath(step.parent))
        if not folder.is_dir():
            return
        yield folder
        if step.is_symlink() and links_left:
            yield from _folders_on_the_way(folder / step.readlink(), links_left - 1)


def _faults_within(place: Path, seen: set[Path], links: list[Path]) -> Iterator[str]:
    """Yield the faults of a file or of a whole folder. Each link in it is added to `links`, to be followed later."""
    if place in seen:
        return
    seen.add(place)
    found = place.lstat()
    if stat.S_ISLNK(found.st_mode):
        links.append(place)
        return
    is_folder = stat.S_ISDIR(found.st_mode)
    needed = stat.S_IROTH | stat.S_IXOTH if is_folder or found.st_mode & stat.S_IXUSR else stat.S_IROTH
    yield from _faults(place, found, 0 if "__pycache__" in place.parts else needed)  # Python does without its cache.
    if is_folder:
        for entry in sorted(place.iterdir()):
            yield from _faults_within(entry, seen, links)


def _faults(path: Path, found: os.stat_result, needed: int) -> Iterator[str]:
    """Yield the fault of one file or folder, if it has one. `needed` is what its mode must allow to others."""
    if found.st_uid != 0:
        yield f"{path} does not belong to root"
    elif found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        yield f"others than root can write to {path}"
    elif found.st_mode & needed != needed:
        yield f"not every user can read {path}"
