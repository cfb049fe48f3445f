"""What the fold shares: the pipe, the meter, and the queues of segments."""

import mmap
import socket
from collections import deque
from typing import Protocol

from hookfold.protocol.framing import append_frame
from hookfold.protocol.limits import TierLimits
from hookfold.protocol.messages import Abort, Chunk, Credit, Message, Reply
from hookfold.sandbox.guards import Facade
from hookfold.worker.base.meter import Meter


class Served(Protocol):
    """A segment."""

    id: int
    is_replay: bool

    def receive(self, message: Reply | Abort | Chunk | Credit) -> None: ...
    def work(self, until: float) -> None: ...
    def flush(self) -> None: ...


class Port:
    def __init__(self, pipe: socket.socket, page: mmap.mmap, limits: TierLimits, facades: dict[str, Facade]) -> None:
        self.pipe, self.limits, self.facades = pipe, limits, facades
        self.meter = Meter(page, limits, self.flush)
        self.segments: dict[int, Served] = {}
        #: Those that have work to do, and those that have something to report.
        self.active: deque[Served] = deque()
        self.unflushed: set[Served] = set()
        self._outgoing = bytearray()

    def forget(self, segment: Served) -> None:
        del self.segments[segment.id]
        if segment.is_replay and not any(other.is_replay for other in self.segments.values()):
            self.meter.accounts.close_replays()

    def send(self, message: Message) -> None:
        append_frame(self._outgoing, message)

    def flush(self) -> None:
        """Blocking is safe: the host always reads, and a blocked worker uses no CPU, so it is never blamed."""
        while self.unflushed:
            self.unflushed.pop().flush()
        if self._outgoing:
            self.pipe.sendall(self._outgoing)
            self._outgoing.clear()
