"""Builds the trace of a dispatch, for `next.trace` and for the `Done` message.

Nothing is recorded on the way. Each call knows the run that answered it, and each run its last `next`, so the trace is
read off that chain when someone asks.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from hookfold.protocol.frozen import FrozenList, FrozenMap
from hookfold.protocol.messages import Done, Entry
from hookfold.worker.fold.calls import NextCall, Value

if TYPE_CHECKING:
    from hookfold.worker.fold.run import Run


def _calls(call: NextCall | None) -> Iterator[NextCall]:
    """Yield this call and each last call beneath it, for as long as they have finished."""
    while call is not None and call.done:
        yield call
        call = call.child.last if call.child is not None else None


def trace_for_hook(asking: "Run") -> FrozenList:
    """Return `next.trace`: an entry for each link beneath the hook's last call, here and beyond this worker."""
    plan = asking.segment.plan
    rows: list[tuple[object, ...]] = []
    for call in _calls(asking.last):
        if (run := call.child) is not None and run.outcome:
            returned = run.returned.data if run.returned else None
            rows.append((run.link.name, plan.tier, run.outcome, run.reason, run.self_ms, run.e.data, returned))
        elif call.reply is not None:
            # An entry with no contents has the index -1, which finds this last None.
            values = [*(Value.from_host(blob).data for blob in call.reply.values), None]
            rows += [
                (row.plugin, row.tier, row.outcome, row.reason, row.ms, values[row.received], values[row.returned])
                for row in call.reply.trace
            ]  # fmt: skip
    names = "plugin", "tier", "outcome", "reason", "ms", "received", "returned"
    return FrozenList(FrozenMap(zip(names, row, strict=True), event=plan.event.name) for row in rows)


def done_message(segment: int, top: NextCall, room: int) -> Done:
    """Build a finished segment's `Done`, with its result and its trace.

    Each distinct value is listed once. Contents past `room` bytes are left out, so that the frame fits.
    """
    values: list[int | bytes] = []
    places: dict[Value | None, int] = {None: -1}

    def place(value: Value | None) -> int:
        """Return the value's index in `values`, adding it if it is new; or -1 if it is absent or does not fit."""
        nonlocal room
        if value not in places:
            assert value is not None
            size = len(value.blob) if value.ref is None else 0
            places[value] = len(values) if size <= room else -1
            if size <= room:
                room -= size
                values.append(value.for_host())
        return places[value]

    trace = []
    beneath = 0
    call: NextCall | None = top
    e = result = None
    e_at = result_at = -1
    while call is not None and call.done:
        beneath = call.id
        if (run := call.child) is None:
            break
        if run.outcome:
            if run.e is not e:
                e = run.e
                e_at = place(e)
            if run.returned is not result:
                result = run.returned
                result_at = place(result)
            trace.append(Entry(run.position, run.outcome, run.reason, run.hook_ms + run.spent_ms, e_at, result_at))
        call = run.last
    answer = top.result.for_host() if top.result else None
    return Done(segment, answer, top.error, trace, values, beneath, top.result.imposed if top.result else None)
