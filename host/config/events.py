"""Events that the embedder declares, with their shapes given as msgspec types."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import inspect as types

from hookfold.host.base.arguments import expect, expect_list
from hookfold.host.base.errors import ConfigError
from hookfold.protocol import shapes
from hookfold.protocol.catalogue import CATALOGUE
from hookfold.protocol.events import EVENT_NAME, EventSpec
from hookfold.protocol.shapes import Shape

_SCALARS: dict[type, Shape] = {
    types.AnyType: shapes.ANY,
    types.NoneType: shapes.NONE,
    types.BoolType: shapes.BOOL,
    types.StrType: shapes.STR,
    types.BytesType: Shape("bytes"),
}


@dataclass(frozen=True)
class Event:
    """An event of the embedder's own, for `open_host(events=[...])`.

    `input` and `result` are msgspec structs, dataclasses, TypedDicts or `dict`. They describe plain data: hooks and
    core get maps, never instances. `refusal` names the field that holds a refusal's reason, if the event gates.
    """

    name: str
    input: Any = dict
    result: Any = dict
    pinned: Sequence[str] = ()
    refusal: str | None = None
    side_effect: bool = True
    streams: bool = False


def catalogue_with(events: Iterable[Event]) -> dict[str, EventSpec]:
    """Return hookfold's events together with the embedder's. Raise ConfigError if one cannot be declared."""
    catalogue = dict(CATALOGUE)
    for event in events:
        if not isinstance(event, Event):
            raise ConfigError(f"events must be a list of hookfold.host.Event, and {event!r} is not one")
        try:
            expect("`name`", event.name, str, "a string")
            if event.name in catalogue and not catalogue[event.name].yields_to_embedder:
                raise TypeError("it exists already")
            catalogue[event.name] = _spec(event)
        except TypeError as error:
            raise ConfigError(f"the event {event.name!r} cannot be declared: {error}") from None
    return catalogue


def _spec(event: Event) -> EventSpec:
    """Check one declaration, and return its spec. Raise TypeError with the reason if it is wrong."""
    if not EVENT_NAME.fullmatch(event.name):
        raise TypeError("name it as noun.verb")
    pinned = tuple(expect_list("`pinned`", event.pinned, "field names", TypeError))
    for name in pinned:
        expect("each name in `pinned`", name, str, "a string")
    expect("`refusal`", event.refusal, str | None, "the name of a field")
    expect("`side_effect`", event.side_effect, int, "True or False")
    expect("`streams`", event.streams, int, "True or False")
    if event.streams and (event.refusal or event.result is not dict):
        raise TypeError("a stream has no refusal, and its result may be anything")
    if event.refusal == "decision":
        raise TypeError("`decision` is reserved for tool.check; name the refusal's field otherwise")
    given, result = _map_shape("input", event.input), _map_shape("result", event.result)
    for name in pinned:
        if given.fields and name not in given.fields:
            raise TypeError(f"the pinned field {name!r} is not in its input")
    if event.streams:
        result = shapes.ANY
    return EventSpec(event.name, given, result, pinned, event.refusal, bool(event.side_effect), bool(event.streams))


def _map_shape(name: str, kind: object) -> Shape:
    """Return the shape of an event's `input` or `result`, which must be a map."""
    try:
        shape = _shape(types.type_info(kind), ())
    except TypeError as error:
        raise TypeError(f"in its `{name}`, {error}") from None
    if shape.kind != "map":
        raise TypeError(f"its input and its result must both be maps, and `{name}` is not")
    return shape


def _shape(info: types.Type, within: tuple[object, ...]) -> Shape:
    """Translate a msgspec type into a shape that a worker can check. `within` has the classes around it, for cycles."""
    if isinstance(info, types.Metadata):
        return _shape(info.type, within)
    if any(
        getattr(info, rule, None) is not None
        for rule in ("gt", "lt", "multiple_of", "pattern", "min_length", "max_length")
    ):
        raise TypeError("of msgspec's constraints, only `ge` and `le` can be checked in the worker")
    if type(info) in _SCALARS:
        return _SCALARS[type(info)]
    match info:
        case types.IntType() | types.FloatType():
            return Shape("int" if isinstance(info, types.IntType) else "number", minimum=info.ge, maximum=info.le)
        case types.LiteralType():
            return shapes.choice(*info.values)
        case types.UnionType():
            return shapes.union(*(_shape(option, within) for option in info.types))
        case types.ListType() | types.VarTupleType():
            return shapes.list_of(_shape(info.item_type, within))
        case types.DictType() if isinstance(info.key_type, types.StrType | types.AnyType):
            return (
                shapes.MAP
                if isinstance(info.value_type, types.AnyType)
                else Shape("map", items=_shape(info.value_type, within))
            )
        case types.StructType() | types.TypedDictType() | types.DataclassType():
            if info.cls in within:
                return shapes.SELF if info.cls is within[0] else shapes.MAP
            fields = {field.encode_name: _shape(field.type, (*within, info.cls)) for field in info.fields}
            return Shape("map", fields, tuple(field.encode_name for field in info.fields if field.required))
    raise TypeError(f"{type(info).__name__} is not plain data")
