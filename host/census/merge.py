"""Reads several censuses as one: by time, each run in the order of its `seq`, and each record once.

A run is one host's life, and `seq` numbers its records. This is a merge on a heap that holds each census's next record.
Time alone would not do, since hosts write in batches and clocks are set back. So a quick first pass notes which `seq`
of each run each census has, and a record is held back while another census has an earlier one of its run still to give.
"""

import contextlib
import heapq
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

from hookfold.host.census.reader import CensusReader, CensusRow, OnDamage, resolved
from hookfold.host.census.writer import rotated

_POLL_SECONDS = 0.05
#: A reader's next record: its time, its `seq`, minus its length, the reader's index, the record and its line. The
#: length is there so that, of two copies of a record, one that holds the event's input and result sorts first.
_Head = tuple[datetime, int, int, int, CensusRow, bytes]


def _distinct(paths: Sequence[Path]) -> list[Path]:
    """Return the paths without repeats, and without those that are read anyway as another's rotated files."""
    named = dict.fromkeys(map(resolved, paths))
    covered = {older for path in named for older in rotated(path)[:-1]}
    return [path for path in named if path not in covered]


class Merged:
    """One or more censuses, open for reading as one.

    A `census` command owns it, and must close it. Its memory grows with the files and the runs, not with the records.
    """

    def __init__(self, paths: Sequence[Path], on_damage: OnDamage) -> None:
        with contextlib.ExitStack() as stack:
            self.readers = [
                stack.enter_context(contextlib.closing(CensusReader(path, on_damage))) for path in _distinct(paths)
            ]
            #: For each run, the first and last `seq` that each reader has. Empty if there is only one reader.
            self.spans: dict[str, dict[CensusReader, tuple[int, int]]] = defaultdict(dict)
            if len(self.readers) > 1:
                for reader in self.readers:
                    for run, span in reader.spans().items():
                        self.spans[run][reader] = span
            self.close = stack.pop_all().close
        self.size = sum(reader.size for reader in self.readers)
        #: Where the last record came from.
        self.reader = self.readers[0]
        #: Whether another reader had already given that record.
        self.is_copy = False
        #: For each run, the last `seq` that each reader has given.
        self._given: dict[str, dict[CensusReader, int]] = defaultdict(dict)
        #: The `lost` records, which count what a writer dropped, that have been given already.
        self._losses: set[bytes] = set()

    def report_progress(self, on_progress: Callable[[int], None]) -> None:
        for reader in self.readers:
            reader.on_progress = on_progress

    def read(self, *, is_final: bool = True, with_copies: bool = False) -> Iterator[tuple[CensusRow, bytes]]:
        """Return each record with its line. Unless `is_final`, an unfinished last line is left for the next call."""
        if len(self.readers) == 1:
            return self.reader.read(is_final=is_final)
        return (record for record in self._merge(is_final) if with_copies or not self.is_copy)

    def follow(self, on_idle: Callable[[], None]) -> Iterator[tuple[CensusRow, bytes]]:
        """Yield records as they are written, for ever. `on_idle` is called whenever there are no more for now."""
        while True:
            for reader in self.readers:
                reader.find_successors()
            yield from self.read(is_final=False)
            on_idle()
            time.sleep(_POLL_SECONDS)

    def _merge(self, is_final: bool) -> Iterator[tuple[CensusRow, bytes]]:
        streams = [reader.read(is_final=is_final) for reader in self.readers]
        heads: list[_Head] = []
        early: dict[str, list[_Head]] = {}  # the records that are held back, by run

        def advance(at: int) -> None:
            if (record := next(streams[at], None)) is not None:
                row, line = record
                heapq.heappush(heads, (row.time, row.seq, -len(line), at, row, line))

        for at in range(len(streams)):
            advance(at)
        while heads or early:
            if heads:
                head = heapq.heappop(heads)
                if self._is_early(head):
                    early.setdefault(head[4].run, []).append(head)
                    continue
            else:  # what the held records wait for is in no file, so let the one with the lowest `seq` go
                waiting = next(iter(early.values()))
                head = min(waiting, key=lambda head: head[1])
                waiting.remove(head)
            _, _, _, at, row, line = head
            self.reader = self.readers[at]
            self._note(row, line)
            yield row, line
            for waited in early.pop(row.run, ()):
                heapq.heappush(heads, waited)
            advance(at)

    def _is_early(self, head: _Head) -> bool:
        """Return whether another reader has yet to give an earlier record of this one's run."""
        _, _, _, at, row, _ = head
        own = self.readers[at]
        given = self._given[row.run]
        return any(
            reader is not own and max(first, given.get(reader, 0) + 1) <= min(last, row.seq - 1)
            for reader, (first, last) in self.spans.get(row.run, {}).items()
        )

    def _note(self, row: CensusRow, line: bytes) -> None:
        """Note that the present reader has given this record, and set `is_copy` if another has given it already."""
        given = self._given[row.run]
        if row.kind == "lost":  # another file may have the records that it stands for
            text = line.strip()
            self.is_copy = text in self._losses
            self._losses.add(text)
        else:
            self.is_copy = any(seq >= row.seq for reader, seq in given.items() if reader is not self.reader)
            given[self.reader] = row.seq
