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


#: Go's form of a MySQL address is user:password@tcp(host:3306)/database. A password may hold colons, so it takes in the
#: earlier pieces that are no line number, file's name or variable, as `grep` would put before the address.
DSN_PASSWORD_REVERSED = r"""[^\s"'`\\:]{1,200}+(?<!//)(?=:)(?::(?!\d++:)[^\s"'`\\:=/.$]{1,200}+(?=:)){0,4}"""


def is_dsn_password(candidate: values.Candidate) -> bool:
    """Rule out the `DSN=user` of an address that has no password."""
    is_assignment = re.fullmatch(r"(?:[A-Z_]+|dsn)=[a-z_]+", candidate.value)
    return len(candidate.value) >= 4 and not is_assignment and values.is_password(candidate)


ENDINGS = [
    # The last lines of a private key that has no header, as after `tail` or a read from an offset.
    Ending("private-key", "PRIVATE KEY", f"({KEY_FOOTER})", KEY_LINES_REVERSED, lambda candidate: True),
    Ending("url-password", "@", r"@(?:tcp[46]?|unix|cloudsql)\(", DSN_PASSWORD_REVERSED, is_dsn_password),
    # The same with no protocol. Paths and templates end like that too, so the password must look random.
    Ending("url-password", "@", r"@(?:\([\w.:-]{1,200}+\))?/\w", r"[\w+=!#%^&-]{8,200}+(?=:)", values.is_opaque),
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
