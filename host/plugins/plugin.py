"""One version of one plugin, as it was read from disk and configured."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from hookfold.host.config.config import USERS, Confinement, Listing, PluginTable
from hookfold.host.config.manifest import Permissions
from hookfold.host.plugins.source import Source
from hookfold.protocol.catalogue import CATALOGUE
from hookfold.protocol.events import MANAGED, EventSpec, Tier
from hookfold.protocol.verdict import Fail

LoadState = Literal["loaded", "refused", "quarantined", "disabled"]


class Bound(NamedTuple):
    """A cap on a grant, such as the ceiling. `most` has the keys that it caps, and `name` is what a denial calls it."""

    most: Mapping[str, Any]
    name: str


class Grant(NamedTuple):
    """A plugin's permissions. A call must lie within `asked` and within each bound; `held` is what that comes to."""

    asked: Permissions
    bounds: tuple[Bound, ...]
    held: Permissions


class PluginInfo(msgspec.Struct, frozen=True):
    """An entry of `host.plugins`. After a reload that failed, `state` is `loaded` and `error` says why."""

    name: str
    tier: Tier
    state: LoadState
    error: str | None
    version: str | None
    hash: str
    mode: Literal["enforce", "shadow"] = "enforce"


def table_with(key: str, tables: list[PluginTable]) -> PluginTable | None:
    """Return the first of the tables that gives this key, which is the one that wins."""
    return next((table for table in tables if table.keys.get(key) is not None), None)


class Plugin(msgspec.Struct, frozen=True, eq=False, kw_only=True):
    """One version of one listed plugin, with the configuration applied to it.

    Each load reads its own. A reload that finds nothing changed keeps the earlier object, so these compare by identity.
    """

    source: Source
    listing: Listing
    #: Those of its source's names that no plugin of a higher authority has.
    names: set[str]
    #: Whether it is a shipped plugin that a higher authority lists too. Both copies run.
    is_further_copy: bool
    #: The tables that apply to it. The earlier wins.
    tables: list[PluginTable]
    grant: Grant
    options: bytes
    confinement: Confinement
    is_marked_required: bool
    #: Whether it takes nothing from the user's files, since it is managed or the managed file requires it.
    is_sealed: bool
    #: Why it may not load, if it may not.
    refusal: str | None
    #: Set if the configuration leaves it out, however sound it is. No old version is kept for it.
    left_out: Literal["refused", "disabled"] | None = None
    #: The hash that the configuration asks for, and the one that it then turned out to have.
    pin: str | None = None
    sha256: str | None = None
    is_shadow: bool = False
    #: Whether it may run programs and reach hosts even in shadow.
    has_real_api: bool = False
    #: What its hooks on gating events do if they give no `fail=`.
    fail: Fail = None
    #: Whether it is known to have a hook that fails closed, or cannot be shown to have none where that is the default.
    is_guard: bool = False
    #: Whether it is loaded for the service. No stream is raised there, which the loss of a neighbour would end.
    is_behind_cli: bool = False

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
        """Whether nothing may go on without it: an embedder's host does not open, and the service refuses calls."""
        if self.left_out or self.is_shadow:
            return self.is_marked_required
        return self.is_required or self.is_guard

    @property
    def is_everyday_guard(self) -> bool:
        """Whether the user lists it, it is shipped, and it runs behind a CLI. Such plugins share a worker."""
        is_own = self.listing.author == "user" and not (self.is_required or self.is_sealed or self.is_shadow)
        return self.is_behind_cli and self.listing.is_shipped and is_own

    @property
    def has_lost_its_name(self) -> bool:
        """Whether a different plugin, of a higher authority, goes by its name."""
        return self.name not in self.names and not self.is_further_copy

    def events_among(self, events: Mapping[str, EventSpec]) -> Mapping[str, EventSpec]:
        """Return the events as this plugin means them.

        A shipped plugin means hookfold's own, and not an embedder's event that has taken the name of one.
        """
        return {**events, **CATALOGUE} if self.listing.is_shipped else events

    def why_name_is_taken(self) -> str:
        whose = "project's" if self.listing.author == "project" else self.tier
        return f"the name {self.name} is taken by the {whose} plugin at {self.shown_path}"

    @property
    def shown_path(self) -> Path:
        """Where its author keeps it, which for a trusted project is not where it loads from."""
        return self.listing.original or self.listing.path

    def setting(self, key: str) -> PluginTable | None:
        """Return the table that decides this key for it, if any gives it."""
        return table_with(key, self.tables)

    def refused(self, why: str) -> "Plugin":
        """Return a copy that may not load, for this reason."""
        return msgspec.structs.replace(self, refusal=why)

    def is_same_as(self, other: "Plugin") -> bool:
        """Return whether the two have the same code and settings, so that a reload can keep the running one."""
        return self._identity() == other._identity()

    def _identity(self) -> object:
        settings = self.options, self.grant, self.is_marked_required, self.confinement, self.sha256, self.is_shadow
        conduct = self.fail, self.has_real_api, self.is_sealed
        return self.source.path, self.source.folder, self.source.digest, self.tier, settings, conduct

    def info(self, state: LoadState, error: str | None) -> PluginInfo:
        about = self.source.manifest.version, self.source.digest
        return PluginInfo(self.name, self.tier, state, error, *about, "shadow" if self.is_shadow else "enforce")
