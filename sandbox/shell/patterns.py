"""Patterns for commands, as rules have them: a program, and then words that must be among its arguments.

Each word is a glob, which may have alternatives in braces. Words must come in their order, though others may stand
between them. An option matches anywhere: alone, with `=VALUE`, or in a cluster.
"""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import translate
from functools import cached_property, lru_cache
from typing import Any

from hookfold.sandbox.shell.marks import WILDCARD

_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_CLUSTER = re.compile(r"-[A-Za-z0-9]+")
_MAX_ALTERNATIVES = 1000
#: A longer word after one dash, such as `-destroy`, is one option and no cluster.
_MAX_CLUSTER = 3
_TURNED_OFF = re.compile(r"-[\w-]+=(?:false|none|no|0)", re.IGNORECASE)


def _alternatives(word: str) -> list[str]:
    words = [word]
    while len(words) < _MAX_ALTERNATIVES and any(map(_BRACES.search, words)):
        words = [each for one in words for each in _first_expanded(one)]
    return words


def _first_expanded(word: str) -> list[str]:
    found = _BRACES.search(word)
    return [word[: found.start()] + part + word[found.end() :] for part in found[1].split(",")] if found else [word]


class _Word:
    """One word of a pattern."""

    def __init__(self, text: str) -> None:
        self.choices = _alternatives(text)
        self.literals = frozenset(self.choices)
        self.globs = [choice for choice in self.choices if WILDCARD.search(choice)]
        self.is_option = all(choice.startswith("-") and choice.strip("-") for choice in self.choices)

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile("|".join(map(translate, self.globs)))

    def fits(self, word: str) -> bool:
        return word in self.literals or (bool(self.globs) and self._regex.match(word) is not None)

    def is_among(self, options: Sequence[str]) -> bool:
        if any(map(self.fits, options)):
            return True
        clusters = [found[0] for option in options if (found := _CLUSTER.match(option))]
        letters = set("".join(clusters))
        return any(
            letters.issuperset(choice) if len(choice) <= _MAX_CLUSTER + 1 else sorted(choice) in map(sorted, clusters)
            for choice in self.choices
            if _CLUSTER.fullmatch(choice)
        )


class _Pattern:
    def __init__(self, text: str) -> None:
        program, *words = shlex.split(text) if re.search(r"""['"\\]""", text) else text.split()
        self.program = _Word(program.rpartition("/")[2])
        parsed = [_Word(word) for word in words]
        self.words = [word for word in parsed if not word.is_option]
        self.options = [word for word in parsed if word.is_option]

    def verdict(self, command: Mapping[str, Any], *, is_excuse: bool = False) -> bool | None:
        """Return whether the arguments match, or None if that depends on one which is computed."""
        arguments = command["outline"]
        if is_excuse:  # What follows `--` is no option, and `--dry-run=false` is no dry run.
            end = arguments.index("--") if "--" in arguments and self.options else len(arguments)
            arguments = [word for word in arguments[:end] if not _TURNED_OFF.fullmatch(word)]
        rest = _with_values(arguments)
        if not all(any(map(word.fits, rest)) for word in self.words):
            return None if self._may_be_completed(command) else False
        options = list(_spellings(arguments)) if self.options else []
        return all(option.is_among(options) for option in self.options)

    def _may_be_completed(self, command: Mapping[str, Any]) -> bool:
        """Return whether a wholly computed argument stands just where the pattern's next word would."""
        if None not in command["args"]:
            return False
        pairs = zip(command["args"], command["outline"], strict=True)
        operands = [(known, text) for known, text in pairs if not text.startswith("-")]
        for word, (known, text) in zip(self.words, operands, strict=False):
            if not word.fits(text):
                return known is None and text == "*"
        return False


def _with_values(arguments: Iterable[str]) -> Iterator[str]:
    """Yield each argument, and after `--option=value` also its value."""
    for word in arguments:
        yield word
        if word.startswith("-") and "=" in word:
            yield word.partition("=")[2]


def _spellings(arguments: Sequence[str]) -> Iterator[str]:
    """Yield each option as it is written, by its name alone, and as `NAME=VALUE`."""
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word.startswith("-"):
            yield word
            yield word.partition("=")[0] if "=" in word else f"{word}={following}"
            if len(word) > 2 and word[1] != "-":
                yield f"{word[:2]}={word[2:]}"


_compiled = lru_cache(maxsize=1024)(_Pattern)


def excuses(pattern: str, command: Mapping[str, Any]) -> bool:
    compiled = _compiled(pattern)
    return compiled.program.fits(command["name"] or "") and compiled.verdict(command, is_excuse=True) is True


def matcher(groups: list[list[str]]) -> Callable[[Mapping[str, Any]], dict[int, bool]]:
    """Return the function that `command_matcher` describes.

    Patterns are filed under their program, and read only once a command has that name. They are then filed under a word
    that they need, so that a command is compared with very few however many there are.
    """
    unread: dict[str, list[tuple[int, str]]] = {}
    for index, patterns in enumerate(groups):
        for text in patterns:
            first = text.split(None, 1)[0]
            names = _alternatives(first.rpartition("/")[2])
            is_plain = not any(re.search(r"""[*?\['"\\]""", name) for name in names)
            for name in names if is_plain else ["*"]:
                unread.setdefault(name, []).append((index, text))
    filed: dict[str, dict[str, list[tuple[int, _Pattern]]]] = {}

    def by_word(name: str) -> dict[str, list[tuple[int, _Pattern]]]:
        if name not in filed:
            shelves: dict[str, list[tuple[int, _Pattern]]] = {}
            for index, text in unread[name]:
                pattern = _compiled(text)
                needed = next((word.choices for word in reversed(pattern.words) if not word.globs), [""])
                for word in needed:
                    shelves.setdefault(word, []).append((index, pattern))
            filed[name] = shelves
        return filed[name]

    def match(command: Mapping[str, Any]) -> dict[int, bool]:
        name = command["name"]
        found: dict[int, bool] = {}
        for program in (name, "*"):
            if name and program in unread:
                shelves = by_word(program)
                words = shelves if None in command["args"] else {"", *_with_values(command["outline"])}
                for index, pattern in (entry for word in words for entry in shelves.get(word, ())):
                    if pattern.program.fits(name) and (verdict := pattern.verdict(command)) is not False:
                        found[index] = found.get(index) or bool(verdict)
        return found

    return match
