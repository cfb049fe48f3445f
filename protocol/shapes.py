"""The shape of an input or a result, as data, so that the worker can check events that the embedder declared."""

from collections.abc import Iterable

import msgspec


class Shape(msgspec.Struct, frozen=True, omit_defaults=True):
    """A description of plain data, which `mismatch` checks a value against.

    `kind` is a key of `_TYPES`, or `any`, `choice` (of `values`), `union` (of `options`) or `self` (the outermost shape
    again). A map may hold fields that it does not list. `items`, if given, is the shape of each value in a map or a
    list.
    """

    kind: str
    fields: dict[str, "Shape"] = {}
    required: tuple[str, ...] = ()
    items: "Shape | None" = None
    options: tuple["Shape", ...] = ()
    values: tuple[str | int | bool | None, ...] = ()
    minimum: float | None = None
    maximum: float | None = None


_TYPES: dict[str, tuple[type, ...]] = {
    "none": (type(None),),
    "bool": (bool,),
    "int": (int,),
    "number": (int, float),
    "str": (str,),
    "bytes": (bytes,),
    "list": (list, tuple),
    "map": (dict,),
}

ANY, NONE, BOOL, INT, STR, MAP, SELF = map(Shape, ("any", "none", "bool", "int", "str", "map", "self"))


def record(**fields: Shape) -> Shape:
    """Return the shape of a map. Each field is required, unless its name is given with a trailing underscore."""
    required = tuple(name for name in fields if not name.endswith("_"))
    return Shape("map", {name.removesuffix("_"): shape for name, shape in fields.items()}, required)


def list_of(items: Shape) -> Shape:
    return Shape("list", items=items)


def choice(*values: str | int | bool | None) -> Shape:
    return Shape("choice", values=values)


def union(*options: Shape) -> Shape:
    return Shape("union", options=options)


def mismatch(shape: Shape, value: object, path: str = "", root: Shape | None = None) -> str | None:
    """Return why the value does not have the shape, or None if it does. An optional field may be None."""
    root = root or shape
    kind = shape.kind
    if kind == "map" and isinstance(value, dict):
        required = shape.required
        for name, field in shape.fields.items():
            if name not in value:
                if name in required:
                    return f"`{path}{name}` is missing"
                continue
            item = value[name]
            field_kind = field.kind
            if field_kind == "any" or (type(item) is str and field_kind == "str"):
                continue
            if (item is not None or name in required) and (why := mismatch(field, item, f"{path}{name}.", root)):
                return why
        return _mismatch_among(shape.items, value, path, root) if shape.items else None
    if kind == "list" and isinstance(value, list | tuple):
        return _mismatch_among(shape.items, dict(enumerate(value)), path, root) if shape.items else None
    if kind == "self":
        return mismatch(root, value, path, root)
    if kind == "union":
        problems = [mismatch(option, value, path, root) for option in shape.options]
        fits = not all(problems)
    elif kind == "choice":
        fits = any(type(value) is type(option) and value == option for option in shape.values)
    else:
        fits = kind == "any" or (type(value) in _TYPES[kind] and _in_range(shape, value))
    if fits:
        return None
    subject = f"`{path[:-1]}`" if path else "it"
    return f"{subject} must be {describe(shape)}, not {_type_name(value)}"


def _type_name(value: object) -> str:
    """Return the name of a value's type as plugin authors know it, whether or not it is frozen."""
    if value is None:
        return "None"
    if isinstance(value, dict):
        return "map"
    return type(value).__name__.replace("FrozenList", "list")


def _mismatch_among(shape: Shape, items: dict[str, object] | dict[int, object], path: str, root: Shape) -> str | None:
    for key, item in items.items():
        if why := mismatch(shape, item, f"{path}{key}.", root):
            return why
    return None


def _in_range(shape: Shape, value: object) -> bool:
    if not isinstance(value, int | float):
        return True
    return (shape.minimum is None or value >= shape.minimum) and (shape.maximum is None or value <= shape.maximum)


def bytes_for_text(shape: Shape, given: object, passed: object) -> str | None:
    """Return the path at which `passed` has bytes where `given` had text, or None if there is none.

    A place whose shape names bytes as an option is exempt. Items beyond the end of a given list are compared with its
    last.
    """
    if given is passed or any(option.kind == "bytes" for option in shape.options):
        return None
    if isinstance(given, str):
        return "" if _holds_bytes(passed) else None
    pairs: Iterable[tuple[object, object, object]] = ()
    if isinstance(given, dict) and isinstance(passed, dict):
        pairs = ((key, given[key], item) for key, item in passed.items() if key in given)
    elif isinstance(given, list | tuple) and isinstance(passed, list | tuple) and given:
        pairs = ((at, given[min(at, len(given) - 1)], item) for at, item in enumerate(passed))
    elif isinstance(given, list | tuple) and given:
        return bytes_for_text(shape, given[0], passed)
    for key, was, item in pairs:
        if isinstance(item, bytes | dict | list | tuple):
            inner = next((option for option in (shape, *shape.options) if option.fields or option.items), ANY)
            if (path := bytes_for_text(inner.fields.get(str(key)) or inner.items or ANY, was, item)) is not None:
                return f".{key}{path}"
    return None


def _holds_bytes(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_bytes, value.values() if isinstance(value, dict) else value))
    return isinstance(value, bytes)


def describe(shape: Shape) -> str:
    """Return the shape as an error message shows it, such as `{text: str, index?: int}`."""
    if shape.kind == "union":
        return " or ".join(map(describe, shape.options))
    if shape.kind == "choice":
        return " or ".join(map(repr, shape.values))
    if shape.kind == "list" and shape.items:
        return f"[{describe(shape.items)}]"
    if shape.fields:
        parts = (
            f"{name}{'' if name in shape.required else '?'}{'' if field == ANY else f': {describe(field)}'}"
            for name, field in shape.fields.items()
        )
        return "{" + ", ".join(parts) + "}"
    bounds = [
        f" {sign} {bound:g}" for sign, bound in ((">=", shape.minimum), ("<=", shape.maximum)) if bound is not None
    ]
    return shape.kind + " and".join(bounds)
