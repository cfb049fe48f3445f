"""The run-time half of the language policy: which attributes a plugin may read or write.

In Python, attributes lead from almost any object to the interpreter's internals. So the policy compiles every attribute
access into a call to `read`, `read_private` or `writable`, and `getattr` and its like come here too.

Reading is allowed by the object's exact type, so an object that leaks from the runtime or a library is opaque:

- Plain data and the harmless library types in `_READABLE` show all their public attributes.
- The types in `_PARTLY_READABLE`, and runtime objects that derive from `Exposed`, show only those listed.
- The plugin's own classes and their instances show private attributes too.
- A class shows less than its instances do, because an unbound method could be applied to any object.

Writing is allowed only to what the plugin defined: its modules, its classes and their instances. Everything else may be
shared with another plugin in the same worker.
"""

import collections
import contextlib
import csv
import datetime
import difflib
import functools
import hashlib
import hmac
import io
import ipaddress
import pathlib
import re
import time
import types
import urllib.parse
import uuid
from typing import Any, ClassVar

from hookfold.protocol.frozen import FrozenList, FrozenMap
from hookfold.sandbox.analysis.names import PLUGIN_FILE, PLUGIN_MODULE, SPECIAL_METHODS, attribute_refusal, is_dunder
from hookfold.sandbox.analysis.offered import MEMBER_ALTERNATIVES


class Exposed:
    """A runtime object of which plugins may read the attributes named in `exposed`, and no others."""

    __slots__ = ()
    exposed: ClassVar[frozenset[str]] = frozenset()

    def other_attribute(self, name: str) -> Any:
        """Answer a read of a name that is not in `exposed`. By default, raise an error that lists those that are."""
        raise AttributeError(
            f"{type(self).__name__} has no attribute {name!r}; it has {', '.join(sorted(self.exposed))}"
        )


class Facade:
    """A read-only stand-in for a library module.

    It has no `__name__`: with one, `from json import decoder` would fall back to the real `sys.modules`.
    """

    def __init__(self, name: str, members: dict[str, Any]) -> None:
        vars(self).update(members, __facade__=name)

    def __getattr__(self, name: str) -> Any:
        member = f"{self.__facade__}.{name}"
        remedy = MEMBER_ALTERNATIVES.get(member)
        raise AttributeError(f"{member} is not offered to plugins{f'; {remedy}' if remedy else ''}")

    def __setattr__(self, name: str, value: object) -> None:
        raise TypeError(f"{self.__facade__} is read-only")


class PluginModule:
    """One of a plugin's own files. Its `__dict__` is that file's globals."""


#: Classes that a plugin may derive from, besides exceptions and its own.
BASES: frozenset[type] = frozenset(
    {object, dict, list, set, frozenset, tuple, str, bytes, int, float}
    | {collections.Counter, collections.OrderedDict, collections.defaultdict, collections.deque}
)
NAMED_TUPLES: frozenset[type] = frozenset(
    {difflib.Match, urllib.parse.ParseResult, urllib.parse.SplitResult, urllib.parse.DefragResult}
)
#: Classes that a plugin may hold, and whose public attributes it may read.
_KNOWN: frozenset[type] = (
    BASES
    | NAMED_TUPLES
    | {type(None), bool, complex, bytearray, range, slice, re.Pattern, re.Match, collections.ChainMap}
    | {datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone}
    | {difflib.SequenceMatcher, functools.partial}
)
_PATHS = (pathlib.PurePosixPath, pathlib.PureWindowsPath)
_ADDRESSES = (
    *(ipaddress.IPv4Address, ipaddress.IPv4Interface, ipaddress.IPv4Network),
    *(ipaddress.IPv6Address, ipaddress.IPv6Interface, ipaddress.IPv6Network),
)
#: The classes that `type(x)` returns as they are. Nothing can be read from those that are not also `_KNOWN`.
_HOLDABLE: frozenset[type] = _KNOWN | {*_PATHS, *_ADDRESSES, io.StringIO, time.struct_time, uuid.UUID}
#: The types whose instances show every public attribute.
_READABLE: set[type] = {
    *_KNOWN,
    *_ADDRESSES,
    io.StringIO,
    FrozenList,
    Facade,
    PluginModule,
    time.struct_time,
    types.MappingProxyType,
    type(datetime.date.min.isocalendar()),
    type(functools.cache(len).cache_info()),
    *(type(make()) for make in (hashlib.sha256, hashlib.sha3_256, hashlib.blake2b, hashlib.blake2s)),
}
#: What a path shows. This leaves out `parser`, which is the real `posixpath`, and whatever a later Python adds.
_OF_A_PATH = (
    "anchor as_posix as_uri drive full_match is_absolute is_relative_to joinpath match name parent parents parts "
    "relative_to root stem suffix suffixes with_name with_segments with_stem with_suffix"
)
_OF_A_STACK = frozenset({"callback", "enter_context", "pop_all", "push"})
_PARTLY_READABLE: dict[type, frozenset[str]] = {
    **dict.fromkeys(_PATHS, frozenset(_OF_A_PATH.split())),
    type(pathlib.PurePosixPath().parents): frozenset({"count", "index"}),
    contextlib.ExitStack: _OF_A_STACK | {"close"},
    contextlib.AsyncExitStack: _OF_A_STACK
    | {"aclose", "enter_async_context", "push_async_callback", "push_async_exit"},
    type(csv.reader(())): frozenset({"line_num"}),
    type(csv.writer(io.StringIO())): frozenset({"writerow", "writerows"}),
    csv.DictReader: frozenset({"fieldnames", "line_num", "restkey", "restval"}),
    csv.DictWriter: frozenset({"fieldnames", "writeheader", "writerow", "writerows"}),
    hmac.HMAC: frozenset({"block_size", "copy", "digest", "digest_size", "hexdigest", "name", "update"}),
    uuid.UUID: frozenset({"bytes", "bytes_le", "fields", "hex", "int", "urn", "variant", "version"}),
    property: frozenset({"getter", "setter", "deleter"}),
    types.GeneratorType: frozenset({"send", "throw", "close"}),
    types.AsyncGeneratorType: frozenset({"aclose"}),
    type(functools.cache(len)): frozenset({"cache_clear", "cache_info"}),
    type({}.keys()): frozenset({"isdisjoint"}),
    type({}.items()): frozenset({"isdisjoint"}),
}
#: On an event, these names mean the method even if there is a field of that name.
_MAP_METHODS = frozenset(name for name in dir(dict) if not name.startswith("_"))
_CONTAINER_READS = frozenset({"__getitem__", "__contains__", "__len__", "__iter__"})
#: The methods that may be read from `dict` and `list` themselves, because they change nothing.
_HARMLESS_UNBOUND = frozenset({"get", "keys", "values", "items", "copy", "fromkeys", "count", "index"})
_REPLACED: dict[type, dict[str, Any]] = {}


def replace_class_methods(cls: type, **methods: Any) -> None:
    """Give plugins these methods in place of a readable library class's own, on it and on its instances."""
    _READABLE.remove(cls)
    _REPLACED[cls] = methods


def is_own(cls: type) -> bool:
    """Return whether a plugin defined this class.

    Objects never pass between plugins, so it is then the reader's own.
    """
    return cls.__module__ == PLUGIN_MODULE


def read(obj: Any, name: str) -> Any:
    """Return `obj.name`, or raise if it is closed. The policy has checked the name, which has no leading underscore."""
    kind = type(obj)
    if kind is FrozenMap:
        return obj[name] if name in obj and name not in _MAP_METHODS else getattr(obj, name)
    if kind in _READABLE:
        return getattr(obj, name)
    if isinstance(obj, Exposed):
        return getattr(obj, name) if name in obj.exposed else obj.other_attribute(name)
    if isinstance(obj, type):
        return _read_class(obj, name)
    if kind is super:
        return _read_super(obj, name)
    #: This would hand over the object on which a lookup failed, which may be the runtime's.
    if isinstance(obj, AttributeError) and name == "obj":
        raise _closed(obj, name)
    if is_own(kind) or isinstance(obj, BaseException) or name in _PARTLY_READABLE.get(kind, ()):
        return getattr(obj, name)
    if kind in _REPLACED:
        return _REPLACED[kind].get(name) or getattr(obj, name)
    raise _closed(obj, name)


def read_private(obj: Any, name: str) -> Any:
    """Return `obj._name` or `obj.__name__`, or raise. Few of these are open on objects that are not the plugin's."""
    kind = type(obj)
    if name == "__class__":
        return type_of(obj)
    if name in ("__name__", "__qualname__", "__doc__"):
        if type(text := getattr(obj, name)) is str or text is None:
            return text
    elif name in ("__cause__", "__context__"):
        if isinstance(obj, BaseException):
            return getattr(obj, name)
    elif name in _CONTAINER_READS and (kind in BASES or kind is FrozenMap or kind is FrozenList):
        return getattr(obj, name)
    elif kind is FrozenMap:
        if not is_dunder(name):
            return FrozenMap.__getattr__(obj, name)
    elif isinstance(obj, type):
        if is_own(obj) or name in SPECIAL_METHODS:
            return _read_class(obj, name)
    elif kind is super:
        return _read_super(obj, name)
    elif is_own(kind) or (kind in NAMED_TUPLES and name in ("_replace", "_asdict", "_fields")):
        return getattr(obj, name)
    elif kind is PluginModule and name in vars(obj):
        return vars(obj)[name]
    raise _closed(obj, name)


def _read_class(cls: type, name: str) -> Any:
    """Return an attribute of a class, judged by the base that defines it.

    An unbound method would act on any object: `dict.update(e, ...)` would change a frozen event.
    """
    definer = next((base for base in cls.__mro__ if name in vars(base)), None)
    if definer is None:
        raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
    value = getattr(cls, name)
    is_function = isinstance(value, types.FunctionType)
    if is_own(definer):
        # A dataclass's generated `__init__` writes attributes with no guard.
        if is_dunder(name) and is_function and not value.__code__.co_filename.startswith(PLUGIN_FILE):
            return lambda self, /, *args, **keywords: value(_instance_of(cls, self), *args, **keywords)
        allowed = True
    elif issubclass(definer, BaseException):
        allowed = name == "__init__" and not is_function
    elif definer in (dict, list):
        allowed = name in _HARMLESS_UNBOUND
    else:
        allowed = not is_function and not name.startswith("_") and (definer in _KNOWN or name == "from_iterable")
    if not allowed:
        raise AttributeError(f"{cls.__name__}.{name} cannot be read from the class; call it on an instance")
    return _REPLACED[cls].get(name, value) if cls in _REPLACED else value


def _instance_of(cls: type, obj: object) -> object:
    if cls not in type(obj).__mro__:
        raise TypeError(f"a method of {cls.__name__} needs an instance of it")
    return obj


def _read_super(proxy: Any, name: str) -> Any:
    """Return `super().name`, but only for the plugin's own classes, and never an unbound method."""
    if proxy.__self_class__ is None or not is_own(proxy.__self_class__) or name == "obj":
        raise _closed(proxy, name)
    value = getattr(proxy, name)
    if isinstance(proxy.__self__, type) and getattr(value, "__self__", None) is not proxy.__self__:
        raise _closed(proxy, name)
    return value


def _closed(obj: object, name: str) -> AttributeError:
    remedy = "; it is only a name, so use api.fs with str(path) for the file" if type(obj) in _PATHS else ""
    return AttributeError(f"the attribute {name!r} of a {type(obj).__name__} is not open to plugins{remedy}")


def writable(obj: Any) -> Any:
    """Return the object to use as the target of `obj.name = ...`, `obj.name += ...` or `del obj.name`, or raise."""
    if is_own(type(obj)):
        return obj
    if type(obj) is PluginModule or (isinstance(obj, type) and is_own(obj)):
        return _GuardedTarget(obj)
    if type(obj) is FrozenMap:
        raise TypeError("events and results are frozen; build a new one, as in {**e, 'field': value}")
    raise TypeError(f"a plugin can set attributes only on instances of its own classes, not on a {type(obj).__name__}")


class _GuardedTarget:
    """Wraps a plugin's class or module while it is written to: `cls.name += x` reads first, which needs a guard."""

    def __init__(self, target: object) -> None:
        object.__setattr__(self, "target", target)

    def __getattribute__(self, name: str) -> Any:
        return _read_by_name(object.__getattribute__(self, "target"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(object.__getattribute__(self, "target"), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(object.__getattribute__(self, "target"), name)


def _checked_name(name: object, *, reading: bool) -> str:
    if not isinstance(name, str):
        raise TypeError(f"an attribute name must be a string, not {type(name).__name__}")
    name = str.__str__(name)  # a subclass could lie about its own prefix
    if why := attribute_refusal(name, reading=reading):
        raise AttributeError(why)
    return name


def _read_by_name(obj: object, name: object) -> Any:
    """Read an attribute whose name is known only at run time, and so has not been checked by the policy."""
    if type(obj) is FrozenMap and type(name) is str and name in obj and name not in _MAP_METHODS:
        return obj[name]
    checked = _checked_name(name, reading=True)
    return read_private(obj, checked) if checked.startswith("_") else read(obj, checked)


def guarded_getattr(obj: object, name: object, /, *default: object) -> Any:
    try:
        return _read_by_name(obj, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


def guarded_hasattr(obj: object, name: object, /) -> bool:
    if type(name) is str and name in SPECIAL_METHODS:
        return hasattr(obj, name)
    absent = object()
    return guarded_getattr(obj, name, absent) is not absent


def guarded_setattr(obj: object, name: object, value: object, /) -> None:
    setattr(writable(obj), _checked_name(name, reading=False), value)


def guarded_delattr(obj: object, name: object, /) -> None:
    delattr(writable(obj), _checked_name(name, reading=False))


class OpaqueType:
    """The stand-in that `type(x)` returns for a class that a plugin may not hold. It can be named and compared."""

    def __init__(self, name: str) -> None:
        self.__name__ = self.__qualname__ = name

    def __repr__(self) -> str:
        return f"<class {self.__name__!r}>"


_opaque = functools.cache(OpaqueType)


def type_of(obj: object, /) -> Any:
    """Return `type(obj)` as a plugin sees it. Frozen data passes for a plain dict or list."""
    kind = type(obj)
    if kind is FrozenMap or kind is FrozenList:
        return kind.__base__
    return kind if kind in _HOLDABLE or is_own(kind) or isinstance(obj, BaseException) else _opaque(kind.__name__)


class TypeStandIn:
    """The builtin `type`, without the form that makes a class."""

    __slots__ = ()
    __call__ = staticmethod(type_of)

    def __instancecheck__(self, obj: object) -> bool:
        return isinstance(obj, type)

    def __getitem__(self, item: object) -> type:
        return object
