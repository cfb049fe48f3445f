"""Which events a hook's pattern selects: a name, `noun.*`, `*`, `!name` or `!noun.*`.

A noun is the part of an event's name before the dot, and `!` means "all but".
"""

from collections.abc import Mapping

from hookfold.protocol.events import EventSpec
from hookfold.protocol.text import suggest


class PatternError(ValueError):
    """A pattern selects nothing that its hook could serve."""


def select(pattern: str, events: Mapping[str, EventSpec], *, generator: bool | None) -> list[str]:
    """Return the names of the events that a pattern selects, or raise PatternError if there are none.

    A generator serves only streaming events, and a plain function only the others. If `generator` is None, the hook's
    kind is not known, and both are selected.
    """
    body = pattern.removeprefix("!")
    if body == "*":
        named = set(events)
    elif body.endswith(".*"):
        named = {name for name in events if name.startswith(body[:-1])}
    else:
        named = {body} & events.keys()
    if not named:
        known = {f"{name.partition('.')[0]}.*" for name in events} if body.endswith(".*") else events
        raise PatternError(f"the pattern {pattern!r} selects no event{suggest(body, known)}")
    if pattern in events and generator not in (None, events[pattern].streams):
        if generator:
            raise PatternError(f"{pattern} does not stream, so its hook cannot be a generator; use `return`")
        raise PatternError(f"{pattern} streams, so its hook must be an async generator: `async for ... yield`")
    if body != pattern:
        named = events.keys() - named
    selected = [name for name in events if name in named and generator in (None, events[name].streams)]
    if not selected:
        raise PatternError(f"the pattern {pattern!r} selects no event for a {'generator' if generator else 'function'}")
    return selected
