"""What the commands do to the service from outside: set its environment, ask for its status, and stop it."""

import contextlib
import json
import os
import time
from typing import Any

import msgspec
import psutil

from hookfold.host.agents.connection import service_folder, this_client
from hookfold.host.base.startup import python_environment
from hookfold.host.plugin_store.storage import write_record
from hookfold.host.service import client

_ENDING_SECONDS = 10


class _Environment(msgspec.Struct):
    environment: dict[str, str]
    #: Nothing reads this. It makes the file change, and so a running service make way, when another hookfold installs.
    installation: list[str]


def record_environment(*, unless_recorded: bool = False) -> None:
    """Save the environment in which the service starts, so that it is the same whichever CLI starts it.

    A running service makes way for a new one when the file changes, so it is written only if it differs.
    """
    file = service_folder() / "environment.json"
    record = _Environment(client.kept_environment() | python_environment(), this_client())
    with contextlib.suppress(OSError, msgspec.DecodeError):
        if (unless_recorded and file.exists()) or msgspec.json.decode(file.read_bytes(), type=_Environment) == record:
            return
    service_folder().mkdir(0o700, parents=True, exist_ok=True)
    write_record(file, record)


def status() -> dict[str, Any]:
    """Return what the service says of itself, or that it is not running. This does not start it."""
    try:
        facts: dict[str, Any] = json.loads(client.request(client.connect(str(service_folder())), "/status")[1])
    except (FileNotFoundError, ConnectionError):
        return {"running": False}
    return facts


def stop() -> bool:
    """End the service and its children, and return whether it was running.

    It is found by its command line, since a wedged one cannot be asked.
    """
    ours = ["-m", "hookfold.host.service", str(service_folder())]
    services = [
        process
        for process in psutil.process_iter(["cmdline", "uids"])
        if (process.info["cmdline"] or [])[2:5] == ours and process.info["uids"].real == os.getuid()
    ]
    for service in services:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [service, *service.children(recursive=True)]
            service.terminate()
            deadline = time.monotonic() + _ENDING_SECONDS
            while _is_running(service) and time.monotonic() < deadline:
                time.sleep(0.01)
            for process in filter(_is_running, family):
                process.kill()
    return bool(services)


def last_log_line() -> str:
    """Return the last line that the service wrote to stderr, which says why it crashed, if it did."""
    with contextlib.suppress(OSError):
        return (service_folder() / "log").read_bytes()[-2000:].decode(errors="replace").strip().rpartition("\n")[2]
    return ""


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
