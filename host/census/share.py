"""One plugin's share of the census, so that it can neither rotate others' records away nor crowd them out."""

import time

from hookfold.host.base.bucket import Bucket
from hookfold.host.census.log import Census
from hookfold.protocol.limits import MB

_HOUR = 3_600
_MAX_SHARE = 1 / 16
_WARNING_SECONDS = 60


class Share:
    """For its prints and the records of its own `api` calls and timers. Ask `admits`, write, and then `charge`."""

    def __init__(self, census: Census, plugin: str, tier: str, census_mb: int) -> None:
        self._census, self._plugin, self._tier = census, plugin, tier
        self._bytes = min([census_mb * MB, *(writer.max_bytes * _MAX_SHARE for writer in census.writers)])
        self._bucket = Bucket(self._bytes, self._bytes / _HOUR)
        self._mark = self._unwritten = 0
        self._warning_due = 0.0

    def admits(self, records: int = 1) -> bool:
        """Records that it does not admit are counted."""
        if self._bucket.take(0) or any(writer.is_backed_up for writer in self._census.writers):
            self.count(records)
            return False
        self._mark = self._census.size
        return True

    def charge(self) -> None:
        self._bucket.take(self._census.size - self._mark)

    def note(self, kind: str, msg: str, /, **fields: object) -> None:
        if self.admits():
            self._census.note(kind, msg, **fields)
            self.charge()

    def count(self, records: int) -> None:
        self._unwritten += records
        if time.monotonic() >= self._warning_due:
            self.report()

    def report(self) -> None:
        if count := self._unwritten:
            self._unwritten, self._warning_due = 0, time.monotonic() + _WARNING_SECONDS
            why = f"over its share of the census, {self._bytes / MB:.3g} MB an hour (the limit census_mb)"
            msg = f"{count} of {self._plugin}'s prints and api records were not written: it is {why}"
            self._census.note("warning", msg, plugin=self._plugin, tier=self._tier, count=count)
