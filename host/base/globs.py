"""Matches a path against a glob, for plugins' grants and for the `if` of a command hook.

Both are given as their parts, the names between the slashes. `**` stands for any number of parts, or none. The match
never backtracks across parts, so a glob with many `**` costs no more than its length times the path's.
"""

import fnmatch
from collections.abc import Callable, Sequence


def name_matches(glob: str, name: str) -> bool:
    """Return whether one part matches. As in a shell, `[^a]` and `[!a]` both mean anything but `a`."""
    return fnmatch.fnmatchcase(name, glob.replace("[^", "[!"))


def glob_matches(glob: Sequence[str], path: Sequence[str], matches: Callable[[str, str], bool] = name_matches) -> bool:
    """Return whether the glob matches the whole path. `matches` compares a part of the glob with one of the path."""
    reached = {0}  # each number of the path's parts that the glob so far can stand for
    for part in glob:
        if part == "**":
            reached = set(range(min(reached), len(path) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(path) and matches(part, path[at])}
        if not reached:
            return False
    return len(path) in reached
