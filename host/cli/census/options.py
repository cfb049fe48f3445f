"""What the `census` commands share: their files, their filters, and the opening of the census."""

import contextlib
import re
import resource
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import get_args

import click

from hookfold.host.base.errors import ConfigError
from hookfold.host.census.merge import Merged
from hookfold.host.census.reader import OnDamage
from hookfold.host.census.writer import FILES
from hookfold.host.cli import common
from hookfold.host.config.arguments import Arguments
from hookfold.host.config.config import Config, users_file
from hookfold.host.config.files import absolute
from hookfold.protocol.text import printable
from hookfold.protocol.verdict import Outcome

_AGO = re.compile(r"(\d+(?:\.\d+)?)\s*([smhd])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}
_DAYS_AGO = {"today": 0, "yesterday": 1}


def _moment(context: click.Context, parameter: click.Parameter, text: str | None) -> datetime | None:
    """Read an option's day, age or time as a moment."""
    if text is None:
        return None
    text = text.strip()
    try:
        if text.lower() in _DAYS_AGO:
            return datetime.combine(date.today() - timedelta(_DAYS_AGO[text.lower()]), time()).astimezone()
        if ago := _AGO.fullmatch(text):
            return datetime.now(UTC) - timedelta(seconds=float(ago[1]) * _UNIT_SECONDS[ago[2]])
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        message = "give today, yesterday, an age such as 15m, 2h or 7d, or a time such as 2030-01-31T09:00"
        raise click.BadParameter(message) from None


files = click.argument("files", nargs=-1, type=click.Path(dir_okay=False, path_type=Path))
config = click.option("--config", metavar="FILE", help="Read the census that this hookfold.toml names.")
since = click.option(
    "--since", metavar="TIME", callback=_moment, help="today, yesterday, an age (15m, 2h, 7d) or a local time."
)
until = click.option("--until", metavar="TIME", callback=_moment, help="The same. A day means its start.")
session = click.option("--session", metavar="ID", help="A session's id, or the start of it.")
project = click.option("--project", metavar="FOLDER", help="A project's folder, a folder in it, or its name.")
follow = click.option("-f", "--follow", is_flag=True, help="Go on printing as the census is written.")


def record_filters(command: common.F) -> common.F:
    """Add the filters that `tail` and `calls` have in common."""
    options = [
        session,
        since,
        until,
        click.option("--event", metavar="NAME", help="An event, or noun.*"),
        click.option("--outcome", type=click.Choice(get_args(Outcome)), help="How a hook settled."),
        click.option("--kind", metavar="KIND", help="settle, dispatch, failure, wedge, ..."),
        click.option("--tool-use-id", metavar="ID", help="The CLI's id for one call."),
        click.option("--failed-open", is_flag=True, help="Where a gating hook failed and let the action through."),
        click.option("--would", is_flag=True, help="What plugins in shadow would have done."),
        click.option("--unfinished", "only_unfinished", is_flag=True, help="What was in flight, and has no end."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def warn_of_damage(file: str, line: int, why: str) -> None:
    click.echo(printable(f"{file}{f', line {line} is skipped' if line else ''}: {why}"), err=True)


def _allow_open_files(count: int) -> None:
    """Raise the limit on open files if `count` comes near it, as when many machines' censuses are merged."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and count > soft // 2:
        with contextlib.suppress(ValueError, OSError):
            wanted = soft + count
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


def _configured_census(config: str | None) -> Path:
    """Return the census that a file names: the one given, or else the user's own if that can be read."""
    if config:
        return _census_named_by([absolute(config)])
    with contextlib.suppress(ConfigError):
        return _census_named_by([users_file()])
    return _census_named_by([])


def _census_named_by(files: list[Path]) -> Path:
    return Path(str(Config(Arguments(config=files)).census_files()[0].path))


@contextlib.contextmanager
def reading(
    files: Sequence[Path], config: str | None, on_damage: OnDamage = warn_of_damage, *, may_wait: bool = False
) -> Iterator[Merged]:
    """Open these censuses, or else the configured one. An absent file is an error, unless `may_wait` is set."""
    with common.failing_clearly():
        files = files or [_configured_census(config)]
        _allow_open_files(FILES * len(files))
        with contextlib.closing(Merged(files, on_damage)) as census:
            for path in (reader.path for reader in census.readers if not reader.exists):
                if not may_wait:
                    raise common.CannotRun(f"there is no census at {path}")
                click.echo(printable(f"waiting for {path}"), err=True)
            yield census
