"""What `shell-guard` stops."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from hookfold.sandbox.shell import Command, File, split_args, touches

from .git import loses_work

#: Each rule's name, with the advice that ends its refusals.
ADVICE = {
    "delete": "Delete only what you need to, inside the project or under /tmp, or ask the user to do it.",
    "git": "Use a form that keeps the work (git stash, git revert, branch -d, --force-with-lease), or ask the user.",
    "system": "Work inside the project, or ask the user to run this.",
    "download": "Save the download to a file, read it, and then run the file.",
    "secrets": "Use an example file such as .env.example, or ask the user for what you need.",
    "unknown": "Write the command out in full, with its paths, so that it can be checked.",
}

SCRATCH = ("/tmp/", "/var/tmp/", "/private/tmp/")
SYSTEM = re.compile(r"/(etc|usr|boot)(/|$)|/dev/([hsv]d[a-z*?\[]|xvd|nvme|mmcblk|r?disk|md\d|dm-|mapper/|loop\d)")
WIPES = re.compile(r"mkfs(\..*)?|mke2fs|mkdosfs|mkswap|wipefs|blkdiscard")
#: Each program that stops the machine, and the argument that it needs for that, if any.
HALTS = {
    **dict.fromkeys(("shutdown", "reboot", "halt", "poweroff"), ()),
    **dict.fromkeys(("init", "telinit"), ("0", "6")),
    "systemctl": ("reboot", "poweroff", "halt", "kexec"),
}
HARMLESS = {"shutdown": ("-c", "-k", "--show"), "wipefs": ("-n", "--no-act")}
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
MAY_BE_SECRET = re.compile(r"/\.[^/]*(/[^/]*)?$|/id_[^/]*$")
SECRET_NAMES = [".env", ".env.*", ".netrc", ".git-credentials", ".pgpass", "id_rsa", "id_ecdsa", "id_ed25519"]
SECRET_FOLDERS = {".ssh": "*", ".aws": "credentials"}
NOT_SECRET = re.compile(r".*\.(pub|example|sample|template|dist|defaults)|config|known_hosts.*|authorized_keys.*")


class Where(NamedTuple):
    """The project's folder and the user's home, by which paths are judged."""

    root: str
    home: str


def objections(command: Command, where: Where) -> Iterator[tuple[str, str]]:
    """Yield each rule that objects to the command, with its reason."""
    name = command.name or ""
    for file in command.files:
        if file.use != "read":
            yield from changes(file, where)
        elif MAY_BE_SECRET.search(file.path) and is_secret(file):
            yield "secrets", f"this reads {file.path}, which may hold keys or passwords"
    if name == "git" and (loss := loses_work(command.outline)):
        yield "git", loss
    if (name in HALTS or WIPES.fullmatch(name)) and harms_the_machine(name, {*command.outline}):
        yield "system", f"{name} would stop the machine or wipe a disk"
    if command.fed_by and not DOWNLOADERS.isdisjoint(command.fed_by) and runs_what_it_is_fed(command):
        yield "download", f"{name} would run downloaded code that nobody has read"


def changes(file: File, where: Where) -> Iterator[tuple[str, str]]:
    """Yield the objections to one file's being written, deleted or given another mode."""
    path = file.path
    is_inside = is_within(path, where.root)
    if file.use == "delete" and file.deep:
        is_home = touches(file, where.home) and (not is_inside or not is_within(where.root, where.home))
        is_all = path.removeprefix(where.root.rstrip("/")) in ("/*", "/**/*")
        if not path.startswith("/") or (is_all and not file.known):
            yield "unknown", "what this deletes depends on a value that is not in the command"
        elif is_all or (touches(file, f"{where.root}/.git") and not path.endswith(".lock")):
            yield "delete", f"deleting {path} would take the whole project or its history"
        elif is_home or not (is_inside or path.startswith(SCRATCH)):
            yield "delete", f"this deletes {path}, which is outside the project"
    elif file.use == "mode":
        if file.deep and path.startswith("/") and not is_inside:
            yield "system", f"this changes the owner or mode of all in {path}, which is outside the project"
    elif SYSTEM.match(path) and not (is_inside and where.root != "/") and not is_within(path, where.home):
        yield "system", f"this writes to {path}, which is the system's"


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def is_secret(file: File) -> bool:
    """Return whether the file's name, or its folder, suggests that it holds keys or passwords."""
    *_, folder, name = f"/{file.path}".replace("/**/", "/").split("/")
    if NOT_SECRET.fullmatch(name):
        return False
    if folder in SECRET_FOLDERS and touches(f"/{name}", f"/{SECRET_FOLDERS[folder]}"):
        return True
    if file.deep and name in SECRET_FOLDERS:
        return True
    is_glob_of_dot_files = file.known and name[:1] == "."
    return any(
        fnmatchcase(name, secret) or (is_glob_of_dot_files and fnmatchcase(secret, name)) for secret in SECRET_NAMES
    )


def harms_the_machine(name: str, words: set[str]) -> bool:
    """Return whether a program that can halt the machine or wipe a disk would do so with these arguments."""
    if not words.isdisjoint(["--help", "--version", "--dry-run", *HARMLESS.get(name, ())]):
        return False
    needed = HALTS.get(name)
    return not needed or not words.isdisjoint(needed)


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
