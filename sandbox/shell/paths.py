"""Patterns for paths, as rules and `protect-paths` have them, and the paths that a file tool's call names."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from hookfold.protocol.frozen import FrozenMap
from hookfold.sandbox.shell.marks import WILDCARD, normal
from hookfold.sandbox.shell.programs.files import may_reach

_CHANGING_TOOL = re.compile(r"(?i)write|edit|patch|replace|move|rename|delete|create")
_TAKES_FOLDERS = re.compile(r"(?i)move|rename|delete")
_SEARCHING_TOOL = re.compile(r"(?i)grep|search_file")
_LISTING_TOOL = re.compile(r"(?i)glob|list|\Als\Z")
_PATH_FIELD = re.compile(r"(?i)(\w*(path|file|filename)s?|source|destination|target)")
_FILE_IN_PATCH = re.compile(r"^[ \t]*\*\*\* (?:\w+ File|Move to): (.*\S)", re.MULTILINE)


def _joined(path: str, folder: str, home: str) -> str:
    return home + path[1:] if path == "~" or path.startswith("~/") else posixpath.join(folder, path)


def globs_for(pattern: str, root: str, home: str) -> list[str]:
    """Return the absolute globs that a pattern stands for.

    A pattern that is only a name also applies at any depth of the project. One that begins with `./**/` is also given
    without that, so that its links can be found without a search of the project.
    """
    forms = [pattern.removeprefix("./**/"), pattern]
    if "/" not in pattern.rstrip("/") and not pattern.startswith("~"):
        forms.append(f"**/{pattern}")
    return list(dict.fromkeys(normal(_joined(form, root, home)) for form in forms))


def _literal_start(path: str) -> str:
    return WILDCARD.split(path, 1)[0].lower()


def matcher(globs: list[str]) -> Callable[[str, bool], list[str]]:
    """Return the function that `path_matcher` describes. Each glob is filed under the last name that it spells out."""
    entries = [(glob, glob.rstrip("/").split("/"), _literal_start(glob)) for glob in dict.fromkeys(globs)]
    filed: dict[str, list[int]] = {}
    for index, (_, names, _) in enumerate(entries):
        name = next((name for name in reversed(names) if not WILDCARD.search(name)), "")
        filed.setdefault(name.lower(), []).append(index)

    def match(path: str, is_deep: bool) -> list[str]:
        path = normal(path)
        if is_deep or WILDCARD.search(path):
            start = _literal_start(path)
            near = [entry for entry in entries if entry[2].startswith(start) or start.startswith(entry[2])]
        else:
            indexes = {index for name in path.lower().split("/") for index in filed.get(name, ())}
            near = [entries[index] for index in sorted(indexes)]
        return [glob for glob, names, _ in near if may_reach(path.rstrip("/").split("/"), names, is_deep)]

    return match


def files_of_call(tool: str, arguments: Mapping[str, Any], cwd: str, home: str) -> Iterator[FrozenMap]:
    """Yield a `File` for each path that a tool's arguments name. The tool's name says what is done with them."""
    use = "write" if _CHANGING_TOOL.search(tool) else "read"
    if use == "read" and _LISTING_TOOL.search(tool):
        return
    searches = use == "read" and _SEARCHING_TOOL.search(tool) is not None
    named = list(_named(tool, arguments)) or [("path", cwd)] * searches
    for field, name in named:
        path = _joined(name, cwd, home)
        is_deep = searches or (_TAKES_FOLDERS.search(tool) is not None and field not in ("destination", "target"))
        narrowed = arguments.get("glob") or arguments.get("include_pattern") if searches else None
        if isinstance(narrowed, str) and not narrowed.startswith("!"):
            yield FrozenMap(path=f"{path}/**/{narrowed.removeprefix('**/')}", use=use, deep=False, known=True)
        yield FrozenMap(path=path, use=use, deep=is_deep, known=True)


def _named(tool: str, arguments: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for field, value in arguments.items():
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str) and _PATH_FIELD.fullmatch(field):
                yield field, text
            elif isinstance(text, str) and "patch" in tool:
                yield from ((field, name) for name in _FILE_IN_PATCH.findall(text))
