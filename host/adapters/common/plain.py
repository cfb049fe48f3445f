"""A framework's values, as data that can cross the pipe to a worker."""

from collections.abc import Callable, Mapping
from typing import Any

from hookfold.host.base.plainly import plainly


def plain(value: Any, other: Callable[[Any], Any] = lambda value: plain(str(value))) -> Any:
    """`other` converts what is neither a scalar nor a container."""
    if value is None or type(value) in (bool, int, float, str, bytes):
        return plainly(value)
    if isinstance(value, Mapping):
        return {str(plain(key, other)): plain(item, other) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, other) for item in value]
    return other(value)
