"""Which commands are known to change no file."""

import re
from collections.abc import Mapping
from typing import Any

from hookfold.sandbox.shell.options import names, split_options
from hookfold.sandbox.shell.programs.files import operands_of

#: Each may write only files that the parser lists for it, and runs only commands that are listed too.
_PROGRAMS = names(
    ": [ base64 basename bash cat cd cksum cmp column comm command cut date df diff dirname du echo egrep env expr "
    "false fgrep file find fold grep head hexdump hostname id jq less ls lsof md5sum more nice nl nproc od paste pgrep "
    "popd printenv printf ps pushd pwd read readlink realpath rev rg seq set sh sha1sum sha256sum shasum sleep sort "
    "stat strings tac tail test timeout tr true type uname wc whereis which whoami xargs"
)
_GIT = names(
    "blame branch cat-file check-ignore describe diff diff-tree grep log ls-files ls-remote ls-tree merge-base remote "
    "rev-list rev-parse shortlog show show-ref status tag"
)
_PLAIN_SED = re.compile(r"(?:[\d,$ ]*+(?:/[^/]*+/,?){0,2}[pdq];?|s([/|#])[^/|#]*+\1[^/|#]*+\1[gip]*+;?)++")
_WRITING_AWK = re.compile(r"system|[|>]")
_WRITING_OPTION = re.compile(r"--(?:output|pre|open-files-in-pager|compress-program)\b")
_SYSTEM_PROGRAM = re.compile(r"(?:/usr)?/s?bin/[^/]+|[^/]*")
DEVICES = names("/dev/null /dev/stderr /dev/stdout /dev/tty")


def only_reads(command: Mapping[str, Any]) -> bool:
    """Return whether a command is known to change no file, outside git's own folder."""
    name, words = command["name"], list(command["outline"])
    if name is None or not _SYSTEM_PROGRAM.fullmatch(command["program"]) or any(map(_WRITING_OPTION.match, words)):
        return False
    if any(file["use"] != "read" and file["path"] not in DEVICES for file in command["files"]):
        return False
    if name in ("bash", "sh"):
        return words[:1] in (["-c"], ["-lc"])
    if name == "git":
        given, rest = split_options(words, ("-C", "-c"), in_order=True)
        return bool(rest) and rest[0] in _GIT and all(option != "-c" for option, _ in given)
    if name in ("sed", "awk"):
        options, operands = split_options(words, ("-F", "-v"))
        if not operands or any(option in ("-e", "-f", "-i", "--expression", "--file") for option, _ in options):
            return False
        return bool(_PLAIN_SED.fullmatch(operands[0])) if name == "sed" else not _WRITING_AWK.search(operands[0])
    if name in ("uniq", "xxd"):  # A second operand is the output.
        return len(operands_of(name, words)[1]) < 2
    return not name or name in _PROGRAMS
