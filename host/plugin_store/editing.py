"""Edits the user's file, and changes nothing else in it: not a comment, a line's end or a byte order mark.

tomlkit makes each edit, but it can drop comments, and with some layouts it writes a file that means something else. So
each edit is made twice: on the text by tomlkit, and on plain dicts. The new text is taken only if it parses to those
dicts. Lost comments are put back, and at the end so are the file's own line ends.
"""

import codecs
import collections
import contextlib
import difflib
import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from hookfold.host.base.absence import is_absent
from hookfold.host.config.files import File, absolute
from hookfold.host.config.manifest import parse_toml, read_bytes
from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.storage import replace_file

#: Takes a document, and what makes a table for it. It works alike on tomlkit's documents and on plain dicts.
_Edit = Callable[[Any, Callable[[], Any]], None]

_LISTS = ("user", "builtin")
_LINE_END = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_STRING_OR_COMMENT = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|(#[^\n]*)''', re.DOTALL
)


class Draft:
    """The user's file, with edits that are not yet saved.

    A command makes one while it holds the lock, edits it, and calls `save`. Nothing is written before that.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved = read_bytes(path, str(path)) if not is_absent(path) else b""
        parse_toml(self._saved, File, str(path))
        self._text = _LINE_END.sub("\n", self._saved.decode("utf-8-sig"))
        if self._text and not self._text.endswith("\n"):
            self._text += "\n"

    def append(self, entry: str) -> None:
        """Add an entry to the end of the `user` list."""

        def change(document: Any, table: Callable[[], Any]) -> None:
            if "user" in document.get("plugins", {}):
                document["plugins"]["user"].append(entry)
            else:
                entries = tomlkit.item([entry]).multiline(True) if table is tomlkit.table else [entry]
                _set(document, ("plugins", "user"), entries, table)

        self._apply(change)

    def replace(self, plugin: Path, entry: str | None) -> None:
        """Put `entry` wherever the plugin is listed. With no entry, take the plugin off the lists."""
        places = self._places(plugin)

        def change(document: Any, _: Callable[[], Any]) -> None:
            for key, index in reversed(places):
                if entry is None:
                    del document["plugins"][key][index]
                else:
                    document["plugins"][key][index] = entry

        self._apply(change)

    def set(self, name: str, key: str, value: str | bool | dict[str, str | bool]) -> None:
        """Set one key of `[plugin.NAME]`, and make that table if need be."""

        def change(document: Any, table: Callable[[], Any]) -> None:
            written: object = value
            if isinstance(value, dict) and table is not dict:
                written = inline = tomlkit.inline_table()
                inline.update(value)
            _set(document, ("plugin", name, key), written, table)

        self._apply(change)

    def drop_table(self, name: str) -> None:
        def change(document: Any, _: Callable[[], Any]) -> None:
            del document["plugin"][name]

        self._apply(change)

    def save(self) -> None:
        mark = codecs.BOM_UTF8 if self._saved.startswith(codecs.BOM_UTF8) else b""
        data = mark + _with_line_ends_of(self._saved.decode("utf-8-sig"), self._text).encode()
        parse_toml(data, File, f"{self._path}, as it would be")
        replace_file(self._path, data)

    def _places(self, plugin: Path) -> list[tuple[str, int]]:
        """Return the list and the index of each entry that names this plugin."""
        lists = tomllib.loads(self._text).get("plugins", {})
        return [
            (key, index)
            for key in _LISTS
            for index, entry in enumerate(lists.get(key, ()))
            if os.path.normpath(absolute(entry, self._path.parent)) == os.path.normpath(plugin)
        ]

    def _apply(self, change: _Edit) -> None:
        """Make one edit. Which kind of table fits depends on how its neighbours are written, so each is tried."""
        wanted = _meaning(self._text)
        change(wanted, dict)
        for table in (tomlkit.table, tomlkit.inline_table):
            with contextlib.suppress(TOMLKitError, ValueError, LookupError):
                document = tomlkit.parse(self._text)
                change(document, table)
                text = _with_comments_of(self._text, document.as_string())
                if {"plugin": {}} | _meaning(text) == {"plugin": {}} | wanted:  # an empty [plugin] is as good as none
                    self._text = text
                    return
        raise Rejected(
            f"{self._path} cannot be edited safely as it is laid out; write its tables as [plugins] and [plugin.NAME]"
        )


def _meaning(text: str) -> dict[str, Any]:
    """Return what the text says, in a form that can be compared."""
    return tomllib.loads(text, parse_float=str)  # nan would not equal itself


def _set(within: Any, keys: tuple[str, ...], value: object, table: Callable[[], Any]) -> None:
    """Set the value at a path of keys, and make the missing tables on the way with `table`."""
    while len(keys) > 1 and keys[0] in within:
        within, keys = within[keys[0]], keys[1:]
    for key in reversed(keys[1:]):
        outer = table()
        outer[key] = value
        value = outer
    within[keys[0]] = value


def _comments(text: str) -> dict[int, str]:
    """Return the text's comments, by the number of their line."""
    return {text.count("\n", 0, found.start()): found[1] for found in _STRING_OR_COMMENT.finditer(text) if found[1]}


def _with_comments_of(old: str, new: str) -> str:
    """Return the new text with the comments that it has lost put back.

    tomlkit drops the comments of what is deleted, and with a table also those that lead up to the next one.
    """
    comments = _comments(old)
    lost = collections.Counter(comments.values()) - collections.Counter(_comments(new).values())
    before, after = _LINE.findall(old), _LINE.findall(new)
    lines = []
    for kind, start, stop, new_start, new_stop in difflib.SequenceMatcher(None, before, after, False).get_opcodes():
        if kind != "equal":
            for number in range(start, stop):
                comment = comments.get(number, "")
                if lost[comment] > 0:
                    lost[comment] -= 1
                    indent = before[number].removesuffix(before[number].lstrip())
                    lines.append(f"{indent}{comment}\n")
        lines += after[new_start:new_stop]
    return "".join(lines)


def _with_line_ends_of(old: str, new: str) -> str:
    """Return the new text with the old line ends: a kept line has its own, and a new one the commonest."""
    usual = collections.Counter(_LINE_END.findall(old) or ["\n"]).most_common(1)[0][0]
    saved, after = _LINE.findall(old), _LINE.findall(new)
    lines = []
    before = [_LINE_END.sub("\n", line) for line in saved]
    for kind, start, stop, new_start, new_stop in difflib.SequenceMatcher(None, before, after, False).get_opcodes():
        fresh = [line.replace("\n", usual) for line in after[new_start:new_stop]]
        lines += saved[start:stop] if kind == "equal" else fresh
    return "".join(lines)
