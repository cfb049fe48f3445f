"""Finds the secrets that are known only by what follows them, and so have no start for a rule.

A stream has passed such a secret on by the time that its ending comes, so these apply only to a whole text.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from . import values
from .finder import Secret
from .rules import KEY_FOOTER, KEY_LINES_REVERSED


class Ending(NamedTuple):
    """One kind of secret. Its `name` appears in the mask, and in the option `off`."""

    name: str
    #: A literal in every match of `end`, for which a text is quick to search.
    hint: str
    #: The regex for what follows the secret. If it has a group, that is masked too.
    end: str
    #: The regex for the secret, read backwards from there.
    backwards: str
    test: Callable[[values.Candidate], bool]


#: Go's form of a MySQL address is user:password@tcp(host:3306)/database. A password may hold a colon, so it reaches
#: back to the first one that follows a whole user's name.
DSN_PASSWORD_REVERSED = (
    r"""[^\s"'`\\]{4,200}?(?<!//)(?=:(?:\}\w{1,64}\{\$|[\w.%<>-]{0,64}+)(?:[\s"'`=/(\\]|:\d+:|\Z))"""
)


def is_dsn_password(candidate: values.Candidate) -> bool:
    """Rule out what `grep` puts before an address that has no password: a line's number, or a variable's name."""
    return not re.match(r"\d+:|[A-Za-z_]+=[\w.-]+:?\Z", candidate.value) and values.is_password(candidate)


ENDINGS = [
    # The last lines of a private key that has no header, as after `tail` or a read from an offset.
    Ending("private-key", "PRIVATE KEY", f"({KEY_FOOTER})", KEY_LINES_REVERSED, lambda candidate: True),
    Ending("url-password", "@", r"@(?:(?:tcp[46]?|unix|cloudsql|)\(|/\w)", DSN_PASSWORD_REVERSED, is_dsn_password),
    # Not within a longer name, a host's name or an escape.
    Ending("mailchimp-key", "-us", r"(-us\d{1,2})\b(?![.-]\w)", r"[0-9a-f]{32}(?![0-9a-f\\]|u\\)", values.is_random),
]


def secrets_before(ending: Ending, text: str) -> Iterator[Secret]:
    """Yield the secrets that have this ending. No part of the text is read backwards twice."""
    done = 0
    for end in re.finditer(ending.end, text):
        if found := re.match(ending.backwards, text[done : end.start()][::-1]):
            start = end.start() - found.end()
            if ending.test(values.Candidate("", "", text[start : end.start()])):
                yield Secret(start, end.end() if end.lastindex else end.start(), ending.name, end.end())
        done = end.end()
