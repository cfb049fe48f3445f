"""What an open host offers to its lower layers, so that none of them has to know the host."""

import itertools
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from hookfold.host.base.clock import Clock
from hookfold.host.base.loop import Loop
from hookfold.host.base.values import NO_CAUSE, Cause
from hookfold.host.census.log import Census
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.protocol.text import clip


class Spawn(Protocol):
    def __call__(self, work: Callable[..., Awaitable[None]], *arguments: Any, context: Context | None = None) -> None:
        """Run in a task that the host owns, with a copy of `context` or of the one in which the host was opened."""


class Announcer(Protocol):
    """Tells plugins of the sessions that are open."""

    def would_tell(self, plugins: Iterable[LoadedPlugin]) -> bool: ...

    async def tell(self, plugins: Collection[LoadedPlugin]) -> None: ...


@dataclass(frozen=True, slots=True)
class Services:
    loop: Loop
    spawn: Spawn
    clock: Clock
    census: Census
    cores: Mapping[str, Callable[[Any], Any]]
    cwd: Path
    data_dir: Path
    is_closed: Callable[[], bool]
    sessions: Announcer
    #: Given a dispatch's id and its event's name, if telemetry is on.
    tracing: Callable[[str, str], AbstractContextManager[None]] | None
    #: The paths that no write grant reaches.
    protected: Callable[[], Iterable[Path]]
    #: Of whatever the running task dispatches.
    cause: ContextVar[Cause] = field(default_factory=lambda: ContextVar("hookfold.cause", default=NO_CAUSE))
    dispatch_ids: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    segment_ids: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def new_dispatch_id(self) -> str:
        return f"{self.census.run}-{next(self.dispatch_ids)}"

    def log(self, plugin: LoadedPlugin, text: str) -> None:
        if (line := plugin.log_allowance.admit(clip(text))) is not None:
            self.census.note("log", f"{plugin.name}: {line}", plugin=plugin.name, tier=plugin.tier)
