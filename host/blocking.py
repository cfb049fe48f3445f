"""The same host, for code that is not async. Its loop runs in a thread of its own.

Cores are plain functions, and run in the thread that made the call. A stream's core is a plain generator.
"""

import concurrent.futures
import contextlib
import contextvars
import functools
import inspect
import queue
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar

import anyio
import anyio.from_thread
import anyio.to_thread
import trio

from hookfold.host.base.arguments import expect_map
from hookfold.host.base.errors import ConfigError
from hookfold.host.base.forks import exits_of_this_process
from hookfold.host.base.values import Settled, TraceEntry
from hookfold.host.census.log import OnCensus
from hookfold.host.config.events import Event
from hookfold.host.config.files import Isolation, StrPath
from hookfold.host.dispatch.core import Core
from hookfold.host.plugins.plugin import PluginInfo
from hookfold.host.runtime import opening
from hookfold.host.runtime.host import Host, internals_of
from hookfold.host.runtime.internals import InternalOptions
from hookfold.host.runtime.status import Status, WorkerInfo
from hookfold.host.runtime.stream import Stream
from hookfold.protocol.limits import Limits

__all__ = ["BlockingHost", "BlockingStream", "open_host"]

T = TypeVar("T")

_END: Any = object()
_CLOSE_SECONDS = 0.5


class _CallerQueue:
    """The jobs for a thread that is waiting on a dispatch."""

    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.has_waiter = True


_desk: contextvars.ContextVar[_CallerQueue | None] = contextvars.ContextVar("hookfold.desk", default=None)


def _awaitable(function: Any) -> Any:
    """What is not a function is left for the host to refuse by name."""
    if not callable(function) or inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        return function
    if inspect.isgeneratorfunction(function):
        return functools.partial(_chunks_of, function)
    return functools.partial(_call_at_desk, function)


async def _call_at_desk(function: Callable[..., Any], *arguments: Any) -> Any:
    """A timer's call, or one that has outlived its dispatch, has no thread waiting on it."""
    if (desk := _desk.get()) is None or not desk.has_waiter:
        return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True)
    outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()
    context, token, ended = contextvars.copy_context(), trio.lowlevel.current_trio_token(), trio.Event()

    def job() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(context.run(function, *arguments))
            except Exception as error:
                outcome.set_exception(error)
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(ended.set)

    desk.jobs.put(job)
    try:
        await ended.wait()
    finally:
        outcome.cancel()
    return outcome.result()


async def _chunks_of(core: Callable[[Any], Any], e: Any) -> AsyncIterator[Any]:
    """In a thread of the pool: in the reader's own, each chunk would wait for the next to be made."""
    chunks, turn = iter(await anyio.to_thread.run_sync(core, e, abandon_on_cancel=True)), threading.Lock()

    def read() -> Any:
        with turn:
            return next(chunks, _END)

    def close() -> None:
        with turn:  # a read that was abandoned may still be running
            getattr(chunks, "close", lambda: None)()

    try:
        while (chunk := await anyio.to_thread.run_sync(read, abandon_on_cancel=True)) is not _END:
            yield chunk
    finally:
        with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
            await anyio.to_thread.run_sync(close, abandon_on_cancel=True)


class BlockingStream:
    """Iterate over it for the chunks. `result` and `trace` are set at its end."""

    def __init__(self, read: Callable[[], Any], stream: Stream) -> None:
        self._read, self._stream, self.id = read, stream, stream.id

    def __iter__(self) -> "BlockingStream":
        return self

    def __next__(self) -> Any:
        if (chunk := self._read()) is _END:
            raise StopIteration
        return chunk

    @property
    def result(self) -> Any:
        return self._stream.result

    @property
    def trace(self) -> list[TraceEntry]:
        return self._stream.trace


class BlockingHost:
    """Has the methods of `Host`, without `await`. Any number of threads may use it at once."""

    def __init__(self, portal: anyio.from_thread.BlockingPortal, host: Host) -> None:
        self._portal, self._host = portal, host

    def _wait(self, work: Callable[[], Awaitable[T]]) -> T:
        desk = _CallerQueue()

        async def at_desk() -> T | BaseException:
            _desk.set(desk)
            try:
                return await work()
            except BaseException as error:  # given back, because the portal would stop at one that is no Exception
                await anyio.lowlevel.checkpoint_if_cancelled()
                return error
            finally:
                desk.has_waiter = False

        future = self._start(at_desk)
        future.add_done_callback(lambda _: desk.jobs.put(None))
        try:
            while (job := desk.jobs.get()) is not None:
                job()
        finally:
            future.cancel()  # on Ctrl-C
        outcome: T | BaseException = future.result()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def _begin(self, work: Callable[[], Awaitable[T]]) -> concurrent.futures.Future[T | BaseException]:
        """For an adapter in another loop, whose thread cannot wait at a desk."""

        async def away() -> T | BaseException:
            _desk.set(None)
            try:
                return await work()
            except BaseException as error:
                await anyio.lowlevel.checkpoint_if_cancelled()
                return error

        return self._start(away)

    def _at_desk(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return functools.partial(_call_at_desk, function)

    def _start(self, work: Callable[[], Any]) -> concurrent.futures.Future[Any]:
        internals_of(self._host).require_open()
        return self._portal.start_task_soon(work)

    def _get(self, read: Callable[[], T]) -> T:
        value: T = self._start(read).result()
        return value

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
        return self._wait(
            lambda: self._host.dispatch(event, e, _awaitable(core), session=session, origin=origin, cwd=cwd)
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
        served = {"run": _awaitable(run), "check": _awaitable(check), "ask": _awaitable(ask)}
        return self._wait(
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
        chunks = core if not callable(core) or inspect.isasyncgenfunction(core) else functools.partial(_chunks_of, core)
        stream = self._get(lambda: self._host.stream(event, e, chunks, session=session, origin=origin, cwd=cwd))
        with exits_of_this_process() as exits:
            exits.enter_context(self._portal.wrap_async_context_manager(stream))
            yield BlockingStream(lambda: self._wait(lambda: anext(stream, _END)), stream)

    def reload(self) -> None:
        self._wait(self._host.reload)

    def is_hooked(self, event: str) -> bool:
        return self._get(lambda: self._host.is_hooked(event))

    @property
    def limits(self) -> Limits:
        return self._get(lambda: self._host.limits)

    def status(self) -> Status:
        return self._get(self._host.status)

    @property
    def plugins(self) -> list[PluginInfo]:
        return self._get(lambda: self._host.plugins)

    @property
    def workers(self) -> list[WorkerInfo]:
        return self._get(lambda: self._host.workers)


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
    """As `hookfold.host.open_host`. `on_census` is called in the host's thread."""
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
        cores={event: _awaitable(core) for event, core in given_cores.items()},
        run=_awaitable(run),
        check=_awaitable(check),
        ask=_awaitable(ask),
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
        yield BlockingHost(portal, exits.enter_context(portal.wrap_async_context_manager(opened)))
