"""Masks secrets in what the host itself stores or prints, by the built-in rules of `secrets`.

No user's pattern runs here. Text is always masked before it is cut, so that no half of a secret is left.
"""

import functools
from typing import TYPE_CHECKING, Any

import msgspec

from hookfold.host.census.records import MAX_REFUSAL, MAX_SUMMARY
from hookfold.protocol.text import MAX_MESSAGE, printable

if TYPE_CHECKING:
    from hookfold.host.shipped.secrets.masker import Masker

#: The fields of a record that may quote a call, a plugin or a program, each with the length at which it is cut.
QUOTING = {
    "msg": 8_000,
    "summary": MAX_SUMMARY,
    "asked_for": MAX_SUMMARY,
    "refusal": MAX_REFUSAL,
    "reason": MAX_MESSAGE,
    "hook": MAX_MESSAGE,
    "stderr": MAX_MESSAGE,
}
#: How far past the cut the rules must see, to know a secret that begins before it.
_MARGIN = 2_000

_FIELDS = (*QUOTING, "traceback", "not_run")
_decode_quoting = msgspec.json.Decoder(
    msgspec.defstruct("_QuotingFields", [(name, Any, None) for name in ("kind", *_FIELDS)])
).decode_lines
_decode_whole = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode_lines


@functools.cache
def _masker() -> "Masker":
    from hookfold.host.shipped.secrets.masker import Masker  # It takes a while to build, and many hosts never need it.
    from hookfold.host.shipped.secrets.rules import RULES

    return Masker(RULES, [])


def masked(text: str, limit: int = 100_000) -> str:
    """Return the start of a text, with its secrets masked."""
    clean = _masker().text(text[: limit + _MARGIN])
    return clean if len(clean) <= limit and len(text) <= limit + _MARGIN else clean[: limit - 1] + "\u2026"


def masked_data(value: Any) -> Any:
    """Return plain data with the secrets masked at every depth."""
    return _masker().data(value)


def excerpt(field: str, text: str) -> str:
    """Return as much of a field's text as `masked_records` needs, as valid Unicode."""
    return text[: QUOTING[field] + _MARGIN + 1].encode(errors="backslashreplace").decode()


def masked_records(lines: bytes) -> bytes:
    """Return these JSON lines with each field that may quote something masked, and cut to its length."""
    changes = []
    quoting: list[Any] = _decode_quoting(lines)
    for position, record in enumerate(quoting):
        if record.kind in ("dispatch", "settle"):
            record.msg = None  # It holds only names and times.
        for field in _FIELDS:
            if (value := getattr(record, field)) and (clean := _masked_field(field, value)) != value:
                changes.append((position, field, clean))
    if not changes:
        return lines
    records: list[dict[str, Any]] = _decode_whole(lines)
    for position, field, clean in changes:
        records[position][field] = clean
    return msgspec.json.Encoder().encode_lines(records)


def _masked_field(field: str, value: Any) -> Any:
    if field == "traceback":
        return [printable(masked(frame, 400)) for frame in value]
    if field == "not_run":
        return [link | {"reason": _masked_reason(link["reason"])} for link in value]
    text = masked(value, QUOTING[field])
    return printable(text) if field in ("msg", "reason", "refusal") else text


#: The same few reasons are in nearly every record.
_masked_reason = functools.lru_cache(maxsize=64)(masked)


class MaskedMessage:
    """A message for `logging`, which is masked only if a handler formats it."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return printable(masked(self._text, QUOTING["msg"]))
