"""Finds the rules that a call matches. Patterns are indexed, so that the time hardly grows with their number."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from fnmatch import translate
from typing import Any, NamedTuple

from hookfold.sandbox.shell import (
    Command,
    File,
    Script,
    command_matcher,
    excuses,
    files_of_call,
    parse,
    path_globs,
    path_matcher,
)
from hookfold.sandbox.types import Event, Next

#: Kinds of reason in `script.unknown` that everyday commands have, such as `source .venv/bin/activate`.
ORDINARY = ("file:", "split:", "recursion:")
DEVICES = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty")
#: A command that can be a pattern as it stands.
PLAIN = re.compile(r"(?:(?![;&|<>{}])[ -~]){1,300}")
WORD = re.compile(r"[\w.+-]+")


class Use(NamedTuple):
    """A file that a call reads or writes, with the command that does so if the tool is a shell."""

    file: File
    command: Command | None


class Paths:
    """The `read` or the `write` patterns of all the rules, for one project."""

    def __init__(self, rules: Sequence[Any], key: str, root: str, home: str) -> None:
        self.owners: dict[str, list[int]] = {}
        for index, rule in enumerate(rules):
            for glob in (glob for pattern in rule[key] for glob in path_globs(pattern, root, home)):
                self.owners.setdefault(glob, []).append(index)
        self.touched = path_matcher(self.owners)

    def rules_for(self, path: str, is_deep: bool) -> list[int]:
        return [index for glob in self.touched(path, is_deep) for index in self.owners[glob]]


class Rules:
    """One author's rules, indexed. `register` makes it, and it lasts as long as the plugin."""

    def __init__(self, rules: Sequence[Any], links: Sequence[Sequence[str]]) -> None:
        self.rules = rules
        self.links = links
        self.commands = command_matcher(rule.command for rule in rules)
        self.has_paths = any(rule.read or rule.write for rule in rules)
        self.paths: dict[tuple[str, str], tuple[Paths, Paths]] = {}
        self.by_tool: dict[str, list[int]] = {}
        self.programs = [(index, program_of(pattern)) for index, rule in enumerate(rules) for pattern in rule.command]

    def of_tool(self, tool: str) -> list[int]:
        if tool not in self.by_tool:
            if len(self.by_tool) > 1000:
                self.by_tool.clear()
            rules = enumerate(self.rules)
            self.by_tool[tool] = [at for at, rule in rules if any(is_like(tool, glob) for glob in rule.tool)]
        return self.by_tool[tool]

    def matching(self, e: Event, next: Next) -> tuple[dict[int, bool], list[Use]]:
        """Return each rule that a call matches, with whether that is sure, and the files that the call uses."""
        found = dict.fromkeys(self.of_tool(e.tool), True)
        if e.tool != "Bash":
            files = files_of_call(e.tool, e.input, next.cwd, next.home) if self.has_paths else []
            return found, [Use(file, None) for file in files]
        text = text_of(e)
        script = parse(text, next.cwd, next.home, self.links, deep=True)
        for index in list(found) if script.commands else ():
            if all(self.is_excused(index, command) for command in script.commands):
                del found[index]
        uses = []
        for command in script.commands:
            for index, is_sure in self.commands(command).items():
                if not self.is_excused(index, command):
                    found[index] = is_sure or found.get(index, False)
            if self.has_paths and not command.site:
                uses += [Use(file, command) for file in command.files if file.path not in DEVICES]
        if script.unknown:
            found = {**dict.fromkeys(self.named_in(text, script), False), **found}
        return found, uses

    def excuses_for(self, e: Event, next: Next) -> list[str]:
        """Return the patterns for `unless` that would let a call past the first rule, or none if no such would do."""
        script = parse(text_of(e) if e.tool == "Bash" else "", next.cwd, next.home, self.links, deep=True)
        patterns = []
        for command in script.commands:
            uses = (Use(file, command) for file in command.files)
            is_covered = any(list(self.of_path(use, use.file.path, next)) for use in uses)
            if is_covered and command.redirects:  # No pattern speaks of those, so it would excuse far more.
                return []
            if is_covered or ((self.commands(command) or self.of_tool(e.tool)) and not self.is_excused(0, command)):
                patterns.append(shlex.join([command.name or "", *command.outline]))
                if not (command.name and PLAIN.fullmatch(patterns[-1]) and excuses(patterns[-1], command)):
                    return []
        return [] if self.named_in(text_of(e), script) else list(dict.fromkeys(patterns))

    def is_excused(self, index: int, command: Command | None) -> bool:
        return command is not None and any(excuses(pattern, command) for pattern in self.rules[index].unless)

    def named_in(self, text: str, script: Script) -> list[int]:
        """Return the rules whose program is named in a text that cannot be read in full."""
        if all(reason.startswith(ORDINARY) for reason in script.unknown):
            return []
        words = set(WORD.findall(text))
        return [index for index, names in self.programs if names(words)]

    def of_path(self, use: Use, path: str, next: Next) -> Iterator[int]:
        """Yield the rules that cover a file, by one of its names. A path in an unknown folder may be the project's."""
        key = (next.root, next.home)
        if key not in self.paths:
            self.paths[key] = (Paths(self.rules, "read", *key), Paths(self.rules, "write", *key))
        reading, writing = self.paths[key]
        if not path.startswith("/"):
            if not (rest := path.partition("/")[2].strip("*/")):
                return
            path = f"{next.root}/{rest}"
        file = use.file
        indexes = (reading if file.use == "read" else writing).rules_for(path, file.deep)
        if use.command is not None and use.command.name == "mv":  # Under a new name, it could be read unnoticed.
            indexes += reading.rules_for(path, file.deep)
        yield from (index for index in indexes if not self.is_excused(index, use.command))


def text_of(e: Event) -> str:
    text = e.input.get("command", "")
    return shlex.join(text) if isinstance(text, list) else str(text)


def is_like(name: str, glob: str) -> bool:
    return name == glob or (not WORD.fullmatch(glob) and re.match(translate(glob), name) is not None)


def program_of(pattern: str) -> Callable[[set[str]], bool]:
    """Return a test of whether a pattern's program is among some words."""
    program = pattern.split()[0].strip("'\"").rpartition("/")[2]
    if WORD.fullmatch(program):
        return lambda words: program in words
    globs = program.strip("{}").split(",")
    return lambda words: any(is_like(word, glob) for word in words for glob in globs)
