"""The `copy` module that plugins get. The real one works through `__reduce_ex__`, which takes any object apart.

This copies only containers and instances of the plugin's classes. The copy of a frozen map or list is a mutable one.
"""

import datetime
import functools
import ipaddress
import pathlib
import re
import time
import types
import uuid
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any

from hookfold.protocol.frozen import FrozenList, FrozenMap
from hookfold.sandbox.guards.attributes import NAMED_TUPLES, is_own
from hookfold.sandbox.library.enums import Enum

_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
#: Each of these is its own copy.
_UNCHANGING = (
    *(type, Enum, range, slice, re.Pattern, re.Match, pathlib.PurePath, time.struct_time, types.EllipsisType),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.timezone),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network, uuid.UUID),
    *(types.FunctionType, types.BuiltinFunctionType, types.MethodType, functools.partial),
)
_THAWED: dict[type, type] = {FrozenMap: dict, FrozenList: list}
_BASES = (OrderedDict, defaultdict, dict, list, set, deque, tuple, frozenset, str, bytes, int, float, object)
_CONTAINERS = frozenset({*_BASES, Counter, *NAMED_TUPLES})

#: By the id of each original, its copy, and the original too, so that the id stays its own.
_Copies = dict[int, tuple[Any, Any]]


def copy(x: Any) -> Any:
    return _copied(x, lambda part: part, {})


def deepcopy(x: Any) -> Any:
    copies: _Copies = {}

    def deeply(value: Any) -> Any:
        if type(value) in _SCALARS:
            return value
        return copies[id(value)][0] if id(value) in copies else _copied(value, deeply, copies)

    return deeply(x)


def _copied(original: Any, part: Callable[[Any], Any], copies: _Copies) -> Any:
    """Return a copy of one object, with `part` applied to each thing in it: the identity, or else a deep copy.

    It uses the builtin base's own methods, not those of the plugin's subclass.
    """
    kind: Any = _THAWED.get(type(original), type(original))
    if kind in _SCALARS or issubclass(kind, _UNCHANGING):
        return original
    if kind is bytearray or kind is ChainMap:
        made = bytearray(original) if kind is bytearray else ChainMap(copy(original.maps[0]), *original.maps[1:])
        copies[id(original)] = made, original
        if kind is ChainMap:
            made.maps[:] = map(part, made.maps)  # type: ignore[union-attr]
        return made
    if not (kind in _CONTAINERS or is_own(kind)) or issubclass(kind, BaseException):
        raise TypeError(f"a {kind.__name__} cannot be copied; only data and the plugin's own objects can")
    base: Any = next(base for base in _BASES if issubclass(kind, base))
    if base is tuple or base is frozenset:
        made = base.__new__(kind, [*map(part, base.__iter__(original))])
        if id(original) in copies:  # it contains itself, by way of something mutable
            return copies[id(original)][0]
    else:
        made = base.__new__(kind, *(base.__getnewargs__(original) if base in _SCALARS else ()))
    copies[id(original)] = made, original
    _fill(made, original, base, part)
    if is_own(kind):
        _copy_attributes(made, original, part)
    return made


def _fill(made: Any, original: Any, base: Any, part: Callable[[Any], Any]) -> None:
    """Put the original's items into a new, empty container."""
    if base is defaultdict:
        defaultdict.__init__(made, original.default_factory)
    if issubclass(base, dict):
        for key, item in base.items(original):
            base.__setitem__(made, part(key), part(item))
    elif base is deque:
        deque.__init__(made, map(part, deque.__iter__(original)), original.maxlen)
    elif base is list or base is set:
        base.__init__(made, map(part, base.__iter__(original)))


def _copy_attributes(made: Any, original: Any, part: Callable[[Any], Any]) -> None:
    """Copy an instance's dict and slots directly, since a frozen dataclass's `__setattr__` would refuse."""
    if type(original).__dictoffset__:
        vars(made).update({name: part(value) for name, value in vars(original).items()})
    for cls in filter(is_own, type(original).__mro__):
        for slot in vars(cls).values():
            if type(slot) is types.MemberDescriptorType and slot.__objclass__ is cls:
                try:
                    value = slot.__get__(original)
                except AttributeError:
                    continue
                slot.__set__(made, part(value))
