"""Finds census records that were edited, removed or inserted, and runs that cannot show that none was.

Within a run, `seq` counts up from 1, which shows gaps and repeats, and the hashes of `chain.py` show edits. A run may
be spread over several censuses, or be in two at once, one of them with contents and so with other hashes. So each run
is followed separately through each census that has it.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

import psutil

from hookfold.host.census import chain
from hookfold.host.census.merge import Merged
from hookfold.host.census.reader import CensusReader, CensusRow
from hookfold.host.census.succession import Succession

_ENDS_IN_PID = re.compile(r"[0-9a-f]{12}([0-9a-f]{6})")
#: A process's start is reckoned from the time of boot, which is known only to the second.
_START_SLACK_SECONDS = 2


@dataclass(slots=True)
class _RunProgress:
    """How far one run has been checked in one census: the last `seq`, and the file that it was in."""

    seq: int
    file: str
    #: What the next hash may be made from, if that is known.
    digests: list[chain.PartialHash] = field(default_factory=list)
    #: How many settles await that hash.
    unsealed: int = 0


@dataclass(slots=True)
class _CheckedRun:
    """What is known so far of one run, across all censuses."""

    is_alive: bool
    last_time: datetime
    last_place: tuple[str, int] = ("", 0)
    #: Whether its records have hashes. None until one shows which.
    is_chained: bool | None = None
    #: The `seq` of its `close` record.
    closed_at: int | None = None
    progress: dict[CensusReader, _RunProgress] = field(default_factory=dict)


def _is_alive(first: CensusRow) -> bool:
    """Return whether the process that wrote this record runs on this machine, and not a later one with its pid."""
    if first.kind == "open" and first.hostname != os.uname().nodename:
        return False
    if not (found := _ENDS_IN_PID.fullmatch(first.run)):
        return False
    try:
        process = psutil.Process(int(found[1], 16))
        is_older = process.create_time() <= first.time.timestamp() + _START_SLACK_SECONDS
        return is_older and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


class Integrity:
    """Checks the numbering and the hashes of the records that a `Merged` reads.

    `census check` makes one, gives `take` every record as it is read, copies too, and asks `unproven` at the end.
    """

    def __init__(self, census: Merged, *, is_strict: bool) -> None:
        self._census = census
        self._is_strict = is_strict
        self._succession = Succession()
        self._first_seqs: dict[str, int] = {}
        self.runs: dict[str, _CheckedRun] = {}

    def take(self, row: CensusRow, line: bytes) -> Iterator[str]:
        """Check the record that was just read, and yield a message for each problem."""
        reader = self._census.reader
        if (run := self.runs.get(row.run)) is None:
            # Asked now, since a host may close between the end of the reading and the report.
            run = self.runs[row.run] = _CheckedRun(_is_alive(row), row.time)
            self._first_seqs[row.run] = row.seq
        run.last_time = row.time
        run.last_place = reader.file_name, reader.line_number
        for kind, what in self._problems(run, row, line):
            yield f"{kind}: {reader.file_name}, line {reader.line_number}: in run {row.run}, {what}"

    def _problems(self, run: _CheckedRun, row: CensusRow, line: bytes) -> Iterator[tuple[str, str]]:
        """Move the run on by one record, and yield the kind and the description of each problem."""
        reader = self._census.reader
        if run.closed_at is not None and row.seq > run.closed_at:
            yield "tampered", f"record {row.seq} comes after the run's close"
            return
        if row.kind == "open" and self._is_strict:
            for removed in self._succession.removed_before(row, reader, self._first_seqs):
                yield "gap", f"the first record follows run {removed}, which is missing"
        own = run.progress.get(reader)
        if own is not None and row.seq <= own.seq:
            yield "damaged", f"record {row.seq} is repeated or out of order"
            return
        last, previous = self._before(run, own, row)
        if row.seq > last + 1:
            missing = f"records {last + 1} to {row.seq - 1} are" if row.seq > last + 2 else f"record {last + 1} is"
            yield "gap", f"{missing} missing"
            previous = []
        body, found = chain.split(line)
        if row.kind == "lost" and found is None:  # the writer's own report, which stands outside the chain
            if not self._census.is_copy:
                yield "gap", f"from record {row.seq}: {row.msg}"
            run.progress[reader] = _RunProgress(row.seq + max(row.count - 1, 0), reader.file_name)
            return
        unsealed = own.unsealed if own else 0
        if found is None and row.kind == "settle" and run.is_chained is not False:  # a later hash covers it
            digests = [digest.after(body + b"\n") for digest in previous]
            run.progress[reader] = _RunProgress(row.seq, reader.file_name, digests, unsealed + 1)
            return
        run.progress[reader] = _RunProgress(row.seq, reader.file_name, [chain.PartialHash(found)] if found else [])
        if found is None and run.is_chained:
            yield "tampered", f"record {row.seq} has no hash"
        elif found is not None and run.is_chained is False:
            yield "tampered", f"the records before {row.seq} have no hash"
        elif found is not None and previous and all(digest.after(body).digits() != found for digest in previous):
            others = f", or one of the {unsealed} before it," if unsealed else ""
            yield "tampered", f"record {row.seq}{others} does not match its hash"
        run.is_chained = run.is_chained or found is not None
        if row.kind == "close":
            run.closed_at = row.seq

    def _before(
        self, run: _CheckedRun, own: _RunProgress | None, row: CensusRow
    ) -> tuple[int, list[chain.PartialHash]]:
        """Return the last `seq` that is accounted for, and the hashes that this record may follow, if known."""
        reader = self._census.reader
        spans = self._census.spans.get(row.run, {})
        if row.seq == 1:
            return 0, [chain.PartialHash(b"")]
        if own is not None and (own.seq == row.seq - 1 or own.file == reader.file_name):
            return own.seq, own.digests
        if not run.progress:  # the run's start is missing, which is no gap if rotation may have dropped it
            was_rotated = any(one.is_truncated for one in (reader, *spans))
            return (row.seq - 1 if was_rotated else 0), []
        # A census that goes on past this record is a copy or a twin with contents, and not the part before it.
        ended = [run.progress.get(one) for one, (_, last) in spans.items() if last == row.seq - 1]
        digests = [digest for progress in ended if progress for digest in progress.digests]
        return max(progress.seq for progress in run.progress.values()), digests

    def unproven(self, since: datetime | None) -> Iterator[str]:
        """Yield a message for each run from which records could have been taken without a trace."""
        for name, run in self.runs.items():
            if since is None or run.last_time >= since:
                place = "{}, line {}".format(*run.last_place)
                last = max(run.progress.values(), key=lambda progress: progress.seq)
                if run.is_chained and last.unsealed and not run.is_alive:
                    yield f"tampered: {place}: run {name} ends in settles that no hash covers"
                if not self._is_strict:
                    continue
                if not run.is_chained:
                    yield f"unchained: {place}: run {name} has no hashes"
                elif run.closed_at is None and not run.is_alive:
                    yield f"unclosed: {place}: run {name} ends with no close, and its host is not alive on this machine"
