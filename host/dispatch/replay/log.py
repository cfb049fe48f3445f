"""What the host remembers of a segment, so that it can be run again in a new worker with nothing happening twice.

Each run of the segment in a process is an attempt. The log keeps every `next` and `api` call of every attempt. When a
later attempt makes a call, `recall_next` or `recall_api` looks for the earlier one, which may have ended or still be
running. A `next` is known by its path, and an `api` call by its `CallSite`. `__init__.py` has the whole account.
"""

from typing import TYPE_CHECKING, NamedTuple

from hookfold.host.base.api_errors import Hindered
from hookfold.host.base.values import Answer, Value
from hookfold.host.pool.budget import Budget
from hookfold.host.pool.job import CrashSite, Loss
from hookfold.protocol.limits import TierLimits
from hookfold.protocol.messages import Fault

if TYPE_CHECKING:
    from hookfold.host.dispatch.call import HostCall

#: How many losses of each kind a segment is replayed after.
MAX_LOSSES: dict[Loss, int] = {"own_step": 16, "explained": 100, "unexplained": 2}
#: How much is kept, in multiples of `value_mb`: of one link's `api` answers, and of a segment's `next` calls.
_API_VALUES = 2
NEXT_VALUES = 8
#: An answer up to this size is always kept, and is not counted.
_SMALL_BYTES = 4_096


class CallSite(NamedTuple):
    """Where an `api` call was made: in which run of which link, by the hook or its handler, and to which method."""

    path: str
    link: int
    in_handler: bool
    method: str
    #: For a read, the hash of its arguments. A replay's caches are empty, so it may make reads that the first attempt
    #: did not, and each needs its own answer. For a write this is None, so one whose arguments differ is not repeated.
    arguments: int | None


class ReplayLog:
    """The calls, losses and faults of one segment, through all its attempts.

    The segment owns it. What it keeps is charged to plugins' budgets until the segment's run ends and calls `release`.
    """

    def __init__(self, limits: TierLimits) -> None:
        self._value_bytes = limits.value_bytes
        #: By path, the `next` calls of all attempts; and those that this attempt has made or recalled.
        self._nexts: dict[str, HostCall] = {}
        self._claimed: dict[str, HostCall] = {}
        #: The size of their events and results.
        self.next_bytes = 0
        #: The one that was last made or recalled. Its answer is what stands if the hooks are passed over.
        self.last_next: HostCall | None = None
        #: By site, the `api` calls that this attempt has made, and those that earlier ones made.
        self._made: dict[CallSite, list[HostCall]] = {}
        self._earlier: dict[CallSite, list[HostCall]] = {}
        #: The index of this attempt's latest call at each site, and the earlier calls that it has matched by arguments.
        self._occurrences: dict[CallSite, int] = {}
        self._matched: set[HostCall] = set()
        #: By link, the size of the large `api` answers so far.
        self._api_bytes: dict[int, int] = {}
        self._charged: list[tuple[Budget, int]] = []
        self.losses: list[Loss] = []
        #: The steps that a replay must fail instead of taking, since they were fatal or timed out.
        self.faults: list[Fault] = []
        self.crash_sites: list[CrashSite] = []
        #: False once a stream has begun to flow, which makes a replay impossible.
        self.is_complete = True

    def survives(self, loss: Loss) -> bool:
        """End the present attempt with this loss. Return whether the segment is allowed another."""
        self.losses.append(loss)
        for site, calls in self._made.items():
            self._earlier.setdefault(site, []).extend(calls)
        self._claimed = {}
        self._made = {}
        self._occurrences = {}
        self._matched = set()
        return self.losses.count(loss) <= MAX_LOSSES[loss]

    def has_claimed(self, path: str) -> bool:
        """Return whether this attempt has already called `next` on that path."""
        return path in self._claimed

    def recall_next(self, path: str, e: Value) -> "HostCall | None":
        """Claim and return the earlier attempt's `next` that this one repeats, if there is one.

        It is found by its path; or, if the culprit's failure has shifted the paths, by its event.
        """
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
        # A shifted replay can make a new call on a path whose earlier call it has claimed elsewhere. Both are kept.
        key = path if path not in self._nexts else f"{path}/{len(self._nexts)}"
        self._nexts[key] = self._claimed[path] = self.last_next = call

    def has_room_for_next(self) -> bool:
        return self.next_bytes < NEXT_VALUES * self._value_bytes

    def next_paths(self) -> list[str]:
        return list(self._nexts)

    def nexts(self) -> list["HostCall"]:
        return list(self._nexts.values())

    def unclaimed_nexts(self) -> list["HostCall"]:
        """Return the `next` calls that an earlier attempt made, and this one has not repeated."""
        claimed = set(self._claimed.values())
        return [call for call in self._nexts.values() if call not in claimed]

    def call_sites(self) -> list[CallSite]:
        return [*self._made, *self._earlier]

    def recall_api(self, site: CallSite, digest: int) -> "HostCall | None":
        """Return the earlier attempt's `api` call that this one repeats, or None if it has to be made.

        That is the call at this site with the same arguments; or else the one made there in this turn, whatever its
        arguments were.
        """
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

    def remember_api(self, site: CallSite, call: "HostCall") -> None:
        if self.is_complete:
            self._made.setdefault(site, []).append(call)

    def trim_api_call(self, site: CallSite, call: "HostCall", budget: Budget) -> None:
        """Drop the arguments of a call that has ended, and its answer too if the link or the budget has no room.

        A replay then makes a read again. A write must not be made again, so the replay gets an error for it.
        """
        call.input = None
        size = len(call.answer.value.blob) if call.answer and call.answer.value else 0
        if size <= _SMALL_BYTES or not self.is_complete:
            return
        held = self._api_bytes[site.link] = self._api_bytes.get(site.link, 0) + size
        if held > _API_VALUES * self._value_bytes or not self.charge(budget, size):
            call.is_stale = site.arguments is not None
            error = Hindered("it was made before the worker was lost, and was too large to remember")
            call.answer = Answer(None, error, hindrance="its worker was lost")

    def charge(self, budget: Budget, size: int) -> bool:
        """Charge a budget for bytes that are kept until `release`. Return False if it has no room for them."""
        if budget.remembered_bytes + size > budget.max_bytes:
            return False
        budget.remembered_bytes += size
        self._charged.append((budget, size))
        return True

    def release(self) -> None:
        """Refund the budgets, since nothing will be replayed any more."""
        self.is_complete = False
        while self._charged:
            budget, size = self._charged.pop()
            budget.remembered_bytes -= size
