"""Judges a call against its plugin's permissions. Each refusal names the line that would allow it."""

import fnmatch
import glob
import json
import os
import shutil
from pathlib import Path

from hookfold.host.base.api_errors import ApiFailure, Refused
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.services import Services

_MAX_PATH = 4_096


def _lacks(plugin: LoadedPlugin, key: str, entry: str) -> Refused:
    line = f"{key} = {json.dumps([*getattr(plugin.grant, key), entry], ensure_ascii=False)}"
    if plugin.source.folder and getattr(plugin.grant, key) == getattr(plugin.source.manifest.permissions, key):
        return Refused(f"add `{line}` under [permissions] in its plugin.toml")
    return Refused(f"add `{line}` under [plugin.{plugin.name}.permissions] in the configuration")


def glob_covers(pattern: tuple[str, ...], path: tuple[str, ...]) -> bool:
    """Part by part, with no backtracking. `**` stands for any number of parts, or none."""
    reached = {0}
    for part in pattern:
        if part == "**":
            reached = set(range(min(reached), len(path) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(path) and fnmatch.fnmatchcase(path[at], part)}
        if not reached:
            return False
    return len(path) in reached


class Grants:
    def __init__(self, services: Services) -> None:
        self._cwd, self._protected = services.cwd, services.protected

    def path(self, plugin: LoadedPlugin, given: str, *, writing: bool) -> Path:
        """The resolved path. Whoever opens it must follow no symlink, in case one is swapped in meanwhile."""
        if "\0" in given or len(given) > _MAX_PATH:
            raise ApiFailure(f"a path may hold no NUL, and at most {_MAX_PATH} characters")
        cwd = self._cwd
        path = Path(os.path.realpath(cwd / os.path.expanduser(given)))
        if writing and any(path.is_relative_to(os.path.realpath(kept)) for kept in self._protected()):
            raise Refused(f"no grant reaches {path}: it holds configuration, a plugin, the census or stored data")
        if not writing and plugin.source.folder and path.is_relative_to(plugin.source.folder):
            return path
        key = "write" if writing else "read"
        if not any(glob_covers(self._parts(pattern), path.parts) for pattern in getattr(plugin.grant, key)):
            raise _lacks(plugin, key, glob.escape(str(path.relative_to(cwd) if path.is_relative_to(cwd) else path)))
        return path

    def _parts(self, pattern: str) -> tuple[str, ...]:
        base = self._cwd
        if pattern == "~" or pattern.startswith("~/"):
            base, pattern = Path.home().resolve(), pattern[2:]
        return Path(os.path.normpath(os.path.join(glob.escape(str(base)), pattern))).parts

    def program(self, plugin: LoadedPlugin, argv: list[str]) -> str:
        if not argv:
            raise ApiFailure("argv is empty")
        wanted = self._find(argv[0])
        if argv[0] not in plugin.grant.run and (wanted is None or wanted not in map(self._find, plugin.grant.run)):
            raise _lacks(plugin, "run", argv[0])
        if wanted is None:
            raise FileNotFoundError(f"there is no program {argv[0]!r} on the host's PATH")
        return wanted

    def _find(self, program: str) -> str | None:
        """A relative entry of PATH would find whatever a plugin had written to the working folder."""
        if "/" in program:
            return os.path.normpath(self._cwd / os.path.expanduser(program))
        return shutil.which(program, path=os.pathsep.join(filter(os.path.isabs, os.get_exec_path())))

    def host(self, plugin: LoadedPlugin, host: str, port: int) -> None:
        name = f"[{host}]" if ":" in host else host
        for entry in map(str.lower, plugin.grant.hosts):
            for wanted in (name, f"{name}:{port}"):
                if entry in (wanted, "*") or (entry.startswith("*.") and wanted.endswith(entry[1:])):
                    return
        raise _lacks(plugin, "hosts", name if port in (80, 443) else f"{name}:{port}")

    def variable(self, plugin: LoadedPlugin, name: str) -> None:
        if name not in plugin.grant.env:
            raise _lacks(plugin, "env", name)

    def engine_call(self, plugin: LoadedPlugin, method: str) -> None:
        if method not in plugin.grant.engine:
            raise _lacks(plugin, "engine", method)
