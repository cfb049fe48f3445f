"""What the service keeps for each session of a CLI: its project, and what its person has been told or is yet to be.

The project and the last word on what is in force are kept on disk too. After a restart the agent may be in any folder,
and a guard may have gone meanwhile.
"""

import contextlib
import hashlib
import os
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path

import msgspec

from hookfold.host.agents.dialect import AgentMessage
from hookfold.host.base.errors import ConfigError
from hookfold.host.plugin_store.storage import read_record, write_record
from hookfold.host.plugin_store.trust import project_file, project_root
from hookfold.host.runtime.standing import Standing
from hookfold.protocol.text import clip, printable

_KEPT_SECONDS = 30 * 24 * 3600
_MAX_IN_MEMORY = 4096
_MAX_FROM_PLUGINS = 20
_MAX_REPORTS = 100


class _SessionRecord(msgspec.Struct):
    """What is kept on disk for a session. It is a stored format. Paths are bytes, since they need not be UTF-8."""

    root: bytes
    #: Set once the session's first folder has been deleted. From then on it follows the agent.
    is_adrift: bool = False
    first_root: bytes = b""
    #: The line that last told of what is in force, and the guards that it stood for.
    summary: str = ""
    guards: list[str] = []


class _ThreadRecord(msgspec.Struct):
    """The id under which a thread's session began. It is a stored format."""

    session: str


class Session:
    """One session of a CLI. `Sessions` makes it at its first message, and drops it at its end."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._record = _SessionRecord(b"")
        with contextlib.suppress(ConfigError):
            self._record = read_record(file, _SessionRecord) or self._record
        self._standing: Standing | None = None
        #: The problems and warnings that the person has been told of, and that still hold.
        self._announced: set[str] = set()
        #: Separate queues, so that nothing a plugin says pushes out one of hookfold's own notices.
        self._own: list[str] = []
        self._reports: list[str] = []
        self._unreported = 0
        self._from_plugins: deque[str] = deque(maxlen=_MAX_FROM_PLUGINS)
        #: Set when a hook's shell is found to spoil replies. Notices then wait for the turn's end.
        self.is_stdout_spoiled = False
        #: The agents whose last stop a hook refused, for `stop_hook_active`.
        self.kept_working: set[str] = set()

    @property
    def first_root(self) -> Path:
        """The project in which the session began, under which its `api.state` is kept."""
        return Path(os.fsdecode(self._record.first_root or self._record.root))

    def root_for(self, message: AgentMessage) -> Path:
        """Return the project that judges this message: the one in which the session began, while that exists."""
        record = self._record
        root = Path(os.fsdecode(record.root))
        first_root = record.first_root or record.root
        if message.kind == "start" or not record.root:
            self._standing = None
            self._announced = set()
            root = _project_at(message.first_cwd, message.cwd)
            is_adrift = not os.path.isdir(message.first_cwd)
            self._save(
                root=os.fsencode(root), is_adrift=is_adrift, first_root=first_root if is_adrift else b"", summary=""
            )
        elif not os.path.isdir(root):
            root = _project_at(message.cwd)
            self._save(root=os.fsencode(root), is_adrift=True, first_root=first_root)
        elif record.is_adrift:
            present = _project_at(message.cwd)
            if _is_project(present):
                root = present
                self._save(root=os.fsencode(root))
        return root

    def announce(self, standing: Standing) -> None:
        """Queue notices of what has changed in how things stand. While calls are refused, the refusals say it."""
        if standing is self._standing or standing.refusals:
            return
        self._standing = standing
        record = self._record
        summary = f"in force: {', '.join(standing.in_force) or 'nothing'}"
        if standing.in_shadow:
            summary += f"; in shadow: {', '.join(standing.in_shadow)}"
        if gone := [guard for guard in record.guards if guard not in standing.guards]:
            self.tell(f"{summary}; no longer guarding: {', '.join(gone)}")
        elif summary != record.summary:
            self.tell(summary)
        self._save(summary=summary, guards=standing.guards)
        news = [*standing.problems, *standing.warnings]
        for text in news:
            if text not in self._announced:
                self.tell(text)
        self._announced = set(news)

    def show(self, text: str) -> None:
        """Queue a notice of a plugin's or a command hook's."""
        self._from_plugins.append(printable(clip(text, 2000)))

    def report(self, text: str) -> None:
        """Queue a notice of what hooks did to a call or a text. It may quote a plugin."""
        if len(self._reports) < _MAX_REPORTS:
            self._reports.append(printable(f"hookfold: {text}"))
        else:
            self._unreported += 1

    @property
    def has_notices(self) -> bool:
        return bool(self._own or self._reports or self._from_plugins)

    def take_notices(self, *, own_only: bool) -> list[str]:
        """Remove and return the queued notices. With `own_only`, any that hold a plugin's words wait."""
        notices, self._own = self._own, []
        if not own_only:
            notices += self._reports
            if self._unreported:
                notices.append(f"hookfold: and {self._unreported} more, which `hookfold census tail` shows")
            self._reports = []
            self._unreported = 0
        while self._from_plugins and not own_only:
            notices.append(self._from_plugins.popleft())
        return notices

    def tell(self, text: str) -> None:
        """Queue a notice of hookfold's own, unless the same one is waiting."""
        notice = printable(f"hookfold: {text}")
        if notice not in self._own:
            self._own.append(notice)

    def _save(self, **changes: object) -> None:
        if (record := msgspec.structs.replace(self._record, **changes)) != self._record:
            self._record = record
            with contextlib.suppress(OSError):  # a full disk must not stop the agent that could clear it
                write_record(self._file, record)


class Sessions:
    """The sessions that have spoken to this service, by their CLI's id. The service has one for its whole life."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: dict[str, Session] = {}
        #: By thread, the id under which its session began.
        self._first_ids: dict[str, str] = {}

    def first_id(self, message: AgentMessage) -> str:
        """Return the id under which the message's session began, which is its own unless the CLI has changed that."""
        if not message.thread:
            return message.session
        known = self._first_ids.pop(message.thread, None)
        if known is None:
            with contextlib.suppress(ConfigError):
                record = read_record(self._thread_file(message.thread), _ThreadRecord)
                known = record.session if record else None
        if known is None or (message.kind == "start" and known != message.session):
            known = message.session
            with contextlib.suppress(OSError):
                write_record(self._thread_file(message.thread), _ThreadRecord(known))
        self._first_ids[message.thread] = known
        if len(self._first_ids) > _MAX_IN_MEMORY:
            del self._first_ids[next(iter(self._first_ids))]
        return message.session if message.session in self._known else known

    def named(self, name: str) -> Session:
        """Return a session, from memory or else from disk. The least recently used leaves memory if it is full."""
        self._known[name] = session = self._known.pop(name, None) or Session(self._file(name))
        if len(self._known) > _MAX_IN_MEMORY:
            del self._known[next(iter(self._known))]
        return session

    def show(self, names: Iterable[str], text: str) -> None:
        """Queue a plugin's notice for those of these sessions that are still open."""
        for name in self._known.keys() & names:
            self._known[name].show(text)

    def forget(self, name: str, thread: str = "") -> None:
        self._known.pop(name, None)
        self._first_ids.pop(thread, None)
        for file in (self._file(name), self._thread_file(thread)):
            with contextlib.suppress(OSError):
                file.unlink()

    def forget_old(self) -> None:
        """Delete the records that have not changed for a month, since a CLI does not report every session's end."""
        with contextlib.suppress(OSError):
            for file in self._folder.iterdir():
                if time.time() - file.stat().st_mtime > _KEPT_SECONDS:
                    file.unlink()

    def _thread_file(self, thread: str) -> Path:
        return self._file(thread).with_suffix(".thread")

    def _file(self, name: str) -> Path:
        return self._folder / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.json"


def _project_at(*folders: str) -> Path:
    """Return the project of the first folder that exists, or else of what is left above the last."""
    candidates = [*map(Path, folders), *Path(folders[-1]).parents]
    return project_root(next((folder for folder in candidates if os.path.isdir(folder)), candidates[0]))


def _is_project(root: Path) -> bool:
    return os.path.lexists(root / ".git") or os.path.lexists(project_file(root))
