"""The proxy's two ends: stdio transports that mend broken text, and end when either peer does."""

import logging
import os
import signal
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any, NamedTuple

import anyio
import anyio.to_thread
from anyio.abc import ByteReceiveStream, ByteSendStream, Process
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCMessage, jsonrpc_message_adapter

from hookfold.host.base.plainly import mended_json

logger = logging.getLogger("hookfold")

#: How long the server has to exit once its input is closed, and again after SIGTERM.
_EXIT_SECONDS = 2


class Peer(NamedTuple):
    """One end of the proxy. `incoming` gives its messages, and an exception for each line that is not one."""

    incoming: AsyncIterator[SessionMessage | Exception]
    outgoing: Any  # the SDK does not export its stream types

    async def send(self, message: JSONRPCMessage) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # `incoming` reports the loss
            await self.outgoing.send(SessionMessage(message))


class _Stdin(anyio.AsyncFile[str]):
    """This process's stdin, with a read that can be interrupted.

    The SDK's own cannot be, so a silent client would keep the proxy alive after the server had gone.
    """

    def __init__(self) -> None:
        super().__init__(open(sys.stdin.fileno(), encoding="utf-8", errors="replace", closefd=False))  # noqa: SIM115
        self._reading = anyio.CancelScope()

    async def readline(self) -> str:
        if not self._reading.cancel_called:
            with anyio.CancelScope() as self._reading:
                line = await anyio.to_thread.run_sync(self.wrapped.readline, abandon_on_cancel=True)
                return mended_json(line.encode()).decode()
        return ""

    def hang_up(self) -> None:
        """Make the read that is under way, and every later one, report the end of the input."""
        self._reading.cancel()


@asynccontextmanager
async def open_client() -> AsyncIterator[Peer]:
    """Give the peer on this process's stdin and stdout."""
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
    """Start the server, and give its peer. Leaving the block ends its whole process group.

    This is not the SDK's transport, which parses a line before it can be mended, and logs one that it cannot parse.
    """
    server = await anyio.open_process(argv, stderr=None, start_new_session=True)
    assert server.stdin and server.stdout
    try:
        async with anyio.create_task_group() as watcher, aclosing(_messages(server.stdout)) as incoming:
            watcher.start_soon(_kill_leftovers_on_exit, server)
            yield Peer(incoming, _ServerInput(server.stdin))
            watcher.cancel_scope.cancel()
    finally:
        with anyio.CancelScope(shield=True):
            await _stop(server)


class _ServerInput(NamedTuple):
    pipe: ByteSendStream

    async def send(self, item: SessionMessage) -> None:
        await self.pipe.send(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


async def _messages(pipe: ByteReceiveStream) -> AsyncGenerator[SessionMessage | Exception]:
    pending = bytearray()
    async for data in pipe:
        *ends, rest = data.split(b"\n")
        for end in ends:
            line = bytes(pending + end)
            pending = bytearray()
            if line.strip():
                yield _parsed(line)
        pending += rest


def _parsed(line: bytes) -> SessionMessage | Exception:
    text = mended_json(line).decode("utf-8-sig", errors="replace")
    try:
        return SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False))
    except ValueError as error:
        logger.warning("dropped a line from the server that is not one JSON-RPC message")
        return error


async def _kill_leftovers_on_exit(server: Process) -> None:
    """Kill the server's process group when it exits. A child may hold its stdout open, and so hide that it has gone."""
    await server.wait()
    _signal_group(server, signal.SIGKILL)


async def _stop(server: Process) -> None:
    """Close the server's input, and then send its group SIGTERM and SIGKILL, each after waiting for it to exit."""
    assert server.stdin and server.stdout
    async with anyio.create_task_group() as draining:
        draining.start_soon(_drain, server.stdout)
        await server.stdin.aclose()
        for number in (signal.SIGTERM, signal.SIGKILL):
            with anyio.move_on_after(_EXIT_SECONDS):
                await server.wait()
            _signal_group(server, number)
        draining.cancel_scope.cancel()
    with anyio.move_on_after(_EXIT_SECONDS):
        await server.aclose()


async def _drain(pipe: ByteReceiveStream) -> None:
    """Discard the server's output. A server that is stuck writing would not see its input close."""
    async for _ in pipe:
        pass


def _signal_group(server: Process, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(server.pid, number)
