"""Reads the files of instructions and skills that a CLI sends to the model past every hook."""

import contextlib
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

from hookfold.host.agents.json_text import JsonText
from hookfold.host.base.values import Json
from hookfold.protocol.text import printable

_MAX_BYTES = 1 << 20
_MAX_FOLDERS = 2_000


class Skill(NamedTuple):
    """A skill's file. The model is always sent what its `front` matter says, and its whole `text` on request."""

    file: Path
    name: str
    front: str
    text: str

    @property
    def folder(self) -> str:
        return self.file.parent.name

    def sent_with(self, prompt: str, mark: str) -> str:
        """Return what of it goes beside a prompt, which calls it by `mark` and its name, or `plugin:name`."""
        is_called = re.search(rf"{re.escape(mark)}([\w.-]{{1,100}}:)?{re.escape(self.name)}", prompt)
        return self.text if is_called else self.front


def project_folders(cwd: Path, markers: Collection[str] = (".git",)) -> list[Path]:
    """Return the folders from the project's root down to `cwd`. The root is the nearest that holds a marker."""
    upwards = [cwd, *cwd.parents]
    roots = (at for at, folder in enumerate(upwards) if any(os.path.exists(folder / name) for name in markers))
    return upwards[next(roots, 0) :: -1]


def start_of(file: Path) -> str:
    """Return the text at the start of a regular file. One that cannot be read is empty."""
    with contextlib.suppress(OSError, ValueError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.read(_MAX_BYTES).decode(errors="replace")
    return ""


def files_beneath(top: Path, ending: str) -> Iterator[Path]:
    """Yield each file with such a name, at `top` or at any depth, the nearest first.

    This follows links, and stops in time.
    """
    if top.name.endswith(ending):
        yield top
    folders = [top]
    for folder in itertools.islice(folders, _MAX_FOLDERS):
        with contextlib.suppress(OSError, ValueError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.endswith(ending):
                    yield Path(entry)
                elif entry.is_dir() and not entry.name.startswith("."):
                    folders.append(Path(entry))


def skills_in(top: Path) -> Iterator[Skill]:
    for file in files_beneath(top, "SKILL.md"):
        text = start_of(file)
        front = text.partition("\n---")[0]
        name = re.search(r"(?m)^name:\W*([\w-]+)", front)
        yield Skill(file, name[1] if name else file.parent.name, front, text)


def object_in(file: Path) -> Json:
    """Return the JSON object in a CLI's file. One that is broken is the CLI's to report."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := JsonText(start_of(file), allows_comments=True).value, dict):
            return value
    return {}


class CliPlugin(NamedTuple):
    """One of a CLI's own plugins. Its `manifests` may move its parts from their usual folders."""

    folder: Path
    manifests: list[Json]

    @classmethod
    def read(cls, folder: Path, manifest_folders: Iterable[str], *others: Json) -> Self:
        """Return the plugin in a folder. `others` are manifests from outside it, such as a marketplace's entry."""
        return cls(folder, [*others, *(object_in(folder / place / "plugin.json") for place in manifest_folders)])

    def places_of(self, part: str) -> Iterator[Path]:
        """Yield the folders and files that may hold its "skills", "commands" or "agents"."""
        yield self.folder / part
        if part == "skills" and os.path.isfile(only_skill := self.folder / "SKILL.md"):
            yield only_skill
        for manifest in self.manifests:
            match manifest.get(part):
                case str(path):
                    yield self.folder / path
                case [*paths] | {"paths": [*paths]}:
                    yield from (self.folder / path for path in paths if isinstance(path, str))


def remedy_for(file: Path) -> str:
    """Return the key of a file's text in `AgentMessage.unmaskable`."""
    return printable(f"take it out of {file}")
