"""A segment's plan, with each link joined to its plugin's functions."""

from collections.abc import Mapping

from hookfold.protocol import matchers, messages
from hookfold.protocol.events import EventSpec
from hookfold.protocol.limits import Limits
from hookfold.worker.base.loaded import Function, LoadedPlugin


def _absent(*arguments: object) -> None:
    raise RuntimeError("the hook's plugin is not loaded in this worker")


class Link:
    """One link of a plan, joined to its plugin's hook and handler. Every run of the link shares it.

    The plugin may be missing in a replay, and the host then lists the link as down. `name` is the plugin's name, and
    `label` adds the hook's, for messages.
    """

    __slots__ = (
        "name", "label", "fail", "matcher", "has_regex", "tightens_only", "jumps",
        "plugin", "api", "builtins", "hook", "handler", "catches_reentry",
    )  # fmt: skip

    def __init__(self, planned: messages.PlannedLink, plugin: LoadedPlugin | None, event: EventSpec) -> None:
        self.name = self.label = planned.name
        self.fail = planned.fail
        self.matcher = planned.matcher
        self.tightens_only = planned.tightens_only
        self.jumps = planned.jumps
        leaves = matchers.parts(planned.matcher) if planned.matcher else []
        self.has_regex = any(isinstance(leaf, matchers.Search) for leaf in leaves)
        self.plugin = plugin
        self.api = plugin.api if plugin else None
        self.builtins = plugin.builtins if plugin else {}
        self.hook: Function = _absent
        self.handler: Function | None = None
        self.catches_reentry = False
        if plugin and 0 <= planned.hook < len(plugin.hooks):
            hook = plugin.hooks[planned.hook]
            self.hook = hook.function or _absent
            self.handler = None if event.shapes_load else hook.handler
            self.catches_reentry = hook.registration.catches_reentry
            self.label = f"{planned.name}'s hook {hook.registration.name}"


class Plan:
    """The links that a segment runs, in order. The `Server` keeps it from the host's `Plan` until its `Forget`."""

    __slots__ = ("event", "tier", "role", "links", "budget_ms", "root", "home")

    def __init__(self, plan: messages.Plan, plugins: Mapping[int, LoadedPlugin], limits: Limits) -> None:
        self.event = plan.event
        self.tier = plan.tier
        self.role = plan.role
        self.root = plan.root
        self.home = plan.home
        self.links = [Link(link, plugins.get(link.plugin), plan.event) for link in plan.links]
        self.budget_ms = limits.load_ms if plan.event.shapes_load else limits.hook_ms
