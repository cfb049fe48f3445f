"""Between an MCP tool result and the result of `tool.call`.

MCP often says one thing twice, as text and as `structuredContent`. Hooks get it once, in `result`, and both copies are
made again from what they return, so that nothing a hook removed survives in the other.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from jsonschema.validators import Draft202012Validator, validator_for  # type: ignore[import-untyped]
from mcp.types import CallToolResult, ErrorData
from referencing import Registry

from hookfold.protocol.data import same

Json = dict[str, Any]
#: What the server answered to one call.
Reply = Json | ErrorData

_STRUCTURED = "structuredContent"
_PAYLOAD = ("content", _STRUCTURED)
_NOT_JSON = object()
_MISFIT = "A hook supplied or changed this result, and it does not fit the tool's output schema."


def for_hooks(reply: Reply) -> Json:
    if isinstance(reply, ErrorData):
        told = reply.message if reply.data in (None, "") else {"message": reply.message, "data": reply.data}
        return {"result": told, "is_error": True}
    return {"result": _value(reply), **({"is_error": True} if reply.get("isError") else {})}


def is_untouched(result: Json, reply: Reply) -> bool:
    shown = for_hooks(reply)
    return same(result["result"], shown["result"]) and bool(result.get("is_error")) == ("is_error" in shown)


def tool_error(text: str) -> Json:
    return {"content": [_text_block(text)], "isError": True}


def with_context(reply: Reply, context: Iterable[str]) -> Reply:
    notes = [_text_block(line) for line in context]
    if not notes:
        return reply
    if isinstance(reply, ErrorData):
        reply = tool_error(_as_text(for_hooks(reply)["result"]))
    return {**reply, "content": [*(reply.get("content") or ()), *notes]}


def rebuilt(result: Json, reply: Reply | None, output_schema: Json | None) -> Json:
    """The MCP result for what a hook changed, or made up. `reply` is the server's last, if it was called."""
    original = reply if isinstance(reply, dict) else {}
    value = msgspec.to_builtins(result["result"])  # bytes become base64
    answer = {name: field for name, field in original.items() if name not in _PAYLOAD}
    answer["isError"] = bool(result.get("is_error"))
    if _is_payload(value):
        answer["content"] = value["content"]
        candidates = [value[_STRUCTURED]] if _STRUCTURED in value else []
    else:
        answer["content"] = [{**(_only_text_block(original) or {}), **_text_block(_as_text(value))}]
        candidates = _structured_forms(value, original) if output_schema or _STRUCTURED in original else []
        if not output_schema:
            candidates = [form for form in candidates if isinstance(form, dict)]
    fitting = [form for form in candidates if not output_schema or _fits(form, output_schema)]
    if fitting:
        answer[_STRUCTURED] = fitting[0]
    elif output_schema and not answer["isError"]:  # a client would throw it away; as an error, the model reads it
        answer |= {"content": [*answer["content"], _text_block(_MISFIT)], "isError": True}
    return answer


def _value(reply: Json) -> Any:
    block, structured = _only_text_block(reply), reply.get(_STRUCTURED)
    if block is not None:
        if structured is None or structured == {"result": block["text"]}:
            return block["text"]
        parsed = _parsed(block["text"])
        if (same(structured, parsed) or same(structured, {"result": parsed})) and not _is_payload(parsed):
            return parsed
    return {name: reply[name] for name in _PAYLOAD if name in reply}


def _structured_forms(value: Any, original: Json) -> list[Any]:
    """Best first. The SDKs wrap what is not an object in `{"result": ...}`."""
    wrapped = {"result": value}
    if same(original.get(_STRUCTURED), {"result": _value(original)}):
        return [wrapped, value]
    parsed = _parsed(value) if isinstance(value, str) else _NOT_JSON
    return [value, wrapped] if parsed is _NOT_JSON else [value, parsed, wrapped, {"result": parsed}]


def _fits(value: Any, schema: Json) -> bool:
    with suppress(Exception):  # the schema is the server's, and may be broken in any way
        # With an empty registry, a `$ref` is never fetched.
        return bool(validator_for(schema, Draft202012Validator)(schema, registry=Registry()).is_valid(value))
    return False


def _is_payload(value: Any) -> bool:
    if not isinstance(value, Mapping) or "content" not in value or not value.keys() <= set(_PAYLOAD):
        return False
    with suppress(ValueError):
        CallToolResult.model_validate(value, by_name=False)
        return True
    return False


def _only_text_block(reply: Json) -> Json | None:
    match reply.get("content"):
        case [{"type": "text", "text": str()} as block]:
            return dict(block)
    return None


def _parsed(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return _NOT_JSON


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _text_block(text: str) -> Json:
    return {"type": "text", "text": text}
