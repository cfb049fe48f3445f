"""Converts between an MCP tool result and the result of `tool.call`.

MCP often says one thing twice, as text and as `structuredContent`. Hooks get it once, in `result`, and both copies are
made again from what they return, so that nothing a hook removed survives in the other. The rest of the reply, such as
`_meta`, is in `extra`.
"""

import base64
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from jsonschema.validators import Draft202012Validator, validator_for  # type: ignore[import-untyped]
from mcp import types
from mcp.types import SERVER_INFO_META_KEY, CallToolResult, ErrorData
from referencing import Registry

from hookfold.host.adapters.common.gateway import PlainMap
from hookfold.host.adapters.common.outcome import ToolOutcome
from hookfold.protocol.data import same

#: What the server answered to one call.
Reply = PlainMap | ErrorData

_STRUCTURED = "structuredContent"
_PAYLOAD = ("content", _STRUCTURED)
_HOLD_RESOURCES = ("content", "contents", "messages", "resource")
_NOT_JSON = object()
_MISFIT = "A hook supplied or changed this result, and it does not fit the tool's output schema."


def for_hooks(reply: Reply) -> PlainMap:
    """Return the server's reply as the result of `tool.call`."""
    if isinstance(reply, ErrorData):
        details = reply.message if reply.data in (None, "") else {"message": reply.message, "data": reply.data}
        return {"result": details, "is_error": True}
    shown = {"result": _value(reply)}
    if reply.get("isError"):
        shown["is_error"] = True
    if extra := _extra(reply):
        shown["extra"] = extra
    return shown


def is_untouched(outcome: ToolOutcome, shown: PlainMap) -> bool:
    """Return whether the hooks answered with just what they were shown of a reply, `context` aside."""
    original = ToolOutcome.of(shown)
    return (
        outcome.is_error == original.is_error
        and same(outcome.result, original.result)
        and same(outcome.fields.get("extra"), shown.get("extra"))
    )


def unstamped(reply: PlainMap) -> PlainMap:
    """Return the reply without what the protocol puts on every result, which says nothing of the call."""
    rest = {name: field for name, field in reply.items() if name != "resultType"}
    if isinstance(rest.get("_meta"), dict):
        meta = {key: field for key, field in rest.pop("_meta").items() if key != SERVER_INFO_META_KEY}
        if meta:
            rest["_meta"] = meta
    return rest


def stamped(answer: PlainMap, reply: PlainMap) -> PlainMap:
    """Return the answer with what `unstamped` takes from the reply put back."""
    match reply, answer.get("_meta", {}):
        case {"_meta": {types.SERVER_INFO_META_KEY: info}}, dict(meta):
            answer = {**answer, "_meta": {**meta, SERVER_INFO_META_KEY: info}}
    return answer | ({"resultType": reply["resultType"]} if "resultType" in reply else {})


def readable(value: Any) -> Any:
    """Return the value with `text` in place of each resource's `blob` that is text, since no redactor reads base64."""
    match value:
        case list():
            return [readable(item) for item in value]
        case {"uri": _, "blob": str(blob)} if "text" not in value:
            with suppress(ValueError):
                text = base64.b64decode(blob).decode()
                if "\0" not in text:
                    return {name: field for name, field in value.items() if name != "blob"} | {"text": text}
        case dict():
            return {name: readable(field) if name in _HOLD_RESOURCES else field for name, field in value.items()}
    return value


def tool_error(text: str) -> PlainMap:
    return {"content": [_text_block(text)], "isError": True}


def with_context(reply: Reply, context: Iterable[str]) -> Reply:
    """Return the reply with a text block for each line. A JSON-RPC error has no blocks, so it becomes a tool error."""
    notes = [_text_block(line) for line in context]
    if not notes:
        return reply
    if isinstance(reply, ErrorData):
        reply = tool_error(as_text(for_hooks(reply)["result"]))
    return {**reply, "content": [*(reply.get("content") or ()), *notes]}


def rebuilt(outcome: ToolOutcome, reply: Reply | None, output_schema: PlainMap | None) -> PlainMap:
    """Return the MCP result for what a hook changed or made up. `reply` is the server's last, if it was called."""
    original = reply if isinstance(reply, dict) else {}
    value = msgspec.to_builtins(outcome.result)  # bytes become base64
    # A hook that changed `result` may not know of `extra`, where a copy of what it removed could be.
    is_kept = isinstance(outcome.fields.get("extra"), dict) and same(outcome.result, _value(original))
    extra = msgspec.to_builtins(outcome.fields["extra"]) if is_kept else {}
    answer = stamped({name: field for name, field in extra.items() if name not in _PAYLOAD}, original)
    answer["isError"] = outcome.is_error
    if _is_payload(value):
        answer["content"] = value["content"]
        candidates = [value[_STRUCTURED]] if _STRUCTURED in value else []
    else:
        answer["content"] = [{**_beside_the_text(extra, original), **_text_block(as_text(value))}]
        candidates = _structured_forms(value, original) if output_schema or _STRUCTURED in original else []
        if not output_schema:
            candidates = [form for form in candidates if isinstance(form, dict)]
    fitting = [form for form in candidates if not output_schema or _fits(form, output_schema)]
    if fitting:
        answer[_STRUCTURED] = fitting[0]
    elif output_schema and not answer["isError"]:  # a client would throw it away; as an error, the model reads it
        answer |= {"content": [*answer["content"], _text_block(_MISFIT)], "isError": True}
    return answer


def _value(reply: PlainMap) -> Any:
    """Return a reply's `result` for the hooks: its lone text, the value that this spells, or else the whole payload."""
    block = _only_text_block(reply)
    structured = reply.get(_STRUCTURED)
    if block is not None:
        if structured is None or structured == {"result": block["text"]}:
            return block["text"]
        parsed = _parsed(block["text"])
        if (same(structured, parsed) or same(structured, {"result": parsed})) and not _is_payload(parsed):
            return parsed
    return readable({name: reply[name] for name in _PAYLOAD if name in reply})


def _extra(reply: PlainMap) -> PlainMap:
    """Return the fields of a reply that `_value` leaves out."""
    extra = {name: field for name, field in unstamped(reply).items() if name not in (*_PAYLOAD, "isError")}
    block = _only_text_block(reply) or {}
    rest = {name: field for name, field in block.items() if name not in ("type", "text")}
    if rest and not _is_payload(_value(reply)):
        extra["content"] = [rest]
    return extra


def _beside_the_text(extra: PlainMap, original: PlainMap) -> PlainMap:
    """Return the other fields of a rebuilt text block: those that the hooks kept, or else its audience and priority."""
    match extra.get("content"), _only_text_block(original):
        case [dict(fields)], _:
            return fields
        case _, {"annotations": dict(annotations)}:  # so that text for the user alone does not reach the model
            kept: PlainMap = {}
            if isinstance(audience := annotations.get("audience"), list):
                kept["audience"] = [role for role in audience if role in ("user", "assistant")]
            if isinstance(annotations.get("priority"), int | float):
                kept["priority"] = annotations["priority"]
            return {"annotations": kept} if kept else {}
    return {}


def _structured_forms(value: Any, original: PlainMap) -> list[Any]:
    """Return what `structuredContent` could be for this value, best first.

    The SDKs wrap what is not an object in `{"result": ...}`.
    """
    wrapped = {"result": value}
    if same(original.get(_STRUCTURED), {"result": _value(original)}):
        return [wrapped, value]
    parsed = _parsed(value) if isinstance(value, str) else _NOT_JSON
    return [value, wrapped] if parsed is _NOT_JSON else [value, parsed, wrapped, {"result": parsed}]


def _fits(value: Any, schema: PlainMap) -> bool:
    with suppress(Exception):  # the schema is the server's, and may be broken in any way
        # With an empty registry, a `$ref` is never fetched.
        return bool(validator_for(schema, Draft202012Validator)(schema, registry=Registry()).is_valid(value))
    return False


def _is_payload(value: Any) -> bool:
    """Return whether a value is `content`, and perhaps `structuredContent`, as MCP spells them."""
    if not isinstance(value, Mapping) or "content" not in value or not value.keys() <= set(_PAYLOAD):
        return False
    with suppress(ValueError):
        CallToolResult.model_validate(value, by_name=False)
        return True
    return False


def _only_text_block(reply: PlainMap) -> PlainMap | None:
    match reply.get("content"):
        case [{"type": "text", "text": str()} as block]:
            return dict(block)
    return None


def _parsed(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return _NOT_JSON


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _text_block(text: str) -> PlainMap:
    return {"type": "text", "text": text}
