"""Turns census records into tool calls, in the order in which they began.

A call's own record is written when it ends, and a slow call has a `waiting` record from near its start. So each call
is held from its first record until it has ended and no earlier one can still appear. That also leaves time for the
records that are about it, such as a shadow's. At most `_MAX_HELD` are held, so memory does not grow with the census.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from typing import TypeVar

import msgspec

from hookfold.host.census.masking import masked
from hookfold.host.census.reader import CensusRow

T = TypeVar("T")

_MAX_HELD = 5_000
#: No call's first record comes later than this after its start, unless its tool blocked the host.
_LATEST_FIRST_RECORD = timedelta(seconds=1)
#: A run or a session, and the id of a dispatch or a call in it.
_Key = tuple[str | None, str | None]


class RecordedCall(msgspec.Struct, gc=False):
    """One tool call. `row` is its `dispatch` record or, if it has none, its last `waiting` record."""

    time: datetime
    row: CensusRow
    #: The settles of shadows that would have acted, and of guards that failed open.
    notable: list[CensusRow] = []
    undo_id: str | None = None
    #: Whether one of its records has passed the reader's `selects`.
    is_selected: bool = False

    @property
    def has_ended(self) -> bool:
        return self.row.kind == "dispatch"

    @property
    def verdict(self) -> str:
        """How it ended. For a record of an earlier release, that is worked out from the other fields."""
        row = self.row
        if row.verdict or not self.has_ended:
            return row.verdict or "unknown"
        if row.core_ran:  # Behind a CLI, that meant only that the call was let through.
            return "unknown" if row.origin.surface and (row.error or row.asked_by) else "ran"
        is_declined = (row.refusal or "").startswith("the user did not approve") or row.error == "cancelled"
        return "declined" if is_declined else "refused"

    @property
    def by(self) -> str | None:
        """The plugin that refused it or withheld its result. If nobody could be asked, that is the one that asked."""
        row = self.row
        if row.refused_by != "engine":
            return row.refused_by
        return row.asked_by if self.verdict == "refused" else None

    @property
    def reason(self) -> str | None:
        """Why it did not run. An earlier release did not mask this."""
        row = self.row
        return row.refusal if row.verdict or row.refusal is None else masked(row.refusal)

    @property
    def project(self) -> str | None:
        return self.row.project or self.row.root

    def plugins(self) -> set[str | None]:
        """Return the plugins that did something to it."""
        row = self.row
        authors = row.refused_by, row.asked_by, *row.rewritten_by, *row.result_rewritten_by, *row.allowed_once
        return {*authors, *(settle.plugin for settle in self.notable)}


class CallReader:
    """Gathers calls from records. A command makes one, gives `among` the records, and then reads `rest`.

    A call is marked `is_selected` if `selects` passes any of its records.
    """

    def __init__(self, selects: Callable[[CensusRow], bool] | None = None) -> None:
        self._selects = selects
        #: A heap, by start and then by arrival.
        self._held: list[tuple[datetime, int, RecordedCall]] = []
        self._arrivals = 0
        self._unended: dict[_Key, RecordedCall] = {}
        #: By dispatch: its steps' dispatches, its notable settles, and whether a record of it was selected.
        self._steps: dict[_Key, list[str | None]] = {}
        self._notable: dict[_Key, list[CensusRow]] = {}
        self._selected: dict[_Key, bool] = {}
        #: By dispatch, or else by session and call.
        self._undo_ids: dict[_Key, str | None] = {}

    def among(self, records: Iterable[tuple[CensusRow, bytes]]) -> Iterator[RecordedCall]:
        """Yield each call once its turn has come."""
        held, selects = self._held, self._selects
        for row, _ in records:
            if selects is not None and selects(row):
                _entry(self._selected, (row.run, row.dispatch), True)
            if row.kind == "settle":
                if row.would or row.failed_open:
                    _entry(self._notable, (row.run, row.dispatch), []).append(row)
                continue
            self._take(row)
            settled = row.time - _LATEST_FIRST_RECORD
            while held and (len(held) > _MAX_HELD or (held[0][0] < settled and held[0][2].has_ended)):
                yield self._complete(heapq.heappop(held)[2])

    def rest(self, *, only_ended: bool = False) -> Iterator[RecordedCall]:
        """Yield the calls that are still held. With `only_ended`, those that have not ended stay."""
        for entry in [heapq.heappop(self._held) for _ in range(len(self._held))]:
            if only_ended and not entry[2].has_ended:
                heapq.heappush(self._held, entry)
            else:
                yield self._complete(entry[2])

    def _take(self, row: CensusRow) -> None:
        key = row.run, row.dispatch
        if row.kind == "kept":
            _entry(self._undo_ids, key if row.dispatch else (row.session, row.tool_use_id), row.id)
        elif row.event != "tool.call" or row.kind not in ("dispatch", "waiting"):
            if row.kind == "dispatch" and row.parent:
                _entry(self._steps, (row.run, row.parent), []).append(row.dispatch)
        elif (call := self._unended.pop(key, None)) is not None or not row.spare:
            if call is None:
                call = RecordedCall(row.time - timedelta(milliseconds=min(abs(row.total_ms), 1e10)), row)
                self._arrivals += 1
                heapq.heappush(self._held, (call.time, self._arrivals, call))
            call.row = row
            if not call.has_ended:
                self._unended[key] = call

    def _complete(self, call: RecordedCall) -> RecordedCall:
        """Add to a call what the records about it have said."""
        row = call.row
        own = row.run, row.dispatch
        self._unended.pop(own, None)
        call.undo_id = self._undo_ids.pop(own, None) or self._undo_ids.get((row.session, row.tool_use_id))
        for dispatch in (row.dispatch, *self._steps.pop(own, ())):
            call.notable += self._notable.pop((row.run, dispatch), ())
            call.is_selected |= self._selected.pop((row.run, dispatch), False)
        return call


def _entry(table: dict[_Key, T], key: _Key, default: T) -> T:
    """Return a table's entry, as `setdefault` does. No call claims some, so the older half goes when it is full."""
    if len(table) > 4 * _MAX_HELD:
        for old in list(table)[: 2 * _MAX_HELD]:
            del table[old]
    return table.setdefault(key, default)


class RecordedSession(msgspec.Struct, gc=False):
    """One session's totals. `hookfold census sessions --json` prints these fields."""

    session: str | None
    cli: str | None
    project: str | None
    first: datetime
    last: datetime
    calls: int = 0
    refused: int = 0


def sessions_in(records: Iterable[tuple[CensusRow, bytes]]) -> list[RecordedSession]:
    """Return the sessions, oldest first. The calls that name no session make one for each project."""
    sessions: dict[tuple[str | None, str | None], RecordedSession] = {}

    def session_of(row: CensusRow, time: datetime) -> RecordedSession:
        project = row.project or row.root
        key = row.session, None if row.session else project
        if (session := sessions.get(key)) is None:
            session = sessions[key] = RecordedSession(row.session, None, None, time, time)
        session.cli = session.cli or row.origin.surface
        session.project = session.project or project
        session.first = min(session.first, time)
        if row.error != "cancelled":  # A call may be given up hours after the session's last sign of life.
            session.last = max(session.last, row.time)
        return session

    def noting_other_events() -> Iterator[tuple[CensusRow, bytes]]:
        for record in records:
            row = record[0]
            if row.kind == "dispatch" and row.session and not row.parent and row.event != "tool.call":
                session_of(row, row.time)
            if row.kind != "settle":
                yield record

    reader = CallReader()
    for calls in (reader.among(noting_other_events()), reader.rest()):
        for call in calls:
            session = session_of(call.row, call.time)
            session.calls += 1
            session.refused += call.verdict == "refused"
    return sorted(sessions.values(), key=lambda session: session.first)
