"""Finds the `id` of a line that is too long or too broken to parse, since somebody is waiting on that request."""

import re
from contextlib import suppress
from typing import Any

import msgspec

#: How much of each end is read.
END_BYTES = 1024

_MEMBER = rb'\s*"(\w+)"\s*:\s*("(?:[^"\\]|\\.)*"|[-+.\w]+)\s*'
_LEADING = re.compile(rb"\s*\{(?:%s,)*" % _MEMBER)
_TRAILING = re.compile(rb"(?:,%s)+\}\s*\Z" % _MEMBER)


def envelope(head: bytes, tail: bytes = b"") -> dict[str, Any]:
    """Return a message's `id` and `method`, as far as they can be found.

    A message has one large member, so the others are at its two ends.
    """
    found = {}
    for end in filter(None, (_LEADING.match(head[:END_BYTES]), _TRAILING.search(tail[-END_BYTES:]))):
        for name, text in re.findall(_MEMBER, end[0]):
            if name in (b"id", b"method"):
                with suppress(ValueError):
                    found[name.decode()] = msgspec.json.decode(text, type=int | float | str)
    return found
