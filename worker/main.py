"""A worker's start. The template imports everything; each worker confines itself, and only then says hello."""

import mmap
import os
import socket
import sys
import warnings
from functools import partial
from typing import NoReturn

from hookfold.protocol.messages import PAGE, VERSION, Hello
from hookfold.sandbox.facades import build_facades
from hookfold.sandbox.guards import Facade
from hookfold.worker import template
from hookfold.worker.base.port import Port
from hookfold.worker.server import Server, warm_up


def main() -> NoReturn:
    sys.unraisablehook = lambda unraisable: None
    warnings.simplefilter("ignore")
    warm_up()
    template.serve(partial(_work, build_facades()))


def _work(facades: dict[str, Facade], birth: template.Birth) -> None:
    page = mmap.mmap(birth.page, PAGE.size)
    os.close(birth.page)
    pipe = socket.socket(fileno=birth.pipe)
    layers = birth.confine()
    port = Port(pipe, page, birth.settings, facades)
    port.send(Hello(VERSION, layers))
    try:
        Server(port).serve()
    except MemoryError:
        port.meter.accounts.exit()
