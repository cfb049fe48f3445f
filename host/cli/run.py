"""`hookfold run`: the chain simulator."""

import codecs
import json
import tempfile
from typing import IO, Any, NamedTuple

import click
import trio
from rich.text import Text

from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.values import Answer, TraceEntry
from hookfold.host.cli import common, onion
from hookfold.host.cli.common import plain, to_json
from hookfold.host.cli.run_summary import Summary
from hookfold.host.config.config import Simulation
from hookfold.host.runtime.host import Host, internals_of
from hookfold.host.runtime.internals import InternalOptions
from hookfold.host.runtime.opening import open_host
from hookfold.host.simulation.events_file import Line, as_line, decode
from hookfold.host.simulation.playing import DRY_CORES, play
from hookfold.host.simulation.traffic import Json, Place, RecordedEvent
from hookfold.protocol.text import printable

#: With more events than this, only the summary is shown.
FEW = 20
_SHOWN_CHARACTERS = 200


class Played(NamedTuple):
    answer: Answer
    refused: bool
    chunks: list[Any] | None
    #: Census records: the settles of `tool.check` on the tool path, outermost first, and that dispatch's own.
    checks: list[tuple[list[Json], Json]]
    #: The settle of each shadow that would have acted.
    would: list[Json]


@click.command("run")
@click.argument("events", type=click.File("rb"))
@common.plugin_options
@common.census_option
@common.json_option
@click.option("--all", "show_all", is_flag=True, help=f"Draw every trace, even for more than {FEW} events.")
def command(events: IO[bytes], as_json: bool, show_all: bool, **host_options: Any) -> None:
    """Send events through the chain, to a core that executes nothing.

    EVENTS (or - for stdin) holds one {"event": ..., "input": {...}} a line. An optional "core" is what core answers:
    a result, or for a stream a list of chunks. "cwd" is where the agent is. A tool.call takes the whole tool path,
    command hooks aside. Exits 1 if a line or a plugin is in error, and 2 if nothing could run.
    """
    lines = {number: text for number, text in enumerate(events, 1) if text.removeprefix(codecs.BOM_UTF8).strip()}
    simulation = _Simulation(getattr(events, "name", "<stdin>"), as_json, draws=show_all or len(lines) <= FEW)
    with common.failing_clearly(), tempfile.TemporaryDirectory(prefix="hookfold-") as data_dir:
        trio.run(simulation.run, lines, host_options | {"data_dir": data_dir})
    if not as_json:
        simulation.summary.show()
    raise SystemExit(1 if simulation.summary.endings["errors"] or simulation.summary.not_loaded else 0)


class _Simulation:
    def __init__(self, file: str, as_json: bool, draws: bool) -> None:
        self._file, self._as_json, self._draws = file, as_json, draws and not as_json
        self.summary = Summary()
        #: The census of the line that is running.
        self._records: list[Json] = []

    def _take(self, record: Json) -> None:
        self.summary.take(record)
        self._records.append(record)

    async def run(self, lines: dict[int, bytes], host_options: dict[str, Any]) -> None:
        summary = self.summary
        internal = InternalOptions(simulation=Simulation())
        async with open_host(cores=DRY_CORES, on_census=self._take, _internal=internal, **host_options) as host:
            summary.census = str(internals_of(host).census_path or "")
            for plugin in host.plugins:
                if plugin.error:
                    summary.not_loaded.append(plugin.name)
                    click.echo(printable(f"{plugin.name} did not load: {plugin.error}"), err=True)
            with common.progress("events", len(lines), wanted=not self._draws and not self._as_json) as advance:
                for number, text in lines.items():
                    summary.endings[await self._run_line(host, number, text)] += 1
                    advance(1)

    async def _run_line(self, host: Host, number: int, text: bytes) -> str:
        try:
            played = await self._play(host, number, line := as_line(decode(text)))
        except InvalidEvent as invalid:
            click.echo(printable(f"{self._file}, line {number}: {invalid}"), err=True)
            return "errors"
        if self._as_json:
            click.echo(to_json({**_as_json(played), "line": number}))
        if self._draws:
            _draw(number, line, played)
        elif (error := played.answer.error) is not None:
            click.echo(printable(f"{self._file}, line {number}: {type(error).__name__}: {error}"), err=True)
        return "errors" if played.answer.error is not None else "refused" if played.refused else "answered"

    async def _play(self, host: Host, number: int, line: Line) -> Played:
        self._records.clear()
        recorded = RecordedEvent(Place(self._file, number), line.event, line.input, line.core, line.session, line.cwd)
        dispatch, _, chunks = await play(host, recorded)
        answer = dispatch.answer
        steps = [each for each in self._records if each["kind"] == "dispatch" and each.get("parent") == dispatch.id]
        own = {dispatch.id, *(step["dispatch"] for step in steps)}
        settles = [each for each in self._records if each["kind"] == "settle" and each["dispatch"] in own]
        checks = [
            ([each for each in settles[::-1] if each["dispatch"] == step["dispatch"] and not each.get("shadow")], step)
            for step in steps
            if step["event"] == "tool.check" and step["origin"]["tier"] == "core"
        ]
        refused = answer.value is not None and dispatch.spec.refusal_in(answer.value.data) is not None
        return Played(answer, refused, chunks, checks, [settle for settle in settles if settle.get("would")])


def _as_json(played: Played) -> dict[str, object]:
    answer = played.answer
    row = {"result": answer.value and answer.value.copy(), "trace": [dict(entry) for entry in answer.trace]}
    if played.chunks is not None:
        row["chunks"] = list(played.chunks)
    if played.checks:
        row["check"] = _decision(played.checks[-1][1])
    if played.would:
        row["would"] = [
            {key: each.get(key) for key in ("plugin", "event", "would", "refusal")} for each in played.would
        ]
    if answer.error is not None:
        row["error"] = f"{type(answer.error).__name__}: {answer.error}"
    return row


def _decision(check: Json) -> Json:
    decision = "deny" if check["refused"] else "ask" if check.get("asked_by") else "allow"
    return {"decision": decision, "by": check.get("refused_by") or check.get("asked_by")}


def _check_layers(played: Played, depth: int) -> list[onion.Layer]:
    """They ran within the core of `tool.call`."""
    layers = []
    for settles, check in played.checks:
        decision = _decision(check)
        for at, settle in enumerate(settles):
            said = f": {decision['decision']}" if decision["by"] == settle["plugin"] else ""
            notes = [f"on tool.check{said}", *filter(None, [settle.get("reason")])]
            layers.append(
                onion.Layer(settle["plugin"], settle["tier"], settle["outcome"], settle["self_ms"], notes, depth + at)
            )
    return layers


def _brief(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=repr)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"


def _notes(entry: TraceEntry, beneath: TraceEntry | None) -> list[str]:
    notes = [entry.reason] if entry.reason else []
    before, after = entry.received, beneath and beneath.received
    if isinstance(before, dict) and isinstance(after, dict):
        notes += [f"rewrote {key}: {_brief(value)}" for key, value in after.items() if before.get(key) != value]
        notes += [f"removed {key}" for key in before if key not in after]
    return notes


def _draw(number: int, line: Line, played: Played) -> None:
    out, answer = common.console(), played.answer
    out.print(Text.assemble((f"{number} ", "dim"), plain(line.event, "bold"), " ", plain(_brief(line.input))))
    layers = [
        onion.Layer(entry.plugin, entry.tier, entry.outcome, entry.ms, _notes(entry, beneath))
        for entry, beneath in zip(answer.trace, [*answer.trace[1:], None], strict=False)
    ]
    layers += _check_layers(played, len(layers))
    if answer.value is None:
        ending = plain(f"{type(answer.error).__name__}: {answer.error}", "bold red")
    else:
        shown = (
            answer.value.copy() if played.chunks is None else {"chunks": played.chunks, "result": answer.value.copy()}
        )
        ending = plain(_brief(shown), "bold red" if played.refused else "bold green")
    onion.draw(out, layers, ending)
    for settle in played.would:
        why = f": {settle['refusal']}" if settle.get("refusal") else ""
        out.print(plain(f"in shadow, {settle['plugin']} would {settle['would']} {settle['event']}{why}", "magenta"))
    out.print()
