"""Works out what a call may change: nothing, only the paths that it names, or anything."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hookfold.sandbox.shell import Command, File, files_of_call, only_reads, parse
from hookfold.sandbox.types import Event, Next

FILE_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
#: Tools that change no file themselves. A subagent's own calls are kept one by one.
HARMLESS_TOOL = re.compile(
    r"Read|Grep|Glob|LS|LSP|Web(Fetch|Search)|Todo\w+|Task\w*|Agent|Workflow|Skill|ToolSearch|SendMessage"
    r"|AskUserQuestion|(Enter|Exit)PlanMode|glob|(grep|google_web|web)_(search|fetch)|write_todos|update_(plan|topic)"
    r"|activate_skill|ask_user|complete_task|(.*[._])?(invoke|spawn|wait|close)_agent"
    r"|(mcp__.+__)?(describe|get|list|read|search|view)[_-]\w+"
)
#: These change only the paths that the parser lists for them, unless they have one of those options.
PLAIN_PROGRAMS = ("chmod", "cp", "ln", "mkdir", "mv", "rm", "rmdir", "tee", "touch", "truncate", "unlink")
WIDENING_OPTION = re.compile(r"--(?!force\Z|recursive\Z|append\Z|\Z)|-[a-zA-Z]*[abSHL]")
PRINTERS = ("", ":", "cat", "echo", "printf", "true")


class Reach(NamedTuple):
    summary: str
    #: Each as `named` gives it.
    paths: list[list[Any]]
    anything: bool


def named(path: str, *, is_deep: bool, follows_link: bool, is_destroyed: bool) -> list[Any]:
    """Return a path as `api.hookfold.keep` takes it."""
    return [path, is_deep, follows_link, is_destroyed]


def reach_of(e: Event, next: Next, shells: Sequence[str]) -> Reach | None:
    """Return what the call of a `tool.check` may change, or None if that is nothing."""
    if e.tool in shells and (text := e.input.get("command")):
        return of_shell(shlex.join(text) if isinstance(text, list) else text, next)
    if HARMLESS_TOOL.fullmatch(e.tool):
        return None
    files = [file for file in files_of_call(e.tool, e.input, next.cwd, next.home) if file.use != "read"]
    summary = ", ".join(file.path.removeprefix(f"{next.root}/") for file in files) or e.tool
    paths = [
        named(file.path, is_deep=file.deep, follows_link=not file.deep, is_destroyed=e.tool == "Write" or file.deep)
        for file in files
    ]
    return Reach(summary, paths, e.tool not in FILE_TOOLS or not files)


def of_shell(text: str, next: Next) -> Reach | None:
    script = parse(text, next.cwd, next.home, deep=True)
    writers = [command for command in script.commands if not only_reads(command)]
    if not (writers or script.unknown):
        return None
    paths = [path for command in writers if not command.site for path in changed_by(command)]
    # A `cd` may fail, and a link that is made or moved changes where a later path leads.
    may_go_elsewhere = any(command.name in ("cd", "pushd", "popd") for command in script.commands)
    may_go_elsewhere |= any(command.name in ("ln", "mv") for command in writers[:-1])
    return Reach(text, paths, bool(script.unknown) or may_go_elsewhere or not all(map(is_plain, writers)))


def changed_by(command: Command) -> Iterator[list[Any]]:
    for file in command.files:
        if file.use != "read" and file.path.startswith("/") and not file.path.startswith("/dev/"):
            path, follows = file.path.replace("{}", "*"), file.use != "delete" and not file.deep
            yield named(
                path, is_deep=file.deep, follows_link=follows, is_destroyed=is_sure(file) and destroys(command, file)
            )
            if file.deep and any(word.endswith("/") for word in command.outline):  # `link/` is what it leads to.
                yield named(path, is_deep=True, follows_link=True, is_destroyed=False)


def is_sure(file: File) -> bool:
    return file.known and "{}" not in file.path


def destroys(command: Command, file: File) -> bool:
    appends = any(">>" in redirect.op for redirect in command.redirects) or "-a" in command.outline
    overwrites = not file.deep and not appends and command.name not in ("chmod", "mkdir", "touch", "sed")
    return file.use == "delete" or (file.use == "write" and overwrites)


def is_plain(command: Command) -> bool:
    """Return whether a command surely changes no path but those that the parser lists."""
    if command.via or command.site or "/" in command.program or None in command.args or not command.cwd:
        return False
    if not all(is_sure(file) and file.path.startswith("/") for file in command.files):
        return False
    if any("[" in file.path for file in command.files):  # The host does not read brackets just as the shell does.
        return False
    if any(redirect.target is None for redirect in command.redirects):
        return False
    if command.name in PRINTERS:
        return True
    is_recursive = command.name in ("chmod", "cp") and any(file.deep for file in command.files)
    is_widened = any(map(WIDENING_OPTION.match, command.outline)) or any(".." in word for word in command.outline)
    return command.name in PLAIN_PROGRAMS and not (is_recursive or is_widened)
