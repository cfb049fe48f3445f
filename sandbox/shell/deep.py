"""The walk for guards, which also follows what other programs plainly run.

The plain walk says what bash starts, and is exact or says why not. This one adds good guesses: the program behind
`npx`, the command given to `ssh`, the file that `python -c` deletes, a script that the text writes and then runs, and
zsh's reading of the text. What cannot be seen within those adds no doubt, or every `ssh` would.

It also takes everyday computed commands at their word, such as `eval "$(pyenv init -)"`.
"""

import contextlib
import re
from collections.abc import Iterator

from msgspec.structs import replace

from hookfold.protocol.frozen import FrozenList, FrozenMap
from hookfold.sandbox.shell import zsh
from hookfold.sandbox.shell.flow import Walk
from hookfold.sandbox.shell.marks import GUESS, MANY, UNKNOWN, folder_from, is_known, unflagged
from hookfold.sandbox.shell.options import names
from hookfold.sandbox.shell.programs import inline
from hookfold.sandbox.shell.programs.files import file_record, searches_its_folder
from hookfold.sandbox.shell.programs.launchers import is_launcher, launched
from hookfold.sandbox.shell.programs.read_only import only_reads
from hookfold.sandbox.shell.programs.remote import REMOTE, RemoteCommand, remote_command
from hookfold.sandbox.shell.programs.table import READ
from hookfold.sandbox.shell.programs.wrappers import Launch
from hookfold.sandbox.shell.state import Place, Value
from hookfold.sandbox.shell.tree import Parameter

#: Tools that print their own set-up for `eval` or `source`.
_SETS_UP = names(
    "asdf atuin brew conda devbox dircolors direnv docker-machine fnm fzf gh goenv helm jenv keychain kubectl luarocks "
    "mamba micromamba minikube mise nodenv opam pdm perlbrew pixi poetry pyenv rbenv ssh-agent starship uv zoxide"
)
#: Variables whose default, as in `${PYTHON:-python3}`, is as good as whatever else they may hold.
_AS_GOOD_AS_DEFAULT = names("CARGO CC CXX EDITOR GO MAKE NODE NPM PAGER PIP PY PYTHON TEMP TMP TMPDIR XDG_CACHE_HOME")
#: What `$TMPDIR` is taken for. A guard must remember that it may also be unset.
TMPDIR = "/tmp/$TMPDIR"
_USUALLY = {"TMPDIR": TMPDIR, "CC": "cc", "CXX": "c++", "MAKE": "make", "PYTHON": "python3"}
_REMOTE_HOME = "/home/remote"
_FINDS_PROGRAM = names("command type which")
_FILLS_IN = names("find parallel xargs")
_SHEBANG = re.compile(r"#!\s*(?:\S*/env\s+(?:-\S+\s+)?)?(?:\S*/)?(\S+)")


class DeepWalk(Walk):
    """One deep reading of a script. `parse` makes one for each text."""

    def run_script(self, text: str) -> None:
        state = self.state
        super().run_script(text)
        if (rewritten := zsh.as_bash(text)) != text:
            self.state = state
            with self._guessing():
                super().run_script(rewritten)

    @contextlib.contextmanager
    def _guessing(self) -> Iterator[None]:
        """Drop the doubts and the changes of state that arise within the block."""
        before = self.state, self.context, self.unknown[:]
        yield
        forks = [reason for reason in self.unknown if reason.startswith("fork:")]
        self.state, self.context, self.unknown = before
        self.unknown += [reason for reason in forks if reason not in self.unknown]

    def record(self, name: str | None, arguments: list[str], program: str = "") -> None:
        """Record a command, and then those that it plainly runs."""
        super().record(name, arguments, program)
        if "XXX" in (cwd := self.state.place.cwd) and UNKNOWN not in cwd:  # `mktemp` made it, whatever its name.
            self.commands[-1] = FrozenMap(self.commands[-1], cwd=unflagged(cwd))
        if not name:
            return
        if not self.context.stdin and searches_its_folder(name, arguments):
            folder = file_record(".", READ, True, cwd)
            self.commands[-1] = FrozenMap(self.commands[-1], files=FrozenList([folder, *self.commands[-1]["files"]]))
        if is_launcher(name):
            for launch in launched(name, arguments):
                self._guess(name, launch)
        if name in REMOTE:
            if (remote := remote_command(name, arguments)) and remote.words:
                self._run_elsewhere(name, remote)
        elif inline.INTERPRETER.fullmatch(name):
            self._interpret(name, arguments)
        elif name == "tee" and self.context.stdin:
            for file in self.commands[-1]["files"]:
                self.written.setdefault(file["path"], []).append(self.context.stdin.text)
        elif self.context.stdout is not None and _finds_program(name, arguments):
            self.context.stdout[-1:] = [f"/usr/bin/{arguments[-1]}"]

    def _guess(self, runner: str, launch: Launch) -> None:
        with self._guessing():
            self.launch(runner, launch, in_shell=False)

    def _run_elsewhere(self, runner: str, remote: RemoteCommand) -> None:
        """Walk a command on another machine or in a container. In a container, a relative path is the project's."""
        start, cwd = len(self.commands), self.state.place.cwd
        with self._guessing():
            self.context = replace(self.context, site=remote.site, redirects=(), files=())
            self.state = self.state.for_new_shell(None).having("HOME", _REMOTE_HOME)
            if remote.site == "host":
                self.state = replace(self.state, place=Place(_REMOTE_HOME))
            self.launch(runner, Launch(remote.words, remote.folder), in_shell=False)
        if remote.mounts is not None:
            sources = {target: unflagged(folder_from(cwd, source)) for target, source in remote.mounts.items()}
            self.spend(len(sources) * sum(len(command["files"]) for command in self.commands[start:]))
            self.commands[start:] = [_through_mounts(command, sources) for command in self.commands[start:]]

    def _interpret(self, name: str, arguments: list[str]) -> None:
        code, script = inline.code_of(name, arguments)
        if script:
            code = "".join(self.written.get(self._path_of(script), ()))
        elif code is None and self.context.stdin:
            code = self.context.stdin.text
        if code:
            self._run_inline(name, code)

    def _run_inline(self, interpreter: str, code: str) -> None:
        self.spend(len(code))
        for words in inline.Code(interpreter, code, str(self.lookup("HOME"))).commands():
            if words[0]:
                self._guess(interpreter, Launch(words, keeps_stdin=False))

    def _path_of(self, word: str) -> str:
        return str(file_record(word, "", False, self.state.place.cwd)["path"]) if unflagged(word) else ""

    def run_file(self, runner: str, word: str, is_script: bool = True) -> None:
        """Follow a file that the text has written, also if it is run by its own name or is only partly known."""
        text = unflagged("".join(self.written.get(self._path_of(word), ())))
        if not self._is_set_up(word):
            super().run_file(runner, word, is_script)
        if text.strip(UNKNOWN) and (not is_script or UNKNOWN in text):
            shebang = None if is_script else _SHEBANG.match(text)
            if shebang and inline.INTERPRETER.fullmatch(shebang[1]):
                self._run_inline(shebang[1], text)
            else:
                self._guess(runner, Launch(["bash", "-c", text]))

    def _is_set_up(self, word: str) -> bool:
        """Return whether a word is nothing but the output of a tool that prints its own set-up."""
        feeders = self.context.substituted
        return unflagged(word) in (UNKNOWN, f"/dev/fd/{UNKNOWN}") and bool(feeders) and _SETS_UP.issuperset(feeders)

    def run_code(self, runner: str, text: str) -> None:
        if runner == "eval" and self._is_set_up(text):
            return
        start, doubts = len(self.commands), self.unknown[:]
        super().run_code(runner, text)
        if not _FILLS_IN.isdisjoint(self.context.via) and len(self.unknown) == len(doubts) + 1:
            commands = self.commands[start:]
            if commands and all(map(only_reads, commands)):  # Only the names of files were computed.
                self.unknown = doubts

    def name_of(self, word: str) -> str | None:
        """Take a program by the name that is written out, even if its folder is computed."""
        name = unflagged(word).rpartition("/")[2]
        if not word.isascii() and "/" in word and "\n" not in word and _is_plain(name):
            return name
        return super().name_of(word)

    def launches_of(self, wrapper: str, arguments: list[str]) -> list[Launch]:
        """Read `parallel COMMAND ::: ITEMS` too."""
        if wrapper != "parallel" or ":::" not in arguments:
            return super().launches_of(wrapper, arguments)
        at = arguments.index(":::")
        items = [item for item in arguments[at + 1 :] if item != ":::"]
        self.spend(len(items) * sum(map(len, arguments[:at])))
        words = arguments[:at] if any("{}" in word for word in arguments[:at]) else [*arguments[:at], "{}"]
        each = ([word.replace("{}", unflagged(item)) for word in words] for item in items)
        launches = [launch for filled in each for launch in Walk.launches_of(self, wrapper, filled)]
        for launch in launches:  # It has been given the input that it would otherwise read.
            launch.words[-1] = launch.words[-1].removesuffix(f" {UNKNOWN}{GUESS}{MANY}")
        return launches

    def parameter(self, parameter: Parameter) -> Value:
        value = super().parameter(parameter)
        if parameter.name not in _AS_GOOD_AS_DEFAULT or parameter.name in self.assigned:
            return value
        if parameter.operator in ("-", ":-"):
            with self._guessing():
                return self.text(parameter.operand)
        return value if parameter.operator or parameter.prefix else _USUALLY.get(parameter.name, value)


def _finds_program(name: str, arguments: list[str]) -> bool:
    if name not in _FINDS_PROGRAM or not 0 < len(arguments) < 3:
        return False
    return name == "which" or arguments[0] in ("-v", "-p", "-P")


def _is_plain(word: str) -> bool:
    return re.fullmatch(r"[\w.+-]+", word) is not None


def _through_mounts(command: FrozenMap, sources: dict[str, str]) -> FrozenMap:
    """Return a new container's command with only the files that outlive it, by their paths outside."""
    files = [
        FrozenMap(file, path=source + file["path"].removeprefix(target))
        for file in command["files"]
        for target, source in sources.items()
        if f"{file['path']}/".startswith(f"{target}/") and is_known(source)
    ]
    return FrozenMap(command, files=FrozenList(files), site="" if files else command["site"])
