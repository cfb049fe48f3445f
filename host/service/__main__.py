"""`python -m hookfold.host.service FOLDER DESCRIPTOR`, as client.py starts it."""

import os
import socket
import sys
from pathlib import Path

import anyio

from hookfold.host.service.service import Service


def main(folder: str, descriptor: str) -> None:
    listener = socket.socket(fileno=int(descriptor))
    listener.set_inheritable(False)
    for inherited in map(int, os.listdir("/dev/fd")):  # a CLI may wait for whatever it left open in the hook
        if inherited > 2 and inherited != listener.fileno():
            os.closerange(inherited, inherited + 1)
    os.chdir("/")
    anyio.run(Service(Path(folder)).run, listener)


if __name__ == "__main__":
    main(*sys.argv[1:])
