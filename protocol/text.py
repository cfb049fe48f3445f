"""Wording shared by both sides, and making other people's text safe to show."""

from collections.abc import Iterable

MAX_MESSAGE = 2_000


def printable(text: str) -> str:
    """Return the text as one line with no control characters: each is written as its Python escape."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def clip(text: str, limit: int = MAX_MESSAGE) -> str:
    """Return the text as valid Unicode. If it is over `limit` characters, cut it and say how long it was."""
    short = text[:limit].encode(errors="backslashreplace").decode()
    return short if len(text) <= limit else f"{short}... ({len(text):,} characters)"


def suggest(name: str, known: Iterable[str]) -> str:
    """Return the ending for a message about an unknown name: the nearest known one, a short list of all, or ""."""
    import difflib

    choices = sorted(known)
    if nearest := difflib.get_close_matches(name[:100], choices, n=1, cutoff=0.5):
        return f"; did you mean {nearest[0]!r}?"
    return f"; use one of: {', '.join(choices)}" if 0 < len(choices) <= 20 else ""
