"""One version of one plugin, as it was read from disk and configured."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from hookfold.host.config.config import USERS, Confinement, Listing
from hookfold.host.config.files import SHIPPED
from hookfold.host.config.manifest import Permissions
from hookfold.host.plugins.source import Source
from hookfold.protocol.catalogue import CATALOGUE
from hookfold.protocol.events import MANAGED, EventSpec, Tier

State = Literal["loaded", "refused", "quarantined", "disabled"]


class Bound(NamedTuple):
    """The most that a plugin can hold, for the keys that are given, and what a denial says of it."""

    most: Mapping[str, Any]
    name: str


class Grant(NamedTuple):
    """A call must lie within `asked` and within each bound. `held` is what that comes to."""

    asked: Permissions
    bounds: tuple[Bound, ...]
    held: Permissions


class PluginInfo(msgspec.Struct, frozen=True):
    """An entry of `host.plugins`. After a reload that failed, `state` is `loaded` and `error` says why."""

    name: str
    tier: Tier
    state: State
    error: str | None
    version: str | None
    hash: str
    mode: Literal["enforce", "shadow"] = "enforce"


class Plugin(msgspec.Struct, frozen=True):
    """`refusal` is why it may not load, if it may not."""

    source: Source
    listing: Listing
    #: Those of its source's that no plugin of a higher authority has. They choose its tables.
    names: set[str]
    grant: Grant
    options: bytes
    confinement: Confinement
    is_marked_required: bool
    refusal: str | None
    #: Set if the configuration leaves it out, however sound it is. No old version is kept for it.
    left_out: Literal["refused", "disabled"] | None
    #: The hash that the configuration asks for, and the one that it then turned out to have.
    pin: str | None
    sha256: str | None
    is_shadow: bool = False

    @property
    def tier(self) -> Tier:
        return self.listing.tier

    @property
    def is_the_users(self) -> bool:
        return self.listing.author in USERS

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
        if self.left_out or self.is_shadow:
            return self.is_marked_required
        return self.is_required or self.source.inventory.declares_closed

    def events_among(self, events: Mapping[str, EventSpec]) -> Mapping[str, EventSpec]:
        """A shipped plugin means hookfold's own events, and not an embedder's that has taken the name of one."""
        return {**events, **CATALOGUE} if self.source.path in SHIPPED.values() else events

    def why_name_is_taken(self) -> str:
        return f"the name {self.name} is taken by the {self.tier} plugin at {self.source.path}"

    def refused(self, why: str) -> "Plugin":
        return msgspec.structs.replace(self, refusal=why)

    def is_same_as(self, other: "Plugin") -> bool:
        return self._identity() == other._identity()

    def _identity(self) -> object:
        settings = self.options, self.grant, self.is_marked_required, self.confinement, self.sha256, self.is_shadow
        return self.source.path, self.source.folder, self.source.digest, self.tier, settings

    def info(self, state: State, error: str | None) -> PluginInfo:
        about = self.source.manifest.version, self.source.digest
        return PluginInfo(self.name, self.tier, state, error, *about, "shadow" if self.is_shadow else "enforce")
