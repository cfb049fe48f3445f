"""Works out which files a command uses.

Most programs are described by a row of `table.py`, and those in `_SPECIAL` have a function here. No file is looked
at: everything comes from the command's words.

`may_reach` then compares such a file with a given path, where either may be a glob.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from hookfold.protocol.frozen import FrozenMap
from hookfold.sandbox.shell.marks import GUESS, UNKNOWN, WILDCARD, normal, outline, unflagged
from hookfold.sandbox.shell.options import Options, names, split_options
from hookfold.sandbox.shell.programs.find import SOME, read_find
from hookfold.sandbox.shell.programs.table import DELETE, OTHER, PROGRAMS, READ, WRITE, Program

#: A word that names a file, what is done with it, and whether that includes all beneath it.
Use = tuple[str, str, bool]

_INTO = names("-t --target-directory")
_VALUED = {
    name: names(f"{row.valued} {row.reads} {row.writes}") | (_INTO if row.copies and name != "rsync" else frozenset())
    for name, row in {**PROGRAMS, "": OTHER}.items()
}
_REMOTE = re.compile(r"[^/:]+:")
_CHMOD_FLAG = re.compile(r"-[rwxXst]+")
_SUFFIX = re.compile(r"(\.\w+)?")
_SENT_BY_CURL = re.compile(r"(?:-[A-Za-z]|[^=@<]*=)?[@<]([^;]+)")
#: A longer name is compared as text, since no file has it.
_MAX_NAME = 255
_TAR_VALUED = names("-C -f -T -X -I --directory --exclude --file --files-from")


def file_record(word: str, use: str, is_deep: bool, cwd: str) -> FrozenMap:
    """Return the `File` for a word, with its path resolved against `cwd`."""
    path = unflagged(word)
    if path[0] not in ("/", UNKNOWN):
        path = f"{unflagged(cwd)}/{path}"
    is_whole = UNKNOWN not in path
    if not is_whole:
        path = outline(path)
    if path[0] == "/" and ("/." in path or "//" in path or path[-1] == "/"):
        path = normal(path)
    return FrozenMap(path=path, use=use, deep=is_deep or (use == DELETE and "/**/" in path), known=is_whole)


def files_of(name: str, arguments: list[str], cwd: str) -> list[FrozenMap]:
    """Return the `File` records for a command's arguments. A guessed word gives one for each of its lines."""
    files = []
    for word, use, is_deep in _SPECIAL.get(name, _by_table)(name, arguments):
        alternatives = unflagged(word).split("\n") if GUESS in word else (word,)
        for path in alternatives:
            if path and path != "-" and not path.isspace():
                files.append(file_record(path, use, is_deep, cwd))
    return files


def _split_arguments(name: str, row: Program, arguments: list[str]) -> tuple[Options, list[str]]:
    """Split a program's arguments into options and operands, leaving out an operand that is its script or mode."""
    if name == "sed":
        arguments = _without_suffix(arguments)
    attached = ("-i", "-I") if name == "sed" else ("-i",) if row.in_place else ()
    given, operands = split_options(arguments, _VALUED.get(name, _VALUED[""]), attached=attached)
    if (
        row.script
        and not _has(given, row.script)
        and not (name == "chmod" and any(map(_CHMOD_FLAG.fullmatch, arguments)))
    ):
        del operands[:1]
    return given, operands


def _without_suffix(arguments: list[str]) -> list[str]:
    """Leave out the backup's suffix, which BSD's `sed -i` takes as a word of its own."""
    pairs = zip(["", *arguments], arguments, strict=False)
    return [word for before, word in pairs if not (before in ("-i", "-I") and _SUFFIX.fullmatch(word))]


def operands_of(name: str, arguments: list[str]) -> tuple[set[str], list[str]]:
    """Return the names of the options that a program is given, and its operands."""
    given, operands = _split_arguments(name, PROGRAMS.get(name, OTHER), arguments)
    return {option for option, _ in given}, operands


def searches_its_folder(name: str, arguments: list[str]) -> bool:
    """Return whether a command with no input would search the working folder, as `rg WORD` does."""
    if name == "git" and "grep" in arguments[:3]:
        return len(split_options(arguments[arguments.index("grep") + 1 :])[1]) < 2
    if name not in ("egrep", "fgrep", "grep", "rg"):
        return False
    given, operands = _split_arguments(name, PROGRAMS[name], arguments)
    return not operands and (not _has(given, "--files --version") if name == "rg" else _has(given, PROGRAMS[name].deep))


def _has(given: Options, listed: str) -> bool:
    """Return whether one of the options in the space-separated list was given."""
    return bool(given and listed) and any(f" {option} " in f" {listed} " for option, _ in given)


def _by_table(name: str, arguments: list[str]) -> Iterator[Use]:
    """Yield the uses that the program's row in `PROGRAMS` implies."""
    row = PROGRAMS.get(name, OTHER)
    if not (row.use or row.writes or row.copies):
        return
    given, operands = _split_arguments(name, row, arguments)
    if _has(given, row.idle):
        return
    for option, value in given:
        if value and option in row.reads.split():
            yield value, READ, False
        elif value and option in row.writes.split():
            yield value, WRITE, False
    is_deep = row.deep == "*" or _has(given, row.deep)
    if _has(given, row.in_place):
        yield from ((operand, WRITE, False) for operand in operands)
    elif row.copies:
        yield from _copied(name, row, given, operands, is_deep)
    elif row.use:
        yield from ((operand, row.use, is_deep) for operand in operands)


def _copied(name: str, row: Program, given: Options, sources: list[str], is_deep: bool) -> Iterator[Use]:
    """Yield the uses of a program such as `cp`, which puts its sources into a target."""
    folder = next((value for option, value in given if option in _INTO and value), "")
    if folder:
        target = folder
    elif len(sources) > 1:
        target = sources.pop()
    else:
        target = "." if name == "ln" else ""
    is_remote = _REMOTE.match if name in ("rsync", "scp", "sftp") else lambda word: None
    moves = _has(given, "--remove-source-files")
    if row.use:
        yield from ((source, DELETE if moves else row.use, is_deep) for source in sources if not is_remote(source))
    if not target or is_remote(target):
        return
    yield target, WRITE, False
    mirrors = name == "rsync" and any(option.startswith("--del") and option != "--delay-updates" for option, _ in given)
    # Whether the target is a folder cannot be known, so both readings are given.
    for source in sources:
        source = unflagged(source)
        merges = source in (".", "..") or source.endswith("/.") or (name == "rsync" and source.endswith("/"))
        inside = "" if merges else posixpath.basename(source.rstrip("/").rpartition(":")[2])
        if inside and UNKNOWN not in inside:
            yield f"{target}/{inside}", WRITE, is_deep
        if mirrors:
            yield f"{target}/{inside}", DELETE, True


def _find(name: str, arguments: list[str]) -> Iterator[Use]:
    if "-delete" in arguments or any(word.startswith(("-fpr", "-fls")) for word in arguments):
        find = read_find(arguments)
        yield from ((path, WRITE, False) for path in find.written)
        yield from ((path + GUESS, DELETE, True) for path in find.found if find.deletes)


def _dd(name: str, arguments: list[str]) -> Iterator[Use]:
    return ((word[3:], READ if word[0] == "i" else WRITE, False) for word in arguments if word[:3] in ("if=", "of="))


def _ssh_keygen(name: str, arguments: list[str]) -> Iterator[Use]:
    given, _ = split_options(arguments, names("-a -b -C -E -f -F -I -m -n -N -O -P -R -s -t -V -Y"))
    if not _has(given, "-B -c -e -F -H -i -l -L -p -R -s -y -Y"):  # With none of these, it makes a key.
        yield from ((value, WRITE, False) for option, value in given if option == "-f")


def _curl(name: str, arguments: list[str]) -> Iterator[Use]:
    yield from _by_table(name, arguments)
    yield from ((sent[1], READ, False) for word in arguments if (sent := _SENT_BY_CURL.match(word)))


def _tar(name: str, arguments: list[str]) -> Iterator[Use]:
    if arguments and arguments[0].isalpha():  # the old style: `tar czf a b`
        values = iter(arguments[1:])
        options = [f"-{letter}" for letter in arguments[0]]
        arguments = []
        for option in options:
            arguments.append(option)
            if option in _TAR_VALUED:
                arguments.append(next(values, ""))
        arguments += values
    given, operands = split_options(arguments, _TAR_VALUED)
    folder = next((value for option, value in given if option in ("-C", "--directory") and value), ".")
    creates = _has(given, "-c -r -u --create --append --update")
    yield from ((value, WRITE if creates else READ, False) for option, value in given if option in ("-f", "--file"))
    if creates:
        yield from ((posixpath.join(folder, operand), READ, True) for operand in operands)
    elif _has(given, "-x --extract") and not _has(given, "-O --to-stdout"):
        yield from ((f"{folder}/{member}", WRITE, member != SOME) for member in operands or [SOME])


def _git(name: str, arguments: list[str]) -> Iterator[Use]:
    given, words = split_options(arguments, ("-C", "-c", "--git-dir", "--work-tree"), in_order=True)
    folder = posixpath.join(".", *(value for option, value in given if option == "-C"))
    given, paths = split_options(words[1:], ("-b", "--branch", "--depth"))
    if words[:1] in (["rm"], ["mv"]) and not _has(given, "-n --cached --dry-run"):
        yield from ((posixpath.join(folder, path), WRITE, True) for path in paths)
    elif words[:1] in (["clone"], ["init"]) and len(paths) >= (2 if words[0] == "clone" else 1):
        yield posixpath.join(folder, paths[-1]), WRITE, False
    elif words[:1] in (["show"], ["diff"], ["blame"], ["cat-file"]):
        yield from ((posixpath.join(folder, path.rpartition(":")[2]), READ, words[0] == "diff") for path in paths)
    elif words[:1] == ["grep"]:
        yield from ((posixpath.join(folder, path), READ, True) for path in paths[1:])
    elif (words[:1] == ["restore"] and not _has(given, "-S --staged")) or (words[:1] == ["checkout"] and "--" in words):
        paths = words[words.index("--") + 1 :] if "--" in words else paths
        yield from ((posixpath.join(folder, path), WRITE, False) for path in paths)


_SPECIAL: dict[str, Callable[[str, list[str]], Iterator[Use]]] = {
    "curl": _curl,
    "dd": _dd,
    "find": _find,
    "git": _git,
    "ssh-keygen": _ssh_keygen,
    "tar": _tar,
}


def may_reach(file: list[str], path: list[str], is_deep: bool) -> bool:
    """Return whether `file` may be `path` or lie in it, or hold it if `is_deep`. Both are split at their slashes."""
    for index, (ours, theirs) in enumerate(zip(file, path, strict=False)):
        if theirs == "**":
            # Further down, a bare `*` is not taken to be every name that might be there.
            names = _without_depth(file[index:])
            rest = _without_depth(path[index:])
            starts = [start for start, name in enumerate(names) if name != "*" or not start]
            return not rest or any(may_reach(names[start : start + len(rest)], rest, False) for start in starts)
        if ours == "**":
            # A search is taken to find what it names, not whatever might lie in a folder that it passes through.
            rest = _without_depth(file[index:])
            return not rest or any(may_reach(rest, path[start:], is_deep) for start in range(index, len(path)))
        if not _may_be_same(ours, theirs):
            return False
    return is_deep or len(file) >= len(path)


def _without_depth(names: list[str]) -> list[str]:
    return [name for name in names if name != "**"]


def _may_be_same(ours: str, theirs: str) -> bool:
    """Return whether two names, either of which may be a glob, may be the same file. Some file systems ignore case."""
    ours, theirs = ours.lower(), theirs.lower()
    if ours == theirs:
        return True
    if len(ours) > _MAX_NAME:
        return False
    if WILDCARD.search(theirs) and fnmatchcase(ours, theirs):
        return True
    is_hidden_from_it = theirs.startswith(".") and not ours.startswith(".")
    return WILDCARD.search(ours) is not None and not is_hidden_from_it and fnmatchcase(theirs, ours.replace("[^", "[!"))
