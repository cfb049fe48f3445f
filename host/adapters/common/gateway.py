"""One async way to a host, whichever kind it is and whichever way the agent is run."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import Any, TypeVar

import anyio
import sniffio
import trio

from hookfold.host.adapters.common.control import ControlFlow
from hookfold.host.base.errors import NotAnAnswer
from hookfold.host.blocking import BlockingHost
from hookfold.host.runtime.host import Host, internals_of
from hookfold.protocol.catalogue import CATALOGUE

T = TypeVar("T")
PlainMap = dict[str, Any]
Function = Callable[..., Any]
StreamCore = Callable[[PlainMap], AsyncGenerator[PlainMap, None]]

_END: Any = object()
#: How long a cancelled core has to clean up. Its loop may have stopped, and then it never will.
_CLEAN_UP_SECONDS = 5


def expect_host(host: object) -> None:
    if not isinstance(host, Host | BlockingHost):
        raise TypeError(f"Hookfold needs an open host, async or blocking, as its `host`, not a {type(host).__name__}")


def finish(work: Awaitable[T]) -> T:
    """Runs, without a loop, a coroutine that awaits only a `SyncGateway` and code that blocks."""
    steps = work.__await__()
    try:
        next(steps)
    except StopIteration as stop:
        value: T = stop.value
        return value
    steps.close()
    raise TypeError("an async `check`, `ask` or `show` needs the agent to be run asynchronously")


async def as_async(items: Iterator[T]) -> AsyncGenerator[T, None]:
    try:
        for item in items:
            yield item
    finally:
        getattr(items, "close", lambda: None)()


def _giving_a_bool(ask: Function) -> Function:
    """For a framework whose own form of a rejection is a map, and so is true."""

    async def strict(*arguments: Any) -> bool:
        if not isinstance(answer := await ask(*arguments), bool):
            raise NotAnAnswer(f"ask must give True or False, not a {type(answer).__name__}, so the tool did not run")
        return answer

    return strict


class Gateway:
    """To an async host, from its own loop."""

    def __init__(self, host: Host | BlockingHost, control: ControlFlow) -> None:
        self._given, self._control = host, control
        self._host = host._host if isinstance(host, BlockingHost) else host

    def is_heard(self, event: str) -> bool:
        """An event that the embedder declared under a catalogue name is the embedder's alone to raise."""
        return internals_of(self._host).spec(event) == CATALOGUE[event] and self._given.is_hooked(event)

    async def dispatch(self, event: str, e: PlainMap, core: Function, session: str | None) -> PlainMap:
        served = self._served(self._control.hidden(core))
        with self._control.restoring():
            result: PlainMap = (await self._wait(lambda: self._host.dispatch(event, e, served, session=session))).result
        return result

    async def call_tool(
        self,
        e: PlainMap,
        run: Function,
        check: Function | None,
        ask: Function | None,
        session: str | None,
        *,
        only_bools: bool = False,
    ) -> PlainMap:
        hidden, defaults = self._control.hidden, internals_of(self._host).tool_defaults
        cores: PlainMap = {
            name: self._served(hidden(own)) if own else default and hidden(default)
            for name, own, default in (("run", run, None), ("check", check, defaults.check), ("ask", ask, defaults.ask))
        }
        if only_bools and cores["ask"]:
            cores["ask"] = _giving_a_bool(cores["ask"])
        with self._control.restoring():
            result: PlainMap = (await self._wait(lambda: self._host.call_tool(e, session=session, **cores))).result
        return result

    def step(
        self, e: PlainMap, core: StreamCore, session: str | None
    ) -> AbstractAsyncContextManager[AsyncIterator[PlainMap]]:
        return self._host.stream("turn.step", e, core, session=session)

    async def _wait(self, work: Callable[[], Awaitable[T]]) -> T:
        return await work()

    def _served(self, function: Function) -> Function:
        """For the host to call."""
        return function


class SyncGateway(Gateway):
    """To a blocking host, from code that is not async. Nothing here suspends, so `finish` can run it."""

    _given: BlockingHost

    async def _wait(self, work: Callable[[], Awaitable[T]]) -> T:
        return self._given._wait(work)

    def _served(self, function: Function) -> Function:
        return self._given._at_desk(lambda *arguments: finish(function(*arguments)))

    @asynccontextmanager
    async def step(self, e: PlainMap, core: StreamCore, session: str | None) -> AsyncIterator[AsyncIterator[PlainMap]]:
        context = contextvars.copy_context()  # each chunk may be made in another thread

        def chunks(e: PlainMap) -> Iterator[PlainMap]:
            source, own = core(e), context.copy()
            try:
                while (chunk := own.run(lambda: finish(anext(source, _END)))) is not _END:
                    yield chunk
            finally:
                own.run(lambda: finish(source.aclose()))

        with self._given.stream("turn.step", e, chunks, session=session) as stream:
            async with aclosing(as_async(stream)) as passed:
                yield passed


class _BridgedGateway(Gateway):
    """To a blocking host, from asyncio. Cores run in the agent's loop, and no thread waits on a dispatch."""

    _given: BlockingHost

    async def _wait(self, work: Callable[[], Awaitable[T]]) -> T:
        outcome: T | BaseException = await asyncio.wrap_future(self._given._begin(work))
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def _served(self, function: Function) -> Function:
        loop = asyncio.get_running_loop()

        async def call(*arguments: Any) -> Any:
            async with _Errand(loop, lambda: function(*arguments)) as errand:
                return await errand.result()

        return call

    def step(
        self, e: PlainMap, core: StreamCore, session: str | None
    ) -> AbstractAsyncContextManager[AsyncIterator[PlainMap]]:
        loop = asyncio.get_running_loop()

        async def chunks(e: PlainMap) -> AsyncIterator[PlainMap]:
            sending, receiving = trio.open_memory_channel[PlainMap](0)

            async def pump() -> None:  # one task for the whole generator, which may hold cancel scopes
                async with aclosing(core(e)) as source:
                    async for chunk in source:
                        await self._wait(lambda: sending.send(chunk))  # noqa: B023

            async with _Errand(loop, pump, sending.close) as errand:
                async for chunk in receiving:
                    yield chunk
                await errand.result()

        return _BridgedStream(self._wait, lambda: self._host.stream("turn.step", e, chunks, session=session))


class _BridgedStream:
    def __init__(self, wait: Function, make: Function) -> None:
        self._wait, self._make, self._has_left = wait, make, False
        self._stream: Any = None
        self._turn = trio.Lock()  # a read that was cancelled in asyncio ends a little later in the host

    async def __aenter__(self) -> "_BridgedStream":
        async def enter() -> None:
            if not self._has_left:
                self._stream = await self._make().__aenter__()

        try:
            await self._wait(enter)
        except asyncio.CancelledError:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        async def leave() -> None:
            if self._stream is not None:
                await self._stream.__aexit__(None, None, None)

        self._has_left = True
        with anyio.CancelScope(shield=True):
            await asyncio.shield(self._wait(leave))

    def __aiter__(self) -> "_BridgedStream":
        return self

    async def __anext__(self) -> PlainMap:
        async def read() -> Any:
            async with self._turn:
                return await anext(self._stream, _END)

        chunk: PlainMap = await self._wait(read)
        if chunk is _END:
            raise StopAsyncIteration
        return chunk


class _Errand:
    """A task in the agent's loop, which a task of a blocking host starts, and cancels if it leaves early."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, work: Callable[[], Awaitable[Any]], on_end: Function = lambda: None
    ) -> None:
        self._loop, self._work, self._on_end = loop, work, on_end
        self._token, self._ended = trio.lowlevel.current_trio_token(), trio.Event()
        self._outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

    async def __aenter__(self) -> "_Errand":
        context = contextvars.copy_context()
        context.run(sniffio.current_async_library_cvar.set, None)
        self._loop.call_soon_threadsafe(self._start, context=context)
        return self

    async def __aexit__(self, *_: object) -> None:
        if not self._ended.is_set():
            with contextlib.suppress(RuntimeError), anyio.move_on_after(_CLEAN_UP_SECONDS, shield=True):
                self._loop.call_soon_threadsafe(lambda: self._task.cancel())  # raises if the loop has closed
                await self._ended.wait()

    async def result(self) -> Any:
        await self._ended.wait()
        return self._outcome.result()

    def _start(self) -> None:
        self._task = asyncio.ensure_future(self._work())
        self._task.add_done_callback(self._end)

    def _end(self, task: "asyncio.Future[Any]") -> None:
        try:
            self._outcome.set_result(task.result())
        except BaseException as error:
            self._outcome.set_exception(error)
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._on_end)
            self._token.run_sync_soon(self._ended.set)


def async_gateway(host: Host | BlockingHost, control: ControlFlow) -> Gateway:
    return _BridgedGateway(host, control) if isinstance(host, BlockingHost) else Gateway(host, control)
