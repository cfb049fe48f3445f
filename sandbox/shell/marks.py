"""How a word that is only partly known is written: as a string with marks in it.

The marks are Unicode noncharacters, which `parse` replaces in its input. So ordinary joining and slicing carry them
along, and a word that is all ASCII is known to have none. UNKNOWN stands for text. GUESS, MANY and GLOB are flags: they
may be anywhere in the word, and stand for no text.
"""

import posixpath
import re

#: Stands for any text.
UNKNOWN = "\ufdd0"
#: The word is probably as written. If it has several lines, they are alternatives.
GUESS = "\ufdd1"
#: The word may turn out to be several, or none.
MANY = "\ufdd2"
#: The word has a wildcard that is not quoted.
GLOB = "\ufdd3"
#: A separator for use within one function, which never appears in a result.
SPARE = "\ufdd4"

ANY_MARK = re.compile(f"[{UNKNOWN}-{SPARE}]")
WILDCARD = re.compile(r"[*?\[]")


def is_known(word: str) -> bool:
    return UNKNOWN not in word and GUESS not in word


def is_one_word(word: str) -> bool:
    return MANY not in word and GLOB not in word


def unflagged(word: str) -> str:
    return word if word.isascii() else word.replace(GUESS, "").replace(MANY, "").replace(GLOB, "")


def exact(word: str) -> str | None:
    """Return the word's text, or None if any of it is unknown or guessed."""
    return unflagged(word) if is_known(word) else None


def outline(word: str) -> str:
    """Return the word as a glob, with `*` for what is unknown."""
    return unflagged(word).replace(UNKNOWN, "*")


def guessed(word: str) -> str:
    return word if GUESS in word else word + GUESS


def as_value(word: str) -> str:
    """Return a word as a variable gets it from a list, by which time its wildcards have been matched."""
    return word if is_one_word(word) else unflagged(word) + GUESS + MANY


def as_values(words: list[str]) -> tuple[str, ...]:
    """Return words as an array's elements. After a word that may be several, no position is certain."""
    first = next((index for index, word in enumerate(words) if not is_one_word(word)), len(words))
    return (*words[:first], *(as_value(word + MANY) for word in words[first:]))


def normal(path: str) -> str:
    return "/" + posixpath.normpath(path).lstrip("/")


def folder_from(cwd: str, word: str) -> str:
    """Return the working folder after `cd word` from `cwd`, marked as a guess if either is one."""
    path = unflagged(word)
    if path.startswith(UNKNOWN) or (GUESS in word and "\n" in path):
        return UNKNOWN
    is_sure = GUESS not in word and GLOB not in word
    if not path.startswith("/"):
        path = f"{unflagged(cwd)}/{path}"
        is_sure = is_sure and GUESS not in cwd
    if UNKNOWN in path:
        return path
    return normal(path) + ("" if is_sure else GUESS)
