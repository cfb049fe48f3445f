"""Picks out the census records of refused calls and of unfinished ones. Only later records can tell which those are."""

from collections.abc import Iterable, Iterator

from hookfold.host.census.reader import CensusRow

RowAndLine = tuple[CensusRow, bytes]
_MAX_HELD = 10_000


class Refusals:
    """Picks one record for each refusal.

    When a step of the tool path refuses, the step and its `tool.call` both get a record that says so. So a step's
    record is held back until its call's has come, and is dropped if that one was refused too.
    """

    def __init__(self) -> None:
        #: The refused steps, by their run and the id of their call.
        self._held: dict[tuple[str, str | None], list[RowAndLine]] = {}

    def among(self, records: Iterable[RowAndLine], *, is_final: bool) -> Iterator[RowAndLine]:
        """Yield the refusals among these records. Unless `is_final`, held steps wait for the next call."""
        for row, line in records:
            if row.kind == "close":
                for key in [key for key in self._held if key[0] == row.run]:
                    yield from self._held.pop(key)
            elif row.kind == "dispatch":
                yield from self._take(row, line)
        while is_final and self._held:
            yield from self._held.pop(next(iter(self._held)))

    def _take(self, row: CensusRow, line: bytes) -> Iterator[RowAndLine]:
        steps = self._held.pop((row.run, row.dispatch), [])
        event = row.event or ""
        if not (row.refused and event == "tool.call"):
            yield from steps
        if row.refused and row.parent and (event == "tool.check" or event.startswith("classic.")):
            self._held.setdefault((row.run, row.parent), []).append((row, line))
            if len(self._held) > _MAX_HELD:
                yield from self._held.pop(next(iter(self._held)))
        elif row.refused:
            yield row, line


def unfinished(records: Iterable[RowAndLine]) -> Iterator[RowAndLine]:
    """Yield the last `waiting` record of each dispatch that has no record of its end."""
    waiting: dict[tuple[str, str | None], RowAndLine] = {}
    for row, line in records:
        if row.kind == "waiting":
            waiting[row.run, row.dispatch] = row, line
        elif row.kind == "dispatch":
            waiting.pop((row.run, row.dispatch), None)
    yield from waiting.values()
