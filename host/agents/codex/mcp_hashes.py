"""Knows the names that Codex gives to MCP tools whose own are too long, or the same as another's."""

import hashlib
import re

from hookfold.host.agents.mcp_names import with_underscores

_HASHED = re.compile(r"(.*)_([0-9a-f]{12})")
_MIN_CUT_LENGTH = 64


def is_hashed_form(name: str, sent: str) -> bool:
    """Return whether Codex could cut this real name, or give it a hash, and send it as `sent`."""
    spelt = with_underscores(name)
    server, _, tool = name.removeprefix("mcp__").partition("__")
    namespace = f"{server}\0{server}\0"
    if sent == with_underscores(f"mcp__{server}_{_digest(namespace)}__{tool}"):
        return True
    hashed = _HASHED.fullmatch(sent)
    if not hashed or not spelt.startswith(hashed[1]):
        return False
    is_cut = len(sent) >= _MIN_CUT_LENGTH and len(spelt) > len(sent)
    return is_cut or hashed[2] == _digest(f"{namespace}\0{tool}\0{tool}")


def _digest(identity: str) -> str:
    return hashlib.sha1(identity.encode(), usedforsecurity=False).hexdigest()[:12]
