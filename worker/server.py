"""The worker's loop: read frames, give each segment a turn, write what they have to say."""

import mmap
import socket
from collections import deque
from time import perf_counter

import trio

from hookfold.protocol import messages
from hookfold.protocol.framing import FrameReader, append_frame
from hookfold.protocol.limits import TierLimits
from hookfold.sandbox.guards import Facade
from hookfold.worker.meter import Meter
from hookfold.worker.plan import Plan
from hookfold.worker.plugin import Plugin
from hookfold.worker.segment import Segment

#: How long the worker computes, in whole steps, before it looks at the pipe again.
_SLICE_SECONDS = 0.001
_READ_BYTES = 1 << 18
_FOR_A_SEGMENT = (messages.Reply, messages.Abort, messages.Chunk, messages.Credit)


class Server:
    def __init__(self, pipe: socket.socket, page: mmap.mmap, limits: TierLimits, facades: dict[str, Facade]) -> None:
        self.limits, self.facades = limits, facades
        self.meter = Meter(page, limits, self.flush)
        self.segments: dict[int, Segment] = {}
        self.active: deque[Segment] = deque()
        self.unflushed: set[Segment] = set()
        self._pipe = pipe
        self._outgoing = bytearray()
        self._plugins: dict[int, Plugin] = {}
        self._plans: dict[int, Plan] = {}

    async def serve(self) -> None:
        reader: FrameReader[messages.FromHost] = FrameReader(messages.FromHost, 1 << 31)
        buffer = memoryview(bytearray(_READ_BYTES))
        while True:
            self.meter.rest()
            self.flush()
            if not self.segments:
                await trio.lowlevel.wait_readable(self._pipe)
            # Within a dispatch the answer is near, and nothing but the pipe can wake this worker, so it waits there.
            try:
                size = self._pipe.recv_into(buffer, 0, socket.MSG_DONTWAIT if self.active else 0)
            except BlockingIOError:
                pass
            else:
                if not size:
                    return
                self.meter.wake()
                for message in reader.feed(buffer[:size]):
                    self._receive(message)
            until = perf_counter() + _SLICE_SECONDS
            while self.active and perf_counter() < until:
                self.active.popleft().work(until)

    def _receive(self, message: messages.FromHost) -> None:
        if isinstance(message, messages.Start):
            segment = self.segments[message.segment] = Segment(self, self._plans[message.plan], message)
            self.meter.accounts.is_on |= message.is_replay
            segment.begin()
        elif isinstance(message, _FOR_A_SEGMENT):
            if message.segment in self.segments:  # it may have ended while this was on its way
                self.segments[message.segment].receive(message)
        elif isinstance(message, messages.Ping):
            self.send(messages.Pong())
        elif isinstance(message, messages.Plan):
            self._plans[message.plan] = Plan(message, self._plugins, self.limits)
        elif isinstance(message, messages.Forget):
            self._plans.pop(message.plan, None)
        elif isinstance(message, messages.Unload):
            if plugin := self._plugins.pop(message.plugin, None):
                self.meter.accounts.forget(id(plugin.builtins))
        else:
            self._load(message)

    def _load(self, load: messages.Load) -> None:
        plugin = Plugin(self, load)
        accounts = self.meter.accounts
        was_on, accounts.is_on = accounts.is_on, True
        loaded = plugin.load(load)
        accounts.is_on = was_on
        if loaded.error is None:
            self._plugins[load.plugin] = plugin
        else:
            accounts.forget(id(plugin.builtins))
        self.meter.rest()
        self.send(loaded)
        self.flush()

    def forget(self, segment: Segment) -> None:
        del self.segments[segment.id]
        if segment.is_replay and not any(other.is_replay for other in self.segments.values()):
            self.meter.accounts.close_replays()

    def send(self, message: messages.Message) -> None:
        append_frame(self._outgoing, message)

    def flush(self) -> None:
        """Blocking is safe: the host always reads, and a blocked worker uses no CPU, so it is never blamed."""
        while self.unflushed:
            self.unflushed.pop().flush()
        if self._outgoing:
            self._pipe.sendall(self._outgoing)
            self._outgoing.clear()
