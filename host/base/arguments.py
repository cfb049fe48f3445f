"""Checks on what callers pass to the public functions. Each error names the argument."""

import os
from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Any

_MAX_PATH_BYTES = 4_096


def expect(name: str, value: object, kind: type | UnionType, wanted: str, error: type[Exception] = TypeError) -> None:
    if not isinstance(value, kind):
        raise error(f"{name} must be {wanted}, not {'None' if value is None else type(value).__name__}")


def expect_functions(error: type[Exception] = TypeError, /, **optional: object) -> None:
    for name, value in optional.items():
        if value is not None and not callable(value):
            raise error(f"{name} must be a function, not {type(value).__name__}")


def expect_path(name: str, value: Any, error: type[Exception]) -> None:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    expect(name, text, str, "a path", error)
    try:
        is_path = 0 < len(os.fsencode(text)) < _MAX_PATH_BYTES and "\0" not in text
    except UnicodeError:
        is_path = False
    if not is_path:
        raise error(f"{name}: {text[:200]!r} is not a path")


def expect_list(name: str, value: Any, wanted: str, error: type[Exception]) -> list[Any]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise error(f"{name} must be a list of {wanted}, not {'None' if value is None else type(value).__name__}")
    return list(value)


def expect_map(name: str, value: Any, wanted: str, error: type[Exception] = TypeError) -> Mapping[str, Any]:
    """Anything empty stands for an empty one."""
    table: Mapping[str, Any] = value or {}
    expect(name, table, Mapping, f"a dict of {wanted}", error)
    for key in table:
        expect(f"each key of {name}", key, str, "a string", error)
    return table
