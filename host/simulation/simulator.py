"""The chain simulator behind `hookfold run`: it plays the lines of an events file, one at a time.

It opens a real host whose cores execute nothing, and submits each event as an embedder would. A trace covers only the
event's own chain, so what `tool.check` decided and what shadows would have done are taken from the census.
"""

import contextlib
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Literal, NamedTuple

from hookfold.host.base.values import Answer, Json
from hookfold.host.config.arguments import Simulation
from hookfold.host.runtime.host import Host, internals_of
from hookfold.host.runtime.internals import InternalOptions
from hookfold.host.runtime.opening import open_host
from hookfold.host.simulation.events_file import Line, as_line, decode
from hookfold.host.simulation.playing import DRY_CORES, play
from hookfold.host.simulation.traffic import Place, RecordedEvent


class SimulatedCheck(NamedTuple):
    """One `tool.check` that the tool path raised for a call."""

    decision: Literal["allow", "ask", "deny"]
    #: The plugin that denied or asked.
    by: str | None
    #: The census's settle record of each enforcing hook, outermost first.
    settles: list[Json]


class SimulatedLine(NamedTuple):
    """A line of an events file, and all that came of it."""

    line: Line
    answer: Answer
    refused: bool
    #: What came out of a stream. None for any other event.
    chunks: list[Any] | None
    checks: list[SimulatedCheck]
    #: The settle record of each shadow that would have acted.
    would: list[Json]

    @property
    def ending(self) -> Literal["answered", "refused", "errors"]:
        """The heading under which a run's summary counts this line."""
        if self.answer.error is not None:
            return "errors"
        return "refused" if self.refused else "answered"


class Simulator:
    """Plays lines on one host. `open_simulator` makes it, and it is good until that block ends."""

    def __init__(self, host: Host, records: list[Json]) -> None:
        self._host = host
        #: The census of the line that is running. The host appends to it.
        self._records = records

    @property
    def census_path(self) -> str:
        return str(internals_of(self._host).census_path or "")

    @property
    def load_errors(self) -> list[tuple[str, str]]:
        """The name of each plugin that did not load, with the cause."""
        return [(plugin.name, plugin.error) for plugin in self._host.plugins if plugin.error]

    async def play(self, place: Place, text: bytes) -> SimulatedLine:
        """Play one line to its end. Raises InvalidEvent if it does not hold a valid event."""
        line = as_line(decode(text))
        self._records.clear()
        recorded = RecordedEvent(place, line.event, line.input, line.core, line.session, line.cwd)
        dispatch, _, chunks = await play(self._host, recorded)
        steps = [each for each in self._records if each["kind"] == "dispatch" and each.get("parent") == dispatch.id]
        own = {dispatch.id, *(step["dispatch"] for step in steps)}
        settles = [each for each in self._records if each["kind"] == "settle" and each["dispatch"] in own]
        checks = [
            _check_of(step, settles)
            for step in steps
            if step["event"] == "tool.check" and step["origin"]["tier"] == "core"
        ]
        answer = dispatch.answer
        refused = answer.value is not None and dispatch.spec.refusal_in(answer.value.data) is not None
        would = [settle for settle in settles if settle.get("would")]
        return SimulatedLine(line, answer, refused, chunks, checks, would)


def _check_of(record: Json, settles: list[Json]) -> SimulatedCheck:
    """Describe a `tool.check` by its dispatch record. Hooks settle from the inside out, so they are reversed."""
    own = [each for each in reversed(settles) if each["dispatch"] == record["dispatch"] and not each.get("shadow")]
    by = record.get("refused_by") or record.get("asked_by")
    if record["refused"]:
        return SimulatedCheck("deny", by, own)
    return SimulatedCheck("ask" if record.get("asked_by") else "allow", by, own)


@contextlib.asynccontextmanager
async def open_simulator(
    host_options: Mapping[str, Any], on_census: Callable[[Json], None]
) -> AsyncIterator[Simulator]:
    """Open a host with these arguments of `open_host`. What its plugins store is thrown away at the end."""
    records: list[Json] = []

    def take(record: Json) -> None:
        on_census(record)
        records.append(record)

    internal = InternalOptions(simulation=Simulation())
    with tempfile.TemporaryDirectory(prefix="hookfold-") as data_dir:
        async with open_host(
            cores=DRY_CORES, on_census=take, data_dir=data_dir, _internal=internal, **host_options
        ) as host:
            yield Simulator(host, records)
