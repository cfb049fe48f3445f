"""Finds what a census lacks: records missing from a run, and dispatches that a guard should have judged."""

from collections.abc import Iterator

from hookfold.host.census.reader import Row
from hookfold.host.census.records import MISSED


class Gaps:
    """A run's records are in order within a census, so the last `seq` of each is all that has to be kept."""

    def __init__(self, is_truncated: bool) -> None:
        self._is_truncated = is_truncated
        self.last_seqs: dict[str, int] = {}

    def take(self, row: Row) -> Iterator[str]:
        last = self.last_seqs.get(row.run, row.seq - 1 if self._is_truncated else 0)
        if row.seq > last + 1:
            missing = f"records {last + 1} to {row.seq - 1} are" if row.seq > last + 2 else f"record {last + 1} is"
            yield f"gap: in run {row.run}, {missing} missing"
        elif row.seq <= last:
            yield f"damaged: in run {row.run}, record {row.seq} is repeated or out of order"
        if row.kind == "lost":
            yield f"gap: in run {row.run}, from record {row.seq}: {row.msg}"
        self.last_seqs[row.run] = max(last, row.seq + max(row.count - 1, 0) if row.kind == "lost" else row.seq)


class Expectation:
    """That a plugin gave its verdict whenever core ran for an event. A call that its matcher passes over is exempt."""

    def __init__(self, plugin: str, event: str, is_truncated: bool) -> None:
        self.plugin, self.event, self._is_truncated = plugin, event, is_truncated
        self.judged = 0
        self.was_seen = False
        #: For each dispatch whose record is still to come: None if the guard gave a verdict, or else why it did not.
        self._settled: dict[str | None, str | None] = {}
        self._runs_past_first_dispatch: set[str] = set()

    def take(self, row: Row) -> Iterator[str]:
        self.was_seen |= row.plugin == self.plugin and row.kind in ("load", "settle")
        if row.event != self.event:
            return
        if row.kind == "settle" and row.plugin == self.plugin:
            failed = row.failed_open or row.outcome in ("skipped", "kept", "expired")
            why = f"it settled {row.outcome}: {row.reason}" if failed else None
            self._settled[row.dispatch] = self._settled.get(row.dispatch) or why
        elif row.kind == "dispatch":
            why = self._why_no_verdict(row)
            self._runs_past_first_dispatch.add(row.run)
            self.judged += row.core_ran and not why
            if why and row.core_ran:
                call = " ".join(filter(None, (row.tool, row.tool_use_id)))
                when = row.time.isoformat(timespec="seconds")
                yield f"unguarded: {row.dispatch} at {when}, {row.event} {call}: {self.plugin} gave no verdict ({why})"

    def _why_no_verdict(self, row: Row) -> str | None:
        has_settled = row.dispatch in self._settled
        reasons = [link.reason for link in row.not_run if link.plugin == self.plugin]
        self.was_seen |= bool(reasons)
        if why := self._settled.pop(row.dispatch, None) or next((why for why in reasons if why != MISSED), None):
            return why
        may_be_cut = self._is_truncated and row.run not in self._runs_past_first_dispatch
        return None if has_settled or reasons or may_be_cut else "it has no hook on this event"
