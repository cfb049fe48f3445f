"""Reloads when a plugin's files or the configuration change."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.abc import TaskStatus

from hookfold.host.runtime.engine import Engine

_POLL_MS = 250


class _Watched(NamedTuple):
    """A file is watched through its folder, because editors save by renaming."""

    plugin_folders: set[Path]
    files: set[Path]
    #: The other folders that plugins import from.
    sub_folders: set[Path]

    def matters(self, _: object, changed: str) -> bool:
        path, folders = Path(changed), self.plugin_folders
        return path in self.files or path in folders or (path.parent in folders and path.suffix in (".py", ".toml"))

    def roots(self) -> list[Path]:
        folders = self.plugin_folders
        return [root for root in folders | {path.parent for path in folders | self.files} if os.path.isdir(root)]


def _watched(engine: Engine) -> _Watched:
    config = engine.chain.config
    paths = [*config.files, *config.arguments.looked_for, *(file.path for file in config.settings_files())]
    paths += [listing.path for listing in config.listings]
    real = {Path(os.path.realpath(path)) for path in paths}
    folders = {path for path in real if path.is_dir()}
    sought = {Path(os.path.realpath(path.parent), path.name) for path in engine.chain.sought}
    sought |= {Path(os.path.realpath(path)) for path in sought}
    return _Watched(folders, (real | sought) - folders, set(filter(os.path.isdir, sought - folders)))


async def watch_plugins(
    engine: Engine, reload: Callable[[], Awaitable[None]], *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED
) -> None:
    from watchfiles import awatch

    has_started, watched = False, _watched(engine)
    while True:
        earlier, watched = watched, _watched(engine)
        may_have_missed = bool(watched.sub_folders - earlier.sub_folders)  # a new folder is filled a moment later
        changes = awatch(
            *watched.roots() or [engine.services.cwd],
            watch_filter=watched.matters,
            recursive=False,
            rust_timeout=_POLL_MS,
            yield_on_timeout=True,
        )
        try:
            async for changed in changes:
                if not has_started:  # the first yield shows that the watch is in place
                    has_started = True
                    task_status.started()
                if changed or may_have_missed:
                    may_have_missed, folders = False, watched.plugin_folders | watched.sub_folders
                    await reload()
                    if _watched(engine) != watched or any(Path(path) in folders for _, path in changed):
                        break
        except OSError as error:
            if not has_started:
                raise
            engine.census.note("warning", f"the watch on plugins failed, and is tried again: {error}")
            await anyio.sleep(5)
        finally:
            await changes.aclose()
