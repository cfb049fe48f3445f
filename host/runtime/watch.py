"""Reloads when a plugin's files or the configuration change."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio
from anyio.abc import TaskStatus

from hookfold.host.runtime.engine import Engine

_POLL_MS = 250


def _watched(engine: Engine) -> tuple[set[Path], set[Path]]:
    """Plugin folders, and single files. A file is watched through its folder, because editors save by renaming."""
    config = engine.chain.config
    paths = [*config.files, *(file.path for file in config.settings_files())]
    paths += [listing.path for listing in config.listings]
    real = {Path(os.path.realpath(path)) for path in paths}
    folders = {path for path in real if path.is_dir()}
    return folders, real - folders


async def watch_plugins(
    engine: Engine, reload: Callable[[], Awaitable[None]], *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED
) -> None:
    from watchfiles import awatch

    has_started = False
    while True:
        folders, files = watched = _watched(engine)

        def matters(_: object, changed: str, folders: set[Path] = folders, files: set[Path] = files) -> bool:
            path = Path(changed)
            return path in files or path in folders or (path.parent in folders and path.suffix in (".py", ".toml"))

        roots = [root for root in folders | {path.parent for path in folders | files} if root.is_dir()]
        changes = awatch(
            *roots or [engine.services.cwd],
            watch_filter=matters,
            recursive=False,
            rust_timeout=_POLL_MS,
            yield_on_timeout=True,
        )
        try:
            async for changed in changes:
                if not has_started:  # the first yield shows that the watch is in place
                    has_started = True
                    task_status.started()
                if changed:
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
