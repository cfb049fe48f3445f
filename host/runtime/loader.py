"""One attempt at a chain: has each plugin judged, loads it into its worker, and settles who keeps a seat."""

import contextlib
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import anyio
import anyio.to_thread

from hookfold.host.base.errors import LoadError
from hookfold.host.base.values import Answer
from hookfold.host.config.commands import Commands
from hookfold.host.config.config import Config
from hookfold.host.dispatch.chain import Chain, Lease
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.host.dispatch.state import Core, checked_input
from hookfold.host.plugins.order import dependency_problems
from hookfold.host.plugins.plugin import Plugin
from hookfold.host.pool.loaded import LoadedPlugin, PluginState
from hookfold.host.runtime.engine import Engine
from hookfold.protocol.catalogue import API_NOUNS, call_spec
from hookfold.protocol.events import MANAGED
from hookfold.protocol.patterns import PatternError, select
from hookfold.sandbox.analysis import check_patterns


class _Claim(NamedTuple):
    """What only one plugin can have: a name, or else a call that it provides."""

    name: str
    is_name: bool


def _claims(plugin: LoadedPlugin) -> list[_Claim]:
    return [_Claim(plugin.name, True), *(_Claim(name, False) for name in plugin.inventory.provides)]


def _rank(plugin: LoadedPlugin) -> int:
    """A higher one takes a claim from a running plugin."""
    if plugin.is_shadow:
        return -1
    return 2 if plugin.listed.is_managed else int(plugin.listed.listing.author == "managed")


class Load:
    """One load. `previous` is what was seated before, which a plugin that fails now falls back on.

    With `forgives_users`, a user's plugin that cannot be seated is left out, where it would have failed the load.
    """

    def __init__(
        self,
        engine: Engine,
        config: Config,
        commands: Commands,
        previous: list[LoadedPlugin] | None,
        *,
        forgives_users: bool = False,
    ) -> None:
        self.commands, self._forgives_users = commands, forgives_users
        self.engine, self.config, self.is_reload = engine, config, previous is not None
        self.previous = {(plugin.tier, plugin.source.path): plugin for plugin in previous or ()}
        self.admitted: list[LoadedPlugin] = []
        self.refused: list[Plugin] = []
        self.errors: dict[LoadedPlugin, str] = {}
        #: Whether a required plugin is no longer listed. It stays if what may be meant to replace it does not load.
        self._drops_a_requirement = False
        self._holds = contextlib.ExitStack()
        self._withheld: frozenset[str] = frozenset()
        self._loading: dict[LoadedPlugin, anyio.Event] = {}

    async def run(self, listed: list[Plugin]) -> Lease:
        engine = self.engine
        engine.require_open()
        with engine.pool.loading(), self._holds:
            paths = {(plugin.tier, plugin.source.path) for plugin in listed}
            self._drops_a_requirement = any(
                self.previous[key].listed.is_required for key in self.previous.keys() - paths
            )
            candidates = [engine.new_plugin(plugin) for plugin in listed]
            screened = self._screen(candidates)
            for plugin in (plugin for plugin in screened if plugin.listed.is_managed):
                await self._admit(plugin)
            others = [plugin for plugin in screened if not plugin.listed.is_managed]
            if any(_may_hear(plugin, "plugin.", "engine.") for plugin in others):
                await self._withhold_during_load(screened)
            for plugin in others:
                await self._admit(plugin)
            await self._finish_loads()
            await self._settle_seats()
            return self._lease(self.refused)

    def _screen(self, candidates: list[LoadedPlugin]) -> list[LoadedPlugin]:
        """Refuse what the sources alone rule out."""
        provided = {name: call_spec(name) for plugin in candidates for name in plugin.inventory.provides}
        self.events = {**provided, **self.engine.events}
        versions = [plugin for plugin in map(self._version_to_use, candidates) if plugin]
        holders = self._standing_claims(versions)
        screened = []
        for version in sorted(versions, key=lambda version: version.is_shadow):  # a shadow takes no other's claim
            plugin: LoadedPlugin | None = version
            while plugin and (why := self._conflict(plugin, holders)):
                plugin = self._refuse(plugin, why)
            if plugin:
                holders.update(dict.fromkeys(_claims(plugin), plugin))
                screened.append(plugin)
        seats = [(plugin.tier, plugin.source.path) for plugin in candidates]
        screened.sort(key=lambda plugin: seats.index((plugin.tier, plugin.source.path)))
        self._mend_dependencies(screened)
        return screened

    def _old(self, plugin: LoadedPlugin) -> LoadedPlugin | None:
        return self.previous.get((plugin.tier, plugin.source.path))

    def _standing_claims(self, versions: list[LoadedPlugin]) -> dict[_Claim, LoadedPlugin]:
        """A running plugin keeps its name and its nouns, wherever a newcomer is listed."""
        olds = ((plugin, old) for plugin in versions if (old := self._old(plugin)))
        return {claim: plugin for plugin, old in olds for claim in _claims(plugin) if claim in _claims(old)}

    def _conflict(self, plugin: LoadedPlugin, holders: dict[_Claim, LoadedPlugin]) -> str | None:
        for claim in _claims(plugin):
            holder = holders.get(claim)
            is_free = holder is None or (holder.tier, holder.source.path) == (plugin.tier, plugin.source.path)
            is_free = is_free or (holder is not None and _rank(plugin) > _rank(holder))
            if not claim.is_name and (not is_free or claim.name in self.engine.events):
                return f"{claim.name} is provided already"
            if holder is not None and not is_free:
                return holder.listed.why_name_is_taken()
        return None

    def _mend_dependencies(self, plugins: list[LoadedPlugin]) -> None:
        """An edit goes back before it costs a running plugin its seat."""
        while problems := dependency_problems(plugins):
            running = [plugin for plugin in problems if plugin is self._old(plugin)]
            missing = {name for plugin in running for name in plugin.source.manifest.dependencies}
            missing -= {plugin.name for plugin in plugins}
            renamed = {
                plugin: f"it has a new name, and another plugin depends on {old.name}"
                for plugin in plugins
                if (old := self._old(plugin)) and old.name in missing
            }
            edited = {plugin: why for plugin, why in problems.items() if plugin not in running}
            for plugin, why in (renamed or edited or problems).items():
                self._replace(plugins, plugin, why)

    def _version_to_use(self, plugin: LoadedPlugin) -> LoadedPlugin | None:
        old = self._old(plugin)
        if plugin.listed.left_out:
            self._leave_out(plugin)
            return None
        problems = map(str, check_patterns(plugin.inventory.hooks, plugin.listed.events_among(self.events)))
        if why := "; ".join(filter(None, [plugin.listed.refusal, *problems])):
            return self._refuse(plugin, why)
        return old if old and not old.is_down and old.listed.is_same_as(plugin.listed) else plugin

    def _leave_out(self, plugin: LoadedPlugin) -> None:
        listed = plugin.listed
        if listed.is_essential and not self._is_forgiven(plugin):
            raise LoadError(f"{plugin.name} ({plugin.source.path}) is required, but {listed.refusal}")
        if listed.left_out == "refused":
            msg = f"{plugin.name} did not load: {listed.refusal}"
            self.engine.census.note("refused", msg, plugin=plugin.name, tier=plugin.tier, hash=plugin.source.digest)
        self.refused.append(listed)

    def _is_forgiven(self, plugin: LoadedPlugin) -> bool:
        return self._forgives_users and plugin.listed.is_the_users and not self._is_sealed(plugin)

    def _is_sealed(self, plugin: LoadedPlugin) -> bool:
        return self.config.is_sealed(plugin.tier, plugin.listed.names)

    def _refuse(self, plugin: LoadedPlugin, why: str) -> LoadedPlugin | None:
        """Gives the old version, if that takes its place."""
        old = self._old(plugin)
        is_unpinned = old is not None and plugin.listed.pin not in (None, old.listed.sha256)
        kept = old if old is not plugin and not is_unpinned else None
        msg = f"{plugin.name} did not load{', and its old version is kept' if kept else ''}: {why}"
        self.engine.census.note("refused", msg, plugin=plugin.name, tier=plugin.tier, hash=plugin.source.digest)
        if kept:
            self.errors[kept] = f"the reload failed, and the old version is kept: {why}"
            return kept
        is_essential = plugin.listed.is_essential or (
            old is not None and old.listed.is_essential and not plugin.is_shadow
        )
        may_be_a_successor = self._drops_a_requirement and plugin.listed.is_required
        if is_essential and (not self.is_reload or old or may_be_a_successor) and not self._is_forgiven(plugin):
            raise LoadError(f"{plugin.name} ({plugin.source.path}) did not load: {why}")
        self.refused.append(plugin.listed.refused(why))
        return None

    async def _admit(self, plugin: LoadedPlugin) -> None:
        if (objection := await self._judge(plugin)) is not None:
            if old := self._refuse(plugin, objection):
                await self._admit(old)
            return
        self.engine.require_open()
        pool = self.engine.pool
        if plugin.state is PluginState.NEW:
            self._loading[plugin] = pool.load(plugin)
        pool.hold(plugin)
        self._holds.callback(pool.release, plugin)
        self.admitted.append(plugin)
        if _may_hear(plugin, "plugin."):
            await self._finish_loads()  # it judges the rest; without a judge, they all load at once

    async def _finish_loads(self) -> None:
        for plugin, loaded in self._loading.items():
            await loaded.wait()
            self.engine.pool.worker_of(plugin).require_able()
            if why := (plugin.why if plugin.state is PluginState.REFUSED else None) or self._mismatched_hook(plugin):
                self._replace(self.admitted, plugin, why)
        self._loading.clear()

    def _mismatched_hook(self, plugin: LoadedPlugin) -> str | None:
        """The analysis cannot always tell whether a hook is a generator."""
        try:
            for hook in plugin.hooks:
                if not hook.provides:
                    select(hook.pattern, plugin.listed.events_among(self.events), generator=hook.generator)
        except PatternError as error:
            return str(error)
        return None

    def _replace(self, plugins: list[LoadedPlugin], plugin: LoadedPlugin, why: str) -> None:
        position = plugins.index(plugin)
        old = self._refuse(plugin, why)
        plugins[position : position + 1] = [old] if old else []

    def _lease(self, refused: list[Plugin]) -> Lease:
        """On a chain of the plugins that have loaded so far."""
        loaded = [plugin for plugin in self.admitted if plugin not in self._loading]
        return Chain(
            self.engine.pool, loaded, refused, self.engine.events, self.config, self.commands, self._withheld
        ).lease()

    async def _judge(self, plugin: LoadedPlugin) -> str | None:
        """Each rank is asked apart, or a user's hook could answer in place of an `append` judge beneath it."""
        e: dict[str, Any] = {"name": plugin.name, "tier": plugin.tier, "permissions": plugin.grant.held.granted()}
        e["uses"] = plugin.inventory.uses()
        if plugin.source.manifest.version is not None:
            e["version"] = plugin.source.manifest.version
        bench = [judge for judge in self.admitted if _may_hear(judge, "plugin.")]
        if self._is_sealed(plugin):
            bench = [judge for judge in bench if not judge.listed.is_the_users]
        for rank in (MANAGED, {"builtin"}, {"user"}):
            if judges := [judge for judge in bench if judge.tier in rank]:
                with self._lease([]) as lease:
                    answer = await self._dispatch(lease, "plugin.register", e, lambda e: {"allow": True}, judges)
                if "refuse" in (verdict := answer.result()):
                    refusers = [entry for entry in answer.trace if "refuse" in (entry.returned or ())]
                    if plugin is self._old(plugin) and refusers and refusers[-1].outcome == "caught":
                        continue  # a judge's failure is no verdict on a plugin that has been admitted before
                    return f"refused by {refusers[-1].plugin if refusers else 'a judge'}: {verdict['refuse']}"
        return None

    async def _dispatch(
        self, lease: Lease, event: str, e: dict[str, Any], core: Core, audience: Collection[LoadedPlugin] | None = None
    ) -> Answer:
        route = lease.route(event)
        value = checked_input(lease.chain, route.spec, e)
        dispatch = Dispatch(self.engine.services, self.engine.api, lease, route, value, core)
        dispatch.audience = audience
        return await dispatch.run()

    async def _withhold_during_load(self, coming: list[LoadedPlugin]) -> None:
        """Hooks on the load's own events make `api` calls too, so the managed tiers are asked about nouns first."""
        if any(_may_hear(plugin, "engine.") for plugin in self.admitted):
            await self._finish_loads()
            with self._lease([]) as lease:
                await self._fold_nouns(lease, coming)

    async def _settle_seats(self) -> None:
        while True:
            self._mend_dependencies(self.admitted)
            claims = [claim for plugin in self.admitted for claim in _claims(plugin)]
            if twice := next((claim for claim, count in Counter(claims).items() if count > 1), None):
                why = f"an old version that is kept and another plugin both claim {twice.name}"
                if not self._is_forgiven(last := [plugin for plugin in self.admitted if twice in _claims(plugin)][-1]):
                    raise LoadError(why)
                self._replace(self.admitted, last, why)
                continue
            with self._lease(self.refused) as lease:
                if await self._fold_nouns(lease, lease.chain.plugins):
                    return

    async def _fold_nouns(self, lease: Lease, plugins: list[LoadedPlugin]) -> bool:
        """False if a hook failed, which costs its plugin its seat."""
        if not lease.route("engine.create").legs:
            self._withheld = frozenset()
            return True
        nouns = API_NOUNS | {name.partition(".")[0] for plugin in plugins for name in plugin.inventory.provides}
        e = {"plugins": [plugin.name for plugin in plugins]}
        answer = await self._dispatch(lease, "engine.create", e, lambda e: {"nouns": sorted(nouns)})
        for entry in reversed(answer.trace):
            is_cut = entry.tier == "core" or (entry.outcome == "rejected" and answer.error is None)
            if not (entry.outcome in ("passed", "returned") or is_cut or entry._is_bypassed):
                plugin = next(plugin for plugin in lease.chain.plugins if plugin.name == entry.plugin)
                why = f"its hook on engine.create failed: {entry.reason}"
                # If it has not changed, something else has made it fail.
                if plugin is self._old(plugin) and not self._is_forgiven(plugin):
                    raise LoadError(f"{plugin.name} would have lost its seat: {why}")
                self._replace(self.admitted, plugin, why)
                return False
        self._withheld = nouns - frozenset(answer.result()["nouns"])
        return True


def _may_hear(plugin: LoadedPlugin, *nouns: str) -> bool:
    return any(use.pattern.startswith(("*", "!", *nouns)) for use in plugin.inventory.hooks)
