"""What the host remembers of a segment, so that it can be run again in a new worker with nothing happening twice.

The replay starts from the top. Its calls are answered from memory, or joined if they are still running, and the
culprit fails instead of making its fatal step (`faults`). The ordinary link rule does the rest.
"""

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from hookfold.host.base.api_errors import Hindered
from hookfold.host.base.values import Answer, Value
from hookfold.host.pool.budget import Budget
from hookfold.host.pool.job import CrashSite, Loss
from hookfold.protocol.limits import TierLimits
from hookfold.protocol.messages import Fault

if TYPE_CHECKING:
    from hookfold.host.dispatch.call import HostCall

#: The losses that a segment is replayed after: in its own steps, in others', and with no remedy in sight.
MAX_LOSSES: dict[Loss, int] = {"own_step": 16, "explained": 100, "unexplained": 2}
#: In values of the largest size: what one link's `api` calls, and what a segment's `next` calls, may hold.
_API_VALUES, NEXT_VALUES = 2, 8
_SMALL_BYTES = 4_096


class ReplayLog:
    def __init__(self, limits: TierLimits) -> None:
        self._value_bytes = limits.value_bytes
        self._nexts: dict[str, HostCall] = {}
        #: Of this attempt: each path that has called `next`, with its call.
        self._claimed: dict[str, HostCall] = {}
        self.next_bytes = 0
        self.last_next: HostCall | None = None
        #: By place, the `api` calls of this attempt and of earlier ones, and how often this one has come to each.
        self._made: dict[CallSite, list[HostCall]] = {}
        self._earlier: dict[CallSite, list[HostCall]] = {}
        self._occurrences: dict[CallSite, int] = {}
        self._matched: set[HostCall] = set()
        self._api_bytes: dict[int, int] = {}
        self._charged: list[tuple[Budget, int]] = []
        self.losses: list[Loss] = []
        self.faults: list[Fault] = []
        self.crash_sites: list[CrashSite] = []
        #: False once a stream has begun to flow, which makes a replay impossible.
        self.is_complete = True

    def survives(self, loss: Loss) -> bool:
        self.losses.append(loss)
        for site, calls in self._made.items():
            self._earlier.setdefault(site, []).extend(calls)
        self._claimed, self._made, self._occurrences, self._matched = {}, {}, {}, set()
        return Counter(self.losses)[loss] <= MAX_LOSSES[loss]

    def has_claimed(self, path: str) -> bool:
        return path in self._claimed

    def recall_next(self, path: str, e: Value) -> "HostCall | None":
        """By its path; or, if the culprit's failure has shifted the paths, by its event."""
        if not self.losses:
            return None
        unclaimed = self.unclaimed_nexts()
        call = self._nexts.get(path)
        if call not in unclaimed:
            call = next((other for other in unclaimed if other.input and other.input.blob == e.blob), None)
        if call is not None:
            self._claimed[path] = self.last_next = call
        return call

    def remember_next(self, path: str, call: "HostCall") -> None:
        call.path = path
        key = path if path not in self._nexts else f"{path}/{len(self._nexts)}"
        self._nexts[key] = self._claimed[path] = self.last_next = call

    def has_room_for_next(self) -> bool:
        return self.next_bytes < NEXT_VALUES * self._value_bytes

    def next_paths(self) -> list[str]:
        return list(self._nexts)

    def nexts(self) -> list["HostCall"]:
        return list(self._nexts.values())

    def unclaimed_nexts(self) -> list["HostCall"]:
        claimed = set(self._claimed.values())
        return [call for call in self._nexts.values() if call not in claimed]

    def call_sites(self) -> list["CallSite"]:
        return [*self._made, *self._earlier]

    def recall_api(self, site: "CallSite", digest: int) -> "HostCall | None":
        """The call with the same arguments; or else the one made in this turn, whatever its arguments were."""
        if not (earlier := self._earlier.get(site)):
            return None
        turn = self._occurrences[site] = self._occurrences.get(site, -1) + 1
        call = next((call for call in earlier if call.digest == digest and call not in self._matched), None)
        if call is not None:
            self._matched.add(call)
        elif turn < len(earlier):
            call = earlier[turn]
        if call is not None and call.is_stale:
            earlier.remove(call)
            self._occurrences[site] -= 1
            return None
        return call

    def remember_api(self, site: "CallSite", call: "HostCall") -> None:
        if self.is_complete:
            self._made.setdefault(site, []).append(call)

    def trim_api_call(self, site: "CallSite", call: "HostCall", budget: Budget) -> None:
        """Past its link's share or its plugin's budget, a read is forgotten, and of a write only the fact is kept."""
        call.input = None
        size = len(call.answer.value.blob) if call.answer and call.answer.value else 0
        if size <= _SMALL_BYTES or not self.is_complete:
            return
        held = self._api_bytes[site.link] = self._api_bytes.get(site.link, 0) + size
        if held > _API_VALUES * self._value_bytes or not self.charge(budget, size):
            call.is_stale, why = site.arguments is not None, "its worker was lost"
            error = Hindered("it was made before the worker was lost, and was too large to remember")
            call.answer = Answer(None, error, hindrance=why)

    def charge(self, budget: Budget, size: int) -> bool:
        """False if the budget has no room for it."""
        if budget.remembered_bytes + size > budget.max_bytes:
            return False
        budget.remembered_bytes += size
        self._charged.append((budget, size))
        return True

    def release(self) -> None:
        """Nothing will be replayed any more."""
        self.is_complete = False
        while self._charged:
            budget, size = self._charged.pop()
            budget.remembered_bytes -= size


class CallSite(NamedTuple):
    """Where an `api` call was made. A read with other arguments is another call: a replay's caches are empty."""

    path: str
    link: int
    in_handler: bool
    method: str
    arguments: int | None
