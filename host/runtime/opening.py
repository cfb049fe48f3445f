"""`open_host`: starts the workers' template, and only then imports the rest of the host and checks its arguments."""

from __future__ import annotations

import functools
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from hookfold.host.pool.launch import HeadStart

if TYPE_CHECKING:
    from hookfold.host.census.log import OnCensus
    from hookfold.host.config.events import Event
    from hookfold.host.config.files import Isolation, StrPath
    from hookfold.host.dispatch.core import Core
    from hookfold.host.dispatch.request import Ask
    from hookfold.host.runtime.host import Host
    from hookfold.host.runtime.internals import InternalOptions
    from hookfold.protocol.limits import Limits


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
    fail: Literal["open", "closed"] = "open",
    installed: bool = False,
    tools: Mapping[str, Mapping[str, Any]] | None = None,
    _internal: InternalOptions | None = None,
) -> AsyncIterator[Host]:
    """Start the workers, load the plugins, and give a Host. `docs/reference/host.md` describes each argument."""
    with ExitStack() as exits:
        head_start = HeadStart()
        exits.callback(head_start.cancel)
        has_spawner = _internal is not None and _internal.spawner is not None
        if (config or managed or prepend or user or append or builtin or installed) and not has_spawner:
            head_start.begin()
        from hookfold.host.base.clock import Clock
        from hookfold.host.base.folders import home_folder
        from hookfold.host.config.arguments import Arguments
        from hookfold.host.runtime import given
        from hookfold.host.runtime.engine import Engine
        from hookfold.host.runtime.internals import InternalOptions
        from hookfold.host.runtime.running import hosting
        from hookfold.host.tool_path.path import ToolDefaults

        internal = _internal or InternalOptions()
        simulation = internal.simulation

        given.check_functions(run=run, check=check, ask=ask, on_census=on_census)
        flags = {"otel": otel, "watch": watch, "require_sandbox": require_sandbox, "installed": installed}
        given.check_settings(limits, isolation, fail, **flags)
        arguments = Arguments(
            config=[] if config is None else list(dict.fromkeys(given.paths("config", config))),
            managed=given.path("managed", managed),
            installed_at=given.cwd(cwd) if installed else None,
            fail="closed" if fail == "closed" else None,
            forgives_users=internal.is_behind_cli or (simulation is not None and simulation.forgives_users),
            is_behind_cli=internal.is_behind_cli,
            simulation=simulation,
            lists={
                "prepend": given.paths("prepend", prepend),
                "user": given.paths("user", user),
                "append": given.paths("append", append),
                "builtin": given.paths("builtin", builtin),
            },
            plugin_settings=given.plugin_settings(plugin_settings),
            tools=given.tools(tools),
            tool_prefix=internal.tool_prefix,
            limits=limits,
            isolation=isolation,
            census=given.path("census", census),
            settings=given.paths("settings", settings),
            require_sandbox=require_sandbox,
            watch=watch,
            otel=otel,
            home=internal.home or home_folder(),
            given_folders=[
                given.path("cwd", cwd) or Path("/"),
                internal.home or Path("/", os.path.expanduser("~")),
            ],
        )
        catalogue = given.catalogue(events)
        cores = given.cores(cores, catalogue)
        new_engine = functools.partial(
            Engine,
            cores=cores,
            tools=ToolDefaults(run or cores.get("tool.call"), check or cores.get("tool.check"), ask),
            events=catalogue,
            cwd=given.cwd(cwd),
            shown_root=internal.shown_root,
            data_dir=given.data_dir(data_dir),
            clock=internal.clock or Clock(),
            passthrough=given.passthrough(passthrough),
        )
        async with hosting(new_engine, arguments, head_start, on_census, internal) as host:
            yield host
