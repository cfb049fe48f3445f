"""`hookfold census tail`, `stats` and `check`."""

import contextlib
import re
import resource
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, get_args

import click

from hookfold.host.census.calls import Refusals, RowAndLine, unfinished
from hookfold.host.census.inspection import CensusInspection
from hookfold.host.census.merge import Merged
from hookfold.host.census.reader import CensusRow, OnDamage
from hookfold.host.census.selection import selector
from hookfold.host.census.stats import summarise
from hookfold.host.census.writer import FILES
from hookfold.host.cli import common
from hookfold.host.cli.census import views
from hookfold.host.cli.common import CannotRun
from hookfold.host.config.config import Arguments, Config
from hookfold.host.config.files import absolute
from hookfold.protocol.text import printable
from hookfold.protocol.verdict import Outcome

_DEFAULT_LINES = 100
_AGO = re.compile(r"(\d+(?:\.\d+)?)\s*([smhd])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}

_file_argument = click.argument("files", nargs=-1, type=click.Path(dir_okay=False, path_type=Path))
_config_option = click.option("--config", metavar="FILE", help="Read the census that this hookfold.toml names.")


@click.group("census")
def command() -> None:
    """Read the census.

    FILES are merged by time, each with its rotated predecessors. The default is the one that a host would write.
    """


def _warn_of_damage(file: str, line: int, why: str) -> None:
    click.echo(printable(f"{file}{f', line {line} is skipped' if line else ''}: {why}"), err=True)


def _allow_open_files(count: int) -> None:
    """Raise the limit on open files if `count` comes near it, as when many machines' censuses are merged."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and count > soft // 2:
        with contextlib.suppress(ValueError, OSError):
            wanted = soft + count
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


@contextlib.contextmanager
def _reading(
    files: Sequence[Path], config: str | None, on_damage: OnDamage, *, may_wait: bool = False
) -> Iterator[Merged]:
    """Open these censuses, or else the configured one. An absent file is an error, unless `may_wait` is set."""
    with common.failing_clearly():
        if not files:
            files = [Path(str(Config(Arguments(config=[absolute(config)] if config else [])).census_files()[0].path))]
        _allow_open_files(FILES * len(files))
        with contextlib.closing(Merged(files, on_damage)) as census:
            for path in (reader.path for reader in census.readers if not reader.exists):
                if not may_wait:
                    raise CannotRun(f"there is no census at {path}")
                click.echo(printable(f"waiting for {path}"), err=True)
            yield census


def _moment(context: click.Context, parameter: click.Parameter, text: str | None) -> datetime | None:
    """Read an option's age or time as a moment."""
    try:
        if text and (ago := _AGO.fullmatch(text.strip())):
            return datetime.now(UTC) - timedelta(seconds=float(ago[1]) * _UNIT_SECONDS[ago[2]])
        return None if text is None else datetime.fromisoformat(text.strip()).astimezone()
    except (ValueError, OverflowError):
        raise click.BadParameter("give an age such as 15m, 2h or 7d, or a time such as 2030-01-31T09:00") from None


def _draw(files: Sequence[Path], config: str | None, dispatch: str) -> None:
    """Draw a dispatch, and those that it led to, such as its `tool.check`.

    Only their last records name their parent, so the census is read a second time for the rest.
    """
    with _reading(files, config, _warn_of_damage) as census:
        rows = [row for row, _ in census.read() if dispatch in (row.dispatch, row.parent)]
    children: dict[str | None, list[CensusRow]] = {row.dispatch: [] for row in rows if row.parent == dispatch}
    own = [row for row in rows if row.dispatch == dispatch]
    if not (own or children):
        raise click.ClickException(printable(f"the census has no dispatch {dispatch}"))
    if children:
        with _reading(files, config, lambda *damage: None) as census:
            for row, _ in census.read():
                children.get(row.dispatch, []).append(row)
    for drawn in filter(None, (own, *children.values())):
        views.draw_dispatch(drawn)


@command.command()
@_file_argument
@click.option("-f", "--follow", is_flag=True, help="Go on printing records as they are written.")
@click.option(
    "-n", "--lines", type=click.IntRange(0), help=f"The last N. Default: {_DEFAULT_LINES}, or all that match a filter."
)
@click.option("--all", "show_all", is_flag=True, help="From the first record.")
@click.option("--plugin", metavar="NAME", help="Its records, and the dispatches that it refused, rewrote or missed.")
@click.option("--event", metavar="NAME", help="An event, or noun.*")
@click.option("--outcome", type=click.Choice(get_args(Outcome)))
@click.option("--kind", metavar="KIND", help="settle, dispatch, failure, wedge, ...")
@click.option("--session", metavar="ID")
@click.option("--tool-use-id", metavar="ID")
@click.option(
    "--since", metavar="TIME", callback=_moment, help="An age (15m, 2h, 7d) or a time (local unless it says)."
)
@click.option("--until", metavar="TIME", callback=_moment)
@click.option("--failed-open", is_flag=True, help="Only gating hooks that failed and let the action through.")
@click.option("--refused", is_flag=True, help="One record for each refusal, with who refused and why.")
@click.option("--unfinished", "only_unfinished", is_flag=True, help="Dispatches that were in flight, and have no end.")
@click.option("--would", is_flag=True, help="What plugins in shadow would have done.")
@click.option("--dispatch", metavar="ID", help="Draw that dispatch's onion.")
@_config_option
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
    with _reading(files, config, _warn_of_damage, may_wait=follow) as census:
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
@_file_argument
@click.option("--since", metavar="TIME", callback=_moment, help="An age (15m, 2h, 7d) or a time.")
@_config_option
@common.json_option
def stats(files: Sequence[Path], since: datetime | None, config: str | None, as_json: bool) -> None:
    """Outcomes and self times for each hook, with those that failed open first."""
    selects = selector(since, None)
    damaged = 0

    def on_damage(file: str, line: int, why: str) -> None:
        nonlocal damaged
        damaged += 1
        _warn_of_damage(file, line, why)

    with _reading(files, config, on_damage) as census, common.progress("reading", census.size) as on_progress:
        census.report_progress(on_progress)
        summary = summarise((record for record in census.read() if selects(record[0])) if selects else census.read())
    summary["damaged"] = damaged
    if as_json:
        click.echo(common.to_json(summary))
    else:
        views.show_stats(summary)


@command.command()
@_file_argument
@click.option(
    "--expect", multiple=True, metavar="PLUGIN:EVENT", help="List the dispatches where core ran without its verdict."
)
@click.option("--since", metavar="TIME", callback=_moment, help="Report only what is newer: an age (24h) or a time.")
@click.option("--strict", is_flag=True, help="Also report a run with no chain, or with no close and no live host.")
@_config_option
def check(
    files: Sequence[Path], expect: tuple[str, ...], since: datetime | None, strict: bool, config: str | None
) -> None:
    """Look for edited, removed and inserted records. Exits 1 if there is one, or if an expected guard did not hold."""
    pairs = [text.rpartition(":") for text in expect]
    if not all(plugin and event and "*" not in event for plugin, _, event in pairs):
        raise click.BadParameter("give PLUGIN:EVENT, as in guard:tool.call", param_hint="--expect")
    inspection = CensusInspection([(plugin, event) for plugin, _, event in pairs], since, is_strict=strict)
    problems = 0
    with _reading(files, config, inspection.note_damage) as census:
        for problem in inspection.problems(census):
            problems += 1
            click.echo(printable(problem))
    for expected, times in inspection.times_held.items():
        click.echo(printable(f"{expected.plugin}:{expected.event} held: {times:,}"))
    click.echo(f"records: {inspection.records:,}, runs: {inspection.runs:,}, problems: {problems:,}")
    raise SystemExit(1 if problems else 0)
