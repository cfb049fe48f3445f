"""Plain data as plugins see it: frozen at every depth, and readable by attribute.

These are real dict and list subclasses, so `{**e}`, `match`, `==` and `json.dumps` work. The language policy keeps
plugins from the base classes' mutators.
"""

from itertools import chain
from typing import Any, NoReturn


def _refuse(self: object, *args: object, **kwargs: object) -> NoReturn:
    raise TypeError("events and results are frozen; build a new one, as in {**e, 'field': value} or [*items, item]")


class FrozenMap(dict[str, Any]):
    """A dict that cannot be changed, whose fields can also be read as attributes."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            fields = ", ".join(list(self)[:20]) or "none"
            raise AttributeError(f"no field {name!r} (fields: {fields}); use .get({name!r}) if optional") from None

    def __ior__(self, other: Any) -> Any:  # type: ignore[misc]
        """Return a new dict, so that `|=` rebinds the name and leaves the original alone, as `+=` does on a tuple."""
        return {**self, **dict(other)}

    __setitem__ = __delitem__ = clear = pop = popitem = setdefault = update = _refuse


class FrozenList(list[Any]):
    """A list that cannot be changed. `+=` and `*=` give a new, ordinary list."""

    __slots__ = ()

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        return [*self, *other]

    def __imul__(self, times: Any) -> Any:  # type: ignore[misc]
        return list(self) * times

    __setitem__ = __delitem__ = append = clear = extend = insert = pop = remove = reverse = sort = _refuse


_THAWED = frozenset({dict, list, tuple})
_ONLY_MAPS = {dict}


def freeze(value: Any) -> Any:
    """Return a frozen copy of plain data, sharing the parts that are frozen already."""
    kind = type(value)
    if kind is dict:
        if _THAWED.isdisjoint(map(type, value.values())):
            return FrozenMap(value)
        return FrozenMap(zip(value, map(freeze, value.values()), strict=True))
    if kind is list or kind is tuple:
        kinds = set(map(type, value))
        if _THAWED.isdisjoint(kinds):
            return FrozenList(value)
        # A table of flat rows is the usual large event; this freezes it without a Python call per row.
        if kinds == _ONLY_MAPS and _THAWED.isdisjoint(map(type, chain.from_iterable(map(dict.values, value)))):
            return FrozenList(map(FrozenMap, value))
        return FrozenList(map(freeze, value))
    return value
