"""Replaces the secrets in text and in plain data, each with a mask that names its rule.

After the rules, two more passes follow: one for the secrets that only their ending gives away, and one for the
user's own patterns. A value that holds no secret is returned as the same object, so the worker need not check or encode
it again.
"""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from .endings import ENDINGS, secrets_before
from .finder import Finder, Secret
from .rules import LABELS, Rule

JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
HAS_LABEL = re.compile(LABELS.replace(" ", "|"))


def mask(name: str) -> str:
    return f"[masked: {name}]"


def with_masks(text: str, secrets: Iterable[Secret], start: int, end: int) -> str:
    """Return that part of the text, with a mask in place of each secret."""
    pieces = []
    for secret in secrets:
        if secret.end > start:
            pieces += [text[start : secret.start], mask(secret.name)]
            start = secret.end
    return "".join([*pieces, text[start:end]])


class Masker:
    """The rules and the user's patterns. `register` makes one, which every hook shares; it keeps no state."""

    def __init__(
        self, rules: list[Rule], patterns: list[tuple[str, re.Pattern[str]]], off: Collection[str] = ()
    ) -> None:
        self.patterns = patterns
        self.finder = Finder([rule for rule in rules if rule.name not in off])
        self.endings = [ending for ending in ENDINGS if ending.name not in off]

    def by_rules(self, text: str, label: str = "") -> str:
        """Apply the rules alone. `label` is put in front during the search, so that they see `password: "...`."""
        prefix = f'{label}: "' if label else ""
        whole = prefix + text
        if not self.finder.any_start.search(whole):
            return text
        return with_masks(whole, self.finder.secrets(whole), len(prefix), len(whole))

    def text(self, text: str, label: str = "") -> str:
        """Return the text with its secrets masked. `label` is the name of the field that holds it."""
        clean = self.by_rules(text, label)
        for ending in self.endings:
            if ending.hint in clean:
                clean = with_masks(clean, secrets_before(ending, clean), 0, len(clean))
        if self.patterns:
            clean = self.lines(clean)
        return text if clean == text else clean

    def lines(self, text: str) -> str:
        """Apply the user's patterns, one line at a time, so that a stream can be masked as the whole text would be."""
        lines = text.split("\n")
        for name, pattern in self.patterns:

            def replacement(found: re.Match[str], name: str = name) -> str:
                return mask(name) if found[0] else ""

            substitute = pattern.sub
            lines = [substitute(replacement, line) for line in lines]
        return "\n".join(lines)

    def json_lines(self, text: str) -> str:
        """Apply the user's patterns to each string in JSON text, decoded, so that the JSON stays valid."""

        def replacement(found: re.Match[str]) -> str:
            try:
                string = json.loads(found[0])
            except json.JSONDecodeError:  # the model was cut off
                return self.lines(found[0])
            clean = self.lines(string)
            return found[0] if clean == string else json.dumps(clean)

        return JSON_STRING.sub(replacement, text)

    def fields(self, event: Mapping[str, Any]) -> Mapping[str, Any]:
        """Mask an event, result or chunk. It keeps its field names, `kind` and `type`, whatever the patterns match."""
        clean = {name: item if name in ("kind", "type") else self.data(item) for name, item in event.items()}
        return event if clean == event else clean

    def data(self, value: Any, key: str = "") -> Any:
        """Mask plain data at every depth, keys included. `key` is the name of the field that holds the value."""
        if isinstance(value, str):
            return self.text(value, key[-64:] if key and HAS_LABEL.search(key, len(key) - 64) else "")
        if isinstance(value, dict):
            fields: dict[str, Any] = {}
            is_same = True
            for name, item in value.items():
                clean_name = self.text(name)
                label = value.get("name") or value.get("Name") if name in ("value", "Value") else name
                clean = self.data(item, label if isinstance(label, str) else name)
                # Two keys may get the same mask, and neither item must be lost.
                fields[f"{clean_name} {len(fields)}" if clean_name in fields else clean_name] = clean
                is_same = is_same and clean_name is name and clean is item
            return value if is_same else fields
        if isinstance(value, list):
            items = [self.data(item, key) for item in value]
            return value if items == value else items
        if isinstance(value, bytes):
            text = value.decode(errors="surrogateescape")
            clean = self.data(text, key)
            return value if clean is text else clean.encode(errors="surrogateescape")
        return value
