"""Tools that run another program for a project or a package, such as `npx`, `python -m` and `direnv exec`.

They have too many options to be read exactly, so what they run is only a guess, which the deep walk follows.
"""

import re
from collections.abc import Iterator

from hookfold.sandbox.shell.marks import is_known, unflagged
from hookfold.sandbox.shell.options import names, split_options
from hookfold.sandbox.shell.programs.table import PROGRAMS
from hookfold.sandbox.shell.programs.wrappers import WRAPPERS, Launch

#: Each is a program and its subcommands. The command follows them and their options, and one operand for each `_`.
_FORMS = (
    "npx; k3s; microk8s; pnpx; bunx; uvx; corepack; cross-env; rtk; sail; noglob; nocorrect; repeat _; xcrun; arch; "
    "npm exec; npm x; pnpm exec; pnpm dlx; yarn exec; yarn dlx; bun x; deno run; volta run; nvm exec _; fnm exec; "
    "uv tool run; pipx run; hatch run; rye run; pixi run; conda run; mamba run; micromamba run; pyenv exec; "
    "rbenv exec; asdf exec; composer exec; go run; go tool; direnv exec _; devbox run; dotenv run; dotenv; env-cmd; "
    "godotenv; foreman run; railway run; git bisect run; watchexec"
)
#: These run what follows `--`.
_AFTER_DASHES = names("aws-vault chamber doppler dotenvx infisical mise op sops teller vercel")
#: These also run a package's program by its name alone, where that is no subcommand of theirs.
_BY_NAME = names("bun pnpm yarn")
_VALUED = names(
    "-C -e -f -F -n -p -w --cache --cwd --dir --env-file --filter --from --index --index-url --name --package --prefix "
    "--python --registry --sdk --spec --using --with --workspace"
)
#: For each program, the options whose value is text for a shell.
_TAKES_TEXT = {"ansible": "-a --args", "npx": "-c --call", "nix-shell": "--run --command", "script": "-c --command"}
_TMUX_RUNS = names("new new-session new-window neww run run-shell send send-keys split-window splitw")
_INTERPRETER = re.compile(r"(python|pypy|php|ruby)[\d.]*|node(js)?|(ba|z)?sh")
_INTERPRETER_VALUED = names("-c -d -e -I -p -r -W -X --eval --import --print --require")
_PACKAGE = re.compile(r"(?:.*/)?([^/@=<>\[]+)(?:[@=<>\[][^/]*)?")
#: GNU's programs, as Homebrew names them.
_GNU = names("gchmod gchown gcp gdd gfind ggrep gln gmv grm gsed gshred gtar gtee gtruncate gxargs")
_ASSIGNMENT = re.compile(r"\w+=")

_VERBS: dict[str, list[list[str]]] = {}
for _program, *_verbs in map(str.split, _FORMS.split(";")):
    _VERBS.setdefault(_program, []).append(_verbs)
_LAUNCHERS = frozenset([*_VERBS, *_AFTER_DASHES, *_BY_NAME, *_TAKES_TEXT, *_GNU, "concurrently", "nix", "tmux"])


def is_launcher(name: str) -> bool:
    return name in _LAUNCHERS or not name.islower() or _INTERPRETER.fullmatch(name) is not None


def launched(name: str, arguments: list[str]) -> Iterator[Launch]:
    """Yield what a launcher probably runs. A name in capitals runs the same in lower case, on macOS."""
    if name in _GNU:
        yield Launch([name[1:], *arguments])
    elif name != name.lower():
        yield Launch([name.lower(), *arguments])
    elif texts := _texts(name, arguments):
        yield from (Launch(["bash", "-c", text]) for text in texts)
    elif words := _words(name, arguments):
        count = next((at for at, word in enumerate(words) if not _ASSIGNMENT.match(word)), len(words))
        if count < len(words) and is_known(words[count]) and (found := _PACKAGE.fullmatch(unflagged(words[count]))):
            yield Launch([f"./{found[1]}", *words[count + 1 :]], environment=words[:count])


def _texts(name: str, arguments: list[str]) -> list[str]:
    if name in _TAKES_TEXT:
        listed = _TAKES_TEXT[name].split()
        given = split_options(arguments, listed, in_order=name == "npx")[0]
        return [value for option, value in given if option in listed]
    if name == "concurrently" or (name == "tmux" and not _TMUX_RUNS.isdisjoint(arguments)):
        return [word for word in arguments if " " in word]
    return []


def _words(name: str, arguments: list[str]) -> list[str]:
    """Return the words of the command, or none."""
    if _INTERPRETER.fullmatch(name):
        given, words = split_options(
            arguments, ("-c", "-o") if name.endswith("sh") else _INTERPRETER_VALUED, in_order=True
        )
        runs_no_file = ("-c", "-n", "-s") if name.endswith("sh") else ("-c", "-e", "-p", "--eval", "--print")
        if any(option in runs_no_file for option, _ in given) or words[:1] == ["-"]:
            return []
        if words and ("-m", "") in given:
            return [words[0].partition(".")[0], *words[1:]]
        return words
    marks = ("-c", "--command") if name == "nix" else ("--",) if name in _AFTER_DASHES else ()
    if marks:
        return next((arguments[at + 1 :] for at, word in enumerate(arguments) if word in marks), [])
    for verbs in _VERBS.get(name, ()):
        words = _operands(arguments)
        for verb in verbs:
            words = _operands(words[1:]) if words and verb in ("_", words[0]) else []
        if words:
            return words
    if name in _BY_NAME and (words := _operands(arguments)):
        words = _operands(words[1:]) if words[0] == "run" else words
        return words if words and words[0] not in PROGRAMS and words[0] not in WRAPPERS else []
    return []


def _operands(words: list[str]) -> list[str]:
    return split_options(words, _VALUED, in_order=True)[1]
