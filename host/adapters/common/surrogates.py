"""JavaScript leaves half a surrogate pair when it cuts a string, and strict JSON parsers refuse the whole message."""

import re

#: A backslash, a surrogate pair, or half of one.
_ESCAPES = re.compile(rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w))")


def mended(json: bytes) -> bytes:
    """With U+FFFD for each half that is alone."""
    return _ESCAPES.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], json)
