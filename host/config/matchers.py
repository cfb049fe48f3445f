"""Reads a command hook's `matcher`, which is a list of names or a regex."""

import contextlib
import functools
import re
import warnings
from collections.abc import Callable
from typing import NamedTuple

#: Claude Code still matches a renamed tool by its old names.
OLD_NAMES = {
    "Agent": ("Task",),
    "TaskStop": ("KillShell", "KillBash"),
    "TaskOutput": ("BashOutput", "BashOutputTool", "AgentOutputTool"),
}
_PLAIN_NAMES = re.compile(r"[\w\s|,-]+")


class Matcher(NamedTuple):
    """A valid `matcher`. It holds only its text, so that two loads of one file compare equal."""

    text: str

    def matches(self, subject: str) -> bool:
        return any(test(name) for name in (subject, *OLD_NAMES.get(subject, ())) for test in _tests(self.text))


def read_matcher(text: str | None) -> Matcher | None:
    """Return the matcher, or None for one that matches everything. Raise ValueError for an invalid regex."""
    if text is None or text.strip() in ("", "*"):
        return None
    if not _tests(text):
        raise ValueError(f"`matcher` is not a valid regex: {text[:80]!r}")
    return Matcher(text)


@functools.lru_cache(1024)
def _tests(text: str) -> list[Callable[[str], object]]:
    """Return a test for each way to read the text.

    A regex is read as Python's and as JavaScript's, and a match in either counts.
    """
    if _PLAIN_NAMES.fullmatch(text):
        return [{name.strip() for name in re.split("[|,]", text)}.__contains__]
    import regress

    tests: list[Callable[[str], object]] = []
    with contextlib.suppress(re.error, RecursionError, OverflowError), warnings.catch_warnings(action="ignore"):
        tests.append(re.compile(text).search)
    with contextlib.suppress(regress.RegressError, ValueError):
        regex = regress.Regex(text)
        tests.append(lambda name: regex.find(name.encode(errors="replace").decode()) is not None)
    return tests
