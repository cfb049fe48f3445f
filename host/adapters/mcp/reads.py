"""`resources/read` and `prompts/get` give a model text as a tool does, so they take the tool path under those names."""

import uuid

import msgspec
from mcp import types
from mcp.types import ErrorData

from hookfold.host import Host, tool_arguments, tool_event
from hookfold.host.adapters.common.gateway import PlainMap
from hookfold.host.adapters.mcp import results
from hookfold.host.adapters.mcp.results import Reply
from hookfold.host.adapters.mcp.tools import AskServer, InputNeeded, final_reply, gateway_to, miscased_error

#: The parameters that hooks see, and the list that the result must have.
_METHODS = {"resources/read": (("uri",), "contents"), "prompts/get": (("name", "arguments"), "messages")}


async def read(host: Host, session: str, method: str, params: PlainMap, request: AskServer) -> Reply:
    """Take a `resources/read` or a `prompts/get` down the tool path, and return the client's reply.

    These have no form for a failed result, so a denial or an error is a JSON-RPC error.
    """
    names, listed = _METHODS[method]
    if (objection := miscased_error(params, names)) is not None:
        return objection
    replies: list[Reply] = []

    async def run(e: PlainMap) -> PlainMap:
        sent = {name: field for name, field in params.items() if name not in names}
        sent |= {name: field for name, field in msgspec.to_builtins(tool_arguments(e)).items() if name in names}
        reply = final_reply(await request(method, sent))
        replies.append(reply)
        return _for_hooks(reply)

    arguments = {name: params[name] for name in names if name in params}
    e = tool_event(method, arguments, tool_use_id=f"mcp-{uuid.uuid4().hex}")
    try:
        outcome = await gateway_to(host).call_tool(e, run, None, None, session)
    except InputNeeded as interruption:
        return interruption.reply
    if outcome.is_denied:
        return ErrorData(code=types.INTERNAL_ERROR, message=f"The call was denied: {outcome.result}")
    for reply in reversed(replies):
        if results.is_untouched(outcome, _for_hooks(reply)):
            return reply
    value = msgspec.to_builtins(outcome.result)
    last = replies[-1] if replies else {}
    if outcome.is_error or not isinstance(value, dict) or not isinstance(value.get(listed), list):
        code = last.code if isinstance(last, ErrorData) else types.INTERNAL_ERROR
        return ErrorData(code=code, message=results.as_text(value))
    return results.stamped(value, last if isinstance(last, dict) else {})


def _for_hooks(reply: Reply) -> PlainMap:
    if isinstance(reply, ErrorData):
        return results.for_hooks(reply)
    return {"result": results.readable(results.unstamped(reply))}
