"""Words the notices that tell the person what hooks did to a call. `Session.report` makes each one printable line."""

from collections.abc import Sequence

from hookfold.host.agents.dialect import as_text
from hookfold.host.base.tool_event import telling_argument, tool_arguments
from hookfold.host.base.values import Json
from hookfold.protocol.text import clip

_MASK = "[masked: "
_MAX_SUBJECT = 300
_MAX_REASON = 500
_MAX_TO_ALLOW = 2000


def subject(e: Json) -> str:
    """Return a call's command, or its tool and path. It is whole, since a secret must be masked before it is cut."""
    arguments = tool_arguments(e)
    if e["tool"] == "Bash" and isinstance(arguments.get("command"), str):
        return str(arguments["command"])
    telling = telling_argument(arguments) or arguments
    return f"{e['tool']} {as_text(telling)}" if telling else str(e["tool"])


def quoted(subject: str) -> str:
    return f"`{clip(subject, _MAX_SUBJECT)}`"


def refusal(who: str | None, subject: str, reason: str, *, has_run: bool) -> str:
    """Say that a call was refused, or that its result was withheld. `who` is None for hookfold itself."""
    what = f"withheld the result of {quoted(subject)}" if has_run else f"refused {quoted(subject)}"
    line = f"{what}: {clip(reason.removeprefix('hookfold: '), _MAX_REASON)}"
    return f"{who} {line}" if who else line


def liftable_refusal(who: str, subject: str, reason: str) -> str:
    """Say that a call was refused. The person may allow it, so they are shown far more of it."""
    return f"{who} refused `{clip(subject, _MAX_TO_ALLOW)}`: {clip(reason, _MAX_TO_ALLOW)}"


def with_code(refusal: str, code: str) -> str:
    stop = "" if refusal.endswith((".", "?", "!")) else "."
    return f"{refusal}{stop} To run it once, send: allow {code}"


def has_new_mask(before: str, after: str) -> bool:
    return after.count(_MASK) > before.count(_MASK)


def change(who: Sequence[str], before: str, after: str, what: str) -> str:
    """Say who masked or changed a text."""
    verb = "masked a secret in" if has_new_mask(before, after) else "changed"
    return f"{', '.join(who) or 'a hook'} {verb} {what}"
