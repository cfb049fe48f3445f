"""Joins the managed file, the embedder's arguments and the user's `hookfold.toml`, each within its authority."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import platformdirs

from hookfold.host.base.errors import ConfigError
from hookfold.host.base.startup import working_folder
from hookfold.host.census.writer import rotated
from hookfold.host.config.manifest import FORMAT, Permissions, Table, convert, read_toml
from hookfold.protocol.events import MANAGED, Tier
from hookfold.protocol.limits import Limits, TierLimits, given_limits

StrPath = str | os.PathLike[str]
Isolation = Literal["auto", "tier", "plugin"]

MANAGED_FILE = Path("/Library/Application Support" if sys.platform == "darwin" else "/etc", "hookfold/managed.toml")
SEC_DEFAULT = "sec-default@builtin"
_DEFAULTS = msgspec.structs.asdict(Limits()) | {"isolation": "auto", "watch": False, "otel": False, "sandbox": True}
_SHIPPED = {SEC_DEFAULT: Path(__file__).parents[1] / "shipped/sec-default"}


class PluginLists(Table):
    prepend: list[str] | None = None
    user: list[str] = []
    append: list[str] | None = None
    builtin: list[str] = []
    isolation: Isolation | None = None
    watch: bool | None = None


class PluginSettings(Table):
    options: dict[str, Any] = {}
    permissions: dict[str, Any] = {}
    required: bool = False


class CensusSettings(Table):
    path: str | None = None
    max_mb: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 256
    contents: bool = False
    otel: bool | None = None


class ClassicSettings(Table):
    settings: list[str] = []
    fail: Literal["open", "closed"] = "open"


class SandboxSettings(Table):
    required: bool | None = None


class File(Table):
    format: int = FORMAT
    plugins: PluginLists = msgspec.field(default_factory=PluginLists)
    plugin: dict[str, dict[str, Any]] = {}
    limits: dict[str, Any] = {}
    census: CensusSettings = msgspec.field(default_factory=CensusSettings)
    classic: ClassicSettings = msgspec.field(default_factory=ClassicSettings)
    sandbox: SandboxSettings = msgspec.field(default_factory=SandboxSettings)

    def given(self) -> dict[str, Any]:
        plugins, sandbox = self.plugins, self.sandbox.required
        return self.limits | _given(
            isolation=plugins.isolation, watch=plugins.watch, otel=self.census.otel, sandbox=sandbox
        )


class Arguments(msgspec.Struct, frozen=True, kw_only=True):
    """Those of `open_host` that have a counterpart in the files. Paths are absolute."""

    config: Path | None = None
    managed: Path | None = None
    lists: dict[Tier, list[Path]] = {}
    plugin_settings: Mapping[str, Mapping[str, Any]] = {}
    limits: Limits | None = None
    isolation: Isolation | None = None
    census: Path | None = None
    settings: list[Path] = []
    require_sandbox: bool | None = None
    watch: bool | None = None
    otel: bool | None = None

    def given(self) -> dict[str, Any]:
        limits = given_limits(self.limits or Limits())
        return limits | _given(isolation=self.isolation, watch=self.watch, otel=self.otel, sandbox=self.require_sandbox)


class Confinement(msgspec.Struct, frozen=True):
    """How a tier's workers are run."""

    limits: TierLimits
    isolation: Isolation
    requires_sandbox: bool


class SettingsFile(msgspec.Struct, frozen=True):
    """A `settings.json` of command hooks."""

    path: Path
    is_managed: bool
    is_closed: bool


def merge(*sources: Mapping[str, Any]) -> dict[str, Any]:
    """Key by key, the earliest source that gives a value wins."""
    return {key: value for source in reversed(sources) for key, value in source.items()}


def _given(**settings: object) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def absolute(path: StrPath, base: Path | None = None) -> Path:
    if path in _SHIPPED:
        return _SHIPPED[str(path)]
    if "\0" in str(path) or not str(path):
        raise ConfigError(f"{str(path)!r} is not a path")
    return (base or working_folder()) / os.path.expanduser(path)


def absolute_all(paths: Iterable[StrPath] | StrPath) -> list[Path]:
    return [absolute(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def default_census() -> Path:
    return platformdirs.user_state_path("hookfold") / "census.jsonl"


class Config:
    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._managed_path = arguments.managed or (MANAGED_FILE if _may_exist(MANAGED_FILE) else None)
        self._managed, self._user = _read(self._managed_path), _read(arguments.config)
        self.files = [path for path in (self._managed_path, arguments.config) if path]
        for name, table in arguments.plugin_settings.items():
            _check_plugin_table(table, f"plugin_settings[{name!r}]")
        self.listed = self._list_plugins()
        self.has_managed = bool(self._managed_path or self.listed["prepend"] or self.listed["append"])
        self._check_user_authority()
        self._for_managed, self._for_others = self._confinement(File()), self._confinement(self._user)
        if self.has_managed:  # or a user's hook could hand a managed worker more than it can hold
            limits = msgspec.structs.replace(self._for_others.limits, value_mb=self._for_managed.limits.value_mb)
            self._for_others = msgspec.structs.replace(self._for_others, limits=limits)
        #: For what belongs to no one tier.
        self.limits = (self._for_managed if self.has_managed else self._for_others).limits
        merged = self._merged(self._user)
        self.watch, self.otel = bool(merged["watch"]), bool(merged["otel"])

    def _managed_paths(self, paths: Sequence[str] | None) -> list[Path]:
        return [absolute(path, self._managed_path and self._managed_path.parent) for path in paths or ()]

    def _user_paths(self, paths: Sequence[str]) -> list[Path]:
        return [absolute(path, self._arguments.config and self._arguments.config.parent) for path in paths]

    def _list_plugins(self) -> dict[Tier, list[Path]]:
        """The managed file's plugins get the outermost and the innermost seats."""
        managed, user, given = self._managed.plugins, self._user.plugins, self._arguments.lists.get
        prepend = [SEC_DEFAULT] if self._managed_path and managed.prepend is None else managed.prepend
        listed: dict[Tier, list[Path]] = {
            "prepend": self._managed_paths(prepend) + given("prepend", []),
            "user": self._managed_paths(managed.user) + self._user_paths(user.user) + given("user", []),
            "append": given("append", []) + self._managed_paths(managed.append),
            "builtin": self._managed_paths(managed.builtin) + self._user_paths(user.builtin) + given("builtin", []),
        }
        return {tier: list(dict.fromkeys(paths)) for tier, paths in listed.items()}

    def _check_user_authority(self) -> None:
        lists = self._user.plugins
        forbidden = [tier for tier in ("prepend", "append") if getattr(lists, tier)]
        if self.has_managed and lists.builtin:  # it would sit beneath `append`, and rewrite after its check
            forbidden.append("builtin")
        if forbidden:
            raise ConfigError(
                f"{self._arguments.config}: only the managed file or the embedder may set "
                f"`plugins.{forbidden[0]}`; list the plugin under `user`"
            )

    def _merged(self, user: File) -> dict[str, Any]:
        return merge(self._managed.given(), self._arguments.given(), user.given(), _DEFAULTS)

    def _confinement(self, user: File) -> Confinement:
        merged = self._merged(user)
        limits = TierLimits(**{name: merged[name] for name in Limits.__struct_fields__})
        return Confinement(limits, merged["isolation"], merged["sandbox"])

    def confinement(self, tier: Tier) -> Confinement:
        return self._for_managed if tier in MANAGED else self._for_others

    def plugin_settings(self, name: str, tier: Tier) -> PluginSettings:
        user = {} if tier in MANAGED else self._user.plugin.get(name, {})
        tables = self._managed.plugin.get(name, {}), self._arguments.plugin_settings.get(name, {}), user
        return PluginSettings(
            merge(*(table.get("options", {}) for table in tables)),
            merge(*(table.get("permissions", {}) for table in tables)),
            any(table.get("required") for table in tables),
        )

    def unused_settings(self, tiers: Mapping[str, Tier]) -> list[str]:
        """A warning for each `[plugin.NAME]` that has no effect."""
        named = {*self._user.plugin, *self._arguments.plugin_settings, *self._managed.plugin}
        return [
            f"[plugin.{name}] is ignored: {'that plugin is managed' if name in tiers else 'no plugin has that name'}"
            for name in sorted(named)
            if name not in tiers or (tiers[name] in MANAGED and name in self._user.plugin)
        ]

    def census_files(self) -> list[CensusSettings]:
        """The first is the main one. A user's file is written beside a managed census, never instead of it."""
        managed, user, given = self._managed.census, self._user.census, self._arguments.census
        managed_path = self._managed_paths([managed.path])[0] if managed.path else None
        user_path = self._user_paths([user.path])[0] if user.path else None
        if self.has_managed:
            user = msgspec.structs.replace(user, contents=user.contents and managed.contents)
            chosen = [(managed_path or given or default_census(), managed), (given, managed), (user_path, user)]
        else:
            chosen = [(given or user_path or default_census(), user)]
        files: dict[str, CensusSettings] = {}
        for path, settings in chosen:
            if path:
                files.setdefault(os.path.realpath(path), msgspec.structs.replace(settings, path=str(path)))
        names = [name for path in files for name in rotated(Path(path))]
        if len(set(names)) < len(names):
            raise ConfigError(f"the census files {' and '.join(files)} would be rotated over one another")
        return list(files.values())

    def settings_files(self) -> list[SettingsFile]:
        managed, user = self._managed.classic, self._user.classic
        others = self._user_paths(user.settings) + self._arguments.settings
        return [
            *(SettingsFile(path, True, managed.fail == "closed") for path in self._managed_paths(managed.settings)),
            *(SettingsFile(path, False, user.fail == "closed") for path in dict.fromkeys(others)),
        ]


def _may_exist(path: Path) -> bool:
    """A managed file that cannot be looked for must stop the host, not vanish."""
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def _read(path: Path | None) -> File:
    if path is None:
        return File()
    file = read_toml(path, File, str(path))
    if file.limits.get("step_ms") is False:  # TOML has no None
        file.limits["step_ms"] = None
    convert(file.limits, Limits, f"{path}: [limits]")
    for name, table in file.plugin.items():
        _check_plugin_table(table, f"{path}: [plugin.{name}]")
    return file


def _check_plugin_table(table: Mapping[str, Any], where: str) -> None:
    convert(convert(table, PluginSettings, where).permissions, Permissions, f"{where} permissions")
