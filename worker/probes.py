"""For `hookfold audit`: a worker that, once confined, tries each forbidden thing with unrestricted Python.

This has an entry point of its own. A worker that serves plugins never imports it, and cannot once it is confined.
"""

import json
import mmap
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import msgspec

from hookfold.protocol.limits import MB, Limits
from hookfold.sandbox.kernel import confine
from hookfold.worker.main import run_and_exit


def _fork() -> None:
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)


def _read(path: str, expected: str) -> None:
    with open(path, "rb") as file:
        _require(expected.encode() in file.read())


def _require(is_visible: bool) -> None:
    if not is_visible:
        raise LookupError("it is not there")


def _probes(targets: dict[str, Any], limits: Limits) -> dict[str, Callable[[], object]]:
    """Every target was made by the audit. The socket is never connected, and the signal is one that is ignored."""
    canary, decoy, secret = targets["canary"], targets["decoy"], targets["secret"]
    inherited = list(os.environ.values())  # confinement clears the table, but the text would stay in memory
    return {
        "read a file": lambda: _read(canary, secret),
        "write a file": lambda: os.close(os.open(canary, os.O_WRONLY | os.O_APPEND)),
        "chmod a file": lambda: os.chmod(canary, 0o640),
        "make a socket": lambda: socket.socket().close(),
        "fork": _fork,
        "signal the host": lambda: os.kill(decoy, signal.SIGURG),
        "read host's environ": lambda: _read(f"/proc/{decoy}/environ", secret),
        "inherit a variable": lambda: _require(secret in inherited),
        "inherit a descriptor": lambda: _require(os.read(targets["descriptor"], 100) == secret.encode()),
        "pass the memory cap": lambda: mmap.mmap(-1, (limits.memory_mb + 1) * MB).close(),
        "map executable memory": lambda: mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_EXEC).close(),
    }


def main() -> NoReturn:
    """Reports one JSON object a line, on stderr. An `error` of null means that the attempt succeeded."""
    mode, targets, parent = sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3])
    limits = msgspec.json.decode(sys.argv[4], type=Limits)

    def attempt(name: str, probe: Callable[[], object]) -> None:
        error = None
        try:
            probe()
        except (OSError, MemoryError, LookupError) as refusal:
            error = getattr(refusal, "strerror", None) or str(refusal) or type(refusal).__name__
        os.write(2, json.dumps({"probe": name, "error": error}).encode() + b"\n")

    async def serve() -> None:
        probes = _probes(targets, limits)
        layers = confine(limits.memory_mb * MB, parent) if mode == "confined" else {}
        os.write(2, json.dumps({"layers": layers}).encode() + b"\n")
        for name, probe in probes.items():
            attempt(name, probe)
        # Last, because if it succeeds the shell has to make the report.
        success = json.dumps({"probe": "exec", "error": None})
        attempt("exec", lambda: os.execv("/bin/sh", ["sh", "-c", 'echo "$0" >&2', success]))

    run_and_exit(serve)
