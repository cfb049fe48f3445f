"""What the readers of the CLIs' own session files share. `hookfold rehearse` plays what they read."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.values import Json
from hookfold.host.simulation.traffic import ALLOWED, Place, RecordedEvent, SessionReader, Verdict

_MAX_AWAITED = 256
_MAX_SEEN = 1_000
_LATEST_BYTES = 2 << 20


class SessionFile(SessionReader):
    """Turns one file's lines into events, in their order. One is made for each file.

    A call's result comes on a later line, so the call is held until then, and so are the calls after it. A subclass
    sets `name`, and writes `recognises` and `read`.
    """

    #: The CLI's name.
    name: str

    def __init__(self, file: str) -> None:
        self.session = file
        #: Where the session began, and where the agent is now.
        self.root: str | None = None
        self.cwd: str | None = None
        #: By the CLI's id for a run of a tool: its calls, of which a patch has one for each file.
        self.awaited: dict[str, list[RecordedEvent]] = {}
        #: The latest ids that `is_new` was given, for a file that mentions a call or a prompt more than once.
        self.seen: dict[str, None] = {}

    def is_new(self, key: str) -> bool:
        is_new = key not in self.seen
        self.seen[key] = None
        if len(self.seen) > _MAX_SEEN:
            del self.seen[next(iter(self.seen))]
        return is_new

    def move_to(self, cwd: object) -> None:
        if isinstance(cwd, str) and cwd and "\0" not in cwd:
            self.root = self.root or cwd
            self.cwd = cwd

    def event(self, place: Place, event: str, e: Json) -> RecordedEvent:
        return RecordedEvent(place, event, e, None, self.session, self.cwd, self.root, self.name)

    def prompt(self, place: Place, text: str) -> Iterator[RecordedEvent]:
        """Yield a prompt, after the calls of the turn before."""
        yield from self.rest()
        yield self.event(place, "prompt.submit", {"text": text})

    def hold(self, place: Place, key: str, calls: Iterable[Json]) -> list[RecordedEvent]:
        return self.awaited.setdefault(key, [self.event(place, "tool.call", e) for e in calls])

    def ran(self, key: str, result: str, *, is_error: bool = False) -> None:
        for call in self.awaited.get(key, ()):
            call.verdict = ALLOWED
            call.core = {"result": result, **({"is_error": True} if is_error else {})}

    def refused_by_a_hook(self, key: str, reason: str) -> None:
        for call in self.awaited.get(key, ()):
            call.verdict = Verdict("refused", None, reason)

    def declined(self, key: str, reason: str) -> None:
        """Note that the person or the CLI's own rules said no, as they would again."""
        for call in self.awaited.get(key, ()):
            call.verdict = Verdict("refused", "engine", reason)
            call.standing_refusal = reason

    def ended_calls(self) -> Iterator[RecordedEvent]:
        """Yield the oldest calls for as long as they have their results, or too many are held."""
        while self.awaited:
            key, calls = next(iter(self.awaited.items()))
            if any(call.verdict is None for call in calls) and len(self.awaited) <= _MAX_AWAITED:
                break
            yield from self.awaited.pop(key)

    def rest(self) -> Iterator[RecordedEvent]:
        awaited, self.awaited = self.awaited, {}
        return (call for calls in awaited.values() for call in calls)

    @classmethod
    def endings(cls, path: object, cwd: str) -> dict[str, bool]:
        """Return by `tool_use_id` whether each of a session's latest calls ran, for `AgentMessage.read_endings`."""
        ended = (event for event in cls.latest(path, cwd) if event.verdict is not None)
        return {event.input["tool_use_id"]: event.core is not None for event in ended}

    @classmethod
    def latest(cls, path: object, cwd: str) -> list[RecordedEvent]:
        """Return the events at the end of a file that a CLI is still writing. What cannot be read is passed over."""
        reader = cls(str(path))
        reader.move_to(cwd)
        events: list[RecordedEvent] = []
        for data in latest_lines(path):
            with contextlib.suppress(InvalidEvent, msgspec.ValidationError, ValueError, RecursionError):
                events += (item for item in reader.read(Place(str(path), 0), data) if isinstance(item, RecordedEvent))
        return [*events, *reader.rest()]


def latest_lines(path: object) -> Iterator[Json]:
    """Yield the objects at the end of a file of JSON lines. Nothing is yielded of what cannot be read."""
    if not isinstance(path, str) or not os.path.isfile(path):
        return
    with contextlib.suppress(OSError), open(path, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LATEST_BYTES))
        for line in file:
            with contextlib.suppress(ValueError, RecursionError):
                if isinstance(data := json.loads(line), dict):
                    yield data


def text_in(content: Any) -> str:
    """Return the text of a message or a result, which is a string or a list of parts."""
    if isinstance(content, list):
        return "\n".join(str(part["text"]) for part in content if isinstance(part, dict) and "text" in part)
    return "" if content is None else str(content)
