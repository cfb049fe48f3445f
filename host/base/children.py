"""Runs a child process so that neither it nor anything that it starts outlives the call, or the host."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import anyio

from hookfold.host.base.api_errors import ApiFailure
from hookfold.host.base.forks import kept_from_children
from hookfold.host.base.threads import in_thread

#: Leads the process group, and kills it when its stdin closes, as it does even if the host dies by SIGKILL.
_KEEPER = ("/bin/sh", "-c", "trap '' TERM INT HUP TTIN TTOU; read _; kill -KILL 0")
_CHUNK_BYTES = 1 << 16


class Ran(NamedTuple):
    """`exit_code` is minus the signal's number if one ended the child."""

    exit_code: int
    stdout: str
    stderr: str


@contextlib.contextmanager
def _in_own_group(argv: Sequence[str], cwd: Path, environment: Mapping[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    pipe, null, owner = subprocess.PIPE, subprocess.DEVNULL, os.getpid()
    with (
        subprocess.Popen(_KEEPER, stdin=pipe, stdout=null, stderr=null, env={}, cwd="/", process_group=0) as keeper,
        subprocess.Popen(
            argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, env=environment, process_group=keeper.pid
        ) as child,
    ):
        assert keeper.stdin
        try:
            with kept_from_children(keeper.stdin.fileno()):
                yield child
        finally:
            if os.getpid() == owner:
                os.killpg(keeper.pid, signal.SIGKILL)
                child.kill()  # it may have left the group


async def run_child(
    argv: Sequence[str], *, cwd: Path, environment: Mapping[str, str], stdin: bytes, timeout_ms: float, max_bytes: int
) -> Ran:
    """Ends when the child does, even if something that it started still holds its output open."""
    outputs = bytearray(), bytearray()
    with _in_own_group(argv, cwd, environment) as child:
        assert child.stdin and child.stdout and child.stderr
        pipes = child.stdout, child.stderr
        for pipe in (child.stdin, *pipes):
            os.set_blocking(pipe.fileno(), False)

        async def collect(pipe: IO[bytes], output: bytearray) -> None:
            while read_some(pipe, output) is not False and len(output) <= max_bytes:
                await anyio.wait_readable(pipe.fileno())
            if len(output) > max_bytes:
                tasks.cancel_scope.cancel()

        with anyio.move_on_after(timeout_ms / 1000) as deadline:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(feed, child.stdin, [memoryview(stdin)])
                for pipe, output in zip(pipes, outputs, strict=True):
                    tasks.start_soon(collect, pipe, output)
                await in_thread(child.wait)
                tasks.cancel_scope.cancel()
        for pipe, output in zip(pipes, outputs, strict=True):
            while len(output) <= max_bytes and read_some(pipe, output):
                pass
        if max(map(len, outputs)) > max_bytes:
            raise ApiFailure(f"its output is over {max_bytes:,} bytes, a quarter of the limit value_mb; it was killed")
        if deadline.cancelled_caught and child.returncode is None:
            raise TimeoutError(f"it did not end within {timeout_ms:g}ms, and was killed")
    return Ran(child.returncode, *(output.decode(errors="replace") for output in outputs))


def read_some(pipe: IO[bytes], output: bytearray) -> bool | None:
    """False at the end, and None if there is nothing yet."""
    if (data := pipe.read(_CHUNK_BYTES)) is None:
        return None
    output += data
    return bool(data)


async def feed(pipe: IO[bytes], unsent: list[memoryview]) -> None:
    """`unsent` holds one item, which shrinks, so that a cancelled call can be taken up again."""
    with kept_from_children(pipe.fileno()), contextlib.suppress(BrokenPipeError):  # a child need not read its input
        while rest := unsent[0]:
            await anyio.wait_writable(pipe.fileno())
            unsent[0] = rest[pipe.write(rest[:_CHUNK_BYTES]) or 0 :]
    pipe.close()
