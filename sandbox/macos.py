"""macOS's wall: a Seatbelt profile that denies everything. Descriptors that are open already go on working.

It has never been run on a Mac, and Apple does not document `sandbox_init`. So a child tries it first. The worker
applies it only if that child is stopped where it should be, can do all that a worker must, and lives. Any mistake here
then makes this layer missing, and harms nothing else.
"""

import ctypes
import mmap
import os
import resource
import select
import signal
import socket
import time
from typing import NoReturn

from hookfold.sandbox import self_checks

#: The second line names what `default` leaves open. A named profile would get a program built with a new SDK killed.
PROFILE = b"(version 1) (deny default) (deny process-info* nvram* iokit-get-properties file-map-executable)"
TRIAL_SECONDS = 5
_PASSED = b"passed"

library = ctypes.CDLL(None)


def seatbelt() -> None:
    """Apply the profile to this process, if a trial shows that it works. Raise OSError otherwise."""
    _try_in_a_child()
    _apply()


def _apply() -> None:
    """Apply the profile and check it. It lets sockets be made, so the process is then left no free descriptor."""
    parent, pid = os.getppid(), os.getpid()
    os.close(lowest_free := os.dup(0))
    error = ctypes.c_char_p()
    if library.sandbox_init(PROFILE, ctypes.c_uint64(0), ctypes.byref(error)) != 0:
        raise OSError(f"sandbox_init failed: {(error.value or b'').decode(errors='replace')}")
    if library.sandbox_check(pid, None, 0) != 1:
        raise OSError("it was applied, but sandbox_check says that the worker is not confined")
    self_checks.cannot_reach_out(parent)
    resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, lowest_free))


def _try_in_a_child() -> None:
    """Raise OSError unless a child that applies the profile reports that all is well."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            ours.sendall(b"?")
            if not (child := os.fork()):
                _be_the_trial(theirs)
        ours.settimeout(TRIAL_SECONDS)
        try:
            report = ours.recv(2_000)
        except OSError:
            report = b""
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    if report != _PASSED:
        raise OSError(report.decode(errors="replace") or "a process that applied it was killed, or stopped answering")


def _be_the_trial(pipe: socket.socket) -> NoReturn:
    try:
        try:
            _apply()
            _do_as_a_worker(pipe)
            report = _PASSED
        except Exception as error:
            report = str(error).encode(errors="replace")
        pipe.sendall(report)
    finally:
        os._exit(0)


def _do_as_a_worker(pipe: socket.socket) -> None:
    """Use each thing that a worker asks of the kernel. They are those that `linux.SYSCALLS` allows."""
    try:
        readable = select.poll()
        readable.register(pipe, select.POLLIN)
        readable.poll()
        pipe.recv_into(bytearray(1), 0, socket.MSG_DONTWAIT)
        mmap.mmap(-1, mmap.PAGESIZE).close()
        os.urandom(1)
        signal.signal(signal.SIGPROF, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_PROF, 1)
        time.thread_time()
        time.localtime()
    except OSError as error:
        raise OSError(f"it also stops what a worker needs: {error}") from None
