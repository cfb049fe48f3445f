"""Decides whether a tool call meets a handler's `if`, which is one permission rule, such as `Bash(git push *)`.

A mistake is dangerous either way: a guard that does not run lets a call through, and a hook that approves too much does
the same. So there are three answers. YES is for a call that surely meets the rule, NO for one that meets it on no
reading that is known here, and MAYBE for all the rest.
"""

import functools
import os
import re
from collections.abc import Mapping
from enum import IntEnum
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from hookfold.host.base.globs import glob_matches, name_matches
from hookfold.host.config.handlers import fits
from hookfold.host.config.matchers import OLD_NAMES

if TYPE_CHECKING:
    from hookfold.sandbox.shell import Command, Script

_RULE = re.compile(r"(?P<tool>[\w.*-]+)(\((?P<pattern>.*)\))?", re.S)
_JOINED_RULES = re.compile(r"\)\s*(\|+|&&|,|or)?\s*[A-Z]\w*\(")
#: A rule for the first tool may be meant for the others too.
_ALSO_COVERED = {"Edit": ("Write", "MultiEdit", "NotebookEdit"), "Read": ("Grep", "Glob")}
_FILE_TOOLS = ("Read", "Write", "Edit", "MultiEdit", "NotebookEdit")
#: For these tools, a rule's pattern is matched against one argument.
_NAMING_FIELDS = {"Agent": "subagent_type", "Task": "subagent_type", "Skill": "skill"}
_EXPANSION = re.compile(r"`|\$[\w({@*]")
#: A command as it is written, which is what Claude Code matches. The parser would have dropped quotes and folders.
_PIECE = re.compile(r"""(?:'[^']*+'|"(?:\\.|[^"\\])*+"|\\.|[<>]&|&>|[^;&|\n()])++""", re.S)
_KEYWORDS = re.compile(r"^(?:(?:if|then|elif|else|while|until|do|!|\{)\s++)++")


class Met(IntEnum):
    """How surely a call meets a rule. The order counts: `min` of two answers is "both", and `max` is "either"."""

    NO = 0
    #: The hook runs, since it may be a guard, but it cannot approve.
    MAYBE = 1
    YES = 2


class ToolUse:
    """One tool call, as the rules see it.

    `matching` makes one for each event and tries every handler's rule on it, so a shell command is parsed only once.
    """

    def __init__(self, arguments: Mapping[str, Any], cwd: str, root: str) -> None:
        self._arguments = arguments
        self._cwd = cwd
        self._root = root

    def meets(self, condition: str, tool: str) -> Met:
        """Return how surely the call meets this rule, if its tool goes by the name `tool`."""
        if not (rule := _RULE.fullmatch(condition.strip())) or _JOINED_RULES.search(condition):
            return Met.MAYBE
        named = _is_named(tool, rule["tool"])
        pattern = (rule["pattern"] or "*").strip()
        if named is Met.NO or pattern == "*":
            return named
        return min(named, self._fits(tool, pattern))

    def _fits(self, tool: str, pattern: str) -> Met:
        """Judge the pattern within a rule's parentheses, whose meaning depends on the tool."""
        given = self._arguments
        if tool == "Bash" and isinstance(given.get("command"), str):
            return self._command_fits(given["command"].strip(), pattern)
        if tool in _FILE_TOOLS and isinstance(path := given.get("file_path", given.get("notebook_path")), str):
            return self._path_fits(path, pattern)
        if tool == "WebFetch" and pattern.startswith("domain:") and isinstance(given.get("url"), str):
            return _domain_fits(given["url"], pattern.removeprefix("domain:"))
        if isinstance(name := given.get(_NAMING_FIELDS.get(tool, "")), str) and ":" not in pattern:
            if fits(name, pattern):
                return Met.YES
            return Met.MAYBE if fits(name.lower().strip(" /"), pattern.lower().removesuffix(" *")) else Met.NO
        return Met.MAYBE

    @functools.cached_property
    def _script(self) -> "Script":
        from hookfold.sandbox.shell import parse

        return parse(self._arguments["command"], cwd=self._cwd)

    def _command_fits(self, text: str, pattern: str) -> Met:
        """Judge a shell command. It is YES only if the text is the pattern, or it and all its commands fit."""
        pattern = re.sub(r":\*$", " *", pattern)  # `git push:*` is another spelling of `git push *`
        script = self._script
        if script.unknown:
            return Met.MAYBE
        bare = _as_parsed(pattern)
        each = [_one_fits(command, bare) for command in script.commands]
        if _line_fits(text, pattern):
            return Met.YES if text == pattern or min(each, default=Met.NO) is Met.YES else Met.MAYBE
        # Claude Code takes any expansion to hide the arguments that a rule names.
        is_hidden = " " in bare.removesuffix(" *") and _EXPANSION.search(re.sub(r"'[^'\"]*'", "", text))
        if any(each) or is_hidden:
            return Met.MAYBE
        as_written = (_KEYWORDS.sub("", piece.strip()) for piece in _PIECE.findall(text))
        return Met.MAYBE if any(_line_fits(piece, pattern) for piece in as_written) else Met.NO

    def _path_fits(self, path: str, pattern: str) -> Met:
        """Judge a file's path. A rule starts from `//` the root, `~/` home, `/` the project, or else the cwd."""
        if "\0" in path or pattern.startswith("!"):
            return Met.MAYBE
        path = os.path.normpath(os.path.join(self._cwd, os.path.expanduser(path.strip())))
        starts = {"//": "/", "~/": os.path.expanduser("~"), "/": self._root, "./": self._cwd, "": self._cwd}
        start = next(start for start in starts if pattern.startswith(start))
        base = starts[start]
        rest = pattern.removeprefix(start).rstrip("/")
        is_anywhere = start in ("", "./") and ("/" not in rest or rest.startswith("**/"))
        if _is_within(path, base, f"**/{rest}" if is_anywhere and not start else rest):
            return Met.YES
        # Links, another case, braces and other readings of where the rule starts may all be the same file.
        rest = re.sub(r"\{[^/]*\}", "*", rest).replace("\\", "")
        if rest.startswith("../"):
            base, rest = "/", os.path.normpath(os.path.join(base, rest))
        readings = [(base, rest), (os.path.realpath(base), rest)]
        if is_anywhere:
            readings.append(("/", f"**/{rest}"))
        elif start != "//":
            readings.append((self._root, rest))
        if start == "/":
            readings.append(("/", rest))
        found = (
            _is_within(form.lower(), folder.lower(), glob.lower())
            for form in (path, os.path.realpath(path))
            for folder, glob in readings
        )
        return Met.MAYBE if any(found) else Met.NO


def _is_named(tool: str, name: str) -> Met:
    """Return how surely the tool's name in a rule means this tool."""
    if name in (tool, *OLD_NAMES.get(tool, ())) or (name.startswith("mcp__") and tool.startswith(f"{name}__")):
        return Met.YES
    if fits(tool, name):
        return Met.YES if name.startswith("mcp__") else Met.MAYBE
    return Met.MAYBE if tool in _ALSO_COVERED.get(name, ()) else Met.NO


def _as_parsed(pattern: str) -> str:
    """Return a pattern as the parser would give a command: without quotes, assignments or the program's folder."""
    name, *rest = re.sub(r"^(\w+=\S*\s+)+|[\"'\\]", "", pattern).split() or [""]
    return " ".join([name if name.startswith("*") else os.path.basename(name), *rest])


def _line_fits(line: str, pattern: str) -> bool:
    """Return whether a command line fits a pattern. `git push *` also fits a bare `git push`."""
    return fits(line, pattern) or fits(line, pattern.removesuffix(" *"))


def _one_fits(command: "Command", pattern: str) -> Met:
    """Judge one parsed command, some of whose words may be unknown until it runs."""
    words = [command.name, *command.args]
    known = []
    for word in words:
        if word is None:
            break
        known.append(word)
    line = " ".join(known)
    if _line_fits(line, pattern):
        return Met.YES if len(known) == len(words) or pattern.endswith("*") else Met.MAYBE
    head = pattern.partition("*")[0]
    # What is unknown may be any words, and a glob may name any file.
    certain = re.split(r"[*?\[]", line)[0]
    if len(known) < len(words) or certain != line:
        return Met.MAYBE if head.startswith(certain) or certain.startswith(head) else Met.NO
    redirected = " ".join([line, *(f"{each.op} {each.target}" for each in command.redirects)])
    return Met.MAYBE if _line_fits(redirected, pattern) else Met.NO


def _is_within(path: str, base: str, glob: str) -> bool:
    """Return whether a glob that starts at `base` matches the path or, as in `.gitignore`, a folder above it."""
    prefix = base.rstrip("/") + "/"
    if not path.startswith(prefix):
        return False
    return glob_matches([*filter(None, glob.split("/")), "**"], path.removeprefix(prefix).split("/"), _part_fits)


def _part_fits(glob: str, name: str) -> bool:
    """Return whether one part matches. A rule that names a folder such as `[id]` holds for that very folder too."""
    return glob == name or name_matches(glob, name)


def _domain_fits(url: str, domain: str) -> Met:
    try:
        host = urlsplit(url).hostname
    except ValueError:
        return Met.MAYBE
    if not host or not re.fullmatch(r"[a-z0-9.-]+", host) or "\\" in url:  # a browser's parser may read another host
        return Met.MAYBE
    return Met.YES if fits(host.rstrip("."), domain.lower().rstrip(".")) else Met.NO
