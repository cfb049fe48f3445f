"""Edits JSON as text, so that all else in a settings file stays as its owner wrote it, comments too."""

import json
import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|//[^\r\n]*+|/\*.*?\*/|[][{}:,]|[^][{}:,"/\s\ufeff]++', re.DOTALL)
JsonPath = Sequence[str | int]


class _Node(Struct):
    #: Where it begins, with its key if it has one; where its value begins; and where that ends.
    start: int
    opening: int
    end: int
    children: "dict[str | int, _Node]" = {}
    #: Where the comma after it is.
    comma: int | None = None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {next(key for key in found if keys.count(key) > 1)!r} is there twice")
    return found


class JsonText:
    """Raises ValueError if the text is not JSON."""

    def __init__(self, text: str, *, allows_comments: bool) -> None:
        self._allows_comments = allows_comments
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._step = indent[1] if (indent := re.search(r'\n([ \t]+)"', text)) else "  "
        self._set(text)

    def _set(self, text: str) -> None:
        def blanked(token: re.Match[str]) -> str:
            return re.sub(r"[^\n]", " ", token[0]) if token[0][0] == "/" and self._allows_comments else token[0]

        self.value = json.loads(_TOKEN.sub(blanked, text).removeprefix("\ufeff"), object_pairs_hook=_without_repeats)
        self.text, self._tokens = text, (token for token in _TOKEN.finditer(text) if token[0][0] != "/")
        self._root = self._read(next(self._tokens))

    def _read(self, first: re.Match[str]) -> _Node:
        node = _Node(first.start(), first.start(), first.end())
        while first[0] in ("{", "[") and (token := next(self._tokens)):
            if token[0] in ("}", "]"):
                node.end = token.end()
                break
            if token[0] == ",":
                next(reversed(node.children.values())).comma = token.start()
            elif first[0] == "[":
                node.children[len(node.children)] = self._read(token)
            else:
                next(self._tokens)
                child = node.children[json.loads(token[0])] = self._read(next(self._tokens))
                child.start = token.start()
        return node

    def _at(self, route: JsonPath) -> _Node:
        node = self._root
        for step in route:
            node = node.children[step]
        return node

    def _margin(self, position: int) -> str:
        line = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return self._newline + line[: len(line) - len(line.lstrip(" \t"))]

    def _written(self, value: object, margin: str) -> str:
        return json.dumps(value, indent=self._step).replace("\n", margin)

    def add(self, route: JsonPath, key: str | None, value: object) -> None:
        """At the end of a map, or with no key of a list."""
        node, label = self._at(route), "" if key is None else f"{json.dumps(key)}: "
        if node.children:
            last = next(reversed(node.children.values()))
            at, margin, before, after = last.end, self._margin(last.start), ",", ""
        else:
            at, before, after = node.opening + 1, "", self._margin(node.opening)
            margin = after + self._step
        self._set(self.text[:at] + before + margin + label + self._written(value, margin) + after + self.text[at:])

    def replace(self, route: JsonPath, value: object) -> None:
        node = self._at(route)
        self._set(self.text[: node.opening] + self._written(value, self._margin(node.start)) + self.text[node.end :])

    def remove(self, route: JsonPath) -> None:
        """Undoes `add` to the letter."""
        parent, node = self._at(route[:-1]), self._at(route)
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
        self._set(head + tail)
