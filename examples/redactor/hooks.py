"""A teaching example: it rewrites an event on its way down, and its result on its way up.

It knows three kinds of key. To keep secrets from a model, use `secrets@builtin`.
"""

import re
from typing import Any

from hookfold.sandbox.types import Api, Event, Next, On, Options, Result

SECRET = re.compile(r"\b(AKIA[0-9A-Z]{16}|gh[pousr]_[0-9A-Za-z]{20,}|sk-[0-9A-Za-z_-]{20,})")
PINNED = ["tool", "tool_use_id", "agent_id"]


def masked(value: Any, mask: str) -> Any:
    match value:
        case str():
            return SECRET.sub(lambda found: mask, value)
        case list():
            return [masked(item, mask) for item in value]
        case dict():
            return {key: masked(item, mask) for key, item in value.items()}
    return value


def register(on: On, options: Options) -> None:
    @on("tool.call", fail="closed")
    @on("prompt.submit", fail="closed")
    async def redact(api: Api, e: Event, next: Next) -> Result:
        result = await next({key: masked(value, options.mask) for key, value in e.items() if key not in PINNED})
        clean: Result = masked(result, options.mask)
        return result if clean == result else clean
