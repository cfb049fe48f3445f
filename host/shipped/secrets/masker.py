"""Finds secrets in text and in plain data, and replaces each with a mask that names its rule.

All the rules are combined into one regex, so a text is searched once however many there are. Each alternative has
exactly one group, and the number of the group that matched tells which rule it was. A rule with a label, such as
`password=...`, has its group around the secret, and only that is masked. Any other rule gets an empty group, and its
whole match is masked.

Two more passes follow: one for the end of a private key whose header is missing, and one for the user's own patterns. A
value that holds no secret is returned as the same object, so the worker need not check or encode it again.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from .partial import partial
from .rules import BREAKS, KEY_FOOTER, KEY_LINES_REVERSED, Rule

FOOTER, LINES_REVERSED = re.compile(KEY_FOOTER), re.compile(KEY_LINES_REVERSED)
JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
#: Placed after a match's first character, this requires that character to begin a word.
AT_WORD_START = f"(?>(?<![A-Za-z0-9].)|{'|'.join(f'(?<={before}.)' for before in BREAKS)})"


def mask(name: str) -> str:
    return f"[masked: {name}]"


def has_label(rule: Rule) -> bool:
    """Return whether the rule's regex has a group, so that its start is a label and not part of the secret."""
    return re.search(r"\((?!\?)", rule.rest) is not None


def combine(rules: list[Rule], for_stream: bool) -> tuple[re.Pattern[str], list[Rule]]:
    """Return one regex for all the rules, and the rule of each of its groups, in order.

    For speed, the rules are grouped by their first character, and the second is tested before any rule is tried. With
    `for_stream`, the regex also matches a text that ends partway through a possible secret.
    """
    branches = []
    owners = []
    starts = [start for rule in rules for start in rule.starts.split()]
    for first in dict.fromkeys(start[0] for start in starts):
        choices = []
        for rule in rules:
            if tails := "|".join(re.escape(start[1:]) for start in rule.starts.split() if start[0] == first):
                regex = f"(?:{tails}){rule.rest}{'' if has_label(rule) else '()'}"
                may_be_in_word = not first.isalpha() or (has_label(rule) and first.isupper())  # as in dbPassword
                choices.append(("" if may_be_in_word else AT_WORD_START) + (partial(regex) if for_stream else regex))
                owners.append(rule)
        seconds = re.escape("".join({start[1] for start in starts if start[0] == first}))
        branches.append(f"{re.escape(first)}(?![^{seconds}])(?:{'|'.join(choices)})")
    return re.compile("|".join(branches) or "(?!)", re.ASCII), owners


class Masker:
    """The compiled rules and the user's patterns. `register` makes one, which every hook shares; it keeps no state."""

    def __init__(self, rules: list[Rule], patterns: list[tuple[str, re.Pattern[str]]]) -> None:
        self.patterns = patterns
        self.regex, owners = combine(rules, for_stream=False)
        self.stream_regex = combine(rules, for_stream=True)[0]
        self.groups = {group: (mask(rule.name), has_label(rule)) for group, rule in enumerate(owners, 1)}
        self.masks_keys = any(rule.name == "private-key" for rule in rules)
        labels = [re.escape(start) for rule in rules if has_label(rule) for start in rule.starts.split()]
        self.label = re.compile(rf"(?:{'|'.join(labels)})\Z" if labels else "(?!)")

    def replacement(self, found: re.Match[str]) -> str:
        """Return the text to put in place of a match: its mask, with any label kept."""
        group = found.lastindex or 0
        masked, is_labelled = self.groups[group]
        if not is_labelled:
            return masked
        if (known := self.regex.fullmatch(found[group])) and not self.groups[known.lastindex or 0][1]:
            masked = self.groups[known.lastindex or 0][0]  # GH_TOKEN=ghp_... is named for its format
        text = found.string
        (start, end) = found.span(group)
        return text[found.start() : start] + masked + text[end : found.end()]

    def text(self, text: str, label: str = "") -> str:
        """Return the text with its secrets masked.

        `label` comes from the name of the field that holds the text. It is put in front during the search, so that the
        rules see `password: "...` as they would in a file.
        """
        prefix = f'{label}: "' if label else ""
        clean = self.regex.sub(self.replacement, prefix + text)[len(prefix) :]
        if self.masks_keys and "PRIVATE KEY" in clean:
            clean = without_key_ends(clean)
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
            label = key and self.label.search(key, len(key) - 20)
            return self.text(value, label[0] if label else "")
        if isinstance(value, dict):
            fields: dict[str, Any] = {}
            is_same = True
            for name, item in value.items():
                clean_name = self.text(name)
                clean = self.data(item, name)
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


def without_key_ends(text: str) -> str:
    """Mask the last lines of a private key that has no header, as after `tail` or a read from an offset."""
    pieces = []
    done = 0
    for footer in FOOTER.finditer(text):
        before = text[done : footer.start()]
        lines = LINES_REVERSED.match(before[::-1])
        pieces += [before[: -lines.end()], mask("private-key")] if lines else [before, footer[0]]
        done = footer.end()
    return "".join([*pieces, text[done:]])
