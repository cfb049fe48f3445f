"""`hookfold run`: the chain simulator."""

import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from typing import IO, Any, NamedTuple

import click
import msgspec
import trio
from rich.table import Table
from rich.text import Text

from hookfold.host.cli import common, onion
from hookfold.host.cli.common import CannotRun, plain, to_json
from hookfold.host.engine import Engine
from hookfold.host.errors import InvalidEvent
from hookfold.host.opening import open_host
from hookfold.host.stand_ins import DEFAULT_CHUNKS, SERVED_BY_THE_EMBEDDER, default_result
from hookfold.host.values import Answer, TraceEntry, Value
from hookfold.protocol.catalogue import CATALOGUE

#: With more events than this, only the summary is shown.
FEW = 20
_SHOWN_CHARACTERS = 200


class Line(msgspec.Struct, forbid_unknown_fields=True):
    event: str
    input: dict[str, Any] = {}
    core: Any = None
    session: str | None = None


class Played(NamedTuple):
    answer: Answer
    refused: bool = False
    chunks: list[Any] | None = None


@click.command("run")
@click.argument("events", type=click.File(encoding="utf-8-sig"))
@common.plugin_options
@common.census_option
@common.json_option
@click.option("--all", "show_all", is_flag=True, help=f"Draw every trace, even for more than {FEW} events.")
def command(events: IO[str], as_json: bool, show_all: bool, **host_options: Any) -> None:
    """Send events through the chain, to a core that executes nothing.

    EVENTS (or - for stdin) holds one {"event": ..., "input": {...}} a line. An optional "core" is what core answers:
    a result, or for a stream a list of chunks. Exits 1 if an event ends in an error, and 2 if none could be run.
    """
    lines = dict(_read(events))
    with common.failing_clearly(), tempfile.TemporaryDirectory(prefix="hookfold-") as data_dir:
        summary = trio.run(
            _simulate, lines, as_json, show_all or len(lines) <= FEW, host_options | {"data_dir": data_dir}
        )
    if not as_json:
        summary.show()
    raise SystemExit(1 if summary.endings["errors"] else 0)


def _read(events: IO[str]) -> Iterator[tuple[int, Line]]:
    number = 0
    try:
        for number, text in enumerate(events, 1):
            if text.strip():
                yield number, msgspec.json.decode(text, type=Line)
    except UnicodeError as error:
        raise CannotRun(f"{events.name} is not UTF-8 text; save it as UTF-8 ({error})") from None
    except (msgspec.DecodeError, RecursionError) as error:
        expected = 'each line must be one {"event": ..., "input": {...}}'
        raise CannotRun(f"{events.name}, line {number}: {error}; {expected}") from None


async def _simulate(lines: dict[int, Line], as_json: bool, draws: bool, host_options: dict[str, Any]) -> "_Summary":
    summary = _Summary()
    cores = {name: lambda e, name=name: default_result(CATALOGUE[name], e) for name in SERVED_BY_THE_EMBEDDER}
    async with open_host(cores=cores, on_census=summary.take, **host_options) as host:
        summary.census = str(host._engine.census.writers[0].path)
        with common.progress("events", len(lines), wanted=not draws and not as_json) as advance:
            for number, line in lines.items():
                played = await _play(host._engine, line)
                error = played.answer.error
                summary.endings["errors" if error is not None else "refused" if played.refused else "answered"] += 1
                if as_json:
                    click.echo(to_json(_as_json(played)))
                elif draws:
                    _draw(number, line, played)
                if error is not None and (as_json or not draws):
                    click.echo(plain(f"line {number}: {type(error).__name__}: {error}").plain, err=True)
                advance(1)
    return summary


class _Collector(list[Any]):
    async def send(self, chunk: Value) -> None:
        self.append(chunk.copy())


async def _play(engine: Engine, line: Line) -> Played:
    """Beneath `host.dispatch`, so that an error keeps its trace and no command hook runs."""

    async def chunks(e: object) -> AsyncIterator[object]:
        for chunk in DEFAULT_CHUNKS if line.core is None else line.core if isinstance(line.core, list) else [line.core]:
            yield chunk

    try:
        dispatch = engine.prepare(line.event, line.input, None, line.session)
    except InvalidEvent as error:
        return Played(Answer(None, error))
    spec, collected = dispatch.spec, _Collector() if dispatch.spec.streams else None
    dispatch.core = chunks if spec.streams else lambda e: default_result(spec, e) if line.core is None else line.core
    answer = await dispatch.run(collected)
    return Played(answer, answer.value is not None and spec.refusal_in(answer.value.data) is not None, collected)


def _as_json(played: Played) -> dict[str, object]:
    answer = played.answer
    row = {"result": answer.value and answer.value.copy(), "trace": [dict(entry) for entry in answer.trace]}
    if played.chunks is not None:
        row["chunks"] = list(played.chunks)
    if answer.error is not None:
        row["error"] = f"{type(answer.error).__name__}: {answer.error}"
    return row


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
    if answer.value is None:
        ending = plain(f"{type(answer.error).__name__}: {answer.error}", "bold red")
    else:
        shown = (
            answer.value.copy() if played.chunks is None else {"chunks": played.chunks, "result": answer.value.copy()}
        )
        ending = plain(_brief(shown), "bold red" if played.refused else "bold green")
    onion.draw(out, layers, ending)
    out.print()


class _Summary:
    def __init__(self) -> None:
        self.endings: Counter[str] = Counter()
        self.census = ""
        self._outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        self._self_ms: dict[str, float] = defaultdict(float)
        self._failed_open: Counter[str] = Counter()

    def take(self, record: dict[str, Any]) -> None:
        if record["kind"] == "settle":
            self._outcomes[record["plugin"]][record["outcome"]] += 1
            self._self_ms[record["plugin"]] += record["self_ms"]
            self._failed_open[record["plugin"]] += record.get("failed_open", False)
        elif record["kind"] in ("log", "refused", "denied", "warning", "wedge", "crash", "quarantine"):
            click.echo(record["msg"], err=True)

    def show(self) -> None:
        out, total = common.console(), self.endings.total()
        endings = ", ".join(f"{self.endings[name]:,} {name}" for name in ("answered", "refused", "errors"))
        out.print(f"{total:,} event{'s' * (total != 1)}: {endings}", style="bold")
        table = Table("plugin", "mean self time", "outcomes", box=None, pad_edge=False, header_style="dim")
        for plugin, outcomes in sorted(self._outcomes.items()):
            counts = [Text(f"{count:,} {name}", common.OUTCOME_STYLES[name]) for name, count in outcomes.most_common()]
            if self._failed_open[plugin]:
                counts[-1].append(f" ({self._failed_open[plugin]:,} failed open)", "bold red")
            table.add_row(
                plain(plugin), common.duration(self._self_ms[plugin] / outcomes.total()), Text(", ").join(counts)
            )
        if self._outcomes:
            out.print(table)
        out.print(plain(f"census: {self.census}", "dim"))
