"""Masks secrets in tool results, prompts, context and model streams. It is an ordinary plugin, for any tier.

`rules.py` says what a secret looks like, `masker.py` masks whole values, and `stream.py` masks text that comes in
chunks.
"""

import json
import re
from collections.abc import AsyncIterator
from typing import Any

from hookfold.sandbox.types import Api, CoreError, Event, Next, On, Options, Result, StreamNext

from .masker import Masker, mask
from .rules import RULES
from .stream import Response

RULE_NAMES = list(dict.fromkeys(rule.name for rule in RULES))
WRITE_BACK = "write-back"
WRITING_TOOL = re.compile(r"(?i)(?<!todo)write|edit|patch|bash|shell")
#: The last word of an error that the host has shortened for hooks. It may be too little of a secret to recognise.
CUT_WORD = re.compile(r"\S{0,200}(?=\.\.\. \([\d,]+ characters\)\Z)")


def read_patterns(given: Any) -> list[tuple[str, re.Pattern[str]]]:
    """Check the option `patterns`, and return each of the user's regexes with the name for its mask."""
    if not isinstance(given, list | dict):
        raise ValueError("the option 'patterns' must be a list of regexes, or a table of name = regex")
    patterns = []
    named = given.items() if isinstance(given, dict) else [("pattern", regex) for regex in given]
    for name, regex in named:
        if not re.fullmatch(r"[\w.-]+", name):
            raise ValueError(f"the option 'patterns': the name {name!r} may hold only letters, digits, _, . and -")
        if not isinstance(regex, str):
            raise ValueError(f"the option 'patterns': {regex!r} is not a string")
        try:
            pattern = re.compile(regex)
        except (re.error, OverflowError) as error:
            raise ValueError(f"the option 'patterns': {regex!r} is not a regex: {error}") from None
        if pattern.search(""):
            raise ValueError(f"the option 'patterns': {regex!r} matches empty text")
        patterns.append((name, pattern))
    return patterns


def written_mask(e: Event, masks: list[str]) -> str | None:
    """Return a mask that this call would write, if there is one.

    A file that was read with masks and is written back with them would lose its secrets.
    """
    if not WRITING_TOOL.search(e.tool):
        return None
    written = json.dumps({**e, "old_string": None}, ensure_ascii=False, default=repr)
    return next((masked for masked in masks if masked in written), None)


def register(on: On, options: Options) -> None:
    for name in options.off:
        if name not in [*RULE_NAMES, WRITE_BACK]:
            raise ValueError(f"the option 'off': there is no rule {name!r}; use {', '.join(RULE_NAMES)}, {WRITE_BACK}")
    rules = [rule for rule in RULES if rule.name not in options.off]
    patterns = read_patterns(options.patterns)
    masker = Masker(rules, patterns)
    masks = [mask(name) for name in [*RULE_NAMES, *dict(patterns)]]

    @on("tool.call", fail="closed")
    async def mask_result(api: Api, e: Event, next: Next) -> Result:
        if WRITE_BACK not in options.off and (masked := written_mask(e, masks)):
            return {
                "deny": f"secrets ({WRITE_BACK}): {masked} stands for a secret that you were not shown, and cannot "
                "take its place. Edit only the text around it, read it from its file or variable, or ask the user."
            }
        try:
            return masker.fields(await next(e))
        except CoreError as error:
            clean, is_shortened = CUT_WORD.subn("", masker.text(str(error)))
            if clean == str(error) and not is_shortened:
                raise  # which gives the caller the tool's own exception, with all of its text
            return {"result": clean, "is_error": True}

    @on("prompt.submit", fail="closed")
    async def mask_prompt(api: Api, e: Event, next: Next) -> Result:
        return masker.fields(await next(masker.fields(e)))

    @on("prompt.mention", fail="closed")
    async def mask_mention(api: Api, e: Event, next: Next) -> Result:
        return masker.fields(await next(e))

    @on("prompt.command", fail="closed")
    async def mask_command(api: Api, e: Event, next: Next) -> Result:
        return masker.fields(await next(e))

    @on("prompt.context", fail="closed")
    async def mask_context(api: Api, e: Event, next: Next) -> Result:
        return masker.fields(await next(e))

    @on("session.append", fail="closed")
    async def mask_row(api: Api, e: Event, next: Next) -> Result:
        content = masker.data(e.content)
        return masker.fields(await next(e if content is e.content else {**e, "content": content}))

    @on("turn.step", fail="closed")
    async def mask_stream(api: Api, e: Event, next: StreamNext) -> AsyncIterator[Result]:
        stream = next(e)
        response = Response(masker)
        async for chunk in stream:
            for clean in response.feed(chunk):
                yield clean
        for rest in response.finish():
            yield rest
        if (result := masker.data(stream.result)) is not stream.result:
            yield {"kind": "result", "value": result}
