"""What an open host offers to its lower layers, so that none of them has to know the host."""

import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import anyio

from hookfold.host.base.clock import Clock
from hookfold.host.base.errors import HostClosed
from hookfold.host.base.loop import Loop
from hookfold.host.base.values import NO_CAUSE, Cause
from hookfold.host.census.in_flight import InFlight
from hookfold.host.census.log import Census
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.protocol.text import clip

_COMMANDS_AT_ONCE = 48


class Spawn(Protocol):
    def __call__(self, work: Callable[..., Awaitable[None]], *arguments: Any, context: Context | None = None) -> None:
        """Run in a task that the host owns, with a copy of `context` or of the one in which the host was opened."""


@dataclass(frozen=True, slots=True)
class Services:
    """What the layers of one host share. The engine makes it as the host opens, and never replaces it."""

    loop: Loop
    spawn: Spawn
    clock: Clock
    census: Census
    cores: Mapping[str, Callable[[Any], Any]]
    cwd: Path
    #: What hooks are told that the root is. It differs from `cwd` only in a rehearsal of a project that is elsewhere.
    shown_root: Path
    shown_root_text: str
    data_dir: Path
    #: True from the end of the `open_host` block.
    is_closed: Callable[[], bool]
    #: Primes plugins that have lost their variables in a restart.
    prime_restarted: Callable[[Iterable[LoadedPlugin]], None]
    #: If telemetry is on, this traces a dispatch, given its id and its event's name.
    tracing: Callable[[str, str], AbstractContextManager[None]] | None
    #: The paths that no write grant reaches.
    protected: Callable[[], Iterable[Path]]
    #: Whether plugins may act. If not, every plugin's `api` calls are treated as a shadow's.
    may_act: bool
    #: Whether `api.state` is kept on disk, and so outlives the host.
    keeps_state: bool
    in_flight: InFlight
    #: The embedder's exceptions that abort the hooks, where others are handed to them.
    passthrough: tuple[type[BaseException], ...]
    #: What has led to any dispatch that the running task makes.
    cause: ContextVar[Cause] = field(default_factory=lambda: ContextVar("hookfold.cause", default=NO_CAUSE))
    #: How many segments are waiting for the running task.
    depth: ContextVar[int] = field(default_factory=lambda: ContextVar("hookfold.depth", default=0))
    #: Turns for command hooks, which take four descriptors each: those of the embedder's dispatches, and the rest.
    commands: anyio.Semaphore = field(default_factory=lambda: anyio.Semaphore(_COMMANDS_AT_ONCE))
    background_commands: anyio.Semaphore = field(default_factory=lambda: anyio.Semaphore(_COMMANDS_AT_ONCE // 3 or 1))
    #: What async command hooks have said, with the session that has yet to hear it.
    late_notes: deque[tuple[str | None, dict[str, Any]]] = field(default_factory=lambda: deque(maxlen=256))
    #: By a dispatch's id, what to call with that dispatch when it ends, however it does.
    endings: dict[str, Callable[[Any], None]] = field(default_factory=dict)
    dispatch_ids: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    segment_ids: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def require_open(self) -> None:
        if self.is_closed():
            raise HostClosed("the host has closed")

    def passes_through(self, error: BaseException, also: Callable[[BaseException], bool] | None = None) -> bool:
        """Return whether no hook may catch this error. `also` names more such errors, for one dispatch."""
        if isinstance(error, self.passthrough) or (also is not None and also(error)):
            return True
        wrapped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()  # as a task group raises them
        return any(self.passes_through(inner, also) for inner in wrapped)

    def new_dispatch_id(self) -> str:
        return f"{self.census.run}-{next(self.dispatch_ids)}"

    def log(self, plugin: LoadedPlugin, text: str) -> None:
        """Write a line that a plugin printed to the census, within its allowance."""
        if (line := plugin.log_allowance.admit(clip(text))) is not None:
            plugin.budget.census.note("log", f"{plugin.name}: {line}", plugin=plugin.name, tier=plugin.tier)
