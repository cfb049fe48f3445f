"""Numbers the records of one run, and hands them to the files, the embedder and `logging`."""

import logging
import os
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from hookfold.host.census.records import VERSION, DispatchRecord
from hookfold.host.census.writer import Writer
from hookfold.protocol.text import clip, printable

logger = logging.getLogger("hookfold")
logger.addHandler(logging.NullHandler())

OnCensus = Callable[[dict[str, Any]], object]

#: The kinds that mean something went wrong.
WARNINGS = frozenset(
    {"failure", "wedge", "crash", "violation", "stall", "quarantine", "refused", "diverged", "warning", "lost"}
)
_encode_lines = msgspec.json.Encoder().encode_lines
_decode_lines = msgspec.json.Decoder().decode_lines


class Census:
    def __init__(self) -> None:
        self.run = os.urandom(6).hex()
        #: The `seq` of the last record. Whoever builds a record advances it, and writes the record at once.
        self.seq = 0
        self.writers: list[Writer] = []
        self.listeners: list[OnCensus] = []
        self.wants_contents = False
        #: The bytes of all its records so far.
        self.size = 0

    def note(self, kind: str, msg: str, **fields: Any) -> None:
        self.seq += 1
        msg = printable(clip(msg, 8_000))
        fields = {name: clip(value) if isinstance(value, str) else value for name, value in fields.items()}
        self.write(
            [
                {
                    "v": VERSION,
                    "time": datetime.now(UTC),
                    "run": self.run,
                    "seq": self.seq,
                    "kind": kind,
                    "msg": msg,
                    **fields,
                }
            ]
        )
        if kind in WARNINGS:
            logger.warning("%s", msg)

    def write(self, records: Sequence[object]) -> None:
        lines = _encode_lines(records)
        self.size += len(lines)
        for writer in self.writers:
            writer.put(self.seq - len(records) + 1, len(records), lines)
        if self.listeners:
            self._tell(lines)

    def write_with_contents(self, record: DispatchRecord, e: object, result: object) -> None:
        """Only the files that asked get the contents."""
        bare, full = _encode_lines([record]), _encode_lines([msgspec.structs.replace(record, input=e, result=result)])
        self.size += len(full)
        for writer in self.writers:
            writer.put(record.seq, 1, full if writer.wants_contents else bare)
        self._tell(full if self.writers[0].wants_contents else bare)

    def _tell(self, lines: bytes) -> None:
        for listener in self.listeners:
            for record in _decode_lines(lines):
                try:
                    listener(record)
                except Exception:
                    logger.exception("on_census raised")
