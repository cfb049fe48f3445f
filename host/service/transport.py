"""HTTP on the service's socket.

A mod's request may last 30 s and hold 4 MiB, so a message and its reply may take several. Each is a POST to
`/CLI/ID/STEP/N`, where the caller makes up the ID:

- `part`: a piece of the message, after N bytes of it. `send`: the last piece, and then as `wait` from 0.
- `wait`: 202 if there is no reply yet; or the reply from byte N, with 206 if more follows and 200 if not.

503 means that nothing was taken, and the service is ending. `/status` describes the service.
"""

import socket
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

import anyio
import h11
from anyio.abc import TaskGroup, UNIXSocketStream

from hookfold.protocol.limits import MB

WAIT_SECONDS = 20.0
MAX_MESSAGE = 64 * MB
_PIECE = 2 * MB
_MAX_EXCHANGES = 1024
#: After so long with no request, its caller has gone.
_ABANDONED_SECONDS = 60.0

HttpReply = tuple[int, bytes]


class Answerer(Protocol):
    def accepts_messages(self) -> bool: ...
    def status(self) -> bytes: ...
    def answer(self, cli: str, message: bytes) -> Awaitable[HttpReply]: ...


class _Exchange:
    def __init__(self) -> None:
        self.message, self.touched = bytearray(), time.monotonic()
        self.scope, self.answered = anyio.CancelScope(), anyio.Event()
        self.is_sent = False
        self.response: HttpReply = 500, b"the service failed; see its log"


class Transport:
    def __init__(self, tasks: TaskGroup, answerer: Answerer, on_error: Callable[[], None]) -> None:
        self._tasks, self._answerer, self._on_error = tasks, answerer, on_error
        self.exchanges: dict[str, _Exchange] = {}

    async def serve(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                self._tasks.start_soon(self._serve_connection, listener.accept()[0])
            except BlockingIOError:
                await anyio.wait_readable(listener)
            except OSError:  # out of descriptors; the caller waits in the backlog
                await anyio.sleep(0.05)

    def forget_stale(self) -> None:
        for name, exchange in list(self.exchanges.items()):
            if time.monotonic() - exchange.touched > _ABANDONED_SECONDS:
                self.exchanges.pop(name).scope.cancel()

    async def _serve_connection(self, accepted: socket.socket) -> None:
        http = h11.Connection(h11.SERVER)
        try:
            async with await UNIXSocketStream.from_socket(accepted) as stream:
                with anyio.fail_after(_ABANDONED_SECONDS):
                    target, body = await _read(http, stream)
                    status, reply = await self._respond(target, body)
                    headers = [("content-length", str(len(reply))), ("connection", "close")]
                    events = h11.Response(status_code=status, headers=headers), h11.Data(data=reply)
                    await stream.send(b"".join(http.send(event) or b"" for event in events))
        except (OSError, ValueError, h11.ProtocolError, anyio.EndOfStream, anyio.BrokenResourceError):
            accepted.close()

    async def _respond(self, target: str, body: bytearray) -> HttpReply:
        match target.split("/")[1:]:
            case ["status"]:
                return 200, self._answerer.status()
            case [cli, name, "part" | "send" | "wait" as step, number] if number.isdecimal():
                offset = int(number)
            case _:
                return 404, b"there is no such route"
        if name not in self.exchanges:
            if step == "wait" or offset:
                return 410, b"the service was restarted while it judged this"
            if not self._answerer.accepts_messages():
                return 503, b""
            if len(self.exchanges) >= _MAX_EXCHANGES:
                return 429, b"the service has too many requests"
            self.exchanges[name] = _Exchange()
        exchange = self.exchanges[name]
        exchange.touched = time.monotonic()
        if step != "wait":
            if exchange.is_sent or offset != len(exchange.message) or offset + len(body) > MAX_MESSAGE:
                self.exchanges.pop(name).scope.cancel()
                return 413, b"the message is over %d MB, or its pieces are out of order" % (MAX_MESSAGE // MB)
            exchange.message += body
            if step == "part":
                return 202, b""
            exchange.is_sent, offset = True, 0
            self._tasks.start_soon(self._work, cli, exchange)
        with anyio.move_on_after(WAIT_SECONDS):
            await exchange.answered.wait()
        if not exchange.answered.is_set():
            return 202, b""
        status, reply = exchange.response
        if offset + _PIECE < len(reply):
            return 206, reply[offset : offset + _PIECE]
        self.exchanges.pop(name, None)
        return status, reply[offset:]

    async def _work(self, cli: str, exchange: _Exchange) -> None:
        message, exchange.message = bytes(exchange.message), bytearray()
        try:
            with exchange.scope:
                exchange.response = await self._answerer.answer(cli, message)
        except Exception:
            self._on_error()
        exchange.answered.set()


async def _read(http: h11.Connection, stream: UNIXSocketStream) -> tuple[str, bytearray]:
    """Of a body that is too large, no more is kept than shows that."""
    target, body = "", bytearray()
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Request):
            target = event.target.decode("ascii")
        elif isinstance(event, h11.Data):
            body += event.data if len(body) <= MAX_MESSAGE else b""
        else:
            http.receive_data(await stream.receive(MB))
    return target, body
