"""Joins the managed file, the embedder's arguments and the user's files, each within its authority."""

import hashlib
import os
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import platformdirs

from hookfold.host.base.absence import is_absent
from hookfold.host.base.errors import ConfigError
from hookfold.host.base.values import Json
from hookfold.host.census.export import Export
from hookfold.host.census.writer import rotated
from hookfold.host.config.aliases import Author, read_aliases
from hookfold.host.config.arguments import Arguments
from hookfold.host.config.files import (
    RULES_PLUGIN,
    SEC_DEFAULT,
    SHIPPED,
    CensusSettings,
    File,
    Isolation,
    OtlpSettings,
    check_plugin_table,
    read_file,
)
from hookfold.host.config.rules import require_marks
from hookfold.protocol.events import MANAGED, Tier
from hookfold.protocol.limits import Limits, TierLimits
from hookfold.protocol.verdict import Fail

#: The authors whose files the user can change.
USERS: tuple[Author, ...] = ("user", "project")

MANAGED_FILE = Path("/Library/Application Support" if sys.platform == "darwin" else "/etc", "hookfold/managed.toml")
_DEFAULTS = msgspec.structs.asdict(Limits()) | {"isolation": "auto", "watch": False, "otel": False, "sandbox": True}


class Confinement(msgspec.Struct, frozen=True):
    """How a tier's workers are run."""

    limits: TierLimits
    isolation: Isolation
    requires_sandbox: bool


class SettingsFile(msgspec.Struct, frozen=True):
    """A `settings.json` of command hooks."""

    path: Path
    is_managed: bool
    #: As `[classic]` gives it.
    fail: Fail
    is_behind_cli: bool = False

    @property
    def is_closed(self) -> bool:
        return self.fail == "closed"

    @property
    def must_start(self) -> bool:
        """Whether a hook whose program cannot even be started refuses, although one that fails otherwise does not."""
        return self.is_behind_cli and self.fail is None


class Listing(NamedTuple):
    """One entry in a list of plugins."""

    path: Path
    tier: Tier
    author: Author
    #: For a trusted project's plugin, which loads from a copy: where the project keeps it.
    original: Path | None = None

    @property
    def is_shipped(self) -> bool:
        return self.path == RULES_PLUGIN or self.path in SHIPPED.values()

    @property
    def key(self) -> tuple[Tier, Path, Author | None]:
        """What makes two entries one plugin, in one load or across a reload. Each author has its own shipped ones."""
        return self.tier, self.original or self.path, self.author if self.is_shipped else None


class PluginTable(NamedTuple):
    """One `[plugin.NAME]`. `where` names its file."""

    where: str
    author: Author
    name: str
    keys: Mapping[str, Any]


def merge(*sources: Mapping[str, Any]) -> dict[str, Any]:
    """Merge tables key by key. The earliest source that gives a value wins."""
    return {key: value for source in reversed(sources) for key, value in source.items()}


def default_census() -> Path:
    return platformdirs.user_state_path("hookfold") / "census.jsonl"


def users_file() -> Path:
    """Return the user's own configuration file, which `hookfold plugin` edits and the service reads."""
    return platformdirs.user_config_path("hookfold") / "hookfold.toml"


class Config:
    """The configuration as of one load: every file read, checked for what its author may say, and joined.

    The managed file outranks the embedder's arguments, and those the user's files. What is managed takes nothing from
    the user's files at all, so there are two sets of limits. Each load makes a new one, and its chain keeps it.
    """

    def __init__(self, arguments: Arguments, users_files_from: "Config | None" = None) -> None:
        """Read the files, or raise ConfigError. With `users_files_from`, only the managed file is read afresh."""
        self.arguments = arguments
        self.home = arguments.home
        self.given_folders = arguments.given_folders
        self.simulation = arguments.simulation
        self.managed_path = arguments.managed or (None if is_absent(MANAGED_FILE) else MANAGED_FILE)
        self.managed = read_file(self.managed_path) if self.managed_path else File()
        self._users: dict[Path, File]
        self._project: File
        if users_files_from is not None:
            self._users, self._project = users_files_from._users, users_files_from._project
        else:
            self._users = {path: read_file(path) for path in arguments.config}
            self._project = arguments.project.read() if arguments.project else File()
        self.project_path = arguments.project.file if arguments.project and arguments.project.is_in_force else None
        self.files = [path for path in (self.managed_path, *arguments.config, self.project_path) if path]
        for name, table in arguments.plugin_settings.items():
            check_plugin_table(table, f"plugin_settings[{name!r}]")
        lists = arguments.lists
        self.has_managed = bool(self.managed_path or lists.get("prepend") or lists.get("append"))
        self.rules: dict[Author, list[Json]] = {
            "managed": self.managed.rule,
            "user": [rule for file in self._users.values() for rule in file.rule],
            "project": self._project.rule,
        }
        for author, rules in self.rules.items():
            require_marks(rules, self.rules_of(author))
        self.listings = self._list_plugins()
        if users_files_from is None:
            for path, file in self._users.items():
                self._check_authority(path, file)
        self.tables = self._gather_tables()
        self.tool_aliases = read_aliases(
            [
                (str(self.managed_path), "managed", self.managed.tools),
                ("the argument tools", "embedder", arguments.tools),
                *((str(path), "user", file.tools) for path, file in self._users.items()),
                (str(self.project_path), "project", self._project.tools),
            ],
            arguments.tool_prefix,
        )
        self._for_managed = self._confinement(())
        self._for_others = self._confinement(self._users.values())
        if self.has_managed:  # or a user's hook could hand a managed worker more than it can hold
            limits = msgspec.structs.replace(self._for_others.limits, value_mb=self._for_managed.limits.value_mb)
            self._for_others = msgspec.structs.replace(self._for_others, limits=limits)
        #: The limits for what belongs to no one tier, such as the embedder's own events.
        self.limits = (self._for_managed if self.has_managed else self._for_others).limits
        merged = self._merged(self._users.values())
        self.watch = bool(merged["watch"])
        census = merge(self.managed.census, *(file.census for file in self._users.values()))
        if self.managed.census:  # or a user's file could thin out what the organisation records
            census |= {"reasons": True, "summaries": None} | self.managed.census
        #: Only its `reasons`, `summaries` and `labels` count, which all census files share.
        self.census = CensusSettings(**census)
        self.export = self._export() if (arguments.otel if self.simulation else merged["otel"]) else None

    def _export(self) -> Export:
        """Return how records are exported. The file that turns that on decides all of it."""
        file = next((file for file in (self.managed, *self._users.values()) if file.otel), File())
        otlp = OtlpSettings(**file.census.get("otlp", {}))
        with_summaries = bool(file.census.get("summaries"))
        is_managed = file is self.managed
        labels = file.census.get("labels", {}) if is_managed else self.census.labels  # A huge one would stop it all.
        return Export(otlp.endpoint, otlp.headers, otlp.certificate, with_summaries, is_managed, labels)

    @property
    def keeps_summaries(self) -> bool:
        return self.arguments.is_behind_cli if self.census.summaries is None else self.census.summaries

    def digest(self) -> str:
        """Return a hash of what the files and arguments say, in which neither comments nor layout count."""
        arguments = self.arguments
        said = self.managed, [*self._users.values()], self._project, self.listings, arguments.plugin_settings
        return hashlib.sha256(
            ascii((*said, arguments.tools, arguments.settings, arguments.given())).encode()
        ).hexdigest()

    def all_rules(self) -> list[Json]:
        return [rule for rules in self.rules.values() for rule in rules]

    def rules_of(self, author: Author) -> list[Json]:
        """Return an author's rules, and the marks that higher authors set. So no file depends on a lesser one."""
        authors = list(self.rules)
        marks = (rule for higher in authors[: authors.index(author)] for rule in self.rules[higher] if rule["mark"])
        return [*self.rules[author], *marks]

    def _list_plugins(self) -> list[Listing]:
        """List the plugins in the order of admission. The managed file's go outermost and innermost."""
        managed, given = self.managed.plugins, self.arguments.lists.get
        users = [file.plugins for file in self._users.values()]
        prepend = [SHIPPED[SEC_DEFAULT]] if self.managed_path and managed.prepend is None else managed.prepend
        rules = {author: [RULES_PLUGIN] if own else [] for author, own in self.rules.items()}
        lists: list[tuple[Tier, Author, Iterable[str | Path] | None]] = [
            ("prepend", "managed", prepend),
            ("prepend", "embedder", given("prepend")),
            ("append", "embedder", given("append")),
            ("append", "managed", [*rules["managed"], *(managed.append or ())]),
            ("builtin", "managed", managed.builtin),
            ("builtin", "user", [path for user in users if not self.has_managed for path in user.builtin]),
            ("builtin", "embedder", given("builtin")),
            ("user", "managed", managed.user),
            ("user", "user", [*rules["user"], *(path for user in users for path in user.user), *given("user", ())]),
            ("user", "project", rules["project"]),
        ]
        listings: dict[object, Listing] = {}
        for tier, author, paths in lists:
            for path in map(Path, paths or ()):
                listing = Listing(path, tier, author)
                listings.setdefault(listing.key, listing)
        for position, path in enumerate(map(Path, self._project.plugins.user)):
            assert self.arguments.project is not None
            listing = Listing(self.arguments.project.place_of(position, path), "user", "project", path)
            listings.setdefault(listing.key, listing)
        return list(listings.values())

    def _check_authority(self, path: Path, file: File) -> None:
        forbidden = [tier for tier in ("prepend", "append") if getattr(file.plugins, tier)]
        if self.has_managed and file.plugins.builtin:  # it would sit beneath `append`, and rewrite after its check
            forbidden.append("builtin")
        if forbidden:
            raise ConfigError(
                f"{path}: only the managed file or the embedder may set "
                f"`plugins.{forbidden[0]}`; list the plugin under `user`"
            )
        if file.ceiling or file.plugins.managed_only or file.classic.managed_only:
            raise ConfigError(
                f"{path}: only the managed file may set `{'ceiling' if file.ceiling else 'managed_only'}`"
            )

    def _gather_tables(self) -> list[PluginTable]:
        sources: list[tuple[object, Author, Mapping[str, Mapping[str, Any]]]] = [
            (self.managed_path, "managed", self.managed.plugin),
            ("plugin_settings", "embedder", self.arguments.plugin_settings),
        ]
        sources += [(path, "user", file.plugin) for path, file in self._users.items()]
        sources.append((self.project_path, "project", self._project.plugin))
        return [
            PluginTable(str(where), author, name, keys)
            for where, author, tables in sources
            for name, keys in tables.items()
        ]

    def _merged(self, users: Iterable[File]) -> dict[str, Any]:
        return merge(self.managed.given(), self.arguments.given(), *(user.given() for user in users), _DEFAULTS)

    def _confinement(self, users: Iterable[File]) -> Confinement:
        merged = self._merged(users)
        limits = TierLimits(**{name: merged[name] for name in Limits.__struct_fields__})
        return Confinement(limits, merged["isolation"], merged["sandbox"])

    def confinement(self, tier: Tier, names: Collection[str] = ()) -> Confinement:
        return self._for_managed if self.is_sealed(tier, names) else self._for_others

    def is_sealed(self, tier: Tier, names: Collection[str]) -> bool:
        """Return whether the plugin that goes by those names takes nothing from the user's files."""
        return tier in MANAGED or any(self.managed.plugin.get(name, {}).get("required") for name in names)

    def other_copies(self, listing: Listing) -> list[Listing]:
        """Return the entries by which other authors list the same shipped plugin."""
        if not listing.is_shipped:
            return []
        return [other for other in self.listings if other.path == listing.path and other.author != listing.author]

    def tables_for(self, listing: Listing, names: Collection[str]) -> list[PluginTable]:
        """Return the tables that apply to the plugin that goes by those names. The earlier wins."""
        authors = {"managed", "embedder"}
        if not self.is_sealed(listing.tier, names):
            authors |= {"user", "project"} if listing.author == "project" else {"user"}
        # A file that lists its own copy of a shipped plugin speaks of that copy alone.
        authors -= {other.author for other in self.other_copies(listing)}
        if self.other_copies(listing) and not names:  # an earlier copy holds the name, and with it any requirement
            names = {listing.path.name}
            if self.is_sealed("user", names):
                authors.discard("managed")
        by_file: dict[str, PluginTable] = {}
        for table in (table for table in self.tables if table.name in names and table.author in authors):
            first = by_file.setdefault(table.where, table)
            # `hookfold plugin disable` adds such a twin if the manifest, and so the other name, cannot be read.
            is_twin = bool(table.keys) and table.keys.items() <= first.keys.items()
            if first is not table and not is_twin:
                raise ConfigError(
                    f"{table.where}: [plugin.{first.name}] and [plugin.{table.name}] both name "
                    f"the plugin at {listing.path}; merge the two"
                )
        return list(by_file.values())

    def named_censuses(self) -> list[tuple[Path | str | None, CensusSettings]]:
        """List where a real host writes, the main place first. A user's is beside a managed one, never instead."""
        managed, given = CensusSettings(**self.managed.census), self.arguments.census
        user = CensusSettings(**merge(*(file.census for file in self._users.values())))
        if not self.has_managed:
            return [(given or user.path or default_census(), user)]
        user = msgspec.structs.replace(user, contents=user.contents and managed.contents)
        return [(managed.path or given or default_census(), managed), (given, managed), (user.path, user)]

    def census_files(self) -> list[CensusSettings]:
        """List the censuses that this host is to write, the main one first."""
        managed, given = CensusSettings(**self.managed.census), self.arguments.census
        chosen = self.named_censuses()
        if self.simulation:
            if given and managed.path and os.path.realpath(given) == os.path.realpath(managed.path):
                raise ConfigError(f"{given} is the managed census, and takes no simulated records; name another file")
            chosen = [(given, chosen[0][1])]
        files: dict[str, CensusSettings] = {}
        for path, settings in chosen:
            if path:
                files.setdefault(os.path.realpath(path), msgspec.structs.replace(settings, path=str(path)))
        names = [name for path in files for name in rotated(Path(path))]
        if len(set(names)) < len(names):
            raise ConfigError(f"the census files {' and '.join(files)} would be rotated over one another")
        return list(files.values())

    def census_settings(self) -> object:
        """Return all that a host reads only when it opens."""
        return self.census_files(), self.census, self.wants_contents(), self.export

    def wants_contents(self) -> bool:
        """Return whether listeners get each event's input and result. They do if the main census would."""
        return (CensusSettings(**self.managed.census) if self.has_managed else self.census).contents

    def settings_files(self) -> list[SettingsFile]:
        """List the files of command hooks, the managed ones first."""
        managed, users = self.managed.classic, [file.classic for file in self._users.values()]
        others = [*(Path(path) for user in users for path in user.settings), *self.arguments.settings]
        fail = next((user.fail for user in users if user.fail), None)
        is_behind_cli = self.arguments.is_behind_cli
        return [
            *(SettingsFile(Path(path), True, managed.fail, is_behind_cli) for path in managed.settings),
            *(SettingsFile(path, False, fail, is_behind_cli) for path in dict.fromkeys(others)),
        ]
