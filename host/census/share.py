"""One plugin's share of the census, so that it can neither rotate others' records away nor crowd them out."""

import time

from hookfold.host.base.bucket import Bucket
from hookfold.host.census.log import Census
from hookfold.protocol.limits import MB

_HOUR = 3_600
_MAX_SHARE = 1 / 16
_WARNING_SECONDS = 60


class Share:
    """A token bucket of census bytes, for one plugin's prints and the records of its `api` calls and timers.

    Ask `admits`, write, and then `charge`, with no await in between; or call `note`, which does all three. Records that
    are not admitted are counted, and a warning gives their number about once a minute.
    """

    def __init__(self, census: Census, plugin: str, tier: str, census_mb: int) -> None:
        self._census = census
        self._plugin = plugin
        self._tier = tier
        self._bytes = min([census_mb * MB, *(writer.max_bytes * _MAX_SHARE for writer in census.writers)])
        self._bucket = Bucket(self._bytes, self._bytes / _HOUR)
        self._size_when_admitted = 0
        self._unwritten = 0
        self._warning_due = 0.0

    def admits(self, records: int = 1) -> bool:
        """Return whether these records may be written now. If not, they are counted as unwritten."""
        is_in_debt = self._bucket.take(0) > 0
        if is_in_debt or any(writer.is_backed_up for writer in self._census.writers):
            self.count(records)
            return False
        self._size_when_admitted = self._census.size
        return True

    def charge(self) -> None:
        """Charge the plugin for all that the census has grown by since `admits`."""
        self._bucket.take(self._census.size - self._size_when_admitted)

    def note(self, kind: str, msg: str, /, **fields: object) -> None:
        if self.admits():
            self._census.note(kind, msg, **fields)
            self.charge()

    def count(self, records: int) -> None:
        """Count records as unwritten, and warn of them if a warning is due."""
        self._unwritten += records
        if time.monotonic() >= self._warning_due:
            self.report()

    def report(self) -> None:
        """Write the warning now, if any records have gone unwritten since the last."""
        if count := self._unwritten:
            self._unwritten = 0
            self._warning_due = time.monotonic() + _WARNING_SECONDS
            why = f"over its share of the census, {self._bytes / MB:.3g} MB an hour (the limit census_mb)"
            msg = f"{count} of {self._plugin}'s prints and api records were not written: it is {why}"
            self._census.note("warning", msg, plugin=self._plugin, tier=self._tier, count=count)
