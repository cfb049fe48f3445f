"""JSON-RPC 2.0 in both directions, one message a line, on stdin and stdout."""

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

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32601, -32602, -32603
CANCELLED = -32800
_GRACE_SECONDS = 2.0

RpcId = int | float | str | None
RpcHandler = Callable[[RpcId, str, Any], Awaitable[object]]


class RpcError(Exception):
    """`error` is the response's error object."""

    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(message)
        self.error = {"code": code, "message": message, **({} if data is None else {"data": data})}


class _RpcErrorObject(msgspec.Struct):
    code: int
    message: str
    data: Any = None


class _RpcMessage(msgspec.Struct):
    jsonrpc: str
    id: RpcId | msgspec.UnsetType = msgspec.UNSET
    method: str | None = None
    params: Any = None
    result: Any = msgspec.UNSET
    error: _RpcErrorObject | None = None


class _PendingRequest:
    """A request to the client. `context` is that of the task which waits for the answer."""

    def __init__(self) -> None:
        self.context, self.answered = contextvars.copy_context(), trio.Event()
        self.response: _RpcMessage | None = None


class RpcPeer:
    def __init__(self) -> None:
        self._outgoing = bytearray()
        self._has_output = trio.Event()
        self._ids = itertools.count(1)
        self._pending: dict[RpcId, _PendingRequest] = {}
        self._serving: dict[RpcId, trio.CancelScope] = {}

    @property
    def backlog(self) -> int:
        return len(self._outgoing)

    def _send(self, **message: object) -> None:
        self._outgoing += msgspec.json.encode({"jsonrpc": "2.0", **message}) + b"\n"
        self._has_output.set()

    def notify(self, method: str, params: object) -> None:
        self._send(method=method, params=params)

    async def ask(self, method: str, params: object) -> Any:
        asked = self._pending[request := f"s{next(self._ids)}"] = _PendingRequest()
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
        """Until the client closes either pipe. Requests in flight then get a moment to end."""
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
        """In threads, because stdin may be a file or a terminal, and must stay in blocking mode."""
        too_long = f"a line is over {max_bytes:,} bytes, as set by the limit value_mb"
        pending, is_reported = bytearray(), False
        head: bytes | None = None  # of a line that is too long, of which `pending` is then only the tail
        while data := await trio.to_thread.run_sync(os.read, 0, 1 << 20, abandon_on_cancel=True):
            *ends, rest = data.split(b"\n")
            for end in ends:
                if head is None:
                    receive(bytes(pending + end))
                elif "id" in (found := envelope(head, bytes(pending + end))) or not is_reported:
                    self._reject_unreadable(found, INVALID_REQUEST, too_long)
                pending, head = bytearray(), None
            pending += rest
            if head is None and len(pending) > max_bytes:
                head = bytes(pending[:END_BYTES])
                if is_reported := not envelope(head):  # it may be no message, and never end
                    self._reject_unreadable({}, INVALID_REQUEST, too_long)
            if head is not None:
                del pending[:-END_BYTES]
        if head is None:
            receive(bytes(pending))

    def _reject_unreadable(self, found: dict[str, Any], code: int, message: str) -> None:
        """Ends the request that an unreadable line makes, or answers."""
        named = found.get("id")
        if "method" not in found and named in self._pending:
            self._answer(
                _RpcMessage("2.0", named, error=_RpcErrorObject(code, f"the response is malformed: {message}"))
            )
        self._refuse(named if "method" in found and named not in self._serving else None, code, message)

    async def _write(self, scope: trio.CancelScope) -> None:
        with contextlib.suppress(OSError):
            while True:
                await self._has_output.wait()
                self._has_output = trio.Event()
                while self._outgoing:
                    block = bytes(self._outgoing[: 1 << 20])
                    del self._outgoing[: await trio.to_thread.run_sync(os.write, 1, block, abandon_on_cancel=True)]
        scope.cancel()

    def _refuse(self, request: object, code: int, message: str) -> None:
        self._send(id=request, error=RpcError(code, message).error)

    def _receive(self, line: bytes, handle: RpcHandler, requests: trio.Nursery) -> None:
        if not line.strip():
            return
        try:
            parsed = msgspec.json.decode(mended_json(line := line.removeprefix(codecs.BOM_UTF8)))
        except (ValueError, RecursionError) as error:
            return self._reject_unreadable(envelope(line, line), PARSE_ERROR, str(error))
        try:
            message = msgspec.convert(parsed, _RpcMessage)
            if message.jsonrpc != "2.0" or (
                message.method is None and message.result is msgspec.UNSET and not message.error
            ):
                raise ValueError('it needs "jsonrpc": "2.0", and a method, a result or an error')
        except ValueError as error:
            named = parsed.get("id") if isinstance(parsed, dict) else None
            if isinstance(named, str) and named in self._pending and "method" not in parsed:
                self._answer(
                    _RpcMessage(
                        "2.0", named, error=_RpcErrorObject(INVALID_REQUEST, f"the response is malformed: {error}")
                    )
                )
            return self._refuse(
                named if isinstance(named, int | str) else None,
                INVALID_REQUEST,
                f"this is not one JSON-RPC message: {error}",
            )
        params = message.params if isinstance(message.params, dict) else {}
        if message.method is None:
            self._answer(message)
        elif message.method == "cancel":
            if isinstance(target := params.get("id"), int | float | str) and target in self._serving:
                self._serving[target].cancel()
            if message.id is not msgspec.UNSET:
                self._send(id=message.id, result=None)
        elif message.id is msgspec.UNSET:
            pass  # JSON-RPC forbids a reply to a notification
        elif message.id in self._serving:
            self._refuse(None, INVALID_REQUEST, f"the id {message.id!r} is in use")
        else:
            self._serving[message.id] = trio.CancelScope()
            parent = self._pending.get(params["parent"]) if isinstance(params.get("parent"), str) else None
            context = parent.context.copy() if parent else contextvars.copy_context()
            context.run(requests.start_soon, self._respond, handle, message.id, message.method, message.params)

    def _answer(self, response: _RpcMessage) -> None:
        if response.id is not msgspec.UNSET and (asked := self._pending.get(response.id)):  # it may have been cancelled
            asked.response = response
            asked.answered.set()

    async def _respond(self, handle: RpcHandler, request: RpcId, method: str, params: object) -> None:
        outcome: dict[str, object] = {"error": RpcError(CANCELLED, "the request was cancelled").error}
        try:
            with self._serving[request]:
                outcome = {"result": await handle(request, method, params)}
        except RpcError as error:
            outcome = {"error": error.error}
        finally:
            del self._serving[request]
            self._send(id=request, **outcome)
