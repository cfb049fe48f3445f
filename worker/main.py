"""The worker's start: import everything, start trio, confine, and only then say hello."""

import gc
import mmap
import os
import socket
import sys
import traceback
import warnings
from collections.abc import Awaitable, Callable
from typing import NoReturn

import msgspec
import trio

from hookfold.protocol.limits import MB, TierLimits
from hookfold.protocol.messages import PAGE, VERSION, Hello
from hookfold.sandbox.facades import build_facades
from hookfold.sandbox.kernel import confine
from hookfold.worker.base.port import Port
from hookfold.worker.server import Server


def main() -> NoReturn:
    pipe_fd, page_fd, parent = map(int, sys.argv[1:4])
    limits = msgspec.json.decode(sys.argv[4], type=TierLimits)

    async def serve() -> None:
        page = mmap.mmap(page_fd, PAGE.size)
        os.close(page_fd)
        port = Port(socket.socket(fileno=pipe_fd), page, limits, build_facades())
        # A plugin's abandoned generator is closed where it is dropped, with its plugin stopped: not later by trio.
        sys.set_asyncgen_hooks(None, None)
        sys.unraisablehook = lambda unraisable: None
        warnings.simplefilter("ignore")
        gc.freeze()
        gc.enable()
        port.send(Hello(VERSION, confine(limits.memory_mb * MB, parent)))
        try:
            await Server(port).serve()
        except MemoryError:
            port.meter.accounts.exit()

    run_and_exit(serve)


def run_and_exit(serve: Callable[[], Awaitable[None]]) -> NoReturn:
    """Skips the interpreter's shutdown, which would run plugins' finalizers."""

    async def guarded() -> None:
        try:
            await serve()
        except ConnectionError:
            pass
        except BaseException:
            traceback.print_exc(limit=-3)
            sys.stderr.flush()
            os._exit(1)
        os._exit(0)

    trio.run(guarded)
    raise AssertionError("unreachable")
