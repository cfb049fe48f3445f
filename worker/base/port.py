"""What the fold shares: the pipe, the meter, and the queues of segments."""

import mmap
import socket
from collections import deque
from typing import Protocol

from hookfold.protocol.framing import append_frame
from hookfold.protocol.messages import Abort, Chunk, Credit, Message, Reply
from hookfold.protocol.template import Settings
from hookfold.sandbox.guards.attributes import Facade
from hookfold.worker.base.meter import Meter


class Served(Protocol):
    """A segment."""

    id: int
    is_replay: bool

    def receive(self, message: Reply | Abort | Chunk | Credit) -> None: ...
    def work(self, until: float, has_turn: bool = False) -> None: ...
    def flush(self) -> None: ...


class Port:
    def __init__(self, pipe: socket.socket, page: mmap.mmap, settings: Settings, facades: dict[str, Facade]) -> None:
        self.pipe, self.limits, self.facades = pipe, settings.limits, facades
        #: The ids of those that are loaded or loading.
        self.plugins: set[int] = set()
        self.segments: dict[int, Served] = {}
        self.meter = Meter(page, settings, self.flush, self.plugins, self.segments)
        #: Those that have work to do, and those that have something to report.
        self.active: deque[Served] = deque()
        self.unflushed: set[Served] = set()
        #: Those whose next step is a slow plugin's.
        self.deferred: deque[Served] = deque()
        self._outgoing = bytearray()

    def forget(self, segment: Served) -> None:
        del self.segments[segment.id]
        if (accounts := self.meter.accounts).is_on:
            accounts.forget(segment=segment.id)
            accounts.is_on = any(other.is_replay for other in self.segments.values())

    def send(self, message: Message) -> None:
        append_frame(self._outgoing, message)

    def flush(self) -> None:
        """Blocking is safe: the host always reads, and a blocked worker uses no CPU, so it is never blamed."""
        while self.unflushed:
            self.unflushed.pop().flush()
        if self._outgoing:
            self.pipe.sendall(self._outgoing)
            self._outgoing.clear()
