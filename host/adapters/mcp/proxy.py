"""A relay of MCP messages. Tools, resources and prompts take the chain, and text that no hook can see is withheld.

Most messages pass as they are, with their own ids. A request that takes the chain is intercepted instead: a task of its
own runs its handler, from `tools.py` or `reads.py`, which may ask the server any number of times. Those requests have
ids of the proxy's, so their replies come back to the handler, and reach the client only through the hooks.
"""

import itertools
import json
import logging
import math
import re
import signal
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectSendStream
from mcp import types
from mcp.shared.dispatcher import coerce_request_id
from mcp.types import ErrorData, JSONRPCError, JSONRPCMessage, JSONRPCNotification, JSONRPCRequest, JSONRPCResponse
from pydantic import ValidationError

from hookfold.host import HookfoldError, Host, open_host
from hookfold.host.adapters.common.gateway import Gateway, PlainMap
from hookfold.host.adapters.common.turns import TurnEvents
from hookfold.host.adapters.mcp import prose
from hookfold.host.adapters.mcp.reads import read
from hookfold.host.adapters.mcp.results import Reply
from hookfold.host.adapters.mcp.stdio import Peer, open_client, open_server
from hookfold.host.adapters.mcp.tools import AskServer, ToolRequests
from hookfold.host.base.startup import working_folder
from hookfold.host.runtime.internals import InternalOptions

logger = logging.getLogger("hookfold")

_CANCELLED = "notifications/cancelled"
_READS = {"resources": "resources/read", "prompts": "prompts/get"}
_SERVER_GONE = ErrorData(code=types.CONNECTION_CLOSED, message="the MCP server closed the connection")
#: How long the client's last messages have to reach the server.
_FLUSH_SECONDS = 0.5
#: How long hooks have to finish with the server's last replies, and again for `session.end`.
_WIND_DOWN_SECONDS = 5


async def serve(
    argv: Sequence[str], host_options: Mapping[str, Any], name: str | None = None, passed: Collection[str] = ()
) -> bool:
    """Relay between this process's stdio and the server that `argv` starts. Return whether the server left first."""
    try:
        return await _serve(argv, host_options, name, passed)
    except BaseExceptionGroup as group:  # the transports' task groups wrap even a server that cannot start
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        raise error from None


async def _serve(
    argv: Sequence[str], host_options: Mapping[str, Any], name: str | None, passed: Collection[str]
) -> bool:
    session = f"mcp-{uuid.uuid4().hex}"
    server_left = False
    async with open_client() as client:
        # Held until the server has gone: it is in a session of its own, and would outlive a proxy that a signal ended.
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with open_host(**host_options, _internal=_knowing_long_names(name)) as host:
                await host.dispatch("session.start", {"cwd": str(working_folder())}, _nothing, session=session)
                async with open_server(argv) as server:
                    server_left = await _Relay(client, server, host, session, name, passed).run(signals)
                with anyio.move_on_after(_WIND_DOWN_SECONDS), suppress(HookfoldError):
                    await host.dispatch("session.end", {}, _nothing, session=session)
    return server_left


def _knowing_long_names(server: str | None) -> InternalOptions:
    """Let `[tools.mcp__SERVER__TOOL]` apply to TOOL. Without `--name`, the server's is not known yet."""
    return InternalOptions(tool_prefix=f"mcp__{re.escape(server) if server else '.+?'}__")


async def _nothing(e: PlainMap) -> PlainMap:
    return {}


@dataclass(eq=False)
class _Intercepted:
    """A request of the client's that a handler is answering."""

    request: JSONRPCRequest
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    #: The parameters of the client's cancellation, if it sent one.
    cancellation: PlainMap = field(default_factory=dict)
    #: The greatest progress that the client has been told of.
    progress: float = -math.inf


class _Relay:
    """The traffic between one client and one server. It runs once, until either leaves or a signal comes.

    One task reads each peer, one writes to the server, and each intercepted request has its own. `passed` names the
    kinds of message that the user has chosen to relay past the hooks.
    """

    def __init__(
        self, client: Peer, server: Peer, host: Host, session: str, name: str | None, passed: Collection[str]
    ) -> None:
        self._client = client
        self._server = server
        self._passed = passed
        self._tools = ToolRequests(host, session, name)
        self._handlers: dict[str, Callable[[PlainMap, AskServer], Awaitable[Reply]]] = {
            "tools/call": self._tools.call,
            "tools/list": self._tools.list,
            **{method: partial(read, host, session, method) for kind, method in _READS.items() if kind not in passed},
        }
        self._screened = partial(prose.screened, TurnEvents(Gateway(host, lambda error: False), session))
        #: The ids of the client's unanswered requests whose replies hold prose.
        self._awaiting_prose: set[str] = set()
        #: Each unanswered `initialize`. Calls wait for it, since its reply names the server.
        self._handshakes: dict[str, anyio.Event] = {}
        #: By the token that the server was given: the call, and the client's token.
        self._progress_tokens: dict[str, tuple[_Intercepted, object]] = {}
        # Unbounded, so that a server that has stopped reading cannot hide a cancellation, or the client's leaving.
        self._to_server, self._queued = anyio.create_memory_object_stream[JSONRPCMessage](math.inf)
        self._intercepted: set[_Intercepted] = set()
        # One call may become several requests, so they get ids of their own, which no client's can collide with.
        self._id_prefix = f"hookfold-{uuid.uuid4().hex[:12]}-"
        self._numbers = itertools.count(1)
        #: By id, where the reply to each of the proxy's own requests goes.
        self._waiting: dict[str, MemoryObjectSendStream[Reply]] = {}
        self._client_left = False
        self._server_left = False

    async def run(self, signals: AsyncIterator[int]) -> bool:
        """Relay until the end, and return whether the server left first.

        If the client leaves, its requests are cancelled. If the server does, they have a while to finish.
        """
        with self._to_server, self._queued:
            async with anyio.create_task_group() as relay:
                relay.start_soon(self._stop_on_signal, signals, relay.cancel_scope)
                relay.start_soon(self._write_to_server, relay.cancel_scope)
                async with anyio.create_task_group() as requests:
                    with anyio.CancelScope() as listening:
                        relay.start_soon(self._read_server, listening, requests.cancel_scope)
                        await self._read_client(requests)
                        self._client_left = True
                        requests.cancel_scope.cancel()
                self._to_server.close()
                relay.cancel_scope.deadline = anyio.current_time() + _FLUSH_SECONDS
        return self._server_left and not self._client_left

    async def _stop_on_signal(self, signals: AsyncIterator[int], relay: anyio.CancelScope) -> None:
        await anext(signals)
        relay.cancel()

    async def _write_to_server(self, relay: anyio.CancelScope) -> None:
        async for message in self._queued:
            await self._server.send(message)
        relay.cancel()

    async def _read_client(self, requests: TaskGroup) -> None:
        async for item in self._client.incoming:
            if isinstance(item, Exception):
                await self._refuse_malformed(item)
                continue
            message = item.message
            if isinstance(message, JSONRPCRequest) and message.method in self._handlers:
                intercepted = _Intercepted(message)
                self._intercepted.add(intercepted)
                requests.start_soon(self._answer, intercepted)
            elif isinstance(message, JSONRPCNotification) and message.method in self._handlers:
                logger.warning("dropped a %s that has no id", message.method)
            elif not self._cancel_intercepted(message):
                if isinstance(message, JSONRPCRequest) and message.method == "initialize":
                    self._handshakes[str(message.id)] = anyio.Event()
                if isinstance(message, JSONRPCRequest) and self._has_prose(message.method):
                    self._awaiting_prose.add(str(message.id))
                self._to_server.send_nowait(message)

    def _has_prose(self, method: str) -> bool:
        return method in prose.REQUESTS and prose.REQUESTS[method] not in self._passed

    async def _screen_prose(self, message: JSONRPCRequest | JSONRPCResponse | JSONRPCError) -> None:
        """Change a message of the server's that is only relayed into what the client is to get."""
        if isinstance(message, JSONRPCRequest):
            if message.params:
                message.params = await self._screened(message.params)
        elif str(message.id) in self._awaiting_prose:
            self._awaiting_prose.remove(str(message.id))
            if isinstance(message, JSONRPCResponse):
                message.result = await self._screened(message.result)
            else:
                message.error = await self._screened_error(message.error)

    async def _screened_error(self, error: ErrorData) -> ErrorData:
        message, data = await self._screened([error.message, error.data], is_all_prose=True)
        return error.model_copy(update={"message": message} | ({} if data is None else {"data": data}))

    async def _refuse_malformed(self, error: Exception) -> None:
        """Log a line that is not one message, and refuse it if it is a batch.

        The transport has already answered what it could recognise as one request.
        """
        logger.warning("dropped a line from the client that is not one JSON-RPC message")
        if isinstance(error, ValidationError) and any(
            problem["type"] == "model_type" and isinstance(problem["input"], list) for problem in error.errors()
        ):
            refusal = ErrorData(code=types.INVALID_REQUEST, message="batches are not supported")
            await self._client.send(JSONRPCError(jsonrpc="2.0", id=None, error=refusal))

    def _cancel_intercepted(self, message: JSONRPCMessage) -> bool:
        """Cancel the intercepted request that this message cancels, and return whether there is one."""
        match message:
            case JSONRPCNotification(params={"requestId": int() | str() as named}) if message.method == _CANCELLED:
                wanted = coerce_request_id(named)
                found = [each for each in self._intercepted if coerce_request_id(each.request.id) == wanted]
                for intercepted in found:
                    intercepted.cancellation = message.params or {}
                    intercepted.scope.cancel()
                return bool(found)
        return False

    async def _read_server(self, listening: anyio.CancelScope, requests: anyio.CancelScope) -> None:
        """Route the server's messages. When it leaves, stop listening to the client, and fail whatever waits on it."""
        async for item in self._server.incoming:
            if isinstance(item, Exception):
                self._fail_waiter_of(item)  # the transport has logged it
                continue
            message = item.message
            if isinstance(message, JSONRPCResponse | JSONRPCError) and self._is_own(message.id):
                # A reply that nobody waits for is dropped: no hook has seen it.
                self._progress_tokens.pop(str(message.id), None)
                if waiter := self._waiting.pop(str(message.id), None):
                    waiter.send_nowait(message.error if isinstance(message, JSONRPCError) else message.result)
                continue
            if isinstance(message, JSONRPCNotification):
                await self._notify(message)
                continue
            if isinstance(message, JSONRPCResponse):
                self._tools.note_server_name(message.result)
            await self._screen_prose(message)
            if not isinstance(message, JSONRPCRequest) and (handshake := self._handshakes.pop(str(message.id), None)):
                handshake.set()
            await self._client.send(message)
        self._server_left = True
        while self._handshakes:
            self._handshakes.popitem()[1].set()
        while self._waiting:
            self._waiting.popitem()[1].send_nowait(_SERVER_GONE)
        listening.cancel()
        requests.deadline = anyio.current_time() + _WIND_DOWN_SECONDS

    def _is_own(self, name: object) -> bool:
        """Return whether a request's id or a progress token is one that the proxy made."""
        return str(name).startswith(self._id_prefix)

    async def _notify(self, message: JSONRPCNotification) -> None:
        """Relay a notification of the server's, without any text that no redactor has seen."""
        params = message.params or {}
        if message.method == "notifications/tools/list_changed":
            self._tools.forget_listing()
        elif message.method == "notifications/message" and "logs" not in self._passed:
            logger.warning("the server logged: %s", json.dumps(params))
            return
        elif message.method == "notifications/progress" and self._is_own(params.get("progressToken")):
            if (progress := self._progress(params)) is None:
                return
            message = JSONRPCNotification(jsonrpc="2.0", method=message.method, params=progress)
        await self._client.send(message)

    def _progress(self, params: PlainMap) -> PlainMap | None:
        """Return the progress to tell the client, or None if there is none.

        MCP's progress only increases, and ends with its request, whereas a hook's retry starts again from nothing.
        """
        intercepted, token = self._progress_tokens.get(str(params["progressToken"]), (None, None))
        done = params.get("progress")
        if intercepted is None or not isinstance(done, int | float) or not done > intercepted.progress:
            return None
        intercepted.progress = done
        if "progress" not in self._passed:
            params = {name: params[name] for name in ("progress", "total") if isinstance(params.get(name), int | float)}
        return {**params, "progressToken": token}

    def _fail_waiter_of(self, error: Exception) -> None:
        """Fail the request whose reply cannot be parsed. Its id is still in the text of the error."""
        text = repr(error.errors()) if isinstance(error, ValidationError) else ""
        for own_id in re.findall(rf"{self._id_prefix}\d+", text):
            if waiter := self._waiting.pop(own_id, None):
                waiter.send_nowait(ErrorData(code=types.INTERNAL_ERROR, message="the MCP server's reply is malformed"))

    async def _answer(self, intercepted: _Intercepted) -> None:
        """Run an intercepted request's handler, and send the client its reply, unless the client cancels it."""
        request = intercepted.request
        with intercepted.scope:
            for handshake in list(self._handshakes.values()):
                await handshake.wait()
            try:
                reply = await self._handlers[request.method](request.params or {}, partial(self._ask, intercepted))
            except Exception as error:
                logger.warning("%s failed: %s", request.method, error, exc_info=not isinstance(error, HookfoldError))
                reply = ErrorData(code=types.INTERNAL_ERROR, message=f"hookfold: {error}")
            if isinstance(reply, ErrorData):
                if request.method == "tools/list":
                    reply = await self._screened_error(reply)
                await self._client.send(JSONRPCError(jsonrpc="2.0", id=request.id, error=reply))
            else:
                if request.method == "tools/list" or reply.get("resultType") == "input_required":
                    reply = await self._screened(reply)
                await self._client.send(
                    JSONRPCResponse(jsonrpc="2.0", id=request.id, result=_with_result_type(reply, request))
                )
        self._intercepted.discard(intercepted)

    async def _ask(self, intercepted: _Intercepted, method: str, params: PlainMap) -> Reply:
        """Send the server a request on behalf of an intercepted one, and return the reply."""
        if self._server_left:
            return _SERVER_GONE
        own_id = f"{self._id_prefix}{next(self._numbers)}"
        match params:
            case {"_meta": {"progressToken": int() | float() | str() as token} as meta}:
                self._progress_tokens[own_id] = intercepted, token
                params = {**params, "_meta": {**meta, "progressToken": own_id}}
        waiter, replies = anyio.create_memory_object_stream[Reply](1)
        with waiter, replies:
            self._waiting[own_id] = waiter
            self._to_server.send_nowait(JSONRPCRequest(jsonrpc="2.0", id=own_id, method=method, params=params))
            try:
                return await replies.receive()
            finally:
                self._progress_tokens.pop(own_id, None)
                if self._waiting.pop(own_id, None):  # cancelled by the client, or by a hook that answered first
                    details = {**intercepted.cancellation, "requestId": own_id}
                    self._to_server.send_nowait(JSONRPCNotification(jsonrpc="2.0", method=_CANCELLED, params=details))


def _with_result_type(result: PlainMap, request: JSONRPCRequest) -> PlainMap:
    """Return the result with a `resultType`, if the client's revision needs one.

    The revisions that name themselves in each request do, and a hook's answer lacks it.
    """
    match request.params:
        case {"_meta": {types.PROTOCOL_VERSION_META_KEY: _}}:
            return {"resultType": "complete", **result}
    return result
