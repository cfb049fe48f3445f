"""Tries the whole way from each connected CLI to the plugins.

First each CLI's settings are checked, the user's and the managed ones, and all CLIs at once since some must be asked.
Then a probe goes to the service by each way that was found. The service examines the project only for the first.
"""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from hookfold.host.agents.connection import Connection, SystemConnection, service_folder
from hookfold.host.agents.registry import AGENTS
from hookfold.host.agents.unheard import never_raised
from hookfold.host.base.errors import HookfoldError
from hookfold.host.base.values import Json
from hookfold.host.service import control
from hookfold.host.service.connecting import Target, note_system_connections

_OLDER_SERVICE = "the service of an earlier hookfold answered, since it still waits for a call; run this again later"
_FAILURES = (HookfoldError, OSError, subprocess.TimeoutExpired)


class Diagnosis(msgspec.Struct):
    """What `doctor` finds for one CLI. `hookfold doctor --json` prints these fields."""

    cli: str
    installed: bool = False
    #: The plugins that load in the folder that was tried.
    plugins: list[str] = []
    problems: list[str] = []
    #: For every plugin that is listed there: its `name`, `tier`, `mode` and `state`.
    states: list[dict[str, str]] = []
    warnings: list[str] = []
    #: Whose settings connect it: "user", "system" or both.
    scopes: list[str] = []
    #: The version of the CLI that is on the path.
    version: str | None = None


class Findings(msgspec.Struct):
    """All that `doctor` finds, for every CLI that hookfold knows."""

    diagnoses: list[Diagnosis]
    #: Those of the diagnoses' problems and warnings that are about the project, and so the same behind each CLI.
    about_project: set[str]


def examine(cwd: Path) -> Findings:
    """Check each CLI's settings, and then ask the service about `cwd` by the way that the CLI would."""
    note_system_connections()
    with ThreadPoolExecutor(len(AGENTS)) as threads:
        checked = list(threads.map(lambda cli: _check_settings(cli, cwd), AGENTS))
    reports: dict[int, Json] = {}
    for diagnosis, connections in checked:
        for connection in connections:
            _try_the_way(diagnosis, connection, cwd, reports)
        diagnosis.problems = list(dict.fromkeys(diagnosis.problems))
        diagnosis.warnings = list(dict.fromkeys(diagnosis.warnings))
    texts = {text for report in reports.values() for text in (*report["problems"], *report["warnings"])}
    return Findings([diagnosis for diagnosis, _ in checked], texts)


def _check_settings(cli: str, cwd: Path) -> tuple[Diagnosis, list[Connection]]:
    """Return what the CLI's settings show, and the connections in them that can be tried.

    Where the managed settings are sound, they hold whatever is wrong with the user's, which is then only a warning.
    """
    diagnosis = Diagnosis(cli)
    connections: list[Connection] = []
    targets = [Target(cli, is_system=True), Target(cli)] if AGENTS[cli].system else [Target(cli)]
    for target in targets:
        is_covered = diagnosis.installed and not diagnosis.problems
        connection = None
        try:
            connection = target.open()
            if not (connection.is_recorded or connection.is_present()):
                continue
            problems = connection.problems(cwd)
            if not is_covered:
                diagnosis.warnings += connection.warnings(cwd)
            if connection.is_outdated():
                diagnosis.warnings.append(f"an earlier hookfold connected it; to guard more, {connection.reinstall()}")
            connections.append(connection)
        except _FAILURES as error:
            if connection is not None and not connection.is_recorded:
                continue  # Settings that hookfold never touched are the CLI's own affair.
            problems = [f"{error}; mend it"]
        diagnosis.installed = True
        diagnosis.scopes.append("system" if target.is_system else "user")
        if is_covered:
            diagnosis.warnings += [f"only the system's connection holds, since {problem}" for problem in problems]
        else:
            diagnosis.problems += problems
    if connections:
        _check_version(diagnosis, connections[0])
    return diagnosis, connections


def _check_version(diagnosis: Diagnosis, connection: Connection) -> None:
    version = diagnosis.version = connection.version()
    if version and _numbers(version) > _numbers(connection.TRIED_VERSION):
        diagnosis.warnings.append(f"version {version} is newer than the one tried, {connection.TRIED_VERSION}")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version.partition("-")[0])]


def _try_the_way(diagnosis: Diagnosis, connection: Connection, cwd: Path, reports: dict[int, Json]) -> None:
    """Probe the service through one connection, and add its report to the diagnosis."""
    try:
        report = _probe(connection, cwd, reports)
    except (ValueError, *_FAILURES) as error:
        cause = "; ".join(filter(None, [str(error), control.last_log_line()]))
        options = "--system " if isinstance(connection, SystemConnection) else ""
        remedy = f"run `hookfold service stop` and `hookfold install {options}{diagnosis.cli}`"
        log = service_folder() / "log"
        diagnosis.problems.append(
            f"the service cannot be reached, so calls are refused ({cause}); {remedy}, and see {log}"
        )
        return
    diagnosis.plugins = report["plugins"]
    diagnosis.states = report["states"]
    diagnosis.problems += report["problems"]
    diagnosis.warnings += report["warnings"]
    for owner, patterns in report["hooks"].items():
        if unheard := never_raised(diagnosis.cli, patterns):
            diagnosis.warnings.append(f"{owner} hooks {', '.join(unheard)}, which {connection.title} never raises")


def _probe(connection: Connection, cwd: Path, reports: dict[int, Json]) -> Json:
    """Return the service's `ProbeReport` on a folder. If the client prints a refusal instead, raise its cause.

    `reports` has those that were given already, by the service's process id. Such a service only says who it is.
    """
    message = {"hookfold_probe": True, "cwd": str(cwd), "examined": list(reports)}
    reply: Json = json.loads(connection.probe(json.dumps(message).encode()))
    if "reason" in reply:
        raise OSError(reply["reason"].partition("refused: ")[2].rpartition(". Run")[0])
    if "plugins" not in reply:
        raise OSError("the hook's reply is not the service's")
    older: Json = {"states": [], "warnings": [_OLDER_SERVICE], "hooks": {}}
    return reports.setdefault(reply.get("pid", 0), older | reply)
