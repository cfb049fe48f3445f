"""The chain as of one load: for each event its links, grouped by worker. A dispatch keeps the chain it began with."""

import contextlib
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from hookfold.host.base.errors import InvalidEvent
from hookfold.host.census.records import MISSED, NotRun
from hookfold.host.config.commands import Commands
from hookfold.host.config.config import Config
from hookfold.host.plugins.listed import UnusedTable
from hookfold.host.plugins.order import chain_order
from hookfold.host.plugins.plugin import Plugin
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.pool import Pool
from hookfold.host.pool.worker import Worker
from hookfold.protocol import verdict
from hookfold.protocol.catalogue import call_spec
from hookfold.protocol.events import MANAGED, EventSpec
from hookfold.protocol.matchers import AnyOf, Equal, Fields, matches
from hookfold.protocol.messages import Plan, PlannedLink, Registration
from hookfold.protocol.patterns import PatternError, select
from hookfold.protocol.text import suggest

TIMER = call_spec("clock.timer")

_plan_ids = itertools.count(1)


class Link:
    """One hook on one event. `key` names the hook, whichever event it hears."""

    __slots__ = ("plugin", "index", "name", "fail", "catches", "matcher", "key", "tightens_only", "settled_text")

    def __init__(self, plugin: LoadedPlugin, index: int, hook: Registration, spec: EventSpec) -> None:
        self.plugin, self.index, self.key = plugin, index, (plugin.name, index)
        self.name, self.catches, self.matcher = hook.name, hook.catches, hook.matcher
        takes_default = spec.refusal is not None and not hook.provides and index >= 0
        self.fail = hook.fail or (plugin.listed.fail if takes_default else None)
        self.tightens_only = verdict.only_tightens(spec, plugin.tier, plugin.grant.held.approve)
        self.settled_text = f"hooks module {plugin.name} {spec.name} settled in "

    def could_match(self, e: Any) -> bool:
        return self.matcher is None or matches(self.matcher, e)

    def may_hear_tool(self, tool: str) -> bool:
        """Whatever its arguments."""
        wanted = self.matcher.fields.get("tool") if isinstance(self.matcher, Fields) else None
        return wanted is None or matches(wanted, tool)

    def not_run(self, reason: str) -> NotRun:
        return NotRun(self.plugin.name, self.name, self.plugin.tier, reason)


class SegmentPlan:
    """The plan of a segment: neighbouring links in one worker."""

    def __init__(
        self, worker: Worker, spec: EventSpec, links: list[Link], role: Literal["hooks", "provide", "timer"] = "hooks"
    ) -> None:
        first = links[0].plugin
        self.id, self.spec, self.links, self.role = next(_plan_ids), spec, links, role
        self.worker, self.tier, self.limits = worker, first.tier, first.limits
        self.is_shadow = first.is_shadow and role == "hooks"
        self.reads_trace = any(link.plugin.inventory.reads_trace for link in links)
        self._always = any(link.matcher is None for link in links)
        # Most matchers name a tool, so most events are turned away by one look-up.
        self._by_text: dict[str, dict[str, list[Link]]] = {}
        self._unindexed: list[Link] = []
        for link in links:
            self._index(link)

    def _index(self, link: Link) -> None:
        for field, matcher in link.matcher.fields.items() if link.matcher else ():
            options = matcher.options if isinstance(matcher, AnyOf) else [matcher]
            texts = [option.value for option in options if isinstance(option, Equal) and type(option.value) is str]
            if len(texts) == len(options):
                for text in texts:
                    self._by_text.setdefault(field, {}).setdefault(text, []).append(link)
                return
        self._unindexed.append(link)

    def could_match(self, e: dict[str, Any]) -> bool:
        if self._always:
            return True
        candidates = self._unindexed
        for field, by_text in self._by_text.items():
            if type(value := e.get(field)) is str:
                candidates = [*candidates, *by_text[value]] if value in by_text else candidates
            elif value is not None:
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
    """`absent` lists the hooks that refused plugins would have had here, so that the census shows the hole."""

    def __init__(self, spec: EventSpec, plans_with_shadows: list[SegmentPlan], absent: list[NotRun]) -> None:
        #: Only `plans_with_shadows` and `all_links` have the shadows, so that no rule can come to depend on one.
        self.plans_with_shadows, self.all_links = (
            plans_with_shadows,
            [link for plan in plans_with_shadows for link in plan.links],
        )
        self.spec, self.plans, self.absent = spec, [plan for plan in plans_with_shadows if not plan.is_shadow], absent
        self.links = [link for plan in self.plans for link in plan.links]
        self.is_hooked = bool(plans_with_shadows or absent)
        has_rule = spec.managed_decision_stands or spec.answer_is_screened
        self.is_policed = spec.is_always_stored or (has_rule and bool(self.plans_of(*MANAGED)))
        #: Encoded once: it is most of the work of an event that no hook matches.
        self.all_missed = msgspec.Raw(msgspec.json.encode([link.not_run(MISSED) for link in self.links] + absent))

    def plans_of(self, *tiers: str) -> list[SegmentPlan]:
        return [plan for plan in self.plans if plan.tier in tiers]

    def plans_with_shadows_of(self, *tiers: str) -> list[SegmentPlan]:
        return [plan for plan in self.plans_with_shadows if plan.tier in tiers]


class Chain:
    """All that one load decided. Its plugins stay loaded until the last lease on it is released."""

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
        self.pool, self.refused = pool, refused
        self.config, self.commands, self.withheld = config, commands.by_event, withheld
        self.read_commands = commands
        #: Where the imports of its listed plugins looked, so that `watch` sees a change there.
        self.sought: frozenset[Path] = frozenset()
        self.unused_tables: list[UnusedTable] = []
        self.limits, self.value_bytes = config.limits, config.limits.value_bytes
        self._place()
        self.events = {**events, **{name: plan.spec for name, plan in self._providers.items()}}
        self._selections: dict[tuple[str, bool | None], frozenset[str]] = {}
        self._leases = 0
        self.is_retired = False
        for plugin in plugins:
            pool.hold(plugin)

    def _place(self) -> None:
        """Legs follow the workers, which is all that can change beneath a chain."""
        pool = self.pool
        self._epoch = pool.epoch
        self._routes: dict[str, Route] = {}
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

    def spec(self, event: str) -> EventSpec:
        if isinstance(event, str) and (spec := self.events.get(event)) is not None:
            return spec
        raise InvalidEvent(f"there is no event {event!r}{suggest(str(event), self.events)}")

    def lease(self) -> "Lease":
        """Take it in the step that picks the chain: after any `await`, a reload may have retired that one."""
        if self.is_retired:
            raise RuntimeError("the chain is retired, and its plugins may have been unloaded")
        self._leases += 1
        return Lease(self)

    def _plan(self, spec: EventSpec) -> Route:
        links = [
            Link(plugin, index, hook, spec)
            for plugin in self.plugins
            if plugin.listed.events_among(self.events)[spec.name] is spec
            for index, hook in enumerate(plugin.hooks)
            if not hook.provides and spec.name in self._selected(hook.pattern, hook.generator)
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
        # Each hook of a shadow is a leg by itself, since what it passes on must reach no other.
        groups = itertools.groupby(
            links, lambda link: (self.pool.worker_of(link.plugin), link.plugin.is_shadow and link)
        )
        return Route(spec, [SegmentPlan(worker, spec, list(group)) for (worker, _), group in groups], absent)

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
    """The only way to a route. Release it once, or use it as a context manager."""

    __slots__ = ("chain", "_is_held")

    def __init__(self, chain: Chain) -> None:
        self.chain, self._is_held = chain, True

    def route(self, event: str) -> Route:
        """Raises KeyError for an unknown event."""
        if not self._is_held:
            raise RuntimeError("the lease has been released")
        chain = self.chain
        if chain._epoch != chain.pool.epoch:
            chain._follow_workers()
        if (route := chain._routes.get(event)) is None:
            route = chain._routes[event] = chain._plan(chain.events[event])
        return route

    def release(self, *_: object) -> None:
        if not self._is_held:
            raise RuntimeError("the lease has been released")
        self._is_held, chain = False, self.chain
        chain._leases -= 1
        if not chain._leases:
            chain._retire()

    def __enter__(self) -> "Lease":
        return self

    __exit__ = release


def timer_plan(worker: Worker, plugin: LoadedPlugin) -> SegmentPlan:
    return SegmentPlan(worker, TIMER, [Link(plugin, -1, Registration(TIMER.name, "timer"), TIMER)], "timer")
