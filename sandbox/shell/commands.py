"""The layer of the walk that handles one simple command.

It expands the words, applies the redirections and assignments, and records the command. Then it follows what the
command does in turn: a function's body is walked, a builtin changes the state, a wrapper such as `sudo` starts another
command, and a shell reads its script.
"""

from msgspec.structs import replace

from hookfold.protocol.frozen import FrozenList, FrozenMap
from hookfold.sandbox.shell.builtins import BUILTINS, COMPUTED
from hookfold.sandbox.shell.marks import (
    GUESS,
    MANY,
    UNKNOWN,
    as_values,
    exact,
    folder_from,
    guessed,
    is_known,
    is_one_word,
    outline,
    unflagged,
)
from hookfold.sandbox.shell.options import names
from hookfold.sandbox.shell.programs.files import file_record, files_of
from hookfold.sandbox.shell.programs.output import printed
from hookfold.sandbox.shell.programs.table import DELETE, READ, WRITE
from hookfold.sandbox.shell.programs.wrappers import RUNNERS, WRAPPERS, Launch, launches
from hookfold.sandbox.shell.reading import Jumps, Stream
from hookfold.sandbox.shell.scripts import RUNS_TEXT, SHELLS, ScriptRunner
from hookfold.sandbox.shell.state import Place
from hookfold.sandbox.shell.tree import MAX_DEPTH, TOO_DEEP, Function, Redirection, Simple, TooMuch

_WORK_PER_PATH = 12
_NONE = FrozenList()
_NO_VARIABLES = FrozenMap()
_INHERITED = names("HOME")
_IN_THIS_SHELL = names("builtin command")
_HANDS_ON_STDIN = SHELLS | RUNS_TEXT | frozenset(WRAPPERS)
_IN_BULK = names("find parallel xargs")
#: An assignment before one of these may outlast it.
_SPECIAL = names(". : break continue eval exec exit export readonly return set shift source times trap unset")
_OPEN_DESCRIPTORS = names("1 2 -")


class CommandRunner(ScriptRunner):
    """The part of `flow.Walk` that starts and records commands."""

    def simple(self, node: Simple) -> None:
        """Walk one simple command. Its redirections apply only until it ends."""
        outer = self.context
        feeders = self.feeders
        self.feeders = []
        words = self.fields(node.words)
        if not words:
            for assignment in node.assignments:
                self.assign(assignment.name, self.value_of(assignment))
        before = self.state
        may_not_start = bool(node.redirections) and self.redirect(node.redirections)
        if not words:
            if node.redirections:
                self.record("", [])
        elif node.assignments:
            self._start_with_assignments(node, words)
        else:
            self._start_fed(words)
        if may_not_start:
            self.state |= before
        if words[-1:] == ["exec"] and self.context.stdin is not outer.stdin:
            self.stdin_was_replaced = True
        self.context = outer
        self.feeders = feeders

    def _start_fed(self, words: list[str]) -> None:
        """Start the command, noting which commands' output went into its words."""
        if self.feeders:
            self.context = replace(self.context, substituted=(*self.context.substituted, *self.feeders))
        self.start(words)

    def _start_with_assignments(self, node: Simple, words: list[str]) -> None:
        """Start `NAME=value command`. The variables are exported for it, and then restored or forgotten."""
        before = self.state
        assigned = {assignment.name for assignment in node.assignments}
        feeders = self.feeders
        self.feeders = []
        values = {}
        for assignment in node.assignments:
            value = values[assignment.name] = self.value_of(assignment)
            # Substitutions in the assignments that follow do not always see it.
            self.assign(assignment.name, guessed(value) if isinstance(value, str) else UNKNOWN)
        for name, value in values.items():
            if isinstance(value, str) and self.state.variables.get(name) == guessed(value):
                self.state = self.state.having(name, value)
        self.feeders = feeders
        self.spend(self.state.size())
        given = self.state = replace(self.state, exported=self.state.exported | assigned)
        self._start_fed(words)
        may_last = words[0] in _SPECIAL or words[0] in before.functions or MANY in words[0]
        for name in assigned:
            is_restored = not may_last and self.state.variables.get(name) == given.variables.get(name)
            is_restored &= not (words[0] in BUILTINS and any(name in word for word in words))
            self.assign(name, before.variables.get(name, UNKNOWN) if is_restored else UNKNOWN)
        self.state = replace(self.state, exported=self.state.exported - (assigned - before.exported))

    def redirect(self, redirections: list[Redirection]) -> bool:
        """Apply redirections to the context, which the caller must restore. Return whether one of them may fail."""
        context = self.context
        may_fail = False
        redirects = list(context.redirects)
        files = list(context.files)
        stdin = context.stdin
        stdout = context.stdout
        for redirection in redirections:
            operator = redirection.operator
            descriptor = redirection.descriptor
            already = len(self.feeders)
            if operator.startswith("<<"):
                target = self.text(redirection.target)
                if operator == "<<<" and any(isinstance(part, str) and "~" in part for part in redirection.target):
                    target = guessed(target)
                stream = Stream(tuple(self.feeders[already:]), target)
            else:
                fields = self.fields([redirection.target])
                target = fields[0] if len(fields) == 1 and unflagged(fields[0]) else UNKNOWN
                if operator[-1] == "&":
                    may_fail |= target not in _OPEN_DESCRIPTORS or self.closed_descriptor
                    self.closed_descriptor |= target.endswith("-")
                else:
                    may_fail |= target != "/dev/null"
                is_file = operator == "<" and not target.startswith("/dev/")
                stream = Stream(tuple(self.feeders[already:]), is_file=is_file)
                if not (operator[-1] == "&" and (target.rstrip("-").isdigit() or target == "-")):
                    cwd = self.state.place.cwd
                    self.spend(_WORK_PER_PATH + len(cwd) // 8)
                    files.append(file_record(target, READ if operator in ("<", "<&") else WRITE, False, cwd))
                    if operator[0] != "<" and descriptor in ("", "1"):
                        stdout = self.written.setdefault(files[-1]["path"], [])
                if operator == ">&" and ("$" in target or "`" in target):
                    self.doubt("code: bash expands the word after >& twice")
            number = int(descriptor) if descriptor.isdigit() else None
            if descriptor[:1] == "{":
                self.assign(descriptor[1:-1], UNKNOWN)
            elif number == 0 or (not descriptor and operator[0] == "<"):
                stdin = stream
            redirects.append(FrozenMap(op=operator, fd=number, target=exact(target)))
        self.spend(len(redirects))
        self.context = replace(context, redirects=tuple(redirects), files=tuple(files), stdin=stdin, stdout=stdout)
        return may_fail

    def start(self, words: list[str], in_shell: bool = True, sees_functions: bool = True) -> None:
        """Record a command from its expanded words, and follow whatever it runs or changes.

        `in_shell` is False beneath a wrapper that is a program of its own, where a name cannot be a builtin.
        """
        first = words[0]
        state = self.state
        if first in state.aliases:
            self.doubt(f"name: {first[:40]!r} may be an alias")
        if sees_functions and first in state.functions:
            self._call_any(state.functions[first], words)
            return
        name = self.name_of(first)
        arguments = words[1:]
        self.record(name, arguments, first)
        if name is None:
            return
        if in_shell and first in BUILTINS:
            BUILTINS[first](self, first, arguments)
        elif in_shell and first in RUNS_TEXT:
            self.run_given_text(first, arguments)
        elif name in WRAPPERS or name in RUNNERS or name == "find":
            for launch in self.launches_of(name, arguments):
                self.launch(name, launch, in_shell and first in _IN_THIS_SHELL)
        elif name in SHELLS:
            self.run_shell(name, arguments)
        elif self.written and "/" in first:
            self.run_file(name, first, is_script=False)

    def launches_of(self, wrapper: str, arguments: list[str]) -> list[Launch]:
        stdin = self.context.stdin
        return launches(wrapper, arguments, stdin.text if stdin else UNKNOWN)

    def name_of(self, word: str) -> str | None:
        """Return a command's name without its folder, or add a doubt and return None if it is computed."""
        name = word.rpartition("/")[2]
        if word.isascii() and name:
            return name
        if is_known(name) and is_one_word(word) and GUESS not in word:
            return name or word
        self.doubt("name: a command's name is computed")
        return None

    def launch(self, wrapper: str, launch: Launch, in_shell: bool) -> None:
        """Start the command that a wrapper runs, with the folder, input and environment that it gives."""
        state = self.state
        context = self.context
        if launch.doubt:
            self.doubt(launch.doubt)
        if len(context.via) > MAX_DEPTH:
            raise TooMuch(TOO_DEEP)
        self.context = replace(context, via=(*context.via, wrapper))
        if not launch.keeps_stdin:
            self.context = replace(self.context, stdin=None, substituted=self._fed_by())
        if wrapper == "find":
            self.context.stdout = None
        if not launch.keeps_environment:
            self.spend(state.size())
            self.state = state.doubted()
        if launch.folder:
            self.state = replace(self.state, place=Place(folder_from(state.place.cwd, launch.folder)))
        for variable, _, value in (word.partition("=") for word in launch.environment):
            self.assign(variable, value if is_one_word(value) else UNKNOWN)
            self.state = replace(self.state, exported=self.state.exported | {variable})
        self.start(launch.words, in_shell, sees_functions=False)
        self.context = context
        if not in_shell:
            self.state = state

    def _call_any(self, bodies: tuple[Function | None, ...], words: list[str]) -> None:
        """Walk each definition that the name may have, and merge the results. None means that it is no function."""
        before = self.state
        ends = []
        for function in bodies:
            self.state = before
            if function is None:
                self.start(words, sees_functions=False)
            else:
                self.call(function, as_values(words[1:]))
            ends.append(self.state)
        self.state = self.merged(ends)

    def call(self, function: Function, arguments: tuple[str, ...] | None) -> None:
        """Walk a function's body with these arguments. Recursion is not followed, and adds a doubt."""
        context = self.context
        held = self.state.arguments
        exported = self.state.exported
        self.uncalled.pop(function, None)
        self.spend(20 + sum(map(len, arguments or ())))
        if (forks := dict(context.calls).get(function)) is not None:
            kind = "fork" if context.forks > forks else "recursion"
            self.doubt(f"{kind}: the function {function.name[:40]!r} calls itself")
            return
        self.note_values(arguments or ())
        returns = Jumps()
        local_names = set[str]()
        calls = (*context.calls, (function, context.forks))
        self.context = replace(context, loops=(), returns=returns, local_names=local_names, calls=calls)
        self.state = replace(self.state, arguments=arguments)
        self.run(function.body)
        self.state = replace(self.merged([self.state, *returns.out]), arguments=held)
        self.read_only -= local_names
        if local_names:
            self.spend(self.state.size())
            self.state = replace(self.state, exported=self.state.exported - (local_names - exported))
        if COMPUTED in local_names:
            self.state = self.state.doubted()
        for name in local_names:
            self.assign(name, UNKNOWN)
        self.context = context

    def _fed_by(self) -> tuple[str, ...]:
        """Return the commands whose output reaches the present one, by its input or its words."""
        context = self.context
        return (*context.stdin.writers, *context.substituted) if context.stdin else context.substituted

    def _environment(self) -> FrozenMap:
        """Return the outline of each variable that the text has exported to the present command."""
        state = self.state
        given = state.exported if "HOME" in self.assigned else state.exported - _INHERITED
        if not given:
            return _NO_VARIABLES
        values = {name: state.variables.get(name, UNKNOWN) for name in sorted(given)}
        texts = {name: value for name, value in values.items() if isinstance(value, str)}
        self.spend(2 * len(given) + sum(map(len, texts.values())) // 64)
        return FrozenMap({name: outline(value) for name, value in texts.items()})

    def _input(self, files: list[FrozenMap]) -> str:
        """Return the outline of the text that the present command gets on stdin, or in files that the script wrote."""
        texts = [self.context.stdin.text] if self.context.stdin else []
        if self.written:
            read = (file["path"] for file in (*files, *self.context.files) if file["use"] == READ)
            texts += [text for path in read for text in self.written.get(path, ())]
        self.spend(sum(map(len, texts)) // 8)
        return outline("".join(texts))

    def record(self, name: str | None, arguments: list[str], program: str = "") -> None:
        """Add a `Command` to the result, and a guess at its output to whatever reads that."""
        context = self.context
        cwd = self.state.place.cwd
        text = " ".join(arguments)
        fed_by = self._fed_by()
        self.note_text(text)
        surroundings = len(fed_by) + len(context.redirects) + len(context.via)
        self.spend(32 + surroundings + (_WORK_PER_PATH + len(cwd) // 8) * len(arguments))
        if name == "find":  # each {} becomes a list of what is found
            self.spend(text.count("{}") * min(len(text), 2048))
        files = files_of(name or "", arguments, cwd) if arguments and name not in WRAPPERS else []
        if files and context.via and not _IN_BULK.isdisjoint(context.via):
            files = [FrozenMap(file, deep=True) if file["use"] == DELETE else file for file in files]
        known = sketched = FrozenList(arguments)
        if not text.isascii():
            known = FrozenList(map(exact, arguments))
            sketched = FrozenList(map(outline, arguments))
        self.commands.append(
            FrozenMap(
                name=name,
                program=program if program.isascii() else outline(program),
                args=known,
                outline=sketched,
                via=FrozenList(context.via) if context.via else _NONE,
                cwd=cwd if cwd.isascii() else exact(cwd),
                redirects=FrozenList(context.redirects) if context.redirects else _NONE,
                env=self._environment(),
                fed_by=FrozenList(dict.fromkeys(fed_by)) if fed_by else _NONE,
                files=FrozenList([*files, *context.files]),
                input=self._input(files) if context.stdin or self.written else "",
                is_printed=context.stdout is None,
                site=context.site,
            )
        )
        if context.stdin and name not in _HANDS_ON_STDIN:
            context.stdin.was_offered = True
        if context.stdout is not None and name not in WRAPPERS:
            output = printed(name or "", arguments, context.stdin.text if context.stdin else UNKNOWN, cwd)
            self.spend(len(output))
            context.stdout.append(output)
