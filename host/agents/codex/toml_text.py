"""Sets keys in a TOML file as text, and takes that back to the byte.

A key's table may be written with a header, with dots or inline. So each way to splice the key in is tried, and the
first one is kept that parses to the wanted value and changes nothing else. The splice goes into the install record.
"""

import contextlib
import copy
import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hookfold.host.agents.connection import InstallRecord, text_of, unusable
from hookfold.host.base.values import Json

#: The names that lead to a value. Each of them is a bare key.
Key = tuple[str, ...]
#: Where to cut, what to take out there, and what to put in.
_Splice = tuple[int, str, str]


def parsed(text: str) -> Json:
    return tomllib.loads(text.removeprefix("\ufeff"))


def read(path: Path) -> Json:
    """Return what a file says, which is nothing if it is absent."""
    try:
        return parsed(text_of(path) or "")
    except tomllib.TOMLDecodeError as error:
        raise unusable(path, error) from None


def value_at(document: Any, key: Key) -> Any:
    """Return the value of a key, or None if it is not set."""
    for name in key:
        document = document.get(name) if isinstance(document, dict) else None
    return document


def with_key(path: Path, text: str, key: Key, value: str | bool, record: InstallRecord) -> str:
    """Return the text of the file at `path` with this key set, and note in the record how to take that back."""
    document = parsed(text)
    previous = value_at(document, key)
    if previous == value:
        return text
    for at, old, new in _splices(text, key, json.dumps(value, ensure_ascii=False)):
        changed = text[:at] + new + text[at + len(old) :]
        if _says(changed, _having(document, key, value)):
            record.replaced[_label(path, key)] = json.dumps({"old": old, "new": new, "was": previous, "is": value})
            return changed
    raise unusable(path, f"`{'.'.join(key)}` cannot be set in it; write `{key[0]}` as a table")


def note_as_added(path: Path, key: Key, value: str, record: InstallRecord) -> None:
    """Note that a key is hookfold's own, so that `without_key` removes it if it has this value."""
    line = f"{key[-1]} = {json.dumps(value, ensure_ascii=False)}\n"
    record.replaced[_label(path, key)] = json.dumps({"old": "", "new": line, "was": None, "is": value})


def value_before(path: Path, document: Json, key: Key, record: InstallRecord) -> Any:
    """Return what a key would be without hookfold."""
    noted = json.loads(record.replaced.get(_label(path, key)) or "{}")
    present = value_at(document, key)
    return noted["was"] if noted and present == noted["is"] else present


def without_key(path: Path, text: str, key: Key, record: InstallRecord) -> str:
    """Take back `with_key`, unless the key has been given another value since."""
    noted = json.loads(record.replaced.get(_label(path, key)) or "{}")
    document = parsed(text)
    if not noted or value_at(document, key) != noted["is"]:
        return text
    wanted = _having(document, key, noted["was"])
    for found in re.finditer(re.escape(noted["new"]), text):
        restored: str = text[: found.start()] + noted["old"] + text[found.end() :]
        if _says(restored, wanted):
            return restored
    import tomlkit  # The text has been edited since. This keeps its comments, if not every blank.

    edited = tomlkit.parse(text.removeprefix("\ufeff"))
    table = value_at(edited, key[:-1])
    if noted["was"] is None:
        del table[key[-1]]
    else:
        table[key[-1]] = noted["was"]
    return tomlkit.dumps(edited)


def _label(path: Path, key: Key) -> str:
    return f"{path.name}:{'.'.join(key)}"


def _splices(text: str, key: Key, value: str) -> Iterator[_Splice]:
    """Yield the edits that may set a key, the tidiest first."""
    newline = "\r\n" if "\r\n" in text else "\n"
    for found in re.finditer(rf"""{key[-1]}["']?\s*=\s*(\w+|"(?:[^"\\]|\\.)*"|'[^']*')""", text):
        yield found.start(), found[0], text[found.start() : found.start(1)] + value
    for depth in range(len(key) - 1, 0, -1):
        entry = f"{'.'.join(key[depth:])} = {value}"
        for found in re.finditer(rf"""{key[depth - 1]}["']?\s*\][^\r\n]*""", text):
            yield found.end(), "", newline + entry
        for found in re.finditer(rf"""{key[depth - 1]}["']?\s*=\s*\{{""", text):
            yield found.end(), "", f" {entry},"
            yield found.end(), "", entry
    gap = newline if text else ""
    yield len(text), "", f"{gap}[{'.'.join(key[:-1])}]{newline}{key[-1]} = {value}{newline}"
    yield len(text) - len(text.removeprefix("\ufeff")), "", f"{'.'.join(key)} = {value}{newline}"


def _having(document: Json, key: Key, value: object) -> Json:
    """Return a copy of the document with a key set, or for None removed."""
    document = table = copy.deepcopy(document)
    for name in key[:-1]:
        if not isinstance(table.get(name), dict):
            table[name] = {}
        table = table[name]
    if value is None:
        del table[key[-1]]
    else:
        table[key[-1]] = value
    return document


def _says(text: str, wanted: Json) -> bool:
    with contextlib.suppress(tomllib.TOMLDecodeError):
        return _pruned(parsed(text)) == _pruned(wanted)
    return False


def _pruned(table: Json) -> Json:
    """Return a table without the tables in it that hold nothing."""
    inner = {name: _pruned(value) if isinstance(value, dict) else value for name, value in table.items()}
    return {name: value for name, value in inner.items() if value != {}}
