"""The syntax tree that `syntax.Reader` makes and `flow.Walk` follows.

It keeps only what bears on which commands run, so `until` is a `While` with a `Not`, and `{ }` has no node of its own.
"""

from __future__ import annotations

from typing import TypeAlias

from msgspec import Struct


class Unreadable(Exception):
    """Bash would refuse the text, or might read it otherwise than this parser."""


class TooMuch(Exception):
    """A limit was reached."""


MAX_DEPTH = 64
TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"


class Quoted(Struct):
    text: str


class Parameter(Struct):
    """A `$name` or `${...}`. In `${name:-word}`, the operator is `:-` and the operand is `word`."""

    name: str
    is_quoted: bool
    has_braces: bool = False
    #: `#` for its length, or `!` for the variable that it names.
    prefix: str = ""
    subscript: Parts | None = None
    operator: str = ""
    operand: Parts = []


class Substitution(Struct):
    """A command substitution, `$(...)` or backticks, or a process substitution, `<(...)` or `>(...)`."""

    #: `$`, `<` or `>`.
    kind: str
    body: Node
    is_quoted: bool = False


class Arithmetic(Struct):
    expression: Parts


#: A `str` is text that is not quoted.
Part: TypeAlias = str | Quoted | Parameter | Substitution | Arithmetic
Parts: TypeAlias = list[Part]


class Assignment(Struct):
    """A `name=value`, `name+=value` or `name[subscript]=value`. For `name=(...)`, `elements` is set."""

    name: str
    appends: bool
    subscript: Parts | None
    value: Parts
    elements: list[Word] | None = None


#: A `str` needs no expansion. An `Assignment` is an argument of `export` or its like.
Word: TypeAlias = str | Parts | Assignment


class Redirection(Struct):
    descriptor: str
    operator: str
    #: For a here-document, its body.
    target: Parts


class Simple(Struct):
    assignments: list[Assignment]
    words: list[Word]
    redirections: list[Redirection]


class Sequence(Struct):
    items: list[Node]


class Pipeline(Struct):
    stages: list[Node]


class AndOr(Struct):
    """Commands joined by `&&` and `||`. Each item of `rest` has its operator."""

    first: Node
    rest: list[tuple[str, Node]]


class Not(Struct):
    body: Node


class Subshell(Struct):
    body: Node
    is_background: bool = False


class If(Struct):
    branches: list[tuple[Node, Node]]
    otherwise: Node


class While(Struct):
    condition: Node
    body: Node


class For(Struct):
    name: str
    words: list[Word]
    body: Node


class Arm(Struct):
    patterns: list[Parts]
    body: Node
    falls_through: bool


class Case(Struct):
    subject: Parts
    arms: list[Arm]


class Test(Struct):
    """A `[[ ]]` or `(( ))`, whose words are expanded but start no command."""

    words: list[Parts]


class Function(Struct, eq=False):
    """A function's definition. It is compared by identity, so that it can be a key."""

    name: str
    body: Node


class Redirected(Struct):
    body: Node
    redirections: list[Redirection]


Node: TypeAlias = (
    Simple | Sequence | Pipeline | AndOr | Not | Subshell | If | While | For | Case | Test | Function | Redirected
)
