"""Works out which paths a call would change, and which links it would make on the way."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from hookfold.sandbox.shell import Command, Script, files_of_call, split_args
from hookfold.sandbox.types import Event, Next

DEVICES = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty")


class Change(NamedTuple):
    """A path that a call changes. It keeps any `..`, whose meaning depends on the links before it."""

    path: str
    #: Whether the change includes all beneath it.
    is_deep: bool = False
    #: Whether it goes through a link at the path's end, as a write does and a deletion does not.
    follows: bool = True
    #: Where the path leads from then on, if the call makes it a link.
    target: str = ""


def normal(path: str) -> str:
    return "/" + posixpath.normpath(path).lstrip("/")


def by_shell(script: Script, next: Next) -> Iterator[Change]:
    """Yield what a script changes, in order."""
    folders: set[str] = set()
    for command in script.commands:
        files = [file for file in command.files if file.use != "read" and file.path not in DEVICES]
        if not files or command.site == "host":
            continue
        targets = [redirect.target for redirect in command.redirects if redirect.target and "<<" not in redirect.op]
        redirected = {normal(posixpath.join(command.cwd or "/", word)) for word in targets}
        spelled = [posixpath.join(command.cwd or "/", word) for word in (*command.outline, *targets)]
        as_written = {normal(word): word for word in spelled if ".." in word or word.endswith(("/", "/."))}
        for file in files:
            if file.path.startswith("/"):
                replaces = file.use == "delete" or command.name in ("mv", "ln", "git")
                follows = not replaces or command.name == "shred" or file.path in redirected
                yield Change(as_written.get(file.path, file.path), file.deep, follows)
            elif rest := file.path.partition("/")[2].strip("*/"):  # its folder is unknown, so try the likely ones
                yield from (Change(f"{folder}/{rest}") for folder in (next.home, next.root))
        if command.name == "mkdir":
            folders.update(file.path for file in files)
        elif command.name in ("ln", "cp", "mv") and command.cwd:
            yield from _links_made(command, command.cwd, folders)


def _links_made(command: Command, cwd: str, folders: set[str]) -> Iterator[Change]:
    """Yield the links that `ln` or `cp` makes, or that `mv` may move. `folders` are those made earlier in the text."""
    options, sources = split_args(command.outline, "-S -t --suffix --target-directory")
    is_symbolic = "-s" in options or "--symbolic" in options or "--symbolic-link" in options
    if command.name == "cp" and not (is_symbolic or "-l" in options or "--link" in options):
        return
    folder = options.get("-t") or options.get("--target-directory")
    last = folder or (sources.pop() if len(sources) > 1 else ".")
    place = normal(posixpath.join(cwd, last))
    is_folder = folder or len(sources) > 1 or last.endswith(("/", ".")) or place in folders
    is_from_link = is_symbolic and "-r" not in options and "--relative" not in options
    for source in sources:
        inside = posixpath.join(place, posixpath.basename(source.rstrip("/")))
        for link in [inside] if is_folder else [inside, place]:
            target = posixpath.join(posixpath.dirname(link) if is_from_link else cwd, source)
            if "*" not in link:
                yield Change(link, follows=False, target=target)


def by_file_tool(e: Event, next: Next) -> Iterator[Change]:
    """Yield each path that a file tool would change."""
    for file in files_of_call(e.tool, e.input, next.cwd, next.home):
        if file.use != "read":
            yield Change(file.path, file.deep, follows=not file.deep)
