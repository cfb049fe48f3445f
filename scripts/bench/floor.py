"""The bare pipe: four crossings of a pipe and a fold of hooks, with no event loop, sandbox, check or census."""

import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

EVENT = {"tool": "Bash", "command": "ls -la " + "x" * 170}
CALLS, WARM_UP = 1200, 300
Next = Callable[[Any], Awaitable[Any]]


def send(pipe: socket.socket, message: object) -> None:
    body = msgspec.msgpack.encode(message)
    pipe.send(len(body).to_bytes(4) + body)


def receive(pipe: socket.socket) -> Any:
    """One small frame is in flight at a time, so one read is one frame."""
    return (frame := pipe.recv(1 << 16)) and msgspec.msgpack.decode(frame[4:])


async def work(pipe: socket.socket, hooks: int) -> None:
    async def hook(api: None, e: Any, next: Next) -> Any:
        return await next(e)

    async def fold(depth: int, e: Any, trace: list[tuple[int, int]]) -> Any:
        if not depth:
            send(pipe, e)
            return receive(pipe)
        began = time.perf_counter_ns()
        result = await hook(None, e, lambda e: fold(depth - 1, e, trace))
        trace.append((depth, time.perf_counter_ns() - began))
        return result

    while e := receive(pipe):
        trace: list[tuple[int, int]] = []
        send(pipe, [await fold(hooks, e, trace), trace])


def limit_us(hooks: int) -> float:
    ours, theirs = socket.socketpair()
    times = []
    with subprocess.Popen([sys.executable, "-P", __file__, str(hooks)], stdin=theirs.fileno()), ours:
        theirs.close()
        for _ in range(WARM_UP + CALLS):
            began = time.perf_counter()
            for message in (EVENT, {"result": "ok"}):
                send(ours, message)
                receive(ours)
            times.append((time.perf_counter() - began) * 1e6)
    return statistics.median(times[WARM_UP:])


if __name__ == "__main__":
    for _ in work(socket.socket(fileno=0), int(sys.argv[1])).__await__():  # it never yields
        pass
