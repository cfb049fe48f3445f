"""Tries the sandbox's limits on this machine, beside a control that shows that each attempt can succeed."""

import contextlib
import errno
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import anyio

from hookfold.host.base.errors import LoadError
from hookfold.host.base.startup import python_environment
from hookfold.host.pool.launch import command
from hookfold.host.pool.spawner import Spawner
from hookfold.protocol.limits import TierLimits
from hookfold.protocol.template import Settings

_SECONDS = 60
#: Each probe, and the layers that stop it. `spawn` is the way in which the host starts a worker.
_LAYERS = {
    "read a file": ("seccomp", "landlock", "seatbelt"),
    "write a file": ("seccomp", "landlock", "seatbelt"),
    "chmod a file": ("seccomp", "seatbelt"),
    "make a socket": ("seccomp", "seatbelt"),
    "fork": ("seccomp", "seatbelt"),
    "exec": ("seccomp", "landlock", "seatbelt"),
    "signal the host": ("seccomp", "seatbelt"),
    "read host's environ": ("seccomp", "landlock", "seatbelt"),
    "inherit a variable": ("spawn",),
    "inherit a descriptor": ("spawn",),
    "pass the memory cap": ("memory",),
    "map executable memory": ("seccomp",),
}


class LimitFinding(NamedTuple):
    """What came of one probe. It is `untested` if the control failed too, since the refusal then shows nothing."""

    limit: str
    value: str
    layers: list[str]
    confined: str
    control: str
    verdict: Literal["holds", "fails", "untested"]


class Audit(NamedTuple):
    """What came of all the probes."""

    #: For each layer of the sandbox, why it is missing, or None if it is on.
    layers: dict[str, str | None]
    findings: list[LimitFinding]


def try_limits(limits: TierLimits) -> Audit:
    """Run every probe in a confined worker, and again in a process that is not confined.

    A decoy process stands for the host, so that nothing is touched that the audit did not make.
    """
    secret = os.urandom(8).hex()
    environment = {"HOOKFOLD_AUDIT_CANARY": secret}
    decoy_argv = [sys.executable, "-PsS", "-c", "import sys; sys.stdin.read()"]
    with (
        tempfile.TemporaryDirectory(prefix="hookfold-audit-") as folder,
        subprocess.Popen(decoy_argv, stdin=subprocess.PIPE, env=environment | python_environment()) as decoy,
        (Path(folder) / "canary").open("w+") as canary,
    ):
        print(secret, end="", file=canary, flush=True)
        os.set_inheritable(canary.fileno(), True)
        targets = json.dumps(
            {"canary": canary.name, "decoy": decoy.pid, "secret": secret, "descriptor": canary.fileno()}
        )
        os.environ.update(environment)
        try:
            layers, confined = _results(anyio.run(_probe_a_worker, targets, limits))
            _, control = _results(_probe_a_control(targets, limits))
        finally:
            del os.environ["HOOKFOLD_AUDIT_CANARY"]
    findings = [
        LimitFinding(
            name,
            f"{limits.memory_mb} MB" if name == "pass the memory cap" else "never",
            _credited(stoppers, layers, confined[name]),
            confined[name] or "succeeded",
            control[name] or "succeeded",
            _verdict(confined[name], control[name]),
        )
        for name, stoppers in _LAYERS.items()
        if not (sys.platform == "darwin" and stoppers == ("seccomp",))  # Seatbelt does not claim to stop that.
    ]
    return Audit(layers, findings)


def _credited(stoppers: tuple[str, ...], layers: dict[str, str | None], error: str | None) -> list[str]:
    """Return the layers that stopped a probe. On macOS a worker has no free descriptor, and that may come first."""
    if error == os.strerror(errno.EMFILE):
        return ["rlimits"]
    return [layer for layer in stoppers if layer == "spawn" or layers.get(layer, "") is None]


def _verdict(confined_error: str | None, control_error: str | None) -> Literal["holds", "fails", "untested"]:
    if not confined_error:
        return "fails"
    return "untested" if control_error else "holds"


@contextlib.contextmanager
def _pipe_holding(targets: str) -> Iterator[int]:
    """Yield an inheritable descriptor from which the probes can read what to aim at."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(targets.encode())
        os.set_inheritable(theirs.fileno(), True)
        yield theirs.fileno()


async def _probe_a_worker(targets: str, limits: TierLimits) -> str:
    """Return the probes' output from a worker that is forked from a template, as those that serve plugins are."""
    report, their_stderr = socket.socketpair()  # a confined process cannot write to a file
    with report, their_stderr, _pipe_holding(targets) as pipe, open(os.devnull, "rb") as page:
        async with anyio.create_task_group() as tasks:
            spawner = Spawner("hookfold.worker.probes")
            spawner.own(tasks.start_soon)
            child = await spawner.fork(Settings(limits), (pipe, page.fileno(), their_stderr.fileno()), _SECONDS * 1000)
            await child.wait_for(child.ended)
            tasks.cancel_scope.cancel()
        spawner.close()
        their_stderr.close()
        with report.makefile(errors="replace") as output:
            return output.read() + " ".join(filter(None, (child.template_failure, child.stderr)))


def _probe_a_control(targets: str, limits: TierLimits) -> str:
    """Return the probes' output from an ordinary process."""
    with _pipe_holding(targets) as pipe:
        argv = command("hookfold.worker.probes", pipe, limits.memory_mb, "control")
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        try:
            done = subprocess.run(
                argv, stderr=subprocess.PIPE, close_fds=False, env=environment | python_environment(), timeout=_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise LoadError(f"the probes did not end within {_SECONDS} s") from None
    return done.stderr.decode(errors="replace")


def _results(output: str) -> tuple[dict[str, str | None], dict[str, str | None]]:
    """Return the layers and each probe's error from the output. Raises LoadError unless every probe has run."""
    rows: list[dict[str, Any]] = [json.loads(line) for line in output.splitlines() if line.startswith('{"')]
    results = {row["probe"]: row["error"] for row in rows[1:]}
    if results.keys() != _LAYERS.keys():
        raise LoadError(f"the probes did not all run: {output[-500:]}")
    return rows[0]["layers"], results
