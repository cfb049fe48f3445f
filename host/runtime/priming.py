"""Remembers which sessions are open, and primes plugins with them. `pool/priming.py` says why, and has the states."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import anyio

from hookfold.host.base.values import NO_CAUSE, Value
from hookfold.host.dispatch.authors import DispatchResult
from hookfold.host.dispatch.core import Declined
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.host.dispatch.request import Audience, Request, submit_unattended
from hookfold.host.pool.blame import STRIKES
from hookfold.host.pool.life import WorkerState
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.priming import Priming, Receipts

if TYPE_CHECKING:
    from hookfold.host.runtime.engine import Engine

_MAX_SESSIONS = 4_096
_EVENT = "session.start"
#: Deeper than any dispatch, so that priming queues behind none of those that wait for it.
_DEPTH = 1_000_000
_SLOW_SECONDS = 1.0
_POLL_SECONDS = 0.1
#: Before each further try at a plugin whose priming is hindered. It is stuck once they are long.
_PAUSE_SECONDS = (0, 0.1, 1, 2, 5, 15, 60)


class _Start(NamedTuple):
    """A session's `session.start`, as the embedder raised it."""

    e: Value
    cwd: str | None


class Primer:
    """Keeps a host's open sessions, and runs one task for each plugin that is being primed. The engine owns it."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        #: The open sessions, oldest first; and those of them whose `session.start` is in flight.
        self._open: dict[str | None, _Start] = {}
        self._starting: set[str | None] = set()
        #: For each plugin that is being primed: the sessions that it is owed, in order, and what is set at the end.
        self._owed: dict[LoadedPlugin, dict[str | None, None]] = {}
        self._ended: dict[LoadedPlugin, anyio.Event] = {}

    async def run_session_event(self, dispatch: Dispatch) -> DispatchResult:
        """Run the embedder's `session.start` or `session.end`. It opens or closes the session however it ends."""
        if dispatch.spec.session == "starts":
            return await self._start_session(dispatch)
        try:
            return await dispatch.run()
        finally:
            self._open.pop(dispatch.request.session, None)

    async def _start_session(self, dispatch: Dispatch) -> DispatchResult:
        session = dispatch.request.session
        self._open.pop(session, None)
        self._open[session] = _Start(dispatch.e, dispatch.request.cwd)
        if len(self._open) > _MAX_SESSIONS:
            del self._open[next(iter(self._open))]
        self._starting.add(session)
        receipts, ended = Receipts(), None
        try:
            ended = await dispatch.replaced(receipts=receipts).run()
            return ended
        finally:
            self._starting.discard(session)
            self.prime(_missed_by(dispatch, ended, receipts), [session])

    def prime_restarted(self, plugins: Iterable[LoadedPlugin]) -> None:
        """Prime plugins whose worker has restarted. A start in flight is replayed, or made up for when it ends."""
        self.prime(plugins, [session for session in self._open if session not in self._starting])

    def prime(self, plugins: Iterable[LoadedPlugin], sessions: Iterable[str | None] | None = None) -> None:
        """Queue a `session.start` for each plugin. With no sessions given, use every open one.

        Each plugin is primed by itself, so that none can keep the event from another.
        """
        owed = dict.fromkeys(self._open if sessions is None else sessions)
        if not owed:
            return
        for plugin in [plugin for plugin in plugins if self._listens(plugin)]:
            self._owed[plugin] = owed | self._owed.get(plugin, {})
            if plugin.is_primed:
                self._move(plugin, Priming.UNDER_WAY)
                self._ended[plugin] = anyio.Event()
                self._engine.services.spawn(self._send_all, plugin)
                self._engine.services.spawn(self._note_if_slow, plugin, self._ended[plugin])

    async def wait_until_primed(self, plugins: Iterable[LoadedPlugin]) -> None:
        """Wait for these plugins, but no longer than a dispatch would."""
        with anyio.move_on_after(self._engine.chain.limits.wait_ms / 1000):
            for ended in [self._ended[plugin] for plugin in plugins if plugin in self._ended]:
                await ended.wait()

    def _listens(self, plugin: LoadedPlugin) -> bool:
        if plugin.is_down or self._engine.is_closed or (chain := self._engine.chain_with(plugin)) is None:
            return False
        with chain.lease() as lease:
            return any(link.plugin is plugin for link in lease.route(_EVENT).all_links)

    def _move(self, plugin: LoadedPlugin, state: Priming) -> None:
        plugin.move_priming_to(state)
        if plugin.holders:
            self._engine.pool.worker_of(plugin).note_priming()

    async def _note_if_slow(self, plugin: LoadedPlugin, ended: anyio.Event) -> None:
        with anyio.move_on_after(min(_SLOW_SECONDS, plugin.limits.wait_ms / 2000)):
            await ended.wait()
        if not ended.is_set() and plugin.priming is Priming.UNDER_WAY:
            self._move(plugin, Priming.SLOW)

    async def _send_all(self, plugin: LoadedPlugin) -> None:
        """Send the plugin each session that it is owed, and try again those that were hindered.

        A restart meanwhile makes them all owed again, but one on which the plugin itself wedged or crashed is skipped.
        """
        self._engine.services.depth.set(_DEPTH)
        fatal: set[str | None] = set()
        tries: Counter[str | None] = Counter()
        try:
            while self._owed[plugin] and len(fatal) < STRIKES and self._listens(plugin):
                session = next(iter(self._owed[plugin]))
                del self._owed[plugin][session]
                if session not in self._open or session in fatal:
                    continue
                strikes = plugin.strikes
                why_missed = await self._send(plugin, session)
                if plugin.strikes > strikes:
                    fatal.add(session)
                elif why_missed is not None and self._is_running(plugin):  # if not, its restart will prime it
                    self._owed[plugin][session] = None
                    plugin.why_unprimed = why_missed
                    await self._pause(plugin, session, tries[session])
                    tries[session] += 1
        finally:
            del self._owed[plugin]
            self._ended.pop(plugin).set()
            self._move(plugin, Priming.PRIMED)

    async def _pause(self, plugin: LoadedPlugin, session: str | None, tries: int) -> None:
        """Wait before the next try, or until the session has ended."""
        seconds = _PAUSE_SECONDS[min(tries, len(_PAUSE_SECONDS) - 1)]
        if seconds > _SLOW_SECONDS and plugin.priming is not Priming.STUCK:
            msg = f"{plugin.name} has not received {_EVENT}, so its hooks cannot run: {plugin.why_unprimed}"
            self._engine.census.note("warning", msg, plugin=plugin.name, tier=plugin.tier)
            self._move(plugin, Priming.STUCK)
            self._ended[plugin].set()
        with anyio.move_on_after(seconds):
            while session in self._open:
                await anyio.sleep(_POLL_SECONDS)

    def _is_running(self, plugin: LoadedPlugin) -> bool:
        return bool(plugin.holders) and self._engine.pool.worker_of(plugin).state is WorkerState.READY

    async def _send(self, plugin: LoadedPlugin, session: str | None) -> str | None:
        """Send one session to one plugin, and return what hindered that. The embedder's core does not run again."""
        engine, start, receipts = self._engine, self._open[session], Receipts()
        chain = engine.chain_with(plugin)
        assert chain is not None
        request = Request(
            _EVENT,
            start.e,
            lambda e: Declined({}),
            session=session,
            cwd=start.cwd,
            cause=NO_CAUSE._replace(priming=plugin.id),
            audience=Audience([plugin]),
            receipts=receipts,
            id=engine.services.new_dispatch_id(),
        )
        with chain.lease() as lease:
            await submit_unattended(engine.services, engine.submit, request, lease)
        return receipts.why_missed(plugin)


def _missed_by(start: Dispatch, ended: DispatchResult | None, receipts: Receipts) -> list[LoadedPlugin]:
    """Return the plugins that should know of a session after its start, and do not.

    An outer hook may have answered in a plugin's place, or a restart may have cost it what it had received. One that a
    managed hook jumped over was meant to miss it.
    """
    jumped = {entry.plugin for entry in ended.answer.trace if entry._is_bypassed} if ended else set()
    owed = {link.plugin for link in start.route.all_links if link.could_match(start.e.data)}
    return [plugin for plugin in owed if plugin.name not in jumped and not receipts.still_knows(plugin)]
