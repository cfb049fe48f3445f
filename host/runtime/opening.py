"""`open_host`: checks its arguments, and starts the workers' template before anything that can wait."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import platformdirs

from hookfold.host.base.arguments import expect, expect_functions, expect_list, expect_map, expect_path
from hookfold.host.base.clock import Clock
from hookfold.host.base.errors import ConfigError
from hookfold.host.base.folders import home_folder
from hookfold.host.base.startup import working_folder
from hookfold.host.config.config import Arguments, Config, Simulation
from hookfold.host.config.events import Event, catalogue_with
from hookfold.host.config.files import Isolation, StrPath, absolute, absolute_all
from hookfold.host.pool.spawner import Spawner
from hookfold.protocol.events import EventSpec
from hookfold.protocol.limits import Limits
from hookfold.protocol.text import suggest

if TYPE_CHECKING:
    from hookfold.host.census.log import OnCensus
    from hookfold.host.dispatch.state import Core
    from hookfold.host.runtime.host import Host
    from hookfold.host.tools.path import Ask


@asynccontextmanager
async def open_host(
    config: StrPath | Sequence[StrPath] | None = None,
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
    otel: bool | None = None,
    limits: Limits | None = None,
    cwd: StrPath | None = None,
    data_dir: StrPath | None = None,
    isolation: Isolation | None = None,
    require_sandbox: bool | None = None,
    watch: bool | None = None,
    passthrough: type[BaseException] | Iterable[type[BaseException]] = (),
    _clock: Clock | None = None,
    _home: Path | None = None,
    _project: Path | None = None,
    _may_watch: bool = True,
    _simulation: Simulation | None = None,
) -> AsyncIterator[Host]:
    """Start the workers, load the plugins, and give a Host. `docs/embedding.md` describes each argument."""
    expect_functions(ConfigError, run=run, check=check, ask=ask, on_census=on_census)
    if inspect.iscoroutinefunction(on_census):
        raise ConfigError("on_census must be a plain function, since it is not awaited")
    expect("limits", limits, Limits | None, "a hookfold.host.Limits", ConfigError)
    for name, flag in (("otel", otel), ("watch", watch), ("require_sandbox", require_sandbox)):
        expect(name, flag, int | None, "True or False", ConfigError)
    if isolation is not None and isolation not in get_args(Isolation):
        raise ConfigError(f"isolation must be {' or '.join(map(repr, get_args(Isolation)))}, not {isolation!r}")
    arguments = Arguments(
        config=[] if config is None else list(dict.fromkeys(_paths("config", config))),
        managed=_path("managed", managed),
        project=_project,
        simulation=_simulation,
        lists={
            "prepend": _paths("prepend", prepend),
            "user": _paths("user", user),
            "append": _paths("append", append),
            "builtin": _paths("builtin", builtin),
        },
        plugin_settings=expect_map("plugin_settings", plugin_settings, "tables, by plugin", ConfigError),
        limits=limits,
        isolation=isolation,
        census=_path("census", census),
        settings=_paths("settings", settings),
        require_sandbox=require_sandbox,
        watch=watch,
        otel=otel,
        home=_home or home_folder(),
        given_folders=[_path("cwd", cwd or None) or Path("/"), _home or Path("/", os.path.expanduser("~"))],
    )
    catalogue = catalogue_with(expect_list("events", events, "hookfold.host.Event", ConfigError))
    cores, working_dir = _cores(cores, catalogue), _working_dir(cwd or None)
    data_path = _path("data_dir", data_dir or None) or absolute(platformdirs.user_data_path("hookfold"))
    if data_dir and os.path.isfile(data_path):
        raise ConfigError(f"data_dir is not a folder: {data_path}")
    first_config, spawner, escaping = Config(arguments), Spawner(), _exceptions(passthrough)
    try:
        if first_config.listings:
            spawner.launch()
        from hookfold.host.runtime import running  # only now, so that the template does its imports meanwhile

        tools = running.ToolPath(run or cores.get("tool.call"), check or cores.get("tool.check"), ask)
        new_engine = functools.partial(
            running.Engine,
            spawner=spawner,
            cores=cores,
            tools=tools,
            events=catalogue,
            cwd=working_dir,
            data_dir=data_path,
            clock=_clock or Clock(),
            passthrough=escaping,
        )
        async with running.hosting(new_engine, arguments, first_config, on_census, may_watch=_may_watch) as host:
            yield host
    finally:
        spawner.close()


def _path(name: str, path: StrPath | None) -> Path | None:
    if path is None:
        return None
    expect_path(name, path, ConfigError)
    return absolute(path)


def _paths(name: str, paths: Sequence[StrPath] | StrPath) -> list[Path]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else expect_list(name, paths, "paths", ConfigError)
    for position, path in enumerate(listed):
        expect_path(f"{name}[{position}]", path, ConfigError)
    return absolute_all(listed)


def _cores(given: object, catalogue: Mapping[str, EventSpec]) -> Mapping[str, Core]:
    cores = expect_map("cores", given, "functions, by event", ConfigError)
    for event, core in cores.items():
        if event not in catalogue:
            raise ConfigError(f"cores names no event {event!r}{suggest(event, catalogue)}")
        expect_functions(ConfigError, **{f"cores[{event!r}]": core})
    return cores


def _exceptions(given: Any) -> tuple[type[BaseException], ...]:
    kinds = [given] if isinstance(given, type) else expect_list("passthrough", given, "exception classes", ConfigError)
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise ConfigError(f"passthrough must be a list of exception classes, and {kind!r} is not one")
    return tuple(kinds)


def _working_dir(given: StrPath | None) -> Path:
    """The process's own need not exist any more."""
    if (path := _path("cwd", given)) is None:
        return working_folder()
    if not os.path.isdir(path):
        raise ConfigError(f"cwd is not a folder: {path}")
    return Path(os.path.realpath(path))
