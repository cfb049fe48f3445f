"""The worker's main loop: read frames, give each segment a turn, and write what they have to say.

There is one thread and no event loop. Segments with work to do wait in `Port.active`, and take turns for about a
millisecond between two looks at the pipe. A step cannot be paused, so a segment whose next step belongs to a plugin
that was lately slow waits in `Port.deferred` instead. Those steps are taken one at a time, with room left between them
for the other plugins.
"""

import mmap
import select
import socket
from time import perf_counter

from hookfold.protocol import messages
from hookfold.protocol.framing import FrameReader
from hookfold.worker.base.port import Port
from hookfold.worker.fold.plan import Plan
from hookfold.worker.fold.segment import Segment
from hookfold.worker.loader import Plugin

#: How long the worker computes, in whole steps, before it looks at the pipe again.
_SLICE_SECONDS = 0.001
#: How long the worker waits for the host's answer to a neighbour, before it begins a slow plugin's step.
_GRACE_MS = 10
_READ_BYTES = 1 << 18
_FOR_A_SEGMENT = (messages.Reply, messages.Abort, messages.Chunk, messages.Credit)


def warm_up() -> None:
    """Fill msgspec's caches in the template, so that workers share those pages instead of each making its own."""
    FrameReader(messages.FromHost, 0)


class Server:
    """The loop of one worker, which owns its plugins and plans. It lives as long as the process."""

    def __init__(self, port: Port) -> None:
        self._port = port
        self._readable = select.poll()
        self._readable.register(port.pipe, select.POLLIN)
        self._slow_turn_due = 0.0
        self._plugins: dict[int, Plugin] = {}
        self._plans: dict[int, Plan] = {}

    def serve(self) -> None:
        """Serve the host until it closes the pipe."""
        port = self._port
        reader: FrameReader[messages.FromHost] = FrameReader(messages.FromHost, 1 << 31)
        buffer = memoryview(mmap.mmap(-1, _READ_BYTES, mmap.MAP_PRIVATE))  # only the pages that it needs are touched
        while True:
            port.meter.rest()
            port.flush()
            if port.deferred and self._is_slow_plugins_turn():
                self._take_slow_step()
                port.meter.rest()
                port.flush()
            # The host keeps all time, so nothing but the pipe can wake this worker.
            if not (port.active or port.deferred):
                self._readable.poll()  # in a blocking recv, Linux would also wake it each time that the host reads
            try:
                size = port.pipe.recv_into(buffer, 0, socket.MSG_DONTWAIT)
            except BlockingIOError:
                pass
            else:
                if not size:
                    return
                port.meter.wake()
                for message in reader.feed(buffer[:size]):
                    self._receive(message)
            until = perf_counter() + _SLICE_SECONDS
            while port.active and perf_counter() < until:
                port.active.popleft().work(until)

    def _is_slow_plugins_turn(self) -> bool:
        """Return whether nobody else has work, or the others have had as long as the last slow step took."""
        return perf_counter() > self._slow_turn_due or not (self._port.active or self._readable.poll(_GRACE_MS))

    def _take_slow_step(self) -> None:
        """Give one deferred segment a single turn, and work out when the next such turn is due."""
        began = perf_counter()
        self._port.meter.wake()
        self._port.deferred.popleft().work(0.0, has_turn=True)
        ended = perf_counter()
        self._slow_turn_due = ended + (ended - began) + _GRACE_MS / 1000

    def _receive(self, message: messages.FromHost) -> None:
        """Act on one message from the host, or hand it to its segment."""
        port = self._port
        if isinstance(message, messages.Start):
            segment = port.segments[message.segment] = Segment(port, self._plans[message.plan], message)
            if message.is_replay:
                port.meter.accounts.is_on = True
            segment.begin()
        elif isinstance(message, _FOR_A_SEGMENT):
            if message.segment in port.segments:  # it may have ended while this was on its way
                port.segments[message.segment].receive(message)
        elif isinstance(message, messages.Ping):
            port.send(messages.Pong())
        elif isinstance(message, messages.Plan):
            self._plans[message.plan] = Plan(message, self._plugins, port.limits)
        elif isinstance(message, messages.Forget):
            self._plans.pop(message.plan, None)
        elif isinstance(message, messages.Unload):
            if plugin := self._plugins.pop(message.plugin, None):
                port.plugins.remove(plugin.id)
                port.meter.accounts.forget(plugin=id(plugin.builtins))
        else:
            self._load(message)

    def _load(self, load: messages.Load) -> None:
        """Load a plugin with memory accounting on, and answer at once: the next load may kill this worker."""
        port = self._port
        plugin = Plugin(port, load.plugin)
        port.plugins.add(plugin.id)
        accounts = port.meter.accounts
        was_on = accounts.is_on
        accounts.is_on = True
        loaded = plugin.load(load)
        accounts.is_on = was_on
        if loaded.error is None:
            self._plugins[load.plugin] = plugin
        else:
            port.plugins.remove(plugin.id)
            accounts.forget(plugin=id(plugin.builtins))
        port.meter.rest()
        port.send(loaded)
        port.flush()
