"""The entry point of the template, and the first moments of each worker that is forked from it.

A confined worker can open no file, so the template imports everything beforehand. Each worker confines itself, and only
then sends `Hello`.
"""

import mmap
import os
import socket
import sys
import time
import warnings
from functools import partial
from typing import NoReturn

from hookfold.protocol.messages import PAGE, VERSION, Hello
from hookfold.protocol.template import MANUAL_TIME
from hookfold.sandbox.guards.attributes import Facade
from hookfold.sandbox.guards.facades import build_facades
from hookfold.sandbox.library.clocks import follow_clock
from hookfold.worker import template
from hookfold.worker.base.port import Port
from hookfold.worker.server import Server, warm_up


def main() -> NoReturn:
    """Prepare what all workers share, and then fork them at the host's orders. `host/pool/launch.py` runs this."""
    sys.unraisablehook = lambda unraisable: None
    warnings.simplefilter("ignore")
    # A confined worker cannot read a zone's file. The C library keeps the one that is read here, but only for as long
    # as TZ is set and stays the same.
    os.environ.setdefault("TZ", ":/etc/localtime")
    time.tzset()
    warm_up()
    template.serve(partial(_work, build_facades()))


def _work(facades: dict[str, Facade], birth: template.Birth) -> None:
    """Run in a newly forked worker: confine it, greet the host, and serve until the pipe closes."""
    page = mmap.mmap(birth.page, PAGE.size + MANUAL_TIME.size)
    os.close(birth.page)
    pipe = socket.socket(fileno=birth.pipe)
    zone = os.environ["TZ"]  # confining clears the environment
    layers = birth.confine()
    os.environ["TZ"] = zone
    if birth.settings.has_manual_clock:
        follow_clock(facades, lambda: MANUAL_TIME.unpack_from(page, PAGE.size)[0])
    port = Port(pipe, page, birth.settings, facades)
    port.send(Hello(VERSION, layers))
    try:
        Server(port).serve()
    except MemoryError:
        port.meter.accounts.exit()  # with a code that tells the host of the shortage
