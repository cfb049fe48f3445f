"""Connects pi by an extension in the user's folder. pi has no managed settings, so each user installs their own."""

import contextlib
import json
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from hookfold.host.agents.connection import Agent, Changes, text_of
from hookfold.host.agents.instructions import start_of
from hookfold.host.agents.own_files import ScriptConnection
from hookfold.host.agents.pi import messages
from hookfold.host.agents.pi.session_file import PiSession

_EXTENSION = Path(__file__).with_name("extension.js")
#: pi passes over the extensions that these name, in the folder of extensions.
_IGNORE_FILES = (".gitignore", ".ignore", ".fdignore")
_OPEN_CHANNELS = [
    "images reach the model unread, and no guard judges a `!command` that you type",
    "`--no-extensions` and `--agent-dir` start it without hookfold",
]


class Pi(ScriptConnection):
    """pi's folder for this user. A command makes one, and uses it for a moment."""

    name = messages.NAME
    title = "pi"
    TRIED_VERSION = "1.11.0"
    SWITCH_FILES = ("settings.json", "extensions")

    def __init__(self) -> None:
        super().__init__(Path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent").expanduser())
        self.place = self.folder / "extensions/hookfold.js"

    def files(self) -> Changes:
        return {self.place: self.filled_in(_EXTENSION)}

    def is_present(self) -> bool:
        return (text_of(self.place) or "").startswith("// hookfold's extension")

    def problems(self, cwd: Path) -> list[str]:
        problems = super().problems(cwd)
        for file in (self.folder / "settings.json", cwd / ".pi/settings.json"):
            if entry := self._excluding_entry(file):
                problems.append(f"hookfold's extension may be off; take `{entry}` out of `extensions` in {file}")
        for file in map(self.place.with_name, _IGNORE_FILES):
            if self._is_ignored_by(file):
                problems.append(f"pi passes over hookfold's extension; add the line `!{self.place.name}` to {file}")
        return problems

    def _excluding_entry(self, file: Path) -> str | None:
        """Return the entry of a file's `extensions` that turns hookfold's off: `-PATH`, or `!GLOB` with no `+PATH`."""
        entries: list[str] = []
        with contextlib.suppress(ValueError, LookupError, TypeError):
            entries = [str(entry) for entry in json.loads(start_of(file).removeprefix("\ufeff"))["extensions"]]
        spellings = [str(self.place), os.path.relpath(self.place, file.parent), self.place.name]

        def names_it(entry: str) -> bool:
            if entry.startswith("!"):
                if re.search(r"[{(\\]", entry):  # pi's globs have more syntax than `fnmatch` reads.
                    return True
                return any(fnmatchcase(spelling, entry[1:].removeprefix("**/")) for spelling in spellings)
            return Path(os.path.normpath(file.parent / os.path.expanduser(entry[1:]))) == self.place

        found = {entry[:1]: entry for entry in entries if names_it(entry)}
        return found.get("-") or (None if "+" in found else found.get("!"))

    def _is_ignored_by(self, file: Path) -> bool:
        """Return whether the last line that matches the extension's name excludes it."""
        lines = [line.strip() for line in start_of(file).splitlines()]
        matching = [line for line in lines if fnmatchcase(self.place.name, line.lstrip("!/").removeprefix("**/"))]
        return bool(matching) and not matching[-1].startswith("!")

    def warnings(self, cwd: Path) -> list[str]:
        return list(_OPEN_CHANNELS)


AGENT = Agent(messages, Pi, PiSession)
