"""HTTP on the service's socket.

A CLI's request may be allowed to last only 30 s and hold 4 MiB, so a message and its reply may take several. Each is
a POST to `/CLI/ID/STEP/N`, where the caller makes up the ID:

- `part`: a piece of the message, after N bytes of it. `send`: the last piece, and then as `wait` from 0.
- `wait`: 202 if there is no reply yet; or the reply from byte N, with 206 if more follows and 200 if not.
- `quick`: as `send`, for the quick client. It gets 200 only with the reply `{}`; otherwise 202, and must then `wait`.
- `stdout`: the answer to a 428, which asks the thin client about its stdout; and then as `wait`.

503 means that nothing was taken, and the service is ending. `/status` describes the service, and `/where` names
its file system.

h11 parses the HTTP. The server around it is written by hand because it has three routes and an inherited socket, and a
web framework would add its import time to the event that starts the service. A request is nearly always there whole,
so the socket is tried first and waited for only then: each turn of the loop is paid for by every tool call.
"""

import contextlib
import json
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

import anyio
import h11
from anyio.abc import TaskGroup

from hookfold.host.service import client
from hookfold.host.service.incoming import Stdout
from hookfold.protocol.limits import MB

WAIT_SECONDS = 20.0
MAX_MESSAGE = 64 * MB
_PIECE = 2 * MB
_READ_BYTES = 1 << 16
_MAX_EXCHANGES = 1024
#: An exchange that has had no request for this long has lost its caller.
_ABANDONED_SECONDS = 60.0

#: A status and a body.
HttpReply = tuple[int, bytes]


class Answerer(Protocol):
    """What the transport needs of the `Service`."""

    def accepts_messages(self) -> bool: ...
    def status(self) -> bytes: ...
    def answer(self, cli: str, message: bytes, stdout: Stdout, *, is_systems: bool) -> Awaitable[HttpReply]: ...


class _Exchange:
    """One message and its reply, across the requests that carry them."""

    def __init__(self, *, is_hook: bool, is_systems: bool) -> None:
        #: Whether it comes from a hook that `install --system` wrote.
        self.is_systems = is_systems
        self.message = bytearray()
        #: When its last request came.
        self.touched = time.monotonic()
        self.scope = anyio.CancelScope()
        #: Set when there is something to tell the caller: the reply, or a question.
        self.has_news = anyio.Event()
        self.is_answered = False
        self._stdout_state = None if is_hook else "clean"
        self._has_stdout_state = anyio.Event()
        #: Whether the whole message has come, and the work on it has begun.
        self.is_sent = False
        self.response: HttpReply = 500, b"the service failed; see its log"

    async def stdout_state(self) -> str:
        """Return what the caller says of its stdout, and ask it the first time."""
        if self._stdout_state is None:
            self.has_news.set()
            await self._has_stdout_state.wait()
        return self._stdout_state or ""

    def note_stdout_state(self, state: str) -> None:
        if self._stdout_state is None and not self.is_answered:
            self._stdout_state = state
            self.has_news = anyio.Event()
            self._has_stdout_state.set()


class Transport:
    """The service's HTTP server. The service makes one, which lasts until it ends.

    Each connection carries one request. A message is answered in a task of its own, which outlives the requests that
    wait for it, and is cancelled if they stop coming.
    """

    def __init__(self, tasks: TaskGroup, answerer: Answerer, on_error: Callable[[], None]) -> None:
        self._tasks = tasks
        self._answerer = answerer
        self._on_error = on_error
        self.exchanges: dict[str, _Exchange] = {}

    async def serve(self, listener: socket.socket) -> None:
        """Accept connections until cancelled."""
        listener.setblocking(False)
        while True:
            try:
                self._tasks.start_soon(self._serve_connection, listener.accept()[0])
            except BlockingIOError:
                await anyio.wait_readable(listener)
            except OSError:  # out of descriptors; the caller waits in the backlog
                await anyio.sleep(0.05)

    def forget_stale(self) -> None:
        """Cancel the exchanges whose callers have gone."""
        for name, exchange in list(self.exchanges.items()):
            if time.monotonic() - exchange.touched > _ABANDONED_SECONDS:
                self.exchanges.pop(name).scope.cancel()

    async def _serve_connection(self, accepted: socket.socket) -> None:
        with accepted, contextlib.suppress(OSError, ValueError, h11.ProtocolError):
            accepted.setblocking(False)
            status, reply = await self._respond(*await _read(accepted))
            head = b"HTTP/1.1 %d \r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % (status, len(reply))
            await _write(accepted, head + reply)

    async def _respond(self, target: str, body: bytearray) -> HttpReply:
        """Route one request, and take its exchange a step further."""
        match target.split("/")[1:]:
            case ["status"]:
                return 200, self._answerer.status()
            case ["where"]:
                return 200, json.dumps(client.file_system_id()).encode()
            case [cli, name, "part" | "send" | "quick" | "wait" | "stdout" as step, number] if number.isdecimal():
                offset = int(number)
            case _:
                return 404, b"there is no such route"
        if name not in self.exchanges:
            if step in ("wait", "stdout") or offset:
                return 410, b"the service was restarted while it judged this"
            if not self._answerer.accepts_messages():
                return 503, b""
            if len(self.exchanges) >= _MAX_EXCHANGES:
                return 429, b"the service has too many requests"
            self.exchanges[name] = _Exchange(
                is_hook=name.startswith(client.HOOK_ID), is_systems=name.startswith(client.SYSTEM_HOOK_ID)
            )
        exchange = self.exchanges[name]
        exchange.touched = time.monotonic()
        if step == "stdout":
            exchange.note_stdout_state(body[:2000].decode(errors="replace"))
        elif step != "wait":
            if exchange.is_sent or offset != len(exchange.message) or offset + len(body) > MAX_MESSAGE:
                self.exchanges.pop(name).scope.cancel()
                return 413, b"the message is over %d MB, or its pieces are out of order" % (MAX_MESSAGE // MB)
            exchange.message += body
            if step == "part":
                return 202, b""
            exchange.is_sent = True
            self._tasks.start_soon(self._work, cli, exchange)
        with anyio.move_on_after(WAIT_SECONDS):
            await exchange.has_news.wait()
        if step == "quick" and exchange.response != (200, b"{}"):
            return 202, b""
        return self._piece_of_reply(name, exchange, offset if step == "wait" else 0)

    def _piece_of_reply(self, name: str, exchange: _Exchange, offset: int) -> HttpReply:
        """Return the reply's piece at `offset`, or 202 if it is not ready. Its last piece ends the exchange."""
        if not exchange.is_answered:
            return 428 if exchange.has_news.is_set() else 202, b""
        status, reply = exchange.response
        if offset + _PIECE < len(reply):
            return 206, reply[offset : offset + _PIECE]
        self.exchanges.pop(name, None)
        return status, reply[offset:]

    async def _work(self, cli: str, exchange: _Exchange) -> None:
        """Answer a whole message. If that raises, the exchange keeps its reply of 500."""
        message = bytes(exchange.message)
        exchange.message = bytearray()
        try:
            with exchange.scope:
                stdout = Stdout(exchange.stdout_state)
                exchange.response = await self._answerer.answer(cli, message, stdout, is_systems=exchange.is_systems)
        except Exception:
            self._on_error()
        exchange.is_answered = True
        exchange.has_news.set()


async def _read(connection: socket.socket) -> tuple[str, bytearray]:
    """Read a request's target and body. Of a body that is too large, only enough is kept to show that."""
    http = h11.Connection(h11.SERVER)
    target = ""
    body = bytearray()
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Request):
            target = event.target.decode("ascii")
        elif isinstance(event, h11.Data):
            if len(body) <= MAX_MESSAGE:
                body += event.data
        elif isinstance(event, h11.ConnectionClosed):
            raise ConnectionError("the caller sent no request")
        else:
            try:
                http.receive_data(connection.recv(_READ_BYTES))
            except BlockingIOError:
                with anyio.fail_after(_ABANDONED_SECONDS):
                    await anyio.wait_readable(connection)
    return target, body


async def _write(connection: socket.socket, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[connection.send(rest) :]
        except BlockingIOError:
            with anyio.fail_after(_ABANDONED_SECONDS):
                await anyio.wait_writable(connection)
