"""Reads shell text as bash would, and runs nothing. See docs/shell.md."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, Literal, Protocol, cast

from hookfold.protocol.frozen import FrozenList, FrozenMap
from hookfold.sandbox.shell.files import may_reach
from hookfold.sandbox.shell.flow import Walk
from hookfold.sandbox.shell.marks import ANY_MARK, UNKNOWN, normal
from hookfold.sandbox.shell.options import split_options
from hookfold.sandbox.shell.state import DEFAULT_IFS, Place, State
from hookfold.sandbox.shell.tree import TOO_DEEP, TooMuch

__all__ = ["Command", "File", "Script", "parse", "split_args", "touches"]

_MAX_CHARACTERS = 256 * 1024
#: Work is counted roughly in characters, so that time and memory stay in proportion to the text.
_BASE_WORK, _WORK_PER_CHARACTER = 400_000, 24


class _Redirect(Protocol):
    op: str
    fd: int | None
    target: str | None


class File(Protocol):
    path: str
    use: Literal["read", "write", "delete", "mode"]
    deep: bool
    known: bool


class Command(Protocol):
    name: str | None
    args: Sequence[str | None]
    outline: Sequence[str]
    via: Sequence[str]
    cwd: str | None
    redirects: Sequence[_Redirect]
    fed_by: Sequence[str]
    files: Sequence[File]


class Script(Protocol):
    commands: Sequence[Command]
    unknown: Sequence[str]


def parse(text: str, cwd: str | None = None, home: str | None = None, links: Sequence[Sequence[str]] = ()) -> Script:
    """Every command that bash would start from `text` is in `commands`, or `unknown` says why not."""
    text = _plain("text", text)
    place = Place(_folder("cwd", cwd))
    variables: dict[str, Any] = {"IFS": DEFAULT_IFS, "HOME": _folder("home", home)}
    walk = Walk(State(place, variables), _BASE_WORK + _WORK_PER_CHARACTER * len(text))
    try:
        if len(text) > _MAX_CHARACTERS:
            raise TooMuch(f"the text is over {_MAX_CHARACTERS:,} characters")
        if "\0" in text or "\x01" in text or "\x7f" in text or (not text.isascii() and ANY_MARK.search(text)):
            walk.doubt("syntax: the text holds a control character or a noncharacter")
            text = ANY_MARK.sub(UNKNOWN, text).replace("\0", "")
        walk.run_script(text)
    except TooMuch as limit:
        walk.doubt(f"limit: {limit}")
    except RecursionError:
        walk.doubt(f"limit: {TOO_DEEP}")
    commands = walk.commands
    for link, target in links:
        commands = [_resolve_link(command, _plain("a link", link), _plain("a link", target)) for command in commands]
    return cast(Script, FrozenMap(commands=FrozenList(commands), unknown=FrozenList(walk.unknown)))


def split_args(args: Sequence[str], valued: str = "", *, in_order: bool = False) -> tuple[dict[str, str], list[str]]:
    """Options and operands. `valued` lists the options that take a value; `in_order` stops at the first operand."""
    words = [_plain("each of args (use a command's `outline`, which has no None)", word) for word in args]
    options, operands = split_options(words, _plain("valued", valued).split(), in_order=bool(in_order))
    return dict(options), operands


def touches(file: File | Mapping[str, object] | str, path: str) -> bool:
    """Whether `file` may be `path`, lie in it or, if it is `deep`, hold it. Both are absolute, and may be globs."""
    record = {"path": file, "deep": False} if isinstance(file, str) else cast(FrozenMap, file)
    return may_reach(_names(_plain("file", record["path"])), _names(_plain("path", path)), bool(record["deep"]))


def _resolve_link(command: FrozenMap, link: str, target: str) -> FrozenMap:
    files = [
        FrozenMap(file, path=target + file.path.removeprefix(link)) if f"{file.path}/".startswith(f"{link}/") else file
        for file in command.files
    ]
    return FrozenMap(command, files=FrozenList(files))


def _names(path: str) -> list[str]:
    return (normal(path) if path.startswith("/") else path).rstrip("/").split("/")


def _plain(what: str, value: object) -> str:
    """A plugin's own subclass of `str` could answer differently each time."""
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    return value if type(value) is str else str.__str__(value)


def _folder(what: str, path: object) -> str:
    if path is None:
        return UNKNOWN
    text = _plain(what, str(path) if isinstance(path, PurePath) else path)
    return normal(text) if text.startswith("/") and "\0" not in text and not ANY_MARK.search(text) else UNKNOWN
