"""The few operations on the path of every dispatch that are cheaper done natively than through anyio.

`Loop` lists them, and there is one implementation for trio and one for asyncio. All else in the host uses anyio.
"""

import socket
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any, NoReturn, Protocol

import anyio
import sniffio


class Waker(Protocol):
    """Wakes the one task that waits on it.

    A wake with no waiter is lost, so the waiter tests its own condition in a loop.
    """

    def wait(self) -> Awaitable[object]: ...
    def wake(self) -> None: ...


class Loop(Protocol):
    """The event loop that a host runs on."""

    def waker(self) -> Waker: ...

    def cancel_scope(self) -> anyio.CancelScope: ...

    def identify_in(self, context: Context) -> None:
        """Let anyio find the loop from this context even outside a task, where `on_readable` may run."""

    async def pump(self, pipe: socket.socket, on_readable: Callable[[], None]) -> NoReturn:
        """Call `on_readable` whenever the pipe has something to read, until cancelled."""


def running_loop() -> Loop:
    return _TrioLoop() if anyio.get_cancelled_exc_class().__module__.startswith("trio") else _AsyncioLoop()


class _TrioLoop:
    def __init__(self) -> None:
        import trio

        self.lowlevel = trio.lowlevel
        self._scope: Callable[[], Any] = trio.CancelScope

    def cancel_scope(self) -> anyio.CancelScope:
        scope: anyio.CancelScope = self._scope()
        return scope

    def waker(self) -> Waker:
        return _TrioWaker(self.lowlevel)

    def identify_in(self, context: Context) -> None:
        """Do nothing: under trio, `on_readable` always runs within a task."""

    async def pump(self, pipe: socket.socket, on_readable: Callable[[], None]) -> NoReturn:
        descriptor = pipe.fileno()
        while True:
            await self.lowlevel.wait_readable(descriptor)
            on_readable()


class _TrioWaker:
    """A `Waker` that parks and reschedules its task through trio's low-level API."""

    __slots__ = ("_lowlevel", "_task")

    def __init__(self, lowlevel: Any) -> None:
        self._lowlevel = lowlevel
        self._task: object = None

    def wait(self) -> Awaitable[object]:
        self._task = self._lowlevel.current_task()
        waiting: Awaitable[object] = self._lowlevel.wait_task_rescheduled(self._abort)
        return waiting

    def _abort(self, _: object) -> object:
        """Let trio cancel the wait."""
        self._task = None
        return self._lowlevel.Abort.SUCCEEDED

    def wake(self) -> None:
        if (task := self._task) is not None:
            self._task = None
            self._lowlevel.reschedule(task)


class _AsyncioLoop:
    def __init__(self) -> None:
        import asyncio

        self.loop = asyncio.get_running_loop()
        self._scope: type[anyio.CancelScope] = type(anyio.CancelScope())

    def cancel_scope(self) -> anyio.CancelScope:
        return self._scope()

    def waker(self) -> Waker:
        return _AsyncioWaker(self.loop.create_future)

    def identify_in(self, context: Context) -> None:
        context.run(sniffio.current_async_library_cvar.set, "asyncio")

    async def pump(self, pipe: socket.socket, on_readable: Callable[[], None]) -> NoReturn:
        self.loop.add_reader(pipe, on_readable)
        try:
            while True:
                await self.loop.create_future()
        finally:
            self.loop.remove_reader(pipe)


class _AsyncioWaker:
    """A `Waker` that makes a future for each wait."""

    __slots__ = ("_create", "_future")

    def __init__(self, create: Callable[[], Any]) -> None:
        self._create = create
        self._future: Any = None

    def wait(self) -> Awaitable[object]:
        waiting: Awaitable[object] = self._create()
        self._future = waiting
        return waiting

    def wake(self) -> None:
        if self._future is not None and not self._future.done():
            self._future.set_result(None)
