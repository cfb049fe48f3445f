"""What `plugin`, `trust` and `install` share: showing what a plugin asks for, and asking."""

import contextlib
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator

import click

from hookfold.host.cli import common
from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.offer import offer_of
from hookfold.host.plugins.source import Source
from hookfold.protocol.text import clip, printable

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


@contextlib.contextmanager
def rejecting_clearly() -> Iterator[None]:
    """Do as `failing_clearly`, and turn a change that is rejected into one line and exit status 1."""
    try:
        with common.failing_clearly():
            yield
    except Rejected as error:
        raise click.ClickException(printable(str(error))) from None


def say(line: str, *, err: bool = False) -> None:
    """Print a line, in which nothing can control the terminal."""
    click.echo(printable(line), err=err)


def say_wrapped(line: str, *, hang: int | None = None, err: bool = False) -> None:
    """Print a line that a terminal shows broken between words. The rest is indented by `hang`, or by two more."""
    line = printable(line)
    if (sys.stderr if err else sys.stdout).isatty():
        indent = " " * (hang or len(line) - len(line.lstrip()) + 2)
        width = shutil.get_terminal_size().columns - 1
        line = textwrap.fill(line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
    click.echo(line, err=err)


@contextlib.contextmanager
def going_on_after_failure(what: str, statuses: list[int]) -> Iterator[None]:
    """Do as `rejecting_clearly` for one of several changes, but only print the error and note its exit status."""
    try:
        with rejecting_clearly():
            yield
    except click.ClickException as error:
        say_wrapped(f"Error: {what}: {error.message}", err=True)
        statuses.append(error.exit_code)


def show(source: Source, notes: Iterable[str], /, **facts: str | None) -> None:
    """Describe a plugin. What it asks for follows its own text, so that no long text can push that off the screen."""
    say(f"{source.name} {clip(source.manifest.version or '', 50)}".rstrip())
    for label, value in {"description": clip(source.manifest.description, 300), **facts}.items():
        if value:
            say(f"  {label}: {value}")
    for label, items in offer_of(source).rows().items():
        if items or label in ("hooks", "permissions"):
            say(f"  {label}: {', '.join(items) or 'none'}")
    for note in notes:
        say(f"  note: {note}")


def ask(question: str, yes: bool) -> None:
    """Return if the user agrees, and raise otherwise. With no terminal, only `--yes` agrees."""
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise common.CannotRun(f"{question} There is no terminal to ask at; to agree, run it again with --yes")
    if not click.confirm(printable(question), err=True):
        raise Rejected("declined, so nothing was changed")
