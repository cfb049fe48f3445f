"""Reloads a host when its plugins' files or its configuration change.

The system's notifications, through `watchfiles`, say when to reload. They can fail for reasons that have nothing to do
with a plugin: the user's inotify watches are used up, or some file in a watched folder has a name that is not UTF-8,
which `watchfiles` cannot report. The watch then polls the files instead, for the rest of the host's life.
"""

import contextlib
import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.abc import TaskStatus

from hookfold.host.base.threads import in_thread
from hookfold.host.runtime.engine import Engine

_POLL_MS = 250
_SOURCE_SUFFIXES = (".py", ".toml")

#: Yields the paths that have changed, or an empty set now and then. Its first yield shows that the watch is in place.
_ChangedPaths = AsyncGenerator[set[Path], None]


class _NotificationsFailed(Exception):
    """`watchfiles` cannot go on. The message is its own."""


class _Watched(NamedTuple):
    """The paths that one load of the plugins depends on."""

    plugin_folders: set[Path]
    #: These need not exist.
    files: set[Path]
    #: The other folders that plugins import from.
    sub_folders: set[Path]

    def matters(self, path: Path) -> bool:
        if path in self.files or path in self.plugin_folders:
            return True
        return path.parent in self.plugin_folders and path.suffix in _SOURCE_SUFFIXES

    def roots(self) -> list[Path]:
        """Return the folders to subscribe to. A file is watched through its folder, since editors save by renaming."""
        parents = {path.parent for path in self.plugin_folders | self.files}
        return [root for root in self.plugin_folders | parents if os.path.isdir(root)]

    def versions(self) -> set[tuple[Path, object]]:
        """Return each path that matters and exists, with a value that changes when it is edited or replaced."""
        paths = self.files | self.plugin_folders
        for folder in self.plugin_folders:
            with contextlib.suppress(OSError):
                paths.update(filter(self.matters, folder.iterdir()))
        versions: set[tuple[Path, object]] = set()
        for path in paths:
            with contextlib.suppress(OSError):
                status = path.stat()
                # A folder's times move with every file in it, also with those that do not matter.
                edits = None if path.is_dir() else (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                versions.add((path, (status.st_ino, edits)))
        return versions


def _watched(engine: Engine) -> _Watched:
    config = engine.chain.config
    paths = [*config.files, *config.arguments.looked_for, *(file.path for file in config.settings_files())]
    paths += [listing.path for listing in config.listings]
    real = {Path(os.path.realpath(path)) for path in paths}
    folders = {path for path in real if path.is_dir()}
    # Where an import looked may be a link, and then both it and its target count.
    sought = {Path(os.path.realpath(path.parent), path.name) for path in engine.chain.sought}
    sought |= {Path(os.path.realpath(path)) for path in sought}
    return _Watched(folders, (real | sought) - folders, set(filter(os.path.isdir, sought - folders)))


async def _notified(watched: _Watched, cwd: Path) -> _ChangedPaths:
    from watchfiles import awatch

    batches = awatch(
        *watched.roots() or [cwd],  # it needs some folder
        watch_filter=lambda _, path: watched.matters(Path(path)),
        recursive=False,
        rust_timeout=_POLL_MS,
        yield_on_timeout=True,
    )
    try:
        async with contextlib.aclosing(batches):
            async for batch in batches:
                yield {Path(path) for _, path in batch}
    except Exception as error:
        cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        raise _NotificationsFailed(str(cause)) from error


async def _polled(watched: _Watched) -> _ChangedPaths:
    """Yield each change once two polls in a row agree, so that a file is not read in the middle of a save."""
    reported = previous = await in_thread(watched.versions)
    yield set()
    while True:
        await anyio.sleep(_POLL_MS / 1000)
        present = await in_thread(watched.versions)
        if present == previous:
            yield {path for path, _ in present ^ reported}
            reported = present
        previous = present


async def watch_plugins(
    engine: Engine, reload: Callable[[], Awaitable[None]], *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED
) -> None:
    """Call `reload` after each change, until cancelled. The task counts as started once the watch is in place."""
    has_started = is_polling = may_have_missed = False
    watched = _watched(engine)
    while True:  # each round watches one set of paths
        changes = _polled(watched) if is_polling else _notified(watched, engine.services.cwd)
        try:
            async for changed in changes:
                if not has_started:
                    has_started = True
                    task_status.started()
                if changed or may_have_missed:
                    may_have_missed = False
                    await reload()
                    # A folder that was replaced needs a new subscription, although its path is the same.
                    if _watched(engine) != watched or changed & (watched.plugin_folders | watched.sub_folders):
                        break
        except _NotificationsFailed as error:
            engine.census.note("warning", f"the watch on plugins now polls, since notifications failed: {error}")
            is_polling = True
            may_have_missed = has_started
        except OSError as error:
            engine.census.note("warning", f"the watch on plugins failed, and is tried again: {error}")
            await anyio.sleep(5)
        finally:
            await changes.aclose()
        earlier_folders = watched.sub_folders
        watched = _watched(engine)
        if watched.sub_folders - earlier_folders:  # a new folder is often filled before it can be watched
            may_have_missed = True
