"""Edits JSON as text, so that all else in a settings file stays as its owner wrote it, comments too.

It is written by hand because `uninstall` must give the file back byte for byte, and a parser that loads and dumps loses
comments and layout. `json` still checks the text and reads its values; the tokens here only find positions.
"""

import functools
import json
import operator
import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|//[^\r\n]*+|/\*.*?\*/|[][{}:,]|[^][{}:,"/\s\ufeff]++', re.DOTALL)
#: The keys and indexes that lead from the top of a document to one value.
JsonPath = Sequence[str | int]


class _Node(Struct):
    """The position of one value in the text."""

    #: Where it begins, with its key if it has one; where its value begins; and where that ends.
    start: int
    opening: int
    end: int
    children: "dict[str | int, _Node]" = {}
    #: Where the comma after it is.
    comma: int | None = None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make a dict of an object's pairs. A repeated key is refused, since the CLI might read the other one."""
    found = dict(pairs)
    if len(found) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {next(key for key in found if keys.count(key) > 1)!r} is there twice")
    return found


class JsonText:
    """A JSON document, as `text` and as `value`. A connection makes one each time that it reads its file.

    Each edit splices the text and parses it again. New values follow the file's indentation and line ends. Raises
    ValueError if the text is not JSON.
    """

    def __init__(self, text: str, *, allows_comments: bool) -> None:
        self._allows_comments = allows_comments
        self._newline = "\r\n" if "\r\n" in text else "\n"
        indent = re.search(r'\n([ \t]+)"', text)
        self._indent = indent[1] if indent else "  "
        self._parse(text)

    def _parse(self, text: str) -> None:
        def blanked(token: re.Match[str]) -> str:
            return re.sub(r"[^\n]", " ", token[0]) if token[0][0] == "/" and self._allows_comments else token[0]

        self.value = json.loads(_TOKEN.sub(blanked, text).removeprefix("\ufeff"), object_pairs_hook=_without_repeats)
        self.text = text
        self._tokens = (token for token in _TOKEN.finditer(text) if token[0][0] != "/")
        self._root = self._read(next(self._tokens))

    def _read(self, first: re.Match[str]) -> _Node:
        """Read the value that begins with this token, and all that is within it."""
        node = _Node(first.start(), first.start(), first.end())
        if first[0] not in ("{", "["):
            return node
        for token in self._tokens:
            if token[0] in ("}", "]"):
                node.end = token.end()
                break
            if token[0] == ",":
                next(reversed(node.children.values())).comma = token.start()
            elif first[0] == "[":
                node.children[len(node.children)] = self._read(token)
            else:
                next(self._tokens)  # the colon
                child = node.children[json.loads(token[0])] = self._read(next(self._tokens))
                child.start = token.start()
        return node

    def _at(self, path: JsonPath) -> _Node:
        node = self._root
        for step in path:
            node = node.children[step]
        return node

    def _margin(self, position: int) -> str:
        """Return a line end, followed by the indentation of the line that holds this position."""
        line = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return self._newline + line[: len(line) - len(line.lstrip(" \t"))]

    def _formatted(self, value: object, margin: str) -> str:
        return json.dumps(value, indent=self._indent).replace("\n", margin)

    def add(self, path: JsonPath, key: str | None, value: object) -> None:
        """Add a value at the end of the map at `path`, or with no key at the end of the list there."""
        node = self._at(path)
        label = "" if key is None else f"{json.dumps(key)}: "
        if node.children:
            last = next(reversed(node.children.values()))
            at = last.end
            margin = self._margin(last.start)
            before, after = ",", ""
        else:
            at = node.opening + 1
            before, after = "", self._margin(node.opening)
            margin = after + self._indent
        self._parse(self.text[:at] + before + margin + label + self._formatted(value, margin) + after + self.text[at:])

    def replace(self, path: JsonPath, value: object) -> None:
        self._splice(path, self._formatted(value, self._margin(self._at(path).start)))

    def _splice(self, path: JsonPath, text: str) -> None:
        node = self._at(path)
        self._parse(self.text[: node.opening] + text + self.text[node.end :])

    def _find(self, keys: Sequence[str]) -> _Node | None:
        try:
            return self._at(keys)
        except KeyError:
            return None

    def put(self, keys: Sequence[str], value: object, replaced: dict[str, str | None]) -> None:
        """Set a value within maps, and make those that are missing. Note in `replaced` what `take_back` will need.

        Raises ValueError if something on the way is not a map.
        """
        for depth in range(1, len(keys) + 1):
            path, is_last = keys[:depth], depth == len(keys)
            if self.text[self._at(path[:-1]).opening] != "{":
                raise ValueError(f"`{'.'.join(path[:-1])}` is not an object")
            if (node := self._find(path)) is None:
                replaced.setdefault(json.dumps(path), None)
                self.add(path[:-1], path[-1], value if is_last else {})
            elif is_last and functools.reduce(operator.getitem, path, self.value) != value:
                replaced.setdefault(json.dumps(path), self.text[node.opening : node.end])
                self.replace(path, value)

    def take_back(self, keys: Sequence[str], replaced: dict[str, str | None]) -> None:
        """Undo `put`: give the value its old text, or remove it and any map that was made for it and is now empty."""
        for depth in range(len(keys), 0, -1):
            path = keys[:depth]
            if (node := self._find(path)) is None or json.dumps(path) not in replaced:
                continue
            if (old := replaced[json.dumps(path)]) is not None:
                self._splice(path, old)
            elif depth == len(keys) or not node.children:
                self.remove(path)

    def remove(self, path: JsonPath) -> None:
        """Remove a value with its key and comma. After `add`, this gives back the text exactly."""
        parent, node = self._at(path[:-1]), self._at(path)
        head, tail = self.text[: node.start], self.text[node.end :]
        # The end of a line that has a comment must stay, unless the next line's end takes its place.
        is_after_comment = [token[0] for token in _TOKEN.finditer(head)][-1].startswith("//")
        if not is_after_comment or tail.lstrip(",").startswith(("\r", "\n")):
            head = head.rstrip()
        commas = [child.comma for child in parent.children.values() if child.comma is not None]
        if node.comma is not None:
            tail = self.text[node.end : node.comma] + self.text[node.comma + 1 :]
        elif commas:
            head = head[: commas[-1]] + head[commas[-1] + 1 :]
        elif head.endswith(("{", "[")):
            tail = tail.removeprefix(self._margin(parent.opening))
        self._parse(head + tail)
