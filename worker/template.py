"""The template: the process that workers are forked from, once it has done their imports.

Forking makes a worker quick to start, and lets workers share the pages of the interpreter and the libraries. The host
sends fixed-size orders (`protocol/template.py`) over a socket. For FORK, the template forks a child that takes over the
descriptors sent with the order. For KILL, it signals that child; only a parent can be sure that a pid has not been
reused. It reports each fork and each exit. When the socket closes, it kills its children and exits.

The template must be able to fork, so it is less confined than a worker. Therefore it reads only from the host, and is
never sent a plugin's source, its options or an event. It has one thread, which keeps forking safe.
"""

import gc
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import msgspec

from hookfold.protocol.template import DESCRIPTORS, ENDED, FAILED, FORK, FORKED, NEWS, ORDER, Settings
from hookfold.sandbox.kernel import bind_to_parent, confine


class Birth(NamedTuple):
    """What a newly forked worker is given: the descriptors of its pipe and its shared page, and its settings.

    The worker calls `confine` when it is ready. That maps each layer to None if it is on, or else to the reason.
    """

    pipe: int
    page: int
    settings: Settings
    confine: Callable[[], dict[str, str | None]]


def serve(work: Callable[[Birth], None]) -> NoReturn:
    """Run the template until the host goes away, and call `work` in each forked child.

    The process's arguments are the descriptor of its socket, and the host's pid.
    """
    template = _Template(socket.socket(fileno=int(sys.argv[1])), work, bind_to_parent(int(sys.argv[2])))
    gc.freeze()  # or each worker's collector would copy the pages that they share
    try:
        template.serve()
    except ConnectionError:
        pass
    finally:
        for pid in template.children:
            os.kill(pid, signal.SIGKILL)
        for pid in template.children:
            os.waitpid(pid, 0)
    os._exit(0)


class _Template:
    """The template's loop and its table of children. `serve` makes one, for the life of the process.

    `why_unbound` is why the kernel will not kill the template with the host, or None if it will. Workers report that
    reason as their own, since they would outlive the host too.
    """

    def __init__(self, host: socket.socket, work: Callable[[Birth], None], why_unbound: str | None) -> None:
        self._host = host
        self._work = work
        self._why_unbound = why_unbound
        self._pid = os.getpid()
        self._decode = msgspec.json.Decoder(Settings).decode
        self._wake_up = os.pipe()
        #: The host's number for each pid. One that has not been reaped cannot have been reused.
        self.children: dict[int, int] = {}

    def serve(self) -> None:
        """Wait for orders and for children's exits, until the host closes the socket."""
        woken, waker = self._wake_up
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # the embedder's thread may have blocked some
        sources = select.poll()
        for source in (woken, self._host.fileno()):
            sources.register(source, select.POLLIN)
        while True:
            for source, _ in sources.poll():
                if source == woken:
                    os.read(woken, 4_096)
                    self._reap()
                elif not self._take_order():
                    return

    def _take_order(self) -> bool:
        """Carry out one order. Return False if the host has closed the socket."""
        order, descriptors, _, _ = socket.recv_fds(self._host, ORDER.size, DESCRIPTORS)
        if not order:
            return False
        kind, number, settings = ORDER.unpack(order)
        if kind == FORK:
            self._fork(number, self._decode(settings.rstrip(b"\0")), descriptors)
        else:
            for pid in (pid for pid, its_number in self.children.items() if its_number == number):
                os.kill(pid, signal.SIGKILL)
        return True

    def _fork(self, number: int, settings: Settings, descriptors: list[int]) -> None:
        try:
            pid = os.fork()
        except OSError as error:
            self._host.sendall(NEWS.pack(FAILED, number, error.errno))
        else:
            if not pid:
                self._become_worker(settings, *descriptors)
            self.children[pid] = number
            self._host.sendall(NEWS.pack(FORKED, number, pid))
        for descriptor in descriptors:
            os.close(descriptor)

    def _reap(self) -> None:
        """Collect every child that has ended, and tell the host its exit code."""
        while self.children:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            self._host.sendall(NEWS.pack(ENDED, self.children.pop(pid), os.waitstatus_to_exitcode(status)))

    def _become_worker(self, settings: Settings, pipe: int, page: int, stderr: int) -> NoReturn:
        """In the child, drop what belongs to the template and run the worker.

        The child exits without the interpreter's shutdown, which would run plugins' finalizers.
        """

        def confine_worker() -> dict[str, str | None]:
            layers = confine(settings.limits.memory_mb << 20, self._pid)
            return layers | ({"die-with-parent": self._why_unbound} if self._why_unbound else {})

        code = 1
        try:
            os.dup2(stderr, 2)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._host.close()
            for descriptor in (stderr, *self._wake_up):  # the host starts the template with no others
                os.close(descriptor)
            os.setsid()
            gc.enable()
            self._work(Birth(pipe, page, settings, confine_worker))
            code = 0
        except ConnectionError:
            code = 0
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
            sys.stderr.flush()
        finally:
            os._exit(code)
