"""Checks on what callers pass to the public functions. Each error names the argument."""

import os
from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Any

_MAX_PATH_BYTES = 4_096


def expect(name: str, value: object, kind: type | UnionType, wanted: str, error: type[Exception] = TypeError) -> None:
    """Raise `error` unless the value is of this kind. `wanted` says the kind in words, such as "a string"."""
    if not isinstance(value, kind):
        raise error(f"{name} must be {wanted}, not {'None' if value is None else type(value).__name__}")


def expect_functions(error: type[Exception] = TypeError, /, **optional: object) -> None:
    """Raise `error` unless each keyword's value is None or can be called."""
    for name, value in optional.items():
        if value is not None and not callable(value):
            raise error(f"{name} must be a function, not {type(value).__name__}")


def expect_path(name: str, value: Any, error: type[Exception]) -> None:
    """Raise `error` unless the value is a path that the system could take. It need not exist."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    expect(name, text, str, "a path", error)
    try:
        is_path = 0 < len(os.fsencode(text)) < _MAX_PATH_BYTES and "\0" not in text
    except UnicodeError:
        is_path = False
    if not is_path:
        raise error(f"{name}: {text[:200]!r} is not a path")


def expect_list(name: str, value: Any, wanted: str, error: type[Exception]) -> list[Any]:
    """Return the items of an iterable. A string is refused, since its caller surely meant a list that holds it."""
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise error(f"{name} must be a list of {wanted}, not {'None' if value is None else type(value).__name__}")
    return list(value)


def expect_map(name: str, value: Any, wanted: str, error: type[Exception] = TypeError) -> Mapping[str, Any]:
    """Return the value if it is a mapping with string keys. None, or anything else that is false, gives `{}`."""
    table: Mapping[str, Any] = value or {}
    expect(name, table, Mapping, f"a dict of {wanted}", error)
    for key in table:
        expect(f"each key of {name}", key, str, "a string", error)
    return table
