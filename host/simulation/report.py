"""Counts and groups what a rehearsal finds, in memory that does not grow with the traffic."""

import json
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from hookfold.host.base.tool_event import tool_arguments
from hookfold.host.census.masking import masked
from hookfold.host.simulation.census_file import NO_CONTENTS
from hookfold.host.simulation.traffic import Fate, Place, RecordedEvent, Skipped, Verdict

EXAMPLES = 3
OTHER_REASONS = "(other reasons)"
_MAX_GROUPS = 500
#: What a reason quotes of the call, and would keep it from being grouped with its like.
_PARTICULARS = re.compile(r"`[^`]*`|\"[^\"]*\"|(?<!\w)'[^']*'(?!\w)|(?<![\w.])~?/[^\s,;:]+|\b\d+(?:\.\d+)?\b")


class VerdictChange(msgspec.Struct):
    """One event whose fate has changed. `hookfold rehearse --json` prints these fields."""

    file: str
    line: int
    before: Fate
    after: Fate
    plugin: str | None
    reason: str | None


class ChangeKind(NamedTuple):
    """The heading under which changes are listed."""

    before: Fate
    after: Fate
    plugin: str | None


class ReasonGroup:
    """How often one reason was given, with its first few examples."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.count = 0
        self.examples: list[tuple[Place, str]] = []


class ReasonGroups(dict[tuple[object, str], ReasonGroup]):
    """Groups by a heading and the gist of a reason, which is the reason without what it quotes."""

    def add(
        self, heading: object, reason: str, place: Place | None = None, example: Callable[[], str] = str
    ) -> ReasonGroup:
        """Count one case. `example` is called only if its text will be kept."""
        reason = masked(reason, 400)
        gist = _PARTICULARS.sub("…", reason)
        if (heading, gist) not in self and len(self) >= _MAX_GROUPS:
            gist = reason = OTHER_REASONS
        if (group := self.get((heading, gist))) is None:
            group = self[heading, gist] = ReasonGroup(reason)
        group.count += 1
        if group.reason != reason:
            group.reason = gist
        if place is not None and len(group.examples) < EXAMPLES:
            group.examples.append((place, example()))
        return group


class Report:
    """All that one rehearsal has found. The command makes it, `rehearse` fills it in, and the command prints it.

    It keeps only counts and examples. `on_change` gets every change, for a caller that wants them all.
    """

    def __init__(self, on_change: Callable[[VerdictChange], None] = lambda change: None) -> None:
        self._on_change = on_change
        #: How many events got a verdict or were not rehearsed. Damaged and unknown lines are not events.
        self.events = 0
        self.standing_refusals = 0
        self._parts: list[tuple[RecordedEvent, Verdict, Verdict]] = []
        self.changed: Counter[Fate] = Counter()
        self.skipped: Counter[str] = Counter()
        self.changes = ReasonGroups()
        self.skips = ReasonGroups()
        self.warnings = ReasonGroups()
        self.not_loaded: set[str] = set()

    def add(self, recorded: RecordedEvent, before: Verdict, after: Verdict) -> None:
        """Count an event. A patch is a call for each file, and is let through only if all of them are."""
        self.events += 1
        if self._parts and _call_of(self._parts[0][0]) != _call_of(recorded):
            self.finish_call()
        self._parts.append((recorded, before, after))

    def finish_call(self) -> None:
        parts, self._parts = self._parts, []
        is_refused = any(after.fate == "refused" for _, _, after in parts)
        for recorded, before, after in parts:
            self._compare(recorded, before, before if is_refused and before.fate == "refused" else after)

    def _compare(self, recorded: RecordedEvent, before: Verdict, after: Verdict) -> None:
        """Note a change. If an event is now let through with no author, that is put down to what stopped it before."""
        if before.fate == after.fate:
            if recorded.standing_refusal is not None:
                self.standing_refusals += 1
            return
        cause = before if after.fate == "allowed" and after.plugin is None else after
        place = recorded.place
        self.changed[after.fate] += 1
        reason = cause.reason and masked(cause.reason)
        self._on_change(VerdictChange(place.file, place.line, before.fate, after.fate, cause.plugin, reason))
        self.changes.add(
            ChangeKind(before.fate, after.fate, cause.plugin), cause.reason or "", place, lambda: _brief(recorded)
        )

    def skip(self, skipped: Skipped) -> None:
        if skipped.kind == "not_rehearsed":
            self.events += 1
        self.skipped[skipped.kind] += 1
        self.skips.add(skipped.kind, skipped.why, skipped.place)

    @property
    def has_judged_nothing(self) -> bool:
        return self.events == self.skipped["not_rehearsed"]

    def file_without_contents(self) -> str | None:
        """Return a census's name, if every event was skipped because a census had no contents for it."""
        for group in self.skips.values():
            if group.reason == NO_CONTENTS and group.count == self.events:
                return group.examples[0][0].file
        return None

    def warn(self, message: str) -> None:
        self.warnings.add(None, message)


def _call_of(recorded: RecordedEvent) -> object:
    return recorded.place, recorded.input.get("tool_use_id") or id(recorded)


def _brief(recorded: RecordedEvent) -> str:
    """Return a short line by which a person can recognise an event."""
    is_call = recorded.event == "tool.call"
    e = tool_arguments(recorded.input) if is_call else recorded.input
    main = next((e[key] for key in ("command", "file_path", "url", "text") if isinstance(e.get(key), str)), None)
    shown = json.dumps(e, ensure_ascii=False) if main is None else main
    return masked(f"{recorded.input['tool'] if is_call else recorded.event}: {shown}", 160)
