"""The git commands that lose work or history."""

import posixpath
import re
from collections.abc import Sequence

from hookfold.sandbox.shell import Command, parse, split_args

from .places import Scene, is_scratch

BEFORE_COMMAND = "-C -c --git-dir --work-tree --namespace"
VALUED = {
    "branch": "-u",
    "checkout": "-b -B --orphan --conflict",
    "clean": "-e --exclude",
    "push": "-o --push-option --repo",
    "restore": "-s --source --conflict",
    "stash": "-m --message",
    "switch": "-c -C --orphan --conflict",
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
    ("read-tree", ["--reset", "-u"], "discards uncommitted changes"),
    ("checkout-index", ["-f --force"], "discards uncommitted changes"),
    ("update-ref", ["-d"], "deletes a ref with no check"),
    ("prune", [], "deletes the objects from which lost work can be brought back"),
    ("push", ["-d --delete --prune"], "deletes from the remote"),
    ("filter-branch", [], "rewrites history"),
    ("filter-repo", [], "rewrites history"),
]
BY_FIRST_OPERAND = {"stash": ("drop", "clear"), "reflog": ("expire", "delete")}
FORCED = {"worktree": "remove", "submodule": "deinit"}
#: A branch and a file cannot be told apart without the repository, so this goes by their looks.
LIKE_A_PATH = re.compile(r"^[./]|/$|\*.|[A-Za-z_]\.[A-Za-z]\w{0,4}$|^(Makefile|Dockerfile)$")
LIKE_A_BRANCH = re.compile(r"(feat|feature|fix|bugfix|hotfix|chore|release|origin|dependabot|renovate)/")


def loses_work(command: Command, scene: Scene) -> str | None:
    """Return what a git command would lose, in words for the refusal. A scratch repository can lose only a remote."""
    words = command.outline
    loss = loss_by(words)
    if "apply" in words and ("-R" in words or "--reverse" in words) and "git" in command.fed_by:
        is_own_diff = any(one.name == "git" and "diff" in one.outline for one in scene.script.commands)
        loss = "this `git apply` discards uncommitted changes" if is_own_diff and "--cached" not in words else None
    if loss is None or "push" in words:
        return loss
    options = split_args(words, BEFORE_COMMAND, in_order=True)[0]
    is_elsewhere = (
        "--git-dir" in options
        or "--work-tree" in options
        or any(name.startswith("GIT_") and name.endswith(("DIR", "TREE")) for name in command.env)
    )
    folder = posixpath.normpath(posixpath.join(command.cwd or "*", options.get("-C", ".")))
    return None if is_scratch(folder, scene) and not is_elsewhere else loss


def loss_by(words: Sequence[str]) -> str | None:
    """Return what `git` with these arguments would lose, or None if it loses nothing."""
    name, *rest = split_args(words, BEFORE_COMMAND, in_order=True)[1] or [""]
    if name == "submodule" and "foreach" in rest:
        each = split_args(rest[rest.index("foreach") + 1 :], in_order=True)[1]
        inner = [command.outline for command in parse(" ".join(each)).commands if command.name == "git"]
        return next(filter(None, map(loss_by, inner)), None)
    options, operands = split_args(rest, VALUED.get(name, ""))

    def has(listed: str) -> bool:
        return any(option in options for option in listed.split())

    if has("-n --dry-run -h --help --analyze") or (name == "checkout-index" and has("--prefix")):
        return None
    for command, needed, loss in BY_OPTIONS:
        if name == command and all(map(has, needed)):
            return f"this `git {name}` {loss}"
    if operands and operands[0] in BY_FIRST_OPERAND.get(name, ()):
        return f"`git {name} {operands[0]}` throws away saved work"
    if has("-f --force") and operands[:1] == [FORCED.get(name)]:
        return f"this `git {name} {operands[0]}` deletes its uncommitted work"
    if (
        name == "rm"
        and has("-f --force")
        and not has("--cached")
        and any(path in (".", "*", ":/") for path in operands)
    ):
        return "this `git rm` discards uncommitted changes"
    if name == "gc" and options.get("--prune") in ("now", "all"):
        return "this `git gc` deletes the objects from which lost work can be brought back"
    if name == "push" and any(ref[:1] in ("+", ":") and len(ref) > 1 for ref in operands):
        return "this `git push` overwrites or deletes the remote's history"
    moved = options.get("-B") or options.get("-C") or (has("-f --force") and "".join(operands[:1]))
    if name in ("branch", "checkout", "switch") and moved in ("main", "master") and operands:
        return f"this `git {name}` moves {moved}, and may drop its commits"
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
