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
    #: It is seated, but does not run until it is reloaded.
    DOWN = auto()


class PluginTimers(dict[int, anyio.CancelScope]):
    """By the worker's number for each. A plugin that has been replaced may set no more."""

    is_open = True

    def cancel_all(self) -> None:
        while self:
            self.popitem()[1].cancel()

    def close(self) -> None:
        self.is_open = False
        self.cancel_all()


class LoadedPlugin:
    def __init__(self, listed: Plugin, budget: Budget) -> None:
        self.id, self.listed, self.budget = next(_ids), listed, budget
        self.name, self.tier, self.source = listed.name, listed.tier, listed.source
        self.is_shadow = listed.is_shadow
        #: Of a shadow: the hooks that are running, and how many of those no dispatch waits for any more.
        self.shadow_runs = self.shadow_runs_behind = self.shadow_bytes = 0
        #: A reload that keeps this code may change it.
        self.grant = listed.grant
        self.inventory, self.limits = listed.source.inventory, listed.confinement.limits
        self.state = PluginState.NEW
        #: Why it is refused or down.
        self.why = ""
        self.reload_error: str | None = None
        #: What it registered at its first load, and where each of those is in the worker's present process.
        self.hooks: list[Registration] = []
        self.slots: list[int] = []
        self.strikes = 0
        self.suspicions: Counter[object] = Counter()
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
        """Take what a worker says that the plugin registered, or say why not."""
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
        self.hooks, self.slots, self.state = hooks, list(range(len(hooks))), PluginState.LOADED
        return None

    def _find_slots(self, hooks: list[Registration]) -> str | None:
        """A loop over a set registers in another order in each process."""
        unused: list[bytes | None] = [encode(msgspec.structs.replace(hook, name="")) for hook in hooks]
        for index, hook in enumerate(self.hooks):
            if (key := encode(msgspec.structs.replace(hook, name=""))) not in unused:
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
    files = Path(offered.__file__).parents[1].joinpath("shell").glob("*.py")
    modules = {f"{offered.SHELL}.{file.stem}".removesuffix(".__init__"): str(file) for file in files}
    return {name: marshal.dumps(SourceFileLoader(name, file).get_code(name)) for name, file in modules.items()}
