"""Spares each test's host the imports of its template, which take more CPU than most tests do.

A host still gets a new template and new workers, which run the real code under the real confinement. Only the
template's parent differs: it is forked from `parent.py`, and not started as a new interpreter. A test of how processes
start and end is marked `real_launch`, and gets none of this. Nor does a host in another process, or one whose template
would have another command line or environment.
"""

import os
import select
import signal
import socket
import subprocess
import threading
from pathlib import Path

from hookfold.host.base.startup import python_environment, zone_environment
from hookfold.host.pool.launch import WORKER, command, spawn


def _environment():
    return python_environment() | zone_environment()


class Preloader:
    """The handle on `parent.py`'s process. Each pytest process has one, for its whole session."""

    def __init__(self):
        self._environment = _environment()
        self._lock = threading.Lock()
        self._orders, theirs = socket.socketpair()
        with theirs:
            argv = command(WORKER, theirs.fileno(), os.getpid())
            at = argv.index("-c")
            argv[at : at + 2] = [str(Path(__file__).with_name("parent.py"))]
            self._process = spawn(argv, theirs.fileno())

    def spawn(self, argv, descriptor):
        """Stand in for `launch.spawn`."""
        if argv != command(WORKER, descriptor, os.getpid()) or _environment() != self._environment:
            return spawn(argv, descriptor)
        reading, writing = os.pipe()
        try:
            return ForkedTemplate(self, self.order(0, descriptor, writing), os.fdopen(reading, "rb"))
        finally:
            os.close(writing)

    def order(self, pid, *descriptors):
        with self._lock:
            socket.send_fds(self._orders, [b"%d" % pid], descriptors)
            answer = self._orders.recv(16)
        assert answer, f"the preloading process has ended: {self._process.stderr.read().decode()}"
        return int(answer)

    def close(self):
        self._orders.close()
        self._process.communicate()


class ForkedTemplate:
    """As much of a `Popen` as the host uses. The pid cannot be reused until `wait` has had it reaped."""

    def __init__(self, preloader, pid, stderr):
        self._preloader = preloader
        self.pid = pid
        self.stderr = stderr
        self.returncode = None

    def kill(self):
        if self.returncode is None:
            os.kill(self.pid, signal.SIGKILL)

    def wait(self, timeout=None):
        if self.returncode is None:
            hang_up = select.poll()  # its stderr is closed when it ends
            hang_up.register(self.stderr, select.POLLHUP)
            if timeout is not None and not hang_up.poll(timeout * 1000):
                raise subprocess.TimeoutExpired("the template", timeout)
            self.returncode = self._preloader.order(self.pid)
        return self.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.stderr:
            self.wait()
