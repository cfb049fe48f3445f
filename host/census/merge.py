"""Reads several censuses as one: by time, each run in the order of its `seq`, and each record once."""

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
#: A reader's next record. Of two copies the longer, which has the contents, sorts first.
_Head = tuple[datetime, int, int, int, CensusRow, bytes]


def _distinct(paths: Sequence[Path]) -> list[Path]:
    """Without those that are read anyway, as another's rotated predecessors."""
    named = dict.fromkeys(map(resolved, paths))
    covered = {older for path in named for older in rotated(path)[:-1]}
    return [path for path in named if path not in covered]


class Merged:
    """Its memory grows with the files and the runs, but not with the records."""

    def __init__(self, paths: Sequence[Path], on_damage: OnDamage) -> None:
        with contextlib.ExitStack() as stack:
            self.readers = [
                stack.enter_context(contextlib.closing(CensusReader(path, on_damage))) for path in _distinct(paths)
            ]
            #: For each run, the first and last `seq` that each reader has. Empty if there is only one reader.
            self.spans: dict[str, dict[CensusReader, tuple[int, int]]] = defaultdict(dict)
            for reader in self.readers if len(self.readers) > 1 else ():
                for run, span in reader.spans().items():
                    self.spans[run][reader] = span
            self.close = stack.pop_all().close
        self.size = sum(reader.size for reader in self.readers)
        #: Where the last record came from, and whether another reader had already given it.
        self.reader, self.is_copy = self.readers[0], False
        self._given: dict[str, dict[CensusReader, int]] = defaultdict(dict)
        self._losses: set[bytes] = set()

    def report_progress(self, on_progress: Callable[[int], None]) -> None:
        for reader in self.readers:
            reader.on_progress = on_progress

    def read(self, *, is_final: bool = True, with_copies: bool = False) -> Iterator[tuple[CensusRow, bytes]]:
        """Each record, with its line. Unless `is_final`, a last line with no end is left for the next call."""
        if len(self.readers) == 1:
            return self.reader.read(is_final=is_final)
        return (record for record in self._merge(is_final) if with_copies or not self.is_copy)

    def follow(self, on_idle: Callable[[], None]) -> Iterator[tuple[CensusRow, bytes]]:
        while True:
            for reader in self.readers:
                reader.find_successors()
            yield from self.read(is_final=False)
            on_idle()
            time.sleep(_POLL_SECONDS)

    def _merge(self, is_final: bool) -> Iterator[tuple[CensusRow, bytes]]:
        streams = [reader.read(is_final=is_final) for reader in self.readers]
        heads: list[_Head] = []
        # Time alone would not do: hosts write in batches, and clocks are set back.
        early: dict[str, list[_Head]] = {}

        def advance(at: int) -> None:
            if (record := next(streams[at], None)) is not None:
                heapq.heappush(heads, (record[0].time, record[0].seq, -len(record[1]), at, *record))

        for at in range(len(streams)):
            advance(at)
        while heads or early:
            if not heads:  # what they wait for is in no file
                waiting = next(iter(early.values()))
                waiting.remove(head := min(waiting, key=lambda head: head[1]))
            elif self._is_early(head := heapq.heappop(heads)):
                early.setdefault(head[4].run, []).append(head)
                continue
            *_, at, row, line = head
            self.reader = self.readers[at]
            self._note(row, line)
            yield row, line
            for waited in early.pop(row.run, ()):
                heapq.heappush(heads, waited)
            advance(at)

    def _is_early(self, head: _Head) -> bool:
        """Whether another reader has yet to give an earlier record of its run."""
        own, row = self.readers[head[3]], head[4]
        given = self._given[row.run]
        return any(
            reader is not own and max(first, given.get(reader, 0) + 1) <= min(last, row.seq - 1)
            for reader, (first, last) in self.spans.get(row.run, {}).items()
        )

    def _note(self, row: CensusRow, line: bytes) -> None:
        given = self._given[row.run]
        if row.kind == "lost":  # another file may have the records that it stands for
            self.is_copy = (text := line.strip()) in self._losses
            self._losses.add(text)
        else:
            self.is_copy = any(seq >= row.seq for reader, seq in given.items() if reader is not self.reader)
            given[self.reader] = row.seq
