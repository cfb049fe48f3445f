"""The bottom layer of the walk: the shell's state, what surrounds the present command, and what has been found.

Three kinds of knowledge are kept apart. `State` differs from one way through the script to another, and is merged where
they meet. `Context` follows the nesting, and is restored on the way out. The other fields of `Reading` hold for the
whole script.

This layer also follows variables and arithmetic. Bash evaluates a variable's value as arithmetic in many places, which
can set other variables, and can even run a substitution that is hidden in a subscript.
"""

import re
from abc import ABC, abstractmethod

from msgspec import Struct
from msgspec.structs import replace

from hookfold.protocol.frozen import FrozenMap
from hookfold.sandbox.shell.marks import UNKNOWN, is_known
from hookfold.sandbox.shell.state import State, Value
from hookfold.sandbox.shell.tree import Function, Node, TooMuch

_MAX_REASONS = 20
#: Bash sets these itself.
_SET_BY_BASH = re.compile(
    r"_|BASH\w*|COMP_\w+|COPROC|DIRSTACK|EPOCH\w+|E?UID|FUNCNAME|GROUPS|HISTCMD|LINENO|MAPFILE|OPT(?:ARG|IND|ERR)"
    r"|PIPESTATUS|PPID|PS\d|S?RANDOM|REPLY|SECONDS|SHELLOPTS|SHLVL"
)
_BASH_INTEGERS = re.compile(r"BASHPID|E?UID|HISTCMD|OPTIND|PPID|S?RANDOM|SECONDS")
_CHANGES_BASH = re.compile(
    r"BASH_(?:ALIASES|ARGV0|CMDS|COMPAT|ENV|FUNC_.*)|(?:BASH|SHELL)OPTS|DIRSTACK|FUNCNEST|POSIXLY_CORRECT|PROMPT_COMMAND"
)
_NAMES = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_ASSIGNS = re.compile(r"(?<![=!<>])=(?!=)|<<=|>>=|\+\+|--")
_ASSIGNED_TO = re.compile(r"\b(\w++)\s*+(?:[-+*/%&|^<>]{0,2}=|\+\+|--|\[)|(?:\+\+|--)\s*+(\w++)", re.ASCII)
_BRACKET_OR_CODE = re.compile(r"\w\[|\]|\$\(|`")


def _has_code_in_subscript(text: str) -> bool:
    """Return whether the text has a command substitution inside `name[...]`."""
    unclosed = 0
    for token in _BRACKET_OR_CODE.findall(text):
        if token[-1] in "[]":
            unclosed = max(0, unclosed + (-1 if token == "]" else 1))
        elif unclosed:
            return True
    return False


def _may_run_code(prompt: Value) -> bool:
    return not isinstance(prompt, str) or not is_known(prompt) or "(" in prompt or "`" in prompt


class Stream(Struct):
    """Output on its way to another command: the commands that wrote it, and a guess at its text."""

    writers: tuple[str, ...]
    text: str = UNKNOWN
    is_file: bool = False
    #: Whether a shell is reading its commands from it.
    is_script: bool = False
    #: Whether some command may have taken a part of it.
    was_offered: bool = False


class Jumps(Struct):
    """The states in which a loop or function is left early (`out`), or a loop goes round again (`again`)."""

    out: list[State] = []
    again: list[State] = []


class Context(Struct):
    """What the present command inherits from the constructs around it: wrappers, redirections, loops and calls."""

    via: tuple[str, ...] = ()
    redirects: tuple[FrozenMap, ...] = ()
    files: tuple[FrozenMap, ...] = ()
    stdin: Stream | None = None
    #: The commands that fed the words of this one, or of a wrapper round it.
    substituted: tuple[str, ...] = ()
    #: Where to add a guess at the output, if something reads it.
    stdout: list[str] | None = None
    is_bash: bool = True
    loops: tuple[Jumps, ...] = ()
    returns: Jumps | None = None
    local_names: set[str] | None = None
    #: Each function that is running, with the value of `forks` when it was called.
    calls: tuple[tuple[Function, int], ...] = ()
    #: How many pipes and background jobs this is in.
    forks: int = 0
    #: `host` or `container`, if the command runs on another machine or in a container.
    site: str = ""


class Reading(ABC):
    """The base of `flow.Walk`, which holds its state and its results for one call of `parse`.

    The abstract methods let the lower layers walk nested code, which only the top layer knows how to do.
    """

    def __init__(self, state: State, work: int) -> None:
        self.state = state
        self.context = Context()
        self.work_left = work
        self.commands: list[FrozenMap] = []
        self.unknown: list[str] = []
        #: The commands that have fed the word being expanded, and those that have fed each variable.
        self.feeders: list[str] = []
        self.feeders_of: dict[str, tuple[str, ...]] = {}
        self.read_only: set[str] = set()
        #: Each variable that has been set, and whether it was ever to a known value.
        self.assigned: dict[str, bool] = {}
        #: Variables that may have been made arrays. They stay so when they are set again, and are never exported.
        self.arrays: set[str] = set()
        #: States in which an error may end the present line.
        self.aborts: list[State] = []
        #: Variables that some value would set if it were taken for arithmetic, as `a='b=1'` would set `b`.
        self._set_by_values: set[str] = set()
        self._evaluates_names = self._holds_code = False

    @abstractmethod
    def run(self, node: Node) -> None:
        """Walk one node."""

    @abstractmethod
    def capture(self, node: Node, context: Context) -> Stream:
        """Walk a node in a subshell, and return its output."""

    @abstractmethod
    def run_text(self, text: str) -> None:
        """Parse and walk a text."""

    def spend(self, work: int) -> None:
        """Use up some of the work allowed, and raise TooMuch at its end, so that no text can take long to read."""
        self.work_left -= work
        if self.work_left < 0:
            raise TooMuch("its loops and expansions are too large to follow")

    def doubt(self, reason: str) -> None:
        """Add a reason, as `kind: detail`, why commands may be missing.

        Once there are many, only a new kind is added.
        """
        kinds = [known.partition(":")[0] for known in self.unknown]
        if reason not in self.unknown and (len(kinds) < _MAX_REASONS or reason.partition(":")[0] not in kinds):
            self.unknown.append(reason)

    def lookup(self, name: str) -> Value:
        """Return a variable's value, and note the commands that fed it as feeding the present word."""
        state = self.state
        self.feeders += self.feeders_of.get(name, ())
        if name in state.opaque:
            return UNKNOWN
        if name in ("PWD", "OLDPWD"):
            return state.place.cwd if name == "PWD" else state.place.previous
        return state.variables.get(name, UNKNOWN)

    def assign(self, name: str, value: Value) -> None:
        """Set a variable, allowing for those that bash treats specially."""
        self.spend(4 + len(self.state.variables) // 8 + len(self.feeders))
        if name in self.read_only:
            self.doubt(f"state: {name} is read-only, and is set")
        self.assigned[name] = self.assigned.get(name) or not isinstance(value, str) or is_known(value)
        if self.feeders:
            self.feeders_of[name] = tuple(dict.fromkeys(self.feeders))
        if name.isupper() or name[:1] in ("_", "B"):
            if _CHANGES_BASH.fullmatch(name) or (name == "PS4" and _may_run_code(value)):
                self.doubt(f"state: {name[:40]} changes what bash runs")
            if name in ("PWD", "OLDPWD", "CDPATH"):
                self.make_opaque(name)
            if _BASH_INTEGERS.fullmatch(name):
                self.evaluate(value if isinstance(value, str) else " ".join(value))
            if _SET_BY_BASH.fullmatch(name):
                return
        self.note_values((value,) if isinstance(value, str) else value)
        if name in self.state.opaque:  # it may be an integer
            self._forget_what_values_set()
            self.may_abort()
        self.state = self.state.having(name, value)

    def note_values(self, values: tuple[str, ...]) -> None:
        """Remember which variables these values would set if they were ever evaluated as arithmetic."""
        for value in values:
            self.spend(len(value) // 8)
            self._set_by_values.update(before or after for before, after in _ASSIGNED_TO.findall(value))

    def _forget_what_values_set(self) -> None:
        self.spend(len(self.state.variables) // 8)
        for name in self._set_by_values.intersection(self.state.variables):
            self.spend(len(self.state.variables) // 8)
            self.state = self.state.having(name, UNKNOWN)

    def make_opaque(self, name: str) -> None:
        """Treat the variable as unknown from now on, whatever is assigned to it."""
        self.spend(len(self.state.opaque))
        self.state = replace(self.state, opaque=self.state.opaque | {name})

    def evaluate(self, expression: str) -> None:
        """Forget whatever an arithmetic expression may change, by itself or through the values that it names."""
        self.note_text(expression)
        self._evaluates_names = True
        self.may_abort()
        assigns = _ASSIGNS.search(expression)
        names = _NAMES.findall(expression)
        if names or not is_known(expression):
            self._forget_what_values_set()
        if assigns and "[" in expression:
            self.arrays.update(names)
        for name in names:
            value = self.state.variables.get(name, "")
            self.spend(len(value))
            if isinstance(value, tuple) or _NAMES.search(value) or (assigns and UNKNOWN in expression):
                self.spend(self.state.size())
                self.state = self.state.doubted()
            if assigns:
                self.assign(name, UNKNOWN)
        self.may_abort()
        self._check_hidden_code()

    def may_abort(self) -> None:
        """Note that an error here would make bash skip the rest of the line, and go on from the present state."""
        self.aborts.append(self.state)

    def note_text(self, text: str) -> None:
        """Count the work of expanded text, and note if it holds code that arithmetic could run."""
        self.spend(len(text))
        if "[" in text and _has_code_in_subscript(text):
            self._holds_code = True
            self._check_hidden_code()

    def _check_hidden_code(self) -> None:
        if self._evaluates_names and self._holds_code:
            self.doubt("code: bash may run a quoted substitution when it evaluates a subscript")
