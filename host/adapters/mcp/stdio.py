"""The proxy's two ends: the SDK's stdio transports, made to end when either peer does."""

import os
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, NamedTuple

import anyio
import anyio.to_thread
import psutil
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCMessage

_POLL_SECONDS = 0.25


class Peer(NamedTuple):
    incoming: AsyncIterator[SessionMessage | Exception]
    outgoing: Any  # the SDK does not export its stream types

    async def send(self, message: JSONRPCMessage) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # `incoming` reports the loss
            await self.outgoing.send(SessionMessage(message))


class _Stdin(anyio.AsyncFile[str]):
    """The SDK's own read cannot be interrupted, so a silent client would keep the proxy alive after the server."""

    def __init__(self) -> None:
        super().__init__(open(sys.stdin.fileno(), encoding="utf-8", errors="replace", closefd=False))  # noqa: SIM115
        self._reading = anyio.CancelScope()

    async def readline(self) -> str:
        if not self._reading.cancel_called:
            with anyio.CancelScope() as self._reading:
                return await anyio.to_thread.run_sync(self.wrapped.readline, abandon_on_cancel=True)
        return ""

    def hang_up(self) -> None:
        self._reading.cancel()


@asynccontextmanager
async def open_client() -> AsyncIterator[Peer]:
    stdin = _Stdin()
    try:
        async with stdio_server(stdin) as (incoming, outgoing), incoming, outgoing:
            yield Peer(incoming, outgoing)
            stdin.hang_up()
            async for _ in incoming:
                pass
    except* (ConnectionError, anyio.BrokenResourceError):
        pass  # the client no longer reads


@asynccontextmanager
async def open_server(argv: Sequence[str]) -> AsyncIterator[Peer]:
    # Not validated, since an environment or a file name need not be valid Unicode.
    parameters = StdioServerParameters.model_construct(command=argv[0], args=list(argv[1:]), env=dict(os.environ))
    earlier = set(psutil.Process().children())
    async with AsyncExitStack() as after_the_transport, stdio_client(parameters, sys.stderr) as (incoming, outgoing):
        started = set(psutil.Process().children()) - earlier  # the SDK does not say which process it is
        async with anyio.create_task_group() as watchers:
            if len(started) == 1:
                server = started.pop()
                after_the_transport.callback(_kill_leftovers, server)
                watchers.start_soon(_kill_leftovers_on_exit, server)
            yield Peer(incoming, outgoing)
            watchers.cancel_scope.cancel()


async def _kill_leftovers_on_exit(server: psutil.Process) -> None:
    """A child of the server's may hold its stdout open, and so hide that it has gone."""
    with suppress(psutil.NoSuchProcess):
        while server.status() != psutil.STATUS_ZOMBIE:
            await anyio.sleep(_POLL_SECONDS)
    _kill_leftovers(server)


def _kill_leftovers(server: psutil.Process) -> None:
    """The SDK gives the server its own process group, but ends the group only if the server itself lingers."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(server.pid, signal.SIGKILL)
