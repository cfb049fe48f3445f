"""Makes workers' processes, by having a template fork them. A template that is lost is replaced when next needed.

The template is a process that has done a worker's imports and run no plugin, so a fork of it is ready at once. The host
sends it orders over a socket, to fork or to kill, and it sends back news of each child (`protocol/template.py`).
"""

import itertools
import os
import signal
import socket
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

import anyio
import msgspec

from hookfold.host.pool.launch import WORKER, Launch
from hookfold.protocol.template import ENDED, FORK, FORKED, KILL, NEWS, ORDER, Settings

#: Each start holds descriptors for both ends of its pipes until the template has them.
_STARTS_AT_ONCE = 16
_PATIENCE_STEPS = 10


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    if -code in set(signal.Signals):
        return f"was killed by signal {-code} ({signal.Signals(-code).name})"
    return f"was killed by signal {-code}"


class ForkedChild:
    """The host's handle on one process that the template has forked, or been asked to. `Process` owns it."""

    def __init__(self, template: "_Template", number: int, patience_ms: float) -> None:
        self._template = template
        #: The host's own number for it, by which orders and news name it.
        self._number = number
        self._patience_ms = patience_ms
        self.pid: int | None = None
        self.exit_code: int | None = None
        #: If it ended because the template was lost or could not fork: why, and what the template wrote to stderr.
        self.template_failure: str | None = None
        self.stderr = ""
        self.forked = anyio.Event()
        self.ended = anyio.Event()

    def kill(self) -> None:
        """Have the template kill it, since only its parent knows that the pid has not been reused."""
        if not self.ended.is_set():
            self._template.order(ORDER.pack(KILL, self._number, b""))

    def end(self, exit_code: int, template_failure: str | None = None, stderr: str = "") -> None:
        self.exit_code = exit_code
        self.template_failure = template_failure
        self.stderr = stderr
        self.forked.set()
        self.ended.set()

    async def wait_for(self, event: anyio.Event) -> None:
        """Wait for `forked` or `ended`, and kill a template that takes too long to send that news.

        The wait is in steps, so that a host that was suspended does not take the template for dead.
        """
        for _ in range(_PATIENCE_STEPS):
            with anyio.move_on_after(self._patience_ms / 1000 / _PATIENCE_STEPS):
                return await event.wait()
        self._template.abandon("the workers' template stopped answering")
        await event.wait()


#: Runs a function in a task that outlasts the caller.
StartTask = Callable[[Callable[[], Coroutine[Any, Any, None]]], object]


class Spawner:
    """Keeps one template for all the workers of a host, or of every host in the service.

    A host's own is made before its engine, and closed after it. A shared one lasts as long as the service.
    """

    _start_task: StartTask
    _is_shared = False

    def __init__(self, module: str = WORKER, launched: Launch | None = None) -> None:
        self._module = module
        self._template = _Template(launched) if launched else None
        self._served: _Template | None = None
        self.starts = anyio.Semaphore(_STARTS_AT_ONCE)

    def share(self, start_task: StartTask) -> None:
        """Let it outlast the hosts that use it. The caller provides its task, and closes it."""
        self._start_task = start_task
        self._is_shared = True

    def own(self, start_task: StartTask) -> None:
        """Give it a host's way to start its task, unless it is shared."""
        if not self._is_shared:
            self._start_task = start_task

    def release(self) -> None:
        """Close it as its host ends, unless it is shared. The host has had its own workers killed by then."""
        if not self._is_shared:
            self.close()

    def prepare(self) -> "_Template":
        """Return a template that is being served, launching one if need be. Raises OSError if none can be started."""
        if self._template is None or self._template.is_lost:
            self._template = _Template(Launch(self._module))
        if self._served is not self._template:
            self._served = self._template
            self._start_task(self._template.serve)
        return self._template

    async def fork(self, settings: Settings, descriptors: Sequence[int], patience_ms: float) -> ForkedChild:
        """Fork a worker, given its pipe, page and stderr. If that fails, the child has ended without a `pid`."""
        child = self.prepare().fork(settings, descriptors, patience_ms)
        try:
            await child.wait_for(child.forked)
        except BaseException:
            child.kill()
            raise
        return child

    def close(self) -> None:
        """End the template and its workers, and block until they have gone."""
        if self._template is not None and self._template.launch.is_ours:
            self._template.close()


class _Template:
    """The host's end of one template's socket, and the children that have yet to end.

    The spawner owns it and runs `serve` in a task, until the template is lost or the host closes.
    """

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._socket = launch.socket
        self.is_lost = False
        self._why_abandoned: str | None = None
        self._numbers = itertools.count(1)
        self._children: dict[int, ForkedChild] = {}
        #: The orders that the socket had no room for, each with its own copies of its descriptors.
        self._orders: deque[tuple[bytes, list[int]]] = deque()
        self._backlogged = anyio.Event()

    def fork(self, settings: Settings, descriptors: Sequence[int], patience_ms: float) -> ForkedChild:
        number = next(self._numbers)
        self.order(ORDER.pack(FORK, number, msgspec.json.encode(settings)), descriptors)
        child = self._children[number] = ForkedChild(self, number, patience_ms)
        return child

    def order(self, order: bytes, descriptors: Sequence[int] = ()) -> None:
        """Send an order, or queue it behind any that are waiting for room."""
        if not self.is_lost and (self._orders or not self._send(order, descriptors)):
            self._orders.append((order, [*map(os.dup, descriptors)]))
            self._backlogged.set()

    def _send(self, order: bytes, descriptors: Sequence[int]) -> bool:
        """Try to send an order. Return False if the socket is full, and it has to be tried again."""
        try:
            socket.send_fds(self._socket, [order], descriptors)
        except BlockingIOError:
            return False
        except OSError as error:
            if not isinstance(error, ConnectionError):  # the reader will meet the end of the socket
                self.abandon(f"the workers' template cannot be reached: {error}")
        return True

    async def _send_backlog(self) -> None:
        while True:
            await self._backlogged.wait()
            self._backlogged = anyio.Event()
            while self._orders:
                await anyio.wait_writable(self._socket)
                if self._send(*self._orders[0]):
                    self._drop_order()

    def _drop_order(self) -> None:
        for descriptor in self._orders.popleft()[1]:
            os.close(descriptor)

    def abandon(self, why: str) -> None:
        """Kill the template. `serve` then ends its children, with this as the reason."""
        self._why_abandoned = self._why_abandoned or why
        if self.launch.is_ours:
            self.launch.process.kill()

    async def serve(self) -> None:
        """Carry orders and news until the template is lost, and then end every child that it still had."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._send_backlog)
            while await self._read_news():
                pass
            tasks.cancel_scope.cancel()
        stderr = self.close()
        code = self.launch.process.returncode
        for child in self._children.values():
            child.end(code, self._why_abandoned or f"the workers' template {describe_exit(code)}", stderr)

    async def _read_news(self) -> bool:
        """Wait for news, and pass it on to the children. Return False once the template has gone."""
        await anyio.wait_readable(self._socket)
        try:
            news = self._socket.recv(NEWS.size * 64)
        except BlockingIOError:
            return True
        except OSError:
            return False
        for kind, number, value in NEWS.iter_unpack(news):
            if kind == FORKED:
                self._children[number].pid = value
                self._children[number].forked.set()
            elif kind == ENDED:
                self._children.pop(number).end(value)
            else:
                self._children.pop(number).end(1, f"the hooks worker could not be forked: {os.strerror(value)}")
        return bool(news)

    def close(self) -> str:
        """End the template, and return what it wrote to stderr."""
        if self.is_lost:
            return ""
        self.is_lost = True
        while self._orders:
            self._drop_order()
        if not self._children:
            self.launch.process.kill()  # it has nothing to reap, and may be in the middle of its imports
        return self.launch.close()
