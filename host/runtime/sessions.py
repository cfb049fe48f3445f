"""Remembers which sessions have started, so that a plugin that has lost its variables can be told again."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from hookfold.host.base.values import Value
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.host.pool.loaded import LoadedPlugin

if TYPE_CHECKING:
    from hookfold.host.runtime.engine import Engine

_MAX_SESSIONS = 256


class Sessions:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._started: dict[str | None, Value] = {}

    async def note(self, dispatch: Dispatch) -> None:
        self._started.pop(dispatch.session, None)
        if dispatch.spec.session == "starts":
            self._started[dispatch.session] = dispatch.e
            if len(self._started) > _MAX_SESSIONS:
                del self._started[next(iter(self._started))]
            # A reload meanwhile did not know of this session.
            if fresh := set(self._engine.chain.plugins).difference(dispatch.chain.plugins):
                await self._tell_of(dispatch.session, dispatch.e, fresh)

    def would_tell(self, plugins: Iterable[LoadedPlugin]) -> bool:
        with self._engine.chain.lease() as lease:
            listeners = {link.plugin for link in lease.route("session.start").links}
        return bool(self._started) and any(plugin in listeners and not plugin.is_down for plugin in plugins)

    async def tell(self, plugins: Collection[LoadedPlugin]) -> None:
        for session, e in [*self._started.items()]:
            await self._tell_of(session, e, plugins)

    async def _tell_of(self, session: str | None, e: Value, plugins: Collection[LoadedPlugin]) -> None:
        """The embedder's own core does not run again."""
        if self.would_tell(plugins):
            with self._engine.chain.lease() as lease:
                engine, route = self._engine, lease.route("session.start")
                dispatch = Dispatch(engine.services, engine.api, lease, route, e, lambda e: {}, session=session)
                dispatch.audience, dispatch.core_may_decline = plugins, True
                await dispatch.run_unattended()
