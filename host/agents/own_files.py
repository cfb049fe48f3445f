"""The `Connection` for a CLI that loads whatever it finds in a folder, so that hookfold edits no other's file."""

import json
import subprocess
from abc import abstractmethod
from pathlib import Path

from hookfold.host.agents.connection import Changes, Connection, effective, unusable
from hookfold.host.agents.hook_settings import TIMEOUT_SECONDS

_START_SECONDS = 60


class OwnFilesConnection(Connection):
    """Writes files that are hookfold's alone. A command makes one, and uses it for a moment.

    `doctor` compares them with what `install` would write, so any change to their text makes every user install again.
    """

    #: The file or folder that holds them. The subclass's `__init__` sets it.
    place: Path

    @abstractmethod
    def files(self) -> Changes:
        """Return each file's text, in the order of writing."""

    def by_hand(self) -> str:
        """Return how to disconnect without hookfold, as the end of a sentence."""
        return f"delete {self.place}"

    def if_removed(self) -> str:
        """Return what the CLI is to say once hookfold is gone, and `hookfold uninstall` with it."""
        return (
            f"hookfold has been moved or removed. If you still have it, {self.reinstall()}. "
            f"To disconnect it by hand, {self.by_hand()}, and start {self.title} again"
        )

    def installing(self) -> Changes:
        is_taken = any(path.is_file() for path in (self.place, *self.place.rglob("*")))
        if is_taken and not (self.is_present() or self.is_recorded):
            raise unusable(self.place, "something else is there; move it away")
        return self.files()

    def uninstalling(self) -> Changes:
        return dict.fromkeys(reversed(self.files())) if self.is_present() or self.is_recorded else {}

    def problems(self, cwd: Path) -> list[str]:
        if effective(self.files()) and not self.is_outdated():
            return [f"{self.place} is missing, edited or another installation's; {self.reinstall()}"]
        return []


class ScriptConnection(OwnFilesConnection):
    """Writes JavaScript that runs within the CLI, and speaks to the service by itself."""

    def start_line(self) -> str:
        return f"START = {json.dumps(self.client_argv('start'))}"

    def filled_in(self, script: Path) -> str:
        """Return JavaScript that is to run within the CLI, with this installation's `START` and `IF_REMOVED`."""
        code = script.read_text(encoding="utf-8").replace("START = []", self.start_line(), 1)
        return code.replace('IF_REMOVED = ""', f"IF_REMOVED = {json.dumps(self.if_removed())}", 1)

    def probe(self, message: bytes) -> bytes:
        """Start the service as such a script does, and then send `doctor`'s message through the thin client."""
        done = subprocess.run(self.client_argv("start"), capture_output=True, timeout=_START_SECONDS)
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
        argv = self.client_argv(self.name, "gate")
        return subprocess.run(argv, input=message, capture_output=True, timeout=TIMEOUT_SECONDS).stdout
