"""One worker process: its pipe, its stderr and its page. Nothing that it does can block the host.

The pipe carries frames both ways. What the process is slow to read waits in a backlog here, and the host keeps only the
tail of its stderr. The page is a few bytes of memory that the two share. The process writes there which step it is
about to take, so the host can tell where it is even when it is wedged or dead.
"""

import contextlib
import mmap
import os
import signal
import socket
import tempfile
from collections.abc import Callable
from typing import Literal, NamedTuple

import anyio

from hookfold.host.base.clock import Clock
from hookfold.host.base.forks import kept_from_children
from hookfold.host.base.loop import Loop
from hookfold.host.pool.launch import STDERR_TAIL
from hookfold.host.pool.spawner import Spawner, describe_exit
from hookfold.protocol.data import InvalidData
from hookfold.protocol.framing import FrameReader, ProtocolError, append_frame
from hookfold.protocol.limits import TierLimits
from hookfold.protocol.messages import PAGE, SHORT_OF_MEMORY, FromWorker, Message
from hookfold.protocol.template import MANUAL_TIME, Settings

#: How a process was lost. In a crash it exited or was killed. `heartbeat.py` explains a wedge and a stall, and in a
#: violation it broke the protocol. In those three the host kills it.
Ending = Literal["crash", "wedge", "stall", "violation"]

_READ_BYTES = 1 << 17
_STDERR_PAUSE_SECONDS = 0.02
_EXIT_GRACE_SECONDS = 0.5
_MAX_BACKLOG_FRAMES = 8
_MIN_BACKLOG_BYTES = 1 << 30
_FAULT_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGSYS)
_MIN_PATIENCE_MS = 10_000


class Page(NamedTuple):
    """What the page said when it was read. The process could have forged it, so it is used only to assign blame."""

    #: How many steps the process has begun.
    counter: int
    #: The segment's id; 0 if it is idle; or, for a plugin's load, that plugin's id negated.
    segment: int
    #: Where in that segment, as in `job.CrashSite`.
    path_key: int
    link: int
    step: int
    #: `IN_STEP`, `AFTER_STEP` or `COLLECTING`.
    phase: int


def _make_page() -> int:
    """Return the descriptor of a new page. It is a temporary file where Python lacks memfd, as conda-forge's does."""
    if hasattr(os, "memfd_create"):
        page = os.memfd_create("hookfold-page")
    else:
        with tempfile.TemporaryFile() as file:
            page = os.dup(file.fileno())
    os.ftruncate(page, PAGE.size + MANUAL_TIME.size)
    return page


class Process:
    """The host's end of one worker process, which hands each message that it reads to `receive`.

    The supervisor makes one for each attempt, and calls `start`, `serve` and `close` in turn. How it ended, and its
    page, can be read between the last two.
    """

    def __init__(self, loop: Loop, limits: TierLimits, receive: Callable[[FromWorker], None]) -> None:
        self._loop = loop
        self._receive = receive
        self._reader: FrameReader[FromWorker] = FrameReader(FromWorker, limits.frame_bytes)
        self._max_backlog = max(_MAX_BACKLOG_FRAMES * limits.frame_bytes, _MIN_BACKLOG_BYTES)
        self._buffer = memoryview(mmap.mmap(-1, _READ_BYTES, mmap.MAP_PRIVATE))
        self._outgoing = bytearray()
        self._backlogged = loop.waker()
        self._ended = loop.waker()
        self._stderr_tail = b""
        self.ending: Ending | None = None
        self.why = ""
        #: Whether nothing has been sent to it since it last sent something. The test kit's clock waits for that.
        self.spoke_last = False
        self._resources = contextlib.ExitStack()
        self.pid: int | None = None

    async def start(self, spawner: Spawner, settings: Settings, clock: Clock) -> None:
        """Have the template fork the process. Raises OSError if the host is out of descriptors or processes."""
        resources = self._resources
        async with spawner.starts:
            with contextlib.ExitStack() as theirs:
                self._page = _make_page()
                resources.callback(os.close, self._page)
                resources.enter_context(clock.shown_by(self._show_time))
                self._pipe, their_pipe = socket.socketpair()
                resources.enter_context(self._pipe)
                theirs.enter_context(their_pipe)
                self._stderr, their_stderr = os.pipe()
                resources.callback(os.close, self._stderr)
                theirs.callback(os.close, their_stderr)
                resources.enter_context(kept_from_children(self._pipe.fileno()))
                theirs.enter_context(kept_from_children(their_pipe.fileno()))
                descriptors = their_pipe.fileno(), self._page, their_stderr
                self._child = await spawner.fork(settings, descriptors, max(settings.limits.load_ms, _MIN_PATIENCE_MS))
        resources.callback(self._child.kill)
        self.pid = self._child.pid
        self._pipe.setblocking(False)
        os.set_blocking(self._stderr, False)

    def _show_time(self, now_ms: float) -> None:
        os.pwrite(self._page, MANUAL_TIME.pack(now_ms), PAGE.size)

    def send(self, message: Message) -> None:
        """Write a message, or add it to the backlog. It is dropped if the process has been lost."""
        if self.ending is None:
            self.spoke_last = False
            was_clear = not self._outgoing
            append_frame(self._outgoing, message)
            if was_clear:
                self._write()
            elif len(self._outgoing) > self._max_backlog:
                self.end("stall", "the hooks worker has stopped reading its pipe")

    @property
    def backlog(self) -> int:
        return len(self._outgoing)

    def _write(self) -> None:
        try:
            del self._outgoing[: self._pipe.send(self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            self._outgoing.clear()  # the reader will meet the end of the pipe
        if self._outgoing:
            self._backlogged.wake()

    def _read(self) -> None:
        try:
            size = self._pipe.recv_into(self._buffer)
        except BlockingIOError:
            return
        except OSError:
            size = 0
        if not size:
            self.end("crash", "")
        self.spoke_last = True
        try:
            for message in self._reader.feed(self._buffer[:size]):
                if self.ending is None:
                    self._receive(message)
        except (ProtocolError, InvalidData, RecursionError, MemoryError) as error:
            self.end("violation", f"the hooks worker broke the protocol: {error}")

    def end(self, ending: Ending, why: str) -> None:
        """Declare the process lost, which ends `serve`. Only the first cause counts.

        One that has crashed is given a moment to exit, since its exit code will say why.
        """
        if self.ending is None:
            self.ending = ending
            self.why = why
            if ending != "crash":
                self._child.kill()
            self._ended.wake()

    async def serve(self) -> None:
        """Carry frames until the process is lost, and wait for it to be gone."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._loop.pump, self._pipe, self._read)
            tasks.start_soon(self._write_backlog)
            tasks.start_soon(self._drain_stderr)
            tasks.start_soon(self._end_with_child)
            while self.ending is None:
                await self._ended.wait()
            tasks.cancel_scope.cancel()
        child = self._child
        with anyio.move_on_after(_EXIT_GRACE_SECONDS):
            await child.ended.wait()
        child.kill()
        await child.wait_for(child.ended)
        self._read_stderr()
        if self.ending == "crash":
            assert child.exit_code is not None
            self.why = child.template_failure or f"the hooks worker {describe_exit(child.exit_code)}"

    async def _end_with_child(self) -> None:
        """End when the template is lost. On some systems the process outlives it, and so its pipe stays open."""
        await self._child.ended.wait()
        if self._child.template_failure:
            self.end("crash", "")

    async def _write_backlog(self) -> None:
        while True:
            if self._outgoing:
                await anyio.wait_writable(self._pipe)
                self._write()
            else:
                await self._backlogged.wait()

    async def _drain_stderr(self) -> None:
        while True:
            await anyio.wait_readable(self._stderr)
            if not self._read_stderr():
                return
            await anyio.sleep(_STDERR_PAUSE_SECONDS)  # a flood fills the worker's pipe, not the host's time

    def _read_stderr(self) -> bool:
        """Read what is there, and keep the tail. Return False at the end of the pipe."""
        try:
            data = os.read(self._stderr, _READ_BYTES)
        except BlockingIOError:
            return True
        self._stderr_tail = (self._stderr_tail + data)[-STDERR_TAIL:]
        return bool(data)

    @property
    def stderr(self) -> str:
        return self._stderr_tail.decode(errors="replace").strip() or self._child.stderr

    @property
    def exit_code(self) -> int | None:
        return self._child.exit_code

    @property
    def was_killed(self) -> bool:
        """Whether it was killed from outside, or lost with its template. Nothing that a plugin does ends it so."""
        code = self._child.exit_code or 0
        return bool(self._child.template_failure) or (code < 0 and -code not in _FAULT_SIGNALS)

    @property
    def is_short_of_memory(self) -> bool:
        return self.ending == "crash" and self._child.exit_code == SHORT_OF_MEMORY and not self._child.template_failure

    def page(self) -> Page:
        return Page(*PAGE.unpack(os.pread(self._page, PAGE.size, 0).ljust(PAGE.size, b"\0")))

    def close(self) -> None:
        """Kill it, and release the descriptors."""
        self.ending = self.ending or "crash"
        self._resources.close()
