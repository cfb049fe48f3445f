"""Masks secrets in tool results, prompts and model streams. It is an ordinary plugin, for any tier."""

import json
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

from hookfold.sandbox.types import Api, CoreError, Event, Next, On, Options, Result, StreamNext

from .masker import Masker, mask
from .rules import RULES
from .stream import Part

RULE_NAMES = list(dict.fromkeys(rule.name for rule in RULES))
WRITE_BACK = "write-back"
WRITING_TOOL = re.compile(r"(?i)(?<!todo)write|edit|patch")
#: How the host ends an error's text that it has shortened for hooks.
SHORTENED = re.compile(r"\.\.\. \([\d,]+ characters\)\Z")
TEXT_FIELDS = {"text": "text", "thinking": "text", "input": "json"}


def read_patterns(given: Any) -> list[tuple[str, re.Pattern[str]]]:
    if not isinstance(given, list | dict):
        raise ValueError("the option 'patterns' must be a list of regexes, or a table of name = regex")
    patterns = []
    for name, regex in given.items() if isinstance(given, dict) else [("pattern", regex) for regex in given]:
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
    """A file that was read with masks and is written back with them has lost its secrets."""
    if not WRITING_TOOL.search(e.tool):
        return None
    written = json.dumps({**e, "old_string": None}, ensure_ascii=False, default=repr)
    return next((masked for masked in masks if masked in written), None)


def ends(chunk: Event, kind: str, index: int | None) -> bool:
    """Parts with an index may interleave. One without lasts until another begins."""
    if chunk.kind == "stop":
        return True
    if kind == "input":
        return bool(chunk.kind == "tool" and chunk.get("index") == index)
    return index is None and chunk.kind not in (kind, "engine")


def register(on: On, options: Options) -> None:
    for name in options.off:
        if name not in [*RULE_NAMES, WRITE_BACK]:
            raise ValueError(f"the option 'off': there is no rule {name!r}; use {', '.join(RULE_NAMES)}, {WRITE_BACK}")
    rules, patterns = [rule for rule in RULES if rule.name not in options.off], read_patterns(options.patterns)
    masker = Masker(rules, patterns)
    masks = [mask(name) for name in [*RULE_NAMES, *dict(patterns)]]

    @on("tool.call", fail="closed")
    async def mask_result(api: Api, e: Event, next: Next) -> Result:
        if WRITE_BACK not in options.off and (masked := written_mask(e, masks)):
            return {
                "deny": f"secrets ({WRITE_BACK}): {masked} stands for a secret that you were not shown, and writing it "
                "would replace the real one. Edit only the text around it, or ask the user to make this change."
            }
        try:
            return masker.fields(await next(e))
        except CoreError as error:
            clean = masker.text(str(error))
            if clean == str(error) and not SHORTENED.search(clean):
                raise
            return {"result": clean, "is_error": True}

    @on("prompt.submit", fail="closed")
    async def mask_prompt(api: Api, e: Event, next: Next) -> Result:
        return masker.fields(await next(masker.fields(e)))

    @on("prompt.mention", fail="closed")
    async def mask_mention(api: Api, e: Event, next: Next) -> Result:
        return masker.fields(await next(e))

    @on("turn.step", fail="closed")
    async def mask_stream(api: Api, e: Event, next: StreamNext) -> AsyncIterator[Result]:
        parts: dict[tuple[str, int | None], Part] = {}

        def finish(keys: list[tuple[str, int | None]]) -> Iterator[Result]:
            for kind, index in keys:
                if rest := parts.pop((kind, index)).feed("", is_last=True):
                    yield {"kind": kind, TEXT_FIELDS[kind]: rest} | ({} if index is None else {"index": index})

        stream = next(e)
        async for chunk in stream:
            key, field = (chunk.kind, chunk.get("index")), TEXT_FIELDS.get(chunk.kind)
            if field is None or key not in parts:
                for rest in finish([open_key for open_key in parts if ends(chunk, *open_key)]):
                    yield rest
                if field is None:
                    yield masker.fields(chunk)
                    continue
                parts[key] = Part(masker, is_json=field == "json")
            clean = parts[key].feed(chunk[field])
            if clean == chunk[field]:
                yield chunk
            elif clean:
                yield chunk | {field: clean}
        for rest in finish(list(parts)):
            yield rest
        if (result := masker.data(stream.result)) is not stream.result:
            yield {"kind": "result", "value": result}
