"""Where a plugin comes from, and the fetching of a private copy."""

import difflib
import os
import re
from pathlib import Path
from typing import NamedTuple

import msgspec

from hookfold.host.config.files import SHIPPED, PluginSource, absolute
from hookfold.host.plugin_store import git
from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.storage import from_home
from hookfold.host.plugin_store.tree import copy_tree, within


class PluginOrigin(msgspec.Struct, frozen=True):
    """Where a plugin is fetched from. `location` is a URL, or an absolute path."""

    location: str
    is_git: bool
    ref: str | None = None
    subdir: str | None = None

    def __str__(self) -> str:
        options = [f"--{name} {value}" for name, value in (("ref", self.ref), ("subdir", self.subdir)) if value]
        return " ".join([git.without_credentials(self.location), *options])

    def for_table(self) -> dict[str, str | bool]:
        """Return it as `[plugin.NAME] source`. People share their hookfold.toml, so credentials are left out."""
        if os.path.isabs(self.location):
            location = from_home(Path(self.location))
        else:
            # For messages, credentials become `***`. Here even that must go, since the location will be fetched.
            location = git.without_credentials(self.location).replace("***@", "").removesuffix("?***")
        keys: dict[str, str | bool | None] = {"location": location}
        keys |= {"git": self.is_git, "ref": self.ref, "subdir": self.subdir}
        return {key: value for key, value in keys.items() if value}

    @classmethod
    def from_table(cls, keys: object) -> "PluginOrigin":
        source = msgspec.convert(keys, PluginSource)
        _check_subdir(source.subdir)
        return cls(os.path.expanduser(source.location), source.git, source.ref, source.subdir)


class Copy(NamedTuple):
    """A fetched plugin, with the commit that it came from if its origin is a git repository."""

    path: Path
    commit: str | None


def _check_subdir(subdir: str | None) -> None:
    if subdir is not None and (Path(subdir).is_absolute() or ".." in Path(subdir).parts):
        raise Rejected(f"--subdir {subdir} leads out of the source's folder")


def origin_of(source: str, ref: str | None, subdir: str | None) -> PluginOrigin:
    """Interpret the source that `plugin add` was given. A path that exists is never taken for a URL."""
    _check_subdir(subdir)
    path = absolute(source)
    if not os.path.lexists(path):
        if re.match("[^/]+:", source):
            return PluginOrigin(source, True, ref, subdir)
        meant = difflib.get_close_matches(source[:100], [name.removesuffix("@builtin") for name in SHIPPED], 1, 0.7)
        hint = f"; did you mean {meant[0]!r}?" if meant else ""
        raise Rejected(
            f"there is no folder or file at {git.without_credentials(source)}, and it is not a git URL{hint}"
        )
    is_bare_repository = (path / "HEAD").is_file() and (path / "objects").is_dir()
    location = os.path.realpath(path) if ".." in path.parts else str(path)
    if location != location.encode(errors="replace").decode():
        raise Rejected(f"the path {location} is not UTF-8 text")
    return PluginOrigin(location, is_bare_repository or ref is not None, ref, subdir)


def fetch(origin: PluginOrigin, scratch: Path) -> Copy:
    """Copy a plugin into `scratch`. The copy keeps its source's name, which is the plugin's if it has no manifest."""
    subdir = Path(origin.subdir or "")
    commit = None
    if origin.is_git:
        root, commit = git.export(origin.location, origin.ref, subdir, scratch)
        address = origin.location.partition("?")[0].rstrip("/").removesuffix(".git").rstrip("/")
        name = re.split("[/:@]", address)[-1]
    else:
        root = Path(origin.location)
        name = root.name
    if not root.exists():
        raise Rejected(f"there is no longer a folder or file at {root}")
    source = within(Path(os.path.realpath(root)), subdir)
    name = subdir.name or name
    target = scratch / "copy" / (name if name.strip(".") else "plugin")
    copy_tree(source, target)
    return Copy(target, commit)
