"""Masks secrets in tool results, prompts, context and model streams. It is an ordinary plugin, for any tier.

`rules.py`, `vendors.py` and `values.py` say what a secret looks like, and `finder.py` finds it. `masker.py` masks whole
values, and `stream.py` text that comes in chunks.
"""

import difflib
import re
from collections.abc import AsyncIterator
from typing import Any

from hookfold.sandbox.types import Api, CoreError, Event, Next, On, Options, Result, StreamNext

from .endings import ENDINGS
from .masker import Masker
from .rules import RULES
from .stream import Response
from .write_back import WRITING_TOOL, narrowed, written_mask

RULE_NAMES = list(dict.fromkeys([*(rule.name for rule in RULES), *(ending.name for ending in ENDINGS)]))
WRITE_BACK = "write-back"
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


def register(on: On, options: Options) -> None:
    known = [*RULE_NAMES, WRITE_BACK]
    for name in options.off:
        if name not in known:
            nearest = difflib.get_close_matches(str(name)[:100], known, 3, 0)
            raise ValueError(f"the option 'off': there is no rule {name!r}; the nearest are {', '.join(nearest)}")
    patterns = read_patterns(options.patterns)
    masker = Masker(RULES, patterns, options.off)
    names = {*RULE_NAMES, *dict(patterns)}

    # This is a hook of its own, so that the result of a call which the person allows once is still masked.
    @on("tool.call", {"tool": WRITING_TOOL}, fail="closed")
    async def refuse_write_back(api: Api, e: Event, next: Next) -> Result:
        if WRITE_BACK in options.off or written_mask(e, names) is None:
            return await next(e)
        edit = narrowed(e)
        if (masked := written_mask(edit, names)) is None:
            return await next(edit)
        return {
            "deny": f"secrets ({WRITE_BACK}): {masked} stands for a secret that you were not shown, and cannot "
            "take its place. Edit only the lines around it, read it from its file or variable, or ask the user."
        }

    @on("tool.call", fail="closed")
    async def mask_result(api: Api, e: Event, next: Next) -> Result:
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

    async def mask_context(api: Api, e: Event, next: Next) -> Result:
        return masker.fields(await next(e))

    on("prompt.context", mask_context, fail="closed")
    on("prompt.section", mask_context, fail="closed")
    on("prompt.compose", mask_context, fail="closed")
    on("tool.describe", mask_context, fail="closed")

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
