"""Runs a child process, for `api.process.run` and for command hooks, so that the host can always end it.

The child leads a session of its own. So it has no terminal to read from, and one signal to its process group reaches
all that it has started. Beside it runs a keeper: a shell that waits on a pipe from the host, and kills that group when
the pipe closes. The kernel closes it even if the host dies by SIGKILL.

A run is over when the child exits, even if something that it started still holds its output open.
"""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import anyio

from hookfold.host.base.forks import kept_from_children
from hookfold.host.base.threads import in_thread

#: Reads the child's pid, waits for its stdin to close, and then kills the child's group.
_KEEPER = ("/bin/sh", "-c", "trap '' TERM INT HUP TTIN TTOU; read pid || exit; read _; kill -KILL -$pid")
#: Reads what a background job still writes. The job would die of SIGPIPE if nothing did.
_SINK = ("/bin/sh", "-c", "exec 3<&0; cat <&3 &")
#: How long to wait for a copier such as `tee`, which passes the output on after the child has exited.
_GRACE_SECONDS = 0.75
_CHUNK_BYTES = 1 << 16


class Ran(NamedTuple):
    """How a child ended. If a signal ended it, `exit_code` is minus the signal's number."""

    exit_code: int
    stdout: str
    stderr: str


class TooMuchOutput(Exception):
    """The child wrote more than `max_bytes` to its stdout or to its stderr."""


class _OutputPipe:
    """One of the child's two output pipes, with all that has been read from it."""

    def __init__(self, pipe: IO[bytes], max_bytes: int) -> None:
        os.set_blocking(pipe.fileno(), False)
        self.pipe = pipe
        self.data = bytearray()
        self.ended = anyio.Event()
        self._max_bytes = max_bytes

    @property
    def is_too_long(self) -> bool:
        return len(self.data) > self._max_bytes

    def read_chunk(self) -> bool:
        """Read once, without waiting. Return whether that gave any bytes."""
        chunk: bytes | None = self.pipe.read(_CHUNK_BYTES)
        if chunk == b"":
            self.ended.set()
        self.data += chunk or b""
        return bool(chunk)

    def drain(self) -> None:
        """Read what the pipe already holds, up to the limit."""
        while not self.is_too_long and self.read_chunk():
            pass


class ChildProcess:
    """A running child process, with its keeper and its pipes.

    Making one starts the process. Whoever made it awaits `finish`, and must call `close` however that ends. Closing
    kills the child's whole group, with one exception: if `leaves_jobs_running` is set and the child finished by itself,
    its background jobs go on.
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        cwd: Path | str,
        environment: Mapping[str, str],
        stdin: bytes,
        max_bytes: int,
        leaves_jobs_running: bool = False,
    ) -> None:
        self._host_pid = os.getpid()
        self._leaves_jobs_running = leaves_jobs_running
        self._has_finished = False
        self._unsent = memoryview(stdin)
        pipe, null = subprocess.PIPE, subprocess.DEVNULL
        with contextlib.ExitStack() as exits:
            keeper = exits.enter_context(
                subprocess.Popen(_KEEPER, 0, stdin=pipe, stdout=null, stderr=null, env={}, cwd="/", process_group=0)
            )
            assert keeper.stdin
            exits.enter_context(kept_from_children(keeper.stdin.fileno()))
            process = exits.enter_context(
                subprocess.Popen(
                    argv, 0, stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, env=environment, start_new_session=True
                )
            )
            self._process = process
            exits.callback(self._end, keeper)
            keeper.stdin.write(b"%d\n" % process.pid)
            assert process.stdin and process.stdout and process.stderr
            os.set_blocking(process.stdin.fileno(), False)
            self._stdin = process.stdin
            self._stdout = _OutputPipe(process.stdout, max_bytes)
            self._stderr = _OutputPipe(process.stderr, max_bytes)
            self._exits = exits.pop_all()

    async def finish(self, timeout_ms: float, pause_if: Callable[[bytearray], bool] | None = None) -> Ran | None:
        """Feed the child and read its output until it exits. Raise TimeoutError or TooMuchOutput at a limit.

        `pause_if` is shown stdout as it grows, and may edit it. If it returns True, this returns None at once, and a
        later call goes on from there.
        """
        outputs = (self._stdout, self._stderr)
        is_paused = False

        async def collect(output: _OutputPipe) -> None:
            nonlocal is_paused
            while not output.ended.is_set():
                await anyio.wait_readable(output.pipe.fileno())
                output.read_chunk()
                if output is self._stdout and pause_if is not None and pause_if(output.data):
                    is_paused = True
                if is_paused or output.is_too_long:
                    tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            if not self._stdin.closed:
                tasks.start_soon(self._feed)
            for output in outputs:
                tasks.start_soon(collect, output)
            await self._wait(timeout_ms)
            tasks.cancel_scope.cancel()
        if is_paused:
            return None
        for output in outputs:
            output.drain()
            if output.is_too_long:
                raise TooMuchOutput
        if self._process.returncode is None:
            raise TimeoutError(f"it did not end within {timeout_ms:g}ms, and was killed")
        self._has_finished = True
        return Ran(self._process.returncode, *(output.data.decode(errors="replace") for output in outputs))

    def close(self) -> None:
        self._exits.close()

    async def _feed(self) -> None:
        # A child need not read its input, so a broken pipe is no error.
        with kept_from_children(self._stdin.fileno()), contextlib.suppress(BrokenPipeError):
            while self._unsent:
                await anyio.wait_writable(self._stdin.fileno())
                written = self._stdin.write(self._unsent[:_CHUNK_BYTES]) or 0
                self._unsent = self._unsent[written:]
        self._stdin.close()

    async def _wait(self, timeout_ms: float) -> None:
        """Wait for the child to exit, and then briefly for any job that may still be passing on its answer."""
        with anyio.move_on_after(timeout_ms / 1000):
            await in_thread(self._process.wait)
        if self._process.returncode is None or not self._leaves_jobs_running:
            return
        with anyio.move_on_after(_GRACE_SECONDS):
            await self._stdout.ended.wait()
            if self._process.returncode:  # only a child that failed answers on stderr
                await self._stderr.ended.wait()

    def _end(self, keeper: subprocess.Popen[bytes]) -> None:
        """Kill what may not stay, and dismiss the keeper. A forked copy of the host does neither."""
        if os.getpid() != self._host_pid:
            return
        if self._has_finished and self._leaves_jobs_running:
            for output in (self._stdout, self._stderr):
                if not output.ended.is_set():
                    _hand_to_sink(output.pipe)
        else:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        keeper.kill()


def _hand_to_sink(pipe: IO[bytes]) -> None:
    null = subprocess.DEVNULL
    environment = {"PATH": os.defpath}
    with contextlib.suppress(OSError):
        os.set_blocking(pipe.fileno(), True)
        subprocess.run(_SINK, stdin=pipe, stdout=null, stderr=null, env=environment, cwd="/", start_new_session=True)
