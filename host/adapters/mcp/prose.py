"""Puts a server's own words to `session.append`, where `secrets` masks them: those that no tool call carries.

They are its instructions, what its lists describe, completions, its requests for input, and its errors.
Only the fields that hold prose are shown, since a mask in an id, a cursor or a URI would break the protocol.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from hookfold.host import HookfoldError
from hookfold.host.adapters.common.turns import TurnEvents
from hookfold.host.base.plainly import plainly

#: The client's requests whose replies hold prose, each with the `--pass` that leaves it alone.
REQUESTS = {
    "initialize": None,
    "server/discover": None,
    "completion/complete": None,
    "resources/list": "resources",
    "resources/templates/list": "resources",
    "prompts/list": "prompts",
}
_TEXTS = ("instructions", "description", "title", "text", "message", "systemPrompt", "values")
#: Every text within these counts, whatever its key.
_SAMPLES = ("default", "examples", "enum")
_WITHHELD = "[hookfold: this text is withheld, since a hook could not judge it]"


async def screened(turn: TurnEvents, value: Any, *, is_all_prose: bool = False) -> Any:
    """Return a part of a message, with its texts as the hooks leave them. They hear them all at once, as a list."""
    if not turn.gateway.is_heard("session.append"):
        return value
    found: dict[str, str] = {}
    _map_texts(value, lambda text: found.setdefault(text, text), is_all_prose, is_all_prose)
    if not found:
        return value
    try:
        answers = msgspec.convert(await turn.append(plainly(list(found)), "user"), list[str])
        found = dict(zip(found, answers, strict=True))
    except (HookfoldError, msgspec.ValidationError, ValueError):
        found = dict.fromkeys(found, _WITHHELD)
    return _map_texts(value, found.__getitem__, is_all_prose, is_all_prose)


def _map_texts(value: Any, change: Callable[[str], str], is_text: bool, is_sample: bool) -> Any:
    if isinstance(value, dict):
        return {
            key: _map_texts(item, change, key in _TEXTS, is_sample or key in _SAMPLES) for key, item in value.items()
        }
    if isinstance(value, list):
        return [_map_texts(item, change, is_text, is_sample) for item in value]
    return change(value) if isinstance(value, str) and (is_text or is_sample) else value
