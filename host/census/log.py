"""Numbers the records of one run, and hands them to the files, the embedder and `logging`."""

import logging
import os
import pwd
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from hookfold.host.base import version
from hookfold.host.base.plainly import plainly
from hookfold.host.census.chain import HashChain
from hookfold.host.census.records import MAX_REFUSAL, VERSION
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
        #: It ends in the pid, so that a live host can be told from a dead one after its `open` is rotated away.
        self.run = f"{os.urandom(6).hex()}{os.getpid():06x}"
        #: The `seq` of the last record. Whoever builds a record advances it, and writes the record at once.
        self.seq = 0
        self.writers: list[Writer] = []
        self.listeners: list[OnCensus] = []
        #: Whether anyone gets events and results, and whether the listeners do.
        self.wants_contents = self.tells_contents = False
        self.keeps_reasons = True
        self._bare, self._full, self._is_closed = HashChain(), HashChain(), False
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

    def reason(self, refusal: str) -> str | None:
        """It may quote the call."""
        return printable(clip(refusal, MAX_REFUSAL)) if self.keeps_reasons else None

    def open(self, config: str, labels: dict[str, str], *, is_simulated: bool) -> None:
        try:
            user = pwd.getpwuid(os.getuid()).pw_name
        except KeyError:
            user = str(os.getuid())
        hostname, user = plainly([os.uname().nodename, user])
        about = {"hostname": hostname, "user": user, "pid": os.getpid(), "version": version.VERSION}
        kind = "a simulated host" if is_simulated else "a host"
        fields = {"config": config, "labels": labels, **({"simulated": True} if is_simulated else {})}
        self.note("open", f"{kind} opened, for {user} on {hostname}", **about, **fields)

    def close(self) -> None:
        self.note("close", "the host closed")
        self._is_closed = True

    def write(self, records: Sequence[object], with_contents: Sequence[object] | None = None) -> None:
        """Only the files that asked get the contents, so those have a chain of their own."""
        if self._is_closed:
            return
        bare = full = self._bare.seal(lines := _encode_lines(records))
        if self.wants_contents:
            full = self._full.seal(lines if with_contents is None else _encode_lines(with_contents))
        self.size += len(full)
        for writer in self.writers:
            writer.put(self.seq - len(records) + 1, len(records), full if writer.wants_contents else bare)
        if self.listeners:
            self._tell(full if self.tells_contents else bare)

    def _tell(self, lines: bytes) -> None:
        for listener in self.listeners:
            for record in _decode_lines(lines):
                try:
                    listener(record)
                except Exception:
                    logger.exception("on_census raised")
