"""`hookfold census`, with `tail`, `stats` and `check`."""

import contextlib
import sys
from collections import deque
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from hookfold.host.census.inspection import CensusInspection
from hookfold.host.census.reader import CensusRow
from hookfold.host.census.refusals import Refusals, RowAndLine, unfinished
from hookfold.host.census.selection import selector
from hookfold.host.census.stats import summarise
from hookfold.host.cli import common
from hookfold.host.cli.census import options, views
from hookfold.host.cli.census.listings import calls, sessions
from hookfold.host.cli.census.options import reading, warn_of_damage
from hookfold.protocol.text import printable

_DEFAULT_LINES = 100


@click.group("census", commands=[calls, sessions])
def command() -> None:
    """Read the census: what agents did, and what hooks did about it.

    FILES are merged by time, each with its rotated predecessors. The default is the one that your hosts write.
    """


def _draw(files: Sequence[Path], config: str | None, dispatch: str) -> None:
    """Draw a dispatch, and those that it led to, such as its `tool.check`.

    Only their last records name their parent, so the census is read a second time for the rest.
    """
    with reading(files, config) as census:
        rows = [row for row, _ in census.read() if dispatch in (row.dispatch, row.parent)]
    children: dict[str | None, list[CensusRow]] = {row.dispatch: [] for row in rows if row.parent == dispatch}
    own = [row for row in rows if row.dispatch == dispatch]
    if not (own or children):
        raise click.ClickException(printable(f"the census has no dispatch {dispatch}"))
    if children:
        with reading(files, config, lambda *damage: None) as census:
            for row, _ in census.read():
                children.get(row.dispatch, []).append(row)
    for drawn in filter(None, (own, *children.values())):
        views.draw_dispatch(drawn)


@command.command()
@options.files
@options.follow
@click.option(
    "-n", "--lines", type=click.IntRange(0), help=f"The last N. Default: {_DEFAULT_LINES}, or all that match a filter."
)
@click.option("--all", "show_all", is_flag=True, help="From the first record.")
@click.option("--plugin", metavar="NAME", help="Its records, and the dispatches that it refused, rewrote or missed.")
@click.option("--refused", is_flag=True, help="One record for each refusal, with who refused and why.")
@options.record_filters
@click.option("--dispatch", metavar="ID", help="Draw that dispatch's way through the hooks.")
@options.config
@common.json_option
def tail(
    files: Sequence[Path],
    config: str | None,
    follow: bool,
    lines: int | None,
    show_all: bool,
    refused: bool,
    only_unfinished: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """Print the latest records."""
    if only_unfinished and (follow or refused):
        raise click.UsageError("--unfinished goes with neither --follow nor --refused")
    if filters["dispatch"] and not (as_json or follow or refused or only_unfinished):
        _draw(files, config, filters["dispatch"])
        return
    selects = selector(**filters)
    refusals = Refusals()
    if lines is None and not (selects or show_all or refused or only_unfinished):
        lines = _DEFAULT_LINES

    def wanted(records: Iterable[RowAndLine]) -> Iterable[RowAndLine]:
        if only_unfinished:
            records = unfinished(records)
        elif refused and (filters["event"] or filters["dispatch"]):  # these may ask for a step of a call
            records = (record for record in records if record[0].kind == "dispatch" and record[0].refused)
        elif refused:
            records = refusals.among(records, is_final=not follow)
        return (record for record in records if not selects or selects(record[0]))

    show = views.print_json if as_json else views.line_printer()
    with reading(files, config, may_wait=follow) as census:
        records = wanted(census.read(is_final=not follow))
        if lines is not None:
            records = deque(records, lines)
        for row, line in records:
            show(row, line)
        if follow:
            with contextlib.suppress(KeyboardInterrupt):
                for row, line in wanted(census.follow(sys.stdout.flush)):
                    show(row, line)


@command.command()
@options.files
@options.since
@options.config
@common.json_option
def stats(files: Sequence[Path], since: datetime | None, config: str | None, as_json: bool) -> None:
    """Outcomes and self times for each hook, with those that failed open first."""
    selects = selector(since, None)
    damaged = 0

    def on_damage(file: str, line: int, why: str) -> None:
        nonlocal damaged
        damaged += 1
        warn_of_damage(file, line, why)

    with reading(files, config, on_damage) as census, common.progress("reading", census.size) as on_progress:
        census.report_progress(on_progress)
        summary = summarise((record for record in census.read() if selects(record[0])) if selects else census.read())
    summary["damaged"] = damaged
    if as_json:
        click.echo(common.to_json(summary))
    else:
        views.show_stats(summary)


@command.command()
@options.files
@click.option(
    "--expect", multiple=True, metavar="PLUGIN:EVENT", help="List the dispatches where core ran without its verdict."
)
@options.since
@click.option("--strict", is_flag=True, help="Also report a run that is missing, has no chain, or was cut off.")
@options.config
def check(
    files: Sequence[Path], expect: tuple[str, ...], since: datetime | None, strict: bool, config: str | None
) -> None:
    """Look for edited, removed and inserted records.

    Exits 1 if there is one, if an expected guard did not hold, or if there is nothing to check.
    """
    pairs = [text.rpartition(":") for text in expect]
    if not all(plugin and event and "*" not in event for plugin, _, event in pairs):
        raise click.BadParameter("give PLUGIN:EVENT, as in guard:tool.call", param_hint="--expect")
    inspection = CensusInspection([(plugin, event) for plugin, _, event in pairs], since, is_strict=strict)
    problems = 0
    with reading(files, config, inspection.note_damage) as census:
        for problem in inspection.problems(census):
            problems += 1
            click.echo(printable(problem))
    for expected, times in inspection.times_held.items():
        click.echo(printable(f"{expected.plugin}:{expected.event} held: {times:,}"))
    click.echo(f"records: {inspection.records:,}, runs: {inspection.runs:,}, problems: {problems:,}")
    raise SystemExit(1 if problems else 0)
