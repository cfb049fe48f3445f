"""The types into which every kind of traffic is read, and the verdicts that a rehearsal compares."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from hookfold.host.base.values import Json

Fate = Literal["allowed", "rewritten", "refused"]
ASKS = "asks for approval, which counts as refused"


class Verdict(msgspec.Struct, frozen=True, gc=False):
    """What came of an event, and which plugins brought that about."""

    fate: Fate
    plugin: str | None = None
    reason: str | None = None


ALLOWED = Verdict("allowed")


def asked(plugin: str | None, reason: str | None) -> Verdict:
    """Return the verdict for a request for approval, which is a refusal since a rehearsal has nobody to ask."""
    return Verdict("refused", plugin, f"{ASKS}: {reason}" if reason else ASKS)


def result_rewritten(plugins: list[str]) -> Verdict:
    return Verdict("rewritten", ", ".join(plugins) or None, "it rewrote the result")


class Place(msgspec.Struct, frozen=True, gc=False):
    """A line of a file. Line 0 stands for the whole file."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class RecordedEvent(msgspec.Struct, gc=False):
    """One event to play. `core` is what core answered, and `verdict` what came of it, if the traffic says."""

    place: Place
    event: str
    input: Json
    core: Any = None
    session: str | None = None
    cwd: str | None = None
    root: str | None = None
    origin: str | None = None
    verdict: Verdict | None = None
    #: Why something that is not rehearsed, such as the agent's own rules, refused the call. It would do so again.
    standing_refusal: str | None = None
    #: The plugins that made `core` what it is. What core itself answered is not known.
    result_rewritten_by: list[str] = []


class Skipped(msgspec.Struct, frozen=True, gc=False):
    """A line, or a whole file, that gave no verdict."""

    place: Place
    kind: Literal["damaged", "unknown", "not_rehearsed"]
    why: str


class SessionReader(ABC):
    """Reads one session file of an agent CLI. Each CLI's folder has a subclass, which the command passes down."""

    @abstractmethod
    def __init__(self, file: str) -> None: ...

    @staticmethod
    @abstractmethod
    def recognises(data: Json) -> bool:
        """Return whether this line, the first of its file that is no other kind of traffic, is this CLI's."""

    @abstractmethod
    def read(self, place: Place, data: Json) -> Iterator[RecordedEvent | Skipped]:
        """Take one line, and yield the events that are complete after it. Raises InvalidEvent if it is damaged."""

    @abstractmethod
    def rest(self) -> Iterator[RecordedEvent]:
        """Give up waiting for results, and return the calls that are still held."""
