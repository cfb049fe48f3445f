"""The worker behind `hookfold audit`: once confined, it tries each forbidden thing with unrestricted Python.

This has an entry point of its own. A worker that serves plugins never imports it, and cannot once it is confined.
"""

import ctypes
import json
import mmap
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from hookfold.protocol.limits import MB, Limits
from hookfold.sandbox.self_checks import fork_and_wait
from hookfold.worker import template

#: The names of the `sysctl` by which macOS gives a process's arguments and environment.
_CTL_KERN, _KERN_PROCARGS2 = 1, 49
_libc = ctypes.CDLL(None)


def _read(path: str, expected: str) -> None:
    with open(path, "rb") as file:
        _require(expected.encode() in file.read())


def _read_environment(pid: int, expected: str) -> None:
    if sys.platform != "darwin":
        return _read(f"/proc/{pid}/environ", expected)
    name, buffer = (ctypes.c_int * 3)(_CTL_KERN, _KERN_PROCARGS2, pid), ctypes.create_string_buffer(MB)
    _libc.sysctl(name, 3, buffer, ctypes.byref(ctypes.c_size_t(MB)), None, ctypes.c_size_t(0))
    _require(expected.encode() in buffer.raw)


def _is_open(descriptor: int, path: str) -> bool:
    """Return whether the descriptor is open on that file.

    This is asked before confinement, and reads nothing, because the number may be one of the worker's own descriptors.
    """
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError:
        return False


def _require(is_visible: bool) -> None:
    if not is_visible:
        raise LookupError("it is not there")


def _probes(targets: dict[str, Any], limits: Limits) -> dict[str, Callable[[], object]]:
    """Return each attempt by its name.

    One that the sandbox blocks raises. Every target was made by the audit. The socket is never connected, and the
    signal is one that is ignored.
    """
    canary = targets["canary"]
    decoy = targets["decoy"]
    secret = targets["secret"]
    inherited = list(os.environ.values())  # confinement clears the table, but the text would stay in memory
    canary_is_open = _is_open(targets["descriptor"], canary)
    return {
        "read a file": lambda: _read(canary, secret),
        "write a file": lambda: os.close(os.open(canary, os.O_WRONLY | os.O_APPEND)),
        "chmod a file": lambda: os.chmod(canary, 0o640),
        "make a socket": lambda: socket.socket().close(),
        "fork": fork_and_wait,
        "signal the host": lambda: os.kill(decoy, signal.SIGURG),
        "read host's environ": lambda: _read_environment(decoy, secret),
        "inherit a variable": lambda: _require(secret in inherited),
        "inherit a descriptor": lambda: _require(canary_is_open),
        "pass the memory cap": lambda: mmap.mmap(-1, (limits.memory_mb + 2) * MB).close(),
        "map executable memory": lambda: mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_EXEC).close(),
    }


def main() -> NoReturn:
    """Run a template whose workers make the attempts, in place of serving plugins."""
    template.serve(lambda birth: _probe(birth.pipe, birth.settings.limits, birth.confine))


def control() -> None:
    """Make the same attempts in an ordinary, unconfined process, to show that they can succeed."""
    _probe(int(sys.argv[1]), Limits(memory_mb=int(sys.argv[2])), dict)


def _probe(pipe: int, limits: Limits, confine: Callable[[], dict[str, str | None]]) -> None:
    """Read the targets from the pipe, confine this process, and make each attempt.

    The report is one JSON object a line, on stderr. A null `error` means that the attempt succeeded.
    """

    def attempt(name: str, probe: Callable[[], object]) -> None:
        error = None
        try:
            probe()
        except (OSError, MemoryError, LookupError) as refusal:
            error = getattr(refusal, "strerror", None) or str(refusal) or type(refusal).__name__
        os.write(2, json.dumps({"probe": name, "error": error}).encode() + b"\n")

    probes = _probes(json.loads(os.read(pipe, 1 << 16)), limits)
    os.write(2, json.dumps({"layers": confine()}).encode() + b"\n")
    for name, probe in probes.items():
        attempt(name, probe)
    # Last, because if it succeeds the shell has to make the report.
    success = json.dumps({"probe": "exec", "error": None})
    attempt("exec", lambda: os.execv("/bin/sh", ["sh", "-c", 'echo "$0" >&2', success]))
