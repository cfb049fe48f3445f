"""The chain as of one load, and the route that each event takes through it.

A `Chain` holds the loaded plugins in order. The first time that an event is raised, the chain works out its `Route`:
a `Link` for each hook that selects the event, with neighbours in one worker grouped into a `SegmentPlan`. A dispatch
holds a `Lease` on the chain that it began with, so a reload never changes a dispatch that is under way.
"""

import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.values import LiftKey
from hookfold.host.census.records import MISSED, NotRun
from hookfold.host.config.aliases import ToolAlias
from hookfold.host.config.commands import Commands
from hookfold.host.config.config import Config
from hookfold.host.dispatch.aliases import Hearing, author_of, hearings
from hookfold.host.plugins.listed import UnusedTable
from hookfold.host.plugins.order import chain_order
from hookfold.host.plugins.plugin import Plugin
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.pool import Pool
from hookfold.host.pool.worker import Worker
from hookfold.protocol import verdict
from hookfold.protocol.catalogue import BEFORE_THE_TOOL, call_spec
from hookfold.protocol.events import MANAGED, EventSpec
from hookfold.protocol.matchers import AnyOf, Equal, Fields, matches
from hookfold.protocol.messages import Plan, PlannedLink, Registration
from hookfold.protocol.patterns import PatternError, select
from hookfold.protocol.text import suggest

TIMER = call_spec("clock.timer")

_PLAIN = Hearing()
_plan_ids = itertools.count(1)


class Link:
    """One hook on one event."""

    __slots__ = (
        "plugin", "index", "key", "name", "catches", "matcher", "hearing", "fail", "tightens_only", "lift_key",
        "settled_text",
    )  # fmt: skip

    def __init__(
        self, plugin: LoadedPlugin, index: int, hook: Registration, spec: EventSpec, hearing: Hearing = _PLAIN
    ) -> None:
        self.plugin = plugin
        #: The hook's position among its plugin's, or -1 for a timer.
        self.index = index
        #: Names the hook, whichever event it hears.
        self.key = plugin.name, index
        self.name = hook.name
        self.catches = hook.catches
        self.matcher = hook.matcher
        #: For a tool that has aliases: the form in which it hears the call, and whether it only screens that.
        self.hearing = hearing
        alias = hearing.alias
        takes_default = spec.refusal is not None and not hook.provides and index >= 0
        self.fail = hook.fail or (plugin.listed.fail if takes_default else None)
        # Or a user could call any tool `Read`, and have it approved by a managed hook that approves reading.
        may_approve_alias = alias is None or alias.speaks_for(author_of(plugin))
        self.tightens_only = verdict.only_tightens(spec, plugin.tier, plugin.grant.held.approve) or (
            spec.users_only_tighten and not may_approve_alias
        )
        #: None if it is managed, since nothing that a managed hook says is ever lifted.
        author = author_of(plugin)
        self.lift_key = None if author == "managed" else LiftKey(plugin.name, author, hook.name, index)
        #: The start of its settle records' `msg`, made once.
        self.settled_text = f"hooks module {plugin.name} {spec.name} settled in "

    def could_match(self, e: Any) -> bool:
        """Return whether its matcher may take the event. Only its worker runs a regex, so here one takes anything."""
        return self.matcher is None or matches(self.matcher, e)

    def may_hear_tool(self, tool: str) -> bool:
        """Return whether it could match some call of that tool, whatever the arguments."""
        wanted = self.matcher.fields.get("tool") if isinstance(self.matcher, Fields) else None
        return wanted is None or matches(wanted, self.hearing.alias.name if self.hearing.alias else tool)

    def not_run(self, reason: str) -> NotRun:
        return NotRun(self.plugin.name, self.name, self.plugin.tier, reason)


class SegmentPlan:
    """Neighbouring links in one worker, which each dispatch runs there as one segment.

    Its route owns it. The worker is sent it once, keeps it under its `id`, and is told to forget it when the chain
    retires or the plugins move. A `provide` or `timer` plan has one link, with nothing beneath it.
    """

    def __init__(
        self, worker: Worker, spec: EventSpec, links: list[Link], role: Literal["hooks", "provide", "timer"] = "hooks"
    ) -> None:
        first = links[0].plugin
        self.id = next(_plan_ids)
        self.worker = worker
        self.spec = spec
        self.links = links
        self.role = role
        # All its links share these.
        self.tier = first.tier
        self.limits = first.limits
        self.hearing = links[0].hearing
        self.alias = self.hearing.alias
        self.is_shadow = first.is_shadow and role == "hooks"
        self.reads_trace = any(link.plugin.inventory.reads_trace for link in links)
        self._always_matches = any(link.matcher is None for link in links)
        # Most matchers name a tool, so most events are turned away by one look-up of a field's text.
        self._by_text: dict[str, dict[str, list[Link]]] = {}
        self._unindexed: list[Link] = []
        for link in links:
            self._index(link)

    def _index(self, link: Link) -> None:
        """File the link under the first field of its matcher that lists only plain texts."""
        fields = link.matcher.fields if link.matcher else {}
        for field, matcher in fields.items():
            options = matcher.options if isinstance(matcher, AnyOf) else [matcher]
            texts = [option.value for option in options if isinstance(option, Equal) and type(option.value) is str]
            if len(texts) == len(options):
                for text in texts:
                    self._by_text.setdefault(field, {}).setdefault(text, []).append(link)
                return
        self._unindexed.append(link)

    def could_match(self, e: dict[str, Any]) -> bool:
        """Return whether any of its links could. If none can, the event does not leave the host."""
        if self._always_matches:
            return True
        candidates = self._unindexed
        for field, by_text in self._by_text.items():
            value = e.get(field)
            if type(value) is str:
                if value in by_text:
                    candidates = [*candidates, *by_text[value]]
            elif value is not None:  # a list, say, of which any item may match
                candidates = self.links
                break
        return bool(candidates) and any(link.could_match(e) for link in candidates)

    def message(self) -> Plan:
        links = [
            PlannedLink(
                link.plugin.id,
                link.plugin.slots[link.index] if link.index >= 0 else -1,
                link.plugin.name,
                link.fail,
                link.matcher,
                link.tightens_only,
                link.plugin.inventory.jumps,
            )
            for link in self.links
        ]
        return Plan(self.id, self.spec, self.tier, links, self.role)


class Route:
    """The segments that one event passes, outermost first. Its chain keeps it until the plugins move."""

    def __init__(self, spec: EventSpec, plans_with_shadows: list[SegmentPlan], absent: list[NotRun]) -> None:
        self.spec = spec
        #: Only these two have the shadows, so that no rule can come to depend on one.
        self.plans_with_shadows = plans_with_shadows
        self.all_links = [link for plan in plans_with_shadows for link in plan.links]
        self.plans = [plan for plan in plans_with_shadows if not plan.is_shadow]
        self.links = [link for plan in self.plans for link in plan.links]
        #: The hooks that refused plugins would have had here, so that the census shows the hole.
        self.absent = absent
        self.is_hooked = bool(plans_with_shadows or absent)
        has_rule = spec.managed_decision_stands or spec.answer_is_screened
        #: Whether one of the rules in `managed/` runs it.
        self.is_policed = spec.is_always_stored or (has_rule and bool(self.plans_of(*MANAGED)))
        #: The census's `not_run` when no hook matches. It is encoded once, being most of the work of such an event.
        self.all_missed = msgspec.Raw(msgspec.json.encode([link.not_run(MISSED) for link in self.links] + absent))

    def plans_of(self, *tiers: str) -> list[SegmentPlan]:
        return [plan for plan in self.plans if plan.tier in tiers]

    def plans_with_shadows_of(self, *tiers: str) -> list[SegmentPlan]:
        return [plan for plan in self.plans_with_shadows if plan.tier in tiers]


class Chain:
    """All that one load decided: the plugins in order, the configuration and the command hooks.

    The loader makes it, and the engine holds a lease on it until the next load. It retires when its last lease is
    released, and a plugin is unloaded when no chain that has it is left.
    """

    def __init__(
        self,
        pool: Pool,
        plugins: list[LoadedPlugin],
        refused: list[Plugin],
        events: Mapping[str, EventSpec],
        config: Config,
        commands: Commands,
        withheld: frozenset[str] = frozenset(),
    ) -> None:
        loaded = {plugin.listed: plugin for plugin in plugins}
        self.plugins = [loaded[listed] for listed in chain_order(list(loaded))]
        self.pool = pool
        #: The listed plugins that did not load, or are disabled.
        self.refused = refused
        self.config = config
        self.tool_aliases = config.tool_aliases
        #: The names of MCP tools that its hooks mention, once they have been asked for.
        self.mcp_names: frozenset[str] | None = None
        #: The `api` nouns that a managed hook on `engine.create` has taken away.
        self.withheld = withheld
        #: The command hooks by event; and all that reading their files gave, with its warnings.
        self.commands = commands.by_event
        self.read_commands = commands
        #: Where the imports of its listed plugins looked, so that `watch` sees a change there.
        self.sought: frozenset[Path] = frozenset()
        self.unused_tables: list[UnusedTable] = []
        self.limits = config.limits
        self.value_bytes = config.limits.value_bytes
        self._place()
        self.events = {**events, **{name: plan.spec for name, plan in self._providers.items()}}
        self._selections: dict[tuple[str, bool | None], frozenset[str]] = {}
        self._leases = 0
        self.is_retired = False
        for plugin in plugins:
            pool.hold(plugin)

    def _place(self) -> None:
        """Begin the routes afresh. Which worker a plugin is in is all that can change beneath a chain."""
        pool = self.pool
        self._epoch = pool.epoch
        #: By event; or by event and tool, for a tool that has aliases.
        self._routes: dict[str | tuple[str, str], Route] = {}
        self._providers: dict[str, SegmentPlan] = {
            hook.pattern: SegmentPlan(
                pool.worker_of(plugin), spec := call_spec(hook.pattern), [Link(plugin, index, hook, spec)], "provide"
            )
            for plugin in self.plugins
            for index, hook in enumerate(plugin.hooks)
            if hook.provides
        }

    def _follow_workers(self) -> None:
        self._forget_plans()
        self._place()

    @property
    def providers(self) -> dict[str, SegmentPlan]:
        if self._epoch != self.pool.epoch:
            self._follow_workers()
        return self._providers

    @functools.cached_property
    def has_tool_guards(self) -> bool:
        """Whether any plugin or command hook hears the steps between the `tool.call` chain and the tool."""
        steps = [self.events[name] for name in BEFORE_THE_TOOL]
        with self.lease() as lease:
            return any(spec.command_event in self.commands or lease.route(spec.name).is_hooked for spec in steps)

    def spec(self, event: str) -> EventSpec:
        if isinstance(event, str) and (spec := self.events.get(event)) is not None:
            return spec
        raise InvalidEvent(f"there is no event {event!r}{suggest(str(event), self.events)}")

    def lease(self) -> "Lease":
        """Keep the chain from retiring. Do so in the step that picks it: after any `await`, it may have retired."""
        if self.is_retired:
            raise RuntimeError("the chain is retired, and its plugins may have been unloaded")
        self._leases += 1
        return Lease(self)

    def _route(self, spec: EventSpec, aliases: Sequence[ToolAlias] = ()) -> Route:
        links = [
            Link(plugin, index, hook, spec, hearing)
            for plugin in self.plugins
            if plugin.listed.events_among(self.events)[spec.name] is spec
            for index, hook in enumerate(plugin.hooks)
            if not hook.provides and spec.name in self._selected(hook.pattern, hook.generator)
            for hearing in hearings(plugin, hook, spec, aliases)
        ]
        absent = [
            NotRun(plugin.name, str(use), plugin.tier, "its plugin did not load")
            for plugin in self.refused
            if plugin.left_out != "disabled"
            for use in plugin.source.inventory.hooks
            if spec.name in self._selected(use.pattern, use.generator)
        ]
        if spec.guards_tool or spec.answer_is_screened:  # what a plugin that cannot be read would hook is unknown
            absent += [
                NotRun(plugin.name, "(unknown)", plugin.tier, "its plugin did not load")
                for plugin in self.refused
                if plugin.left_out != "disabled" and plugin.source.refusals and not plugin.source.inventory.hooks
            ]
        groups = itertools.groupby(links, self._segment_key)
        return Route(spec, [SegmentPlan(worker, spec, list(group)) for (worker, *_), group in groups], absent)

    def _segment_key(self, link: Link) -> tuple[Worker, Hearing, Link | None]:
        """Return what neighbouring links must share to be one segment.

        Each hook of a shadow is a segment by itself, since what it passes on must reach no other.
        """
        is_alone = link.plugin.is_shadow or link.hearing.is_one_of_several
        return self.pool.worker_of(link.plugin), link.hearing, link if is_alone else None

    def _selected(self, pattern: str, generator: bool | None) -> frozenset[str]:
        if (pattern, generator) not in self._selections:
            names: list[str] = []
            with contextlib.suppress(PatternError):  # it hooks a noun whose provider was left out
                names = select(pattern, self.events, generator=generator)
            self._selections[pattern, generator] = frozenset(names)
        return self._selections[pattern, generator]

    def _forget_plans(self) -> None:
        for plan in (
            *self._providers.values(),
            *(plan for route in self._routes.values() for plan in route.plans_with_shadows),
        ):
            plan.worker.jobs.forget(plan.id)

    def _retire(self) -> None:
        self.is_retired = True
        self._forget_plans()
        for plugin in self.plugins:
            self.pool.release(plugin)


class Lease:
    """A hold on a chain, and the only way to its routes. Release it once, or use it as a context manager."""

    __slots__ = ("chain", "_is_held")

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self._is_held = True

    def route(self, event: str, tool: object = None) -> Route:
        """Return the event's route. If it is about a call, give the tool's name, which may have aliases."""
        if not self._is_held:
            raise RuntimeError("the lease has been released")
        chain = self.chain
        if chain._epoch != chain.pool.epoch:
            chain._follow_workers()
        key: str | tuple[str, str] = event
        aliases: Sequence[ToolAlias] = ()
        if type(tool) is str and tool in chain.tool_aliases:
            key, aliases = (event, tool), chain.tool_aliases[tool]
        if (route := chain._routes.get(key)) is None:
            route = chain._routes[key] = chain._route(chain.events[event], aliases)
        return route

    def release(self, *_: object) -> None:
        if not self._is_held:
            raise RuntimeError("the lease has been released")
        self._is_held = False
        chain = self.chain
        chain._leases -= 1
        if not chain._leases:
            chain._retire()

    def __enter__(self) -> "Lease":
        return self

    __exit__ = release


def timer_plan(worker: Worker, plugin: LoadedPlugin) -> SegmentPlan:
    return SegmentPlan(worker, TIMER, [Link(plugin, -1, Registration(TIMER.name, "timer"), TIMER)], "timer")
