"""`hookfold run`: the chain simulator."""

import json
from typing import IO, Any

import click
import trio
from rich.table import Table
from rich.text import Text

from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.values import Json, TraceEntry
from hookfold.host.census.records import traceback_text
from hookfold.host.cli import common, onion
from hookfold.host.cli.common import plain, to_json
from hookfold.host.simulation.events_file import numbered_lines
from hookfold.host.simulation.simulator import SimulatedLine, Simulator, open_simulator
from hookfold.host.simulation.tally import RunTally
from hookfold.host.simulation.traffic import Place
from hookfold.protocol.text import printable

#: With more events than this, only the summary is shown.
FEW = 20
_SHOWN_CHARACTERS = 200
#: The kinds of census record whose message goes to stderr at once.
_ECHOED_KINDS = ("log", "denied", "warning", "wedge", "crash", "quarantine")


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
    lines = dict(numbered_lines(events))
    draws = not as_json and (show_all or len(lines) <= FEW)
    printer = _RunPrinter(getattr(events, "name", "<stdin>"), as_json, draws)
    with common.failing_clearly():
        trio.run(printer.run, lines, host_options)
    if not as_json:
        printer.show_summary()
    raise SystemExit(1 if printer.tally.endings["errors"] or printer.not_loaded else 0)


class _RunPrinter:
    """Gives the simulator each line, and prints what comes of it. The command has one for its whole run.

    Results go to stdout. Errors, and what plugins log, go to stderr as they happen.
    """

    def __init__(self, file: str, as_json: bool, draws: bool) -> None:
        self._file = file
        self._as_json = as_json
        self._draws = draws
        self.tally = RunTally()
        self.not_loaded: list[str] = []
        self._census_path = ""
        self._shown_tracebacks: set[tuple[str, tuple[str, ...]]] = set()

    async def run(self, lines: dict[int, bytes], host_options: dict[str, Any]) -> None:
        async with open_simulator(host_options, self._take_record) as simulator:
            self._census_path = simulator.census_path
            for name, error in simulator.load_errors:
                self.not_loaded.append(name)
                click.echo(printable(f"{name} did not load: {error}"), err=True)
            with common.progress("events", len(lines), wanted=not self._draws and not self._as_json) as advance:
                for number, text in lines.items():
                    self.tally.endings[await self._run_line(simulator, number, text)] += 1
                    advance(1)

    def _take_record(self, record: Json) -> None:
        """Count a census record, and print it if the plugin's author should see it. A traceback is printed once."""
        self.tally.take(record)
        frames = tuple(record.get("traceback", ()))
        if record["kind"] in _ECHOED_KINDS:
            click.echo(record["msg"], err=True)
        elif frames and record["kind"] not in ("settle", "dispatch"):
            if (record["plugin"], frames) not in self._shown_tracebacks:
                click.echo(traceback_text(record), err=True)
            self._shown_tracebacks.add((record["plugin"], frames))

    async def _run_line(self, simulator: Simulator, number: int, text: bytes) -> str:
        """Play and print one line. Return the heading under which it counts."""
        try:
            played = await simulator.play(Place(self._file, number), text)
        except InvalidEvent as invalid:
            click.echo(printable(f"{self._file}, line {number}: {invalid}"), err=True)
            return "errors"
        if self._as_json:
            click.echo(to_json({**_as_json(played), "line": number}))
        if self._draws:
            _draw(number, played)
        elif (error := played.answer.error) is not None:
            click.echo(printable(f"{self._file}, line {number}: {type(error).__name__}: {error}"), err=True)
        return played.ending

    def show_summary(self) -> None:
        out = common.console()
        endings = ", ".join(f"{self.tally.endings[name]:,} {name}" for name in ("answered", "refused", "errors"))
        out.print(f"{common.counted(self.tally.endings.total(), 'event')}: {endings}", style="bold")
        table = _plugin_table(self.tally)
        if table.row_count:
            out.print(table)
        if self.not_loaded:
            out.print(plain(f"not loaded: {', '.join(self.not_loaded)}", "bold red"))
        if self._census_path:
            out.print(plain(f"census: {self._census_path}", "dim"))


def _plugin_table(tally: RunTally) -> Table:
    """Return a table with a row for each plugin whose hooks ran."""
    table = Table("plugin", "mean self time", "outcomes", box=None, pad_edge=False, header_style="dim")
    for name, plugin in sorted(tally.plugins.items()):
        if not plugin.outcomes:
            continue
        counts = [
            Text(f"{count:,} {outcome}", common.OUTCOME_STYLES[outcome])
            for outcome, count in plugin.outcomes.most_common()
        ]
        if plugin.failed_open:
            counts[-1].append(f" ({plugin.failed_open:,} failed open)", "bold red")
        counts += [Text(f"{action} {count:,}", "bold") for action, count in plugin.actions.most_common()]
        table.add_row(plain(name), common.duration(plugin.self_ms / plugin.outcomes.total()), Text(", ").join(counts))
    return table


def _as_json(played: SimulatedLine) -> dict[str, object]:
    answer = played.answer
    row = {"result": answer.value and answer.value.copy(), "trace": [dict(entry) for entry in answer.trace]}
    if played.chunks is not None:
        row["chunks"] = list(played.chunks)
    if played.checks:
        row["check"] = {"decision": played.checks[-1].decision, "by": played.checks[-1].by}
    if played.would:
        row["would"] = [
            {key: each.get(key) for key in ("plugin", "event", "would", "refusal")} for each in played.would
        ]
    if answer.error is not None:
        row["error"] = f"{type(answer.error).__name__}: {answer.error}"
    return row


def _check_layers(played: SimulatedLine, depth: int) -> list[onion.Layer]:
    """Return a layer for each `tool.check` hook. They start at `depth`, as they ran within `tool.call`'s core."""
    layers = []
    for check in played.checks:
        for at, settle in enumerate(check.settles):
            decided = f": {check.decision}" if check.by == settle["plugin"] else ""
            notes = [f"on tool.check{decided}", *filter(None, [settle.get("reason")])]
            layers.append(
                onion.Layer(settle["plugin"], settle["tier"], settle["outcome"], settle["self_ms"], notes, depth + at)
            )
    return layers


def _brief(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=repr)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"


def _notes(entry: TraceEntry, beneath: TraceEntry | None) -> list[str]:
    """Return why a link settled as it did, and how it changed the event for the link beneath it."""
    notes = [entry.reason] if entry.reason else []
    before, after = entry.received, beneath and beneath.received
    if isinstance(before, dict) and isinstance(after, dict):
        notes += [f"rewrote {key}: {_brief(value)}" for key, value in after.items() if before.get(key) != value]
        notes += [f"removed {key}" for key in before if key not in after]
    return notes


def _draw(number: int, played: SimulatedLine) -> None:
    out = common.console()
    line, answer = played.line, played.answer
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
