"""The same host, for code that is not async. Its loop runs in a thread of its own.

Cores are plain functions, and run in the thread that made the call. A stream's core is a plain generator.
`bridge.py` does the crossing between threads.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import anyio.from_thread

from hookfold.host.base.arguments import expect_map
from hookfold.host.base.errors import ConfigError
from hookfold.host.base.forks import exits_of_this_process
from hookfold.host.base.values import Settled, TraceEntry
from hookfold.host.bridge import END, Bridge, off_the_loop
from hookfold.host.census.log import OnCensus
from hookfold.host.config.events import Event
from hookfold.host.config.files import Isolation, StrPath
from hookfold.host.dispatch.core import Core
from hookfold.host.plugins.plugin import PluginInfo
from hookfold.host.runtime import opening
from hookfold.host.runtime.internals import InternalOptions
from hookfold.host.runtime.status import Status, WorkerInfo
from hookfold.host.runtime.stream import Stream
from hookfold.protocol.limits import Limits

__all__ = ["BlockingHost", "BlockingStream", "open_host"]


class BlockingStream:
    """What `BlockingHost.stream` gives. Iterate over it for the chunks; `result` and `trace` are set at its end."""

    def __init__(self, bridge: Bridge, stream: Stream) -> None:
        self._bridge = bridge
        self._stream = stream
        #: Its `dispatch` in the census.
        self.id = stream.id

    def __iter__(self) -> "BlockingStream":
        return self

    def __next__(self) -> Any:
        if (chunk := self._bridge.next_chunk(self._stream)) is END:
            raise StopIteration
        return chunk

    @property
    def result(self) -> Any:
        return self._stream.result

    @property
    def trace(self) -> list[TraceEntry]:
        return self._stream.trace


class BlockingHost:
    """An open hooks backend with the methods of `Host`, which block instead of being awaited.

    `open_host` makes it, and it is good until that block ends. Any number of threads may use it at once.
    """

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._host = bridge.host

    def dispatch(
        self,
        event: str,
        e: Mapping[str, Any],
        core: Core | None = None,
        *,
        session: str | None = None,
        origin: str | None = None,
        cwd: StrPath | None = None,
    ) -> Settled:
        """Send an event down the chain. A plain `core` is called in this thread."""
        return self._bridge.wait(
            lambda: self._host.dispatch(event, e, off_the_loop(core), session=session, origin=origin, cwd=cwd)
        )

    def call_tool(
        self,
        e: Mapping[str, Any],
        *,
        run: Core | None = None,
        check: Core | None = None,
        ask: Callable[[dict[str, Any], str | None], bool] | None = None,
        session: str | None = None,
        command_input: Mapping[str, Any] | None = None,
        cwd: StrPath | None = None,
        origin: str | None = None,
    ) -> Settled:
        """Take a call down the whole tool path. A plain `run`, `check` or `ask` is called in this thread."""
        served = {"run": off_the_loop(run), "check": off_the_loop(check), "ask": off_the_loop(ask)}
        return self._bridge.wait(
            lambda: self._host.call_tool(
                e, session=session, command_input=command_input, cwd=cwd, origin=origin, **served
            )
        )

    @contextlib.contextmanager
    def stream(
        self,
        event: str,
        e: Mapping[str, Any],
        core: Core | None = None,
        *,
        session: str | None = None,
        origin: str | None = None,
        cwd: StrPath | None = None,
    ) -> Iterator[BlockingStream]:
        """Send a streaming event down the chain. A plain generator that is its core runs in threads of a pool."""
        make = functools.partial(self._host.stream, event, e, session=session, origin=origin, cwd=cwd)
        with self._bridge.stream(make, core) as stream:
            yield BlockingStream(self._bridge, stream)

    def reload(self) -> None:
        self._bridge.wait(self._host.reload)

    def is_hooked(self, event: str) -> bool:
        return self._bridge.read(lambda: self._host.is_hooked(event))

    @property
    def limits(self) -> Limits:
        return self._bridge.read(lambda: self._host.limits)

    def status(self) -> Status:
        return self._bridge.read(self._host.status)

    @property
    def plugins(self) -> list[PluginInfo]:
        return self._bridge.read(lambda: self._host.plugins)

    @property
    def workers(self) -> list[WorkerInfo]:
        return self._bridge.read(lambda: self._host.workers)


def bridge_of(host: BlockingHost) -> Bridge:
    """Return the way into a host's loop, for the adapters and the test kit. This is not public."""
    return host._bridge


@contextlib.contextmanager
def open_host(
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
    ask: Callable[[dict[str, Any], str | None], bool] | None = None,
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
) -> Iterator[BlockingHost]:
    """Do as `hookfold.host.open_host` does, and give a `BlockingHost`. `on_census` is called in the host's thread."""
    given_cores = expect_map("cores", cores, "functions, by event", ConfigError)
    opened = opening.open_host(
        config,
        prepend=prepend,
        user=user,
        append=append,
        builtin=builtin,
        plugin_settings=plugin_settings,
        managed=managed,
        settings=settings,
        cores={event: off_the_loop(core) for event, core in given_cores.items()},
        run=off_the_loop(run),
        check=off_the_loop(check),
        ask=off_the_loop(ask),
        events=events,
        census=census,
        on_census=on_census,
        otel=otel,
        limits=limits,
        cwd=cwd,
        data_dir=data_dir,
        isolation=isolation,
        require_sandbox=require_sandbox,
        watch=watch,
        passthrough=passthrough,
        fail=fail,
        installed=installed,
        tools=tools,
        _internal=_internal,
    )
    with exits_of_this_process() as exits:
        portal = exits.enter_context(anyio.from_thread.start_blocking_portal("trio"))
        host = exits.enter_context(portal.wrap_async_context_manager(opened))
        yield BlockingHost(Bridge(portal, host))
