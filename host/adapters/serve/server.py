"""The host as a JSON-RPC server, for agents in other languages. `docs/reference/serve.md` specifies it.

Each of the client's requests is one call of a `Host` method. Where that needs a function of the embedder's, such as a
core or a prompt, the function sends a request back to the client and waits for the answer.
"""

import contextvars
import functools
import itertools
from collections.abc import AsyncIterator, Sequence
from typing import Any, TypeVar

import msgspec

from hookfold.host.adapters.serve.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    RpcError,
    RpcId,
    RpcPeer,
)
from hookfold.host.base.errors import HookFailed, InvalidEvent, NotAnAnswer
from hookfold.host.base.values import Settled
from hookfold.host.runtime.host import Host
from hookfold.host.runtime.opening import open_host
from hookfold.host.runtime.stream import Stream
from hookfold.host.tool_path.path import NobodyToAsk
from hookfold.protocol.catalogue import spec_of
from hookfold.protocol.limits import MB, frame_bytes
from hookfold.protocol.text import suggest

T = TypeVar("T")

VERSION = 1
_CODES: dict[type, int] = {InvalidEvent: INVALID_PARAMS, HookFailed: -32001}
_MAX_CENSUS_BACKLOG = 8 * MB

#: The client's request that the running task is serving. A timer's call has none.
_request: contextvars.ContextVar[RpcId] = contextvars.ContextVar("hookfold.request", default=None)


class _CommonParams(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The parameters that `dispatch`, `stream` and `call_tool` all take."""

    input: dict[str, Any] = {}
    session: str | None = None
    cwd: str | None = None
    parent: str | None = None
    origin: str | None = None
    contents: bool = False

    def options(self) -> dict[str, Any]:
        return {"session": self.session, "origin": self.origin, "cwd": self.cwd}


class _EventParams(_CommonParams):
    event: str


class _ToolParams(_CommonParams):
    check: bool = False
    ask: bool = False
    command_input: dict[str, Any] = {}


class _PullResult(msgspec.Struct, forbid_unknown_fields=True):
    chunks: list[Any] = []
    done: bool = False


def _read(value: object, kind: type[T], what: str = "params") -> T:
    """Return a value of the client's as that type, or raise the JSON-RPC error that says what is wrong with it."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise RpcError(INVALID_PARAMS, f"{what}: {error}") from None


def _outcome(ended: Settled | Stream, call: _CommonParams) -> dict[str, object]:
    """Return the response to a dispatch or a stream. The trace has its values only if the client asked for them."""
    names = ["plugin", "tier", "event", "outcome", "reason", "ms"]
    if call.contents:
        names += ["received", "returned"]
    trace = [{name: getattr(entry, name) for name in names} for entry in ended.trace]
    return {"result": ended.result, "trace": trace, "dispatch": ended.id}


def _no_prompt(e: dict[str, Any], reason: str | None) -> bool:
    """Stand in for the prompt of a request that offers none. With None, the call would have the host's."""
    raise NobodyToAsk


class _RpcServer:
    """Maps the protocol's methods to a host, and the host's callbacks to requests to the client.

    `serve` makes the one that a process has. That is before the host opens, since the host's default callbacks are this
    object's methods, so `serve` sets `host` afterwards.
    """

    host: Host

    def __init__(self, checks: bool) -> None:
        #: Once the client has offered to check or to prompt, it does so for plugins' own tool calls too.
        self._client_checks = checks
        self._client_asks = False
        self.connection = RpcPeer()
        self._streams = itertools.count(1)

    async def core(self, event: str, e: dict[str, Any]) -> Any:
        """Ask the client to be the core of the event that it raised."""
        return await self.connection.ask("core", {"request": _request.get(), "event": event, "input": e})

    async def served(self, event: str, e: dict[str, Any]) -> Any:
        """Ask the client to answer a plugin's own call.

        It is marked `api`, since it may have the same event as the request that led to it.
        """
        return await self.connection.ask("core", {"request": _request.get(), "event": event, "input": e, "api": True})

    async def check(self, e: dict[str, Any]) -> Any:
        """Be the host's own core of `tool.check`: the client, once it has offered to check."""
        return await self.served("tool.check", e) if self._client_checks else {"decision": "allow"}

    async def ask(self, e: dict[str, Any], reason: str | None) -> Any:
        """Put a question to the client, which has said that it can prompt."""
        answer = await self.connection.ask("ask", {"request": _request.get(), "input": e, "reason": reason})
        return answer if isinstance(answer, str) else answer is True  # the tool path raises on text

    async def default_ask(self, e: dict[str, Any], reason: str | None) -> Any:
        """Be the host's own prompt. The host is opened before it is known whether the client has one."""
        if not self._client_asks:
            raise NobodyToAsk
        return await self.ask(e, reason)

    async def _chunks(self, event: str, e: dict[str, Any]) -> AsyncIterator[Any]:
        """Be a stream's core: pull its chunks from the client, and tell the client when no more are wanted."""
        which: dict[str, object] = {"request": _request.get(), "stream": next(self._streams)}
        params = {**which, "event": event, "input": e}
        try:
            while True:
                pulled = _read(await self.connection.ask("pull", params), _PullResult, "the result of pull")
                for chunk in pulled.chunks:
                    yield chunk
                if pulled.done:
                    return
                params = which
        finally:
            self.connection.notify("close", which)

    async def handle(self, request: RpcId, method: str, params: object) -> object:
        """Run one request, and turn whatever it raises into a JSON-RPC error."""
        _request.set(request)
        methods = {
            "dispatch": self._dispatch,
            "call_tool": self._call_tool,
            "stream": self._stream,
            "reload": self._reload,
            "status": self._status,
        }
        if method not in methods:
            raise RpcError(METHOD_NOT_FOUND, f"there is no method {method!r}{suggest(method, methods)}")
        try:
            return await methods[method](params)
        except RpcError:
            raise
        except NotAnAnswer as error:
            raise RpcError(INVALID_PARAMS, str(error), {"type": "TypeError"}) from None
        except Exception as error:
            raise RpcError(_CODES.get(type(error), INTERNAL_ERROR), str(error)) from None

    async def _dispatch(self, params: object) -> object:
        call = _read(params, _EventParams)
        core = None if spec_of(call.event).command_event else functools.partial(self.core, call.event)
        return _outcome(await self.host.dispatch(call.event, call.input, core, **call.options()), call)

    async def _call_tool(self, params: object) -> object:
        call = _read(params, _ToolParams)
        self._client_checks |= call.check
        self._client_asks |= call.ask
        settled = await self.host.call_tool(
            call.input,
            run=functools.partial(self.core, "tool.call"),
            check=functools.partial(self.core, "tool.check") if call.check else lambda e: {"decision": "allow"},
            ask=self.ask if call.ask else _no_prompt,
            command_input=call.command_input,
            **call.options(),
        )
        return _outcome(settled, call)

    async def _stream(self, params: object) -> object:
        call = _read(params, _EventParams)
        core = functools.partial(self._chunks, call.event)
        async with self.host.stream(call.event, call.input, core, **call.options()) as stream:
            async for chunk in stream:
                await self.connection.ask("chunk", {"request": _request.get(), "chunk": chunk})
        return _outcome(stream, call)

    async def _reload(self, params: object) -> object:
        await self.host.reload()
        return {"plugins": self.host.plugins}

    async def _status(self, params: object) -> object:
        return self.host.status()


async def serve(served: Sequence[str], notifies: bool, host_options: dict[str, Any]) -> None:
    """Open a host, and serve it on stdin and stdout until the client leaves.

    `served` names the `api` calls that the client answers. With `notifies`, it is sent the census records, and those
    from before the host was open are held until after `ready`.
    """
    server = _RpcServer(checks="tool.check" in served)
    connection = server.connection
    early: list[dict[str, Any]] | None = []

    def on_census(record: dict[str, Any]) -> None:
        if early is not None:
            early.append(record)
        elif connection.backlog < _MAX_CENSUS_BACKLOG:
            connection.notify("census", record)

    cores = {event: functools.partial(server.served, event) for event in served}
    options: dict[str, Any] = {
        "cores": cores,
        "check": server.check,
        "ask": server.default_ask,
        "on_census": on_census if notifies else None,
    }
    async with open_host(**options | host_options) as server.host:
        connection.notify("ready", {"protocol": VERSION, "plugins": server.host.plugins})
        records = early or []
        early = None
        for record in records:
            on_census(record)
        await connection.serve(server.handle, frame_bytes(server.host.limits))
