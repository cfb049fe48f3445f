"""Words what the person is told when a call has ended: what it destroyed, and what could not be kept."""

import os
import re

from hookfold.host.undo import repository
from hookfold.host.undo.named import is_likely_built
from hookfold.host.undo.objects import EMPTY_FILE
from hookfold.host.undo.store import Call
from hookfold.host.undo.versions import BUILT_FILES
from hookfold.protocol.text import printable

_NAMES_SHOWN = 3
_ONLY_EDITS = re.compile(r">>|\b(sed|perl) |tee (-a|--append)")
_NOT_MISSED = (*BUILT_FILES, b".log", b".tmp", b".lock", b".pid")


def some_of(paths: list[bytes]) -> str:
    """Return the first few of some paths, and how many more there are."""
    shown = [printable(path.decode(errors="replace")[:100]) or "." for path in paths[:_NAMES_SHOWN]]
    return ", ".join(shown) + (f" and {len(paths) - _NAMES_SHOWN:,} more" if len(paths) > _NAMES_SHOWN else "")


def destroyed(root: bytes, call: Call) -> list[bytes]:
    """Return the files that a call deleted, emptied or set back to git's version, and of which git has no copy."""
    moved = {change.after.object_id for change in call.changes.values() if change.after}
    lost = {
        path: change
        for path, change in call.changes.items()
        if change.before and change.before.object_id not in (None, EMPTY_FILE) and change.before.object_id not in moved
        if not (is_likely_built(os.path.dirname(path)) or path.endswith(_NOT_MISSED))
        if change.after is None or call.tool not in ("Write", "Edit")
    }
    rewritten = [path for path, change in lost.items() if change.after is not None]
    as_good_as_gone = {EMPTY_FILE, *repository.present_copies(root, rewritten)}
    lost = {
        path: change
        for path, change in lost.items()
        if change.after is None or change.after.object_id in as_good_as_gone or _is_replaced_settings(call, path)
    }
    in_git = repository.copies(root, lost)
    return [path for path, change in sorted(lost.items()) if change.before and change.before.object_id not in in_git]


def _is_replaced_settings(call: Call, path: bytes) -> bool:
    """Return whether a `.env` was written by a command that does not append, as in `cp .env.example .env`."""
    return os.path.basename(path).startswith(b".env") and not _ONLY_EDITS.search(call.summary)


def notices(root: bytes, call: Call) -> list[str]:
    lines = []
    if paths := destroyed(root, call):
        what = f"deleted or discarded {some_of(paths)}, of which git has no copy"
        first = "" if os.path.isdir(root) else "make the project's folder again, and there "
        lines.append(f"`{call.summary}` {what}. To bring back what it changed, {first}run: hookfold undo {call.id}")
    if call.unkept:
        lines.append(f"`{call.summary}` cannot be undone in full: no copy was kept of {some_of(call.unkept)}")
    return lines
