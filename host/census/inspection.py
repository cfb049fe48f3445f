"""The one pass of `hookfold census check`: it tests the census's integrity, and that expected guards held.

Simulated runs are counted apart from real ones, and count only if the census holds no real run. That is known only at
the end, so their problems wait in a temporary file.
"""

import tempfile
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import IO

from hookfold.host.census.check import Expectation
from hookfold.host.census.integrity import Integrity
from hookfold.host.census.merge import Merged
from hookfold.host.census.reader import CensusRow
from hookfold.protocol.text import printable


class CensusInspection:
    """One check of a census. The command makes it, reads `problems` to the end, and then prints its counts.

    `expected` holds pairs of a plugin and an event. Records from before `since` are read, but not reported.
    """

    def __init__(self, expected: Sequence[tuple[str, str]], since: datetime | None, *, is_strict: bool) -> None:
        self._since = since
        self._is_strict = is_strict
        self._real = {Expectation(plugin, event): 0 for plugin, event in expected}
        self._simulated = {Expectation(plugin, event): 0 for plugin, event in expected}
        self._simulated_runs: set[str] = set()
        #: Problems not yet reported. Damage has no time of its own, so it waits here to take that of the next record.
        self._found: list[str] = []
        #: How often each expected guard held, in the runs that count.
        self.times_held = self._real
        self._with_work: set[Expectation] = set()
        self._has_wanted_record = False
        self.records = 0
        self.runs = 0

    def note_damage(self, file: str, line: int, why: str) -> None:
        """Take note of a line that cannot be read. This is the `on_damage` with which to open the census."""
        self._found.append(f"damaged: {file}, line {line}: {why}")

    def problems(self, census: Merged) -> Iterator[str]:
        """Read the whole census, and yield each problem."""
        integrity = Integrity(census, is_strict=self._is_strict)
        with tempfile.SpooledTemporaryFile(1 << 20, "w+", encoding="utf-8") as deferred:
            for row, line in census.read(with_copies=True):
                is_wanted = self._since is None or row.time >= self._since
                self._has_wanted_record |= is_wanted
                self._found += integrity.take(row, line)
                if not census.is_copy:
                    self._test_expectations(row, is_wanted, deferred)
                if is_wanted:
                    yield from self._found
                self._found.clear()
            yield from (*self._found, *integrity.unproven(self._since))
            self.runs = len(integrity.runs)
            if len(self._simulated_runs) == self.runs:
                self.times_held = self._simulated
                deferred.seek(0)
                yield from (problem.removesuffix("\n") for problem in deferred)
        when = "" if self._since is None else " in that time"
        if not self._has_wanted_record:
            yield f"nothing to check: the census has no record{when}"
        for expected in self.times_held:
            if not expected.was_seen:
                yield expected.never_seen()
            elif expected not in self._with_work:
                yield f"nothing to check: the census has no {expected.event} for {expected.plugin} to judge{when}"

    def _test_expectations(self, row: CensusRow, is_wanted: bool, deferred: IO[str]) -> None:
        self.records += 1
        if row.simulated:
            self._simulated_runs.add(row.run)
        times_held = self._simulated if row.run in self._simulated_runs else self._real
        for expected in times_held:
            unguarded = list(expected.take(row))
            if not is_wanted:
                continue
            times_held[expected] += expected.just_held
            if expected.just_judged:
                self._with_work.add(expected)
            if times_held is self._real:
                self._found += unguarded
            else:
                deferred.writelines(f"{printable(problem)}\n" for problem in unguarded)
