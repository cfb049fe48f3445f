"""The `enum.Flag` and `enum.IntFlag` that plugins get. See `enums.py` for why they are rebuilt."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from hookfold.sandbox.library.enums import Enum, new_member


def _joining(operation: Callable[[int, int], int]) -> Callable[[Any, Any], Any]:
    """Return the method for a bitwise operator on two flags of one class, or on an IntFlag and an int."""

    def join(flag: Any, other: Any) -> Any:
        kind = type(flag)
        if type(other) is kind:
            return kind(operation(flag._value_, other._value_))
        if issubclass(kind, int) and isinstance(other, int):
            return kind(operation(flag._value_, int(other)))
        return NotImplemented

    return join


def _union(members: Any) -> int:
    return functools.reduce(operator.or_, (member._value_ for member in members), 0)


class Flag(Enum):
    """An enum whose members are bits that can be combined. Iterating yields only the members with a single bit."""

    @staticmethod
    def _next_value_(name: str, earlier: list[Any]) -> Any:
        return 1 << max(earlier, default=0).bit_length()

    @staticmethod
    def _admit_(value: Any) -> bool:
        if not isinstance(value, int) or value < 0:
            raise TypeError(f"a flag must be an int of 0 or more, not {value!r}")
        return value.bit_count() == 1

    @classmethod
    def _missing_(cls: Any, value: Any) -> Any:
        """Return the combination with this value. Each is made once, so that `is` holds for it.

        An IntFlag keeps the bits that have no name, and a Flag refuses them.
        """
        if not isinstance(value, int):
            return super()._missing_(value)
        known = _union(cls.__members__.values())
        if value < 0:
            return cls(value + (1 << max(known.bit_length(), (~value).bit_length())))
        if value & ~known and not issubclass(cls, int):
            return super()._missing_(value)
        parts = [member for member in cls._listed_ if member._value_ & value]
        names = [member._name_ for member in parts]
        if parts and (unnamed := value & ~_union(parts)):
            names.append(str(unnamed))
        return cls._by_value_.setdefault(value, new_member(cls, "|".join(names) or None, value))

    def __iter__(self) -> Iterator[Any]:
        return (member for member in type(self)._listed_ if member._value_ & self._value_)

    def __len__(self) -> int:
        return int.bit_count(self._value_)

    def __bool__(self) -> bool:
        return bool(self._value_)

    def __contains__(self, other: Any) -> bool:
        if type(other) is not type(self):
            raise TypeError(f"only a {type(self).__name__} can be in one, not a {type(other).__name__}")
        return bool(other._value_ & self._value_ == other._value_)

    def __invert__(self) -> Any:
        kind: Any = type(self)
        return kind(~self._value_ if issubclass(kind, int) else _union(kind._listed_) & ~self._value_)

    __or__ = __ror__ = _joining(operator.or_)
    __and__ = __rand__ = _joining(operator.and_)
    __xor__ = __rxor__ = _joining(operator.xor)


class IntFlag(Flag, int):
    __str__, __format__ = int.__repr__, int.__format__
