"""Tries the sandbox's limits on this machine, beside a control that shows that each attempt can succeed."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hookfold.host.base.errors import LoadError
from hookfold.host.base.startup import python_environment
from hookfold.host.pool.process import command, spawn
from hookfold.protocol.limits import Limits

_SECONDS = 60
#: Each probe, and the layers that stop it. `spawn` is the way in which the host starts a worker.
_LAYERS = {
    "read a file": ("seccomp", "landlock"),
    "write a file": ("seccomp", "landlock"),
    "chmod a file": ("seccomp",),
    "make a socket": ("seccomp",),
    "fork": ("seccomp",),
    "exec": ("seccomp", "landlock"),
    "signal the host": ("seccomp",),
    "read host's environ": ("seccomp", "landlock"),
    "inherit a variable": ("spawn",),
    "inherit a descriptor": ("spawn",),
    "pass the memory cap": ("memory",),
    "map executable memory": ("seccomp",),
}


class Finding(NamedTuple):
    """`untested`: the control failed too, so the refusal shows nothing."""

    limit: str
    value: str
    layers: list[str]
    confined: str
    control: str
    verdict: Literal["holds", "fails", "untested"]


class Audit(NamedTuple):
    layers: dict[str, str | None]
    findings: list[Finding]


def try_limits(limits: Limits) -> Audit:
    """A decoy process stands for the host, so that nothing is touched that the audit did not make."""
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
            canary.seek(0)
            layers, confined = _results(spawn(command("hookfold.worker.probes", "confined", targets, limits), ()))
            os.lseek(canary.fileno(), 0, os.SEEK_SET)
            argv = command("hookfold.worker.probes", "control", targets, limits)
            _, control = _results(subprocess.Popen(argv, stderr=subprocess.PIPE, close_fds=False))
        finally:
            del os.environ["HOOKFOLD_AUDIT_CANARY"]
    findings = [
        Finding(
            name,
            f"{limits.memory_mb} MB" if name == "pass the memory cap" else "never",
            [layer for layer in stoppers if layer == "spawn" or layers.get(layer, "") is None],
            confined[name] or "succeeded",
            control[name] or "succeeded",
            "fails" if not confined[name] else "untested" if control[name] else "holds",
        )
        for name, stoppers in _LAYERS.items()
    ]
    return Audit(layers, findings)


def _results(child: subprocess.Popen[bytes]) -> tuple[dict[str, str | None], dict[str, str | None]]:
    with child:
        try:
            output = child.communicate(timeout=_SECONDS)[1].decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise LoadError(f"the probes did not end within {_SECONDS} s") from None
        finally:
            child.kill()
    rows: list[dict[str, Any]] = [json.loads(line) for line in output.splitlines() if line.startswith('{"')]
    results = {row["probe"]: row["error"] for row in rows[1:]}
    if results.keys() != _LAYERS.keys():
        raise LoadError(f"the probes did not all run: {output[-500:]}")
    return rows[0]["layers"], results
