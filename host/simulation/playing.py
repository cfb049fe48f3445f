"""Sends one event to a core that executes nothing."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from hookfold.host.base.values import Json, Value
from hookfold.host.dispatch.authors import DispatchResult
from hookfold.host.dispatch.core import Core
from hookfold.host.dispatch.lifts import Lifts
from hookfold.host.dispatch.request import ToolOptions
from hookfold.host.runtime.host import Host, internals_of
from hookfold.host.simulation.dry_cores import DEFAULT_CHUNKS, SERVED_BY_THE_EMBEDDER, default_result
from hookfold.host.simulation.traffic import RecordedEvent
from hookfold.protocol.catalogue import CATALOGUE, spec_of

#: Answers to the `api` calls that an embedder would serve.
DRY_CORES: dict[str, Core] = {
    name: lambda e, name=name: default_result(CATALOGUE[name], e)  # type: ignore[misc]
    for name in SERVED_BY_THE_EMBEDDER
}


class Played(NamedTuple):
    """An event that has been played to its end."""

    dispatch: DispatchResult
    #: What core gave, if it was reached: a result, or a stream's chunks.
    given: Any
    #: What came out of the chain, for a stream.
    chunks: list[Any] | None


class _ChunkCollector(list[Any]):
    async def send(self, chunk: Value) -> None:
        self.append(chunk.copy())


async def play(host: Host, recorded: RecordedEvent, lifts: Lifts | None = None) -> Played:
    """Submit an event as an embedder would, so that hooks get just the input that a host gives them.

    Core answers what was recorded, or else the least that the event allows. A tool call takes the whole tool path.
    """
    internals = internals_of(host)
    spec = internals.spec(recorded.event) or spec_of(recorded.event)
    core = recorded.core
    given: Any = None

    async def chunks(e: object) -> AsyncIterator[object]:
        nonlocal given
        if core is None:
            given = DEFAULT_CHUNKS
        elif isinstance(core, list):
            given = core
        else:
            given = [core]
        for chunk in given:
            yield chunk

    def answered(e: Json) -> object:
        nonlocal given
        given = default_result(spec, e) if core is None else core
        return given

    def refused(e: Json) -> Json:
        return {"decision": "deny", "reason": recorded.standing_refusal}

    collected = _ChunkCollector() if spec.streams else None
    request = internals.request(
        recorded.event,
        recorded.input,
        chunks if spec.streams else answered,
        recorded.session,
        recorded.origin,
        recorded.cwd,
        tool=ToolOptions(check=None if recorded.standing_refusal is None else refused),
        sink=collected,
        lifts=lifts,
    )
    ended = await internals.submit(request)
    return Played(ended, given, collected)
