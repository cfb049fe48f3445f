"""Safe versions of the library members that would otherwise act on objects that are not the plugin's."""

import collections
import collections.abc
import dataclasses
import functools
import hashlib
import hmac
import posixpath
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from hookfold.protocol.data import pack
from hookfold.sandbox.analysis.names import PLUGIN_MODULE, attribute_refusal, is_dunder
from hookfold.sandbox.analysis.offered import MODULES
from hookfold.sandbox.guards.attributes import is_own
from hookfold.sandbox.library import contexts, copying, enums, flags


class Inert:
    """A stand-in for any `typing` construct: it can be subscripted, called, joined with `|` and derived from."""

    __slots__ = ()

    def __call__(self, *args: object, **kwargs: object) -> "Inert":
        return self

    def __getitem__(self, item: object) -> "Inert":
        return self

    __or__ = __ror__ = __getitem__
    __iter__ = None  # or `__getitem__` would make it an endless sequence


class Generic:
    """A stand-in for `typing.Generic` and `Protocol`. Subscripting a subclass gives that subclass."""

    __slots__ = ()

    def __class_getitem__(cls, item: object) -> type:
        return cls


class _NamedTuple(Inert):
    __slots__ = ()

    def __call__(self, *args: Any, **kwargs: object) -> Any:
        return namedtuple(args[0], [name for name, _ in args[1]])


class _TypedDict(Inert):
    __slots__ = ()

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return dict


INERT, NAMED_TUPLE, TYPED_DICT = Inert(), _NamedTuple(), _TypedDict()
_MARKER_THROUGH_A_MODULE = re.compile(r"^\w+\.(?=ClassVar|InitVar|KW_ONLY)")


def install_module() -> None:
    """Register a module under the plugins' `__module__`, where `dataclasses` looks up `ClassVar` and its like."""
    module = sys.modules[PLUGIN_MODULE] = types.ModuleType(PLUGIN_MODULE)
    vars(module).update(ClassVar=typing.ClassVar, InitVar=dataclasses.InitVar, KW_ONLY=dataclasses.KW_ONLY)


def _require_plain_class(cls: object, decorator: str, *also: type) -> type:
    """Return the class, or raise unless it and its bases are the plugin's own or are harmless."""
    if not isinstance(cls, type) or not is_own(cls):
        raise TypeError(f"{decorator} applies only to a class that the plugin defines")
    # An inherited attribute becomes a field's default, so a field named `update` would hand out dict.update.
    for base in cls.__mro__:
        if not (is_own(base) or base in (object, Generic, *also) or issubclass(base, BaseException)):
            kind = "an enum" if isinstance(cls, enums.EnumType) else "a builtin container"
            raise TypeError(f"{decorator} does not apply to a subclass of {kind}")
    return cls


def dataclass(cls: object = None, /, **options: Any) -> Any:
    """Apply the real `dataclass`, after checking that the code it generates cannot reach past the guards."""
    if cls is None:
        return lambda cls: dataclass(cls, **options)
    checked = _require_plain_class(cls, "dataclass")
    for name, annotation in checked.__annotations__.items():
        # A field's default is read with no guard, from the bases too, so its name must not reach a method of theirs.
        if is_dunder(name) or attribute_refusal(name, reading=False) or (name == "obj" and hasattr(checked, "args")):
            raise TypeError(f"a dataclass cannot have a field named `{name}`")
        checked.__annotations__[name] = _MARKER_THROUGH_A_MODULE.sub("", annotation)
    return dataclasses.dataclass(checked, **options)


def _unpacked(value: Any, collect: Callable[[list[tuple[str, Any]]], Any]) -> Any:
    """Return the value with each dataclass in it replaced by `collect` of its fields."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return collect([(f.name, _unpacked(getattr(value, f.name), collect)) for f in dataclasses.fields(value)])
    if isinstance(value, dict):
        return {key: _unpacked(item, collect) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(_unpacked(item, collect) for item in value))
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_unpacked(item, collect) for item in value)
    return value


def asdict(instance: object, /, *, dict_factory: Callable[[Any], Any] = dict) -> Any:
    """Convert like `dataclasses.asdict`, but without its deep copy, which would walk into any runtime object."""
    return _unpacked(instance, dict_factory)


def astuple(instance: object, /, *, tuple_factory: Callable[[Any], Any] = tuple) -> Any:
    return _unpacked(instance, lambda fields: tuple_factory([value for _, value in fields]))


def relpath(path: Any, start: Any = ".") -> Any:
    """Return a relative path, unless the answer depends on the working folder, which a worker does not have."""
    if posixpath.isabs(path) != posixpath.isabs(start):
        raise ValueError("relpath needs two absolute paths, or two relative ones")
    anywhere = "/anywhere" * 100
    return posixpath.relpath(posixpath.join(anywhere, path), posixpath.join(anywhere, start))


def _digest_name(digest: object) -> str:
    """Return the name of an offered hash. The real `hmac` would call any object, and read attributes from it."""
    for name in MODULES["hashlib"]:
        if digest is getattr(hashlib, name) or (
            type(digest) is str and re.sub("[-_]", "", digest.lower()) == name.replace("_", "")
        ):
            return name
    raise ValueError(f"the digest must be one of hashlib's, or its name: {', '.join(sorted(MODULES['hashlib']))}")


def new_hmac(key: Any, msg: Any = None, digestmod: object = None) -> hmac.HMAC:
    return hmac.new(key, msg, _digest_name(digestmod))


def hmac_digest(key: Any, msg: Any, digest: object) -> bytes:
    return hmac.digest(key, msg, _digest_name(digest))


def namedtuple(typename: Any, field_names: Any, *, rename: bool = False, defaults: Any = None) -> type:
    """Make a named tuple class. The names end up in evaluated source, so they are made exact strings first."""
    names = field_names if isinstance(field_names, str) else list(field_names)
    typename, names = pack([typename, names], 1 << 20)[0]
    return collections.namedtuple(typename, names, rename=rename, defaults=defaults, module=PLUGIN_MODULE)


def total_ordering(cls: object, /) -> type:
    return functools.total_ordering(_require_plain_class(cls, "total_ordering", enums.Enum))


def unchanged(value: object, /) -> object:
    return value


def cast(kind: object, value: object, /) -> object:
    return value


#: For each offered module, the members that replace the real ones in its facade.
STAND_INS: dict[str, dict[str, Any]] = {
    "collections": {"namedtuple": namedtuple},
    "contextlib": {
        name: getattr(contexts, name)
        for name in ("aclosing", "asynccontextmanager", "closing", "contextmanager", "suppress")
    },
    "copy": {"copy": copying.copy, "deepcopy": copying.deepcopy},
    "csv": {"excel": "excel", "excel_tab": "excel-tab", "unix_dialect": "unix"},
    "enum": {name: getattr(flags if name.endswith("Flag") else enums, name) for name in MODULES["enum"]},
    "dataclasses": {"dataclass": dataclass, "asdict": asdict, "astuple": astuple, "InitVar": INERT, "KW_ONLY": INERT},
    "functools": {"total_ordering": total_ordering},
    "hmac": {"new": new_hmac, "digest": hmac_digest},
    "os.path": {"relpath": relpath},
    "posixpath": {"relpath": relpath},
    "typing": {
        **{name: getattr(collections.abc, name) for name in MODULES["typing"] & MODULES["collections.abc"]},
        **{kind.__name__.title(): kind for kind in (dict, list, set, tuple)},
        "FrozenSet": frozenset,
        **dict.fromkeys(("final", "overload", "override"), unchanged),
        **dict.fromkeys(("Generic", "Protocol"), Generic),
        "NamedTuple": NAMED_TUPLE,
        "NewType": lambda name, kind: unchanged,
        "TYPE_CHECKING": False,
        "TypedDict": TYPED_DICT,
        "cast": cast,
    },
}
