"""The layer of the walk for commands that run text as a script: a shell, `eval`, `source` and `trap`.

Where the text can be seen, it is parsed and walked like the rest. That includes text that is piped in, or that the
script wrote to a file earlier. Where it is computed or lies in another file, the walk adds a doubt.
"""

import re

from msgspec.structs import replace

from hookfold.sandbox.shell.builtins import check_settings
from hookfold.sandbox.shell.expansion import Expander
from hookfold.sandbox.shell.marks import GLOB, UNKNOWN, as_values, guessed, is_known, is_one_word, outline, unflagged
from hookfold.sandbox.shell.options import names
from hookfold.sandbox.shell.programs.files import file_record
from hookfold.sandbox.shell.reading import Context, Stream
from hookfold.sandbox.shell.state import State
from hookfold.sandbox.shell.tree import Function

_OTHER_LANGUAGES = names("csh fish tcsh")
SHELLS = names("ash bash dash ksh mksh rbash sh zsh") | _OTHER_LANGUAGES
RUNS_TEXT = names(". eval source trap")

_STDIN = names("/dev/stdin /dev/fd/0 /proc/self/fd/0")
_DESCRIPTOR = re.compile(r"/dev/fd/|/proc/[^/]+/fd/")
_LONG_WITH_ONE_DASH = names(
    "-debug -debugger -init-file -login -noediting -noprofile -norc -posix -rcfile -restricted -verbose"
)
_JUMPS = re.compile(r"\b(?:break|continue|return)\b")
_EXIT = names("0 EXIT")
_ENDINGS = _EXIT | names("1 2 3 15 HUP INT QUIT TERM SIGHUP SIGINT SIGQUIT SIGTERM")


class ScriptRunner(Expander):
    """The part of `flow.Walk` that follows code which is given as text, or is put off until later."""

    def __init__(self, state: State, work: int) -> None:
        super().__init__(state, work)
        #: A guess at what the script has put in each file.
        self.written: dict[str, list[str]] = {}
        self.stdin_was_replaced = self.closed_descriptor = False
        #: What may run at any later time. A trap has its text and its signals.
        self.traps: list[tuple[str, list[str], State, Context]] = []
        self.uncalled: dict[Function, tuple[State, Context]] = {}
        self.functions: dict[str, dict[Function, None]] = {}

    def merged(self, states: list[State]) -> State:
        """Return what is known where these ways through the script meet."""
        merged = states[0]
        for state in states:
            if state is not merged:
                self.spend(4 + state.size() // 4)
                merged |= state
        return merged

    def run_code(self, runner: str, text: str) -> None:
        """Walk text that `runner` runs. Computed text adds a doubt, but is still read for what can be seen in it."""
        if not is_known(text) or GLOB in text:
            self.doubt(f"code: {runner} runs text that is computed")
        context = self.context
        self.context = replace(context, via=(*context.via, runner))
        if unflagged(text).strip() != UNKNOWN:
            self.run_text(unflagged(text))
        self.context = context

    def run_given_text(self, name: str, arguments: list[str]) -> None:
        """Follow `eval`, `trap`, `source` or `.`. A trap's text is kept until the script's end."""
        options_ended = arguments[:1] == ["--"]
        if options_ended:
            arguments = arguments[1:]
        if not arguments:
            return
        if name == "eval":
            self.run_code(name, " ".join(arguments))
        elif name == "trap":
            if len(arguments) > 1 and arguments[0] != "-" and (options_ended or arguments[0][:1] != "-"):
                self.traps.append((arguments[0], arguments[1:], self.state, self.context))
            elif not is_one_word(arguments[0]):
                self.doubt("code: trap runs text that is computed")
        else:
            self.doubt(f"file: {name} runs {outline(arguments[0])[-60:]!r}, which is not in the text")
            before = self.state
            context = self.context
            self.context = replace(context, returns=None)
            self.run_file(name, arguments[0])
            self.state = replace(self.state, is_unreachable=before.is_unreachable)
            self.context = context

    def run_file(self, runner: str, word: str, is_script: bool = True) -> None:
        """Follow the running of a file, if it is standard input or the script wrote it, or doubt a computed one."""
        if word in _STDIN:
            self._run_stdin(runner)
        elif _DESCRIPTOR.match(word):
            self.doubt(f"code: {runner} runs text that is computed")
        elif not is_known(word):
            self.doubt(f"file: {runner} runs a file whose name is computed")
        elif unflagged(word) and (path := file_record(word, "", False, self.state.place.cwd)["path"]) in self.written:
            self.doubt(f"file: {path[-60:]!r} is written and then run")
            text = unflagged("".join(self.written.pop(path)))
            if is_script and UNKNOWN not in text:
                self.run_code(runner, text)

    def _run_stdin(self, runner: str) -> None:
        context = self.context
        if context.stdin is None:
            if self.stdin_was_replaced:
                self.doubt(f"code: {runner} runs text that is computed")
        elif context.stdin.is_file:
            self.doubt(f"file: {runner} runs a file that is not in the text")
        else:
            self.context = replace(context, stdin=Stream(context.stdin.writers, is_script=True))
            self.run_code(runner, guessed(context.stdin.text) if context.stdin.was_offered else context.stdin.text)
            self.context = context

    def run_shell(self, name: str, arguments: list[str]) -> None:
        """Follow a new shell: read its options, and walk its script with only the exported variables."""
        at = 0
        letters = ""
        while at < len(arguments) and (word := arguments[at])[:1] in ("-", "+"):
            at += 1
            if word in ("-", "--"):
                break
            if word in ("--help", "--version"):
                return
            if word.startswith("--"):
                if word in ("--rcfile", "--init-file"):
                    at += 1
            else:
                at += word.count("o") + word.count("O")
                letters += word if word[0] == "-" else word.replace("n", "")
        options = arguments[:at]
        operands = arguments[at:]
        check_settings(self, [word.removeprefix("--") for word in options])
        if not all(map(is_known, options)) or {"--rcfile", "--init-file"} & {*options}:
            self.doubt(f"code: {name} has options that are computed, or name more to run")
        if not _LONG_WITH_ONE_DASH.isdisjoint(options):
            self.doubt(f"code: {name} has options that shells read in different ways")
        # With `-n` the shell only checks the syntax.
        if "n" in letters and "+" not in letters and "i" not in letters and is_known(letters):
            return
        if name in _OTHER_LANGUAGES and ("c" in letters or self.context.stdin):
            self.doubt(f"syntax: {name} has a language of its own")
        state = self.state
        context = self.context
        aborts = self.aborts
        read_only = self.read_only
        self.spend(state.size())
        self.aborts = []
        self.read_only = set()
        self.context = replace(context, is_bash=name == "bash", loops=(), returns=None, local_names=None)
        inherited = replace(state, exported=state.exported - self.arrays)
        if "c" in letters:
            values = as_values(operands[1:])
            self.state = inherited.for_new_shell(values[1:] if all(map(is_one_word, values[:1])) else None)
            self.state = self.state.having("0", values[0] if values else UNKNOWN)
            self.run_code(name, operands[0] if operands else "")
            if "s" in letters:  # dash goes on to read its input
                self.state = self.state.doubted()
                self._run_stdin(name)
        elif "s" in letters or not operands:
            self.state = inherited.for_new_shell(as_values(operands))
            self._run_stdin(name)
        else:
            self.state = inherited.for_new_shell(as_values(operands[1:]))
            self.run_file(name, operands[0])
        self.state = state
        self.context = context
        self.aborts = aborts
        self.read_only = read_only

    def run_trap(self, text: str, signals: list[str], script_kills: bool, script_assigned: dict[str, bool]) -> None:
        """Walk a trap's text, and add a doubt if it changes the state of a script that then goes on.

        A signal from outside is taken to end the script. One that the script itself sends may not.
        """
        goes_on = not (_EXIT if script_kills else _ENDINGS).issuperset(signals)
        before = self.state
        self.assigned = {}
        self.run_code("trap", text)
        changes_state = self.state != before or any(map(script_assigned.get, self.assigned))
        if goes_on and ((changes_state and not self.state.is_unreachable) or _JUMPS.search(text)):
            self.doubt("state: a trap may change variables at any time")
