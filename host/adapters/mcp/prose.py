"""Puts a server's own words to `session.append`, where `secrets` masks them: those that no tool call carries.

They are its instructions, what its lists describe, completions, and its requests for input. Only the fields that hold
prose are shown, since a mask in an id, a cursor or a URI would break the protocol.
"""

from typing import Any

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
_FIELDS = ("instructions", "description", "title", "text", "message", "systemPrompt", "values", "default")
_WITHHELD = "[hookfold: this text is withheld, since a hook could not judge it]"


async def screened(turn: TurnEvents, value: Any, *, is_prose: bool = False) -> Any:
    """Return a part of a message, with each text as the hooks leave it."""
    if not turn.gateway.is_heard("session.append"):
        return value
    if isinstance(value, dict):
        return {key: await screened(turn, item, is_prose=key in _FIELDS) for key, item in value.items()}
    if isinstance(value, list):
        return [await screened(turn, item, is_prose=is_prose) for item in value]
    if not (is_prose and isinstance(value, str) and value):
        return value
    try:
        return str(await turn.append(plainly(value), "user"))
    except HookfoldError:
        return _WITHHELD
