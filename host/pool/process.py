"""One worker process: its pipe, its stderr and its page. Nothing that it does can block the host."""

import contextlib
import functools
import importlib.util
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import anyio
import msgspec

from hookfold.host.base.loop import Loop
from hookfold.host.base.startup import python_environment
from hookfold.protocol.data import InvalidData
from hookfold.protocol.framing import FrameReader, ProtocolError, append_frame
from hookfold.protocol.limits import Limits, TierLimits
from hookfold.protocol.messages import PAGE, FromWorker, Message

Ending = Literal["crash", "wedge", "stall", "violation"]

_READ_BYTES = 1 << 17
_STDERR_TAIL = 2_000
_STDERR_PAUSE_SECONDS = 0.02
_EXIT_GRACE_SECONDS = 0.5
_MAX_BACKLOG_FRAMES = 8
_MIN_BACKLOG_BYTES = 1 << 30
_BOOTSTRAP = "import gc, sys; gc.disable(); sys.path += sys.argv[5:]; from {} import main; main()"
_WORKER_NEEDS = ("trio", "msgspec", "RestrictedPython", "attrs", "outcome", "sniffio", "sortedcontainers", "idna")


class Page(NamedTuple):
    counter: int
    segment: int
    path_key: int
    link: int
    step: int


@functools.cache
def _import_paths() -> list[str]:
    """A worker gets neither PYTHONPATH nor the user's site folder, where these may have been installed."""
    specs = map(importlib.util.find_spec, _WORKER_NEEDS)
    origins = [__file__, *(spec.origin for spec in specs if spec and spec.origin)]
    folders = [Path(origin).parents[3 if origin == __file__ else 1] for origin in origins]
    return list(dict.fromkeys(map(str, folders)))


def command(module: str, first: object, second: object, limits: Limits) -> list[str]:
    arguments = str(first), str(second), str(os.getpid()), msgspec.json.encode(limits).decode()
    return [sys.executable, "-Ps", "-X", "utf8", "-c", _BOOTSTRAP.format(module), *arguments, *_import_paths()]


def spawn(argv: list[str], descriptors: tuple[int, ...]) -> subprocess.Popen[bytes]:
    """Die-with-parent follows the spawning thread, so call this from one that lasts."""
    null = subprocess.DEVNULL
    return subprocess.Popen(
        argv,
        stdin=null,
        stdout=null,
        stderr=subprocess.PIPE,
        pass_fds=descriptors,
        env=python_environment(),
        cwd="/",
        start_new_session=True,
    )


def _make_page() -> int:
    """In memory if this Python was built with the call for that, which conda-forge's is not."""
    if hasattr(os, "memfd_create"):
        page = os.memfd_create("hookfold-page")
    else:
        with tempfile.TemporaryFile() as file:
            page = os.dup(file.fileno())
    os.ftruncate(page, PAGE.size)
    return page


class Process:
    def __init__(self, loop: Loop, limits: TierLimits, receive: Callable[[FromWorker], None]) -> None:
        self._loop, self._receive = loop, receive
        self._reader: FrameReader[FromWorker] = FrameReader(FromWorker, limits.frame_bytes)
        self._max_backlog = max(_MAX_BACKLOG_FRAMES * limits.frame_bytes, _MIN_BACKLOG_BYTES)
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._outgoing = bytearray()
        self._backlogged, self._ended = loop.bell(), loop.bell()
        self._stderr_tail = b""
        self.ending: Ending | None = None
        self.why = ""
        self.spoke_last = False
        with contextlib.ExitStack() as self._resources:
            self._page = _make_page()
            self._resources.callback(os.close, self._page)
            self._pipe, theirs = socket.socketpair()
            self._resources.enter_context(self._pipe)
            with theirs:
                descriptors = theirs.fileno(), self._page
                self._child = spawn(command("hookfold.worker.main", *descriptors, limits), descriptors)
            self._resources.enter_context(self._child)
            self._resources.callback(self._child.kill)
            self._resources = self._resources.pop_all()
        assert self._child.stderr is not None
        self.pid, self._stderr = self._child.pid, self._child.stderr.fileno()
        self._pipe.setblocking(False)
        os.set_blocking(self._stderr, False)

    def send(self, message: Message) -> None:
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
            self._backlogged.ring()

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
        if self.ending is None:
            self.ending, self.why = ending, why
            if ending != "crash":
                self._child.kill()
            self._ended.ring()

    async def serve(self) -> None:
        """Carry frames until the process is lost, and wait for it to be gone."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._loop.pump, self._pipe, self._read)
            tasks.start_soon(self._write_backlog)
            tasks.start_soon(self._drain_stderr)
            while self.ending is None:
                await self._ended.wait()
            tasks.cancel_scope.cancel()
        deadline = anyio.current_time() + _EXIT_GRACE_SECONDS
        while (code := self._child.poll()) is None:
            if anyio.current_time() > deadline:
                self._child.kill()
            await anyio.sleep(0.001)
        self._read_stderr()
        if self.ending == "crash":
            self.why = f"the hooks worker {_describe_exit(code)}"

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
        try:
            data = os.read(self._stderr, _READ_BYTES)
        except BlockingIOError:
            return True
        self._stderr_tail = (self._stderr_tail + data)[-_STDERR_TAIL:]
        return bool(data)

    @property
    def stderr(self) -> str:
        return self._stderr_tail.decode(errors="replace").strip()

    @property
    def exit_code(self) -> int | None:
        return self._child.returncode

    def page(self) -> Page:
        return Page(*PAGE.unpack(os.pread(self._page, PAGE.size, 0).ljust(PAGE.size, b"\0")))

    def close(self) -> None:
        """Kill, reap and release the descriptors."""
        self.ending = self.ending or "crash"
        self._resources.close()


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by signal {-code}{f' ({signal.Signals(-code).name})' if -code in set(signal.Signals) else ''}"
