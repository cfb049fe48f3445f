"""Reads the lines of an events file, for `hookfold run` and `hookfold rehearse`."""

import codecs
import json
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from hookfold.host.base.errors import ConfigError, InvalidEvent
from hookfold.host.config.manifest import convert

_FORM = 'each line must be one {"event": ..., "input": {...}}'


class Line(msgspec.Struct, forbid_unknown_fields=True):
    """One line of an events file. `core` is what core answers: a result, or a stream's chunks."""

    event: str
    input: dict[str, Any] = {}
    core: Any = None
    session: str | None = None
    cwd: str | None = None


def is_blank(text: bytes) -> bool:
    return not text.removeprefix(codecs.BOM_UTF8).strip()


def numbered_lines(file: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield each line that is not blank, with its number in the file."""
    return ((number, text) for number, text in enumerate(file, 1) if not is_blank(text))


def decode(text: bytes, form: str = _FORM) -> Any:
    """Parse a line as JSON. Raises InvalidEvent with the cause, and with `form`, which says what a line must be."""
    try:
        return json.loads(text.decode("utf-8-sig"))
    except UnicodeError:
        raise InvalidEvent("it is not UTF-8 text; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        if b"\0" in text:
            raise InvalidEvent("it is not UTF-8 text; save the file as UTF-8") from None
        raise InvalidEvent(f"it is not JSON ({error.msg}, at column {error.colno}); {form}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidEvent(f"{error}; {form}") from None


def as_line(data: object) -> Line:
    try:
        return convert(data, Line, "it is not an event")
    except (ValueError, RecursionError, ConfigError) as error:
        raise InvalidEvent(f"{error}; {_FORM}") from None
