"""Picks out the records that only later ones can tell apart: of refused calls, and of unfinished ones."""

from collections.abc import Iterable, Iterator

from hookfold.host.census.reader import CensusRow

RowAndLine = tuple[CensusRow, bytes]
_MAX_HELD = 10_000


class Refusals:
    """One record for each refusal. A step of the tool path is held back, in case its call's record says the same."""

    def __init__(self) -> None:
        self._held: dict[tuple[str, str | None], list[RowAndLine]] = {}

    def among(self, records: Iterable[RowAndLine], *, is_final: bool) -> Iterator[RowAndLine]:
        for row, line in records:
            if row.kind == "close":
                for key in [key for key in self._held if key[0] == row.run]:
                    yield from self._held.pop(key)
            elif row.kind == "dispatch":
                yield from self._take(row, line)
        while is_final and self._held:
            yield from self._held.pop(next(iter(self._held)))

    def _take(self, row: CensusRow, line: bytes) -> Iterator[RowAndLine]:
        steps, event = self._held.pop((row.run, row.dispatch), []), row.event or ""
        if not (row.refused and event == "tool.call"):
            yield from steps
        if row.refused and row.parent and (event == "tool.check" or event.startswith("classic.")):
            self._held.setdefault((row.run, row.parent), []).append((row, line))
            if len(self._held) > _MAX_HELD:
                yield from self._held.pop(next(iter(self._held)))
        elif row.refused:
            yield row, line


def unfinished(records: Iterable[RowAndLine]) -> Iterator[RowAndLine]:
    """The last `waiting` of each dispatch that has no record of its end."""
    waiting: dict[tuple[str, str | None], RowAndLine] = {}
    for row, line in records:
        if row.kind == "waiting":
            waiting[row.run, row.dispatch] = row, line
        elif row.kind == "dispatch":
            waiting.pop((row.run, row.dispatch), None)
    yield from waiting.values()
