"""Makes plain data of what a core gave, so that a result is not lost for its form."""

import os
from collections.abc import Mapping
from typing import Any

import msgspec

from hookfold.protocol.data import MAX_DEPTH, MAX_ITEMS, InvalidData


def plainly(value: object) -> Any:
    """Raises InvalidData if nothing faithful can be made of it."""
    return _Converter().convert(value, 0)


class _Converter:
    def __init__(self) -> None:
        self._items = 0

    def convert(self, value: Any, depth: int) -> Any:
        if value is None or type(value) in (bool, float, bytes):
            return value
        if depth > MAX_DEPTH:
            raise InvalidData(f"it contains itself, or is nested more than {MAX_DEPTH} deep")
        if isinstance(value, str):  # two halves that stand together are joined, and one alone becomes U+FFFD
            return str.encode(value, "utf-16", "surrogatepass").decode("utf-16", "replace")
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
        try:
            built = msgspec.to_builtins(value, builtin_types=(bytes, bytearray, memoryview), enc_hook=_unknown)
        except InvalidData:
            raise
        except (TypeError, ValueError, AttributeError, RecursionError) as error:
            raise InvalidData(f"a {type(value).__name__} in it cannot be made plain data: {error}") from None
        return self.convert(built, depth + 1)

    def _map(self, value: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        self._count(value)
        made = {}
        for key, item in value.items():
            if not isinstance(text := self.convert(key, depth + 1), str):
                text = msgspec.json.encode(text).decode().strip('"')  # bytes come out as base64, in quotes
            if text in made:
                raise InvalidData(f"two keys of a map in it would both be {text[:40]!r}")
            made[text] = self.convert(item, depth + 1)
        return made

    def _count(self, container: Any) -> None:
        self._items += len(container)
        if self._items > MAX_ITEMS:
            raise InvalidData(f"it holds more than {MAX_ITEMS:,} items")


def _number(number: int) -> int | str:
    try:
        return number if -(1 << 63) <= number < 1 << 64 else str(number)
    except ValueError:  # Python refuses the quadratic work of thousands of decimal digits
        return hex(number)


def _unknown(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str | int | float | bytes):  # msgspec takes no subclass of these
        return _Converter().convert(value, 0)
    raise InvalidData(f"it holds a {type(value).__name__}; use None, bool, int, float, str, bytes, list or dict")
