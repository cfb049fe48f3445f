"""`[[rule]]`: what a configuration file refuses, asks about or marks, with no plugin of its own.

This module checks such tables. The shipped plugin `config-rules` applies them.
"""

import json
import math
import re
import shlex
from collections.abc import Sequence

import msgspec

from hookfold.host.base.errors import ConfigError
from hookfold.host.base.values import Json
from hookfold.host.config.manifest import Table, convert
from hookfold.protocol.text import suggest

CONFIG_RULES = "config-rules"
_LISTS = ("command", "unless", "read", "write", "tool")
_HEADER = re.compile(r"""[ \t]*\[\[[ \t]*["']?rule["']?[ \t]*\]\]""")
_SHELL_SYNTAX = ("|", "||", "&&", ";", "&", ">", ">>", "<")
_CURLY_QUOTES = re.compile("[\u2018\u2019\u201c\u201d]")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MAX_ALTERNATIVES = 1000


class _Rule(Table):
    command: str | list[str] = []
    unless: str | list[str] = []
    read: str | list[str] = []
    write: str | list[str] = []
    tool: str | list[str] = []
    after: str | None = None
    deny: str | None = None
    ask: str | None = None
    mark: str | None = None


def checked_rules(tables: object, text: str, file: str) -> list[Json]:
    """Return a file's rules, each with every key and with `where` it stands. Raise ConfigError at the first mistake."""
    if not isinstance(tables, list):
        raise ConfigError(f"{file}: write [[rule]], with two brackets, above each rule")
    lines = [number for number, line in enumerate(text.split("\n"), 1) if _HEADER.match(line)]
    rules = []
    for position, table in enumerate(tables):
        where = f"{file}:{lines[position]}" if len(lines) == len(tables) else f"{file}, rule {position + 1}"
        rule = msgspec.structs.asdict(convert(table, _Rule, f"{where}: [[rule]]"))
        for key in _LISTS:
            rule[key] = [item.strip() for item in ([rule[key]] if isinstance(rule[key], str) else rule[key])]
        if mistake := _mistake(rule):
            raise ConfigError(f"{where}: [[rule]]: {mistake}")
        for key in ("read", "write", "tool"):
            rule[key] = [one for item in rule[key] for one in _without_braces(item)]
        rules.append(rule | {"where": where})
    return rules


def require_marks(rules: Sequence[Json], setting: Sequence[Json]) -> None:
    """Raise ConfigError for a rule that waits for a mark which none of the `setting` rules sets."""
    marks = {rule["mark"] for rule in setting if rule["mark"]}
    for rule in rules:
        if rule["after"] is not None and rule["after"] not in marks:
            advice = suggest(rule["after"], marks)
            raise ConfigError(f"{rule['where']}: [[rule]]: no rule sets the mark {rule['after']!r}{advice}")


def described(rule: Json) -> str:
    """Return a rule on one line, with its keys as its file has them."""
    keys = (key for key in _Rule.__struct_fields__ if rule[key])
    return ", ".join(f"{key} = {json.dumps(rule[key], ensure_ascii=False)}" for key in keys)


def _without_braces(pattern: str) -> list[str]:
    found = _BRACES.search(pattern)
    if found is None:
        return [pattern]
    parts = found[1].split(",")
    return [one for part in parts for one in _without_braces(pattern[: found.start()] + part + pattern[found.end() :])]


def _mistake(rule: Json) -> str | None:
    actions = [key for key in ("deny", "ask", "mark") if rule[key] is not None]
    if len(actions) != 1:
        return f"it needs exactly one of `deny`, `ask` and `mark`, and has {' and '.join(actions) or 'none'}"
    if not rule[actions[0]].strip():
        return f"`{actions[0]}` is empty; give {'a name' if actions == ['mark'] else 'the reason'}"
    if not any(rule[key] for key in ("command", "read", "write", "tool")):
        return "it matches nothing; give `command`, `read`, `write` or `tool`"
    for key in _LISTS:
        for item in rule[key]:
            if problem := _problem(key, item):
                return f"`{key}` has {item!r}, {problem}"
    return None


def _problem(key: str, item: str) -> str | None:
    """Return why a pattern could never match what its author means, or None."""
    if not item:
        return "which is empty"
    if not item.replace("\t", " ").isprintable() or _CURLY_QUOTES.search(item):
        return "which holds a line break, a curly quote or a character that cannot be seen; type it again"
    if 2 ** min(item.count("{"), 20) > _MAX_ALTERNATIVES or _alternatives(item) > _MAX_ALTERNATIVES:
        return f"which has over {_MAX_ALTERNATIVES:,} alternatives"
    if key in ("read", "write") and item.startswith("$"):
        return "but no variable is expanded; for the home folder, write ~/"
    if key in ("read", "write"):
        return "but a rule takes no `!`; list only the paths that it covers" if item.startswith("!") else None
    if key == "tool":
        return "but a tool's name has no space or parenthesis; use `command`" if re.search(r"[\s(]", item) else None
    try:
        words = shlex.split(item)
    except ValueError as error:
        return f"which cannot be split into words ({str(error).lower()})"
    if not words[0] or words[0].startswith("-") or "=" in words[0]:
        return "which does not begin with a program"
    if any(word in _SHELL_SYNTAX for word in words):
        return "but a pattern is one program with its arguments; list each command by itself"
    if any(word.startswith(("\u2013", "\u2014")) for word in words):
        return "where a long dash stands for an option's `-` or `--`"
    return "but a comma does not part commands; give a list" if words[0].endswith(",") else None


def _alternatives(item: str) -> int:
    """Return the most patterns that an item's braces can stand for."""
    return math.prod(part.count(",") + 1 for part in re.split("[{}]", item)[1:-1])
