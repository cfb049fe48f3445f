"""What the host remembers of a segment, so that it can be run again in a new worker with nothing happening twice.

The replay starts from the top. Its calls are answered from memory, or joined if they are still running, and the
culprit fails instead of making its fatal step (`faults`). The ordinary link rule does the rest.
"""

from collections import Counter
from collections.abc import Hashable
from typing import TYPE_CHECKING, Literal

from hookfold.host.values import Answer, Value
from hookfold.protocol.framing import ProtocolError
from hookfold.protocol.limits import Limits
from hookfold.protocol.messages import CallApi, Fault

if TYPE_CHECKING:
    from hookfold.host.calls import Call

Loss = Literal["own", "blameless", "unruly"]

#: The losses that a segment is replayed after: in its own steps, in others', and of a worker that stalls or lies.
MAX_LOSSES: dict[Loss, int] = {"own": 16, "blameless": 100, "unruly": 2}
_MAX_VALUES_HELD = 4


class Memory:
    __slots__ = (
        "_nexts",
        "_others",
        "_claimed",
        "_occurrences",
        "_room",
        "losses",
        "faults",
        "suspects",
        "last_next",
        "is_complete",
    )

    def __init__(self, limits: Limits) -> None:
        self._nexts: dict[str, Call] = {}
        self._others: dict[Hashable, Call] = {}
        #: Of this attempt: each path that has called `next`, with its call, and how often each `api` call was made.
        self._claimed: dict[str, Call] = {}
        self._occurrences: dict[Hashable, int] = {}
        self._room = _MAX_VALUES_HELD * limits.value_bytes
        self.losses: list[Loss] = []
        self.faults: list[Fault] = []
        self.suspects: list[tuple[int, int, int]] = []
        self.last_next: Call | None = None
        #: False once a replay is impossible: too much has passed to remember, or a stream has begun to flow.
        self.is_complete = True

    def survives(self, loss: Loss) -> bool:
        self.losses.append(loss)
        self._claimed, self._occurrences = {}, {}
        return Counter(self.losses)[loss] <= MAX_LOSSES[loss]

    def recall_next(self, path: str, e: Value) -> "Call | None":
        """By its path; or, if the culprit's failure has shifted the paths, by its event."""
        if path in self._claimed:
            raise ProtocolError("it called next twice on one path")
        if not self.losses:
            return None
        unclaimed = self.unclaimed_nexts()
        call = self._nexts.get(path)
        if call not in unclaimed:
            call = next((other for other in unclaimed if other.input and other.input.blob == e.blob), None)
        if call is not None:
            self._claimed[path] = self.last_next = call
        return call

    def remember_next(self, path: str, call: "Call") -> None:
        if not self.is_complete and self.last_next is not None:
            _lighten(self.last_next)
        key = path if path not in self._nexts else f"{path}/{len(self._nexts)}"
        self._nexts[key] = self._claimed[path] = self.last_next = call

    def next_paths(self) -> list[str]:
        return list(self._nexts)

    def nexts(self) -> list["Call"]:
        return list(self._nexts.values())

    def unclaimed_nexts(self) -> list["Call"]:
        claimed = set(self._claimed.values())
        return [call for call in self._nexts.values() if call not in claimed]

    def api_key(self, call: CallApi, *, is_read: bool) -> Hashable:
        """A read with other arguments is another call: hooks fill their caches lazily, and a replay's are empty."""
        if not self.is_complete and not self.losses:
            return None
        place = call.path, call.link, call.in_handler, call.method, call.input if is_read else None
        occurrence = self._occurrences[place] = self._occurrences.get(place, 0) + 1
        return place, occurrence

    def recall(self, key: Hashable) -> "Call | None":
        return self._others.get(key)

    def remember(self, key: Hashable, call: "Call") -> None:
        if self.is_complete:
            self._others[key] = call

    def weigh(self, call: "Call") -> None:
        for value in (call.input, call.answer and call.answer.value):
            self._room -= len(value.blob) if value else 0
        self.is_complete &= self._room > 0


def _lighten(call: "Call") -> None:
    """The worker may still name this call's error, but nothing else of it."""
    if call.answer is not None and not call.id:
        call.input, call.answer = None, Answer(None, call.answer.error)
