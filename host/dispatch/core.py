"""Core, at the centre of a dispatch: the kinds that there are, and the checks on what goes in and comes out."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import anyio

from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.values import Sink, TraceEntry, Value
from hookfold.host.dispatch.authors import NOBODY
from hookfold.host.dispatch.tool_run import ToolRun
from hookfold.protocol.data import InvalidData
from hookfold.protocol.events import EventSpec, check_chunk

#: `async def core(e)`; for a streaming event, an async generator.
Core = Callable[[Any], Any]

_CLEAN_UP_SECONDS = 1.0


class HostCore:
    """The base of a core that runs further hooks itself: the rest of the tool path, or an event's command hooks.

    To its dispatch those hooks are all just "core", so it keeps what the dispatch's record and trace need to know of
    them. It alone writes these, and they outlast a run that raises or is cancelled.
    """

    authors = NOBODY
    #: The `append` links that it has had judge the event again. They follow core in the trace.
    reruns: Sequence[TraceEntry] = ()
    #: If set, it has not acted merely by being called, and calls `note_core_begun` on its dispatch when it does.
    defers_start = False
    #: On the tool path, what came of the tool.
    tool_run: ToolRun | None = None


class Declined(NamedTuple):
    """What a core of hookfold's own returns when it turned out not to act, so that `core_ran` stays false."""

    result: object


def checked_input(spec: EventSpec, e: object, max_bytes: int) -> Value:
    try:
        value = Value.of(e, max_bytes)
        spec.check_input(value.data)
    except InvalidData as error:
        raise InvalidEvent(f"the input of {spec.name} is malformed: {error}") from None
    return value


def checked_result(spec: EventSpec, result: object, max_bytes: int) -> Value:
    """Check what core returned. None will do for a result that has no required field but `value`."""
    if result is None and not spec.streams and spec.result.required in ((), ("value",)):
        result = dict.fromkeys(spec.result.required)
    try:
        value = Value.of_result(result, max_bytes)
        spec.check_result(value.data)
    except InvalidData as error:
        raise InvalidEvent(f"the core of {spec.name} ran, but its result is malformed: {error}") from None
    return value


async def pump(spec: EventSpec, chunks: Any, sink: Sink, max_bytes: int) -> object:
    """Send a streaming core's chunks to the sink, and return its result. The generator is closed however this ends."""
    if not inspect.isasyncgen(chunks):
        if inspect.iscoroutine(chunks):
            chunks.close()
        raise InvalidEvent(f"{spec.name} streams, so its core must be an async generator")
    result = None
    with anyio.CancelScope() as closing:
        try:
            async for chunk in chunks:
                value = _checked_chunk(spec, chunk, max_bytes)
                if value.data["kind"] == "result":
                    result = value.data["value"]
                else:
                    await sink.send(value)
        finally:
            # This scope was entered first, because the generator may have scopes of its own open.
            closing.shield = True
            closing.deadline = anyio.current_time() + _CLEAN_UP_SECONDS
            await chunks.aclose()
    await anyio.lowlevel.checkpoint_if_cancelled()
    return result


def _checked_chunk(spec: EventSpec, chunk: object, max_bytes: int) -> Value:
    try:
        value = Value.of_result(chunk, max_bytes)
        check_chunk(value.data)
    except InvalidData as error:
        raise InvalidEvent(f"the core of {spec.name} yielded a malformed chunk: {error}") from None
    return value
