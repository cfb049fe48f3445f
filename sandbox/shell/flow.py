"""Follows every way through a script, and keeps track of what is known on each."""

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
    _depth = 0

    def run_script(self, text: str) -> None:
        self.run_text(text)
        last, assigned = self.state, self.assigned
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
        self.spend(len(text))
        self._descend()
        reader, aborts, depth = Reader(text, self._depth), self.aborts, self._depth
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
        self.aborts, self._depth = aborts, depth - 1

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > 2 * MAX_DEPTH:
            raise TooMuch(TOO_DEEP)

    def run(self, node: Node) -> None:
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
                self._run_in_subshell(node.body, replace(self.context, forks=self.context.forks + node.is_background))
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
        """In a subshell. `context` is a copy for it."""
        outer = self.state, self.context, self.aborts
        context.loops, context.returns = (), context.returns and Jumps()
        self.context, self.aborts = context, []
        self.run(node)
        self.state, self.context, self.aborts = outer

    def capture(self, node: Node, context: Context) -> Stream:
        start, printed = len(self.commands), list[str]()
        context.stdout = printed
        self._run_in_subshell(node, context)
        writers: dict[str, None] = {}
        for command in self.commands[start:]:
            self.spend(1 + len(command["fed_by"]))
            writers.update(dict.fromkeys([*command["fed_by"], command["name"]]))
        return Stream(tuple(filter(None, writers)), guessed("".join(printed) or UNKNOWN))

    def _pipeline(self, node: tree.Pipeline) -> None:
        context = self.context
        stdin, forks = context.stdin, context.forks + 1
        for stage in node.stages[:-1]:
            stdin = self.capture(stage, replace(context, stdin=stdin, forks=forks))
        self._run_in_subshell(node.stages[-1], replace(context, stdin=stdin, forks=forks))

    def _outcomes(self, node: Node) -> tuple[State, list[State]]:
        """The state if it succeeds, and each state in which it may fail."""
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
        """Where the text tests for failure, a `cd` is no longer taken to succeed."""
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
        entry, ends = self.state, []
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
        """Reads a loop again with less known, until a round changes nothing. `once` gives the state on leaving."""
        context, start = self.context, len(self.commands)
        while True:
            entry, jumps = self.state, Jumps()
            self.context = replace(context, loops=(*context.loops, jumps))
            leaving = once(jumps)
            self.state = self.merged([entry, self.state, *jumps.again])
            if self.state == entry:
                break
            del self.commands[start:]
        self.state, self.context = self.merged([leaving, *jumps.out]), context

    def _while_once(self, node: tree.While) -> State:
        self.state, failures = self._outcomes(node.condition)
        self.run(node.body)
        return self._merge_failures(failures)

    def _for(self, node: tree.For) -> None:
        outer, self.feeders = self.feeders, []
        words, feeders, context = self.fields(node.words), self.feeders, self.context

        def each(jumps: Jumps, may_skip: bool) -> State:
            for word in words:
                before, self.feeders = self.state, list(feeders)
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
        self.context, self.feeders = context, outer

    def _define(self, function: tree.Function) -> None:
        bodies = self.functions.setdefault(function.name, {})
        if function not in bodies:
            bodies[function], self.uncalled[function] = None, (self.state, self.context)
        if function.name == "command_not_found_handle":
            self.doubt("name: any command may call command_not_found_handle")
        self.spend(self.state.size() // 8)
        self.state = replace(self.state, functions={**self.state.functions, function.name: (function,)})

    def _redirected(self, node: tree.Redirected) -> None:
        context, outer = self.context, self.feeders
        self.feeders = []
        may_fail = self.redirect(node.redirections)
        before, start = self.state, len(self.commands)
        self.run(node.body)
        if not any(command["redirects"] for command in self.commands[start:]):
            self.record("", [])
        if may_fail:
            self.state = self.merged([self.state, before])
        self.context, self.feeders = context, outer
