"""JSON-RPC 2.0 in both directions, one message a line, on stdin and stdout.

It is written by hand because it needs three things that general libraries do not offer together: requests in both
directions under trio's cancellation, a nested request that runs in the context of the one that it answers, and an
answer to a line that cannot be parsed.
"""

import codecs
import contextlib
import contextvars
import itertools
import os
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import trio

from hookfold.host.adapters.serve.envelope import END_BYTES, envelope
from hookfold.host.base.plainly import mended_json

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
CANCELLED = -32800
_GRACE_SECONDS = 2.0

RpcId = int | float | str | None
RpcHandler = Callable[[RpcId, str, Any], Awaitable[object]]


class RpcError(Exception):
    """A JSON-RPC error, from either side. `error` is the response's error object."""

    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(message)
        self.error = {"code": code, "message": message, **({} if data is None else {"data": data})}


class _RpcErrorObject(msgspec.Struct):
    code: int
    message: str
    data: Any = None


class _RpcMessage(msgspec.Struct):
    """A request, a notification or a response. A missing `id` or `result` is not the same as null."""

    jsonrpc: str
    id: RpcId | msgspec.UnsetType = msgspec.UNSET
    method: str | None = None
    params: Any = None
    result: Any = msgspec.UNSET
    error: _RpcErrorObject | None = None


class _PendingRequest:
    """A request to the client that awaits its answer. `context` is that of the task which waits."""

    def __init__(self) -> None:
        self.context = contextvars.copy_context()
        self.answered = trio.Event()
        self.response: _RpcMessage | None = None


class RpcPeer:
    """This process's end of the connection. The server owns it, and it lasts until the client closes a pipe.

    One task reads, one writes, and each of the client's requests has its own. Sending only adds to a buffer, so it
    never waits for the client.
    """

    def __init__(self) -> None:
        self._outgoing = bytearray()
        self._has_output = trio.Event()
        self._ids = itertools.count(1)
        self._pending: dict[RpcId, _PendingRequest] = {}
        #: The client's requests that are being handled, each with the scope that cancels it.
        self._serving: dict[RpcId, trio.CancelScope] = {}

    @property
    def backlog(self) -> int:
        """The number of bytes that have been sent and not yet written."""
        return len(self._outgoing)

    def _send(self, **message: object) -> None:
        self._outgoing += msgspec.json.encode({"jsonrpc": "2.0", **message}) + b"\n"
        self._has_output.set()

    def notify(self, method: str, params: object) -> None:
        self._send(method=method, params=params)

    async def ask(self, method: str, params: object) -> Any:
        """Send the client a request, and return its result or raise its `RpcError`. If this is cancelled, tell it."""
        request = f"s{next(self._ids)}"
        asked = _PendingRequest()
        self._pending[request] = asked
        self._send(id=request, method=method, params=params)
        try:
            await asked.answered.wait()
        finally:
            del self._pending[request]
            if asked.response is None:
                self.notify("cancel", {"id": request})
        assert asked.response is not None
        if (error := asked.response.error) is not None:
            raise RpcError(error.code, error.message, error.data)
        return asked.response.result

    async def serve(self, handle: RpcHandler, max_line_bytes: int) -> None:
        """Handle the client's requests until it closes either pipe. If that is our input, they get a moment to end."""
        async with trio.open_nursery() as writing:
            writing.start_soon(self._write, writing.cancel_scope)
            async with trio.open_nursery() as requests:
                await self._read(lambda line: self._receive(line, handle, requests), max_line_bytes)
                requests.cancel_scope.relative_deadline = _GRACE_SECONDS
            writing.cancel_scope.relative_deadline = _GRACE_SECONDS
            while self._outgoing:
                await trio.sleep(0.001)
            writing.cancel_scope.cancel()

    async def _read(self, receive: Callable[[bytes], None], max_bytes: int) -> None:
        """Give `receive` each line of stdin. Of a line that is too long, keep only the two ends, to find its id.

        The reads are in threads, because stdin may be a file or a terminal, and must stay in blocking mode.
        """
        too_long = f"a line is over {max_bytes:,} bytes, as set by the limit value_mb"
        pending = bytearray()
        is_reported = False
        head: bytes | None = None  # of a line that is too long, of which `pending` is then only the tail
        while data := await trio.to_thread.run_sync(os.read, 0, 1 << 20, abandon_on_cancel=True):
            *ends, rest = data.split(b"\n")
            for end in ends:
                if head is None:
                    receive(bytes(pending + end))
                else:
                    found = envelope(head, bytes(pending + end))
                    if "id" in found or not is_reported:
                        self._reject_unreadable(found, INVALID_REQUEST, too_long)
                pending = bytearray()
                head = None
            pending += rest
            if head is None and len(pending) > max_bytes:
                head = bytes(pending[:END_BYTES])
                is_reported = not envelope(head)
                if is_reported:  # it may be no message, and never end
                    self._reject_unreadable({}, INVALID_REQUEST, too_long)
            if head is not None:
                del pending[:-END_BYTES]
        if head is None:
            receive(bytes(pending))

    def _reject_unreadable(self, found: dict[str, Any], code: int, message: str) -> None:
        """End the request that an unreadable line makes, or answers."""
        named = found.get("id")
        if "method" not in found and named in self._pending:
            self._answer(
                _RpcMessage("2.0", named, error=_RpcErrorObject(code, f"the response is malformed: {message}"))
            )
        self._refuse(named if "method" in found and named not in self._serving else None, code, message)

    async def _write(self, scope: trio.CancelScope) -> None:
        """Write the buffer to stdout as it fills, and cancel the scope if the client stops reading for good."""
        with contextlib.suppress(OSError):
            while True:
                await self._has_output.wait()
                self._has_output = trio.Event()
                while self._outgoing:
                    block = bytes(self._outgoing[: 1 << 20])
                    written = await trio.to_thread.run_sync(os.write, 1, block, abandon_on_cancel=True)
                    del self._outgoing[:written]
        scope.cancel()

    def _refuse(self, request: object, code: int, message: str) -> None:
        self._send(id=request, error=RpcError(code, message).error)

    def _parse(self, line: bytes) -> _RpcMessage | None:
        """Return a line's message. If it has none, send the error and return None."""
        line = line.removeprefix(codecs.BOM_UTF8)
        try:
            parsed = msgspec.json.decode(mended_json(line))
        except (ValueError, RecursionError) as error:
            self._reject_unreadable(envelope(line, line), PARSE_ERROR, str(error))
            return None
        try:
            message = msgspec.convert(parsed, _RpcMessage)
            is_empty = message.method is None and message.result is msgspec.UNSET and not message.error
            if message.jsonrpc != "2.0" or is_empty:
                raise ValueError('it needs "jsonrpc": "2.0", and a method, a result or an error')
        except ValueError as error:
            named = parsed.get("id") if isinstance(parsed, dict) else None
            if isinstance(named, str) and named in self._pending and "method" not in parsed:
                failure = _RpcErrorObject(INVALID_REQUEST, f"the response is malformed: {error}")
                self._answer(_RpcMessage("2.0", named, error=failure))
            request = named if isinstance(named, int | str) else None
            self._refuse(request, INVALID_REQUEST, f"this is not one JSON-RPC message: {error}")
            return None
        return message

    def _receive(self, line: bytes, handle: RpcHandler, requests: trio.Nursery) -> None:
        """Act on one line: take an answer, cancel a request, or start a task for a new one."""
        message = self._parse(line) if line.strip() else None
        if message is None:
            return
        params = message.params if isinstance(message.params, dict) else {}
        if message.method is None:
            self._answer(message)
        elif message.method == "cancel":
            target = params.get("id")
            if isinstance(target, int | float | str) and target in self._serving:
                self._serving[target].cancel()
            if message.id is not msgspec.UNSET:
                self._send(id=message.id, result=None)
        elif message.id is msgspec.UNSET:
            pass  # JSON-RPC forbids a reply to a notification
        elif message.id in self._serving:
            self._refuse(None, INVALID_REQUEST, f"the id {message.id!r} is in use")
        else:
            self._serving[message.id] = trio.CancelScope()
            # A request that is made inside one of ours takes its context, so that the host sees the re-entry.
            parent = self._pending.get(params["parent"]) if isinstance(params.get("parent"), str) else None
            context = parent.context.copy() if parent else contextvars.copy_context()
            context.run(requests.start_soon, self._respond, handle, message.id, message.method, message.params)

    def _answer(self, response: _RpcMessage) -> None:
        if response.id is not msgspec.UNSET and (asked := self._pending.get(response.id)):  # it may have been cancelled
            asked.response = response
            asked.answered.set()

    async def _respond(self, handle: RpcHandler, request: RpcId, method: str, params: object) -> None:
        """Handle one of the client's requests, and send exactly one response, even if it is cancelled."""
        outcome: dict[str, object] = {"error": RpcError(CANCELLED, "the request was cancelled").error}
        try:
            with self._serving[request]:
                outcome = {"result": await handle(request, method, params)}
        except RpcError as error:
            outcome = {"error": error.error}
        finally:
            del self._serving[request]
            self._send(id=request, **outcome)
