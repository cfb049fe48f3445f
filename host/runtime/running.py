"""The life of a host: its census, its tasks and its first load, and back to nothing.

The census's writers start first and stop last, so that everything between is recorded. Within that the engine runs in
one task group. On closing, work that nobody awaits gets a moment, the tasks are cancelled, and the processes are ended.
"""

import errno
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread

from hookfold.host.base.errors import ConfigError
from hookfold.host.base.forks import abandon
from hookfold.host.census.log import Census, OnCensus
from hookfold.host.census.writer import Writer
from hookfold.host.config.arguments import Arguments
from hookfold.host.config.config import Config, default_census
from hookfold.host.plugin_store.installed import with_installed
from hookfold.host.pool.launch import HeadStart
from hookfold.host.pool.spawner import Spawner
from hookfold.host.runtime.activation import load
from hookfold.host.runtime.engine import Engine
from hookfold.host.runtime.host import Host
from hookfold.host.runtime.internals import InternalOptions


@asynccontextmanager
async def hosting(
    new_engine: Callable[..., Engine],
    arguments: Arguments,
    head_start: HeadStart,
    on_census: OnCensus | None,
    internal: InternalOptions,
) -> AsyncIterator[Host]:
    """Open a host, load its plugins, and yield it. Everything that it started has ended when the block has."""
    config = Config(with_installed(arguments))
    if not config.listings:
        head_start.cancel()
    async with AsyncExitStack() as exits:
        spawner = internal.spawner or Spawner(launched=head_start.take())
        exits.callback(spawner.release)
        log = await exits.enter_async_context(open_census(config, on_census))
        engine = await exits.enter_async_context(_running(partial(new_engine, spawner=spawner), config, log))
        try:
            await load(engine, config)
            host = Host(engine, arguments)
            if config.watch and internal.may_watch:
                from hookfold.host.runtime.watch import watch_plugins

                await engine.tasks.start(watch_plugins, engine, host._reload)
            yield host
        finally:
            if engine.is_forked:  # the workers and the census are the parent's, so a child must not close them
                abandon(exits.pop_all())


@asynccontextmanager
async def _running(new_engine: Callable[..., Engine], config: Config, census: Census) -> AsyncIterator[Engine]:
    """Yield an engine with a task group of its own. An error from the block comes out as it is, and not in a group."""
    telemetry = None
    if config.export is not None:
        if not config.arguments.otel and (why := config.export.why_unusable()):  # A file must lock nobody out.
            census.why_not_exported = f"the census is not exported, since {why}"
        else:
            from hookfold.host.census.otel import Telemetry

            telemetry = Telemetry(census, config.export)
    census.open(config.digest(), config.census.labels, is_simulated=config.simulation is not None)
    failure: BaseException | None = None
    try:
        async with anyio.create_task_group() as tasks:
            engine = new_engine(tasks, config, census, telemetry=telemetry)
            try:
                yield engine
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
            try:
                await anyio.to_thread.run_sync(engine.release)
            finally:  # no shield holds against asyncio's own cancellation
                census.close()
            if telemetry is not None:
                await anyio.to_thread.run_sync(telemetry.close)
    if failure is not None:
        raise failure


@asynccontextmanager
async def open_census(config: Config, on_census: OnCensus | None) -> AsyncIterator[Census]:
    """Yield a census whose writers are running.

    Raises ConfigError if a file cannot be written, unless it is the default one or the disk is only full.
    """
    census = Census()
    census.keeps_reasons = config.census.reasons
    census.keeps_summaries = config.keeps_summaries
    census.tells_contents = config.wants_contents()
    census.wants_contents = census.tells_contents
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
    if on_census:
        census.listeners.append(on_census)
    for writer in census.writers:
        writer.start()
    try:
        yield census
    finally:
        for writer in census.writers:
            writer.stop()
        with anyio.CancelScope(shield=True):
            for writer in census.writers:
                await anyio.to_thread.run_sync(writer.join)
