"""Picks out the records that the filters of `hookfold census` ask for."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from hookfold.host.census.reader import CensusRow


def selector(since: datetime | None, until: datetime | None, **fields: Any) -> Callable[[CensusRow], bool] | None:
    """Return a test for the records that pass every filter that is set, or None if no filter is set."""
    wanted = {name: value for name, value in fields.items() if value}
    if not (wanted or since or until):
        return None

    def selects(row: CensusRow) -> bool:
        if (since and row.time < since) or (until and row.time > until):
            return False
        return all(_passes(row, name, value) for name, value in wanted.items())

    return selects


def _passes(row: CensusRow, name: str, value: Any) -> bool:
    """Apply one filter. A plugin's filter also takes the dispatches that it refused, asked about, rewrote or missed."""
    if name == "plugin" and any(link.plugin == value for link in row.not_run):
        return True
    if name == "plugin" and value in (row.refused_by, row.asked_by, *row.rewritten_by, *row.result_rewritten_by):
        return True
    if name == "session":
        return (row.session or "").startswith(value)
    if name == "would":
        return row.would is not None
    if name == "event" and value.endswith(".*"):
        return (row.event or "").startswith(value[:-1])
    return bool(getattr(row, name) == value) and (name != "outcome" or row.kind == "settle")
