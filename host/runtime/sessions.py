"""Remembers which sessions are open, and tells a plugin that has lost its variables of them before it judges again."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import anyio

from hookfold.host.base.values import NO_CAUSE, Value
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.host.pool.blame import STRIKES
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.worker import WorkerState

if TYPE_CHECKING:
    from hookfold.host.runtime.engine import Engine

_MAX_SESSIONS = 4_096
_EVENT = "session.start"
#: Deeper than any dispatch, so that the telling queues behind none of those that wait for it.
_DEPTH = 1_000_000


class Sessions:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._started: dict[str | None, Value] = {}
        #: For each plugin that is not ready: the sessions that it has yet to hear of, and what is set when it has.
        self._unheard: dict[LoadedPlugin, dict[str | None, None]] = {}
        self._told: dict[LoadedPlugin, anyio.Event] = {}

    def note(self, dispatch: Dispatch) -> None:
        """After the embedder's `session.start` or `session.end`."""
        self._started.pop(dispatch.session, None)
        if dispatch.spec.session != "starts":
            return
        self._started[dispatch.session] = dispatch.e
        if len(self._started) > _MAX_SESSIONS:
            del self._started[next(iter(self._started))]
        heard, e = dispatch.heard or {}, dispatch.e.data
        trace = dispatch.answer.trace if dispatch.answer else ()
        jumped = {entry.plugin for entry in trace if entry._is_bypassed}
        # An outer hook may have answered in its place; and a reload or a restart meanwhile did not know of the session.
        owed = {link.plugin for link in dispatch.route.links if link.could_match(e) and link.plugin.name not in jumped}
        missed = {plugin for plugin in owed if heard.get(plugin) != plugin.losses}
        self.announce(missed | set(self._engine.chain.plugins).difference(dispatch.chain.plugins), [dispatch.session])

    def announce(self, plugins: Iterable[LoadedPlugin], sessions: Iterable[str | None] | None = None) -> None:
        """By default, of all. Each plugin is told by itself, so that none can keep another from hearing."""
        unheard = dict.fromkeys(self._started if sessions is None else sessions)
        for plugin in [plugin for plugin in plugins if unheard and self._listens(plugin)]:
            self._unheard[plugin] = unheard | self._unheard.get(plugin, {})
            if plugin.is_ready:
                self._set_ready(plugin, False)
                self._told[plugin] = anyio.Event()
                self._engine.services.spawn(self._tell_all, plugin)

    async def wait_until_told(self, plugins: Iterable[LoadedPlugin]) -> None:
        """No longer than a dispatch would."""
        with anyio.move_on_after(self._engine.chain.limits.wait_ms / 1000):
            for told in [self._told[plugin] for plugin in plugins if plugin in self._told]:
                await told.wait()

    def _listens(self, plugin: LoadedPlugin) -> bool:
        if plugin.is_down or self._engine.is_closed or (chain := self._engine.chain_with(plugin)) is None:
            return False
        with chain.lease() as lease:
            return any(link.plugin is plugin for link in lease.route(_EVENT).links)

    def _set_ready(self, plugin: LoadedPlugin, is_ready: bool) -> None:
        plugin.is_ready = is_ready
        if plugin.holders:
            self._engine.pool.worker_of(plugin).note_readiness()

    async def _tell_all(self, plugin: LoadedPlugin) -> None:
        """A restart meanwhile begins it afresh, but without a session that the plugin itself made fatal."""
        self._engine.services.depth.set(_DEPTH)
        fatal: set[str | None] = set()
        try:
            while self._unheard[plugin] and len(fatal) < STRIKES and self._listens(plugin):
                del self._unheard[plugin][session := next(iter(self._unheard[plugin]))]
                if session in self._started and session not in fatal:
                    strikes = plugin.strikes
                    has_heard = await self._tell(plugin, session)
                    if plugin.strikes > strikes:
                        fatal.add(session)
                    elif not has_heard and self._is_running(plugin):
                        self._unheard[plugin][session] = None
        finally:
            del self._unheard[plugin]
            self._told.pop(plugin).set()
            self._set_ready(plugin, True)

    def _is_running(self, plugin: LoadedPlugin) -> bool:
        """If not, it will be told when it is."""
        return bool(plugin.holders) and self._engine.pool.worker_of(plugin).state is WorkerState.READY

    async def _tell(self, plugin: LoadedPlugin, session: str | None) -> bool:
        """The embedder's own core does not run again. False if the plugin was kept from hearing."""
        engine, chain = self._engine, self._engine.chain_with(plugin)
        assert chain is not None
        with chain.lease() as lease:
            route, cause = lease.route(_EVENT), NO_CAUSE._replace(readying=plugin.id)
            dispatch = Dispatch(
                engine.services,
                engine.api,
                lease,
                route,
                self._started[session],
                lambda e: {},
                session=session,
                cause=cause,
            )
            dispatch.audience, dispatch.core_may_decline, dispatch.heard = [plugin], True, {}
            await dispatch.run_unattended()
        return dispatch.heard.get(plugin, 0) is not None
