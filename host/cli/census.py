"""`hookfold census tail`, `stats` and `check`."""

import contextlib
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, get_args

import click

from hookfold.host.census.check import Expectation, Gaps
from hookfold.host.census.reader import OnDamage, Reader, Row
from hookfold.host.census.stats import summarise
from hookfold.host.cli import census_views, common
from hookfold.host.cli.common import CannotRun
from hookfold.host.config.config import Arguments, Config
from hookfold.host.config.files import absolute
from hookfold.protocol.text import printable
from hookfold.protocol.verdict import Outcome

_DEFAULT_LINES = 100
_AGO = re.compile(r"(\d+(?:\.\d+)?)\s*([smhd])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}

_file_argument = click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
_config_option = click.option("--config", metavar="FILE", help="Read the census that this hookfold.toml names.")


@click.group("census")
def command() -> None:
    """Read the census. FILE is read with its rotated predecessors; the default is the one that a host would write."""


def _warn_of_damage(file: str, line: int, why: str) -> None:
    click.echo(printable(f"{file}{f', line {line} is skipped' if line else ''}: {why}"), err=True)


@contextlib.contextmanager
def _reading(file: Path | None, config: str | None, on_damage: OnDamage, *, may_wait: bool = False) -> Iterator[Reader]:
    with common.failing_clearly():
        path = file or Path(str(Config(Arguments(config=[absolute(config)] if config else [])).census_files()[0].path))
        with contextlib.closing(Reader(path, on_damage)) as reader:
            if not reader.exists and not may_wait:
                raise CannotRun(f"there is no census at {path}")
            if not reader.exists:
                click.echo(printable(f"waiting for {path}"), err=True)
            yield reader


def _moment(context: click.Context, parameter: click.Parameter, text: str | None) -> datetime | None:
    try:
        if text and (ago := _AGO.fullmatch(text.strip())):
            return datetime.now(UTC) - timedelta(seconds=float(ago[1]) * _UNIT_SECONDS[ago[2]])
        return None if text is None else datetime.fromisoformat(text.strip()).astimezone()
    except (ValueError, OverflowError):
        raise click.BadParameter("give an age such as 15m, 2h or 7d, or a time such as 2030-01-31T09:00") from None


def _selector(since: datetime | None, until: datetime | None, **fields: Any) -> Callable[[Row], bool] | None:
    """None if every record is wanted."""
    wanted = {name: value for name, value in fields.items() if value}
    if not (wanted or since or until):
        return None

    def has(row: Row, name: str, value: Any) -> bool:
        if name == "plugin" and any(link.plugin == value for link in row.not_run):
            return True
        if name == "event" and value.endswith(".*"):
            return (row.event or "").startswith(value[:-1])
        return bool(getattr(row, name) == value) and (name != "outcome" or row.kind == "settle")

    def selects(row: Row) -> bool:
        if (since and row.time.astimezone() < since) or (until and row.time.astimezone() > until):
            return False
        return all(has(row, name, value) for name, value in wanted.items())

    return selects


def _draw(file: Path | None, config: str | None, dispatch: str) -> None:
    """With the dispatches that it led to, such as its `tool.check`. Only their last records name it."""
    with _reading(file, config, _warn_of_damage) as reader:
        rows = [row for row, _ in reader.read() if dispatch in (row.dispatch, row.parent)]
    children: dict[str | None, list[Row]] = {row.dispatch: [] for row in rows if row.parent == dispatch}
    if not (own := [row for row in rows if row.dispatch == dispatch]) and not children:
        raise click.ClickException(printable(f"the census has no dispatch {dispatch}"))
    if children:
        with _reading(file, config, lambda *damage: None) as reader:
            for row, _ in reader.read():
                children.get(row.dispatch, []).append(row)
    for drawn in filter(None, (own, *children.values())):
        census_views.draw_dispatch(drawn)


@command.command()
@_file_argument
@click.option("-f", "--follow", is_flag=True, help="Go on printing records as they are written.")
@click.option(
    "-n", "--lines", type=click.IntRange(0), help=f"The last N. Default: {_DEFAULT_LINES}, or all that match a filter."
)
@click.option("--all", "show_all", is_flag=True, help="From the first record.")
@click.option("--plugin", metavar="NAME", help="Its records, and the dispatches in which it did not run.")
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
@click.option("--dispatch", metavar="ID", help="Draw that dispatch's onion.")
@_config_option
@common.json_option
def tail(
    file: Path | None,
    config: str | None,
    follow: bool,
    lines: int | None,
    show_all: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """Print the latest records."""
    if filters["dispatch"] and not as_json and not follow:
        _draw(file, config, filters["dispatch"])
        return
    selects = _selector(**filters)
    if lines is None and selects is None and not show_all:
        lines = _DEFAULT_LINES
    show = census_views.print_json if as_json else census_views.line_printer()
    with _reading(file, config, _warn_of_damage, may_wait=follow) as reader:
        records = (record for record in reader.read(is_final=not follow) if not selects or selects(record[0]))
        for row, line in records if lines is None else deque(records, lines):
            show(row, line)
        with contextlib.suppress(KeyboardInterrupt):
            for row, line in reader.follow(sys.stdout.flush) if follow else ():
                if not selects or selects(row):
                    show(row, line)


@command.command()
@_file_argument
@click.option("--since", metavar="TIME", callback=_moment, help="An age (15m, 2h, 7d) or a time.")
@_config_option
@common.json_option
def stats(file: Path | None, since: datetime | None, config: str | None, as_json: bool) -> None:
    """Outcomes and self times for each hook, with those that failed open first."""
    selects, damaged = _selector(since, None), 0

    def on_damage(file: str, line: int, why: str) -> None:
        nonlocal damaged
        damaged += 1
        _warn_of_damage(file, line, why)

    with (
        _reading(file, config, on_damage) as reader,
        common.progress("reading", reader.size) as reader.on_progress,
    ):
        summary = summarise((record for record in reader.read() if selects(record[0])) if selects else reader.read())
    summary["damaged"] = damaged
    if as_json:
        click.echo(common.to_json(summary))
    else:
        census_views.show_stats(summary)


@command.command()
@_file_argument
@click.option(
    "--expect", multiple=True, metavar="PLUGIN:EVENT", help="List the dispatches where core ran without its verdict."
)
@click.option("--since", metavar="TIME", callback=_moment, help="Report only what is newer: an age (24h) or a time.")
@_config_option
def check(file: Path | None, expect: tuple[str, ...], since: datetime | None, config: str | None) -> None:
    """Look for gaps and damaged records. Exits 1 if there is one, or if an expected guard gave no verdict."""
    pairs = [text.rpartition(":") for text in expect]
    if not all(plugin and event and "*" not in event for plugin, _, event in pairs):
        raise click.BadParameter("give PLUGIN:EVENT, as in guard:tool.call", param_hint="--expect")
    held = {Expectation(plugin, event): 0 for plugin, _, event in pairs}
    problems = records = 0
    found: list[str] = []  # damage has no time of its own, and takes that of the next record

    def report() -> None:
        nonlocal problems
        problems += len(found)
        for problem in found:
            click.echo(printable(problem))

    with _reading(file, config, lambda name, line, why: found.append(f"damaged: {name}, line {line}: {why}")) as reader:
        gaps = Gaps(reader.is_truncated)
        for row, _ in reader.read():
            records += 1
            for take in (gaps.take, *(expected.take for expected in held)):
                found += take(row)
            if since is None or row.time.astimezone() >= since:
                report()
                for expected in held:
                    held[expected] += expected.has_just_held
            found.clear()
    found += [
        f"unguarded: the census has no sign that {expected.plugin} ever had a hook on {expected.event}"
        for expected in held
        if not expected.was_seen
    ]
    report()
    for expected, times in held.items():
        click.echo(printable(f"{expected.plugin}:{expected.event} held: {times:,}"))
    click.echo(f"records: {records:,}, runs: {len(gaps.last_seqs):,}, problems: {problems:,}")
    raise SystemExit(1 if problems else 0)
