"""What one `hookfold.toml`, or the managed file, may hold. Once it is read, its paths are absolute."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from hookfold.host.base.errors import ConfigError
from hookfold.host.base.folders import as_text
from hookfold.host.base.startup import working_folder
from hookfold.host.config.aliases import ToolTable
from hookfold.host.config.manifest import FORMAT, Permissions, Table, convert, decoded, parse_toml, read_bytes
from hookfold.host.config.rules import CONFIG_RULES, checked_rules
from hookfold.protocol.limits import Limits

StrPath = str | os.PathLike[str]
Isolation = Literal["auto", "tier", "plugin"]

SEC_DEFAULT = "sec-default@builtin"
SHIPPED = {f"{folder.name}@builtin": folder for folder in sorted(Path(__file__).parents[1].glob("shipped/*"))}
#: No list names this one. A file that has rules lists it by that alone.
RULES_PLUGIN = SHIPPED.pop(f"{CONFIG_RULES}@builtin")


class PluginLists(Table):
    prepend: list[str] | None = None
    user: list[str] = []
    append: list[str] | None = None
    builtin: list[str] = []
    isolation: Isolation | None = None
    watch: bool | None = None
    managed_only: bool = False


class PluginSource(Table):
    """Where `hookfold plugin add` fetched a plugin from, so that another machine can fetch it too."""

    location: str
    git: bool = False
    ref: str | None = None
    subdir: str | None = None


class PluginSettings(Table):
    options: dict[str, Any] = {}
    permissions: dict[str, Any] = {}
    required: bool = False
    enabled: bool = True
    sha256: str | None = None
    mode: Literal["enforce", "shadow"] = "enforce"
    fail: Literal["open", "closed"] | None = None
    real_api: bool = False
    source: PluginSource | None = None

    def __post_init__(self) -> None:
        if self.sha256 is not None and not re.fullmatch("[0-9a-fA-F]{64}", self.sha256):
            raise ValueError("`sha256` must be 64 hex digits, as `hookfold validate --sha256` prints them")


class OtlpSettings(Table):
    endpoint: str | None = None
    headers: dict[str, str] = {}
    certificate: str | None = None

    def __post_init__(self) -> None:
        if self.endpoint is not None and not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", self.endpoint):
            raise ValueError("`endpoint` must be the collector's base URL, such as https://collector.example:4318")
        for name, value in self.headers.items():
            if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
                raise ValueError(f"the header {name!r} must have a plain name, and one line of ASCII as its value")


class CensusSettings(Table):
    path: str | None = None
    max_mb: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 256
    contents: bool = False
    otel: bool | None = None
    otlp: dict[str, Any] | None = None
    reasons: bool = True
    summaries: bool | None = None
    labels: dict[str, str] = {}


class ClassicSettings(Table):
    settings: list[str] = []
    fail: Literal["open", "closed"] | None = None
    managed_only: bool = False


class SandboxSettings(Table):
    required: bool | None = None


class File(Table):
    """One configuration file. A table that is kept as a dict has only the keys that were given, so that it merges."""

    format: int = FORMAT
    plugins: PluginLists = msgspec.field(default_factory=PluginLists)
    plugin: dict[str, dict[str, Any]] = {}
    tools: dict[str, dict[str, Any]] = {}
    rule: Any = []
    ceiling: dict[str, Any] = {}
    limits: dict[str, Any] = {}
    census: dict[str, Any] = {}
    classic: ClassicSettings = msgspec.field(default_factory=ClassicSettings)
    sandbox: SandboxSettings = msgspec.field(default_factory=SandboxSettings)

    def given(self) -> dict[str, Any]:
        plugins, sandbox = self.plugins, self.sandbox.required
        return self.limits | given(isolation=plugins.isolation, watch=plugins.watch, otel=self.otel, sandbox=sandbox)

    @property
    def has_managed_keys(self) -> bool:
        """Whether it sets what only the managed file may."""
        lists = self.plugins
        return bool(lists.prepend or lists.append or lists.managed_only or self.ceiling or self.classic.managed_only)

    @property
    def otel(self) -> bool | None:
        """Whether this file turns export on or off, if it does either. `[census.otlp]` alone turns it on."""
        otel: bool | None = self.census.get("otel", True if self.census.get("otlp") else None)
        return otel


class _ProjectLists(Table):
    user: list[str] = []


class _ProjectTables(Table):
    format: int = FORMAT
    plugins: _ProjectLists = msgspec.field(default_factory=_ProjectLists)
    plugin: dict[str, dict[str, Any]] = {}
    tools: dict[str, dict[str, Any]] = {}
    rule: Any = []


def given(**settings: object) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def absolute(path: StrPath, base: Path | None = None) -> Path:
    if path in SHIPPED:
        return SHIPPED[str(path)]
    if "\0" in str(path) or not str(path):
        raise ConfigError(f"{str(path)!r} is not a path")
    return (base or working_folder()) / os.path.expanduser(path)


def absolute_all(paths: Iterable[StrPath] | StrPath) -> list[Path]:
    return [absolute(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def read_file(path: Path) -> File:
    data = read_bytes(path, str(path))
    return _checked(parse_toml(data, File, str(path)), path, data)


def read_project_file(path: Path, copy: Path | None = None) -> File:
    """Read a project's file, which may only add `user` plugins, set their tables, name tools and give rules.

    If a `copy` is given, the text comes from there, and its paths still start from `path`.
    """
    where = f"{path} (a project's file only adds `user` plugins, rules and names for tools)"
    data = read_bytes(copy or path, where)
    project = parse_toml(data, _ProjectTables, where)
    if any("required" in table for table in project.plugin.values()):
        raise ConfigError(f"{path}: a project's file cannot mark a plugin `required`")
    lists = PluginLists(user=project.plugins.user)
    return _checked(File(plugins=lists, plugin=project.plugin, tools=project.tools, rule=project.rule), path, data)


def _checked(file: File, path: Path, data: bytes) -> File:
    """Check the tables that are kept as dicts, and make the file's paths absolute."""
    if file.limits.get("step_ms") is False:  # TOML has no None
        file.limits["step_ms"] = None
    convert(file.limits, Limits, f"{path}: [limits]")
    convert(file.ceiling, Permissions, f"{path}: [ceiling]")
    if convert(file.census, CensusSettings, f"{path}: [census]").path:
        file.census["path"] = str(absolute(file.census["path"], path.parent))
    if certificate := convert(file.census.get("otlp", {}), OtlpSettings, f"{path}: [census.otlp]").certificate:
        file.census["otlp"]["certificate"] = str(absolute(certificate, path.parent))
    for name, table in file.plugin.items():
        check_plugin_table(table, f"{path}: [plugin.{name}]")
    for name, table in file.tools.items():
        convert(table, ToolTable, f"{path}: [tools.{name}]")
    if file.rule:
        file.rule = checked_rules(file.rule, decoded(data, str(path)), as_text(path))
    lists = file.plugins
    for paths in (lists.prepend or [], lists.user, lists.append or [], lists.builtin, file.classic.settings):
        paths[:] = [str(absolute(listed, path.parent)) for listed in paths]
    return file


def check_plugin_table(table: Mapping[str, Any], where: str) -> None:
    convert(convert(table, PluginSettings, where).permissions, Permissions, f"{where} permissions")
