"""The git commands that lose work or history."""

import re
from collections.abc import Sequence

from hookfold.sandbox.shell import parse, split_args

BEFORE_COMMAND = "-C -c --git-dir --work-tree --namespace"
VALUED = {
    "branch": "-u",
    "checkout": "-b -B --orphan",
    "clean": "-e --exclude",
    "push": "-o --push-option --repo",
    "restore": "-s --source",
    "stash": "-m --message",
    "switch": "-c -C --orphan",
}
#: A command, the sets of options of which it needs one from each, and what is then lost.
BY_OPTIONS = [
    ("reset", ["--hard"], "discards uncommitted changes"),
    ("clean", ["-f --force"], "deletes untracked files"),
    ("checkout", ["-f --force"], "discards uncommitted changes"),
    ("switch", ["-f --force --discard-changes"], "discards uncommitted changes"),
    ("branch", ["-D"], "deletes a branch that may not be merged"),
    ("branch", ["-d --delete", "-f --force"], "deletes a branch that may not be merged"),
    ("push", ["-f --force --mirror"], "overwrites the remote's history"),
    ("push", ["-d --delete"], "deletes from the remote"),
    ("filter-branch", [], "rewrites history"),
    ("filter-repo", [], "rewrites history"),
]
BY_FIRST_OPERAND = {"stash": ("drop", "clear"), "reflog": ("expire", "delete")}
#: A branch and a file cannot be told apart without the repository, so this goes by their looks.
LIKE_A_PATH = re.compile(r"^[./]|/$|\*.|[A-Za-z_]\.[A-Za-z]\w{0,4}$|^(Makefile|Dockerfile)$")
LIKE_A_BRANCH = re.compile(r"(feat|feature|fix|bugfix|hotfix|chore|release|origin|dependabot|renovate)/")


def loses_work(words: Sequence[str]) -> str | None:
    """Return what `git` with these arguments would lose, in words for the refusal, or None if it loses nothing."""
    name, *rest = split_args(words, BEFORE_COMMAND, in_order=True)[1] or [""]
    if name == "submodule" and "foreach" in rest:
        each = split_args(rest[rest.index("foreach") + 1 :], in_order=True)[1]
        inner = [command.outline for command in parse(" ".join(each)).commands if command.name == "git"]
        return next(filter(None, map(loses_work, inner)), None)
    options, operands = split_args(rest, VALUED.get(name, ""))

    def has(listed: str) -> bool:
        return any(option in options for option in listed.split())

    if has("-n --dry-run -h --help --analyze"):
        return None
    for command, needed, loss in BY_OPTIONS:
        if name == command and all(map(has, needed)):
            return f"this `git {name}` {loss}"
    if operands and operands[0] in BY_FIRST_OPERAND.get(name, ()):
        return f"`git {name} {operands[0]}` throws away saved work"
    if name == "push" and any(ref[:1] in ("+", ":") and len(ref) > 1 for ref in operands):
        return "this `git push` overwrites or deletes the remote's history"
    if has("--ours --theirs"):  # settling a conflict
        return None
    restores = name == "restore" and (has("-W --worktree") or not has("-S --staged"))
    names_files = (
        "--" in rest[:-1]
        or len(operands) > 1
        or any(LIKE_A_PATH.search(word) and not LIKE_A_BRANCH.match(word) for word in operands)
    )
    if restores or (name == "checkout" and names_files and not has("-b -B -t --track --orphan --detach")):
        return f"this `git {name}` discards uncommitted changes"
    return None
