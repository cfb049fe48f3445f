"""A framework's values, as data that can cross the pipe to a worker."""

from collections.abc import Callable, Mapping
from typing import Any


def plain(value: Any, other: Callable[[Any], Any] = lambda value: plain(str(value))) -> Any:
    """`other` converts what is neither a scalar nor a container."""
    if value is None or type(value) in (bool, float, bytes):
        return value
    if type(value) is str:
        return value.encode(errors="replace").decode()  # lone surrogates cannot cross the pipe
    if type(value) is int:
        return value if -(1 << 63) <= value < 1 << 64 else str(value)
    if isinstance(value, Mapping):
        return {str(plain(key, other)): plain(item, other) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, other) for item in value]
    return other(value)
