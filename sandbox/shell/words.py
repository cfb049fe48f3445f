"""The bottom layer of the syntax: one word, with its quotes, parameters and substitutions.

A word is read as a list of parts, in which quoted text is kept apart from unquoted text, since only the latter is later
expanded as braces, `~` or a glob. Each `_IN_...` regex takes the longest run of plain text in one setting, and the code
deals with the character that stopped it.
"""

import re
from abc import ABC, abstractmethod
from typing import NoReturn

from hookfold.sandbox.shell.marks import GUESS, UNKNOWN
from hookfold.sandbox.shell.tree import (
    MAX_DEPTH,
    TOO_DEEP,
    Arithmetic,
    Node,
    Parameter,
    Part,
    Parts,
    Quoted,
    Substitution,
    TooMuch,
    Unreadable,
)

_MAX_READ_TWICE = 32 * 1024

_LONE_DOLLAR = r"""\$(?![\w{(\['"@*#?$!-])"""
_IN_WORD = re.compile(rf"""(?:[^ \t\n;&|()<>'"\\$`]++|\\\n|{_LONE_DOLLAR})++""", re.ASCII)
_IN_OPERAND = re.compile(rf"""(?:[^}}<>'"\\$`]++|[<>](?!\()|\\\n|{_LONE_DOLLAR})++""", re.ASCII)
_IN_QUOTES = re.compile(r"""(?:[^"\\$`]++|\\.|\$(?![\w{(\[@*#?$!-]))++""", re.ASCII | re.DOTALL)
_IN_DOCUMENT = re.compile(r"(?:[^\\$`]++|\\.?|\$(?![\w{(\[@*#?$!-]))++", re.ASCII | re.DOTALL)
_IN_ARITHMETIC = re.compile(rf"""(?:[^][()'"\\$`]++|\\.|{_LONE_DOLLAR})++""", re.ASCII | re.DOTALL)
_ESCAPE = re.compile(r"\\(?:\n|([$`\\]))")
_ESCAPE_IN_QUOTES = re.compile(r'\\(?:\n|([$`\\"]))')
_BACKTICKS = re.compile(r"`((?:[^`\\]++|\\.)*+)`", re.DOTALL)
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]", re.ASCII)
_BRACED_NAME = re.compile(r"([#!]?)([A-Za-z_]\w*|\d+|[@*#?$!-])", re.ASCII)
_OPERATOR = re.compile(r":?[-=?+]|##?|%%?|[/^,:*@]|(?=\})")
_C_STRING = re.compile(r"\$'((?:[^'\\]++|\\.)*+)'", re.DOTALL)
_C_ESCAPE = re.compile(r"\\(?:([0-7]{1,3})|(x[\da-fA-F]{1,2}|u[\da-fA-F]{1,4}|U[\da-fA-F]{1,8})|(.))", re.A | re.S)
_C_LETTERS = dict(zip("abeEfnrtv\\'\"?cx", ["\a", "\b", *"\x1b\x1b\f\n\r\t\v\\'\"?", UNKNOWN, UNKNOWN], strict=True))
_SPECIAL_IN_SINGLE_QUOTES = re.compile(r'[$`"}\\]')


def _c_character(escape: re.Match[str]) -> str:
    """Return the character for an escape in `$'...'`."""
    if escape[3]:
        return _C_LETTERS.get(escape[3], escape[0])
    code = int(escape[1], 8) if escape[1] else int(escape[2][1:], 16)
    return chr(code) if 1 < code < 127 else UNKNOWN  # the rest end the word, or depend on the locale


class WordReader(ABC):
    """The base of `syntax.Reader`, which holds the text and the position `at`, and reads words.

    A word can hold whole commands, which the abstract methods leave to the top layer.
    """

    def __init__(self, text: str, depth: int) -> None:
        self.text = text
        self.at = 0
        self.depth = depth
        #: Whether another shell, such as dash, would read other commands or arguments here.
        self.is_bash_only = False
        self._not_arithmetic: set[int] = set()
        self._read_twice = 0

    @abstractmethod
    def commands_in_parentheses(self) -> Node:
        """Read the commands after `$(`, `<(` or `>(`, and the closing parenthesis."""

    @abstractmethod
    def commands_in(self, text: str) -> Node:
        """Parse the text from between backticks."""

    def fail(self, problem: str) -> NoReturn:
        line = self.text.count("\n", 0, self.at) + 1
        raise Unreadable(f"{problem} (line {line})")

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise TooMuch(TOO_DEEP)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Consume and return a match of the pattern at the present position, if there is one."""
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def skip(self, text: str) -> bool:
        """Consume this text if it is next, and return whether it was."""
        if is_there := self.text.startswith(text, self.at):
            self.at += len(text)
        return is_there

    def word(self, literal: re.Pattern[str] = _IN_WORD, is_in_quotes: bool = False) -> Parts:
        """Read one word, and return its parts, or an empty list if no word is here.

        `literal` matches its plain text.
        """
        parts: Parts = []
        while True:
            if (found := self.take(literal)) and (text := found[0].replace("\\\n", "")):
                parts.append(text)
            pair = self.text[self.at : self.at + 2]
            first = pair[:1]
            if first == "'":
                parts.append(self._single_quoted(is_in_quotes))
            elif first == '"' or pair == '$"':
                self.is_bash_only |= self.skip("$")
                parts += self._double_quoted()
            elif first == "\\":
                self.at += len(pair)
                # At the very end, `bash -c` keeps a backslash and a file does not.
                parts.append(Quoted(pair[1:] or "\\" + GUESS))
            elif pair == "$'":
                parts.append(self._c_quoted(is_in_quotes))
            elif first in ("$", "`"):
                parts.append(self._expansion(is_in_quotes))
            elif pair in ("<(", ">(") and not is_in_quotes:
                self.at += 2
                parts.append(Substitution(first, self.commands_in_parentheses()))
            else:
                return parts

    def document(self) -> Parts:
        """Read the whole text as the body of a here-document whose delimiter is not quoted."""
        parts: Parts = []
        while self.at < len(self.text):
            found = self.take(_IN_DOCUMENT)
            parts.append(Quoted(_ESCAPE.sub(r"\1", found[0])) if found else self._expansion(True, _ESCAPE))
        return parts

    def _single_quoted(self, is_in_quotes: bool) -> Quoted:
        if (end := self.text.find("'", self.at + 1)) < 0:
            self.fail("a ' is not closed")
        text = self.text[self.at + 1 : end]
        self.at = end + 1
        return self._unless_ambiguous(text, is_in_quotes)

    def _c_quoted(self, is_in_quotes: bool) -> Quoted:
        found = self.take(_C_STRING) or self.fail("a $' is not closed")
        self.is_bash_only = True
        return self._unless_ambiguous(_C_ESCAPE.sub(_c_character, found[1]), is_in_quotes)

    def _unless_ambiguous(self, text: str, is_in_quotes: bool) -> Quoted:
        """Return quoted text, or fail if it has special characters in a place where single quotes may not quote."""
        if is_in_quotes and _SPECIAL_IN_SINGLE_QUOTES.search(text):
            self.fail("bash may expand what is inside these single quotes")
        return Quoted(text)

    def _double_quoted(self) -> Parts:
        self.at += 1
        parts: Parts = []
        while not self.skip('"'):
            if found := self.take(_IN_QUOTES):
                parts.append(Quoted(_ESCAPE_IN_QUOTES.sub(r"\1", found[0]) if "\\" in found[0] else found[0]))
            elif self.text.startswith(("$", "`"), self.at):
                parts.append(self._expansion(True, _ESCAPE_IN_QUOTES))
            else:
                self.fail('a " is not closed')
        return parts or [Quoted("")]

    def _expansion(self, is_quoted: bool, escape: re.Pattern[str] = _ESCAPE) -> Part:
        """Read what begins with `$` or a backtick."""
        if not self.skip("$"):
            found = self.take(_BACKTICKS) or self.fail("a ` is not closed")
            return Substitution("$", self.commands_in(escape.sub(r"\1", found[1])), is_quoted)
        if name := self.take(_NAME):
            return Parameter(name[0], is_quoted)
        if self.skip("{"):
            return self._braced(is_quoted)
        if self.skip("["):
            self.is_bash_only = True
            return Arithmetic(self.subscript())
        if (expression := self.arithmetic()) is not None:
            return Arithmetic(expression)
        self.at += 1
        return Substitution("$", self.commands_in_parentheses(), is_quoted)

    def _braced(self, is_quoted: bool) -> Parameter:
        """Read the rest of a `${...}`."""
        self.descend()
        name = self.take(_BRACED_NAME) or self.fail("a ${ has no name")
        subscript = self.subscript() if name[2].isidentifier() and self.skip("[") else None
        operator = (self.take(_OPERATOR) or self.fail("a ${ is not closed, or has an unknown operator"))[0]
        operand = self.word(_IN_OPERAND, is_quoted or operator == ":")
        if not self.skip("}"):
            self.fail("a ${ is not closed")
        self.depth -= 1
        return Parameter(name[2], is_quoted, True, name[1], subscript, operator, operand)

    def subscript(self) -> Parts:
        parts = self._balanced("[", "]")
        return self.fail("a [ is not closed") if parts is None else parts

    def arithmetic(self) -> Parts | None:
        """Read `((...))`. Return None, consuming nothing, if it is not here or turns out to be two parentheses."""
        start = self.at
        depth = self.depth
        if start not in self._not_arithmetic and self.skip("(("):
            parts = self._balanced("(", ")")
            if parts is not None and self.skip(")"):
                return parts
            self._read_again(start)
        self.at = start
        self.depth = depth
        return None

    def _read_again(self, start: int) -> None:
        """Note that the `((` at `start` is not arithmetic, so that its text will be read a second time.

        Nesting must not double the work at each level, so this is remembered and limited. Here-documents and backticks
        have readers of their own, which would not remember, so they are refused.
        """
        self._not_arithmetic.add(start)
        self._read_twice += self.at - start
        if self._read_twice > _MAX_READ_TWICE:
            raise TooMuch("too much follows a (( that is not arithmetic")
        text = self.text[start : self.at]
        if "<<" in text or "\\`" in text:
            self.fail("a (( may or may not be arithmetic")

    def _balanced(self, opener: str, closer: str) -> Parts | None:
        """Read up to the closer that matches an opener just consumed. Return None if there is none."""
        self.descend()
        parts: Parts = []
        unclosed = 1
        while unclosed:
            first = self.text[self.at : self.at + 1]
            if found := self.take(_IN_ARITHMETIC):
                parts.append(Quoted(found[0].replace("\\\n", "")))
            elif first in ("", "\\"):
                return None
            elif first == "'":
                parts.append(self._single_quoted(True))
            elif self.text.startswith("$'", self.at):
                parts.append(self._c_quoted(True))
            elif first == '"' or self.skip('$"'):
                if first == "$":
                    self.at -= 1  # back to the quote
                parts += self._double_quoted()
            elif first in "$`":
                parts.append(self._expansion(True))
            else:
                self.at += 1
                if first == opener:
                    unclosed += 1
                elif first == closer:
                    unclosed -= 1
                parts.append(Quoted(first))
        self.depth -= 1
        return parts[:-1]
