"""What the commands share: the options that name plugins, the way they fail, and the way they print."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import click
import msgspec
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from hookfold.host.base.errors import LoadError
from hookfold.protocol.text import printable

F = TypeVar("F", bound=Callable[..., Any])

OUTCOME_STYLES = {
    "passed": "green",
    "returned": "cyan",
    "skipped": "yellow",
    "kept": "yellow",
    "expired": "red",
    "caught": "magenta",
    "rejected": "red",
}
_BLOCKS = " ▏▎▍▌▋▊▉█"


class CannotRun(click.ClickException):
    """The command could not run at all. It exits 2, which leaves 1 for a command that ran and found a fault."""

    exit_code = 2

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


@contextlib.contextmanager
def failing_clearly() -> Iterator[None]:
    """Turn an error in the user's files or environment into one line, with no traceback."""
    try:
        yield
    except BrokenPipeError:
        raise  # click ends quietly
    except (LoadError, OSError, ModuleNotFoundError) as error:
        raise CannotRun(str(error)) from None


def plugin_options(command: F) -> F:
    """Add the options that name plugins. They are named as `open_host`'s arguments, so they can be passed on."""
    options = [
        click.option("--plugin", "user", multiple=True, metavar="PATH", help="A user plugin. Earlier is outer."),
        click.option("--prepend", multiple=True, metavar="PATH", help="A plugin for the prepend tier."),
        click.option("--append", multiple=True, metavar="PATH", help="A plugin for the append tier."),
        click.option("--builtin", multiple=True, metavar="PATH", help="A plugin for the builtin tier."),
        click.option("--config", metavar="FILE", help="A hookfold.toml."),
        click.option("--managed", metavar="FILE", help="A managed file, in place of the system's."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


census_option = click.option("--census", metavar="FILE", help="Where to write the census.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def console() -> Console:
    """Return a console that reads no markup. In a pipe, its lines are neither coloured nor wrapped."""
    return Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 10_000)


def plain(text: object, style: str = "") -> Text:
    """Return somebody else's text in a form that cannot control the terminal."""
    return Text(printable(str(text)), style)


def to_json(value: object) -> str:
    """Return JSON as one line of ASCII, so that it is safe on a terminal too."""
    encoded = msgspec.json.encode(value)
    return encoded.decode() if encoded.isascii() else json.dumps(json.loads(encoded), separators=(",", ":"))


def bar(share: float, width: int) -> str:
    """Return a bar that fills this share of `width` cells, in eighths of a cell. It is never empty."""
    whole, part = divmod(max(1, round(min(share, 1) * width * 8)), 8)
    return (_BLOCKS[-1] * whole + _BLOCKS[part]).rstrip()


def counted(number: int, noun: str) -> str:
    """Return a count with its noun, as in "1 event" or "2,000 events"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def duration(ms: float) -> str:
    if ms < 0.9995:
        return f"{ms * 1000:.0f}µs"
    return f"{ms:.3g}ms" if ms < 999.5 else f"{ms / 1000:.3g}s"


@contextlib.contextmanager
def progress(label: str, total: float, *, wanted: bool = True) -> Iterator[Callable[[float], None]]:
    """Show a progress bar on stderr, if that is a terminal. Yield the function that advances it."""
    columns = TextColumn(label), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    is_shown = wanted and sys.stderr.isatty()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not is_shown, redirect_stdout=False
    ) as bars:
        task = bars.add_task(label, total=total)
        yield lambda amount: bars.advance(task, amount)


def waiting(label: str) -> contextlib.AbstractContextManager[object]:
    """Show a spinner on stderr for as long as the block lasts, if that is a terminal."""
    return Console(stderr=True).status(label) if sys.stderr.isatty() else contextlib.nullcontext()
