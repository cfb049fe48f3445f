"""Matchers: partial events, held as data so that the host can test them without running a plugin's regex."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from hookfold.protocol.data import InvalidData, pack, same

MAX_DEPTH = 8


class Equal(msgspec.Struct, frozen=True, array_like=True, tag=0):
    """Matches a value that is strictly equal to this one."""

    value: Any


class Search(msgspec.Struct, frozen=True, array_like=True, tag=1):
    """Matches text, bytes or a number in which this regex is found. Only a worker ever runs it."""

    pattern: str
    flags: int


class AnyOf(msgspec.Struct, frozen=True, array_like=True, tag=2):
    """Matches what any of its options matches."""

    options: "list[Equal | Search | Fields]"


class Fields(msgspec.Struct, frozen=True, array_like=True, tag=3):
    """Matches a map that has each of these fields, with a value that matches. Other fields are ignored."""

    fields: "dict[str, Equal | Search | AnyOf | Fields]"


Matcher = Equal | Search | AnyOf | Fields
Searcher = Callable[[Search, str], bool]


def build(partial: object, depth: int = 1) -> Matcher:
    """Return the matcher for what a plugin passed to `on`: a dict, a collection of options, a regex or a value."""
    if isinstance(partial, re.Pattern):
        if not isinstance(partial.pattern, str):
            raise InvalidData("a matcher's regex must be text, not bytes")
        return Search(pack(partial.pattern, 1 << 20)[0], partial.flags)
    if isinstance(partial, dict):
        if depth > MAX_DEPTH:
            raise InvalidData(f"a matcher is nested more than {MAX_DEPTH} deep")
        names = pack(dict.fromkeys(partial), 1 << 20)[0]
        return Fields({name: build(item, depth + 1) for name, item in zip(names, partial.values(), strict=True)})
    if isinstance(partial, list | tuple | set | frozenset):
        options: list[Equal | Search | Fields] = []
        # A set's order differs from one worker to the next, and the host compares registrations.
        items = partial if isinstance(partial, list | tuple) else sorted(partial, key=repr)
        for item in items:
            option = build(item, depth)
            options += option.options if isinstance(option, AnyOf) else [option]
        return AnyOf(options)
    return Equal(pack(partial, 1 << 20)[0])


def matches(matcher: Matcher, value: Any, search: Searcher | None = None) -> bool:
    """Return whether the value matches. A list matches if any of its items does.

    Without `search`, a regex matches anything, so the answer is whether the value could match.
    """
    if isinstance(matcher, AnyOf):
        return any(matches(option, value, search) for option in matcher.options)
    if isinstance(value, list | tuple) and not (search is None and isinstance(matcher, Search)):
        return any(matches(matcher, item, search) for item in value)
    if isinstance(matcher, Fields):
        if not isinstance(value, dict):
            return False
        for name, field in matcher.fields.items():
            if name not in value or not matches(field, value[name], search):
                return False
        return True
    if isinstance(matcher, Equal):
        return same(matcher.value, value)
    if search is None:
        return True
    if isinstance(value, bytes):
        return search(matcher, value.decode(errors="replace"))
    return (isinstance(value, str) or type(value) in (int, float)) and search(matcher, str(value))


def parts(matcher: Matcher, depth: int = 1) -> list[Equal | Search]:
    """Return the matcher's leaves. Raise InvalidData if it is deeper than `build` allows."""
    if isinstance(matcher, AnyOf):
        return [part for option in matcher.options for part in parts(option, depth)]
    if isinstance(matcher, Fields):
        if depth > MAX_DEPTH:
            raise InvalidData(f"a matcher is nested more than {MAX_DEPTH} deep")
        return [part for field in matcher.fields.values() for part in parts(field, depth + 1)]
    return [matcher]
