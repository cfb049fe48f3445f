"""The top layer of the walk, which follows every way through a script.

No condition is ever decided. Each branch is walked from the state before it, and the states are merged where the
branches meet, keeping only what they agree on. A `for` over known words is unrolled. Any other loop is walked again
until its state stops changing. Traps, and functions that are never called, are walked last, with every variable a
guess, because they may run at any time.
"""

from collections.abc import Callable

from msgspec.structs import replace

from hookfold.sandbox.shell import tree
from hookfold.sandbox.shell.commands import CommandRunner
from hookfold.sandbox.shell.marks import MANY, UNKNOWN, as_value, guessed, is_one_word
from hookfold.sandbox.shell.reading import Context, Jumps, Stream
from hookfold.sandbox.shell.state import Place, State
from hookfold.sandbox.shell.syntax import Reader
from hookfold.sandbox.shell.tree import MAX_DEPTH, TOO_DEEP, Node, TooMuch, Unreadable

_MOVES = (["cd"], ["pushd"], ["popd"])


class Walk(CommandRunner):
    """One whole reading of a script. `parse` makes one for each text, and takes its `commands` and `unknown`."""

    _depth = 0

    def run_script(self, text: str) -> None:
        """Walk the text, and then its traps and the functions that it never called."""
        self.run_text(text)
        last = self.state
        assigned = self.assigned
        kills = bool(self.traps) and any(command["name"] == "kill" for command in self.commands)
        while self.traps or self.uncalled:
            if self.traps:
                trap, signals, state, context = self.traps.pop()
                self._assume_any_time(state, last, context)
                self.run_trap(trap, signals, kills, assigned)
            else:  # it may be exported, or kept by a shell that lives on
                function, (state, context) = self.uncalled.popitem()
                self._assume_any_time(state, last, context)
                self.call(function, None)

    def _assume_any_time(self, then: State, last: State, context: Context) -> None:
        """Set a state for code that may run at any time between its definition, `then`, and the script's end."""
        self.spend(then.size() + last.size() + 8 * len(self.functions))
        self.state = replace(
            then,
            place=Place(guessed(then.place.cwd)),
            variables=last.variables | then.variables,
            opaque=then.opaque | last.opaque,
            aliases=then.aliases | last.aliases,
            functions={name: (*bodies, None) for name, bodies in self.functions.items()},
            arguments=(UNKNOWN + MANY,),
            is_unreachable=False,
        ).doubted()
        self.context = Context(via=context.via, is_bash=context.is_bash)

    def run_text(self, text: str) -> None:
        """Parse and walk text one line at a time. A syntax error adds a doubt, and the lines before it count."""
        self.spend(len(text))
        self._descend()
        reader = Reader(text, self._depth)
        aborts = self.aborts
        depth = self._depth
        try:
            for line in reader.lines():
                self.aborts = []
                self.run(line)
                if self.aborts:
                    aborts += self.aborts
                    self.state = self.merged([self.state, *self.aborts])
        except Unreadable as problem:
            self.doubt(f"syntax: {problem}")
        if reader.is_bash_only and not self.context.is_bash:
            self.doubt("syntax: text for another shell is written as for bash")
        self.aborts = aborts
        self._depth = depth - 1

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > 2 * MAX_DEPTH:
            raise TooMuch(TOO_DEEP)

    def run(self, node: Node) -> None:
        """Walk one node, from the present state to the state after it."""
        if isinstance(node, tree.Simple):
            self.simple(node)
            return
        self._descend()
        self.spend(4)
        match node:
            case tree.Pipeline():
                self._pipeline(node)
            case tree.Sequence():
                for item in node.items:
                    self.run(item)
            case tree.AndOr() | tree.Not():
                succeeded, failures = self._outcomes(node)
                self.state = self.merged([succeeded, *failures]).with_cd_failure_counted()
            case tree.Subshell():
                forks = self.context.forks + 1 if node.is_background else self.context.forks
                self._run_in_subshell(node.body, replace(self.context, forks=forks))
            case tree.If():
                self._if(node)
            case tree.While():
                self._repeat(lambda jumps: self._while_once(node))
            case tree.For():
                self._for(node)
            case tree.Case():
                self._case(node)
            case tree.Test():
                for word in node.words:
                    before = self.state
                    self.text(word)
                    self.state = self.merged([before, self.state])
            case tree.Function():
                self._define(node)
            case tree.Redirected():
                self._redirected(node)
        self._depth -= 1

    def _run_in_subshell(self, node: Node, context: Context) -> None:
        """Walk a node in a subshell, whose changes to the state are then dropped. `context` must be a copy."""
        outer = self.state, self.context, self.aborts
        context.loops = ()
        context.returns = context.returns and Jumps()
        self.context = context
        self.aborts = []
        self.run(node)
        self.state, self.context, self.aborts = outer

    def capture(self, node: Node, context: Context) -> Stream:
        """Walk a node in a subshell, and return a guess at its output, with the commands that wrote it."""
        start = len(self.commands)
        printed = list[str]()
        context.stdout = printed
        self._run_in_subshell(node, context)
        writers: dict[str, None] = {}
        for command in self.commands[start:]:
            self.spend(1 + len(command["fed_by"]))
            writers.update(dict.fromkeys([*command["fed_by"], command["name"]]))
        return Stream(tuple(filter(None, writers)), guessed("".join(printed) or UNKNOWN))

    def _pipeline(self, node: tree.Pipeline) -> None:
        context = self.context
        stdin = context.stdin
        forks = context.forks + 1
        for stage in node.stages[:-1]:
            stdin = self.capture(stage, replace(context, stdin=stdin, forks=forks))
        self._run_in_subshell(node.stages[-1], replace(context, stdin=stdin, forks=forks))

    def _outcomes(self, node: Node) -> tuple[State, list[State]]:
        """Walk a node that is used as a condition. Return the state if it succeeds, and each in which it may fail."""
        if isinstance(node, tree.Not):
            succeeded, failures = self._outcomes(node.body)
            return self._merge_failures(failures), [succeeded]
        if not isinstance(node, tree.AndOr):
            place = self.state.place
            self.run(node)
            if self.state.place == place:
                return self.state, [self.state]
            is_one_move = isinstance(node, tree.Simple) and node.words[:1] in _MOVES
            return self.state, [replace(self.state, place=place if is_one_move else Place(), cd_failed=True)]
        succeeded, failures = self._outcomes(node.first)
        for joint, following in node.rest:
            if joint == "&&":
                self.state = succeeded
                succeeded, more_failures = self._outcomes(following)
                failures += more_failures
            else:
                self.state = self._merge_failures(failures)
                recovered, failures = self._outcomes(following)
                succeeded = self.merged([succeeded, recovered])
        return succeeded, failures

    def _merge_failures(self, failures: list[State]) -> State:
        """Merge the states of a failure that the text tests for, where a `cd` is no longer taken to succeed."""
        return self.merged([failure.with_cd_failure_counted() for failure in failures])

    def _if(self, node: tree.If) -> None:
        ends = []
        for condition, body in node.branches:
            self.state, failures = self._outcomes(condition)
            self.run(body)
            ends.append(self.state)
            self.state = self._merge_failures(failures)
        self.run(node.otherwise)
        self.state = self.merged([*ends, self.state])

    def _case(self, node: tree.Case) -> None:
        self.text(node.subject)
        entry = self.state
        ends = []
        for arm in node.arms:
            self.state = entry
            for pattern in arm.patterns:
                self.text(pattern)
            entry = self.state = self.merged([entry, self.state])
            self.run(arm.body)
            ends.append(self.state)
            if arm.falls_through:
                entry = self.merged([entry, self.state])
        self.state = self.merged([entry, *ends])

    def _repeat(self, once: Callable[[Jumps], State]) -> None:
        """Walk a loop again and again, with less known each time, until a round changes nothing.

        `once` walks one round, and returns the state on leaving. Only the last round's commands are kept, as they cover
        the earlier ones.
        """
        context = self.context
        start = len(self.commands)
        while True:
            entry = self.state
            jumps = Jumps()
            self.context = replace(context, loops=(*context.loops, jumps))
            leaving = once(jumps)
            self.state = self.merged([entry, self.state, *jumps.again])
            if self.state == entry:
                break
            del self.commands[start:]
        self.state = self.merged([leaving, *jumps.out])
        self.context = context

    def _while_once(self, node: tree.While) -> State:
        self.state, failures = self._outcomes(node.condition)
        self.run(node.body)
        return self._merge_failures(failures)

    def _for(self, node: tree.For) -> None:
        """Walk the body once for each word. If the number of words is not sure, repeat that as for any loop."""
        outer = self.feeders
        self.feeders = []
        words = self.fields(node.words)
        feeders = self.feeders
        context = self.context

        def each(jumps: Jumps, may_skip: bool) -> State:
            for word in words:
                before = self.state
                self.feeders = list(feeders)
                self.note_text(word)
                self.assign(node.name, as_value(word))
                self.run(node.body)
                self.state = self.merged([self.state, *jumps.again, *([before] if may_skip else [])])
                jumps.again.clear()
            return self.state

        if all(map(is_one_word, words)):
            jumps = Jumps()
            self.context = replace(context, loops=(*context.loops, jumps))
            self.state = self.merged([each(jumps, may_skip=False), *jumps.out])
        else:
            self._repeat(lambda jumps: each(jumps, may_skip=True))
        self.context = context
        self.feeders = outer

    def _define(self, function: tree.Function) -> None:
        bodies = self.functions.setdefault(function.name, {})
        if function not in bodies:
            bodies[function] = None
            self.uncalled[function] = (self.state, self.context)
        if function.name == "command_not_found_handle":
            self.doubt("name: any command may call command_not_found_handle")
        self.spend(self.state.size() // 8)
        self.state = replace(self.state, functions={**self.state.functions, function.name: (function,)})

    def _redirected(self, node: tree.Redirected) -> None:
        """Walk a compound command under its redirections. They are recorded even if it starts nothing."""
        context = self.context
        outer = self.feeders
        self.feeders = []
        may_fail = self.redirect(node.redirections)
        before = self.state
        start = len(self.commands)
        self.run(node.body)
        if not any(command["redirects"] for command in self.commands[start:]):
            self.record("", [])
        if may_fail:
            self.state = self.merged([self.state, before])
        self.context = context
        self.feeders = outer
