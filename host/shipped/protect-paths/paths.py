"""A list of protected paths, or of those that are left open, indexed for one project."""

import posixpath
import re
from collections.abc import Iterable
from functools import lru_cache

from hookfold.sandbox.shell import path_globs, path_matcher

WILDCARD = re.compile(r"[*?\[]")
#: These are too common in a command to suggest a protected path, unless the folder's name comes before them.
COMMON_NAMES = ("config", "extensions", ".env")


class Paths:
    """Absolute paths, which may be globs."""

    def __init__(self, globs: Iterable[str]) -> None:
        self.globs = dict.fromkeys(globs)
        self.touched = path_matcher(self.globs)

    def touched_by(self, path: str, is_deep: bool) -> str | None:
        """Return the first of them that a change to `path` touches, or None."""
        return next(iter(self.touched(path, is_deep)), None)

    def hold(self, path: str) -> bool:
        """Return whether a path is one of them, or lies in one. A glob does only if all that it may match does."""
        return bool(self.globs and self.touched(WILDCARD.sub("\0", path), False))

    def are_named_in(self, text: str) -> bool:
        for glob in self.globs:
            name = posixpath.basename(glob)
            if not WILDCARD.search(name) and ("/".join(glob.split("/")[-2:]) if name in COMMON_NAMES else name) in text:
                return True
        return False


@lru_cache(maxsize=8)
def resolved(patterns: tuple[str, ...], root: str, home: str) -> Paths:
    return Paths(glob for pattern in patterns for glob in path_globs(pattern, root, home))
