"""One attempt at a chain.

`plugins/admission.py` decides what the sources and the configuration allow. This adds what only running can show: it
has each plugin judged on `plugin.register`, loads it into a worker, and folds `engine.create`. Whatever fails there
goes back to the admission, which says what stands in its place.
"""

import contextlib
from collections.abc import Collection
from typing import Any, NamedTuple

import anyio

from hookfold.host.base.errors import LoadError
from hookfold.host.base.values import Answer
from hookfold.host.config.commands import Commands
from hookfold.host.config.config import Config
from hookfold.host.dispatch.chain import Chain, Lease
from hookfold.host.dispatch.core import Core
from hookfold.host.dispatch.request import Audience, Request
from hookfold.host.plugins.admission import Running, admit
from hookfold.host.plugins.plugin import Plugin
from hookfold.host.pool.loaded import LoadedPlugin, PluginState
from hookfold.host.runtime.engine import Engine
from hookfold.protocol.catalogue import API_NOUNS
from hookfold.protocol.events import MANAGED
from hookfold.protocol.patterns import PatternError, select


class _Objection(NamedTuple):
    """A refusal by a judge, which is a hook on `plugin.register`."""

    why: str
    #: Whether a managed judge meant it, as against a user's judge, or one that failed.
    is_policy: bool


class Loader:
    """Runs one load of one host, and is dropped when `run` has ended.

    `previous` is what was running before, which a plugin that fails now falls back on.
    """

    def __init__(
        self,
        engine: Engine,
        config: Config,
        commands: Commands,
        listed: list[Plugin],
        previous: list[LoadedPlugin] | None,
        *,
        forgives_users: bool,
    ) -> None:
        self._engine = engine
        self._config = config
        self._commands = commands
        self._loaded = {plugin.listed: plugin for plugin in previous or ()}
        down = [plugin.listed for plugin in self._loaded.values() if plugin.is_down]
        running = None if previous is None else Running(list(self._loaded), down)
        self._loaded |= {plugin: engine.new_plugin(plugin) for plugin in listed}
        self.admission = admit(listed, engine.events, running, forgives_users=forgives_users)
        #: Those that no judge has been asked about yet, and those that a worker has yet to answer for.
        self._unjudged = set(self.admission.admitted)
        self._loading: dict[Plugin, anyio.Event] = {}
        #: Keeps the plugins loaded until the new chain holds them.
        self._holds = contextlib.ExitStack()
        self._withheld: frozenset[str] = frozenset()

    async def run(self) -> Lease:
        """Return a lease on the new chain. Raises LoadError if a plugin that may not be left out does not load."""
        self._engine.require_open()
        with self._engine.pool.loading(), self._holds:
            self._report()
            screened = list(self.admission.admitted)
            others = [plugin for plugin in screened if not plugin.is_managed]
            for plugin in screened:
                if plugin.is_managed:
                    await self._load(plugin)
            if any(_may_hear(plugin, "plugin.", "engine.") for plugin in others):
                await self._withhold_during_load(screened)
            for plugin in others:
                await self._load(plugin)
            await self._finish_loads()
            await self._settle()
            return self._lease(self.admission.refused)

    def _report(self) -> None:
        """Write the admission's new refusals to the census, and end the load if one is fatal."""
        while self.admission.notes:
            plugin, msg = self.admission.notes.pop(0)
            self._engine.census.note("refused", msg, plugin=plugin.name, tier=plugin.tier, hash=plugin.source.digest)
        if self.admission.fatal:
            raise LoadError(self.admission.fatal[0])

    def _refuse(self, plugin: Plugin, why: str, *, is_excluded: bool = False) -> Plugin | None:
        """Refuse a plugin, and return the old version that stands in its place, if there is one."""
        old = self.admission.refuse(plugin, why, is_excluded=is_excluded)
        self._report()
        return old

    def _judged(self) -> list[Plugin]:
        return [plugin for plugin in self.admission.admitted if plugin not in self._unjudged]

    async def _load(self, plugin: Plugin) -> None:
        """Have a plugin judged, and begin to load it. If it is refused, do the same for any old version of it."""
        if (objection := await self._judge(plugin)) is not None:
            if old := self._refuse(plugin, objection.why, is_excluded=objection.is_policy):
                self._unjudged.add(old)
                await self._load(old)
            return
        self._engine.require_open()
        pool = self._engine.pool
        loaded = self._loaded[plugin]
        if loaded.state is PluginState.NEW:
            self._loading[plugin] = pool.load(loaded)
        pool.hold(loaded)
        self._holds.callback(pool.release, loaded)
        self._unjudged.remove(plugin)
        if _may_hear(plugin, "plugin."):
            await self._finish_loads()  # it judges the rest; without a judge, they all load at once

    async def _finish_loads(self) -> None:
        """Wait for the loads that have begun, and refuse each plugin whose load failed."""
        for plugin, has_answered in self._loading.items():
            await has_answered.wait()
            loaded = self._loaded[plugin]
            self._engine.pool.worker_of(loaded).raise_if_cannot_start()
            why = loaded.why if loaded.state is PluginState.REFUSED else self._mismatched_hook(loaded)
            if why:
                self._refuse(plugin, why)
        self._loading.clear()

    def _mismatched_hook(self, plugin: LoadedPlugin) -> str | None:
        """Check the hooks as they were registered, since the analysis cannot always tell whether one is a generator."""
        events = plugin.listed.events_among(self.admission.events)
        try:
            for hook in plugin.hooks:
                if not hook.provides:
                    select(hook.pattern, events, generator=hook.generator)
        except PatternError as error:
            return str(error)
        return None

    def _lease(self, refused: list[Plugin]) -> Lease:
        """Return a lease on a chain of the plugins that have loaded so far."""
        loaded = [self._loaded[plugin] for plugin in self._judged() if plugin not in self._loading]
        engine = self._engine
        return Chain(engine.pool, loaded, refused, engine.events, self._config, self._commands, self._withheld).lease()

    async def _judge(self, plugin: Plugin) -> _Objection | None:
        """Raise `plugin.register`. Each rank is asked apart, or a user's hook could answer for an `append` judge."""
        permissions = self._loaded[plugin].grant.held.granted()
        e: dict[str, Any] = {"name": plugin.name, "tier": plugin.tier, "permissions": permissions}
        e["uses"] = plugin.source.inventory.uses()
        if plugin.source.manifest.version is not None:
            e["version"] = plugin.source.manifest.version
        candidates = [judge for judge in self._judged() if _may_hear(judge, "plugin.")]
        if plugin.is_sealed:
            candidates = [judge for judge in candidates if not judge.is_the_users]
        for rank in (MANAGED, {"builtin"}, {"user"}):
            judges = [self._loaded[judge] for judge in candidates if judge.tier in rank]
            if not judges:
                continue
            with self._lease([]) as lease:
                answer = await self._dispatch(lease, "plugin.register", e, lambda e: {"allow": True}, judges)
            verdict = answer.result()
            if "refuse" in verdict:
                refusers = [entry for entry in answer.trace if "refuse" in (entry.returned or ())]
                has_failed = bool(refusers) and refusers[-1].outcome == "caught"
                if has_failed and self.admission.is_running(plugin):
                    continue  # a judge's failure is no verdict on a plugin that has been admitted before
                why = f"refused by {refusers[-1].plugin if refusers else 'a judge'}: {verdict['refuse']}"
                return _Objection(why, is_policy=rank is MANAGED and not has_failed)
        return None

    async def _dispatch(
        self, lease: Lease, event: str, e: dict[str, Any], core: Core, audience: Collection[LoadedPlugin] | None = None
    ) -> Answer:
        request = Request(event, e, core, audience=None if audience is None else Audience(audience))
        return (await self._engine.submit(request, lease)).answer

    async def _withhold_during_load(self, coming: list[Plugin]) -> None:
        """Ask the managed tiers about nouns first, since hooks on the load's own events make `api` calls too."""
        if any(_may_hear(plugin, "engine.") for plugin in self._judged()):
            await self._finish_loads()
            with self._lease([]) as lease:
                await self._fold_nouns(lease, coming)

    async def _settle(self) -> None:
        """Check dependencies and raise `engine.create`, again and again until no refusal leads to another."""
        while True:
            self.admission.settle()
            self._report()
            with self._lease(self.admission.refused) as lease:
                if await self._fold_nouns(lease, [plugin.listed for plugin in lease.chain.plugins]):
                    return

    async def _fold_nouns(self, lease: Lease, plugins: list[Plugin]) -> bool:
        """Raise `engine.create`. Return False if a hook failed, which costs its plugin its place."""
        if not lease.route("engine.create").plans:
            self._withheld = frozenset()
            return True
        # The shipped guards cannot judge a path without the noun `hookfold`, so it is not offered for withholding.
        nouns = (API_NOUNS - {"hookfold"}) | {
            name.partition(".")[0] for plugin in plugins for name in plugin.source.inventory.provides
        }
        e = {"plugins": [plugin.name for plugin in plugins]}
        answer = await self._dispatch(lease, "engine.create", e, lambda e: {"nouns": sorted(nouns)})
        for entry in reversed(answer.trace):
            is_cut = entry.tier == "core" or (entry.outcome == "rejected" and answer.error is None)
            if not (entry.outcome in ("passed", "returned") or is_cut or entry._is_bypassed):
                plugin = next(plugin.listed for plugin in lease.chain.plugins if plugin.name == entry.plugin)
                why = f"its hook on engine.create failed: {entry.reason}"
                # If it has not changed, something else has made it fail.
                if self.admission.is_running(plugin) and not self.admission.is_forgiven(plugin):
                    raise LoadError(f"{plugin.name} would have been left out: {why}")
                self._refuse(plugin, why)
                return False
        self._withheld = nouns - frozenset(answer.result()["nouns"])
        return True


def _may_hear(plugin: Plugin, *nouns: str) -> bool:
    """Return whether a plugin's source has a pattern that could select an event of one of these nouns."""
    return any(use.pattern.startswith(("*", "!", *nouns)) for use in plugin.source.inventory.hooks)
