"""What the service tells `doctor` about one project."""

import os

import msgspec

from hookfold.host.plugins.plugin import PluginInfo
from hookfold.host.runtime.host import internals_of
from hookfold.host.service.projects import Project
from hookfold.host.simulation.rehearsal_host import open_rehearsal_host
from hookfold.host.simulation.traffic import Place, RecordedEvent, Verdict

_SESSION = "hookfold-doctor"
_HARMLESS = {
    "session.start": {},
    "prompt.submit": {"text": "hello"},
    "tool.call": {"tool": "Bash", "tool_use_id": _SESSION, "command": "ls"},
}


class PluginRow(msgspec.Struct):
    """One line of `doctor`'s table of plugins."""

    name: str
    tier: str
    mode: str
    state: str


class ProbeReport(msgspec.Struct):
    """The reply to `doctor`. `plugins` names those that have loaded, and `states` has every one that is listed."""

    plugins: list[str] = []
    states: list[PluginRow] = []
    problems: list[str] = []
    warnings: list[str] = []
    #: The patterns that are hooked, by the words for whose hooks they are. The shipped plugins are left out.
    hooks: dict[str, list[str]] = {}
    pid: int = msgspec.field(default_factory=os.getpid)


async def probe(project: Project) -> ProbeReport:
    """Report on a project's host. If it has guards and all looks well, try them on harmless events too."""
    standing, infos = project.standing, project.host.plugins
    problems, warnings = internals_of(project.host).further_findings()
    report = ProbeReport(
        plugins=[plugin.name for plugin in infos if plugin.state == "loaded"],
        states=[_row(plugin) for plugin in infos],
        problems=[*(f"calls are refused, since {why}" for why in standing.refusals), *standing.problems, *problems],
        warnings=[*standing.warnings, *warnings],
        hooks=internals_of(project.host).hooked_patterns(),
    )
    if standing.guards and not report.problems:
        report.problems += await _try_harmless_events(project)
    return report


def _row(plugin: PluginInfo) -> PluginRow:
    return PluginRow(plugin.name, plugin.tier, plugin.mode, plugin.state)


async def _try_harmless_events(project: Project) -> list[str]:
    """Find a guard that loads, and then fails on every call. This is a rehearsal, so nothing acts or is recorded."""
    root, problems = str(project.root), []
    async with open_rehearsal_host({"installed": True}, root, real_api=False, warn=lambda text: None) as rehearsal_host:
        for event, e in _HARMLESS.items():
            fields = {"cwd": root} if event == "session.start" else e
            verdict = await rehearsal_host.judge(
                RecordedEvent(Place(_SESSION, 0), event, fields, session=_SESSION, cwd=root)
            )
            if isinstance(verdict, Verdict) and _is_failure(verdict.reason or ""):
                problems.append(f"a harmless {event} is refused: {verdict.reason}; mend that plugin, or disable it")
    return problems


def _is_failure(reason: str) -> bool:
    """Return whether a refusal came from a hook's failure.

    A plugin's own refusal is its right, and an `api` call that only a rehearsal denies shows nothing.
    """
    return ("failed closed: " in reason or "could not give its verdict: " in reason) and "rehearsal" not in reason
