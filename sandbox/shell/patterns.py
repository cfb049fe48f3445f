"""Patterns for commands, as rules have them: a program, and then words that must be among its arguments.

Each word is a glob, which may have alternatives in braces. Words must come in their order, though others may stand
between them. An option matches anywhere: alone, with `=VALUE`, or in a cluster. A word that begins with `^` is a
subcommand: only options and their values may stand before it.
"""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase, translate
from functools import cached_property, lru_cache
from typing import Any

from hookfold.sandbox.shell.marks import WILDCARD

_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_CLUSTER = re.compile(r"-[A-Za-z0-9]+")
_MAX_ALTERNATIVES = 1000
#: A longer word after one dash, such as `-destroy`, is one option and no cluster.
_MAX_CLUSTER = 3
_TURNED_OFF = re.compile(r"-[\w-]+=(?:false|none|no|0|\*)", re.IGNORECASE)
_PYTHON = re.compile(r"python[\d.]+")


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
        self.is_subcommand = text.startswith("^")
        self.choices = _alternatives(text.removeprefix("^"))
        self.literals = frozenset(self.choices)
        self.globs = [choice for choice in self.choices if WILDCARD.search(choice)]
        self.is_option = all(choice.startswith("-") and choice.strip("-") for choice in self.choices)

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile("|".join(map(translate, self.globs)))

    def fits(self, word: str) -> bool:
        return word in self.literals or (bool(self.globs) and self._regex.match(word) is not None)

    def may_be(self, outline: str) -> bool:
        """Return whether an argument that is partly or wholly computed could be this word."""
        return any(fnmatchcase(choice, outline) for choice in self.choices)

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
    """One parsed pattern: a program, and the words and options that its arguments must have. It never changes."""

    def __init__(self, text: str) -> None:
        program, *words = shlex.split(text) if re.search(r"""['"\\]""", text) else text.split()
        self.program = _Word(program.rpartition("/")[2])
        parsed = [_Word(word) for word in words]
        self.words = [word for word in parsed if not word.is_option]
        self.options = [word for word in parsed if word.is_option]

    def verdict(self, command: Mapping[str, Any], *, is_excuse: bool = False) -> bool | None:
        """Return whether the arguments match, or None if that depends on one which is computed."""
        arguments = command["outline"]
        if is_excuse and self.options:
            arguments = _in_effect(arguments)
        is_sure = self._has_words(arguments, arguments, is_excuse=is_excuse)
        if not is_sure and (
            is_excuse or None not in command["args"] or not self._has_words(arguments, command["args"])
        ):
            return False
        options = list(_spellings(arguments)) if self.options else []
        return all(option.is_among(options) for option in self.options) and (is_sure or None)

    def _has_words(self, outline: Sequence[str], known: Sequence[str | None], *, is_excuse: bool = False) -> bool:
        """Return whether the words come in their order. An argument that is None in `known` may stand for one.

        It may do so only in a subcommand's place, or `npm install "$NAME"` would be taken for `npm publish`.
        """
        words = self.words
        is_guessing = None in known
        #: How many of the words have been found, on each way of reading the arguments so far.
        counts = {0}
        follows_option = False
        for text, exact in zip(outline, known, strict=True):
            if len(words) in counts or not counts:
                break
            is_option = text.startswith(("-", "+"))
            value = text.partition("=")[2] if is_option else ""
            ahead = set()
            for count in counts:
                word = words[count]
                if word.is_subcommand:
                    fits = not is_option and word.fits(text) and not (is_excuse and follows_option)
                else:
                    fits = word.fits(text) or (value != "" and word.fits(value))
                if fits or (exact is None and not is_option and not follows_option and word.may_be(text)):
                    ahead.add(count + 1)
                if is_option or follows_option or not (word.is_subcommand or is_guessing):
                    ahead.add(count)
            counts = ahead
            follows_option = text.startswith("-") and not value
        return len(words) in counts


def _in_effect(arguments: Sequence[str]) -> list[str]:
    """Return the arguments without what follows `--`, and without an option that is turned off: `--dry-run=false`."""
    words = list(arguments[: arguments.index("--")] if "--" in arguments else arguments)
    negated = {f"--{word[5:]}" for word in words if word.startswith("--no-")}
    pairs = zip(words, [*words[1:], ""], strict=False)
    return [
        word
        for word, following in pairs
        if not (word in negated or _TURNED_OFF.fullmatch(word) or (following == "false" and word.startswith("--")))
    ]


def _names_of(command: Mapping[str, Any]) -> list[str]:
    name = command["name"] or ""
    return [name, "python"] if _PYTHON.fullmatch(name) else [name]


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
    return any(map(compiled.program.fits, _names_of(command))) and compiled.verdict(command, is_excuse=True) is True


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
        names = _names_of(command)
        found: dict[int, bool] = {}
        for program in (*names, "*"):
            if names[0] and program in unread:
                shelves = by_word(program)
                words = shelves if None in command["args"] else {"", *_with_values(command["outline"])}
                for index, pattern in (entry for word in words for entry in shelves.get(word, ())):
                    if any(map(pattern.program.fits, names)) and (verdict := pattern.verdict(command)) is not False:
                        found[index] = found.get(index) or bool(verdict)
        return found

    return match
