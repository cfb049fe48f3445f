"""The layer of the walk that expands words: braces, `~`, parameters, substitutions and splitting, in bash's order.

The results are strings that carry the marks of `marks.py` wherever they are not certain. A glob stays as it was
written, since no file is looked at. A substitution's commands are walked, and so recorded, as its word is expanded.
"""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from hookfold.sandbox.shell.braces import expand_braces
from hookfold.sandbox.shell.marks import GLOB, GUESS, MANY, UNKNOWN, WILDCARD, as_values, guessed, is_known, unflagged
from hookfold.sandbox.shell.reading import Reading, Stream
from hookfold.sandbox.shell.state import DEFAULT_IFS, Value
from hookfold.sandbox.shell.tree import Arithmetic, Assignment, Parameter, Part, Parts, Quoted, Substitution, Word

_SPACE = re.compile(r"[ \t\n]+")
_TILDE = re.compile(r"\A~([^/:]*)")
_TILDE_IN_VALUE = re.compile(r"(?<![^:])~([^/:]*)")
_ASSIGNED = re.compile(r"[A-Za-z_]\w*\+?=", re.ASCII)
_PLAIN = re.compile(r"[\w./:-]*")
_NUMBERS = frozenset({"$", "?", "!", "#", "RANDOM", "BASHPID", "PPID", "UID", "EUID", "SECONDS"})


class Expander(Reading):
    """The part of `flow.Walk` that turns the tree's words into strings."""

    def fields(self, words: Iterable[Word], *, in_array: bool = False) -> list[str]:
        """Expand words into a command's arguments. One word may give several, or none."""
        fields: list[str] = []
        for word in words:
            if isinstance(word, str):
                fields.append(word)
            elif isinstance(word, Assignment):
                fields += self._declared(word)
            elif each := self._braces(word):
                if not self.context.is_bash:
                    self.doubt("syntax: only some shells expand braces")
                fields += [field for parts in each if parts for field in self._split(self._with_homes(parts, False))]
            else:
                fields += self._split(self._with_homes(word, not in_array))
        return fields

    def _braces(self, parts: Parts) -> list[Parts] | None:
        if not any(isinstance(part, str) and "{" in part for part in parts):
            return None
        each = expand_braces(parts, self.spend)
        self.spend(sum(8 + len(word) for word in each or ()))
        return each

    def _declared(self, assignment: Assignment) -> list[str]:
        """Expand a `NAME=value` argument of `export` or its like. It is not split, unless braces make words of it."""
        if self._braces(assignment.value):
            return self.fields([[assignment.name + ("+=" if assignment.appends else "="), *assignment.value]])
        value = self.value_of(assignment)
        if isinstance(value, tuple):
            value = guessed("\n".join(value))
        elif assignment.appends:  # it may be a new local variable, or be named twice
            value = guessed(value)
        return [f"{assignment.name}={value}"]

    def text(self, parts: Parts) -> str:
        """Expand parts into one string, as inside double quotes."""
        pieces = []
        for part in parts:
            pieces.append(part if isinstance(part, str) else self._joined(self._value(part)))
            self.spend(4 + len(pieces[-1]))
        text = "".join(pieces)
        self.note_text(text)
        return text

    def value_text(self, parts: Parts) -> str:
        """Expand the right side of an assignment, where `~` also counts after a colon."""
        return self.text(self._homes_in(parts, _TILDE_IN_VALUE))

    def value_of(self, assignment: Assignment) -> Value:
        """Return what the variable holds after this assignment."""
        value: Value
        if assignment.elements is not None or assignment.subscript is not None:
            self.arrays.add(assignment.name)
        if assignment.elements is None:
            value = self.value_text(assignment.value)
        else:
            value = as_values(self.fields(assignment.elements, in_array=True))
            if any(isinstance(word, list) and str(word[0])[:1] == "[" for word in assignment.elements):
                self.evaluate(" ".join(value))
                return UNKNOWN
        if assignment.subscript is not None:
            self.evaluate(self.text(assignment.subscript))
            return UNKNOWN
        if not assignment.appends:
            return value
        held = self.lookup(assignment.name)
        self.spend(len(held))
        if isinstance(held, str) and isinstance(value, str):
            self.note_text(held + value)
            return held + value
        return as_values([*held, *value]) if isinstance(held, tuple) and isinstance(value, tuple) else UNKNOWN

    def _with_homes(self, parts: Parts, may_be_assignment: bool) -> Parts:
        """Expand a `~` at the start of a word, or in the value of a word that looks like an assignment."""
        first = parts[0]
        if not isinstance(first, str):
            return parts
        if first[0] == "~":
            return self._homes_in(parts, _TILDE)
        if may_be_assignment and "=" in first and (name := _ASSIGNED.match(first)):  # as in `dd of=~/x`
            value = [first[name.end() :], *parts[1:]]
            if (expanded := self._homes_in(value, _TILDE_IN_VALUE)) != value:
                return [name[0] if self.context.is_bash else guessed(name[0]), *expanded]
        return parts

    def _homes_in(self, parts: Parts, tilde: re.Pattern[str]) -> Parts:
        """Replace each match of `tilde` in the unquoted parts with its folder, unless it adjoins another part."""
        expanded: Parts = []
        for index, part in enumerate(parts):
            if isinstance(part, str) and "~" in part:
                done = 0
                for found in tilde.finditer(part):
                    is_cut_short = found.end() == len(part) and index + 1 < len(parts)
                    if not (is_cut_short or (index and not found.start())):
                        expanded += [part[done : found.start()], Quoted(self._home(found[1]))]
                        done = found.end()
                if done and tilde is _TILDE and part[done : done + 1] == ":":
                    expanded.append(GUESS)
                part = part[done:]
            expanded.append(part)
        return expanded

    def _home(self, user: str) -> str:
        """Return the folder for `~user`, `~`, `~+` or `~-`. Another user's is a guess."""
        if name := {"": "HOME", "+": "PWD", "-": "OLDPWD"}.get(user):
            folder = _first(self.lookup(name))
            return guessed(folder) if user and not self.context.is_bash else folder
        return f"/home/{user}{GUESS}"

    def _split(self, parts: Parts) -> list[str]:
        """Expand one word, and split it into fields where an unquoted expansion has blanks."""
        fields: list[list[str]] = [[]]
        for part in parts:
            if isinstance(part, str):
                if part:
                    fields[-1].append(part + GLOB if WILDCARD.search(part) else part)
                continue
            value = self._value(part)
            self.spend(4 + (len(value) if isinstance(value, str) else sum(map(len, value)) + 4 * len(value)))
            if not _is_split(part):
                if isinstance(value, str):
                    fields[-1].append(value)
                elif value:
                    if len(parts) > 1 and MANY in value[-1]:  # any of them may be the last, and join what follows
                        value = tuple(element + GUESS + MANY for element in value)
                    fields[-1].append(value[0])
                    fields += [[element] for element in value[1:]]
                elif len(parts) > 1:
                    fields[-1].append(GUESS + MANY)
            else:
                first, *rest = self._pieces(value)
                if first:
                    fields[-1].append(first)
                fields += [[piece] if piece else [] for piece in rest]
        words = ["".join(field) for field in fields if field]
        self.note_text(" ".join(words))
        if len(parts) > 1 and any(map(_is_split, parts)) and any(isinstance(p, str) and "$" in p for p in parts):
            return [word + GUESS + MANY for word in words]  # a lone $ may keep bash from splitting
        return words

    def _pieces(self, value: Value) -> list[str]:
        """Split an unquoted value at blanks. The pieces are guesses unless both it and IFS leave no doubt."""
        text = value if isinstance(value, str) else " ".join(value)
        separators = self.lookup("IFS")
        if is_known(text) and separators == DEFAULT_IFS:
            flags = ""
        elif is_known(text) and isinstance(value, str) and isinstance(separators, str) and is_known(separators):
            if set(separators).isdisjoint(text):
                return [text + GLOB if WILDCARD.search(text) else text]
            flags = GUESS + MANY
        else:
            flags = GUESS + MANY
        pieces = _SPACE.split(unflagged(text))
        return [piece + flags + (GLOB if WILDCARD.search(piece) else "") for piece in pieces]

    def _joined(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        return " ".join(value) + ("" if self.lookup("IFS") == DEFAULT_IFS else GUESS)

    def _value(self, part: Quoted | Parameter | Substitution | Arithmetic) -> Value:
        """Return the value of one part. A command substitution's is a guess at its output."""
        if isinstance(part, Quoted):
            return part.text
        if isinstance(part, Parameter):
            return self.parameter(part)
        if isinstance(part, Arithmetic):
            self.evaluate(self.text(part.expression))
            return UNKNOWN
        context = self.context
        stdin = Stream(context.stdin.writers if context.stdin else ()) if part.kind == ">" else context.stdin
        output = self.capture(part.body, replace(context, redirects=(), files=(), stdin=stdin))
        if part.kind != ">":
            self.feeders += output.writers
        return guessed(unflagged(output.text).rstrip("\n")) if part.kind == "$" else "/dev/fd/" + UNKNOWN

    def parameter(self, parameter: Parameter) -> Value:
        """Return the value of `$name` or `${...}`. The usual operators are worked out, and the rest give UNKNOWN."""
        value = self._held(parameter)
        operator = parameter.operator
        prefix = parameter.prefix
        if not (operator or prefix):
            return value
        self.spend(len(value) // 8)
        before = self.state
        operand = self.text(parameter.operand)
        self.state |= before  # the operand may not be expanded at all
        is_set = isinstance(value, str) and is_known(value) and (value != "" or operator[:1] != ":")
        is_set &= parameter.subscript is None and not (parameter.name.isdigit() and value == "")
        if operator == "@" and "P" in operand:
            self.doubt("code: a variable is expanded as a prompt")
        if _may_be_refused(parameter):
            self.may_abort()
        if operator == ":":
            self.evaluate(operand)
        elif prefix == "!":
            self.evaluate(UNKNOWN)
            if "=" in operator:
                self.state = self.state.doubted()
        elif operator in ("=", ":=") and not is_set:
            self.assign(parameter.name, UNKNOWN)
        is_list = parameter.name == "*" or parameter.subscript == [Quoted("*")]
        if prefix or is_list or not isinstance(value, str) or "{" in operand:
            return UNKNOWN + ("" if prefix == "#" else MANY)
        is_plain = all(isinstance(part, str) for part in parameter.operand)
        if operator in ("?", ":?") or (operator in ("-", ":-", "=", ":=") and (is_set or GUESS in value)):
            return value if is_set or not is_known(value) else guessed(value)
        takes_operand = (operator, value) == (":-", "") or (operator[-1] == "+" and is_set)
        if takes_operand and is_plain and _PLAIN.fullmatch(operand):
            return operand
        if is_plain and operator[0] in "#%" and (trimmed := _trimmed(unflagged(value), operator, operand)) is not None:
            return trimmed if is_known(value) else guessed(trimmed)
        return UNKNOWN + (MANY if parameter.operand and not is_plain else "")

    def _held(self, parameter: Parameter) -> Value:
        """Return what a parameter or its subscript holds, before any operator is applied."""
        name = parameter.name
        value = self.state.arguments
        index = None
        if name.isdigit() and name != "0":
            index = str(int(name[:9]) - 1)
        elif name in ("@", "*"):
            index = name
        else:
            held = self.lookup(name)
            if parameter.subscript is None:
                return _first(held)
            index = self.text(parameter.subscript)
            if index not in ("@", "*"):
                self.evaluate(index)
            if isinstance(held, str):
                return guessed(held) + MANY
            value = held
        if value is None or index == "-1":
            return UNKNOWN + (MANY if index == "@" else "")
        if index in ("@", "*"):
            return self._joined(value) if index == "*" and parameter.is_quoted else value
        if not (index.isascii() and index.isdigit() and len(index) < 9 and str(int(index)) == index):
            return UNKNOWN
        if int(index) < len(value):
            return value[int(index)]
        return UNKNOWN if value and MANY in value[-1] else ""


def _first(value: Value) -> str:
    """Return a scalar, or an array's first element, as `$name` does."""
    if isinstance(value, str):
        return value
    return value[0] if value else UNKNOWN


def _may_be_refused(parameter: Parameter) -> bool:
    """Return whether this may be a bad substitution, which bash finds only when it expands it."""
    if parameter.operator in ("=", ":=") and not parameter.name.isidentifier():
        return True
    return parameter.operator in ("*", "@") or bool(parameter.prefix and parameter.operator)


def _is_split(part: Part) -> bool:
    """Return whether bash splits this part's value into fields."""
    if isinstance(part, Parameter):
        return not (part.is_quoted or part.name in _NUMBERS)
    return isinstance(part, Substitution) and part.kind == "$" and not part.is_quoted


def _trimmed(value: str, operator: str, pattern: str) -> str | None:
    """Work out `${x%pattern}` or `${x#pattern}`, or return None if the pattern is not one of the usual ones.

    Those are plain text, with at most a `*` on the side that faces the end being removed.
    """
    if operator[0] == "#":
        mirrored = _trimmed(value[::-1], "%" * len(operator), pattern[::-1])
        return None if mirrored is None else mirrored[::-1]
    literal = pattern.removesuffix("*")
    if not literal or not _PLAIN.fullmatch(literal):
        return None
    if literal == pattern:
        return value.removesuffix(literal)
    cut = value.find(literal) if operator == "%%" else value.rfind(literal)
    return value if cut < 0 else value[:cut]
