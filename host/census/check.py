"""Finds what a census lacks: records missing from a run, and dispatches that a guard should have judged."""

import fnmatch
from collections.abc import Iterator

from hookfold.host.census.reader import Row, is_of_a_command
from hookfold.host.census.records import MISSED
from hookfold.protocol.catalogue import CATALOGUE, spec_of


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
    """That a plugin gave its verdict whenever an action went ahead. A call that its matcher passes over is exempt."""

    def __init__(self, plugin: str, event: str) -> None:
        self.plugin, self.event = plugin, event
        self.was_seen = False
        self.has_just_held = False
        #: For each dispatch whose record is still to come: None if the guard gave a verdict, or else why it did not.
        self._settled: dict[str | None, str | None] = {}
        #: For each run, whether its next dispatch may have lost its settles to rotation.
        self._may_be_cut: dict[str, bool] = {}

    def take(self, row: Row) -> Iterator[str]:
        self.has_just_held = False
        self._may_be_cut.setdefault(row.run, row.seq > 1)
        is_own = row.plugin == self.plugin
        if is_own and row.kind == "load":
            self.was_seen |= any(map(self._selects, row.hooks))
        elif row.event != self.event:
            return
        elif is_own and row.kind in ("settle", "bypass"):
            self.was_seen = True
            failed = row.failed_open or row.outcome in ("skipped", "kept", "expired")
            why = f"it settled {row.outcome}: {row.reason}" if failed else "bypassed" if row.kind == "bypass" else None
            if not is_of_a_command(row):
                self._settled[row.dispatch] = self._settled.get(row.dispatch) or why
            elif why:  # a command hook has no dispatch record of its own to wait for
                yield self._unguarded(row, why)
            else:
                self.has_just_held = True
        elif row.kind == "dispatch" and not self.plugin.endswith(".json"):
            why = self._why_no_verdict(row)
            self._may_be_cut[row.run] = False
            # Where core only decides, what the event guards goes ahead unless it is refused.
            if not (row.refused or row.error) if spec_of(self.event).decides else row.core_ran:
                self.has_just_held = why is None
                if why:
                    yield self._unguarded(row, why)

    def _selects(self, pattern: str) -> bool:
        is_named = fnmatch.fnmatchcase(self.event, pattern.removeprefix("!"))
        return pattern == self.event or (self.event in CATALOGUE and is_named != pattern.startswith("!"))

    def _unguarded(self, row: Row, why: str) -> str:
        call = " ".join(filter(None, (row.event, row.tool, row.tool_use_id)))
        when = row.time.isoformat(timespec="seconds")
        return f"unguarded: {row.dispatch} at {when}, {call}: {self.plugin} gave no verdict ({why})"

    def _why_no_verdict(self, row: Row) -> str | None:
        has_settled = row.dispatch in self._settled
        reasons = [link.reason for link in row.not_run if link.plugin == self.plugin]
        self.was_seen |= bool(reasons)
        settled = self._settled.pop(row.dispatch, None)
        if why := next((why for why in reasons if why != MISSED), settled):
            return why
        return None if has_settled or reasons or self._may_be_cut[row.run] else "it has no hook on this event"
