"""`open_host`: from its arguments to a running host, and back to nothing."""

import errno
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread
import platformdirs

from hookfold.host.base.clock import Clock
from hookfold.host.base.errors import ConfigError
from hookfold.host.census.log import Census, OnCensus
from hookfold.host.census.writer import Writer
from hookfold.host.config.config import Arguments, Config, Isolation, StrPath, absolute, absolute_all, default_census
from hookfold.host.config.events import Event, catalogue_with
from hookfold.host.dispatch.state import Core
from hookfold.host.runtime.engine import Engine
from hookfold.host.runtime.host import Host
from hookfold.host.runtime.loader import load
from hookfold.host.runtime.watch import watch_plugins
from hookfold.host.tools.path import Ask, ToolPath
from hookfold.protocol.limits import Limits
from hookfold.protocol.text import suggest


@asynccontextmanager
async def open_host(
    config: StrPath | None = None,
    *,
    prepend: Sequence[StrPath] = (),
    user: Sequence[StrPath] = (),
    append: Sequence[StrPath] = (),
    builtin: Sequence[StrPath] = (),
    plugin_settings: Mapping[str, Mapping[str, Any]] | None = None,
    managed: StrPath | None = None,
    settings: Sequence[StrPath] = (),
    cores: Mapping[str, Core] | None = None,
    run: Core | None = None,
    check: Core | None = None,
    ask: Ask | None = None,
    events: Iterable[Event] = (),
    census: StrPath | None = None,
    on_census: OnCensus | None = None,
    otel: bool = False,
    limits: Limits | None = None,
    cwd: StrPath | None = None,
    data_dir: StrPath | None = None,
    isolation: Isolation | None = None,
    require_sandbox: bool | None = None,
    watch: bool = False,
    _clock: Clock | None = None,
) -> AsyncIterator[Host]:
    """Start the workers, load the plugins, and give a Host. `docs/embedding.md` describes each argument."""
    arguments = Arguments(
        config=None if config is None else absolute(config),
        managed=None if managed is None else absolute(managed),
        lists={
            "prepend": absolute_all(prepend),
            "user": absolute_all(user),
            "append": absolute_all(append),
            "builtin": absolute_all(builtin),
        },
        plugin_settings=plugin_settings or {},
        limits=limits,
        isolation=isolation,
        census=None if census is None else absolute(census),
        settings=absolute_all(settings),
        require_sandbox=require_sandbox,
    )
    first_config, catalogue = Config(arguments), catalogue_with(events)
    for event in cores or ():
        if event not in catalogue:
            raise ConfigError(f"cores names no event {event!r}{suggest(str(event), catalogue)}")
    working_dir = Path(os.path.realpath(absolute(cwd or ".")))
    if not working_dir.is_dir():
        raise ConfigError(f"cwd is not a folder: {working_dir}")
    data_path = absolute(data_dir or platformdirs.user_data_path("hookfold"))
    failure: BaseException | None = None
    cores = cores or {}
    tools = ToolPath(run or cores.get("tool.call"), check or cores.get("tool.check"), ask)
    async with _open_census(first_config, on_census) as log:
        telemetry = None
        if otel or first_config.otel:
            from hookfold.host.census.otel import Telemetry

            telemetry = Telemetry(log)
        try:
            async with anyio.create_task_group() as tasks:
                engine = Engine(
                    tasks, first_config, log,
                    cores=cores, tools=tools, events=catalogue, cwd=working_dir, data_dir=data_path,
                    clock=_clock or Clock(), telemetry=telemetry,
                )  # fmt: skip
                try:
                    await load(engine, first_config, is_reload=False)
                    host = Host(engine, arguments)
                    if watch or first_config.watch:
                        await tasks.start(watch_plugins, engine, host.reload)
                    yield host
                    await engine.wind_down()
                except BaseException as error:
                    if isinstance(error, anyio.get_cancelled_exc_class()):
                        raise
                    failure = error  # raised outside the task group, which would wrap it in a group
                finally:
                    engine.close()
        except BaseExceptionGroup as group:
            failure = group.exceptions[0] if len(group.exceptions) == 1 else group  # Ctrl-C, in a task of the host's
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(engine.release)
    if failure is not None:
        raise failure


@asynccontextmanager
async def _open_census(config: Config, on_census: OnCensus | None) -> AsyncIterator[Census]:
    census = Census()
    for settings in config.census_files():
        assert settings.path is not None
        writer = Writer(Path(settings.path), settings.max_mb, settings.contents, census.run)
        try:
            writer.check()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) and settings.path != str(default_census()):
                raise ConfigError(f"the census cannot be written to {settings.path}: {error.strerror}") from None
        census.writers.append(writer)
        census.wants_contents |= settings.contents
    census.listeners += [on_census] if on_census else []
    for writer in census.writers:
        writer.start()
    try:
        yield census
    finally:
        with anyio.CancelScope(shield=True):
            for writer in census.writers:
                await anyio.to_thread.run_sync(writer.close)
