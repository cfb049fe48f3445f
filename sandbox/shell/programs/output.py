"""A guess at what a command prints. It tells where `xargs rm` deletes, or what `echo ... | sh` runs."""

import posixpath

from hookfold.sandbox.shell.marks import UNKNOWN, folder_from, unflagged
from hookfold.sandbox.shell.options import names, split_options
from hookfold.sandbox.shell.programs.files import operands_of
from hookfold.sandbox.shell.programs.find import SOME, read_find

_SILENT = names(": [ cd export false local set test true")
_FILTERS = names("cat egrep fgrep grep head sort tac tail tee tr uniq")
_SEARCHES = names("egrep fgrep grep rg")
_LISTS_NAMES = names("-l -L --files --files-with-matches --files-without-match")


def printed(name: str, arguments: list[str], stdin: str, cwd: str) -> str:
    """Return a guess at a command's output, given a guess at its input, or UNKNOWN."""
    if name in _SILENT:
        return ""
    if name == "echo":
        words = arguments[1:] if arguments[:1] in (["-n"], ["-e"]) else arguments
        return " ".join(words) + "\n"
    if name == "printf" and arguments:
        if arguments[0] in ("%s", r"%s\n", r"%s\0"):
            return _lines(arguments[1:])
        return UNKNOWN if "%" in arguments[0] else arguments[0].replace(r"\n", "\n")
    if name == "pwd":
        return cwd
    if name == "find":
        return _lines(read_find(arguments).found)
    if name == "git" and arguments[:1] in (["ls-files"], ["diff"]):
        return f"./**/{SOME}\n"
    if name == "mktemp":
        return _temporary(arguments)
    if name == "ls":
        options, paths = split_options(arguments)
        return _lines([path if "*" in path or ("-d", "") in options else f"{path}/{SOME}" for path in paths or ["."]])
    if name in ("dirname", "realpath") and len(arguments) == 1 and UNKNOWN not in arguments[0]:
        if name == "realpath":
            return folder_from(cwd, arguments[0])
        return posixpath.dirname(unflagged(arguments[0])) or "."
    if name in _FILTERS or name in _SEARCHES:
        given, paths = operands_of(name, arguments)
        if name in _SEARCHES and not _LISTS_NAMES.isdisjoint(given):
            return _lines([f"{path}/**/{SOME}" for path in paths or ["."]])
        if name in ("tee", "tr") or not paths:
            return stdin.replace("/**/*\n", f"/**/{SOME}\n") if name in _SEARCHES else stdin
    return UNKNOWN


def _lines(lines: list[str]) -> str:
    return "".join(line + "\n" for line in lines)


def _temporary(arguments: list[str]) -> str:
    """Return a path like the one that `mktemp` would print."""
    given, templates = split_options(arguments, ("-p", "--suffix"))
    options = dict(given)
    if templates and options.keys().isdisjoint(("-p", "-t", "--tmpdir")):
        return templates[0]
    return f"{options.get('-p') or options.get('--tmpdir') or '/tmp'}/tmp.XXXXXXXXXX"
