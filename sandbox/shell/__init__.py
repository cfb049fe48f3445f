"""Reads shell text as bash would, and runs nothing. `docs/reference/shell.md` describes what it returns.

The parser is our own because a guard must never misread a command in silence or crash on it, and neither
tree-sitter-bash nor bashlex meets that.

Reading has two stages, each a stack of classes in which one file adds one layer:

1. Syntax turns text into the nodes of `tree.py`. `words.py` reads one word, `simple.py` one simple command, and
   `syntax.py` the whole grammar.
2. The walk interprets that tree with partly known values, and records each command that could start. `reading.py` holds
   what it knows, `expansion.py` expands words, `scripts.py` handles text that is run as code, `commands.py` one
   command, and `flow.py` the control flow.

`marks.py` shows how a partly known word is written, and `state.py` what is known at one point. Knowledge of particular
commands is in `builtins.py` and `programs/`. Wherever the walk cannot be sure what would run, it adds a reason to
`Script.unknown`.

For guards, `deep.py` adds what other programs plainly run, and `patterns.py` and `paths.py` match rules.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import Any, Literal, Protocol, TypeVar, cast

from hookfold.protocol.frozen import FrozenList, FrozenMap
from hookfold.sandbox.shell import paths, patterns
from hookfold.sandbox.shell.deep import DeepWalk
from hookfold.sandbox.shell.flow import Walk
from hookfold.sandbox.shell.marks import ANY_MARK, UNKNOWN, normal
from hookfold.sandbox.shell.options import split_options
from hookfold.sandbox.shell.programs import read_only
from hookfold.sandbox.shell.programs.files import may_reach
from hookfold.sandbox.shell.state import DEFAULT_IFS, Place, State
from hookfold.sandbox.shell.tree import TOO_DEEP, TooMuch

__all__ = [
    "Command",
    "File",
    "Script",
    "command_matcher",
    "excuses",
    "files_of_call",
    "only_reads",
    "parse",
    "path_globs",
    "path_matcher",
    "split_args",
    "touches",
]

_MAX_CHARACTERS = 256 * 1024
#: Work is counted roughly in characters, so that time and memory stay in proportion to the text.
_BASE_WORK, _WORK_PER_CHARACTER = 400_000, 24
#: Several guards in one worker read the same command, so a short one's reading is kept. It is frozen.
_MAX_KEPT_CHARACTERS = 16 * 1024

_Walk = TypeVar("_Walk", bound=Walk)


class _Redirect(Protocol):
    op: str
    fd: int | None
    target: str | None


class File(Protocol):
    """A file that a command uses.

    `deep` includes all beneath it. If it is not `known`, `*` stands for the unknown parts.
    """

    path: str
    use: Literal["read", "write", "delete", "mode"]
    deep: bool
    known: bool


class Command(Protocol):
    """A command that may be started.

    `name` or an item of `args` is None if it is computed, and `outline` has the best guess at each argument. `via`
    lists the wrappers that run it, and `fed_by` the commands whose output reaches it. `env` has the outline of each
    variable that the text exports to it. `input` is the outline of any text that the script gives it to read.
    """

    name: str | None
    program: str
    args: Sequence[str | None]
    outline: Sequence[str]
    via: Sequence[str]
    cwd: str | None
    redirects: Sequence[_Redirect]
    env: Mapping[str, str]
    fed_by: Sequence[str]
    files: Sequence[File]
    input: str
    is_printed: bool
    site: Literal["", "host", "container"]


class Script(Protocol):
    """What a text would do: its commands, and the reasons, each as `kind: detail`, why there may be others."""

    commands: Sequence[Command]
    unknown: Sequence[str]


def parse(
    text: str,
    cwd: str | None = None,
    home: str | None = None,
    links: Sequence[Sequence[str]] = (),
    *,
    deep: bool = False,
) -> Script:
    """Read `text`. Every command that bash would start from it is in `commands`, or else `unknown` says why not.

    `links` holds pairs of a symbolic link and its target. A file beneath such a link is reported beneath the target.
    With `deep`, `commands` also has what other programs plainly run, and everyday computed commands add no doubt.
    """
    text = _plain("text", text)
    pairs = tuple((_plain("a link", link), _plain("a link", target)) for link, target in links)
    read = _kept_script if len(text) <= _MAX_KEPT_CHARACTERS else _script
    return read(text, _folder("cwd", cwd), _folder("home", home), pairs, bool(deep))


def _script(text: str, cwd: str, home: str, links: tuple[tuple[str, str], ...], is_deep: bool) -> Script:
    walk = _walked(DeepWalk if is_deep else Walk, text, cwd, home)
    commands = walk.commands
    for link, target in links:
        commands = [_resolve_link(command, link, target) for command in commands]
    return cast(Script, FrozenMap(commands=FrozenList(commands), unknown=FrozenList(walk.unknown)))


_kept_script = lru_cache(maxsize=1)(_script)


def read_with(kind: type[_Walk], text: str, cwd: str | None = None, home: str | None = None) -> _Walk:
    """Walk `text` with a `Walk` of this kind, and return it. It is for the host's own subclasses, not for plugins."""
    return _walked(kind, _plain("text", text), _folder("cwd", cwd), _folder("home", home))


def _walked(kind: type[_Walk], text: str, cwd: str, home: str) -> _Walk:
    variables: dict[str, Any] = {"IFS": DEFAULT_IFS, "HOME": home}
    walk = kind(State(Place(cwd), variables), _BASE_WORK + _WORK_PER_CHARACTER * len(text))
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
    return walk


def split_args(args: Sequence[str], valued: str = "", *, in_order: bool = False) -> tuple[dict[str, str], list[str]]:
    """Split arguments into options and operands.

    `valued` lists the options that take a value. With `in_order`, the first operand ends the options.
    """
    words = [_plain("each of args (use a command's `outline`, which has no None)", word) for word in args]
    options, operands = split_options(words, _plain("valued", valued).split(), in_order=bool(in_order))
    return dict(options), operands


def touches(file: File | Mapping[str, object] | str, path: str) -> bool:
    """Return whether `file` may be `path`, lie in it or, if it is `deep`, hold it.

    Both are absolute, and may be globs.
    """
    record = {"path": file, "deep": False} if isinstance(file, str) else cast(FrozenMap, file)
    return may_reach(_names(_plain("file", record["path"])), _names(_plain("path", path)), bool(record["deep"]))


def command_matcher(groups: Iterable[Iterable[str]]) -> Callable[[Command], dict[int, bool]]:
    """Return a function that tries a command on groups of patterns, such as `git push --force`.

    It gives the position of each group in which one matches: with True, or with False if that depends on an argument
    which is computed.
    """
    match = patterns.matcher([[_plain("a pattern", pattern) for pattern in group] for group in groups])
    return lambda command: match(_command(command))


def excuses(pattern: str, command: Command) -> bool:
    """Return whether a pattern surely matches a command, as a rule's `unless` must."""
    return patterns.excuses(_plain("pattern", pattern), _command(command))


def only_reads(command: Command) -> bool:
    """Return whether a command is known to change no file, outside git's own folder."""
    return read_only.only_reads(_command(command))


def path_globs(pattern: str, root: str, home: str) -> list[str]:
    """Return the absolute globs that a pattern such as `*.lock` or `~/notes` stands for."""
    return paths.globs_for(_plain("pattern", pattern), _plain("root", root), _plain("home", home))


def path_matcher(globs: Iterable[str]) -> Callable[[str, bool], list[str]]:
    """Return a function that takes a file's `path` and `deep`, and gives those of these globs that it `touches`."""
    match = paths.matcher([_plain("a glob", glob) for glob in globs])
    return lambda path, deep: match(_plain("path", path), bool(deep))


def files_of_call(tool: str, arguments: Mapping[str, Any], cwd: str, home: str) -> list[File]:
    """Return the files that a tool such as `Read`, `Edit` or `Grep` would use. Their paths keep any `..`."""
    if type(arguments) not in (dict, FrozenMap):
        raise TypeError(f"arguments must be a map, not {type(arguments).__name__}")
    found = paths.files_of_call(_plain("tool", tool), arguments, _plain("cwd", cwd), _plain("home", home))
    return cast(list[File], list(found))


def _command(command: object) -> FrozenMap:
    if type(command) is not FrozenMap:
        raise TypeError(f"command must be one of a script's commands, not {type(command).__name__}")
    return command


def _resolve_link(command: FrozenMap, link: str, target: str) -> FrozenMap:
    """Return the command with each file that is at or beneath `link` moved to `target`."""
    files = [
        FrozenMap(file, path=target + file.path.removeprefix(link)) if f"{file.path}/".startswith(f"{link}/") else file
        for file in command.files
    ]
    return FrozenMap(command, files=FrozenList(files))


def _names(path: str) -> list[str]:
    return (normal(path) if path.startswith("/") else path).rstrip("/").split("/")


def _plain(what: str, value: object) -> str:
    """Return the value as an exact `str`. A plugin's own subclass could answer differently each time."""
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    return value if type(value) is str else str.__str__(value)


def _folder(what: str, path: object) -> str:
    """Return a folder that the caller gave, normalised, or UNKNOWN if it is absent or not a plain absolute path."""
    if path is None:
        return UNKNOWN
    text = _plain(what, str(path) if isinstance(path, PurePath) else path)
    return normal(text) if text.startswith("/") and "\0" not in text and not ANY_MARK.search(text) else UNKNOWN
