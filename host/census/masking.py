"""Masks secrets in what the host itself stores, by the built-in rules of `secrets`. No user's pattern runs here."""

import functools
from collections.abc import Callable


@functools.cache
def _masker() -> Callable[[str], str]:
    from hookfold.host.shipped.secrets.masker import Masker  # It takes a while to build, and most hosts never need it.
    from hookfold.host.shipped.secrets.rules import RULES

    return Masker(RULES, []).text


def masked(text: str, limit: int) -> str:
    """Return the start of a text with its secrets masked. It is cut afterwards, so that no half of a secret is left."""
    clean = _masker()(text[: limit + 8_000])
    return clean if len(clean) <= limit else clean[: limit - 1] + "\u2026"
