"""What the entries of a `[permissions]` table reach, and how two such tables compare."""

import glob
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from hookfold.host.base.globs import glob_matches, name_matches
from hookfold.host.config.manifest import Permissions

_GlobParts = tuple[str, ...]


def _part_covers(wide: str, narrow: str) -> bool:
    """Return whether one part of a glob matches all that another does. In doubt, the answer is no."""
    if not glob.has_magic(narrow):
        return name_matches(wide, narrow)
    return narrow != "**" and wide in ("*", narrow)


def _globs_may_meet(one: _GlobParts, other: _GlobParts) -> bool:
    """Return whether some path matches both globs. In doubt, the answer is yes."""
    for ours, theirs in zip(one, other, strict=False):
        if "**" in (ours, theirs):
            return True
        are_both_globs = glob.has_magic(ours) and glob.has_magic(theirs)
        if not (are_both_globs or name_matches(ours, theirs) or name_matches(theirs, ours)):
            return False
    return len(one) == len(other) or "**" in (*one, *other)


def _host_covers(entry: str, wanted: str) -> bool:
    """Return whether an entry of `hosts` covers `wanted`, which is a host or a pattern, with or without a port."""
    name, _, port = wanted.rpartition(":")
    spellings = (wanted, name) if port.isdigit() else (wanted,)
    return any(entry in (one, "*") or (entry.startswith("*.") and one.endswith(entry[1:])) for one in spellings)


class Reach:
    """Gives the entries of `[permissions]` their meaning, with relative ones starting from `cwd`.

    It holds nothing else, so whoever needs one makes one. `allows` judges a single call. `beyond` and `within` compare
    whole tables; that cannot be exact for globs, so `beyond` errs towards reporting more.
    """

    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd

    def allows(self, key: str, entry: str, wanted: str) -> bool:
        """Return whether one entry covers `wanted`: a resolved path, a program, a host with its port, or a name."""
        if key in ("read", "write"):
            return glob_matches(self._parts(entry), Path(wanted).parts)
        if key == "hosts":
            return _host_covers(entry.lower(), wanted.lower())
        if key == "run" and entry != wanted:
            return (found := self.program(wanted)) is not None and found == self.program(entry)
        return entry == wanted

    def program(self, name: str) -> str | None:
        """Return the path of the program that this name means, or None if it is not on PATH.

        Relative entries of PATH are skipped, since they would find whatever a plugin had written to the working folder.
        """
        if "/" in name:
            return os.path.normpath(self._cwd / os.path.expanduser(name))
        return shutil.which(name, path=os.pathsep.join(filter(os.path.isabs, os.get_exec_path())))

    def beyond(self, wanted: Permissions, held: Permissions) -> dict[str, Any]:
        """Return, by key, what `wanted` may reach and `held` does not."""
        more: dict[str, Any] = {}
        for key, value in wanted.granted().items():
            if isinstance(value, bool):
                more[key] = not getattr(held, key)
            else:
                more[key] = [new for new in value if not any(self._covers(key, old, new) for old in getattr(held, key))]
        return {key: value for key, value in more.items() if value}

    def within(self, grant: Permissions, bound: Mapping[str, Any]) -> Permissions:
        """Return the part of a grant that lies within a bound.

        An entry that only overlaps the bound is kept whole, so each call must still be judged by both.
        """
        cut: dict[str, Any] = {}
        for key, most in bound.items():
            held = getattr(grant, key)
            if isinstance(held, bool):
                cut[key] = held and most
            else:
                cut[key] = list(dict.fromkeys(part for entry in held for part in self._shared(key, entry, most)))
        return msgspec.structs.replace(grant, **cut)

    def _shared(self, key: str, entry: str, most: list[str]) -> list[str]:
        """Return what is left of one entry under the bound's entries for the same key."""
        if any(self._covers(key, limit, entry) for limit in most):
            return [entry]
        inside = [limit for limit in most if self._covers(key, entry, limit)]
        return [entry] if any(self._may_meet(key, entry, limit) for limit in most if limit not in inside) else inside

    def _covers(self, key: str, wide: str, narrow: str) -> bool:
        """Return whether the entry `wide` surely reaches all that `narrow` does."""
        if key in ("read", "write"):
            return glob_matches(self._parts(wide), self._parts(narrow), _part_covers)
        return self.allows(key, wide, narrow)

    def _may_meet(self, key: str, one: str, other: str) -> bool:
        """Return whether two entries, neither of which covers the other, may reach something in common."""
        if key in ("read", "write"):
            return _globs_may_meet(self._parts(one), self._parts(other))
        if key != "hosts":
            return False
        name, _, port = one.lower().partition(":")
        other_name, _, other_port = other.lower().partition(":")
        has_one_port = (port and not other_port) or (other_port and not port)
        return bool(has_one_port) and (_host_covers(name, other_name) or _host_covers(other_name, name))

    def _parts(self, pattern: str) -> _GlobParts:
        """Return the parts of a glob, made absolute. The folder that it starts from is escaped, and so is literal."""
        base = self._cwd
        if pattern == "~" or pattern.startswith("~/"):
            base = Path.home().resolve()
            pattern = pattern[2:]
        return Path(os.path.normpath(os.path.join(glob.escape(str(base)), pattern))).parts
