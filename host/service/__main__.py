"""`python -m hookfold.host.service FOLDER DESCRIPTOR`, as client.py starts it."""

import gc
import os
import resource
import signal
import socket
import sys
from pathlib import Path

from hookfold.host.pool.launch import SERVICES_WORKER, HeadStart

#: Each project takes about 15, and macOS begins a process with 256. It allows no more than this.
_DESCRIPTORS = 10_240


def main(folder: str, descriptor: str) -> None:
    listener = socket.socket(fileno=int(descriptor))
    listener.set_inheritable(False)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # the CLI may have blocked some
    os.chdir("/")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _DESCRIPTORS:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(_DESCRIPTORS, hard) if hard >= 0 else _DESCRIPTORS, hard))
    head_start = HeadStart()
    head_start.begin(SERVICES_WORKER)  # The workers' template does its imports while this process does its own.
    gc.disable()
    import anyio

    from hookfold.host.service.service import Service

    gc.freeze()
    gc.enable()
    anyio.run(Service(Path(folder)).run, listener, head_start)


if __name__ == "__main__":
    main(*sys.argv[1:])
