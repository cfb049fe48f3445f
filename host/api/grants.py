"""Judges a call against its plugin's grant and the ceiling. A refusal says which stopped it, and how to allow it."""

import contextlib
import glob
import itertools
import json
import os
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
    asked = getattr(plugin.grant.asked, key)
    line = f"{key} = {json.dumps([*asked, entry], ensure_ascii=False)}"
    if plugin.source.folder and asked == getattr(plugin.source.manifest.permissions, key):
        return Refused(f"add `{line}` under [permissions] in its plugin.toml")
    return Refused(f"add `{line}` under [plugin.{plugin.name}.permissions] in the configuration")


class Grants:
    def __init__(self, services: Services) -> None:
        self._cwd, self._protected, self._reach = services.cwd, services.protected, Reach(services.cwd)

    def _require(self, plugin: LoadedPlugin, key: str, wanted: str, entry: str | None = None) -> None:
        """`entry` is how a grant would spell it. A bound comes first, since no wider grant would help."""
        grant = plugin.grant
        for most, name in grant.bounds:
            if key in most and not any(self._reach.allows(key, limit, wanted) for limit in most[key]):
                line = f"{key} = {json.dumps(most[key], ensure_ascii=False)}"
                raise Refused(f"{entry or wanted} is outside {name}: `{line}`")
        if not any(self._reach.allows(key, held, wanted) for held in getattr(grant.asked, key)):
            raise _missing_grant(plugin, key, entry or wanted)

    def path(self, plugin: LoadedPlugin, given: str, *, writing: bool) -> Path:
        """The resolved path. Whoever opens it must follow no symlink, in case one is swapped in meanwhile."""
        if "\0" in given or len(given) > _MAX_PATH:
            raise ApiFailure(f"a path may hold no NUL, and at most {_MAX_PATH} characters")
        cwd = self._cwd
        if "\ufffd" in given:
            given = from_text(given, (plugin.source.folder or cwd, cwd))
        path = Path(os.path.realpath(cwd / os.path.expanduser(given)))
        if writing and any(path.is_relative_to(os.path.realpath(kept)) for kept in self._protected()):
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
        """To a protected file."""
        for kept in self._protected() if status.st_nlink > 1 and not path.is_dir() else ():
            with contextlib.suppress(OSError):
                files = (file for _, file in itertools.islice(entries(kept), MAX_FILES) if file.is_file())
                if any(os.path.samestat(status, file.stat()) for file in files):
                    raise Refused(f"no grant reaches {path}: under another name, {_WHY_PROTECTED}")

    def program(self, plugin: LoadedPlugin, argv: list[str]) -> str:
        if not argv:
            raise ApiFailure("argv is empty")
        self._require(plugin, "run", argv[0])
        if (found := self._reach.program(argv[0])) is None:
            raise FileNotFoundError(f"there is no program {argv[0]!r} on the host's PATH")
        return found

    def host(self, plugin: LoadedPlugin, host: str, port: int) -> None:
        name = f"[{host}]" if ":" in host else host
        self._require(plugin, "hosts", f"{name}:{port}", name if port in (80, 443) else None)

    def variable(self, plugin: LoadedPlugin, name: str) -> None:
        self._require(plugin, "env", name)

    def engine_call(self, plugin: LoadedPlugin, method: str) -> None:
        self._require(plugin, "engine", method)
