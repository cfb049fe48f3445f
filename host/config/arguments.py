"""What a host is opened with, beside its files: the embedder's arguments, and the project's file and trust."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from hookfold.host.base.folders import home_folder
from hookfold.host.config.files import SHIPPED, File, Isolation, given, read_project_file
from hookfold.protocol.events import Tier
from hookfold.protocol.limits import Limits, given_limits
from hookfold.protocol.verdict import Fail


class Simulation(msgspec.Struct, frozen=True):
    """A host whose events are made up. It writes no census but the one that its caller names."""

    runs_commands: bool = False
    #: If not, every plugin's `api` calls are as in shadow.
    may_act: bool = True
    #: Whether a user's plugin that does not load is only reported, in `host.plugins`.
    forgives_users: bool = False


class ProjectFile(NamedTuple):
    """A project's `.hookfold/hookfold.toml`, and how far the user trusts it.

    `changed` means that the project's files are no longer those that were trusted, which stay in force from `copy`.
    `lost` means the same, with no sound copy left.
    """

    state: Literal["no file", "untrusted", "trusted", "changed", "lost"]
    file: Path
    #: The folder that holds the version that was trusted. Without one, a trusted project loads from where it is.
    copy: Path | None = None

    @property
    def is_in_force(self) -> bool:
        return self.state in ("trusted", "changed")

    def read(self) -> File:
        """Return the version of the file that is in force."""
        if not self.is_in_force:
            return File()
        return read_project_file(self.file, self.copy / self.file.name if self.copy else None)

    def place_of(self, position: int, listed: Path) -> Path:
        """Return where the plugin at this position in the file's list loads from."""
        if self.copy is None or listed in SHIPPED.values():
            return listed
        return self.copy / str(position) / (Path(os.path.normpath(listed)).name or "plugin")


class Arguments(msgspec.Struct, frozen=True, kw_only=True):
    """The arguments of `open_host` that have a counterpart in the files, and the project's file. Paths are absolute."""

    config: list[Path] = []
    managed: Path | None = None
    project: ProjectFile | None = None
    #: If set, each load looks for the user's file and for the trust of the project that has this folder.
    installed_at: Path | None = None
    #: Files whose coming or going would change what those look-ups find.
    looked_for: list[Path] = []
    #: What a hook on a gating event does if neither it nor its plugin's table gives `fail`.
    fail: Fail = None
    #: Whether a user's plugin that does not load costs only itself, even where it would have kept the host shut.
    forgives_users: bool = False
    #: Whether the host stands behind an agent CLI, for the service.
    is_behind_cli: bool = False
    lists: dict[Tier, list[Path]] = {}
    plugin_settings: Mapping[str, Mapping[str, Any]] = {}
    tools: Mapping[str, Mapping[str, Any]] = {}
    tool_prefix: str = ""
    limits: Limits | None = None
    isolation: Isolation | None = None
    census: Path | None = None
    settings: list[Path] = []
    require_sandbox: bool | None = None
    watch: bool | None = None
    otel: bool | None = None
    home: Path = msgspec.field(default_factory=home_folder)
    #: The root and the home folder, with their symlinks not resolved.
    given_folders: list[Path] = []
    simulation: Simulation | None = None

    def given(self) -> dict[str, Any]:
        """Return the limits and switches that were given, by name, to be merged with the files'."""
        limits = given_limits(self.limits or Limits())
        return limits | given(isolation=self.isolation, watch=self.watch, otel=self.otel, sandbox=self.require_sandbox)
