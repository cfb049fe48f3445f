"""A teaching example: it rewrites a stream, holding back what may go on in the next chunk.

It knows three kinds of key. To keep secrets from a model, use `secrets@builtin`.
"""

import re
import string
from collections.abc import AsyncIterator
from typing import Any

from hookfold.sandbox.types import Api, Event, On, Options, Result, StreamNext

SECRET = re.compile(r"AKIA[0-9A-Z]{16}|gh[pousr]_[0-9A-Za-z]{20,}|sk-[0-9A-Za-z_-]{20,}")
SECRET_CHARACTERS = string.ascii_letters + string.digits + "_-"
TEXT_FIELDS = {"text": "text", "thinking": "text", "input": "json"}


def masked(value: Any) -> Any:
    match value:
        case str():
            return SECRET.sub("[redacted]", value)
        case list():
            return [masked(item) for item in value]
        case dict():
            return {key: masked(item) for key, item in value.items()}
    return value


def register(on: On, options: Options) -> None:
    @on("turn.step", fail="closed")
    async def redact(api: Api, e: Event, next: StreamNext) -> AsyncIterator[Result]:
        # The last word of each part is held back until it is known to be whole.
        held: dict[tuple[str, int | None], dict[str, Any]] = {}
        stream = next(e)
        async for chunk in stream:
            if field := TEXT_FIELDS.get(chunk.kind):
                part = chunk.kind, chunk.get("index")
                text = held.pop(part, {field: ""})[field] + chunk[field]
                whole = text.rstrip(SECRET_CHARACTERS)
                if whole != text:
                    held[part] = chunk | {field: text[len(whole) :]}
                if whole:
                    yield masked(chunk | {field: whole})
                continue
            if chunk.kind in ("tool", "stop"):
                for ended in [key for key in held if chunk.kind == "stop" or key[0] != "input" or key[1] is None]:
                    yield masked(held.pop(ended))
            yield masked(chunk)
        for rest in held.values():
            yield masked(rest)
        yield {"kind": "result", "value": masked(stream.result)}
