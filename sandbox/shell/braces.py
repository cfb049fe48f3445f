"""Brace expansion: `a{b,c}` and `{1..3}`."""

import re
from collections.abc import Callable

from hookfold.sandbox.shell.marks import GUESS, MANY, SPARE, UNKNOWN
from hookfold.sandbox.shell.tree import MAX_DEPTH, Parameter, Parts, Quoted

#: A word that would give more is one unknown word.
MAX_WORDS = 1024
_MAX_CHARACTERS = 1 << 18

_TOKENS = re.compile(r"[{},]|[^{},]+")
_RANGE = re.compile(
    r"(?:(-?\d{1,15})\.\.(-?\d{1,15})|([a-z])\.\.([a-z])|([A-Z])\.\.([A-Z]))(?:\.\.-?(\d{1,15}))?", re.A
)
_PADDED = re.compile(r"-?0\d")
_NAME_GOES_ON = re.compile(r"\w", re.ASCII)


class _Unsure(Exception):
    """Too many words, or braces that only bash's own quirks explain."""


def expand_braces(parts: Parts, spend: Callable[[int], None]) -> list[Parts] | None:
    """Return the words that this one expands to, or None if it has no braces to expand.

    Only unquoted text takes part, so each other part is replaced by its index between SPARE marks, and put back
    afterwards. If the expansion is unsure, the result is one word that is marked as unknown.
    """
    text = "".join(part if isinstance(part, str) else f"{SPARE}{index}{SPARE}" for index, part in enumerate(parts))
    inside = text[text.find("{") : text.rfind("}") + 1]
    if "," not in inside and ".." not in inside:
        return None
    try:
        return [_restored(word, parts) for word in _words(text, spend)]
    except _Unsure:
        return [
            [*(Quoted(UNKNOWN) if isinstance(part, str) and "{" in part else part for part in parts), UNKNOWN + MANY]
        ]


def _words(text: str, spend: Callable[[int], None]) -> list[str]:
    """Expand the braces in plain text, from left to right, with a stack of those that are open."""
    if "$" in text:
        raise _Unsure
    #: For each brace that is open: the words before it, and its finished alternatives.
    groups: list[tuple[list[str], list[str]]] = []
    words = [""]
    last = ""
    for token in _TOKENS.findall(text):
        if token == "{":
            groups.append((words, []))
            words = [""]
        elif token == "," and groups:
            groups[-1][1].extend(words)
            words = [""]
        elif token == "}" and groups:
            before, alternatives = groups.pop()
            words = _product(before, alternatives + words if alternatives else _range(last))
        else:
            words = _product(words, [token])
        if len(groups) > MAX_DEPTH or (groups and len(groups[-1][1]) > MAX_WORDS):
            raise _Unsure
        spend(len(words) * (1 + len(words[-1]) // 16))
        last = token
    if groups:
        raise _Unsure
    return words


def _product(heads: list[str], tails: list[str]) -> list[str]:
    size = sum(map(len, heads)) * len(tails) + sum(map(len, tails)) * len(heads)
    if len(heads) * len(tails) > MAX_WORDS or size > _MAX_CHARACTERS:
        raise _Unsure
    return [head + tail for head in heads for tail in tails]


def _range(text: str) -> list[str]:
    """Expand the inside of `{1..9}`, `{01..10..2}` or `{a..e}`."""
    if not (found := _RANGE.fullmatch(text)):
        raise _Unsure
    ends = [end for end in found.groups()[:6] if end]
    first, last = map(int if found[1] else ord, ends)
    step = (int(found[7] or 1) or 1) * (1 if first <= last else -1)
    numbers = range(first, last + (1 if step > 0 else -1), step)
    if len(numbers) > MAX_WORDS:
        raise _Unsure
    width = max(map(len, ends)) if any(map(_PADDED.match, ends)) else 0
    return [str(number).zfill(width) if found[1] else chr(number) for number in numbers]


def _restored(word: str, originals: Parts) -> Parts:
    """Turn an expanded word back into parts, with the originals in place of their indexes."""
    parts: Parts = []
    for index, piece in enumerate(word.split(SPARE)):
        if index % 2:
            parts.append(originals[int(piece)])
        elif piece:
            if parts and isinstance(parts[-1], Parameter) and not parts[-1].has_braces and _NAME_GOES_ON.match(piece):
                parts.append(GUESS + MANY)  # $a{b,c} is $ab $ac
            parts.append(piece)
    return parts
