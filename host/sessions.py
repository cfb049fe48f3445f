"""Remembers which sessions have started, so that a plugin that has lost its variables can be told again."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from hookfold.host.cause import NO_CAUSE
from hookfold.host.dispatch import EMBEDDER, Dispatch
from hookfold.host.plugin import Plugin
from hookfold.host.values import Value

if TYPE_CHECKING:
    from hookfold.host.engine import Engine

_MAX_SESSIONS = 256


class Sessions:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._started: dict[str | None, Value] = {}

    def note(self, dispatch: Dispatch) -> None:
        self._started.pop(dispatch.session, None)
        if dispatch.spec.name == "session.start":
            self._started[dispatch.session] = dispatch.e
            if len(self._started) > _MAX_SESSIONS:
                del self._started[next(iter(self._started))]

    def would_tell(self, plugins: Iterable[Plugin]) -> bool:
        listeners = {link.plugin for link in self._engine.seating.route("session.start").links}
        return bool(self._started) and any(plugin in listeners and not plugin.down for plugin in plugins)

    async def tell(self, plugins: Collection[Plugin]) -> None:
        """The embedder's own core does not run again."""
        for session, e in [*self._started.items()] if self.would_tell(plugins) else ():
            seating = self._engine.seating
            route = seating.route("session.start")
            dispatch = Dispatch(self._engine, seating, route, e, lambda e: {}, EMBEDDER, session, NO_CAUSE)
            dispatch.audience, dispatch.core_may_decline = plugins, True
            await self._engine.run_unattended(dispatch)
