"""What is known of a shell at one point in a script. Where two ways meet, only what they agree on is kept."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from hookfold.sandbox.shell.marks import UNKNOWN, guessed
from hookfold.sandbox.shell.tree import Function

#: A tuple is an array.
Value = str | tuple[str, ...]
DEFAULT_IFS = " \t\n"
#: Any more are unknown, so that copying and comparing states stays cheap.
MAX_VARIABLES = 256


class Place(Struct, frozen=True):
    cwd: str = UNKNOWN
    previous: str = UNKNOWN
    stack: tuple[str, ...] = ()


class State(Struct, frozen=True):
    place: Place
    #: One that is absent is unknown.
    variables: dict[str, Value]
    exported: frozenset[str] = frozenset({"HOME"})
    #: Variables that do not hold what they are given, as after `declare -i`.
    opaque: frozenset[str] = frozenset()
    #: What each name may stand for. None: it may not be a function.
    functions: dict[str, tuple[Function | None, ...]] = {}
    aliases: frozenset[str] = frozenset()
    arguments: tuple[str, ...] | None = None
    #: After `exit` or its like. What follows is still listed, but has no say where ways meet.
    is_unreachable: bool = False
    #: The way on which a `cd` failed. It has no say in the folder, unless the text tests for that.
    cd_failed: bool = False

    def having(self, name: str, value: Value) -> State:
        if value == UNKNOWN or len(self.variables) >= MAX_VARIABLES:
            if name not in self.variables:
                return self
            return replace(self, variables={key: held for key, held in self.variables.items() if key != name})
        return replace(self, variables={**self.variables, name: value})

    def doubted(self) -> State:
        """After something that may have set any variable."""
        variables: dict[str, Value] = {
            name: guessed(value) if isinstance(value, str) else tuple(map(guessed, value))
            for name, value in self.variables.items()
        }
        return replace(self, variables=variables)

    def with_cd_failure_counted(self) -> State:
        return replace(self, cd_failed=False) if self.cd_failed else self

    def for_new_shell(self, arguments: tuple[str, ...] | None) -> State:
        variables: dict[str, Value] = {
            name: value for name, value in self.variables.items() if name in self.exported and isinstance(value, str)
        }
        functions = {name: tuple(dict.fromkeys((*bodies, None))) for name, bodies in self.functions.items()}
        exported = self.exported - {"IFS"}
        return State(
            Place(self.place.cwd),
            variables | {"IFS": DEFAULT_IFS},
            exported,
            self.opaque,
            functions,
            arguments=arguments,
        )

    def __or__(self, other: State) -> State:
        if self is other:
            return self
        if self.is_unreachable != other.is_unreachable:
            return other if self.is_unreachable else self
        if self.cd_failed != other.cd_failed:
            place = other.place if self.cd_failed else self.place
        elif self.place == other.place:
            place = self.place
        else:
            place = Place(self.place.cwd if self.place.cwd == other.place.cwd else UNKNOWN)
        variables, functions = self.variables, self.functions
        if variables != other.variables:
            variables = {name: value for name, value in variables.items() if other.variables.get(name) == value}
        if functions != other.functions:
            functions = {
                name: tuple(dict.fromkeys(functions.get(name, (None,)) + other.functions.get(name, (None,))))
                for name in functions | other.functions
            }
        return State(
            place,
            variables,
            self.exported & other.exported,
            self.opaque | other.opaque,
            functions,
            self.aliases | other.aliases,
            self.arguments if self.arguments == other.arguments else None,
            self.is_unreachable,
            self.cd_failed and other.cd_failed,
        )

    def size(self) -> int:
        return len(self.variables) + len(self.exported) + len(self.opaque) + 8 * len(self.functions) + len(self.aliases)
