"""Finds the files of some traffic, and reads each line as the kind that it is."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from hookfold.host.base.errors import ConfigError, InvalidEvent
from hookfold.host.base.values import Json
from hookfold.host.census.writer import rotated
from hookfold.host.simulation.census_file import is_record, read_record
from hookfold.host.simulation.events_file import as_line, decode, is_blank
from hookfold.host.simulation.traffic import Place, RecordedEvent, SessionReader, Skipped

_FORM = "each line must be an event, a census record or a line of an agent CLI's session file"


def find(given: Sequence[str]) -> list[str]:
    """Return the files that these files and folders name, each once, with a census's rotated files before it."""
    files: dict[str, str] = {}
    for name in given:
        found = list(_within(name)) if os.path.isdir(name) else [name]
        if not found:
            raise ConfigError(f"{name} has no .jsonl file in it")
        for file in found:
            older = [str(path) for path in rotated(Path(file))[:-1] if _is_census(path)]
            for each in (*older, file):
                files.setdefault(os.path.realpath(each), each)
    return list(files.values())


def _within(top: str) -> Iterator[str]:
    """Yield the .jsonl files beneath a folder. One that cannot be listed is an error, and is not passed over."""

    def fail(error: OSError) -> None:
        raise error

    for folder, folders, names in os.walk(top, onerror=fail):
        folders.sort()
        yield from (os.path.join(folder, name) for name in sorted(names) if name.endswith(".jsonl"))


def _is_census(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return any(b'"seq"' in line and b'"kind"' in line for line in itertools.islice(file, 5))


def size(files: Iterable[str]) -> int:
    return sum(os.path.getsize(file) for file in files if os.path.isfile(file))


def read(
    files: Iterable[str], readers: Sequence[type[SessionReader]], advance: Callable[[float], None]
) -> Iterator[RecordedEvent | Skipped]:
    """Yield the events of each file in turn, and what had to be skipped. `advance` gets the bytes as they are read."""
    for name in files:
        lines = _TrafficFile(readers)
        try:
            with open(name, "rb") as file:
                for number, text in enumerate(file, 1):
                    advance(len(text))
                    if not is_blank(text):
                        yield from lines.read(Place(name, number), text)
        except OSError as error:
            yield Skipped(Place(name, 0), "damaged", f"it cannot be read: {error.strerror}")
        if lines.session is not None:
            yield from lines.session.rest()


class _TrafficFile:
    """Reads one file's lines. The first line that one of the CLIs' readers knows makes it that CLI's session file."""

    def __init__(self, readers: Sequence[type[SessionReader]]) -> None:
        self._readers = readers
        self.session: SessionReader | None = None

    def read(self, place: Place, text: bytes) -> Iterator[RecordedEvent | Skipped]:
        """Read a line as a census record, an event or a line of a session, whichever its fields show it to be."""
        try:
            data = decode(text, _FORM)
            if not isinstance(data, dict):
                raise InvalidEvent(f"it is not a JSON object; {_FORM}")
            if is_record(data):
                if (item := read_record(place, data)) is not None:
                    yield item
            elif "type" not in data and ("event" in data or "input" in data):
                line = as_line(data)
                yield RecordedEvent(place, line.event, line.input, line.core, line.session, line.cwd)
            else:
                yield from self._read_session(place, data)
        except (InvalidEvent, msgspec.ValidationError, UnicodeError) as error:
            yield Skipped(place, "damaged", str(error))

    def _read_session(self, place: Place, data: Json) -> Iterator[RecordedEvent | Skipped]:
        self.session = self.session or next((one(place.file) for one in self._readers if one.recognises(data)), None)
        if self.session is not None:
            yield from self.session.read(place, data)
        elif isinstance(data.get("type"), str):
            yield Skipped(place, "unknown", f"a line of the unknown type {data['type'][:50]!r}")
        else:
            raise InvalidEvent(f"it is of no known kind; {_FORM}")
