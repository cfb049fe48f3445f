"""Finds the dispatches that a guard should have judged, and did not."""

import fnmatch
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from hookfold.host.census.reader import CensusRow, is_of_a_command
from hookfold.host.census.records import MISSED
from hookfold.protocol.catalogue import CATALOGUE, spec_of

_OVERRIDDEN = "it was overridden"


def _may_have_run(dispatch: CensusRow) -> bool:
    return dispatch.core_ran or dispatch.verdict == "unknown"


@dataclass(slots=True)
class _Verdicts:
    """What the guard did in one dispatch. A hook settles more than once if one above it tries again."""

    failure: str | None = None
    #: For each hook, whether it refused every time.
    refusals: dict[str | None, bool] = field(default_factory=dict)
    passed_a_retry: bool = False

    def take(self, settle: CensusRow) -> None:
        """Count one settle of one of the guard's hooks."""
        if settle.hook in self.refusals:
            self.passed_a_retry = settle.outcome == "passed"
        self.refusals[settle.hook] = self.refusals.get(settle.hook, True) and settle.refused


class Expectation:
    """Checks one `--expect` of `census check`: that a plugin's verdict stood whenever an action went ahead.

    The command makes one for each plugin and event, and shows it every record in order. A dispatch's settles come
    before its own record, so they are gathered by dispatch and judged when that record comes. A call that the hook's
    matcher passes over is exempt. A command hook goes by its settings file's name, and is judged at its settle.
    """

    def __init__(self, plugin: str, event: str) -> None:
        self.plugin = plugin
        self.event = event
        self.was_seen = False
        #: What the last record adds to the count of guarded dispatches: 1, 0, or -1 to take one back.
        self.just_held = 0
        #: Whether the last record was of an action that the guard was there to judge.
        self.just_judged = False
        #: By run, the command hooks' events in each file. A run of an earlier release does not say.
        self._commands: dict[str, dict[str, list[str]]] = {}
        #: By run and dispatch, for those whose record is still to come.
        self._settled: dict[tuple[str, str | None], _Verdicts] = {}
        self._refused_by_command: set[tuple[str, str | None]] = set()
        #: For each run that has lost its start, its first record's time. A dispatch from before may have lost settles.
        self._cut_at: dict[str, datetime | None] = {}
        self._shadowed_runs: set[str] = set()

    def take(self, row: CensusRow) -> Iterator[str]:
        """Read the next record, and yield a message if it shows that an action went unguarded."""
        self.just_held = 0
        self._cut_at.setdefault(row.run, row.time if row.seq > 1 else None)
        is_own = row.plugin == self.plugin
        key = row.run, row.dispatch
        self.just_judged = row.event == self.event and (row.kind == "dispatch" or (is_own and row.kind == "settle"))
        if self.plugin.endswith(".json"):
            yield from self._require_loaded_file(row)
        if is_own and row.shadow:
            self._shadowed_runs.add(row.run)
        elif is_own and row.kind == "load":
            self._shadowed_runs.discard(row.run)
            self.was_seen |= any(map(self._selects, row.hooks))
        elif row.kind == "dispatch" and key in self._refused_by_command:
            self._refused_by_command.remove(key)
            if row.event == self.event and not (row.refused or row.error):
                self.just_held = -1
                yield self._unguarded(row, _OVERRIDDEN)
        elif row.event != self.event:
            return
        elif is_own and row.kind in ("settle", "bypass"):
            yield from self._take_settle(row)
        elif row.kind == "dispatch" and not self.plugin.endswith(".json"):
            yield from self._take_dispatch(row)

    def _require_loaded_file(self, row: CensusRow) -> Iterator[str]:
        """Yield a message for an action that went ahead in a host which had not loaded this command hook."""
        if row.kind == "commands" or (row.kind == "open" and row.follows):
            self._commands[row.run] = row.files or {}
        elif row.kind == "close":
            self._commands.pop(row.run, None)
        elif row.kind == "dispatch" and row.run in self._commands:
            is_of_call = self.event in ("classic.PreToolUse", "classic.PostToolUse")
            went_ahead = _may_have_run(row) if is_of_call else not (row.refused or row.error)
            is_loaded = self.event in self._commands[row.run].get(self.plugin, ())
            if went_ahead and not is_loaded and row.event == ("tool.call" if is_of_call else self.event):
                yield self._unguarded(row, "it has no hook on this event")

    def never_seen(self) -> str:
        """Return the message for a census in which the plugin never had a hook on the event."""
        shadow = ", except in shadow" if self._shadowed_runs else ""
        return f"unguarded: the census has no sign that {self.plugin} ever had a hook on {self.event}{shadow}"

    def _take_settle(self, row: CensusRow) -> Iterator[str]:
        self.was_seen = True
        failed = row.failed_open or row.outcome in ("skipped", "kept", "expired")
        why = None
        if failed:
            why = f"it settled {row.outcome}: {row.reason}"
        elif row.kind == "bypass":
            why = row.reason or "bypassed"
        if not is_of_a_command(row):
            verdicts = self._settled.setdefault((row.run, row.dispatch), _Verdicts())
            verdicts.failure = verdicts.failure or why
            verdicts.take(row)
        elif why:  # a command hook may have no dispatch record to wait for
            yield self._unguarded(row, why)
        else:
            self.just_held = 1
            if row.refused:
                self._refused_by_command.add((row.run, row.dispatch))

    def _take_dispatch(self, row: CensusRow) -> Iterator[str]:
        spec = spec_of(self.event)
        verdicts = self._settled.pop((row.run, row.dispatch), None)
        why = self._why_no_verdict(row, verdicts)
        is_allowed = not (row.refused or row.error)
        # Where core only decides, what the event guards goes ahead unless it is refused.
        went_ahead = is_allowed if spec.decides else _may_have_run(row)
        if is_allowed and (went_ahead or not spec.runs_tool) and self._was_overridden(row, verdicts):
            yield self._unguarded(row, why or _OVERRIDDEN)
        elif went_ahead and why:
            yield self._unguarded(row, why)
        elif went_ahead:
            self.just_held = 1

    def _was_overridden(self, row: CensusRow, verdicts: _Verdicts | None) -> bool:
        """Return whether the plugin refused, in a dispatch that was allowed all the same."""
        if verdicts is not None and any(verdicts.refusals.values()):
            return True
        return self.plugin in row.overridden and not (verdicts and verdicts.passed_a_retry)

    def _selects(self, pattern: str) -> bool:
        """Return whether a hook with this pattern hears the expected event."""
        if pattern == self.event:
            return True
        if self.event not in CATALOGUE:
            return False
        is_named = fnmatch.fnmatchcase(self.event, pattern.removeprefix("!"))
        return not is_named if pattern.startswith("!") else is_named

    def _unguarded(self, row: CensusRow, why: str) -> str:
        call = " ".join(filter(None, (row.event, row.tool, row.tool_use_id)))
        when = row.time.astimezone().isoformat(timespec="seconds")
        what = "gave a verdict that was overridden" if why == _OVERRIDDEN else f"gave no verdict ({why})"
        return f"unguarded: {row.dispatch} at {when}, {call}: {self.plugin} {what}"

    def _why_no_verdict(self, row: CensusRow, verdicts: _Verdicts | None) -> str | None:
        """Return why the plugin did not judge this dispatch, or None if it did or did not have to."""
        reasons = [link.reason for link in row.not_run if link.plugin == self.plugin]
        self.was_seen |= bool(reasons)
        failure = verdicts.failure if verdicts else None
        if why := next((reason for reason in reasons if reason != MISSED), failure):
            return why
        if verdicts or reasons:
            return None
        if row.run in self._shadowed_runs:
            return "it is in shadow"
        cut_at = self._cut_at[row.run]
        began = row.time - timedelta(milliseconds=row.total_ms)
        return None if cut_at is not None and began <= cut_at else "it has no hook on this event"
