"""Chains runs to one another, so that a whole run cannot be removed from between two others without a trace.

A run's `open` record names, for each file that it writes, the last few runs that opened there. Several hosts may write
one file, and its oldest part is rotated away, so a run that is named but absent is not always a fault. It is excused if
it opened before the first `open` that the file still has.
"""

import contextlib
import os
import re
from collections.abc import Container
from pathlib import Path

from hookfold.host.census.reader import CensusRow
from hookfold.host.census.writer import rotated

#: Several, since hosts that open at the same moment do not see one another.
_RUNS_NAMED = 4
_BLOCK_BYTES = 1 << 18
_MAX_SEARCHED_BYTES = 1 << 23
_OPEN = b'","seq":1,"kind":"open"'
_RUN = re.compile(rb'"run":"(\w{1,64})$')
_LINE_START = re.compile(rb'^\{"v":\d+,"time":"[^"]*","run":"(\w{1,64})"', re.MULTILINE)


def latest_runs(path: Path) -> list[str]:
    """Return the last runs that opened in a census, oldest first. If none did lately, return the last that wrote."""
    found: list[bytes] = []
    last_writers: list[bytes] = []
    left = _MAX_SEARCHED_BYTES
    for name in reversed(rotated(path)):
        with contextlib.suppress(OSError), open(name if name.is_file() else os.devnull, "rb") as file:
            end = file.seek(0, os.SEEK_END)
            while end and left > 0 and len(found) < _RUNS_NAMED:
                start = max(0, end - _BLOCK_BYTES)
                file.seek(start)
                block = file.read(end - start)
                if start and (cut := block.find(b"\n") + 1) < len(block):  # The next block has that line whole.
                    block, start = block[cut:], start + cut
                last_writers = last_writers or _LINE_START.findall(block[-_BLOCK_BYTES // 8 :])
                heads = (_RUN.search(before[-80:]) for before in block.split(_OPEN)[:-1])
                found[:0] = [head[1] for head in heads if head]
                left -= end - start
                end = start
    return [run.decode() for run in found[-_RUNS_NAMED:] or last_writers[-1:]]


class Succession:
    """Finds the runs that are named by a later one, and are gone. `Integrity` has one, and shows it each `open`."""

    def __init__(self) -> None:
        #: The first `open` of each user and machine in each census, since censuses may have been joined with `cat`.
        self._firsts: dict[tuple[object, str | None, str | None], CensusRow] = {}
        self._reported: set[str] = set()

    def removed_before(self, opened: CensusRow, census: object, present: Container[str]) -> list[str]:
        """Return the runs that this one follows, and that should be among those `present` but are not."""
        first = self._firsts.setdefault((census, opened.hostname, opened.user), opened)
        rotated_away = {run for runs in first.follows for run in runs}
        by_file = []
        for runs in opened.follows:
            later = runs[runs.index(first.run) :] if first.run in runs else runs
            by_file.append([run for run in later if run not in present and run not in rotated_away])
        # Nothing says which of the run's files this is, so the one that fits best is taken.
        removed = [run for run in min(by_file, key=len, default=[]) if run not in self._reported]
        self._reported.update(removed)
        return removed
