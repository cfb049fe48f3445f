"""One host for each project, kept in step with the files that it was loaded from.

Before each message, the service looks whether any of those files has changed, and if so calls the host's `reload()`.
So it keeps every promise that an embedder's reload does. Only the census's settings, which a host reads once, need a
new host.
"""

import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import TaskGroup, TaskStatus

from hookfold.host.agents.registry import AGENTS
from hookfold.host.base.errors import HookfoldError, LoadError
from hookfold.host.base.values import calling_session
from hookfold.host.config.data_folder import connections_folder
from hookfold.host.config.files import RULES_PLUGIN, SHIPPED
from hookfold.host.plugin_store.installed import files_looked_for
from hookfold.host.plugins.pin import MAX_FILES, entries
from hookfold.host.pool.spawner import Spawner
from hookfold.host.runtime.host import Host, internals_of
from hookfold.host.runtime.internals import InternalOptions
from hookfold.host.runtime.opening import open_host
from hookfold.host.runtime.standing import Standing
from hookfold.host.service.stamps import Stamps
from hookfold.host.service.texts import TextJudge

MAX_HOSTS = 16
#: While calls are refused, the load is tried again this often, since its cause may have passed with no file changing.
RETRY_SECONDS = 5.0
_MAX_SESSIONS = 4096

#: Takes a plugin's notice, and the sessions that it is for.
ShowNotice = Callable[[Iterable[str], str], None]


class Project:
    """One project's host, and what the service knows about it.

    `Projects` opens it at the project's first message. It closes once it has been retired and its last call has ended.
    """

    host: Host
    texts: TextJudge
    #: As of the last load, or the last change in which plugins are down.
    standing: Standing

    def __init__(self, root: Path, show: ShowNotice) -> None:
        self.root = root
        self._show = show
        self._loaded_at = time.monotonic()
        #: When it was last let go of.
        self.used = self._loaded_at
        #: Each session that it knows, with an event that is set once its `session.start` has ended.
        self.sessions: dict[str, anyio.Event] = {}
        #: Numbers for the turns of a CLI that gives them no id, and each session's present one.
        self.turns = itertools.count(1)
        self.turn_ids: dict[str, int] = {}
        self._stamps = Stamps(files_looked_for(root))
        self._down: list[str] = []
        #: How many messages and calls hold it now.
        self.users = 0
        self._is_retired = False
        self._unused = anyio.Event()

    async def keep_open(self, spawner: Spawner, *, task_status: TaskStatus[None]) -> None:
        """Open the host, and keep it open until the project is retired and unused. This runs as a task of its own."""
        cores = {"ui.toast": self._notify, "ui.log": self._notify, "ui.status": lambda e: {"value": None}}
        opened = open_host(
            installed=True,
            fail="closed",
            cwd=self.root,
            cores=cores,
            tools={tool: table for agent in AGENTS.values() for tool, table in agent.dialect.TOOL_ALIASES.items()},
            _internal=InternalOptions(is_behind_cli=True, may_watch=False, spawner=spawner),
        )
        async with opened as self.host:
            self.texts = TextJudge(self.host)
            self._census_settings = internals_of(self.host).config.census_settings()
            self._note_load(self._stamps)
            task_status.started()
            await self._unused.wait()

    def is_stale(self, *, force: bool = False) -> bool:
        """Return whether the host must be reloaded before it judges, and bring `standing` up to date.

        `force` asks for a reload though nothing has changed. It is ignored while a plugin is down, since only a change
        of files may end a guard's quarantine.
        """
        down = internals_of(self.host).down_plugins()
        if down != self._down:
            self._down = down
            self.standing = internals_of(self.host).standing()
        may_retry = bool(self.standing.refusals) and not self.standing.has_quarantined_guard
        is_due = may_retry and time.monotonic() - self._loaded_at > RETRY_SECONDS
        return self._stamps.have_changed() or is_due or (force and not down)

    async def reload(self) -> bool:
        """Reload the host. Return False if a new one must take over."""
        stamps = Stamps(files_looked_for(self.root))
        await self.host.reload()
        self._note_load(stamps)
        try:
            return internals_of(self.host).config.census_settings() == self._census_settings
        except LoadError:  # which opening a host will report
            return False

    def _note_load(self, stamps: Stamps) -> None:
        """Remember what the load that has just ended read, and how things stand after it."""
        stamps.add({*self._sources(), connections_folder()})
        self._stamps = stamps
        self._loaded_at = time.monotonic()
        self._down = internals_of(self.host).down_plugins()
        self.standing = internals_of(self.host).standing()

    def _sources(self) -> set[Path]:
        """Return the files to look at. The shipped plugins change only with hookfold."""
        shipped = {*SHIPPED.values(), RULES_PLUGIN}
        paths = {
            path
            for path in internals_of(self.host).files_read()
            if path not in shipped and shipped.isdisjoint(path.parents)
        }
        for listing in internals_of(self.host).config.listings:
            if listing.original and not listing.is_shipped:  # so that the person is told when the project has moved on
                paths.add(listing.original)
                with contextlib.suppress(OSError):
                    paths.update(path for _, path in itertools.islice(entries(listing.original), MAX_FILES))
        return paths

    def _notify(self, e: dict[str, Any]) -> dict[str, None]:
        """Serve `ui.toast` and `ui.log`: queue the text for the session that caused it, or else for all."""
        session = calling_session.get()
        self._show(self.sessions if session is None else [session], e["text"])
        return {"value": None}

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep the host open for the length of the block."""
        self.users += 1
        try:
            yield
        finally:
            self.users -= 1
            self.used = time.monotonic()
            if self._is_retired:
                self.retire()

    def retire(self) -> None:
        """Close its host when its last call has ended."""
        self._is_retired = True
        if not self.users:
            self._unused.set()

    async def start_session(self, session: str, cli: str, cwd: str, first_root: Path) -> None:
        """Raise `session.start`, unless this host knows the session already.

        A session that came from a deleted project goes on with the `api.state` that it had there.
        """
        if session in self.sessions:
            await self.sessions[session].wait()
            return
        started = self.sessions[session] = anyio.Event()
        if first_root != self.root:
            internals_of(self.host).state_roots[session] = first_root
        if len(self.sessions) > _MAX_SESSIONS:
            self.forget(next(iter(self.sessions)))
        try:
            with anyio.CancelScope(shield=True), contextlib.suppress(HookfoldError):  # the census has it
                await self.host.dispatch(
                    "session.start", {"cwd": cwd}, lambda e: {}, session=session, origin=cli, cwd=cwd
                )
        finally:
            started.set()

    def forget(self, session: str) -> None:
        self.sessions.pop(session, None)
        self.turn_ids.pop(session, None)
        internals_of(self.host).state_roots.pop(session, None)


class Projects:
    """The open projects, by root. The service has one for its whole life."""

    def __init__(self, tasks: TaskGroup, show: ShowNotice, spawner: Spawner) -> None:
        self._tasks = tasks
        self._spawner = spawner
        self._show = show
        self.by_root: dict[Path, Project] = {}
        #: One message at a time may open or reload a project.
        self._locks: dict[Path, anyio.Lock] = defaultdict(lambda: anyio.Lock(fast_acquire=True))

    @contextlib.asynccontextmanager
    async def use(self, root: Path, *, force: bool = False) -> AsyncIterator[Project]:
        """Hold the project, brought up to date. Raises LoadError if no host can be opened for it."""
        async with self._locks[root]:
            with anyio.CancelScope(shield=True):
                project = await self._up_to_date(root, force)
        with project.held():
            idle = sorted((other for other in self.by_root.values() if not other.users), key=lambda other: other.used)
            self._retire(idle[: max(0, len(self.by_root) - MAX_HOSTS)])
            yield project

    async def _up_to_date(self, root: Path, force: bool) -> Project:
        """Return the project's host, reloaded if it is stale, or a new one if a reload will not do."""
        if (project := self.by_root.get(root)) is not None:
            with project.held():
                if not project.is_stale(force=force) or await project.reload():
                    return project
            self._retire([project])
        project = Project(root, self._show)
        await self._tasks.start(project.keep_open, self._spawner)
        self.by_root[root] = project
        return project

    def retire_idle(self, seconds: float) -> None:
        now = time.monotonic()
        self._retire([one for one in self.by_root.values() if not one.users and now - one.used > seconds])

    def _retire(self, projects: Iterable[Project]) -> None:
        for project in projects:
            self.by_root.pop(project.root).retire()
