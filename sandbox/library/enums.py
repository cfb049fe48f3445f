"""The `enum` module that plugins get, rebuilt from ordinary classes that the guards treat like any of the plugin's.

The real module cannot be offered. Calling an enum makes a class with any methods and any `__module__`, and from Python
3.12 a member that has the name of an inherited method reads that attribute, unguarded, from another member's value.

An enum is made as in the real module. `EnumType.__prepare__` gives the class statement a `_Body`, which notes the names
that declare members. `EnumType.__new__` then makes an instance for each, and keeps three tables on the class:
`__members__` by name, aliases included; `_by_value_`; and `_listed_`, which is what iteration yields. Subclasses such
as `Flag` differ through `_next_value_`, `_admit_` and `_missing_`.

Plugins cannot spell a `_sunder_` name, so those are the private ones here.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any

from hookfold.sandbox.analysis.names import PLUGIN_MODULE, is_dunder

_DATA_TYPES = (str, int, float, bytes)


class auto:
    __slots__ = ()


class _Body(dict[str, Any]):
    """The namespace of an enum's class statement, which collects the members in `declared` as they are assigned.

    `auto()` is resolved at once, so that `BOTH = READ | WRITE` can follow it.
    """

    def __init__(self, class_name: str, next_value: Callable[[str, list[Any]], Any]) -> None:
        self.private_prefix = f"_{class_name.lstrip('_')}__"
        self.next_value = next_value
        self.declared: dict[str, Any] = {}

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self.declared:
            raise TypeError(f"{name!r} already defined as {self.declared[name]!r}")
        is_method = hasattr(type(value), "__get__") or isinstance(value, type)
        if not (is_method or is_dunder(name) or name.startswith(self.private_prefix)):
            if type(value) is tuple and auto in map(type, value):
                raise TypeError(f"auto() must be the whole value of {name}; write its number")
            if type(value) is auto:
                value = self.next_value(name, [*self.declared.values()])
            self.declared[name] = value
        super().__setitem__(name, value)


class EnumType(type):
    """The metaclass of enums. It makes the members, and lets the class be called, indexed and iterated over."""

    __members__: Mapping[str, Any]
    _listed_: list[Any]
    _by_value_: dict[Any, Any]

    @classmethod
    def __prepare__(cls, name: str, bases: tuple[type, ...], /, **keywords: Any) -> dict[str, Any]:
        enums: list[Any] = [base for base in bases if isinstance(base, EnumType)]
        if closed := next((base for base in enums if base.__members__), None):
            raise TypeError(f"{name} cannot extend {closed.__name__}, which has members")
        return _Body(name, enums[-1]._next_value_) if enums else {}

    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> "EnumType":
        declared = body.declared if isinstance(body, _Body) else {}
        members: dict[str, Any] = {}
        rest = {key: value for key, value in body.items() if key not in declared}
        tables = {"__members__": MappingProxyType(members), "_listed_": [], "_by_value_": {}}
        made = super().__new__(cls, name, bases, rest | tables)
        data_type = _data_type(made)
        for method in ("__repr__", "__str__", "__format__"):
            # In `class Level(str, Enum)`, `str` comes first, but it is the enum that says how a member is shown.
            if method not in rest and getattr(made, method) is getattr(data_type, method):
                setattr(made, method, getattr([base for base in bases if isinstance(base, EnumType)][-1], method))
        for key, value in declared.items():
            member = _add_member(made, key, value)
            setattr(made, key, member)
            members[key] = member
        return made

    def __call__(cls, value: Any, names: Any = None, *, start: int = 1) -> Any:
        """Return the member with this value; or, on a class with no members, make an enum: `Enum("Name", "A B")`."""
        if not cls.__members__:
            if names is None:
                raise TypeError(f"{cls.__name__} has no members; to make an enum, give a name and its members' names")
            return _from_names(cls, value, names, start)
        if names is not None:
            raise TypeError(f"{cls.__name__} takes one value")
        if type(value) is cls:
            return value
        member = _find(cls, value)
        return cls._missing_(value) if member is None else member  # type: ignore[attr-defined]

    def __getitem__(cls, name: str) -> Any:
        return cls.__members__[name]

    def __iter__(cls) -> Iterator[Any]:
        return iter(cls._listed_)

    def __reversed__(cls) -> Iterator[Any]:
        return iter(cls._listed_[::-1])

    def __len__(cls) -> int:
        return len(cls._listed_)

    def __bool__(cls) -> bool:
        return True

    def __contains__(cls, value: object) -> bool:
        return type(value) is cls or _find(cls, value) is not None

    def __repr__(cls) -> str:
        return f"<enum {cls.__name__!r}>"

    def __setattr__(cls, name: str, value: object) -> None:
        if name in cls.__members__:
            raise AttributeError(f"cannot reassign member {name!r}")
        super().__setattr__(name, value)

    def __delattr__(cls, name: str) -> None:
        if name in cls.__members__:
            raise AttributeError(f"cannot delete member {name!r}")
        super().__delattr__(name)


def _data_type(cls: type) -> Any:
    """Return the builtin type that the enum's members are instances of: `object`, or one such as `str`."""
    builtin = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    if builtin is not object and builtin not in _DATA_TYPES:
        raise TypeError(f"an enum can derive from str, int, float or bytes, but not from {builtin.__name__}")
    return builtin


def _find(cls: EnumType, value: object) -> Any:
    """Return the member with this value, or None. A value that has no hash is searched for."""
    try:
        return cls._by_value_.get(value)
    except TypeError:
        return next((member for member in cls._listed_ if member._value_ == value), None)


def _arguments(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def new_member(cls: Any, name: str | None, value: Any) -> Any:
    """Make an instance of the enum, without adding it to any table."""
    if (data_type := _data_type(cls)) is object:
        member = object.__new__(cls)
    else:
        value = data_type(*_arguments(value))
        member = data_type.__new__(cls, value)
    # On the instance, so that a member may itself be called `name` or `value`.
    vars(member).update(name=name, value=value, _name_=name, _value_=value)
    return member


def _add_member(cls: Any, name: str, value: Any) -> Any:
    """Add a member and return it. If its value is taken, return the earlier member, of which it is an alias."""
    is_listed = cls._admit_(value)
    member = new_member(cls, name, value)
    if (earlier := _find(cls, member._value_)) is not None:
        return earlier
    if cls.__init__ is not object.__init__:
        member.__init__(*_arguments(value))
    if is_listed:
        cls._listed_.append(member)
    with contextlib.suppress(TypeError):  # `_find` searches for a value that has no hash
        cls._by_value_[member._value_] = member
    return member


def _from_names(base: EnumType, class_name: Any, names: Any, start: int) -> EnumType:
    """Make an enum from names given as a string, a list, pairs or a dict."""
    class_name = str.__str__(class_name)
    body: Any = EnumType.__prepare__(class_name, (base,))
    if isinstance(names, str):
        names = names.replace(",", " ").split()
    elif isinstance(names, dict):
        names = names.items()
    for item in names:
        first = auto() if body.declared or issubclass(base, StrEnum) else start
        name, value = (item, first) if isinstance(item, str) else item
        name = str.__str__(name)  # a subclass of str could lie about its prefix
        if name.startswith("_"):
            raise ValueError(f"a member's name cannot begin with an underscore, as {name!r} does")
        body[name] = value
    body["__module__"] = PLUGIN_MODULE
    return EnumType(class_name, (base,), body)


class Enum(metaclass=EnumType):
    _name_: str | None
    _value_: Any

    @staticmethod
    def _next_value_(name: str, earlier: list[Any]) -> Any:
        """Return the value of `auto()` for this name, after the earlier members' values."""
        return max(earlier, default=0) + 1

    @staticmethod
    def _admit_(value: Any) -> bool:
        """Raise if no member may have this value. Return whether iterating over the class yields that member."""
        return True

    @classmethod
    def _missing_(cls, value: Any) -> Any:
        raise ValueError(f"{value!r} is not a valid {cls.__qualname__}")

    def __repr__(self) -> str:
        name = "" if self._name_ is None else f".{self._name_}"
        return f"<{type(self).__name__}{name}: {self._value_!r}>"

    def __str__(self) -> str:
        return type(self).__name__ + (f"({self._value_})" if self._name_ is None else f".{self._name_}")

    def __format__(self, layout: str, /) -> str:
        return format(str(self), layout)

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("name", "value"):
            raise AttributeError(f"the {name} of a member cannot be set")
        super().__setattr__(name, value)


class IntEnum(int, Enum):
    __str__, __format__ = int.__repr__, int.__format__


class StrEnum(str, Enum):
    __str__, __format__ = str.__str__, str.__format__

    @staticmethod
    def _next_value_(name: str, earlier: list[Any]) -> Any:
        return name.lower()

    @staticmethod
    def _admit_(value: Any) -> bool:
        if not isinstance(value, str):
            raise TypeError(f"{value!r} is not a string")
        return True


def unique(cls: EnumType, /) -> EnumType:
    if not isinstance(cls, EnumType):
        raise TypeError("unique applies only to an enum")
    if aliases := [f"{name} -> {member._name_}" for name, member in cls.__members__.items() if name != member._name_]:
        raise ValueError(f"duplicate values found in {cls!r}: {', '.join(aliases)}")
    return cls
