"""One host for each project. When anything that it was loaded from changes, a new one takes over."""

import contextlib
import itertools
import os
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import TaskGroup, TaskStatus

from hookfold.host.base.errors import HookfoldError
from hookfold.host.config.config import MANAGED_FILE, users_file
from hookfold.host.config.files import SHIPPED
from hookfold.host.manage import trust
from hookfold.host.plugins.pin import MAX_FILES, entries
from hookfold.host.runtime.host import Host
from hookfold.host.runtime.opening import open_host
from hookfold.protocol.text import clip, printable

MAX_HOSTS = 16
_MAX_SESSIONS = 4096
_UNTRUSTED = {
    "untrusted": "is not trusted, so its plugins do not run",
    "changed": "or one of its plugins has changed since it was trusted, so they do not run",
}

Stamp = tuple[int, int, int] | None


def stamp(path: str | Path) -> Stamp:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ctime_ns, found.st_ino, found.st_size


class Project:
    host: Host

    def __init__(self, root: Path) -> None:
        self.root, self.used = root, time.monotonic()
        #: What the user should know of its plugins. Each session is told.
        self.warnings: list[str] = []
        #: For the user, with the next reply.
        self.notices: deque[str] = deque(maxlen=20)
        #: Each session that it knows, and what is set once the plugins have heard of it.
        self.sessions: dict[str, anyio.Event] = {}
        #: For a CLI that does not number its turns.
        self.turns = itertools.count(1)
        self.turn_ids: dict[str, int] = {}
        self.stamps: dict[str, Stamp] = {}
        self.users, self.is_retired, self.unused = 0, False, anyio.Event()

    def is_current(self) -> bool:
        return not self.is_retired and all(stamp(path) == known for path, known in self.stamps.items())

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self.users += 1
        try:
            yield
        finally:
            self.users, self.used = self.users - 1, time.monotonic()
            if self.is_retired:
                self.retire()

    def retire(self) -> None:
        """Its host closes when its last call has ended."""
        self.is_retired = True
        if not self.users:
            self.unused.set()

    async def know(self, session: str, cli: str, cwd: str) -> None:
        if session in self.sessions:
            await self.sessions[session].wait()
            return
        told = self.sessions[session] = anyio.Event()
        if len(self.sessions) > _MAX_SESSIONS:
            self.forget(next(iter(self.sessions)))
        self.notices.extend(warning for warning in self.warnings if warning not in self.notices)
        try:
            with anyio.CancelScope(shield=True), contextlib.suppress(HookfoldError):  # the census has it
                await self.host.dispatch(
                    "session.start", {"cwd": cwd}, lambda e: {}, session=session, origin=cli, cwd=cwd
                )
        finally:
            told.set()

    def forget(self, session: str) -> None:
        self.sessions.pop(session, None)
        self.turn_ids.pop(session, None)

    def show(self, e: dict[str, Any]) -> dict[str, None]:
        self.notices.append(printable(clip(e["text"], 2000)))
        return {"value": None}


class Projects:
    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self.by_root: dict[Path, Project] = {}
        self._opening: dict[Path, anyio.Lock] = defaultdict(anyio.Lock)

    @contextlib.asynccontextmanager
    async def use(self, root: Path) -> AsyncIterator[Project]:
        """Raises LoadError if the configuration cannot be used."""
        if (project := self.by_root.get(root)) is None or not project.is_current():
            async with self._opening[root]:
                if (project := self.by_root.get(root)) is None or not project.is_current():
                    self._retire([project] if project else [])
                    with anyio.CancelScope(shield=True):
                        project = self.by_root[root] = await self._tasks.start(_keep_open, Project(root))
        assert project is not None
        with project.held():
            idle = sorted((other for other in self.by_root.values() if not other.users), key=lambda other: other.used)
            self._retire(idle[: max(0, len(self.by_root) - MAX_HOSTS)])
            yield project

    def retire_idle(self, seconds: float) -> None:
        now = time.monotonic()
        self._retire([one for one in self.by_root.values() if not one.users and now - one.used > seconds])

    def _retire(self, projects: Iterable[Project]) -> None:
        for project in projects:
            self.by_root.pop(project.root).retire()


async def _keep_open(project: Project, *, task_status: TaskStatus[Project]) -> None:
    began, root = time.time_ns(), project.root
    files = [MANAGED_FILE, users_file(), trust.project_file(root), trust.record_of(trust.project_file(root))]
    project.stamps = {str(path): stamp(path) for path in files}
    state = trust.project_state(root)
    cores = {"ui.toast": project.show, "ui.log": project.show, "ui.status": lambda e: {"value": None}}
    config = users_file() if os.path.lexists(users_file()) else None
    async with open_host(config, cwd=root, cores=cores, _project=state.trusted_file, _may_watch=False) as project.host:
        project.stamps = {str(path): stamp(path) for path in _sources(project.host, state)} | project.stamps
        if any(found and began < found[0] < time.time_ns() for found in project.stamps.values()):
            project.stamps["/"] = None  # something changed as it was read, so it is read again next time
        if state.state in _UNTRUSTED:
            project.warnings.append(f"hookfold: {state.file} {_UNTRUSTED[state.state]}. See `hookfold trust`.")
        project.warnings += [
            printable(f"hookfold: the plugin {plugin.name} is left out: {plugin.error}")
            for plugin in project.host.plugins
            if plugin.state == "refused"
        ]
        task_status.started(project)
        await project.unused.wait()


def _sources(host: Host, state: trust.Project) -> set[Path]:
    """The shipped plugins change only with hookfold. A project's are trusted with all of their files."""
    shipped = set(SHIPPED.values())
    paths = {path for path in host._files_read() if path not in shipped and shipped.isdisjoint(path.parents)}
    for plugin in trust.plugins_of(state.file) if state.trusted_file else ():
        with contextlib.suppress(OSError):
            paths.update([plugin, *(path for _, path in itertools.islice(entries(plugin), MAX_FILES))])
    return paths
