"""Whether a command's file may be a given one. Either may be a glob."""

from fnmatch import fnmatchcase

from hookfold.sandbox.shell.marks import WILDCARD

#: A longer name is compared as text, since no file has it.
_MAX_NAME = 255


def may_reach(file: list[str], path: list[str], is_deep: bool) -> bool:
    """Whether `file` may be `path` or lie in it, or hold it if `is_deep`. Both are lists of names."""
    for index, (ours, theirs) in enumerate(zip(file, path, strict=False)):
        if theirs == "**":
            # Further down, a bare `*` is not taken to be every name that might be there.
            names, rest = _without_depth(file[index:]), _without_depth(path[index:])
            starts = [start for start, name in enumerate(names) if name != "*" or not start]
            return not rest or any(may_reach(names[start : start + len(rest)], rest, False) for start in starts)
        if ours == "**":
            # A search is taken to find what it names, not whatever might lie in a folder that it passes through.
            rest = _without_depth(file[index:])
            return not rest or any(may_reach(rest, path[start:], is_deep) for start in range(index, len(path)))
        if not _may_be(ours, theirs):
            return False
    return is_deep or len(file) >= len(path)


def _without_depth(names: list[str]) -> list[str]:
    return [name for name in names if name != "**"]


def _may_be(ours: str, theirs: str) -> bool:
    if ours == theirs:
        return True
    if len(ours) > _MAX_NAME:
        return False
    if WILDCARD.search(theirs) and fnmatchcase(ours, theirs):
        return True
    is_hidden_from_it = theirs.startswith(".") and not ours.startswith(".")
    return WILDCARD.search(ours) is not None and not is_hidden_from_it and fnmatchcase(theirs, ours.replace("[^", "[!"))
