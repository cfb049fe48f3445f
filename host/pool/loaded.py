"""What a plugin gathers while it is in a worker: its hooks, its timers and its record. It does not know the worker."""

import functools
import itertools
import marshal
from collections import Counter
from enum import Enum, auto
from importlib.machinery import SourceFileLoader
from pathlib import Path

import anyio
import msgspec

from hookfold.host.base.folders import as_text
from hookfold.host.plugins.plugin import Plugin, PluginInfo
from hookfold.host.pool.budget import Budget
from hookfold.host.pool.priming import TRANSITIONS, Priming
from hookfold.protocol import matchers
from hookfold.protocol.allowance import LogAllowance
from hookfold.protocol.data import encode
from hookfold.protocol.messages import Load, Registration
from hookfold.protocol.text import printable
from hookfold.sandbox.analysis import offered

_ids = itertools.count(1)


class PluginState(Enum):
    #: It has not loaded yet.
    NEW = auto()
    #: Its first load failed.
    REFUSED = auto()
    LOADED = auto()
    #: It is in the chain, but does not run until it is reloaded.
    DOWN = auto()


class PluginTimers(dict[int, anyio.CancelScope]):
    """A plugin's pending timers, by the worker's number for each. It is closed once the plugin has been replaced."""

    is_open = True

    def cancel_all(self) -> None:
        while self:
            self.popitem()[1].cancel()

    def close(self) -> None:
        self.is_open = False
        self.cancel_all()


class LoadedPlugin:
    """One version of a plugin in a running host, with all that must outlast its worker's processes.

    The loader makes it from the `Plugin` that was read from disk. Chains hold it through the pool, which unloads it
    when the last lets go. A reload that finds the plugin unchanged keeps this object.
    """

    def __init__(self, listed: Plugin, budget: Budget) -> None:
        self.id = next(_ids)
        self.listed = listed
        self.budget = budget
        self.name = listed.name
        self.tier = listed.tier
        self.source = listed.source
        self.inventory = listed.source.inventory
        self.limits = listed.confinement.limits
        self.is_shadow = listed.is_shadow
        #: In shadow: how many of its hooks are running, how many of those have fallen behind, and what they hold.
        self.shadow_runs = 0
        self.shadow_runs_behind = 0
        self.shadow_bytes = 0
        #: Its permissions. A reload that keeps this code may change them.
        self.grant = listed.grant
        self.state = PluginState.NEW
        #: Why it is refused or down.
        self.why = ""
        #: Why the last reload kept this version in place of a newer one, if it did.
        self.reload_error: str | None = None
        #: What it registered at its first load, and where each of those is in the worker's present process.
        self.hooks: list[Registration] = []
        self.slots: list[int] = []
        #: How many lost processes it has been blamed for.
        self.strikes = 0
        #: The losses that are not yet evidence, by where they were: a hook's index, "load", "memory" or "attempts".
        self.suspicions: Counter[object] = Counter()
        #: How many chains, loads and timer firings hold it.
        self.holders = 0
        self.timers = PluginTimers()
        #: How often its worker's process has been lost, and its module variables with it.
        self.losses = 0
        self.priming = Priming.PRIMED
        #: What hindered the last try at priming it.
        self.why_unprimed = ""
        self.environment: dict[str, str] = {}
        self.log_allowance = LogAllowance(self.limits.log_kb)

    @property
    def is_down(self) -> bool:
        return self.state is PluginState.DOWN

    @property
    def is_primed(self) -> bool:
        return self.priming is Priming.PRIMED

    def move_priming_to(self, state: Priming) -> None:
        assert state in TRANSITIONS[self.priming], f"priming cannot go from {self.priming} to {state}"
        self.priming = state

    def load_message(self) -> Load:
        source = self.source
        folder = as_text(source.folder or source.path.parent)
        shell = _shell_code() if source.imports_shell else {}
        return Load(self.id, self.name, source.entry, source.code, self.listed.options, folder, shell)

    def accept(self, hooks: list[Registration]) -> str | None:
        """Take the hooks that a worker says the plugin registered. Return why they cannot be taken, or None.

        The worker is not trusted, so they are checked against the inventory of the plugin's source.
        """
        if self.state is not PluginState.NEW:
            return self._find_slots(hooks)
        if len(hooks) > self.limits.hooks_per_plugin:
            return f"over the limit hooks_per_plugin of {self.limits.hooks_per_plugin}"
        patterns = {use.pattern for use in self.inventory.hooks}
        for hook in hooks:
            if hook.pattern not in (self.inventory.provides if hook.provides else patterns):
                return f"it registered {hook.pattern!r}, which is not in its inventory"
            kinds = {use.generator for use in self.inventory.hooks if use.pattern == hook.pattern}
            if not hook.provides and not kinds & {None, hook.generator}:
                return f"its hook on {hook.pattern!r} is not the function that its source shows"
            if hook.matcher:
                matchers.parts(hook.matcher)
            hook.name = printable(hook.name[:200])
        self.hooks = hooks
        self.slots = list(range(len(hooks)))
        self.state = PluginState.LOADED
        return None

    def _find_slots(self, hooks: list[Registration]) -> str | None:
        """Find each of its hooks among those that a new process registered. Return why one is missing, or None.

        The order can differ, since a loop over a set goes another way in each process.
        """
        unused: list[bytes | None] = [encode(msgspec.structs.replace(hook, name="")) for hook in hooks]
        for index, hook in enumerate(self.hooks):
            key = encode(msgspec.structs.replace(hook, name=""))
            if key not in unused:
                return f"it no longer registers the same hook on {hook.pattern}"
            self.slots[index] = unused.index(key)
            unused[self.slots[index]] = None
        return None

    def info(self) -> PluginInfo:
        if self.is_down:
            return self.listed.info("refused" if self.listed.is_required else "quarantined", self.why)
        return self.listed.info("loaded", self.reload_error)


@functools.cache
def _shell_code() -> dict[str, bytes]:
    """Return the shell parser's modules, compiled, since a worker cannot read them from disk."""
    folder = Path(offered.__file__).parents[1] / "shell"
    files = {".".join(file.relative_to(folder).with_suffix("").parts): str(file) for file in folder.rglob("*.py")}
    modules = {f"{offered.SHELL}.{name}".removesuffix(".__init__"): file for name, file in files.items()}
    return {name: marshal.dumps(SourceFileLoader(name, file).get_code(name)) for name, file in modules.items()}
