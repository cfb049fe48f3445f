"""`python -m hookfold.host.service FOLDER DESCRIPTOR`, as client.py starts it."""

import os
import signal
import socket
import sys
from pathlib import Path

import anyio

from hookfold.host.service.service import Service


def main(folder: str, descriptor: str) -> None:
    listener = socket.socket(fileno=int(descriptor))
    listener.set_inheritable(False)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # the CLI may have blocked some
    os.chdir("/")
    anyio.run(Service(Path(folder)).run, listener)


if __name__ == "__main__":
    main(*sys.argv[1:])
