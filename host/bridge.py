"""Carries calls between a blocking host's loop and the threads and loops that use it.

A blocking host is an ordinary `Host` in a trio loop that has a thread to itself. Work goes into that loop through an
anyio portal. The hard part is the way back: in the middle of a dispatch the host calls the embedder's functions (the
tool, `check`, `ask`), and those belong where the call came from, with its thread-locals or its event loop.

    The caller is              It waits                 Its functions run
    a plain thread             in `Bridge.wait`         in that thread, which takes them from a `_CallerQueue`
    a task of an asyncio loop  in `FromAsyncio.run`     in that loop, each as an `_AsyncioTask`
    nobody, as for a timer                              in a thread of the pool

`BlockingHost` and the test kit use `Bridge` directly. An adapter is written once, as async code, against a `Crossing`,
which hides whether its host is in the same loop or across the bridge.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import inspect
import queue
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, aclosing
from typing import Any, TypeVar

import anyio
import anyio.from_thread
import anyio.to_thread
import sniffio
import trio

from hookfold.host.base.forks import exits_of_this_process
from hookfold.host.runtime.host import Host, internals_of
from hookfold.host.runtime.stream import Stream

T = TypeVar("T")
Function = Callable[..., Any]
#: Makes a stream that has this core. It is called in the host's loop.
MakeStream = Callable[[Any], Stream]
StreamCore = Callable[[Any], AsyncGenerator[Any, None]]

#: Stands for the end of a stream, since StopIteration cannot cross a future or a coroutine.
END: Any = object()
#: How long a plain generator has to close. A read of it may be stuck.
_CLOSE_SECONDS = 0.5
#: How long a cancelled asyncio task has to clean up. Its loop may have stopped, and then it never will.
_CLEAN_UP_SECONDS = 5


class _CallerQueue:
    """The jobs for a thread that is waiting on the host. None ends the wait."""

    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.has_waiter = True


#: In the host's loop: the queue of the thread whose call led to the running task.
_caller: contextvars.ContextVar[_CallerQueue | None] = contextvars.ContextVar("hookfold.caller", default=None)


class Bridge:
    """The way into one blocking host's loop from any other thread. Its `BlockingHost` owns it."""

    def __init__(self, portal: anyio.from_thread.BlockingPortal, host: Host) -> None:
        self._portal = portal
        #: The async host. Its methods belong in the work that is given to this bridge.
        self.host = host

    def read(self, getter: Callable[[], T]) -> T:
        """Call a plain function in the host's loop, and return its value."""
        value: T = self._submit(getter).result()
        return value

    def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        """Await `work()` in the host's loop. Meanwhile, run in this thread the plain functions that it calls."""
        caller = _CallerQueue()
        future = self.start(work, caller)
        future.add_done_callback(lambda _: caller.jobs.put(None))
        try:
            while (job := caller.jobs.get()) is not None:
                job()
        finally:
            future.cancel()  # on Ctrl-C, so that the dispatch does not go on without its caller
        return _unwrapped(future.result())

    def start(
        self, work: Callable[[], Awaitable[T]], caller: _CallerQueue | None = None
    ) -> concurrent.futures.Future[T | BaseException]:
        """Start `work()` in the host's loop.

        An exception becomes the future's result, because the portal would stop at one that is not an `Exception`.
        """

        async def run() -> T | BaseException:
            _caller.set(caller)
            try:
                return await work()
            except BaseException as error:
                await anyio.lowlevel.checkpoint_if_cancelled()
                return error
            finally:
                if caller is not None:
                    caller.has_waiter = False

        return self._submit(run)

    @contextlib.contextmanager
    def stream(self, make: MakeStream, core: Any) -> Iterator[Stream]:
        """Make and enter a stream in the host's loop. Its core may be a plain generator function."""
        if callable(core) and not inspect.isasyncgenfunction(core):
            core = functools.partial(_chunks_from_pool, core)
        stream = self.read(lambda: make(core))
        with exits_of_this_process() as exits:
            exits.enter_context(self._portal.wrap_async_context_manager(stream))
            yield stream

    def next_chunk(self, stream: Stream) -> Any:
        """Wait for a stream's next chunk, and return it or `END`."""
        return self.wait(lambda: anext(stream, END))

    def _submit(self, work: Function) -> concurrent.futures.Future[Any]:
        internals_of(self.host).require_open()
        return self._portal.start_task_soon(work)


def _unwrapped(outcome: T | BaseException) -> T:
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def off_the_loop(function: Any) -> Any:
    """Wrap a plain function or generator function so that the host can await it without blocking its loop.

    An async one is returned as it is. So is what is no function, which the host then refuses by name.
    """
    if not callable(function) or inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        return function
    if inspect.isgeneratorfunction(function):
        return functools.partial(_chunks_from_pool, function)
    return functools.partial(_call_in_caller, function)


async def _call_in_caller(function: Function, *arguments: Any) -> Any:
    """Call a plain function in the thread that waits on this dispatch.

    No thread waits on a timer's call, or on one that has outlived its dispatch. Those get a thread of the pool.
    """
    caller = _caller.get()
    if caller is None or not caller.has_waiter:
        return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True)
    outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()
    context = contextvars.copy_context()
    token = trio.lowlevel.current_trio_token()
    ended = trio.Event()

    def job() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(context.run(function, *arguments))
            except Exception as error:
                outcome.set_exception(error)
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(ended.set)

    caller.jobs.put(job)
    try:
        await ended.wait()
    finally:
        outcome.cancel()  # a job that has not begun never will
    return outcome.result()


async def _chunks_from_pool(core: Function, e: Any) -> AsyncIterator[Any]:
    """Read a plain generator in threads of the pool. In the reader's thread, each chunk would wait for the next."""
    chunks = iter(await anyio.to_thread.run_sync(core, e, abandon_on_cancel=True))
    lock = threading.Lock()

    def read() -> Any:
        with lock:
            return next(chunks, END)

    def close() -> None:
        with lock:  # a read that was abandoned may still be running
            _close(chunks)

    try:
        while (chunk := await anyio.to_thread.run_sync(read, abandon_on_cancel=True)) is not END:
            yield chunk
    finally:
        with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
            await anyio.to_thread.run_sync(close, abandon_on_cancel=True)


def _close(items: Iterator[Any]) -> None:
    if hasattr(items, "close"):
        items.close()


def finish(work: Awaitable[T]) -> T:
    """Run, without a loop, a coroutine that never suspends: it awaits only a `FromThread` and code that blocks."""
    steps = work.__await__()
    try:
        next(steps)
    except StopIteration as stop:
        value: T = stop.value
        return value
    steps.close()
    raise TypeError("an async `check`, `ask` or `show` needs the agent to be run asynchronously")


async def as_async(items: Iterator[T]) -> AsyncGenerator[T, None]:
    """Yield the items of a plain iterator, blocking for each, and close it at the end."""
    try:
        for item in items:
            yield item
    finally:
        _close(items)


async def call_either(function: Function, *arguments: Any) -> Any:
    """Call a function that may be plain or async, and return its value."""
    result = function(*arguments)
    return await result if inspect.isawaitable(result) else result


class Crossing:
    """How an adapter's code reaches a host. This base is for an async host in the adapter's own loop."""

    def __init__(self, host: Host) -> None:
        self.host = host

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Await `work()` in the host's loop."""
        return await work()

    def callback(self, function: Function) -> Function:
        """Wrap a plain or async function so that the host can call it, and it runs on the adapter's side."""
        return function

    def stream(self, make: MakeStream, core: StreamCore) -> AbstractAsyncContextManager[AsyncIterator[Any]]:
        """Return a stream that the adapter can enter and read, and whose core runs outside a blocking host's loop."""
        return make(core)


class FromThread(Crossing):
    """The crossing to a blocking host from code that is not async. Nothing here suspends, so `finish` can run it."""

    def __init__(self, bridge: Bridge) -> None:
        super().__init__(bridge.host)
        self._bridge = bridge

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        return self._bridge.wait(work)

    def callback(self, function: Function) -> Function:
        return functools.partial(_call_in_caller, lambda *arguments: finish(call_either(function, *arguments)))

    @contextlib.asynccontextmanager
    async def stream(self, make: MakeStream, core: StreamCore) -> AsyncIterator[AsyncIterator[Any]]:
        callers_context = contextvars.copy_context()

        def chunks(e: Any) -> Iterator[Any]:
            source = core(e)
            context = callers_context.copy()  # one for the whole generator, though each step may be in another thread
            try:
                while (chunk := context.run(lambda: finish(anext(source, END)))) is not END:
                    yield chunk
            finally:
                context.run(lambda: finish(source.aclose()))

        with self._bridge.stream(make, chunks) as stream:
            async with aclosing(as_async(iter(lambda: self._bridge.next_chunk(stream), END))) as passed:
                yield passed


class FromAsyncio(Crossing):
    """The crossing to a blocking host from asyncio. Callbacks run in the caller's loop, and no thread waits."""

    def __init__(self, bridge: Bridge) -> None:
        super().__init__(bridge.host)
        self._bridge = bridge

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        return _unwrapped(await asyncio.wrap_future(self._bridge.start(work)))

    def callback(self, function: Function) -> Function:
        loop = asyncio.get_running_loop()

        async def call(*arguments: Any) -> Any:
            async with _AsyncioTask(loop, lambda: call_either(function, *arguments)) as task:
                return await task.result()

        return call

    def stream(self, make: MakeStream, core: StreamCore) -> AbstractAsyncContextManager[AsyncIterator[Any]]:
        loop = asyncio.get_running_loop()

        async def chunks(e: Any) -> AsyncIterator[Any]:
            sending, receiving = trio.open_memory_channel[Any](0)

            async def pump() -> None:  # one task for the whole generator, which may hold cancel scopes
                async with aclosing(core(e)) as source:
                    async for chunk in source:
                        await self.run(functools.partial(sending.send, chunk))

            async with _AsyncioTask(loop, pump, sending.close) as task:
                async for chunk in receiving:
                    yield chunk
                await task.result()

        return _AsyncioStream(self, lambda: make(chunks))


class _AsyncioStream:
    """A stream of a blocking host, as an asyncio task enters, reads and leaves it."""

    def __init__(self, crossing: FromAsyncio, make: Callable[[], Stream]) -> None:
        self._run = crossing.run
        self._make = make
        self._stream: Any = None
        self._has_left = False
        self._reading = trio.Lock()  # a read that was cancelled in asyncio ends a little later in the host

    async def __aenter__(self) -> "_AsyncioStream":
        async def enter() -> None:
            if not self._has_left:
                self._stream = await self._make().__aenter__()

        try:
            await self._run(enter)
        except asyncio.CancelledError:  # the host's loop may have entered it all the same
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        async def leave() -> None:
            if self._stream is not None:
                await self._stream.__aexit__(None, None, None)

        self._has_left = True
        with anyio.CancelScope(shield=True):
            await asyncio.shield(self._run(leave))

    def __aiter__(self) -> "_AsyncioStream":
        return self

    async def __anext__(self) -> Any:
        async def read() -> Any:
            async with self._reading:
                return await anext(self._stream, END)

        chunk = await self._run(read)
        if chunk is END:
            raise StopAsyncIteration
        return chunk


class _AsyncioTask:
    """A task in the caller's asyncio loop. A task of the host starts it by entering, and cancels it by leaving."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, work: Callable[[], Awaitable[Any]], on_end: Function = lambda: None
    ) -> None:
        self._loop = loop
        self._work = work
        #: Called in the host's loop when the task has ended.
        self._on_end = on_end
        self._token = trio.lowlevel.current_trio_token()
        self._ended = trio.Event()
        self._outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

    async def __aenter__(self) -> "_AsyncioTask":
        context = contextvars.copy_context()
        context.run(sniffio.current_async_library_cvar.set, None)  # or anyio would take the task for one of trio's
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
