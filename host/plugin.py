"""One version of one plugin, as the host knows it."""

import itertools
from collections import Counter
from typing import TYPE_CHECKING, Literal

import anyio
import msgspec

from hookfold.host.config import Config
from hookfold.host.errors import ConfigError
from hookfold.host.manifest import Permissions
from hookfold.host.source import Source
from hookfold.protocol import matchers
from hookfold.protocol.allowance import LogAllowance
from hookfold.protocol.data import InvalidData, encode, pack
from hookfold.protocol.events import MANAGED, Tier
from hookfold.protocol.messages import Load, Registration
from hookfold.protocol.text import printable

if TYPE_CHECKING:
    from hookfold.host.worker import Worker

_ids = itertools.count(1)


class PluginInfo(msgspec.Struct, frozen=True):
    """An entry of `host.plugins`. After a reload that failed, `state` is `loaded` and `error` says why."""

    name: str
    tier: Tier
    state: Literal["loaded", "refused", "quarantined"]
    error: str | None
    version: str | None
    hash: str


class Plugin:
    worker: "Worker"

    def __init__(self, source: Source, tier: Tier, config: Config) -> None:
        self.id, self.name, self.tier, self.source = next(_ids), source.name, tier, source
        self.inventory = source.inventory
        self.confinement = config.confinement(tier)
        self.limits = self.confinement.limits
        settings = config.plugin_settings(self.name, tier)
        self.is_managed = tier in MANAGED
        self.is_required = self.is_managed or settings.required
        self.grant = msgspec.convert(source.manifest.permissions.granted() | settings.permissions, Permissions)
        #: Why it was left out.
        self.refusal: str | None = "; ".join(map(str, source.refusals)) or None
        self.options = b""
        try:
            self.options = pack(source.manifest.resolve_options(settings.options), self.limits.value_bytes)[1]
        except (ConfigError, InvalidData) as error:
            self.refusal = self.refusal or f"options: {error}"
        #: What it registered at its first load, and where each of those is in the worker's present process.
        self.hooks: list[Registration] = []
        self.slots: list[int] = []
        self.has_loaded = False
        #: Why it is seated but not running.
        self.down: str | None = None
        self.reload_error: str | None = None
        self.strikes = 0
        self.suspicions: Counter[object] = Counter()
        self.holders = 0
        self.timers: dict[int, anyio.CancelScope] = {}
        self.is_replaced = False
        self.detached_calls = 0
        self.environment: dict[str, str] = {}
        self.log_allowance = LogAllowance(self.limits.log_kb)

    @property
    def is_essential(self) -> bool:
        """Whether the host may not open without it."""
        return self.is_required or self.inventory.declares_closed

    def is_same_as(self, other: "Plugin") -> bool:
        return self._identity() == other._identity()

    def _identity(self) -> object:
        source = self.source
        return source.path, source.digest, self.tier, self.options, self.grant, self.is_required, self.confinement

    def load_message(self) -> Load:
        return Load(self.id, self.name, self.source.entry, self.source.files, self.options)

    def accept(self, hooks: list[Registration]) -> str | None:
        """Take what a worker says that the plugin registered, or say why not."""
        if self.has_loaded:
            return self._realign(hooks)
        if len(hooks) > self.limits.hooks_per_plugin:
            return f"over the limit hooks_per_plugin of {self.limits.hooks_per_plugin}"
        patterns = {use.pattern for use in self.inventory.hooks}
        for hook in hooks:
            if hook.pattern not in (self.inventory.provides if hook.provides else patterns):
                return f"it registered {hook.pattern!r}, which is not in its inventory"
            if hook.matcher:
                matchers.parts(hook.matcher)
            hook.name = printable(hook.name[:200])
        self.hooks, self.slots, self.has_loaded = hooks, list(range(len(hooks))), True
        return None

    def _realign(self, hooks: list[Registration]) -> str | None:
        """A loop over a set registers in another order in each process."""
        unused: list[bytes | None] = [encode(msgspec.structs.replace(hook, name="")) for hook in hooks]
        for index, hook in enumerate(self.hooks):
            if (key := encode(msgspec.structs.replace(hook, name=""))) not in unused:
                return f"it no longer registers the same hook on {hook.pattern}"
            self.slots[index] = unused.index(key)
            unused[self.slots[index]] = None
        return None

    def end_timers(self) -> None:
        while self.timers:
            self.timers.popitem()[1].cancel()

    def hold(self) -> None:
        self.holders += 1

    def release(self) -> None:
        """It stays in its worker for as long as a dispatch in flight may reach it."""
        self.holders -= 1
        if not self.holders:
            self.is_replaced = True
            self.end_timers()
            self.worker.unload(self)

    def info(self) -> PluginInfo:
        is_out = self.refusal or (self.down and self.is_required)
        return PluginInfo(
            self.name,
            self.tier,
            "refused" if is_out else "quarantined" if self.down else "loaded",
            self.refusal or self.down or self.reload_error,
            self.source.manifest.version,
            self.source.digest,
        )
