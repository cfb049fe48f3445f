"""Tries the whole way from each connected CLI to the plugins."""

import json
import subprocess
from pathlib import Path

import msgspec

from hookfold.host.agents.connection import Connection, service_folder
from hookfold.host.agents.registry import AGENTS
from hookfold.host.base.errors import HookfoldError
from hookfold.host.base.values import Json
from hookfold.host.service import control

_OLDER_SERVICE = "the service of an earlier hookfold answered, since it still waits for a call; run this again later"


class Diagnosis(msgspec.Struct):
    """What `doctor` finds for one CLI. `hookfold doctor --json` prints these fields."""

    cli: str
    installed: bool = True
    #: The plugins that load in the folder that was tried.
    plugins: list[str] = []
    problems: list[str] = []
    #: For every plugin that is listed there: its `name`, `tier`, `mode` and `state`.
    states: list[dict[str, str]] = []
    warnings: list[str] = []


def examine(cli: str, cwd: Path) -> Diagnosis:
    """Check a CLI's settings, and then ask the service about `cwd` by the way that the CLI would."""
    diagnosis = Diagnosis(cli)
    connection = None
    try:
        connection = AGENTS[cli].connection()
        if not (connection.is_recorded or connection.is_present()):
            return Diagnosis(cli, installed=False)
        diagnosis.problems += connection.problems(cwd)
        diagnosis.warnings += connection.warnings(cwd)
    except (HookfoldError, OSError, subprocess.TimeoutExpired) as error:
        is_installed = connection is None or connection.is_recorded
        return Diagnosis(cli, is_installed, problems=[f"{error}; mend it"] if is_installed else [])
    try:
        reply = _probe(connection, cwd)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        cause = "; ".join(filter(None, [str(error), control.last_log_line()]))
        remedy = f"run `hookfold service stop` and `hookfold install {cli}`, and see {service_folder() / 'log'}"
        diagnosis.problems.append(f"the service cannot be reached, so calls are refused ({cause}); {remedy}")
        return diagnosis
    diagnosis.plugins = reply["plugins"]
    diagnosis.problems += reply["problems"]
    diagnosis.states = reply.get("states", [])
    diagnosis.warnings += reply.get("warnings", [_OLDER_SERVICE])
    return diagnosis


def _probe(connection: Connection, cwd: Path) -> Json:
    """Return the service's `ProbeReport` on a folder. If the client prints a refusal instead, raise its cause."""
    reply: Json = json.loads(connection.probe(json.dumps({"hookfold_probe": True, "cwd": str(cwd)}).encode()))
    if "reason" in reply:
        raise OSError(reply["reason"].partition("refused: ")[2].rpartition(". Run")[0])
    return reply
