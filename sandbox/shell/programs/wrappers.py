"""Programs that run another command, such as `sudo`, `env` and `xargs`.

A row of `WRAPPERS` says how to get past a wrapper's own arguments, and `launches` uses it to find the command within.
"""

import re

from msgspec import Struct

from hookfold.sandbox.shell.marks import GUESS, MANY, UNKNOWN, guessed, is_known, is_one_word, outline, unflagged
from hookfold.sandbox.shell.options import names, split_options
from hookfold.sandbox.shell.programs.find import read_find


class Wrapper(Struct):
    """How one wrapper reads its arguments. Each string is a space-separated list of options.

    An option that is not listed makes the command unknown, since it may take a value.
    """

    flags: str = ""
    valued: str = ""
    attached: str = ""
    #: With one of these, it runs nothing.
    idle: str = ""
    #: Those whose value is the folder, and those whose value is text for a shell.
    folder: str = ""
    script: str = ""
    #: With one of these, it starts a shell if it is given no command.
    shell: str = ""
    #: How many operands come before the command.
    skips: int = 0
    #: Whether `NAME=value` may come before the command.
    assigns: bool = False
    #: Whether it always changes the environment. Some do so only by an option.
    changes_user: bool = False
    #: Whether it joins the command's words, and gives them to a shell.
    joins: bool = False


_SU = Wrapper(
    "-l -m -p -f -P --login --preserve-environment --fast --pty",
    "-s -g -G -u -w --shell --group --supp-group --user",
    script="-c --command --session-command",
    changes_user=True,
)
_TIMEOUT = Wrapper("-v -f -p --verbose --foreground --preserve-status", "-k -s --kill-after --signal", skips=1)
WRAPPERS = {
    "builtin": Wrapper(),
    "busybox": Wrapper(idle="--list --install"),
    "caffeinate": Wrapper("-d -i -m -s -u", "-t -w"),
    "chroot": Wrapper("--skip-chdir", "--userspec --groups", skips=1, changes_user=True),
    "chrt": Wrapper("-b -f -i -o -r -R -v", idle="-p -m --pid --max", skips=1),
    "command": Wrapper("-p", idle="-v -V"),
    "doas": Wrapper("-n", "-u", idle="-C -L", shell="-s", changes_user=True),
    "env": Wrapper(
        "-i -0 -v --ignore-environment --null --debug",
        "-u --unset",
        folder="-C --chdir",
        script="-S --split-string",
        assigns=True,
    ),
    "exec": Wrapper("-c -l", "-a"),
    "flock": Wrapper(
        "-s -x -e -n -o -u -F --shared --exclusive --nonblock --nb --close --unlock --no-fork --verbose",
        "-w -E --wait --timeout --conflict-exit-code",
        skips=1,
    ),
    "gtimeout": _TIMEOUT,
    "ionice": Wrapper("-t --ignore", "-c -n --class --classdata", idle="-p -P -u --pid"),
    "nice": Wrapper("-0 -1 -2 -3 -4 -5 -6 -7 -8 -9", "-n --adjustment"),
    "nohup": Wrapper(),
    "parallel": Wrapper("-0 -k -m -X -q -r -u -v --bar --eta --gnu --pipe", "-j -n -N -P -I --jobs", joins=True),
    "pkexec": Wrapper("--keep-cwd", "--user", changes_user=True),
    "runuser": _SU,
    "setsid": Wrapper("-c -f -w --ctty --fork --wait"),
    "stdbuf": Wrapper("", "-i -o -e --input --output --error"),
    "strace": Wrapper("-c -f -q -r -t -T -v -x -y", "-e -o -p -s -P -u"),
    "su": _SU,
    "sudo": Wrapper(
        "-A -b -B -E -H -k -n -N -P -S --askpass --background --preserve-env --set-home --non-interactive --stdin",
        "-C -g -h -p -r -t -T -u -U --group --host --prompt --user",
        idle="-e -K -l -v -V --edit --list --validate",
        folder="-D --chdir",
        shell="-i -s --login --shell",
        assigns=True,
        changes_user=True,
    ),
    "taskset": Wrapper("-a -c --all-tasks --cpu-list", idle="-p --pid", skips=1),
    "time": Wrapper("-a -l -p -q -v --append --portability --quiet --verbose", "-f -o --format --output"),
    "timeout": _TIMEOUT,
    "unbuffer": Wrapper("-p"),
    "watch": Wrapper(
        "-b -c -e -g -p -t -w -x --beep --color --errexit --chgexit --precise --no-title --exec",
        "-n --interval",
        "-d --differences",
        joins=True,
    ),
    "xargs": Wrapper(
        "-0 -o -p -r -t -x --null --interactive --no-run-if-empty --verbose --exit --open-tty --show-limits",
        "-a -d -E -I -J -L -n -P -R -s -S --arg-file --delimiter --max-args --max-procs --max-chars",
        "-e -i -l --eof --replace --max-lines",
    ),
}
#: Tools that run a command in a project's environment. They have too many options for this to be more than a guess.
RUNNERS = {"bundle": "exec", "pdm": "run", "pipenv": "run", "poetry": "run", "uv": "run"}
_RUNNER_VALUED = names("-C -p --directory --env-file --extra --group --package --project --python --with")
_VALUED = {name: names(f"{row.valued} {row.folder} {row.script}") for name, row in WRAPPERS.items()}
_LISTED = {name: _VALUED[name] | names(f"{row.flags} {row.attached} {row.shell}") for name, row in WRAPPERS.items()}
_ASSIGNMENT = re.compile(f"[^={UNKNOWN}]*=")
_CLEARS_ENVIRONMENT = {"env": names("-i -u --ignore-environment --unset"), "exec": names("-c")}
_MAX_FILLED_IN = 16 * 1024
_PLACEHOLDERS = ("-I", "-J", "-i", "--replace")


class Launch(Struct):
    """A command that a wrapper starts, with the folder and the `NAME=value` words that it is given."""

    words: list[str]
    folder: str = ""
    environment: list[str] = []
    keeps_environment: bool = True
    keeps_stdin: bool = True
    #: Why it may really run something else.
    doubt: str = ""


def launches(name: str, arguments: list[str], stdin: str) -> list[Launch]:
    """Return the commands that this wrapper starts. `stdin` is a guess at its input, for `xargs`."""
    if name == "find":
        return [Launch(words, "." + GUESS if moves else "") for words, moves in read_find(arguments).commands]
    if name in RUNNERS:
        return _run_in_environment(arguments[1:]) if arguments[:1] == [RUNNERS[name]] else []
    row = WRAPPERS[name]
    given, words = split_options(arguments, _VALUED[name], attached=row.attached.split(), in_order=row is not _SU)
    options = dict(given)
    if not options.keys().isdisjoint([*row.idle.split(), "--help", "--version"]):
        return []
    launch = Launch(words, keeps_environment=options.keys().isdisjoint(_CLEARS_ENVIRONMENT.get(name, ())))
    start = row.skips
    if words[:1] == ["-"] and (row is _SU or name == "env"):
        start = 1
        launch.keeps_environment = False
    while row.assigns and start < len(words) and _ASSIGNMENT.match(words[start]):
        launch.environment.append(words[start])
        start += 1
    launch.words = words[start:]
    if odd := next((option for option in options if option not in _LISTED[name]), None):
        launch.doubt = f"name: {name} has an option that is not known, {outline(odd)[:20]!r}"
    elif not all(map(is_one_word, arguments[: len(arguments) - len(launch.words)])):
        launch.doubt = f"split: an argument of {name} is not quoted, and may hold another command"
    launch.folder = next((options[option] for option in row.folder.split() if option in options), "")
    if row.changes_user:
        launch.keeps_environment = False
        if name in ("chroot", "pkexec") or "-" in words[:1] or not options.keys().isdisjoint(("-i", "-l", "--login")):
            launch.folder = UNKNOWN
    _complete_command(name, row, options, launch, stdin)
    return [launch] if launch.words else []


def _run_in_environment(arguments: list[str]) -> list[Launch]:
    """Return a guess at the command after `uv run` or its like."""
    given, words = split_options(arguments, _RUNNER_VALUED, in_order=True)
    folder = UNKNOWN if any(option in ("-C", "--directory", "--package") for option, _ in given) else ""
    return [Launch(words, folder, keeps_environment=False)] if words and is_known(words[0]) else []


def _complete_command(name: str, row: Wrapper, options: dict[str, str], launch: Launch, stdin: str) -> None:
    """Rewrite the launch where the command is more than the words that are left: it gets input, or goes to a shell."""
    words = launch.words
    if name in ("xargs", "parallel"):
        words = launch.words = _with_input(words or ["echo"], options, name, stdin)
        launch.keeps_stdin = not options.keys().isdisjoint(("-a", "--arg-file"))
    if script := next((options[option] for option in row.script.split() if option in options), None):
        launch.words = ["sh", "-c", guessed(" ".join([script, *words])) if name == "env" else script]
    elif name == "flock" and words[:1] in (["-c"], ["--command"]):
        launch.words = ["sh", "-c", *words[1:]]
    elif row is _SU and options.keys().isdisjoint(("-u", "--user")):
        launch.words = ["sh", *words[1:]]
    elif row.joins and words and options.keys().isdisjoint(("-x", "--exec")):
        launch.words = ["sh", "-c", " ".join(words)]
    elif not words and (name == "chroot" or not options.keys().isdisjoint(row.shell.split())):
        launch.words = ["sh"]


def _with_input(words: list[str], options: dict[str, str], name: str, stdin: str) -> list[str]:
    """Return the command of `xargs` or `parallel`, with the guessed input appended or put in its placeholder."""
    items = UNKNOWN if "-a" in options or "--arg-file" in options else guessed(unflagged(stdin).strip("\n"))
    mark = next((options[option] or "{}" for option in _PLACEHOLDERS if option in options), None)
    if name == "parallel":
        mark = mark or ("{}" if any("{}" in word for word in words) else None)
        items = items.partition("\n")[0] + GUESS
    if mark is None:
        return [*words, *(item + GUESS + MANY for item in unflagged(items).split() or [UNKNOWN])]
    if not is_known(mark):
        return [guessed(word) for word in words]
    if len(items) * sum(word.count(unflagged(mark)) for word in words) > _MAX_FILLED_IN:
        items = UNKNOWN
    return [word.replace(unflagged(mark), items + GUESS) for word in words]
