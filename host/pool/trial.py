"""Finds out whether workers can be confined on this machine, without opening a host."""

import functools
import json
import os
import subprocess

from hookfold.host.base.startup import python_environment
from hookfold.host.pool.launch import command
from hookfold.protocol import layers
from hookfold.protocol.limits import Limits

_SECONDS = 60


@functools.cache
def why_unconfined() -> str | None:
    """Return why only shipped plugins would load, or None if any may."""
    argv = command("hookfold.worker.trial", Limits().memory_mb, os.getpid())
    try:
        output = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, env=python_environment(), cwd="/", timeout=_SECONDS
        ).stdout
        return layers.why_unconfined(json.loads(output))
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return f"{layers.UNCONFINED}: a process that tried to confine itself did not report"
