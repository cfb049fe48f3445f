"""`hookfold census calls` and `sessions`: what agents did, for a person to read."""

import contextlib
import functools
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from hookfold.host.census.calls import CallReader, RecordedCall, sessions_in
from hookfold.host.census.selection import selector
from hookfold.host.cli import common
from hookfold.host.cli.census import call_views, options

_LINES_BEFORE_FOLLOWING = 20
#: The filters that pick a call if they pass any one of its records.
_OF_RECORDS = ("event", "outcome", "kind", "failed_open", "would", "dispatch")


def _project_test(wanted: str | None) -> Callable[[str | None], bool]:
    """Return a test for whether a project has that name, or holds that folder, or lies in it."""
    folder = Path(os.path.realpath(os.path.expanduser(wanted or ".")))

    @functools.cache
    def is_wanted(project: str | None) -> bool:
        if not (wanted and project):
            return not wanted
        is_inside = folder.is_relative_to(project) and folder.exists() and Path(project) not in _NO_PROJECTS
        return Path(project).name == wanted or Path(project).is_relative_to(folder) or is_inside

    return is_wanted


_NO_PROJECTS = (Path("/"), Path(os.path.realpath(os.path.expanduser("~"))))


@click.command()
@options.files
@options.follow
@click.option(
    "-n", "--lines", type=click.IntRange(0), help=f"The last N. Default: all, or {_LINES_BEFORE_FOLLOWING} with -f."
)
@click.option("--all", "show_all", is_flag=True, help="With -f, from the first call.")
@options.project
@click.option("--refused", is_flag=True, help="Those that a plugin or hookfold refused.")
@click.option("--plugin", metavar="NAME", help="Those that it refused, asked about, rewrote or masked, or would have.")
@options.record_filters
@click.option("--dispatch", metavar="ID", help="The call that has this dispatch.")
@options.config
@common.json_option
def calls(
    files: Sequence[Path],
    config: str | None,
    follow: bool,
    lines: int | None,
    show_all: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """Print one line for each tool call, oldest first."""
    if filters["only_unfinished"] and follow:
        raise click.UsageError("--unfinished does not go with --follow")
    of_records = {name: filters[name] for name in _OF_RECORDS if filters[name]}
    reader = CallReader(selector(None, None, **of_records, plugin=filters["plugin"]) if of_records else None)
    wanted = _call_filter(filters, is_by_records=bool(of_records))
    show = call_views.print_json if as_json else call_views.CallPrinter().show
    if follow and lines is None and not show_all:
        lines = _LINES_BEFORE_FOLLOWING

    def show_each(found: Iterable[RecordedCall]) -> bool:
        has_shown = False
        for call in found:
            show(call)
            has_shown = True
        return has_shown

    def show_ended() -> None:
        show_each(filter(wanted, reader.rest(only_ended=True)))
        sys.stdout.flush()

    with options.reading(files, config, may_wait=follow) as census:

        def so_far() -> Iterator[RecordedCall]:
            yield from reader.among(census.read(is_final=not follow))
            yield from reader.rest(only_ended=follow)

        found = filter(wanted, so_far())
        if not show_each(found if lines is None else deque(found, lines)) and not (follow or as_json):
            click.echo("no call matches" if any(filters.values()) else "the census has no tool call", err=True)
        if follow:
            with contextlib.suppress(KeyboardInterrupt):
                show_each(filter(wanted, reader.among(census.follow(show_ended))))


def _call_filter(filters: dict[str, Any], *, is_by_records: bool) -> Callable[[RecordedCall], bool]:
    is_in_project = _project_test(filters["project"])
    tests: dict[str, Callable[[RecordedCall, Any], bool]] = {
        "session": lambda call, start: (call.row.session or "").startswith(start),
        "since": lambda call, moment: bool(call.time >= moment),
        "until": lambda call, moment: bool(call.time <= moment),
        "project": lambda call, _: is_in_project(call.project),
        "tool_use_id": lambda call, name: bool(call.row.tool_use_id == name),
        "refused": lambda call, _: call.verdict == "refused",
        "only_unfinished": lambda call, _: not call.has_ended,
        "plugin": lambda call, name: is_by_records or name in call.plugins(),
    }
    given = [(test, filters[name]) for name, test in tests.items() if filters[name]]
    return lambda call: (call.is_selected or not is_by_records) and all(test(call, value) for test, value in given)


@click.command()
@options.files
@options.project
@options.session
@options.since
@options.until
@options.config
@common.json_option
def sessions(
    files: Sequence[Path],
    project: str | None,
    session: str | None,
    since: datetime | None,
    until: datetime | None,
    config: str | None,
    as_json: bool,
) -> None:
    """Print one line for each session, oldest first. A session that was open at any time in the span counts whole."""
    is_in_project = _project_test(project)
    with options.reading(files, config) as census:
        known = sessions_in(census.read())
    found = [
        one
        for one in known
        if (since is None or one.last >= since) and (until is None or one.first <= until)
        if (one.session or "").startswith(session or "") and is_in_project(one.project)
    ]
    if as_json:
        for one in found:
            print(common.to_json(one))
    elif found:
        call_views.show_sessions(found, known)
    else:
        click.echo("no session matches" if known else "the census has no session", err=True)
