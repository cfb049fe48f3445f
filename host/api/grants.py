"""Judges a call against its plugin's grant and the ceiling. A refusal says which stopped it, and how to allow it."""

import contextlib
import glob
import itertools
import json
import os
import unicodedata
from pathlib import Path

from hookfold.host.base.api_errors import ApiFailure, Refused
from hookfold.host.base.folders import from_text
from hookfold.host.plugins.pin import MAX_FILES, entries
from hookfold.host.plugins.reach import Reach
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.services import Services

_MAX_PATH = 4_096
_WHY_PROTECTED = "it holds configuration, a plugin, the census or stored data"


def _missing_grant(plugin: LoadedPlugin, key: str, entry: str) -> Refused:
    """Return a refusal that gives the line which would allow the call, and the file in which it would count."""
    asked = getattr(plugin.grant.asked, key)
    line = f"{key} = {json.dumps([*asked, entry], ensure_ascii=False)}"
    if plugin.source.folder and asked == getattr(plugin.source.manifest.permissions, key):
        return Refused(f"add `{line}` under [permissions] in its plugin.toml")
    return Refused(f"add `{line}` under [plugin.{plugin.name}.permissions] in the configuration")


def _folded(path: Path | str) -> Path:
    """Return a path as macOS compares it, with no regard to case or to how accents are encoded."""
    return Path(unicodedata.normalize("NFD", str(path)).casefold())


class Grants:
    """The permission checks of `api` calls, one method for each kind of thing that a call can reach.

    `Nouns` owns one for the host's life. It keeps nothing about any plugin, so a grant that a reload narrows applies
    from the next call. Each check raises `Refused` if the call is not allowed.
    """

    def __init__(self, services: Services) -> None:
        self._cwd = services.cwd
        self._protected = services.protected
        self._reach = Reach(services.cwd)

    def _require(self, plugin: LoadedPlugin, key: str, wanted: str, entry: str | None = None) -> None:
        """Refuse unless the permission `key` covers `wanted`. `entry` is how a grant would spell it, if otherwise.

        The bounds are checked first, since no wider grant would help a call that lies outside one.
        """
        grant = plugin.grant
        for most, name in grant.bounds:
            if key in most and not any(self._reach.allows(key, limit, wanted) for limit in most[key]):
                line = f"{key} = {json.dumps(most[key], ensure_ascii=False)}"
                raise Refused(f"{entry or wanted} is outside {name}: `{line}`")
        if not any(self._reach.allows(key, held, wanted) for held in getattr(grant.asked, key)):
            raise _missing_grant(plugin, key, entry or wanted)

    def path(self, plugin: LoadedPlugin, given: str, *, writing: bool) -> Path:
        """Check a path, and return it resolved. Whoever opens it must follow no symlink, in case one is swapped in."""
        if "\0" in given or len(given) > _MAX_PATH:
            raise ApiFailure(f"a path may hold no NUL, and at most {_MAX_PATH} characters")
        cwd = self._cwd
        if "\ufffd" in given:  # the plugin may have been told of a folder whose name is not UTF-8
            given = from_text(given, (plugin.source.folder or cwd, cwd))
        path = Path(os.path.realpath(cwd / os.path.expanduser(given)))
        if writing and any(_folded(path).is_relative_to(_folded(os.path.realpath(kept))) for kept in self._protected()):
            raise Refused(f"no grant reaches {path}: {_WHY_PROTECTED}")
        if not writing and plugin.source.folder and path.is_relative_to(plugin.source.folder):
            return path
        entry = glob.escape(str(path.relative_to(cwd) if path.is_relative_to(cwd) else path))
        self._require(plugin, "write" if writing else "read", str(path), entry)
        if writing:
            with contextlib.suppress(OSError):
                self.refuse_hard_link(path, path.stat())
        return path

    def refuse_hard_link(self, path: Path, status: os.stat_result) -> None:
        """Refuse a write to this file if it is a hard link to one of hookfold's own."""
        if status.st_nlink <= 1 or path.is_dir():
            return
        for kept in self._protected():
            with contextlib.suppress(OSError):
                files = (file for _, file in itertools.islice(entries(kept), MAX_FILES) if file.is_file())
                if any(os.path.samestat(status, file.stat()) for file in files):
                    raise Refused(f"no grant reaches {path}: under another name, {_WHY_PROTECTED}")

    def program(self, plugin: LoadedPlugin, argv: list[str]) -> str:
        """Check the program that `argv` begins with, and return the path to run."""
        if not argv:
            raise ApiFailure("argv is empty")
        self._require(plugin, "run", argv[0])
        if (found := self._reach.program(argv[0])) is None:
            raise FileNotFoundError(f"there is no program {argv[0]!r} on the host's PATH")
        return found

    def host(self, plugin: LoadedPlugin, host: str, port: int) -> None:
        name = f"[{host}]" if ":" in host else host
        self._require(plugin, "hosts", f"{name}:{port}", name if port in (80, 443) else None)

    def shipped(self, plugin: LoadedPlugin) -> None:
        if not plugin.listed.listing.is_shipped:
            raise Refused("only the plugins that come with hookfold may call it; api.fs.stat resolves a granted path")

    def variable(self, plugin: LoadedPlugin, name: str) -> None:
        self._require(plugin, "env", name)

    def engine_call(self, plugin: LoadedPlugin, method: str) -> None:
        self._require(plugin, "engine", method)
