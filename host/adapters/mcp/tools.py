"""The two MCP requests that take the chain: `tools/call` and `tools/list`."""

import logging
import re
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec
from mcp import types
from mcp.types import ErrorData

from hookfold.host import HookfoldError, Host, tool_arguments, tool_event
from hookfold.host.adapters.common.gateway import Gateway, PlainMap
from hookfold.host.adapters.mcp import results
from hookfold.host.adapters.mcp.results import Reply

logger = logging.getLogger("hookfold")

#: Sends the server one request, by its method and parameters.
AskServer = Callable[[str, PlainMap], Awaitable[Reply]]

_TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
_NO_TASKS = "hookfold does not run tools as tasks, since hooks would not see the result"
_MAX_PAGES = 100


class InputNeeded(Exception):
    """The server wants something of the client, which will then call again.

    That is not a result for hooks to edit, so it is raised past them, and the client gets `reply` as it is.
    """

    def __init__(self, reply: Reply) -> None:
        super().__init__("the MCP server needs input from the client")
        self.reply = reply


def gateway_to(host: Host) -> Gateway:
    """Return a gateway through which `InputNeeded` passes the hooks by."""
    return Gateway(host, lambda error: isinstance(error, InputNeeded))


class ToolRequests:
    """Answers `tools/call` and `tools/list` through the chain. The relay owns it, and it lasts as long.

    Between requests it keeps the server's name, for command hooks; each tool's output schema, which a changed result
    must fit; and the tools that hooks left in the listing, since no other may be called.
    """

    def __init__(self, host: Host, session: str, server_name: str | None) -> None:
        self._host = host
        self._gateway = gateway_to(host)
        self._session = session
        self._server_name = server_name
        self._output_schemas: dict[str, PlainMap | None] = {}
        #: The tools that hooks left in the latest listing.
        self._shown: set[str] = set()

    def forget_listing(self) -> None:
        self._output_schemas.clear()
        self._shown.clear()

    def note_server_name(self, result: PlainMap) -> None:
        """Take the server's name from a result that gives it, unless a name is known."""
        match result:
            case {"serverInfo": {"name": str(name)}} | {"_meta": {types.SERVER_INFO_META_KEY: {"name": str(name)}}}:
                self._server_name = self._server_name or name

    async def call(self, params: PlainMap, request: AskServer) -> Reply:
        """Take a `tools/call` down the tool path. If no hook changed the server's reply, the client gets just that."""
        if (objection := _call_error(params)) is not None:
            return objection
        name = params["name"]
        params = _without_tasks(params)
        replies: list[Reply] = []

        async def run(e: PlainMap) -> PlainMap:
            arguments = msgspec.to_builtins(tool_arguments(e))
            sent = {**params, "arguments": arguments} if arguments or params.get("arguments") else params
            reply = final_reply(await request("tools/call", sent))
            replies.append(reply)
            return results.for_hooks(reply)

        async def check(e: PlainMap) -> PlainMap:
            if await self._is_hidden(name, params, request):
                return {"decision": "deny", "reason": "a hook has hidden this tool"}
            return {"decision": "allow"}

        e = tool_event(name, params.get("arguments") or {}, tool_use_id=f"mcp-{uuid.uuid4().hex}")
        command_input = {"tool_aliases": await self._aliases(name, params, request), "response_as_blocks": True}
        try:
            outcome = await self._gateway.call_tool(e, run, check, None, self._session, command_input=command_input)
        except InputNeeded as interruption:
            return interruption.reply
        except HookfoldError as error:
            logger.warning("a call of %r failed: %s", name, error)
            return results.tool_error(f"hookfold could not complete the call: {error}")
        if outcome.is_denied:
            return results.with_context(results.tool_error(f"The call was denied: {outcome.result}"), outcome.context)
        for reply in reversed(replies):
            if results.is_untouched(outcome, results.for_hooks(reply)):
                return results.with_context(reply, outcome.context)
        schema = None if outcome.is_error else await self._output_schema(name, params, request)
        return results.with_context(results.rebuilt(outcome, replies[-1] if replies else None, schema), outcome.context)

    async def _aliases(self, name: str, call: PlainMap, request: AskServer) -> Sequence[str]:
        """Return the name that Claude Code gives the tool, which command hooks may match, if the server has a name."""
        if self._server_name is None and types.PROTOCOL_VERSION_META_KEY in (call.get("_meta") or {}):
            # In these revisions a client may call with no handshake.
            found = await request("server/discover", _own_params(call))
            if isinstance(found, dict):
                self.note_server_name(found)
            self._server_name = self._server_name or ""
        return [re.sub(r"[^\w-]", "_", f"mcp__{self._server_name}__{name}", flags=re.A)] if self._server_name else []

    async def _is_hidden(self, name: str, call: PlainMap, request: AskServer) -> bool:
        """Return whether `tool.list` hooks leave this tool out.

        A client may call a tool that it has not listed, and hooks may have changed their minds since it did, so they
        are asked again about any tool that they have not shown.
        """
        if name in self._shown or not self._host.is_hooked("tool.list"):
            return False
        page = await self._page_with(name, call, request)
        await self._listed({tool["name"]: tool for tool in page["tools"]} if page else {name: {}})
        return name not in self._shown

    async def _listed(self, offered: dict[str, PlainMap]) -> Any:
        """Put these tools to `tool.list`, note which are left, and return its result."""
        entries = [{"name": name, "description": tool.get("description") or ""} for name, tool in offered.items()]
        listed = await self._dispatch("tool.list", {}, {"value": entries})
        self._shown -= offered.keys()
        self._shown |= offered.keys() & {entry["name"] for entry in listed.get("value", ())}
        return listed

    async def list(self, params: PlainMap, request: AskServer) -> Reply:
        """Return one page of the server's tools, as `tool.list` and `tool.describe` leave it."""
        page = await self._page(params, request)
        if isinstance(page, ErrorData):
            return page
        offered = {tool["name"]: tool for tool in page["tools"]}
        listed = await self._listed(offered)
        if "deny" in listed:  # not an error, since clients also list in the middle of a call
            logger.warning("the listing of tools was denied: %s", listed["deny"])
            return {name: field for name, field in page.items() if name != "nextCursor"} | {"tools": []}
        tools = []
        for entry in listed["value"]:
            if entry["name"] in offered:
                tools.append(await self._described(offered[entry["name"]], entry))
            elif params.get("cursor") is None:  # a hook that adds a tool adds it to every page
                schema = msgspec.to_builtins(entry.get("input_schema")) or {"type": "object"}
                tools.append(await self._described({"name": entry["name"], "inputSchema": schema}, entry))
        return {**page, "tools": tools}

    async def _described(self, tool: PlainMap, entry: PlainMap) -> PlainMap:
        """Return the tool with the description that `tool.describe` gives, and without its offer to run as a task."""
        e = {"tool": entry["name"], "description": entry["description"]}
        if entry.get("provider") is not None:
            e["provider"] = entry["provider"]
        description = (await self._dispatch("tool.describe", e))["description"]
        if description != (tool.get("description") or ""):
            tool = {**tool, "description": description}
        match tool:
            case {"execution": {"taskSupport": "optional"}}:
                tool = {**tool, "execution": {**tool["execution"], "taskSupport": "forbidden"}}
        return tool

    async def _dispatch(self, event: str, e: PlainMap, answer: PlainMap | None = None) -> Any:
        """Raise an event whose core gives `answer`, or with none, the description that reaches it."""

        async def core(seen: PlainMap) -> PlainMap:
            return answer or {"description": seen["description"]}

        return (await self._host.dispatch(event, e, core, session=self._session)).result

    async def _page(self, params: PlainMap, request: AskServer) -> Reply:
        """Ask the server for a page of its tools, check its shape, and keep the output schemas."""
        page = await request("tools/list", params)
        if isinstance(page, ErrorData):
            return page
        tools = page.get("tools")
        if not isinstance(tools, list) or not all(map(_is_tool, tools)):
            return ErrorData(code=types.INTERNAL_ERROR, message="the MCP server's list of tools is malformed")
        self._output_schemas |= {tool["name"]: tool.get("outputSchema") for tool in tools}
        return page

    async def _output_schema(self, name: str, call: PlainMap, request: AskServer) -> PlainMap | None:
        """Return a tool's output schema, listing the tools if need be.

        A client may call first, and list afterwards to validate the result.
        """
        if name not in self._output_schemas:
            await self._page_with(name, call, request)
        return self._output_schemas.get(name)

    async def _page_with(self, name: str, call: PlainMap, request: AskServer) -> PlainMap | None:
        """Return the page of the server's listing that has this tool, if one does."""
        params = _own_params(call)
        for _ in range(_MAX_PAGES):
            page = await self._page(params, request)
            if isinstance(page, ErrorData):
                break
            if any(tool["name"] == name for tool in page["tools"]):
                return page
            if page.get("nextCursor") is None:
                break
            params = {**params, "cursor": page["nextCursor"]}
        return None


def _own_params(call: PlainMap) -> PlainMap:
    """Return the parameters for a request that the proxy makes in the course of a call: its `_meta`, less progress."""
    meta = {key: field for key, field in (call.get("_meta") or {}).items() if key != "progressToken"}
    return {"_meta": meta} if meta else {}


def _is_tool(tool: object) -> bool:
    return isinstance(tool, dict) and isinstance(tool.get("name"), str)


def _call_error(params: PlainMap) -> ErrorData | None:
    """Return the error for a `tools/call` that hooks cannot judge, or None if they can."""
    if params.get("task") is not None:
        return ErrorData(code=types.METHOD_NOT_FOUND, message=_NO_TASKS)
    has_maps = all(isinstance(params.get(name), dict | None) for name in ("arguments", "_meta"))
    if not isinstance(params.get("name"), str) or not has_maps:
        return ErrorData(code=types.INVALID_PARAMS, message="name must be a string, and arguments and _meta objects")
    return miscased_error(params, ("name", "arguments", "task"))


def miscased_error(params: PlainMap, names: Sequence[str]) -> ErrorData | None:
    """Return the error for a parameter that is one of these names in another case, or None if there is none."""
    for name in params:
        # Some JSON decoders ignore case, and would run a `Name` that no guard has read.
        if name != name.casefold() and name.casefold() in names:
            return ErrorData(code=types.INVALID_PARAMS, message=f"{name} must be spelled {name.casefold()}")
    return None


def _without_tasks(params: PlainMap) -> PlainMap:
    """Return a call's parameters without the tasks extension.

    The server may make a task of any call whose client declares it, and a task's result would go round the hooks.
    """
    match params:
        case {"_meta": {types.CLIENT_CAPABILITIES_META_KEY: {"extensions": dict(extensions)} as capabilities}}:
            kept = {name: settings for name, settings in extensions.items() if name != _TASKS_EXTENSION}
            meta = {**params["_meta"], types.CLIENT_CAPABILITIES_META_KEY: {**capabilities, "extensions": kept}}
            return {**params, "_meta": meta}
    return params


def final_reply(reply: Reply) -> Reply:
    """Return a reply that hooks may see. Raise `InputNeeded` if it asks for input, and make a deferred one an error."""
    if isinstance(reply, ErrorData):
        if reply.code == types.URL_ELICITATION_REQUIRED:
            raise InputNeeded(reply)
    elif reply.get("resultType") == "input_required":
        raise InputNeeded(reply)
    elif reply.get("resultType") not in (None, "complete") or ("task" in reply and "content" not in reply):
        return results.tool_error(f"The server took the call, but deferred its result. {_NO_TASKS}.")
    return reply
