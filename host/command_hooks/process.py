"""A command hook's process. It leads its own session, and what it leaves running when it ends is left alone."""

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import IO

import anyio

from hookfold.host.base.children import Ran, feed, read_some
from hookfold.host.base.forks import kept_from_children
from hookfold.host.base.threads import in_thread
from hookfold.protocol.limits import MB

#: Is told the hook's pid, and kills its group if stdin closes, as it does even if the host dies by SIGKILL.
_KEEPER = ("/bin/sh", "-c", "trap '' TERM INT HUP TTIN TTOU; read pid || exit; read _; kill -KILL -$pid")
#: Reads what a background job still writes, which a closed pipe would kill it for.
_SINK = ("/bin/sh", "-c", "exec 3<&0; cat <&3 &")
#: For a copier such as `tee`, which passes the answer on after the hook has ended.
_GRACE_SECONDS = 0.75
MAX_OUTPUT_BYTES = 64 * MB
_GOES_ASYNC = re.compile(rb'\s*\{\s*("asyncTimeout"\s*:\s*\d+\s*,\s*)?"async"\s*:\s*true\s*(,[^{}\n]*)?\}')


class Flood(Exception):
    """There is too much output to read a decision from."""

    def __str__(self) -> str:
        return f"its output is over {MAX_OUTPUT_BYTES // MB} MB"


class HookProcess:
    """Must be closed."""

    def __init__(self, argv: Sequence[str], cwd: str, environment: Mapping[str, str], stdin: bytes) -> None:
        pipe, null = subprocess.PIPE, subprocess.DEVNULL
        self._owner, self._has_ended, self._is_detached = os.getpid(), False, False
        self._unsent = [memoryview(stdin)]
        with contextlib.ExitStack() as exits:
            keeper = exits.enter_context(
                subprocess.Popen(_KEEPER, 0, stdin=pipe, stdout=null, stderr=null, env={}, cwd="/", process_group=0)
            )
            assert keeper.stdin
            exits.enter_context(kept_from_children(keeper.stdin.fileno()))
            self._child = child = exits.enter_context(
                subprocess.Popen(
                    argv, 0, stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, env=environment, start_new_session=True
                )
            )
            assert child.stdin and child.stdout and child.stderr
            self._outputs = {child.stdout: bytearray(), child.stderr: bytearray()}
            self._open = set(self._outputs)
            exits.callback(self._end, keeper)
            keeper.stdin.write(b"%d\n" % child.pid)
            for end in (child.stdin, *self._outputs):
                os.set_blocking(end.fileno(), False)
            self.close = exits.pop_all().close

    def _end(self, keeper: subprocess.Popen[bytes]) -> None:
        if os.getpid() != self._owner:
            return
        if not self._has_ended:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)
        keeper.kill()
        null = subprocess.DEVNULL
        for pipe in self._open if self._has_ended else ():
            with contextlib.suppress(OSError):
                os.set_blocking(pipe.fileno(), True)
                env = {"PATH": os.defpath}
                subprocess.run(_SINK, stdin=pipe, stdout=null, stderr=null, env=env, cwd="/", start_new_session=True)

    async def finish(self, timeout_ms: float) -> Ran | None:
        """None if the hook says that it is not to be waited for; a second call then goes on from there."""
        child, was_detached = self._child, self._is_detached
        assert child.stdin and child.stdout and child.stderr
        stdout, stderr = self._outputs.values()
        closed = {pipe: anyio.Event() for pipe in self._open}

        async def collect(pipe: IO[bytes]) -> None:
            output = self._outputs[pipe]
            while read_some(pipe, output) is not False:
                if output is stdout and not self._is_detached and (said := _GOES_ASYNC.match(bytes(output[:200]))):
                    del output[: said.end()]
                    self._is_detached = True
                if len(output) > MAX_OUTPUT_BYTES or self._is_detached != was_detached:
                    tasks.cancel_scope.cancel()
                await anyio.wait_readable(pipe.fileno())
            self._open.discard(pipe)
            closed[pipe].set()

        async with anyio.create_task_group() as tasks:
            if not child.stdin.closed:
                tasks.start_soon(feed, child.stdin, self._unsent)
            for pipe in closed:
                tasks.start_soon(collect, pipe)
            with anyio.move_on_after(timeout_ms / 1000):
                await in_thread(child.wait)
            if child.returncode is not None:
                with anyio.move_on_after(_GRACE_SECONDS):
                    for pipe in closed.keys() & {child.stdout, *([child.stderr] if child.returncode else [])}:
                        await closed[pipe].wait()
            tasks.cancel_scope.cancel()
        if self._is_detached != was_detached:
            return None
        for pipe in [*self._open]:
            while len(self._outputs[pipe]) <= MAX_OUTPUT_BYTES and (more := read_some(pipe, self._outputs[pipe])):
                pass
            if len(self._outputs[pipe]) > MAX_OUTPUT_BYTES:
                raise Flood
            if more is False:
                self._open.discard(pipe)
        if child.returncode is None:
            raise TimeoutError(f"it did not end within {timeout_ms:g}ms, and was killed")
        self._has_ended = True
        return Ran(child.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace"))
