"""The hash chain. A record's last field, `chain`, is a hash of the one before it and of the run's lines since.

The settles of one segment are written together, and only the last has one: a hash for each would cost a dispatch a
tenth of its time.
"""

import json
import re
from hashlib import sha256

_FIELD, _END = b',"chain":"', b'"}'
_DIGITS = 32
_TAIL = len(_FIELD) + _DIGITS + len(_END)
#: What JSON lets through, but terminals or line readers act on: C1 controls, line separators, direction overrides.
_ACTIVE = re.compile(rb"\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")


class PartialHash:
    """A hash that a reader is still adding lines to. `previous` is the hash before it, or empty at a run's start."""

    def __init__(self, previous: bytes) -> None:
        self._hash = sha256(previous)

    def after(self, text: bytes) -> "PartialHash":
        """Return the hash with this text added. This one stays as it is."""
        longer = PartialHash(b"")
        longer._hash = self._hash.copy()
        longer._hash.update(text)
        return longer

    def digits(self) -> bytes:
        return self._hash.hexdigest()[:_DIGITS].encode()


def split(line: bytes) -> tuple[bytes, bytes | None]:
    """Return the part of a line that is hashed, and the line's hash if it has one."""
    line = line.strip().removeprefix(b"\xef\xbb\xbf")
    if line[-_TAIL:].startswith(_FIELD) and line.endswith(_END):
        return line[:-_TAIL], line[-_DIGITS - len(_END) : -len(_END)]
    return line, None


class HashChain:
    """The writer's side of the chain, which remembers the last hash of one run."""

    def __init__(self) -> None:
        self._last = b""

    def seal(self, lines: bytes) -> bytes:
        """Return these JSON lines with a `chain` field added to the last, and with risky characters escaped."""
        if not lines.isascii():
            lines = _ACTIVE.sub(lambda found: json.dumps(found[0].decode())[1:-1].encode(), lines)
        body = lines[:-2]  # without the last record's closing brace and newline
        self._last = sha256(self._last + body).hexdigest()[:_DIGITS].encode()
        return b'%b,"chain":"%b"}\n' % (body, self._last)
