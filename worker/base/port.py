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
    """What the port and the server need of a segment. `fold.segment.Segment` implements this."""

    id: int
    is_replay: bool

    def receive(self, message: Reply | Abort | Chunk | Credit) -> None: ...
    def work(self, until: float, has_turn: bool = False) -> None: ...
    def flush(self) -> None: ...


class Port:
    """What all segments and plugins of a worker share: the pipe, the meter and the queues. A worker has one."""

    def __init__(self, pipe: socket.socket, page: mmap.mmap, settings: Settings, facades: dict[str, Facade]) -> None:
        self.pipe = pipe
        self.limits = settings.limits
        self.facades = facades
        #: The ids of the plugins that are loaded or loading.
        self.plugins: set[int] = set()
        self.segments: dict[int, Served] = {}
        self.meter = Meter(page, settings, self.flush, self.plugins, self.segments)
        #: The segments that have work to do, in turn.
        self.active: deque[Served] = deque()
        #: The segments that hold a report or a credit which has not been sent.
        self.unflushed: set[Served] = set()
        #: The segments whose next step is a slow plugin's.
        self.deferred: deque[Served] = deque()
        self._outgoing = bytearray()

    def forget(self, segment: Served) -> None:
        """Drop a segment that has ended. Memory accounting stops with the last replay."""
        del self.segments[segment.id]
        if (accounts := self.meter.accounts).is_on:
            accounts.forget(segment=segment.id)
            accounts.is_on = any(other.is_replay for other in self.segments.values())

    def send(self, message: Message) -> None:
        """Queue a message. Nothing is written until `flush`, so that many messages share one system call."""
        append_frame(self._outgoing, message)

    def flush(self) -> None:
        """Write all that is queued.

        Blocking here is safe: the host always reads, and a blocked worker uses no CPU, so it is never blamed.
        """
        while self.unflushed:
            self.unflushed.pop().flush()
        if self._outgoing:
            self.pipe.sendall(self._outgoing)
            self._outgoing.clear()
