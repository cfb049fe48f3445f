"""Keeps a mask from being written in place of the secret that it stands for."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

WRITING_TOOL = re.compile(r"(?i)(?<!todo)write|edit|patch|bash|shell")
MASK = re.compile(r"\[masked: ([\w.-]+)\]")


def written_mask(e: Mapping[str, Any], names: Collection[str]) -> str | None:
    """Return a mask that this call would write, if there is one."""
    written = json.dumps({**e, "old_string": None}, ensure_ascii=False, default=repr)
    return next((found[0] for found in MASK.finditer(written) if found[1] in names), None)


def narrowed(edit: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return an edit without the masked lines that it has only as context, before or after what it changes.

    The file has no such lines, so the tool would not find the text. An edit that then fits several places is refused.
    """
    if isinstance(edit.get("edits"), list):
        return {**edit, "edits": [narrowed(one) if isinstance(one, dict) else one for one in edit["edits"]]}
    old, new = edit.get("old_string"), edit.get("new_string")
    if not (isinstance(old, str) and isinstance(new, str)) or edit.get("replace_all") or edit.get("allow_multiple"):
        return edit
    before, after = old.split("\n"), new.split("\n")
    for _ in ("from the start", "from the end"):
        pairs = list(zip(before, after, strict=False))
        shared = next((at for at, (one, other) in enumerate(pairs) if one != other), len(pairs))
        dropped = max((at + 1 for at in range(shared) if MASK.search(before[at])), default=0)
        before, after = before[dropped:][::-1], after[dropped:][::-1]
    if not (after and "".join(before).strip()):
        return edit
    return {**edit, "old_string": "\n".join(before), "new_string": "\n".join(after)}
