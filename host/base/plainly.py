"""Makes plain data of values that are not quite plain, so that a result is not lost for its form.

This is the lenient converter, for what cores and agent frameworks hand to the host. What plugins hand over goes through
the strict one, `protocol.data.pack`, which refuses what this would convert.

The two repairs of half a surrogate pair are here too. JavaScript leaves one where it cuts a string, and Python makes
one of each byte in a file's name that is not UTF-8. Neither can be encoded.
"""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from hookfold.protocol.data import MAX_DEPTH, MAX_ITEMS, InvalidData

#: An escaped backslash, a whole pair, or, as group 1, half of one. The first two are matched only to be stepped over.
_JSON_ESCAPES = re.compile(rb"\\(?:\\|u(?i:d[89ab][\da-f]{2})\\u(?i:d[c-f][\da-f]{2})|(u(?i:d[89a-f][\da-f]{2})))")


def mended_text(text: str) -> str:
    """Return the text with two halves that stand together joined, and with U+FFFD for each half that is alone."""
    if type(text) is str and text.isascii():
        return text
    return str.encode(text, "utf-16", "surrogatepass").decode("utf-16", "replace")


def mended_json(json: bytes) -> bytes:
    """Return the JSON with U+FFFD for each escaped half that is alone. A strict parser would refuse all of it."""
    return _JSON_ESCAPES.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], json)


def plainly(value: object, fallback: Callable[[Any], object] | None = None) -> Any:
    """Return the value as plain data. Raise InvalidData if nothing faithful can be made of it.

    `fallback` is given whatever is neither a scalar nor a container, and what it returns is converted in turn. By
    default that is msgspec, which knows dataclasses, enums, dates and the like, and refuses the rest.
    """
    return _Converter(fallback or _by_msgspec).convert(value, 0)


def key_text(key: object) -> str:
    """Return the string that stands for a map's key, which is already plain data."""
    if isinstance(key, str):
        return key
    return msgspec.json.encode(key).decode().strip('"')  # bytes come out as base64, in quotes


class _Converter:
    """One conversion, which counts the items that it has seen."""

    def __init__(self, fallback: Callable[[Any], object]) -> None:
        self._fallback = fallback
        self._items = 0

    def convert(self, value: Any, depth: int) -> Any:
        if value is None or type(value) in (bool, float, bytes):
            return value
        if depth > MAX_DEPTH:
            raise InvalidData(f"it contains itself, or is nested more than {MAX_DEPTH} deep")
        if isinstance(value, str):
            return mended_text(value)
        if isinstance(value, int):
            return _number(int.__int__(value))
        if isinstance(value, Mapping):
            return self._map(value, depth)
        if isinstance(value, list | tuple | set | frozenset):
            self._count(value)
            return [self.convert(item, depth + 1) for item in value]
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value)
        if isinstance(value, float):
            return float.__float__(value)
        return self.convert(self._fallback(value), depth + 1)

    def _map(self, value: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        self._count(value)
        made = {}
        for key, item in value.items():
            text = key_text(self.convert(key, depth + 1))
            if text in made:
                raise InvalidData(f"two keys of a map in it would both be {text[:40]!r}")
            made[text] = self.convert(item, depth + 1)
        return made

    def _count(self, container: Any) -> None:
        self._items += len(container)
        if self._items > MAX_ITEMS:
            raise InvalidData(f"it holds more than {MAX_ITEMS:,} items")


def _number(number: int) -> int | str:
    """Return an integer that fits in 64 bits as it is, and any other as text."""
    try:
        return number if -(1 << 63) <= number < 1 << 64 else str(number)
    except ValueError:  # Python refuses the quadratic work of thousands of decimal digits
        return hex(number)


def _by_msgspec(value: object) -> object:
    try:
        return msgspec.to_builtins(value, builtin_types=(bytes, bytearray, memoryview), enc_hook=_unknown_to_msgspec)
    except InvalidData:
        raise
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InvalidData(f"a {type(value).__name__} in it cannot be made plain data: {error}") from None


def _unknown_to_msgspec(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str | int | float | bytes):  # msgspec takes no subclass of these
        return plainly(value)
    raise InvalidData(f"it holds a {type(value).__name__}; use None, bool, int, float, str, bytes, list or dict")
