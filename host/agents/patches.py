"""Shows a call of `apply_patch` to hooks as `Write` and `Edit` calls, one for each file, and writes their changes back.

So a guard on paths needs to know nothing of patches. A move is an `Edit` of the old path and a `Write` of the new.
"""

import os
import posixpath
import re
from pathlib import Path
from typing import NamedTuple

from hookfold.host.agents.dialect import Unable
from hookfold.host.base.values import Json

#: A CLI trims a line before it looks for a header, at least outside a hunk. Here every such line counts as one.
_HEADER = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to):(.+)", re.DOTALL)


class _Section(NamedTuple):
    """The part of a patch that is about one file."""

    action: str
    name: str
    #: The header, and what follows it.
    lines: list[str]

    def text(self, marks: str) -> str:
        """Return the lines that begin with one of these marks: " -" gives the old text, and " +" the new."""
        body = [line for line in self.lines[1:] if not line.startswith(("@@", "***"))]
        return "".join(f"{line[1:]}\n" for line in body if (line[:1] or " ") in marks)


def _sections(patch: str) -> list[_Section]:
    """Split a patch at its headers. The first section is what comes before any of them."""
    sections = [_Section("", "", [])]
    for line in patch.strip().split("\n"):
        if header := _HEADER.fullmatch(line.strip()):
            sections.append(_Section(header[1], header[2].strip(), []))
        sections[-1].lines.append(line)
    return sections


def _call(section: _Section, cwd: str, moved: _Section | None) -> tuple[str, Json]:
    """Return a section's tool and arguments. An update that moves its file has its hunks after "Move to"."""
    path = posixpath.normpath(posixpath.join(cwd, section.name))
    if section.action == "Update File":
        hunks = moved or section
        return "Edit", {"file_path": path, "old_string": hunks.text(" -"), "new_string": hunks.text(" +")}
    arguments: Json = {"file_path": path, "content": section.text(" +")}
    if section.action == "Delete File":
        arguments["delete"] = True
    return "Write", arguments


def calls_in(patch: str, cwd: str) -> list[tuple[str, Json]]:
    """Return the tool and arguments for each file in a patch."""
    sections = _sections(patch)[1:]
    moves = [section if section.action == "Move to" else None for section in sections]
    return [_call(section, cwd, moved) for section, moved in zip(sections, [*moves[1:], None], strict=False)]


def rewritten(patch: str, cwd: str, wanted: list[Json]) -> str:
    """Return a patch whose calls have the `wanted` arguments. Raises Unable if there is no such patch."""
    opening, *sections = _sections(patch)
    lines = list(opening.lines)
    for section, (_, given), arguments in zip(sections, calls_in(patch, cwd), wanted, strict=True):
        lines += section.lines if arguments == given else _written(section, arguments, given)
    result = "\n".join(lines) + "\n"
    # What the CLI will read must be just what was judged.
    if not are_same([arguments for _, arguments in calls_in(result, cwd)], wanted):
        raise Unable("a hook changed a patch in a way that cannot be written as one")
    return result


def are_same(found: list[Json], wanted: list[Json]) -> bool:
    """Return whether two lists of arguments would be written as the same patch."""
    return list(map(_with_whole_lines, found)) == list(map(_with_whole_lines, wanted))


def _written(section: _Section, arguments: Json, given: Json) -> list[str]:
    """Return the lines of a section with new arguments. Only a new file or an edit in one place can be changed."""
    starts = [line for line in section.lines if line.startswith("@@")]
    is_plain = section.lines[0].startswith("***") and section.action in ("Add File", "Update File") and len(starts) < 2
    if (
        not is_plain
        or arguments.keys() != given.keys()
        or not all(isinstance(text, str) for text in arguments.values())
    ):
        raise Unable("a hook changed a patch's move, deletion or edit in several places, which cannot be applied")
    if arguments.get("old_string") != given.get("old_string") and _fits_several_places(arguments):
        raise Unable("a hook left lines out of a patch, and the rest fits several places; give other lines as context")
    lines = [f"*** {section.action}: {arguments['file_path']}", *starts]
    for field, mark in (("content", "+"), ("old_string", "-"), ("new_string", "+")):
        lines += [mark + line for line in _with_whole_lines(arguments).get(field, "").split("\n")[:-1]]
    return [*lines, *(line for line in section.lines if line.startswith("*** End"))]


def _fits_several_places(edit: Json) -> bool:
    """Return whether an edit's old text is in its file more than once. A CLI would change the first, in silence."""
    if not os.path.isfile(edit["file_path"]):
        return False
    try:
        text = Path(edit["file_path"]).read_text(errors="replace")
    except OSError:
        return True
    whole, wanted = (
        "".join(f"\n{line.strip()}" for line in one.splitlines()) + "\n" for one in (text, edit["old_string"])
    )
    return whole.find(wanted) != whole.rfind(wanted)


def _with_whole_lines(arguments: Json) -> Json:
    """Return the arguments with each text ending in a line end, since a patch has only whole lines."""
    texts = {field: arguments[field] for field in ("content", "old_string", "new_string") if arguments.get(field)}
    return arguments | {field: text.removesuffix("\n") + "\n" for field, text in texts.items()}
