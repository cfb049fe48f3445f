"""The middle layer of the syntax: a simple command's assignments, words, redirections and here-documents.

A here-document's body begins after the next newline, not at its `<<`. So its redirection is first made with no target
and queued in `documents`, and `newline` fills it in.
"""

import re
from abc import abstractmethod
from typing import NamedTuple, NoReturn, Self

from hookfold.sandbox.shell.marks import GLOB, WILDCARD
from hookfold.sandbox.shell.tree import Assignment, Parts, Quoted, Redirection, Simple, Word
from hookfold.sandbox.shell.words import WordReader

RESERVED = "if then elif else fi while until for select do done case esac in function time coproc { } [[ ]] !".split()
DECLARING = frozenset({"declare", "export", "local", "readonly", "typeset"})

_BLANKS = re.compile(r"(?:[ \t]++|\\\n)*+(?:#[^\n]*+)?")
#: Matches a whole word that needs no expansion, as most do, so that it is read in one step.
_EASY_WORD = re.compile(
    r"""[ \t]*+(?:((?!#)[^ \t\n;&|()<>'"\\$`{~]++|\{\})|'([^']*+)'|"([^"\\$`]*+)"|\\([^\n]))(?![^ \t\n;&|)])"""
)
_END = re.compile(r"[ \t]*+(?=[\n;|)]|&(?!>)|\Z)")
_ASSIGNED = re.compile(r"([A-Za-z_]\w*+)(?=\+?=|\[)", re.ASCII)
_EQUALS = re.compile(r"(\+?)=")
_REDIRECTION = re.compile(r"(\d++|\{[A-Za-z_]\w*+\})?(<<<|<<-?|<[&>]|>[>&|]|[<>](?!\())|()(&>>?)", re.ASCII)
_DELIMITER = re.compile(r"""(?:[^ \t\n;&|()<>'"\\$`]|'[^'\n]*+'|"[^"\\$`\n]*+"|\\[^\n])++(?![^ \t\n;&|()<>])""")
_QUOTING = re.compile(r"""'([^']*)'|"([^"]*)"|\\(.)""")
_LINE = re.compile(r"([^\n]*+)\n?")
_JOINED_LINE = re.compile(r"((?:[^\n\\]++|\\.?)*+)\n?", re.DOTALL)
_TOKEN = re.compile(r"[;&|()<>]{1,2}|[^\s;&|()<>]{1,20}")


class _Document(NamedTuple):
    redirection: Redirection
    delimiter: str
    is_quoted: bool


class SimpleReader(WordReader):
    """The part of `syntax.Reader` that reads simple commands, and the blanks and newlines between commands."""

    def __init__(self, text: str, depth: int) -> None:
        super().__init__(text, depth)
        #: Here-documents whose bodies begin after the next newline.
        self.documents: list[_Document] = []
        self.is_in_substitution = False

    @abstractmethod
    def reader_of(self, text: str) -> Self:
        """Return a new reader for nested text."""

    def unexpected(self, wanted: str = "") -> NoReturn:
        token = _TOKEN.match(self.text, self.at)
        found = f"unexpected {token[0]!r}" if token else "it ends too soon"
        self.fail(f"{found}; {wanted!r} is missing" if wanted else found)

    def blanks(self) -> None:
        self.take(_BLANKS)

    def newlines(self) -> None:
        self.take(_BLANKS)
        while self.newline():
            self.take(_BLANKS)

    def newline(self) -> bool:
        """Consume a newline if one is next, and then the bodies of the queued here-documents."""
        if not self.skip("\n"):
            return False
        for document in self.documents:
            self._read_body(document)
        self.documents.clear()
        return True

    def required_word(self) -> Parts:
        self.blanks()
        return self.word() or self.unexpected()

    def simple(self) -> Simple:
        """Read a simple command, which may be empty.

        Once its name is read, plain words take a fast path (`is_easy`), unless they may be assignments or follow `&>`.
        """
        command = Simple([], [], [])
        words = command.words
        text = self.text
        is_easy = False
        redirects_both = False
        while True:
            while is_easy and (easy := _EASY_WORD.match(text, self.at)):
                self.at = easy.end()
                word = easy[easy.lastindex or 0]
                words.append(word + GLOB if easy.lastindex == 1 and WILDCARD.search(word) else word)
            if self.take(_END):
                break
            self.blanks()
            if redirection := self.redirection():
                command.redirections.append(redirection)
                redirects_both |= redirection.operator[0] == "&"
                is_easy &= not redirects_both
                continue
            self.is_bash_only |= redirects_both  # to dash, `&>` ends the command
            if not is_easy and (not words or _declares(words[0])) and (assignment := self._assignment(bool(words))):
                (words if words else command.assignments).append(assignment)
            elif parts := self.word():
                words.append(parts if words else self._name(parts, command))
                is_easy = not (redirects_both or _declares(words[0]))
            else:
                break
        return command

    def _name(self, parts: Parts, command: Simple) -> Word:
        """Check a command's first word, and return it as a `str` if it is a plain name."""
        first = parts[0]
        if not isinstance(first, str):
            return parts
        is_reserved = len(parts) == 1 and first in RESERVED and first != "time"
        if is_reserved and not (command.assignments or command.redirections):
            self.fail(f"unexpected {first!r}")
        if _ASSIGNED.match(first):
            self.fail("a backslash splits an assignment")
        return first if len(parts) == 1 and (first.isidentifier() or first == "[") else parts

    def _assignment(self, is_argument: bool) -> Assignment | None:
        """Read an assignment if one is next. `is_argument` is for one after `export` or its like."""
        start = self.at
        if not (name := self.take(_ASSIGNED)):
            return None
        if is_argument and self.text[self.at] == "[":
            self.at = start
            return None
        subscript = self.subscript() if self.skip("[") else None
        equals = self.take(_EQUALS) or self.fail("a command's name has a [ in it")
        self.is_bash_only |= bool(equals[1]) or subscript is not None
        if not self.skip("("):
            return Assignment(name[1], bool(equals[1]), subscript, self.word())
        elements: list[Word] = []
        while True:
            self.newlines()
            if self.skip(")"):
                break
            elements.append(self.required_word())
        if self.word():
            self.fail("text follows an array")
        return Assignment(name[1], bool(equals[1]), subscript, [], elements)

    def redirection(self) -> Redirection | None:
        if not (found := self.take(_REDIRECTION)):
            return None
        redirection = Redirection(found[1] or "", found[2] or found[4], [])
        self.is_bash_only |= len(redirection.descriptor) > 1
        if redirection.descriptor.isdigit() and len(redirection.descriptor) > 9:
            self.fail("a descriptor is too large")
        if redirection.operator in ("<<", "<<-"):
            self.blanks()
            written = (self.take(_DELIMITER) or self.fail("a here-document has no plain delimiter"))[0]
            delimiter = _QUOTING.sub(r"\1\2\3", written)
            self.documents.append(_Document(redirection, delimiter, delimiter != written))
        else:
            redirection.target = self.required_word()
            closes = redirection.operator[-1] == "&" and str(redirection.target[0])[:1] == "-"
            if closes and redirection.target != ["-"]:
                self.fail("text follows &-")
        return redirection

    def _read_body(self, document: _Document) -> None:
        """Read a here-document up to its delimiter, and make that its redirection's target."""
        lines = []
        while self.at < len(self.text) and (found := self.take(_LINE if document.is_quoted else _JOINED_LINE)):
            line = found[1].replace("\\\n", "")
            if document.redirection.operator == "<<-" and line != document.delimiter:
                line = line.lstrip("\t")
            if line == document.delimiter:
                break
            if self.is_in_substitution and line.startswith(document.delimiter) and ")" in line:
                self.fail("a here-document's delimiter is not alone on its line")
            lines.append(line + "\n")
        body = "".join(lines)
        document.redirection.target = [Quoted(body)] if document.is_quoted else self.reader_of(body).document()


def _declares(name: Word) -> bool:
    return isinstance(name, str) and name in DECLARING
