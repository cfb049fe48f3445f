"""Reads the events that an embedder raised, and what came of each, from a census with contents."""

from typing import Any

import msgspec

from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.values import Json
from hookfold.host.census.records import VERSION
from hookfold.host.simulation.traffic import ALLOWED, Place, RecordedEvent, Skipped, Verdict, asked, result_rewritten
from hookfold.protocol.catalogue import spec_of

NO_CONTENTS = "the census has no contents for it; set `contents = true` under [census], and record again"
_LOAD_EVENTS = ("plugin.register", "engine.create")


class _RecordedDispatch(msgspec.Struct):
    """The fields of a `dispatch` record that a rehearsal uses."""

    event: str
    origin: dict[str, str]
    refused: bool
    core_ran: bool
    session: str | None = None
    parent: str | None = None
    error: str | None = None
    refused_by: str | None = None
    refusal: str | None = None
    asked_by: str | None = None
    rewritten_by: list[str] = []
    result_rewritten_by: list[str] = []
    input: Json | None = None
    result: Any = None
    cwd: str | None = None
    root: str | None = None


def is_record(data: Json) -> bool:
    return "kind" in data and "seq" in data and type(data.get("v")) is int


def _is_plugin(author: str | None) -> bool:
    """Return whether an author is a plugin, and not the engine or a command hook, which goes by its file's name.

    An older census names nobody, and that counts as a plugin.
    """
    return author != "engine" and not (author or "").endswith(".json")


def read_record(place: Place, data: Json) -> RecordedEvent | Skipped | None:
    """Return a record's event, or None if it is not a dispatch that the embedder raised.

    What hooks and the load raised is left out, since playing the rest raises it again. A refusal that was not a
    plugin's is kept, so that it stands in the rehearsal too.
    """
    if data["v"] > VERSION:
        return Skipped(place, "unknown", f"it has version {data['v']}, and this hookfold reads version {VERSION}")
    if data["kind"] == "lost":
        return Skipped(place, "unknown", "the host lost records here, so events may be missing")
    if data["kind"] != "dispatch":
        return None
    record = msgspec.convert(data, _RecordedDispatch)
    if record.parent is not None or record.origin.get("tier") != "core" or record.event in _LOAD_EVENTS:
        return None
    if record.input is None:
        return Skipped(place, "not_rehearsed", NO_CONTENTS)
    spec = spec_of(record.event)
    verdict = _verdict(record)
    recorded = RecordedEvent(
        place, record.event, record.input, session=record.session, origin=record.origin.get("surface"), verdict=verdict
    )
    recorded.cwd = record.cwd
    recorded.root = record.root
    recorded.result_rewritten_by = [*filter(_is_plugin, record.result_rewritten_by)]
    if verdict.fate == "refused" and not _is_plugin(verdict.plugin):
        if spec.runs_tool:
            recorded.standing_refusal = verdict.reason or "refused"
        else:
            recorded.core = record.result
    elif record.core_ran and not (record.refused or spec.streams or (spec.decides and verdict is not ALLOWED)):
        recorded.core = record.result
    return recorded


def _verdict(record: _RecordedDispatch) -> Verdict:
    """Return what came of the dispatch when it was recorded."""
    spec = spec_of(record.event)
    result = record.result
    if record.refused and not isinstance(result, dict):
        raise InvalidEvent("it is the record of a refusal, but has no result")
    reason = record.refusal or (spec.refusal_in(result) if record.refused else None)
    if record.asked_by and (_is_plugin(record.asked_by) or not spec.runs_tool):
        return asked(record.asked_by, result.get("reason") if isinstance(result, dict) and not reason else reason)
    if record.refused:
        return Verdict("refused", record.refused_by, None if reason is None else str(reason))
    if plugins := [name for name in record.rewritten_by if _is_plugin(name)]:
        return Verdict("rewritten", ", ".join(plugins), "it rewrote the event")
    if plugins := [name for name in record.result_rewritten_by if _is_plugin(name)]:
        return result_rewritten(plugins)
    if record.core_ran or record.error:
        return ALLOWED
    return Verdict("rewritten", None, "it answered in core's place")
