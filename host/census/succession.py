"""Chains runs to one another, so that a whole run cannot be removed from between two others without a trace.

A run's `open` record has `follows`: for each file that it writes, the last few runs that opened there, oldest first,
each with the record that stood just before its `open`. A run that is named but absent is not always a fault, since
rotation drops a file's oldest part. It was removed if something older than its `open` is still there. That is so if
the record before that `open` is, or if the file's first `open` neither follows that run nor comes after it in the list.
"""

import contextlib
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path

from hookfold.host.census.reader import CensusRow
from hookfold.host.census.records import EarlierRun
from hookfold.host.census.writer import rotated

#: Several, since hosts that open at the same moment do not see one another.
_RUNS_NAMED = 4
_BLOCK_BYTES = 1 << 18
_MAX_SEARCHED_BYTES = 1 << 23
_OPEN = re.compile(rb'","seq":1,"kind":"open"')
_HEAD = re.compile(rb'\{"v":\d+,"time":"[^"]*","run":"(\w{1,64})","seq":(\d{1,18})')


def latest_runs(path: Path) -> list[EarlierRun]:
    """Return the last runs that opened in a census, oldest first. If none did lately, return the last that wrote."""
    found: list[EarlierRun] = []
    last = None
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
                last = last or _head_at(block, len(block) - 1)
                found[:0] = _opened_in(block)
                left -= end - start
                end = start
    return found[-_RUNS_NAMED:] or ([EarlierRun(last[1].decode())] if last else [])


def _head_at(block: bytes, position: int) -> re.Match[bytes] | None:
    """Match the start of the line that holds this position."""
    return _HEAD.match(block, block.rfind(b"\n", 0, position) + 1)


def _opened_in(block: bytes) -> list[EarlierRun]:
    heads = [_head_at(block, mark.start()) for mark in list(_OPEN.finditer(block))[-_RUNS_NAMED:]]
    runs = []
    for head in filter(None, heads):
        before = _head_at(block, head.start() - 1) if head.start() else None
        runs.append(EarlierRun(head[1].decode(), (before[1].decode(), int(before[2])) if before else None))
    return runs


class Succession:
    """Finds the runs that are named by a later one, and are gone. `Integrity` has one, and shows it each `open`."""

    def __init__(self) -> None:
        #: The first `open` of each user and machine in each census, since censuses may have been joined with `cat`.
        self._firsts: dict[tuple[object, str | None, str | None], CensusRow] = {}
        self._reported: set[str] = set()

    def removed_before(self, opened: CensusRow, census: object, first_seqs: Mapping[str, int]) -> list[str]:
        """Return the runs that this one follows, and that were removed. `first_seqs` has each run read so far."""
        first = self._firsts.setdefault((census, opened.hostname, opened.user), opened)
        by_file = []
        for earlier in opened.follows:
            names = [one.run for one in earlier]
            before_first = {one.run for runs in first.follows for one in runs}
            before_first.update(names[: names.index(first.run)] if first.run in names else ())
            witnessed = {
                one.run for one in earlier if one.after and first_seqs.get(one.after[0], math.inf) <= one.after[1]
            }
            removed = [run for run in names if run not in first_seqs and (run in witnessed or run not in before_first)]
            by_file.append((first_seqs.keys().isdisjoint(names), len(removed), removed))
        # Nothing says which of the run's files this is, so the one that fits best is taken.
        unreported = [run for run in min(by_file)[2] if run not in self._reported] if by_file else []
        self._reported.update(unreported)
        return unreported
