"""Finds the commands that turn hooks off without naming a file: those of `clis.py`, and the removal of hookfold."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from hookfold.sandbox.shell import Command, parse

from .clis import CLIS, HOOKFOLD, Cli


def _as_word(name: str) -> str:
    """Return the pattern for a name in a text. A short one must stand alone, since it is a part of many words."""
    return name if len(name) > 3 else rf"\b{name}\b"


PROGRAMS = [(re.compile(rf"(?:^|/)(?:{cli.name}|{cli.also})(?:@[^/]*)?$"), cli) for cli in (HOOKFOLD, *CLIS)]
#: No text turns anything off without one of these words, unless it is run from a CLI's own folder.
MENTION = re.compile("|".join([*(_as_word(cli.name) for _, cli in PROGRAMS), "pipx", r"\buv\b"]))
#: A command's name that says nothing without its folder, which the parser does not give.
VAGUE = re.compile(r"\*|(cli[\w-]*|index)\.[cm]?js|\d[\d.]+")
#: These take a command somewhere among their arguments, as words or as one text.
CARRIERS = ("tmux", "screen", "script", "unshare", "systemd-run")
INSTALLER = re.compile(r"pip[\d.]*|pipx|uv|poetry|pdm|pipenv|conda|mamba|micromamba")
PACKAGE = re.compile(r"(?i)hookfold([^\w.-].*)?")
MAX_DEPTH = 4


def turns_off(commands: Sequence[Command], text: str, home: str, depth: int = 0) -> str | None:
    """Return how one of the commands in `text` would turn hooks off, in words for the refusal, or None."""
    exported: dict[str, str] = {}
    for command in commands:
        if command.name == "export":  # `env` lacks a variable that is exported only on some branches
            exported.update(word.partition("=")[::2] for word in command.outline if "=" in word)
        environment = {**exported, **command.env}
        if environment.get("HOME") == home:
            del environment["HOME"]
        program = command.name or "*"
        if why := _removes_hookfold(program, command.outline):
            return why
        for cli in _clis_meant(program, command.cwd or "", text):
            if why := _changes_set_up(cli, command.outline) or _starts_unguarded(cli, command.outline, environment):
                return why
        if depth < MAX_DEPTH and program in CARRIERS:
            for inner in _carried(command.outline):
                if why := turns_off(parse(inner, command.cwd, home, deep=True).commands, inner, home, depth + 1):
                    return why
    return None


def _carried(words: Sequence[str]) -> Iterator[str]:
    """Yield each text that a carrier may run: an argument with a space, or the words from a CLI's name on."""
    yield from (word for word in words if " " in word)
    start = next((at for at, word in enumerate(words) if _clis_named(word)), len(words))
    yield shlex.join(words[start:])


def _clis_named(word: str) -> list[Cli]:
    return [cli for pattern, cli in PROGRAMS if pattern.search(word)]


def _clis_meant(program: str, cwd: str, text: str) -> list[Cli]:
    """Return the CLIs that a word may start. For a word such as `$(which NAME)`, that is any which the text names."""
    if VAGUE.fullmatch(program):
        return [
            cli for _, cli in PROGRAMS if re.search(_as_word(cli.name), text if program == "*" else f"{text} {cwd}")
        ]
    return _clis_named(program)


def _only_prints(words: Sequence[str]) -> bool:
    options = words[: words.index("--")] if "--" in words else words
    return list(words) in (["-v"], ["-V"]) or any(word in ("-h", "--help", "--version") for word in options)


def _changes_set_up(cli: Cli, words: Sequence[str]) -> str | None:
    if _only_prints(words) or (cli is HOOKFOLD and ("--dry-run" in words or "--list" in words)):
        return None
    for command in cli.commands:
        rest = iter(words)
        patterns = command.split()
        found = [next((word for word in rest if re.fullmatch(wanted, word, re.I)), "") for wanted in patterns]
        if not all(found):
            continue
        spelled = " ".join([cli.name, *found])[:100]
        if cli is not HOOKFOLD:
            return f"this changes whether hookfold's hooks run (`{spelled}`)"
        if found[0] == next(word for word in words if word[:1] != "-"):  # and not `hookfold new trust`
            what = "is for the user alone to run" if found == ["undo"] else "changes hookfold's own set-up"
            return f"this {what} (`{spelled}`)"
    return None


def _starts_unguarded(cli: Cli, words: Sequence[str], environment: Mapping[str, str]) -> str | None:
    if _only_prints(words) or (words and words[0] in cli.no_agent.split()):
        return None
    if resuming := next((word for word in words if re.fullmatch(cli.resumes, word)), None):
        return f"with this `{resuming[:40]}`, the agent could send a session of {cli.name} a prompt in the user's name"
    for names, pattern in cli.options.items():
        uses = list(_uses(words, names.split()))
        if uses and re.search(pattern, "\n".join(value for _, value in uses), re.I | re.M):
            return f"with this `{uses[0][0]}`, {cli.name} may start without hookfold's guards"
    for names, pattern in cli.variables.items():
        for name in names.split():
            if name in environment and re.search(pattern, environment[name], re.I):
                return f"with {name} set so, {cli.name} may start without hookfold's guards"
    return None


def _uses(words: Sequence[str], names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each use of these options, with what would be its value. `split_args` would keep only the last."""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word == "--":
            return
        name, _, value = word.partition("=")
        if word in names:
            yield word, following
        elif name in names:
            yield name, value
        elif word[:2] in names:
            yield word[:2], word[2:]


def _removes_hookfold(program: str, words: Sequence[str]) -> str | None:
    name = posixpath.basename(program)
    if name in ("pkill", "killall") and any("hookfold" in word for word in words):
        return f"this `{name}` stops hookfold's service"
    if not INSTALLER.fullmatch(name) or _only_prints(words) or "--dry-run" in words or "run" in words:
        return None
    removes_all = "uninstall-all" in words or all(word in words for word in ("tool", "uninstall", "--all"))
    if removes_all or (("uninstall" in words or "remove" in words) and any(map(PACKAGE.fullmatch, words))):
        return f"this `{name}` command removes hookfold itself"
    return None
