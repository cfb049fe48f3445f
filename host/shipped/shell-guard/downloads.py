"""Finds downloaded code that is run before anybody has read it."""

import posixpath
import re

from hookfold.sandbox.shell import Command, split_args

from .places import Scene

DOWNLOADERS = {"curl", "wget"}
SHELL = re.compile(r"(ba|da|z|k|a|fi|t?c)?sh")
#: For each kind of interpreter: the options that give it its code, and others that take a value.
INTERPRETERS = [
    (SHELL, "", "-o -O"),
    (re.compile(r"python[\d.]*|pypy3?"), "-c -m", "-W -X"),
    (re.compile(r"ruby|perl|lua|osascript|Rscript"), "-e -E", "-I -r -M"),
    (re.compile(r"node|nodejs|bun"), "-e -p --eval --print", "-r --require"),
    (re.compile(r"php"), "-r -R -f", "-d"),
    (re.compile(r"pwsh|source|\."), "-c", ""),
]
VERIFIERS = ("cosign", "gpg", "gpgv", "minisign", "sha256sum", "sha512sum", "shasum")


def running_a_download(scene: Scene) -> list[Command]:
    """Return the commands that run what `curl` or `wget` has fetched: from a pipe, or from a file that is unchecked."""
    found = []
    saved: set[str] = set()
    for command in scene.script.commands:
        if command.name in DOWNLOADERS:
            saved.update(saved_by(command))
        elif command.name in VERIFIERS:
            saved.clear()
        elif (not DOWNLOADERS.isdisjoint(command.fed_by) and runs_what_it_is_fed(command)) or (
            saved and posixpath.basename(file_run_by(command)) in saved
        ):
            found.append(command)
    return found


def saved_by(downloader: Command) -> list[str]:
    """Return the names of the files that a download may be saved as."""
    paths = [file.path for file in downloader.files if file.use == "write"]
    options = split_args(downloader.outline, "-o")[0]
    if ("-O" in options or "--remote-name" in options) == (downloader.name == "curl"):
        paths += [word.partition("?")[0] for word in downloader.outline if "/" in word and word[0] != "-"]
    return [name for name in map(posixpath.basename, paths) if name not in ("", "*")]


def file_run_by(command: Command) -> str:
    for kind, gives_code, valued in INTERPRETERS:
        if kind.fullmatch(command.name or ""):
            options, operands = split_args(command.outline, f"{gives_code} {valued}", in_order=True)
            is_idle = any(option in options for option in (*gives_code.split(), "-n", "-c", "--check"))
            from_stdin = [one.target or "" for one in command.redirects if one.op == "<"]
            return "" if is_idle else [*operands, *from_stdin, ""][0]
    return command.program if "/" in command.program else ""


def runs_what_it_is_fed(command: Command) -> bool:
    """Return whether the command runs its input as code, and does not take it as data as `python -m json.tool` does."""
    if command.name == "eval":
        return None in command.args
    #: A leading NUL marks each word that is computed.
    words = ["\0" + text if word is None else word for word, text in zip(command.args, command.outline, strict=True)]
    for kind, gives_code, valued in INTERPRETERS:
        if kind.fullmatch(command.name or ""):
            options, operands = split_args(words, f"{gives_code} {valued}", in_order=True)
            code = [options[option] for option in gives_code.split() if option in options] or operands[:1]
            if code and code[0] not in ("-", "/dev/stdin") and not (kind is SHELL and "-s" in options):
                return code[0].startswith("\0") and (kind is SHELL or code != operands[:1] or "/dev/fd/" in code[0])
            return not any(redirect.op.startswith("<<") and redirect.target for redirect in command.redirects)
    return False
