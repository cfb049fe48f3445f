"""The one answer to "what would load?".

`admit` decides all that can be decided without running a plugin: whose source and settings are sound, who holds each
name and each provided call, whose dependencies are there, and where a running version stays because its successor is
faulty. It reads no file and starts nothing, so `audit`, `trust` and the `plugin` commands get the answer that a host
would. The loader goes on from there, and reports what only running shows through `Admission.refuse`.

Two rules run through it. A faulty edit costs only itself: the edit goes back before a running plugin loses its place.
And a plugin that may not be left out (`Plugin.is_essential`) is never dropped quietly: it is named in `fatal`, or,
where the user's plugins are forgiven, stays in `refused` for the caller to act on.
"""

import difflib
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec

from hookfold.host.plugins.order import chain_order, dependency_problems
from hookfold.host.plugins.plugin import Plugin
from hookfold.protocol.catalogue import CATALOGUE, RESERVED_NOUNS, call_spec
from hookfold.protocol.events import TIERS, EventSpec
from hookfold.protocol.layers import is_for_lack_of_wall
from hookfold.sandbox.analysis.source import check_patterns


class Running(NamedTuple):
    """The plugins of the chain that a reload would replace. Those that are `down` are loaded afresh."""

    plugins: Collection[Plugin]
    down: Collection[Plugin] = ()


class _Claim(NamedTuple):
    """What only one plugin can have: a name, or else a call that it provides."""

    name: str
    is_name: bool
    #: Set for a later copy of a shipped plugin, which shares its name with the first.
    copy_for: str | None = None


def admit(
    plugins: list[Plugin],
    events: Mapping[str, EventSpec] | None,
    running: Running | None = None,
    *,
    forgives_users: bool = False,
) -> "Admission":
    """Decide which of the listed plugins load.

    `events` are the host's. None stands for any embedder's, so that a hook on an event of its own is not a mistake.
    """
    admission = Admission(plugins, events, running, forgives_users)
    admission.screen()
    return admission


class Admission:
    """Which plugins of one load are in, which are out, and why.

    `admit` makes it. A command reads it and lets it go; the loader keeps it until its chain is built.
    """

    def __init__(
        self,
        listed: list[Plugin],
        events: Mapping[str, EventSpec] | None,
        running: Running | None,
        forgives_users: bool,
    ) -> None:
        self._listed = listed
        self._forgives_users = forgives_users
        self._is_reload = running is not None
        self._previous = {plugin.listing.key: plugin for plugin in running.plugins} if running else {}
        self._down = running.down if running else ()
        self._further_copies = {plugin.listing.key for plugin in listed if plugin.is_further_copy}
        self._knows_events = events is not None
        self._own_events = events or CATALOGUE
        provided = {name: call_spec(name) for plugin in listed for name in plugin.source.inventory.provides}
        #: The host's events, and the calls that any listed plugin provides.
        self.events = {**provided, **self._own_events}
        #: The versions that load, as listed.
        self.admitted: list[Plugin] = []
        #: Those that are left out, each with its `refusal`.
        self.refused: list[Plugin] = []
        #: Each running version that stays in place of a faulty successor, with what is wrong with that one.
        self.kept: dict[Plugin, str] = {}
        #: Each refusal so far, in the census's words.
        self.notes: list[tuple[Plugin, str]] = []
        #: Why no host may run on this admission, if none may.
        self.fatal: list[str] = []

    def in_order(self) -> list[Plugin]:
        """Return every listed plugin by tier: the admitted in the order of the chain, and then the others."""
        return sorted(chain_order(self.admitted) + self.refused, key=lambda plugin: TIERS.index(plugin.tier))

    def screen(self) -> None:
        """Refuse what the sources and the configuration alone rule out."""
        versions = [version for plugin in self._listed if (version := self._version_to_use(plugin))]
        holders = self._standing_claims(versions)
        for version in sorted(versions, key=lambda version: version.is_shadow):  # a shadow takes no other's claim
            plugin: Plugin | None = version
            while plugin and (why := self._conflict(plugin, holders)):
                plugin = self._fall_back(plugin, why)
            if plugin:
                holders.update(dict.fromkeys(self._claims(plugin), plugin))
                self.admitted.append(plugin)
        positions = {plugin.listing.key: at for at, plugin in enumerate(self._listed)}
        self.admitted.sort(key=lambda plugin: positions[plugin.listing.key])
        self._mend_dependencies()

    def refuse(self, plugin: Plugin, why: str, *, is_excluded: bool = False) -> Plugin | None:
        """Take an admitted plugin out. Return the running version, if that takes its place.

        `is_excluded` says that the managed policy turned it away, so that it no longer counts as listed.
        """
        position = self.admitted.index(plugin)
        old = self._fall_back(plugin, why, is_excluded=is_excluded)
        self.admitted[position : position + 1] = [old] if old else []
        return old

    def settle(self) -> None:
        """After refusals, refuse in turn whatever has lost a dependency or clashes with an old version that stays."""
        while True:
            self._mend_dependencies()
            counts = Counter(claim for plugin in self.admitted for claim in self._claims(plugin))
            if (twice := next((claim for claim, count in counts.items() if count > 1), None)) is None:
                return
            why = f"an old version that is kept and another plugin both claim {twice.name}"
            claimants = [plugin for plugin in self.admitted if twice in self._claims(plugin)]
            loser = min(reversed(claimants), key=lambda plugin: (_rank(plugin), self.is_running(plugin)))
            if not self.is_forgiven(loser):
                self.fatal.append(why)
                return
            self.refuse(loser, why)

    def is_running(self, plugin: Plugin) -> bool:
        """Return whether this very version is in the chain that is being replaced."""
        return plugin is self._old(plugin)

    def is_forgiven(self, plugin: Plugin) -> bool:
        """Return whether the host may open without this plugin, even if it is essential."""
        return self._forgives_users and plugin.is_the_users and not plugin.is_sealed

    def _claims(self, plugin: Plugin) -> list[_Claim]:
        """Return the plugin's name and the calls that it provides.

        Whether it is a further copy goes by this load's listing, also for an old version that stays.
        """
        copy_for = plugin.listing.author if plugin.listing.key in self._further_copies else None
        calls = (_Claim(call, is_name=False) for call in plugin.source.inventory.provides)
        return [_Claim(plugin.name, is_name=True, copy_for=copy_for), *calls]

    def _old(self, plugin: Plugin) -> Plugin | None:
        """Return the running version of the same listing, if there is one."""
        return self._previous.get(plugin.listing.key)

    def _version_to_use(self, plugin: Plugin) -> Plugin | None:
        """Return the listed version, or the running one if nothing changed or the edit is faulty, or None."""
        if plugin.left_out:
            self._leave_out(plugin)
            return None
        hooks = plugin.source.inventory.hooks
        if not self._knows_events:
            hooks = [hook for hook in hooks if not _may_be_the_embedders(hook.pattern)]
        problems = map(str, check_patterns(hooks, plugin.events_among(self.events)))
        if why := "; ".join(filter(None, [plugin.refusal, *problems])):
            return self._fall_back(plugin, why)
        old = self._old(plugin)
        return old if old and old not in self._down and old.is_same_as(plugin) else plugin

    def _leave_out(self, plugin: Plugin) -> None:
        """Record a plugin that the configuration itself keeps from loading."""
        if plugin.is_essential and not self.is_forgiven(plugin):
            self.fatal.append(f"{plugin.name} ({plugin.shown_path}) is required, but {plugin.refusal}")
        elif plugin.left_out == "refused":
            self.notes.append((plugin, f"{plugin.name} did not load: {plugin.refusal}"))
        self.refused.append(plugin)

    def _fall_back(self, plugin: Plugin, why: str, *, is_excluded: bool = False) -> Plugin | None:
        """Note that this version is refused. Return the running one, unless that is it or the pin rules it out."""
        old = self._old(plugin)
        if old is not None and old is not plugin and plugin.pin in (None, old.sha256) and _may_stand_for(old, plugin):
            self.notes.append((plugin, f"{plugin.name} did not load, and its old version is kept: {why}"))
            self.kept[old] = why
            return old
        self.notes.append((plugin, f"{plugin.name} did not load: {why}"))
        listed = next(listed for listed in self._listed if listed.listing.key == plugin.listing.key)
        refused = msgspec.structs.replace(plugin, refusal=why, names=listed.names)
        if old is not None and old.is_essential and not plugin.is_shadow:
            refused = msgspec.structs.replace(refused, is_guard=True)
        # A reload does not fail for a newcomer, unless it may be meant to replace a required plugin.
        is_missed = not self._is_reload or old is not None or (plugin.is_required and self._drops_a_requirement())
        # Without a wall, the machine is at fault and not the plugin, so no embedder is left to notice that by itself.
        is_needed = refused.is_essential or (is_for_lack_of_wall(why) and not (plugin.is_shadow or self._is_reload))
        if is_needed and is_missed and not self.is_forgiven(plugin):
            self.fatal.append(f"{plugin.name} ({plugin.shown_path}) did not load: {why}")
        self.refused.append(msgspec.structs.replace(refused, left_out="refused") if is_excluded else refused)
        return None

    def _drops_a_requirement(self) -> bool:
        """Return whether a required plugin that is running is no longer listed."""
        listed = {plugin.listing.key for plugin in self._listed}
        return any(plugin.is_required for key, plugin in self._previous.items() if key not in listed)

    def _standing_claims(self, versions: list[Plugin]) -> dict[_Claim, Plugin]:
        """Return the claims that running plugins keep, wherever a newcomer is listed."""
        olds = ((plugin, old) for plugin in versions if (old := self._old(plugin)))
        return {claim: plugin for plugin, old in olds for claim in self._claims(plugin) if claim in self._claims(old)}

    def _conflict(self, plugin: Plugin, holders: dict[_Claim, Plugin]) -> str | None:
        """Return why the plugin cannot have its name or one of its calls, if it cannot."""
        for claim in self._claims(plugin):
            holder = holders.get(claim)
            is_free = holder is None or holder.listing.key == plugin.listing.key or _rank(plugin) > _rank(holder)
            if not claim.is_name and (not is_free or claim.name in self._own_events):
                return f"{claim.name} is provided already"
            if holder is not None and not is_free:
                return holder.why_name_is_taken()
        return None

    def _mend_dependencies(self) -> None:
        """Refuse what lacks a dependency. An edit goes back before it costs a running plugin its place."""
        while problems := dependency_problems(self.admitted):
            running = [plugin for plugin in problems if self.is_running(plugin)]
            missing = {name for plugin in running for name in plugin.source.manifest.dependencies}
            missing -= {plugin.name for plugin in self.admitted}
            renamed = {
                plugin: f"it has a new name, and another plugin depends on {old.name}"
                for plugin in self.admitted
                if (old := self._old(plugin)) and old.name in missing
            }
            edited = {plugin: why for plugin, why in problems.items() if plugin not in running}
            for plugin, why in (renamed or edited or problems).items():
                self.refuse(plugin, why)


def _may_stand_for(old: Plugin, faulty: Plugin) -> bool:
    """Return whether old code may stay in place of its faulty successor.

    It keeps its old settings, so it may not if the configuration has since made the plugin stricter.
    """
    if old.is_shadow and not faulty.is_shadow:
        return False
    if faulty.confinement.requires_sandbox and not old.confinement.requires_sandbox:
        return False
    return old.fail == "closed" or faulty.fail != "closed"


def _rank(plugin: Plugin) -> int:
    """Return the plugin's rank. One of a higher rank takes a claim even from one that is running."""
    if plugin.is_shadow:
        return -1
    if plugin.is_managed:
        return 3
    return {"managed": 2, "project": 0}.get(plugin.listing.author, 1)


def _may_be_the_embedders(pattern: str) -> bool:
    """Return whether the pattern has a noun of its own, and is not a slip for one of hookfold's events."""
    noun = pattern.removeprefix("!").partition(".")[0]
    return noun not in RESERVED_NOUNS and not difflib.get_close_matches(pattern, CATALOGUE, 1, 0.9)
