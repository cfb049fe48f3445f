"""Remembers which sessions are open, and tells a plugin that has lost its variables of them before it judges again."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import anyio

from hookfold.host.base.values import NO_CAUSE, Value
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.host.pool.blame import STRIKES
from hookfold.host.pool.loaded import LoadedPlugin, Readiness
from hookfold.host.pool.worker import WorkerState

if TYPE_CHECKING:
    from hookfold.host.runtime.engine import Engine

_MAX_SESSIONS = 4_096
_EVENT = "session.start"
#: Deeper than any dispatch, so that the telling queues behind none of those that wait for it.
_DEPTH = 1_000_000
_SLOW_SECONDS, _POLL_SECONDS = 1.0, 0.1
#: Before each further try at a plugin that something keeps from hearing. It is stuck once they are long.
_PAUSE_SECONDS = (0, 0.1, 1, 2, 5, 15, 60)


class Sessions:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        #: For each, its `session.start` and that dispatch's `cwd`.
        self._started: dict[str | None, tuple[Value, str | None]] = {}
        #: The sessions whose `session.start` is in flight.
        self._starting: set[str | None] = set()
        #: For each plugin that is not ready: the sessions that it has yet to hear of, and what is set when it has.
        self._unheard: dict[LoadedPlugin, dict[str | None, None]] = {}
        self._told: dict[LoadedPlugin, anyio.Event] = {}

    @contextlib.contextmanager
    def following(self, dispatch: Dispatch) -> Iterator[None]:
        """Round the embedder's `session.start` or `session.end`, however that ends."""
        session = dispatch.session
        if dispatch.spec.session != "starts":
            try:
                yield
            finally:
                self._started.pop(session, None)
            return
        self._started.pop(session, None)
        self._started[session] = dispatch.e, dispatch.cwd
        if len(self._started) > _MAX_SESSIONS:
            del self._started[next(iter(self._started))]
        self._starting.add(session)
        try:
            yield
        finally:
            self._starting.discard(session)
            self.announce(_missed(dispatch), [session])

    def announce_restart(self, plugins: Iterable[LoadedPlugin]) -> None:
        """A start that is in flight is replayed, or made up for when it ends."""
        self.announce(plugins, [session for session in self._started if session not in self._starting])

    def announce(self, plugins: Iterable[LoadedPlugin], sessions: Iterable[str | None] | None = None) -> None:
        """By default, of all. Each plugin is told by itself, so that none can keep another from hearing."""
        unheard = dict.fromkeys(self._started if sessions is None else sessions)
        for plugin in [plugin for plugin in plugins if unheard and self._listens(plugin)]:
            self._unheard[plugin] = unheard | self._unheard.get(plugin, {})
            if plugin.is_ready:
                self._set(plugin, Readiness.HEARING)
                self._told[plugin] = anyio.Event()
                self._engine.services.spawn(self._tell_all, plugin)
                self._engine.services.spawn(self._note_if_slow, plugin, self._told[plugin])

    async def wait_until_told(self, plugins: Iterable[LoadedPlugin]) -> None:
        """No longer than a dispatch would."""
        with anyio.move_on_after(self._engine.chain.limits.wait_ms / 1000):
            for told in [self._told[plugin] for plugin in plugins if plugin in self._told]:
                await told.wait()

    def _listens(self, plugin: LoadedPlugin) -> bool:
        if plugin.is_down or self._engine.is_closed or (chain := self._engine.chain_with(plugin)) is None:
            return False
        with chain.lease() as lease:
            return any(link.plugin is plugin for link in lease.route(_EVENT).all_links)

    def _set(self, plugin: LoadedPlugin, readiness: Readiness) -> None:
        plugin.readiness = readiness
        if plugin.holders:
            self._engine.pool.worker_of(plugin).note_readiness()

    async def _note_if_slow(self, plugin: LoadedPlugin, told: anyio.Event) -> None:
        with anyio.move_on_after(min(_SLOW_SECONDS, plugin.limits.wait_ms / 2000)):
            await told.wait()
        if not told.is_set() and plugin.readiness is Readiness.HEARING:
            self._set(plugin, Readiness.SLOW)

    async def _tell_all(self, plugin: LoadedPlugin) -> None:
        """A restart meanwhile begins it afresh, but without a session that the plugin itself made fatal."""
        self._engine.services.depth.set(_DEPTH)
        fatal: set[str | None] = set()
        tries: Counter[str | None] = Counter()
        try:
            while self._unheard[plugin] and len(fatal) < STRIKES and self._listens(plugin):
                del self._unheard[plugin][session := next(iter(self._unheard[plugin]))]
                if session in self._started and session not in fatal:
                    strikes = plugin.strikes
                    why_not = await self._tell(plugin, session)
                    if plugin.strikes > strikes:
                        fatal.add(session)
                    elif why_not is not None and self._is_running(plugin):
                        self._unheard[plugin][session], plugin.why_unprimed = None, why_not
                        await self._pause(plugin, session, tries[session])
                        tries[session] += 1
        finally:
            del self._unheard[plugin]
            self._told.pop(plugin).set()
            self._set(plugin, Readiness.READY)

    async def _pause(self, plugin: LoadedPlugin, session: str | None, tries: int) -> None:
        seconds = _PAUSE_SECONDS[min(tries, len(_PAUSE_SECONDS) - 1)]
        if seconds > _SLOW_SECONDS and plugin.readiness is not Readiness.STUCK:
            msg = f"{plugin.name} is kept from hearing {_EVENT}, so it cannot judge: {plugin.why_unprimed}"
            self._engine.census.note("warning", msg, plugin=plugin.name, tier=plugin.tier)
            self._set(plugin, Readiness.STUCK)
            self._told[plugin].set()
        with anyio.move_on_after(seconds):
            while session in self._started:
                await anyio.sleep(_POLL_SECONDS)

    def _is_running(self, plugin: LoadedPlugin) -> bool:
        """If not, it will be told when it is."""
        return bool(plugin.holders) and self._engine.pool.worker_of(plugin).state is WorkerState.READY

    async def _tell(self, plugin: LoadedPlugin, session: str | None) -> str | None:
        """The embedder's own core does not run again. Gives what kept the plugin from hearing, if anything did."""
        engine, chain = self._engine, self._engine.chain_with(plugin)
        assert chain is not None
        with chain.lease() as lease:
            route, cause = lease.route(_EVENT), NO_CAUSE._replace(priming=plugin.id)
            e, cwd = self._started[session]
            dispatch = Dispatch(
                engine.services, engine.api, lease, route, e, lambda e: {}, session=session, cause=cause
            )
            dispatch.cwd = cwd
            dispatch.audience, dispatch.core_may_decline, dispatch.heard = [plugin], True, {}
            await dispatch.run_unattended()
        return why_not if isinstance(why_not := dispatch.heard.get(plugin), str) else None


def _missed(dispatch: Dispatch) -> list[LoadedPlugin]:
    """An outer hook may have answered in a plugin's place, and a restart may have cost it what it heard."""
    heard, e = dispatch.heard or {}, dispatch.e.data
    jumped = {entry.plugin for entry in (dispatch.answer.trace if dispatch.answer else ()) if entry._is_bypassed}
    owed = {link.plugin for link in dispatch.route.all_links if link.could_match(e) and link.plugin.name not in jumped}
    return [plugin for plugin in owed if heard.get(plugin) != plugin.losses]
