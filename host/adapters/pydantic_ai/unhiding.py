"""Shows a guard what a dump of the arguments would not: lazy items, and fields that are left out or masked."""

import dataclasses
import json
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum
from pathlib import PurePath
from typing import Any

from pydantic import AnyUrl, BaseModel, RootModel, Secret, SecretStr
from pydantic_ai.messages import is_multi_modal_content

from hookfold.host.adapters.pydantic_ai.values import Files, as_plain
from hookfold.host.base.plainly import key_text

_MISSING: Any = object()
#: Other iterators, such as an open file, are objects of the application's and hold nothing that the model sent.
_LAZY_MODULES = ("builtins", "pydantic_core._pydantic_core")


class _ReadItems(list[Any]):
    """The items of an iterator, which stand in for it so that both the hooks and the tool can read them."""

    position = 0

    def __iter__(self) -> Iterator[Any]:
        return iter(self[self.position :])

    def __next__(self) -> Any:
        if self.position >= len(self):
            raise StopIteration
        self.position += 1
        return self[self.position - 1]


def _fields(value: Any) -> dict[str, str] | None:
    """Return the attributes of a model or dataclass, each with the name under which the model sends it.

    For any other value, return None.
    """
    if isinstance(value, BaseModel):
        infos: dict[str, Any] = type(value).model_fields
    elif dataclasses.is_dataclass(value) and not isinstance(value, type) and not is_multi_modal_content(value):
        infos = getattr(value, "__pydantic_fields__", None) or {f.name: f.default for f in dataclasses.fields(value)}
    else:
        return None
    aliases = {name: getattr(info, "validation_alias", None) for name, info in infos.items() if hasattr(value, name)}
    return {name: alias if isinstance(alias, str) else name for name, alias in aliases.items()}


def read_ahead(value: Any) -> Any:
    """Return the value with its lazy items read, or rewound. It is changed in place where it can be."""
    if isinstance(value, _ReadItems):
        value.position = 0
    elif isinstance(value, Iterator) and type(value).__module__ in _LAZY_MODULES:
        value = _ReadItems(value)
    if isinstance(value, dict | list | deque):
        entries = list(value.items() if isinstance(value, dict) else enumerate(value))
        for key, item in entries:
            read = read_ahead(item)
            if read is not item:
                value[key] = read
    elif isinstance(value, tuple):
        items = [read_ahead(item) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return getattr(value, "_make", tuple)(items)
    else:
        for name in _fields(value) or ():
            item = getattr(value, name)
            read = read_ahead(item)
            if read is not item:
                object.__setattr__(value, name, read)
    return value


def unhidden(value: Any, dumped: Any, files: Files) -> Any:
    """Return the value as plain data, with all that `dumped`, its own dump, leaves out or masks.

    The dump is trusted only for types whose content cannot be read otherwise.
    """
    if isinstance(value, RootModel):
        return unhidden(value.root, dumped, files)
    if isinstance(value, Secret | SecretStr):
        return unhidden(value.get_secret_value(), _MISSING, files)
    if (fields := _fields(value)) is not None:
        extras = getattr(value, "__pydantic_extra__", None) or {}
        value = extras | {alias: getattr(value, name) for name, alias in fields.items()}
    shown: Any
    if isinstance(value, Mapping):
        known = dumped if isinstance(dumped, dict) else {}
        pairs = ((key_text(as_plain(key, files)), item) for key, item in value.items())
        shown = {key: unhidden(item, known.get(key, _MISSING), files) for key, item in pairs}
    elif isinstance(value, list | tuple | set | frozenset | deque):
        items = value[:] if isinstance(value, _ReadItems) else value
        dumps = dumped if isinstance(dumped, list) and len(dumped) == len(items) else [_MISSING] * len(items)
        shown = [unhidden(item, dump, files) for item, dump in zip(items, dumps, strict=True)]
    elif dumped is _MISSING or isinstance(value, str | int | float | PurePath | Enum | AnyUrl):
        return as_plain(value, files)
    else:
        return dumped
    return dumped if _is_json_of(dumped, shown) else shown


def _is_json_of(dumped: object, shown: object) -> bool:
    """Return whether the dump is the value's JSON text. A `Json[...]` field is valid only as text, so it stays so."""
    try:
        return isinstance(dumped, str) and json.loads(dumped) == shown
    except ValueError:
        return False
