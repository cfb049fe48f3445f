"""Starts the template. This imports little, so that the template can do its imports while the host does its own."""

import contextlib
import functools
import importlib.util
import os
import socket
import subprocess
import sys
from pathlib import Path

from hookfold.host.base.forks import kept_from_children
from hookfold.host.base.startup import python_environment, zone_environment

STDERR_TAIL = 2_000
WORKER = "hookfold.worker.main"
SERVICES_WORKER = "hookfold.worker.main_with_shell"
_BOOTSTRAP = "import gc, sys; gc.disable(); sys.path += sys.argv[3:]; from {0} import {1}; {1}()"
_WORKER_NEEDS = ("msgspec",)
_EXIT_SECONDS = 0.5


@functools.cache
def _import_paths() -> list[str]:
    """Return the folders of hookfold and its needs, since a worker has no PYTHONPATH and no user site folder."""
    specs = map(importlib.util.find_spec, _WORKER_NEEDS)
    folders = [Path(__file__).parents[3], *(Path(spec.origin).parents[1] for spec in specs if spec and spec.origin)]
    return list(dict.fromkeys(map(str, folders)))


def command(module: str, first: object, second: object, function: str = "main") -> list[str]:
    """Return the command line that calls a module's function in a fresh interpreter, with two arguments in `argv`."""
    code = _BOOTSTRAP.format(module, function)
    # `site` takes time, and is needed only where an editable install's import hook must find hookfold.
    flags = "-PsS" if Path(__file__).parents[2].name == "hookfold" else "-Ps"
    return [sys.executable, flags, "-X", "utf8", "-c", code, str(first), str(second), *_import_paths()]


def spawn(argv: list[str], descriptor: int) -> subprocess.Popen[bytes]:
    """Start a process that inherits one descriptor. It dies with the calling thread, so call it from a lasting one."""
    null = subprocess.DEVNULL
    return subprocess.Popen(
        argv,
        stdin=null,
        stdout=null,
        stderr=subprocess.PIPE,
        pass_fds=[descriptor],
        env=python_environment() | zone_environment(),
        cwd="/",
        start_new_session=True,
    )


class Launch:
    """A template's process and the host's end of its socket. Making one raises OSError if no process can be started."""

    def __init__(self, module: str) -> None:
        self._owner = os.getpid()
        with contextlib.ExitStack() as resources:
            self.socket, theirs = socket.socketpair()
            resources.enter_context(self.socket)
            resources.enter_context(kept_from_children(self.socket.fileno()))
            with theirs:
                self.process = spawn(command(module, theirs.fileno(), os.getpid()), theirs.fileno())
            self._resources = resources.pop_all()
        self.socket.setblocking(False)

    @property
    def is_ours(self) -> bool:
        """Whether this process started it, and is not a fork of the one that did."""
        return os.getpid() == self._owner

    def close(self) -> str:
        """End the template, and return what it wrote to stderr.

        When its socket closes it kills and reaps its workers, and exits. If it is slow to, it is killed.
        """
        self._resources.close()
        with self.process as process:
            assert process.stderr is not None
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_SECONDS)
            process.kill()
            os.set_blocking(process.stderr.fileno(), False)
            return (process.stderr.read() or b"")[-STDERR_TAIL:].decode(errors="replace").strip()


class HeadStart:
    """A template that is launched before anyone asks for one."""

    _launch: Launch | None = None

    def begin(self, module: str = WORKER) -> None:
        """Launch it. An error is ignored here, since a worker will meet the same one and report it."""
        with contextlib.suppress(OSError):
            self._launch = Launch(module)

    def take(self) -> Launch | None:
        launch = self._launch
        self._launch = None
        return launch

    def cancel(self) -> None:
        """End it, unless it has been taken."""
        if (launch := self.take()) is not None and launch.is_ours:
            launch.process.kill()
            launch.close()
