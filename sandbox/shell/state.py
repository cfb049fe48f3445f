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
    """The working folder, the previous one, and the stack of `pushd`."""

    cwd: str = UNKNOWN
    previous: str = UNKNOWN
    stack: tuple[str, ...] = ()


class State(Struct, frozen=True):
    """What is known of the shell on one way through the script.

    It is immutable, so the walk can keep one from before a branch. `a | b` is the state where two ways meet.
    """

    place: Place
    #: The known variables. One that is absent is unknown.
    variables: dict[str, Value]
    exported: frozenset[str] = frozenset({"HOME"})
    #: Variables that do not hold what they are given, as after `declare -i`.
    opaque: frozenset[str] = frozenset()
    #: The definitions that each name may have. None among them means that it may be no function at all.
    functions: dict[str, tuple[Function | None, ...]] = {}
    aliases: frozenset[str] = frozenset()
    #: The positional parameters, or None if they are unknown.
    arguments: tuple[str, ...] | None = None
    #: Set after `exit` or its like. Later commands are still listed, but this state is ignored where ways meet.
    is_unreachable: bool = False
    #: Set on the way where a `cd` failed. Its folder is ignored where ways meet, unless the text tests for that.
    cd_failed: bool = False

    def having(self, name: str, value: Value) -> State:
        """Return this state with one variable set."""
        if value == UNKNOWN or len(self.variables) >= MAX_VARIABLES:
            if name not in self.variables:
                return self
            return replace(self, variables={key: held for key, held in self.variables.items() if key != name})
        return replace(self, variables={**self.variables, name: value})

    def doubted(self) -> State:
        """Return this state with every value made a guess, after something that may have set any variable."""
        variables: dict[str, Value] = {
            name: guessed(value) if isinstance(value, str) else tuple(map(guessed, value))
            for name, value in self.variables.items()
        }
        return replace(self, variables=variables)

    def with_cd_failure_counted(self) -> State:
        """Return this state without `cd_failed`, so that its folder counts where ways meet."""
        return replace(self, cd_failed=False) if self.cd_failed else self

    def for_new_shell(self, arguments: tuple[str, ...] | None) -> State:
        """Return the state in which a child shell starts: only exported variables, and functions only perhaps."""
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
        """Return what is known where this way and the other meet: only what holds on both."""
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
        variables = self.variables
        functions = self.functions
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
        """Return a rough measure of the work of copying or comparing this state."""
        return len(self.variables) + len(self.exported) + len(self.opaque) + 8 * len(self.functions) + len(self.aliases)
