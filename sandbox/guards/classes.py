"""Which classes a plugin may define."""

import builtins
from types import GenericAlias
from typing import Any

from hookfold.sandbox.guards import attributes as guards
from hookfold.sandbox.library import stand_ins
from hookfold.sandbox.library.enums import EnumType
from hookfold.sandbox.library.stand_ins import NAMED_TUPLE, TYPED_DICT, Generic, Inert


def _is_derivable(base: Any) -> bool:
    if type(base) is not type:
        return type(base) is EnumType
    return base in guards.BASES or base is Generic or guards.is_own(base) or issubclass(base, BaseException)


def build_class(body: Any, name: str, /, *bases: Any, **keywords: Any) -> Any:
    """Run a plugin's `class` statement, in place of `__build_class__`.

    `typing` is inert in a plugin, so its special bases are imitated: a TypedDict is plain `dict`, a NamedTuple is built
    on `namedtuple`, and other typing constructs are dropped. Each base that is left must be one that is safe to derive
    from.
    """
    if any(base is TYPED_DICT for base in bases):
        return dict
    keywords.pop("total", None)
    real = []
    for base in bases:
        if base is NAMED_TUPLE:
            declared = builtins.__build_class__(body, name)
            fields = list(declared.__annotations__)
            defaults = [vars(declared)[field] for field in fields if field in vars(declared)]
            methods = {
                key: item for key, item in vars(declared).items() if key not in (*fields, "__dict__", "__weakref__")
            }
            return type(name, (stand_ins.namedtuple(name, fields, defaults=defaults),), {**methods, "__slots__": ()})
        if isinstance(base, Inert):
            continue
        if isinstance(base, GenericAlias):
            base = base.__origin__
        if not _is_derivable(base):
            raise TypeError(
                f"class {name} may derive only from builtin containers, exceptions, enums and the plugin's classes"
            )
        real.append(base)
    if keywords:
        raise TypeError(f"class {name} takes no keyword arguments")
    return builtins.__build_class__(body, name, *dict.fromkeys(real))
