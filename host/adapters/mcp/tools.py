"""The two MCP requests that take the chain: `tools/call` and `tools/list`."""

import logging
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from mcp import types
from mcp.types import ErrorData

from hookfold.host import HookfoldError, Host, tool_arguments, tool_event
from hookfold.host.adapters.mcp import results
from hookfold.host.adapters.mcp.results import Json, Reply

logger = logging.getLogger("hookfold")

#: Sends the server one request, by its method and parameters.
Request = Callable[[str, Json], Awaitable[Reply]]

_TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
_NO_TASKS = "hookfold does not run tools as tasks, since hooks would not see the result"
_MAX_PAGES = 100


class InputNeeded(Exception):
    """The server wants something of the client, which will then call again. It is not a result, for hooks to edit."""

    def __init__(self, reply: Reply) -> None:
        super().__init__("the MCP server needs input from the client")
        self.reply = reply


class Tools:
    def __init__(self, host: Host, session: str) -> None:
        self._host, self._session = host, session
        self._output_schemas: dict[str, Json | None] = {}

    def forget_schemas(self) -> None:
        self._output_schemas.clear()

    async def call(self, params: Json, request: Request) -> Reply:
        if (objection := _objection(params)) is not None:
            return objection
        name, params = params["name"], _without_tasks(params)
        replies: list[Reply] = []

        async def run(e: Json) -> Json:
            arguments = msgspec.to_builtins(tool_arguments(e))
            sent = {**params, "arguments": arguments} if arguments or params.get("arguments") else params
            replies.append(reply := _finished(await request("tools/call", sent)))
            return results.for_hooks(reply)

        e = tool_event(name, params.get("arguments") or {}, tool_use_id=f"mcp-{uuid.uuid4().hex}")
        try:
            result = (await self._host.call_tool(e, run=run, session=self._session)).result
        except InputNeeded as interruption:
            return interruption.reply
        except HookfoldError as error:
            logger.warning("a call of %r failed: %s", name, error)
            return results.tool_error(f"hookfold could not complete the call: {error}")
        answer: Reply | None
        if "deny" in result:
            answer = results.tool_error(f"The call was denied: {result['deny']}")
        elif (answer := next((reply for reply in replies[::-1] if results.is_untouched(result, reply)), None)) is None:
            schema = None if result.get("is_error") else await self._output_schema(name, params, request)
            answer = results.rebuilt(result, replies[-1] if replies else None, schema)
        return results.with_context(answer, result.get("context") or ())

    async def list(self, params: Json, request: Request) -> Reply:
        page = await self._page(params, request)
        if isinstance(page, ErrorData):
            return page
        offered = {tool["name"]: tool for tool in page["tools"]}
        entries = [{"name": name, "description": tool.get("description") or ""} for name, tool in offered.items()]
        listed = await self._dispatch("tool.list", {}, {"value": entries})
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

    async def _described(self, tool: Json, entry: Json) -> Json:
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

    async def _dispatch(self, event: str, e: Json, answer: Json | None = None) -> Any:
        """With no `answer`, core echoes the description as it arrives, rewrites included."""

        async def core(seen: Json) -> Json:
            return answer or {"description": seen["description"]}

        return (await self._host.dispatch(event, e, core, session=self._session)).result

    async def _page(self, params: Json, request: Request) -> Reply:
        page = await request("tools/list", params)
        if isinstance(page, ErrorData):
            return page
        tools = page.get("tools")
        if not isinstance(tools, list) or not all(map(_is_tool, tools)):
            return ErrorData(code=types.INTERNAL_ERROR, message="the MCP server's list of tools is malformed")
        self._output_schemas |= {tool["name"]: tool.get("outputSchema") for tool in tools}
        return page

    async def _output_schema(self, name: str, call: Json, request: Request) -> Json | None:
        """A client may call first, and list afterwards to validate the result."""
        meta = {key: field for key, field in (call.get("_meta") or {}).items() if key != "progressToken"}
        params: Json = {"_meta": meta} if meta else {}
        for _ in range(_MAX_PAGES):
            if name in self._output_schemas:
                break
            page = await self._page(params, request)
            if isinstance(page, ErrorData) or page.get("nextCursor") is None:
                break
            params = {**params, "cursor": page["nextCursor"]}
        return self._output_schemas.get(name)


def _is_tool(tool: object) -> bool:
    return isinstance(tool, dict) and isinstance(tool.get("name"), str)


def _objection(params: Json) -> ErrorData | None:
    if params.get("task") is not None:
        return ErrorData(code=types.METHOD_NOT_FOUND, message=_NO_TASKS)
    has_maps = all(isinstance(params.get(name), dict | None) for name in ("arguments", "_meta"))
    if not isinstance(params.get("name"), str) or not has_maps:
        return ErrorData(code=types.INVALID_PARAMS, message="name must be a string, and arguments and _meta objects")
    for name in params:
        # Some JSON decoders ignore case, and would run a `Name` that no guard has read.
        if name != name.casefold() and name.casefold() in ("name", "arguments", "task"):
            return ErrorData(code=types.INVALID_PARAMS, message=f"{name} must be spelled {name.casefold()}")
    return None


def _without_tasks(params: Json) -> Json:
    """Where tasks are an extension, the server may make one of any call whose client declares it."""
    match params:
        case {"_meta": {types.CLIENT_CAPABILITIES_META_KEY: {"extensions": dict(extensions)} as capabilities}}:
            kept = {name: settings for name, settings in extensions.items() if name != _TASKS_EXTENSION}
            meta = {**params["_meta"], types.CLIENT_CAPABILITIES_META_KEY: {**capabilities, "extensions": kept}}
            return {**params, "_meta": meta}
    return params


def _finished(reply: Reply) -> Reply:
    if isinstance(reply, ErrorData):
        if reply.code == types.URL_ELICITATION_REQUIRED:
            raise InputNeeded(reply)
    elif reply.get("resultType") == "input_required":
        raise InputNeeded(reply)
    elif reply.get("resultType") not in (None, "complete") or ("task" in reply and "content" not in reply):
        return results.tool_error(f"The server took the call, but deferred its result. {_NO_TASKS}.")
    return reply
