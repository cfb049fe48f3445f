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
from hookfold.host.census.masking import QUOTING, MaskedMessage, excerpt, masked_records
from hookfold.host.census.records import VERSION
from hookfold.host.census.succession import latest_runs
from hookfold.host.census.writer import Writer
from hookfold.protocol.text import clip

logger = logging.getLogger("hookfold")
logger.addHandler(logging.NullHandler())

OnCensus = Callable[[dict[str, Any]], object]

#: The kinds that mean something went wrong.
WARNINGS = frozenset(
    {"failure", "wedge", "crash", "violation", "stall", "quarantine", "refused", "diverged", "warning", "lost"}
)
#: The kinds that every run has, and that need not wait for the masker to be built.
_NEVER_QUOTING = frozenset({"open", "close", "load", "commands", "worker"})
_encode_lines = msgspec.json.Encoder().encode_lines
_decode_lines = msgspec.json.Decoder().decode_lines


class Census:
    """The record of one run, which is one host from its opening to its close.

    The host owns it. It numbers and encodes each record on the loop, and leaves masking, hashing and the disk to its
    writers' threads. Only for listeners, which are called at once, does it do those itself. After `close`, it writes
    nothing.
    """

    def __init__(self) -> None:
        #: It ends in the pid, so that a live host can be told from a dead one after its `open` is rotated away.
        self.run = f"{os.urandom(6).hex()}{os.getpid():06x}"
        #: The `seq` of the last record. Whoever builds a record advances it, and writes the record at once.
        self.seq = 0
        self.writers: list[Writer] = []
        self.listeners: list[OnCensus] = []
        #: Whether any writer or listener gets events and results.
        self.wants_contents = False
        #: Whether the listeners do.
        self.tells_contents = False
        self.keeps_reasons = True
        self.keeps_summaries = False
        #: Set if export is asked for, and cannot be had.
        self.why_not_exported: str | None = None
        self._listeners_chain = HashChain()
        self._is_closed = False
        #: The bytes of all its records so far.
        self.size = 0

    def note(self, kind: str, msg: str, **fields: Any) -> None:
        """Write one record of a rarer kind, with its text clipped. One that is a warning goes to `logging` too."""
        self.seq += 1
        record = {"v": VERSION, "time": datetime.now(UTC), "run": self.run, "seq": self.seq, "kind": kind}
        for name, value in {"msg": msg, **fields}.items():
            if isinstance(value, str):
                value = excerpt(name, value) if name in QUOTING else clip(value)
            record[name] = value
        self.write([record], has_quotes=kind not in _NEVER_QUOTING)
        if kind in WARNINGS:
            logger.warning("%s", MaskedMessage(str(record["msg"])))

    def reason(self, refusal: str) -> str | None:
        """Return a refusal's reason as it may be recorded. It can quote the call, so it is None if reasons are off."""
        return excerpt("refusal", refusal) if self.keeps_reasons else None

    def open(self, config: str, labels: dict[str, str], *, is_simulated: bool) -> None:
        """Write the run's first record, which says who runs it and under which configuration."""
        try:
            user = pwd.getpwuid(os.getuid()).pw_name
        except KeyError:
            user = str(os.getuid())
        hostname, user = plainly([os.uname().nodename, user])
        about = {"hostname": hostname, "user": user, "pid": os.getpid(), "version": version.VERSION}
        kind = "a simulated host" if is_simulated else "a host"
        fields: dict[str, object] = {"config": config, "labels": labels}
        fields["follows"] = [latest_runs(writer.path) for writer in self.writers]
        if is_simulated:
            fields["simulated"] = True
        self.note("open", f"{kind} opened, for {user} on {hostname}", **about, **fields)
        if self.why_not_exported:
            self.note("warning", self.why_not_exported)

    def close(self) -> None:
        self.note("close", "the host closed")
        self._is_closed = True

    def write(
        self, records: Sequence[object], with_contents: Sequence[object] | None = None, *, has_quotes: bool = False
    ) -> None:
        """Hand records that end at `seq` to the writers and the listeners.

        `with_contents` is the same records with events and results in them, for those who asked. `has_quotes` says that
        a field holds other text than hookfold's own, and so must be masked.
        """
        if self._is_closed:
            return
        bare = _encode_lines(records)
        full = bare if with_contents is None else _encode_lines(with_contents)
        self.size += len(full)
        for writer in self.writers:
            writer.put(self.seq - len(records) + 1, len(records), full if writer.wants_contents else bare, has_quotes)
        if self.listeners:
            lines = full if self.tells_contents else bare
            self._tell(self._listeners_chain.seal(masked_records(lines) if has_quotes else lines))

    def _tell(self, lines: bytes) -> None:
        for listener in self.listeners:
            for record in _decode_lines(lines):
                try:
                    listener(record)
                except Exception:
                    logger.exception("on_census raised")
