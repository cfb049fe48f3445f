"""How `census calls` and `census sessions` print. Every field may be somebody else's text.

Lines are made by hand, and not by rich, which would take a hundred times as long over a large census.
"""

import itertools
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from datetime import date

import click
from rich.cells import cell_len, chop_cells
from rich.text import Text

from hookfold.host.census.calls import RecordedCall, RecordedSession
from hookfold.host.census.masking import masked
from hookfold.host.cli import common
from hookfold.protocol.text import printable

_COLOURS = {"ran": "green", "refused": "red", "declined": "yellow", "unknown": "magenta"}
#: The width of a line's time and verdict, beneath which nothing is wrapped.
_HEAD = len("00:00:00 declined ")
_SHORTEST_ID = 8
#: Some words, and their colour.
_Note = tuple[str, str]


def print_json(call: RecordedCall) -> None:
    row = call.row
    about = {"time": call.time, "session": row.session, "cli": row.origin.surface, "project": call.project}
    ending = {"verdict": call.verdict, "by": call.by, "reason": call.reason}
    print(common.to_json({**about, "tool": row.tool, "summary": row.summary, **ending}))


def _notes(call: RecordedCall) -> Iterator[_Note]:
    """Yield who did what to a call."""
    row, verdict = call.row, call.verdict
    if row.origin.tier not in ("core", None):
        yield f"called by {row.origin.plugin}", "cyan"
    if row.asked_by and row.asked_by not in ("engine", call.by):
        yield f"asked by {row.asked_by}", "yellow"
    if row.allowed_once:
        yield f"allowed once past {', '.join(row.allowed_once)}", "yellow"
    if row.rewritten_by:
        yield (
            f"rewritten by {', '.join(row.rewritten_by)}" + (f" from: {row.asked_for}" if row.asked_for else ""),
            "cyan",
        )
    for plugin in row.result_rewritten_by:
        yield "masked by secrets" if plugin == "secrets" else f"result changed by {plugin}", "cyan"
    if call.reason or (verdict == "refused" and row.refused_by):  # A census of 0.1 names nobody.
        who = call.by or "hookfold"
        said = ": ".join(filter(None, [None if (call.reason or "").startswith(f"{who} ") else who, call.reason]))
        text = {"refused": f"by {said}", "ran": f"result withheld by {said}"}.get(verdict, call.reason)
        yield str(text), "yellow" if verdict == "declined" else "red"
    if row.error and row.error != "cancelled":
        yield f"ended by {row.error}", "red"
    if not call.has_ended:
        yield "no end is recorded", "magenta"
    for settle in call.notable:
        said = f"{settle.plugin} would {settle.would}" if settle.would else f"{settle.plugin} FAILED OPEN"
        why = settle.refusal or settle.reason
        yield f"{said}: {masked(why)}" if why else said, "yellow" if settle.would else "red"
    if call.undo_id:
        yield f"undo {call.undo_id}", "blue"


def _in_brief(project: str | None) -> str:
    home = os.path.expanduser("~").rstrip("/")
    return "~" + project.removeprefix(home) if project and f"{project}/".startswith(f"{home}/") else project or "-"


def _ending(path: str, room: int) -> str:
    """Return as much of a path's end as fits."""
    return path if cell_len(path) <= room else "\u2026" + chop_cells(path[::-1], max(room, 12) - 1)[0][::-1]


class CallPrinter:
    """Prints the calls of one command.

    A pipe gets one whole line for each. A terminal gets a heading whenever the day or the session changes, and what
    does not fit on a call's line is wrapped beneath it.
    """

    def __init__(self) -> None:
        self._is_terminal = sys.stdout.isatty()
        self._has_colour = self._is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self._room = max(20, shutil.get_terminal_size().columns - _HEAD)
        self._heading: tuple[date, str | None, str | None] | None = None
        self._console = common.console()

    def show(self, call: RecordedCall) -> None:
        row, local = call.row, call.time.astimezone()
        what = printable(f"{row.tool or '-':5} {row.summary or ''}".rstrip())
        notes = [(printable(text), colour) for text, colour in _notes(call)]
        if not self._is_terminal:
            where = printable(f"{row.origin.surface or '-'} {row.session or '-'}")
            print(
                f"{local.isoformat(timespec='seconds')} {where} {call.verdict} {what}",
                *(f"[{text}]" for text, _ in notes),
            )
            return
        if (heading := (local.date(), row.session, call.project)) != self._heading:
            opening = printable(
                "  ".join(filter(None, [str(local.date()), row.origin.surface, (row.session or "")[:13]]))
            )
            project = _ending(printable(_in_brief(call.project)), self._room + _HEAD - cell_len(opening) - 2)
            if self._heading is not None:
                print()
            print(self._styled(f"{opening}  {project}", bold=True))
            self._heading = heading
        lines = self._wrapped(what)
        used = cell_len(lines[-1])
        for text, colour in notes:
            if used + 2 + cell_len(text) <= self._room:
                lines[-1] += f"  {self._styled(text, fg=colour)}"
                used += 2 + cell_len(text)
            else:
                more = self._wrapped(text)
                lines += [self._styled(line, fg=colour) for line in more]
                used = cell_len(more[-1])
        verdict = self._styled(f"{call.verdict:8}", fg=_COLOURS.get(call.verdict))
        print(self._styled(f"{local:%H:%M:%S}", dim=True), verdict, f"\n{' ' * _HEAD}".join(lines))

    def _wrapped(self, text: str) -> list[str]:
        if cell_len(text) <= self._room:
            return [text]
        return [line.plain.rstrip() for line in Text(text).wrap(self._console, self._room)]

    def _styled(self, text: str, *, fg: str | None = None, bold: bool | None = None, dim: bool | None = None) -> str:
        return click.style(text, fg=fg, bold=bold, dim=dim) if self._has_colour else text


def _short_ids(sessions: Sequence[RecordedSession]) -> dict[str, str]:
    """Return the shortest start of each session's id that no other has. Some CLIs' ids begin with the time."""
    names = sorted({one.session for one in sessions if one.session})
    lengths = dict.fromkeys(names, _SHORTEST_ID)
    for pair in itertools.pairwise(names):
        for name in pair:
            lengths[name] = max(lengths[name], len(os.path.commonprefix(pair)) + 1)  # noqa: RUF071
    return {name: name[:length] for name, length in lengths.items()}


def show_sessions(found: Sequence[RecordedSession], known: Sequence[RecordedSession]) -> None:
    short = _short_ids(known)
    rows = [("session", "cli", "first", "last", "calls", "refused", "project")]
    for one in found:
        first, last = one.first.astimezone(), one.last.astimezone()
        days = (last.date() - first.date()).days
        times = f"{first:%Y-%m-%d %H:%M}", f"{last:%H:%M}" + (f"+{days}" if days else "")
        cells = short.get(one.session or "", "-"), one.cli or "-", *times, f"{one.calls:,}", f"{one.refused:,}"
        rows.append((*cells, _in_brief(one.project)))
    printed = [[printable(cell) for cell in row] for row in rows]
    widths = [max(len(row[column]) for row in printed) for column in range(6)]
    room = shutil.get_terminal_size().columns - sum(widths) - 2 * len(widths)
    has_colour = None if not os.environ.get("NO_COLOR") else False
    for number, (*row, project) in enumerate(printed):
        line = [
            cell.rjust(width) if at > 3 else cell.ljust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        if number and row[5] != "0":
            line[5] = click.style(line[5], fg="red")
        text = "  ".join([*line, _ending(project, room) if sys.stdout.isatty() else project])
        click.echo(text if number else click.style(text, dim=True), color=has_colour)
