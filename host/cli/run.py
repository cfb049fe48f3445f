"""`hookfold run`: the chain simulator."""

import codecs
import json
import tempfile
from collections.abc import AsyncIterator
from typing import IO, Any, NamedTuple

import click
import msgspec
import trio
from rich.text import Text

from hookfold.host.base.dry_cores import DEFAULT_CHUNKS, SERVED_BY_THE_EMBEDDER, default_result
from hookfold.host.base.errors import ConfigError, InvalidEvent
from hookfold.host.base.values import Answer, TraceEntry, Value
from hookfold.host.cli import common, onion
from hookfold.host.cli.common import plain, to_json
from hookfold.host.cli.run_summary import Summary
from hookfold.host.config.manifest import convert
from hookfold.host.runtime.host import Host
from hookfold.host.runtime.opening import open_host
from hookfold.protocol.catalogue import CATALOGUE, spec_of
from hookfold.protocol.text import printable

#: With more events than this, only the summary is shown.
FEW = 20
_SHOWN_CHARACTERS = 200


class Line(msgspec.Struct, forbid_unknown_fields=True):
    event: str
    input: dict[str, Any] = {}
    core: Any = None
    session: str | None = None
    cwd: str | None = None


class Played(NamedTuple):
    answer: Answer
    refused: bool = False
    chunks: list[Any] | None = None


@click.command("run")
@click.argument("events", type=click.File("rb"))
@common.plugin_options
@common.census_option
@common.json_option
@click.option("--all", "show_all", is_flag=True, help=f"Draw every trace, even for more than {FEW} events.")
def command(events: IO[bytes], as_json: bool, show_all: bool, **host_options: Any) -> None:
    """Send events through the chain, to a core that executes nothing.

    EVENTS (or - for stdin) holds one {"event": ..., "input": {...}} a line. An optional "core" is what core answers:
    a result, or for a stream a list of chunks. "cwd" is where the agent is. Exits 1 if a line or a plugin is in error,
    and 2 if nothing could run.
    """
    lines = {number: text for number, text in enumerate(events, 1) if text.removeprefix(codecs.BOM_UTF8).strip()}
    simulation = _Simulation(getattr(events, "name", "<stdin>"), as_json, draws=show_all or len(lines) <= FEW)
    with common.failing_clearly(), tempfile.TemporaryDirectory(prefix="hookfold-") as data_dir:
        trio.run(simulation.run, lines, host_options | {"data_dir": data_dir})
    if not as_json:
        simulation.summary.show()
    raise SystemExit(1 if simulation.summary.endings["errors"] or simulation.summary.not_loaded else 0)


def _parse(text: bytes) -> Line:
    try:
        return convert(json.loads(text.decode("utf-8-sig")), Line, "it is not an event")
    except UnicodeError:
        raise InvalidEvent("it is not UTF-8 text; save the file as UTF-8") from None
    except (ValueError, RecursionError, ConfigError) as error:
        why = (
            f"it is not JSON ({error.msg}, at column {error.colno})"
            if isinstance(error, json.JSONDecodeError)
            else error
        )
        raise InvalidEvent(f'{why}; each line must be one {{"event": ..., "input": {{...}}}}') from None


class _Simulation:
    def __init__(self, file: str, as_json: bool, draws: bool) -> None:
        self._file, self._as_json, self._draws = file, as_json, draws and not as_json
        self.summary = Summary()

    async def run(self, lines: dict[int, bytes], host_options: dict[str, Any]) -> None:
        summary = self.summary
        cores = {name: lambda e, name=name: default_result(CATALOGUE[name], e) for name in SERVED_BY_THE_EMBEDDER}
        async with open_host(cores=cores, on_census=summary.take, **host_options) as host:
            summary.census = str(host._census_path or "")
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
            played = await _play(host, line := _parse(text))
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


class _Collector(list[Any]):
    async def send(self, chunk: Value) -> None:
        self.append(chunk.copy())


async def _play(host: Host, line: Line) -> Played:
    spec = host._spec(line.event) or spec_of(line.event)

    async def chunks(e: object) -> AsyncIterator[object]:
        for chunk in DEFAULT_CHUNKS if line.core is None else line.core if isinstance(line.core, list) else [line.core]:
            yield chunk

    def answered(e: dict[str, Any]) -> object:
        return default_result(spec, e) if line.core is None else line.core

    core, collected = (chunks, _Collector()) if spec.streams else (answered, None)
    answer = await host._simulate(line.event, line.input, core, line.session, line.cwd, collected)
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
