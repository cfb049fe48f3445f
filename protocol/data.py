"""Plain data: the only values that cross the pipe, or pass from one plugin to another.

Plain means None, bool, int (64 bits), float, str, bytes, list and str-keyed map. A tuple counts as a list.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import msgspec

from hookfold.protocol.frozen import FrozenList, FrozenMap

MAX_DEPTH = 100
MAX_ITEMS = 4_000_000

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_MAPS = frozenset({dict, FrozenMap})
_LISTS = frozenset({list, tuple, FrozenList})
_PLAIN = _SCALARS | _MAPS | _LISTS
_STR = frozenset({str})

encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder().decode


class InvalidData(ValueError):
    """A value is not plain data, is too large, or does not have the shape that its event declares."""


def pack(value: object, max_bytes: int) -> tuple[Any, bytes]:
    """Return the value as plain data, and its encoding. Subclasses of the plain types are converted.

    Raise InvalidData, naming the place, if it cannot be made plain or takes more than `max_bytes`.
    """
    if not _is_plain(value):
        value = _Rebuilder().rebuild(value, "")
    try:
        blob = encode(value)
    except (OverflowError, UnicodeError):
        blob = encode(_Rebuilder().rebuild(value, ""))  # raises, naming the place
    if len(blob) > max_bytes:
        raise InvalidData(f"it takes {len(blob):,} bytes, over the limit value_mb of {max_bytes >> 20} MB")
    return value, blob


def unpack_untrusted(blob: bytes) -> Any:
    """Decode what a worker encoded, which may be anything."""
    try:
        value = decode(blob)
    except (ValueError, TypeError, OverflowError, RecursionError, MemoryError) as error:
        raise InvalidData(f"it cannot be decoded: {error}") from None
    if not _is_plain(value):
        raise InvalidData("it is not plain data")
    return value


def same(left: Any, right: Any) -> bool:
    """Return whether two plain values are strictly equal at every depth: True is not 1, and NaN equals NaN."""
    if left is right:
        return True
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(item, right[key]) for key, item in left.items())
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(same, left, right))
    if left != left:
        return bool(right != right)  # NaN
    if isinstance(left, bool) or isinstance(right, bool):
        return False  # two equal bools are the same object
    return bool(left == right)


def _is_plain(value: Any) -> bool:
    """Return whether the value has only exact plain types, within the limits on depth and items.

    This checks a whole level of nesting at a time, so that the loops run in C.
    """
    if type(value) is dict and _SCALARS.issuperset(map(type, value.values())):
        return _STR.issuperset(map(type, value))
    level = [value]
    count = 0
    for _ in range(MAX_DEPTH + 1):
        kinds = set(map(type, level))
        if kinds <= _SCALARS:
            return True
        if not kinds <= _PLAIN:
            return False
        if kinds <= _MAPS:
            maps = level
        elif kinds & _MAPS:
            maps = [item for item in level if type(item) in _MAPS]
        else:
            maps = []
        lists = [item for item in level if type(item) in _LISTS] if kinds & _LISTS else []
        count += sum(map(len, maps)) + sum(map(len, lists))
        if count > MAX_ITEMS or not _STR.issuperset(map(type, chain.from_iterable(maps))):
            return False
        level = [*chain.from_iterable(map(dict.values, maps)), *chain.from_iterable(lists)]
    return False


class _Rebuilder:
    """The slow path of `pack`, made anew for each value that is not plain as it stands.

    It copies the value, converting what can be converted, and otherwise raises an error that says what is wrong and
    where.
    """

    def __init__(self) -> None:
        self.ancestors: set[int] = set()
        self.count = 0
        # A container that appears many times is walked once. Holding the original keeps its id unique.
        self.seen: dict[tuple[int, int], tuple[object, object, int]] = {}

    def rebuild(self, value: Any, path: str) -> Any:
        """Return a plain copy of the value, which is at `path` in the whole."""
        if value is None or type(value) is bool:
            return value
        if isinstance(value, str):
            text = str.__str__(value)
            try:
                text.encode()
            except UnicodeError:
                raise _invalid(path, "is not valid Unicode (it holds a lone surrogate)") from None
            return text
        if isinstance(value, int):
            number = int.__int__(value)
            if not -(1 << 63) <= number < 1 << 64:
                raise _invalid(path, "is an integer beyond 64 bits; pass it as a string")
            return number
        if isinstance(value, float):
            return float.__float__(value)
        if isinstance(value, bytes | bytearray):
            return bytes(memoryview(value))
        if isinstance(value, Mapping | list | tuple):
            return self._container(value, path)
        raise _invalid(path, f"is a {type(value).__name__}; use None, bool, int, float, str, bytes, list or dict")

    def _container(self, value: Any, path: str) -> Any:
        """Return a plain copy of a map or list, refusing cycles and counting depth and items."""
        if id(value) in self.ancestors:
            raise _invalid(path, "contains itself (a cycle)")
        if len(self.ancestors) >= MAX_DEPTH:
            raise _invalid(path, f"is nested more than {MAX_DEPTH} deep")
        place = id(value), len(self.ancestors)
        if place in self.seen:
            _, earlier, size = self.seen[place]
            self._count(size)
            return earlier
        before = self.count
        self._count(len(value))
        self.ancestors.add(id(value))
        copy: Any
        if isinstance(value, Mapping):
            copy = {}
            for key, item in value.items():
                if not isinstance(key, str):
                    raise _invalid(path, f"has a key of type {type(key).__name__}; keys must be strings")
                key = self.rebuild(key, f"{path} (a key)")
                copy[key] = self.rebuild(item, f"{path}.{key[:40]}")
        else:
            copy = [self.rebuild(item, f"{path}[{index}]") for index, item in enumerate(value)]
        self.ancestors.remove(id(value))
        self.seen[place] = value, copy, self.count - before
        return copy

    def _count(self, items: int) -> None:
        self.count += items
        if self.count > MAX_ITEMS:
            raise InvalidData(f"it holds more than {MAX_ITEMS:,} items")


def _invalid(path: str, problem: str) -> InvalidData:
    place = path.lstrip(". ")
    if len(place) > 80:
        place = place[:80] + "..."
    return InvalidData(f"`{place}` {problem}" if place else f"it {problem}")
