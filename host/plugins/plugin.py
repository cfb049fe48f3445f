"""One version of one plugin, as it was read from disk and configured."""

from typing import Literal

import msgspec

from hookfold.host.base.errors import ConfigError
from hookfold.host.config.config import Config, Confinement
from hookfold.host.config.manifest import Permissions
from hookfold.host.plugins.source import Source, read_source
from hookfold.protocol.data import InvalidData, pack
from hookfold.protocol.events import MANAGED, Tier

#: An earlier tier judges a later one, and wins its names.
_ADMISSION: tuple[Tier, ...] = ("prepend", "append", "builtin", "user")


class PluginInfo(msgspec.Struct, frozen=True):
    """An entry of `host.plugins`. After a reload that failed, `state` is `loaded` and `error` says why."""

    name: str
    tier: Tier
    state: Literal["loaded", "refused", "quarantined"]
    error: str | None
    version: str | None
    hash: str


class Plugin(msgspec.Struct, frozen=True):
    """`refusal` is why it may not load, if it may not."""

    source: Source
    tier: Tier
    grant: Permissions
    options: bytes
    confinement: Confinement
    is_marked_required: bool
    refusal: str | None

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def is_managed(self) -> bool:
        return self.tier in MANAGED

    @property
    def is_required(self) -> bool:
        return self.is_managed or self.is_marked_required

    @property
    def is_essential(self) -> bool:
        """Whether the host may not open without it."""
        return self.is_required or self.source.inventory.declares_closed

    def refused(self, why: str) -> "Plugin":
        return msgspec.structs.replace(self, refusal=why)

    def is_same_as(self, other: "Plugin") -> bool:
        return self._identity() == other._identity()

    def _identity(self) -> object:
        settings = self.options, self.grant, self.is_marked_required, self.confinement
        return self.source.path, self.source.digest, self.tier, settings

    def info(self, state: Literal["loaded", "refused", "quarantined"], error: str | None) -> PluginInfo:
        return PluginInfo(self.name, self.tier, state, error, self.source.manifest.version, self.source.digest)


def read_plugins(config: Config) -> list[Plugin]:
    """Every listed plugin, in the order of admission."""
    return [
        _configured(read_source(path, config.confinement(tier).limits.source_kb), tier, config)
        for tier in _ADMISSION
        for path in config.listed[tier]
    ]


def _configured(source: Source, tier: Tier, config: Config) -> Plugin:
    confinement, settings = config.confinement(tier), config.plugin_settings(source.name, tier)
    grant = msgspec.convert(source.manifest.permissions.granted() | settings.permissions, Permissions)
    refusal, options = "; ".join(map(str, source.refusals)) or None, b""
    try:
        options = pack(source.manifest.resolve_options(settings.options), confinement.limits.value_bytes)[1]
    except (ConfigError, InvalidData) as error:
        refusal = refusal or f"options: {error}"
    return Plugin(source, tier, grant, options, confinement, settings.required, refusal)
