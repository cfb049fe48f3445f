"""Cores that execute nothing, for the simulator and the test kit."""

from collections.abc import Mapping
from typing import Any

from hookfold.protocol.catalogue import ENGINE_CALLS
from hookfold.protocol.events import EventSpec
from hookfold.protocol.shapes import Shape

#: The `api` calls that an embedder would serve.
SERVED_BY_THE_EMBEDDER = (*sorted(ENGINE_CALLS), "ui.toast", "ui.log", "ui.status", "ui.ask")
DEFAULT_CHUNKS = ({"kind": "text", "text": "(not executed)"}, {"kind": "stop", "stop_reason": "end_turn"})

_EMPTY = {"str": "", "int": 0, "number": 0, "bool": False, "bytes": b"", "list": ()}


def default_result(spec: EventSpec, e: Mapping[str, Any]) -> dict[str, Any]:
    """Return the least result that the event allows. A field that the input has too is echoed, so a rewrite shows."""
    if spec.name == "tool.call":
        return {"result": "(not executed)"}
    echoed = {} if spec.result.required == ("value",) else {name: e[name] for name in spec.result.fields if name in e}
    return {**least(spec.result), **echoed}


def least(shape: Shape) -> Any:
    """Return the smallest value of a shape: only its required fields, and each as empty as it may be."""
    if shape.kind == "map":
        return {name: least(shape.fields[name]) for name in shape.required}
    if shape.kind == "union":
        return least(shape.options[0])
    if shape.values:
        return shape.values[0]
    return int(shape.minimum or 0) or _EMPTY.get(shape.kind)
