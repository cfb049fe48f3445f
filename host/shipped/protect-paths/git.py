"""Finds the commands that point git at other hooks, by `core.hooksPath` or by a file that may set it."""

import re

from hookfold.sandbox.shell import Command, split_args

FILES = [
    *("./**/.git/hooks", "./**/.git/config", "./.git/config.worktree", "./.git/commondir"),
    *("./.git/modules/**/hooks", "./.git/modules/**/config"),
    *("./.husky", "./.githooks"),  # where `core.hooksPath` usually points
    *("~/.gitconfig", "~/.config/git/config", "/etc/gitconfig"),
]
KEY = re.compile(r"(?i)(core\.hookspath|include(if\..*)?\.path)(?=['=]|$)")
BEFORE_COMMAND = "-C -c --config-env --git-dir --work-tree --namespace"
CONFIG_VALUED = "-f --file --blob -t --type --default --comment --value --url"
READS = ("get", "list", "--get", "--get-all", "--get-regexp", "--get-urlmatch", "-l", "--list", "-h", "--help")
ON_SECTIONS = ("remove-section", "rename-section")


def moves_hooks(command: Command) -> str | None:
    """Return how a command would change which hooks git runs, in words for the refusal, or None."""
    cause = _by_environment(command) if command.env else None
    if not cause and command.name == "git":
        cause = _by_arguments(command)
    return cause and f"this changes which hooks git runs, by {cause[:100]}"


def _by_environment(command: Command) -> str | None:
    for name, value in command.env.items():
        if (name.startswith("GIT_CONFIG_KEY_") or name == "GIT_CONFIG_PARAMETERS") and (key := KEY.search(value)):
            return f"{key[0]} in {name}"
        names_a_file = name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM") and value not in ("", "/dev/null")
        if names_a_file and command.name == "git":
            return f"the file in {name}, which may set core.hooksPath"
    return None


def _by_arguments(command: Command) -> str | None:
    words = command.outline
    rest = split_args(words, BEFORE_COMMAND, in_order=True)[1]
    settings = words if rest[:1] == ["clone"] else words[: len(words) - len(rest)]
    for word in settings:
        if key := KEY.match(re.sub(r"^(-c|--config(-env)?=)", "", word)):
            return key[0]
    if rest[:1] != ["config"]:
        return None
    options, operands = split_args(rest[1:], CONFIG_VALUED)
    actions = [*options, *operands[:1]]
    if any(action in READS for action in actions):
        return None
    actions = [action.lstrip("-") for action in actions]
    if "edit" in actions or "-e" in options:
        return "an edit of its settings, which may set core.hooksPath"
    if any(action in ON_SECTIONS for action in actions) and "core" in map(str.lower, operands):
        return "the section that holds core.hooksPath"
    if operands[:1] in (["set"], ["unset"]):
        operands = operands[1:]
    writes = len(operands) > 1 or any(action.startswith("unset") for action in actions)
    return operands[0] if writes and operands and KEY.fullmatch(operands[0]) else None
