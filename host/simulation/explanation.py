"""Works out what a folder's configuration would do with one command, and what would let it pass.

It judges as the service does, on a host that can change nothing. After each objection it lifts that one and asks again,
so that it finds every plugin that stands in the way.
"""

from pathlib import Path
from typing import Any, Literal, NamedTuple

from hookfold.host.base.tool_event import tool_event
from hookfold.host.base.values import LiftKey
from hookfold.host.config.config import users_file
from hookfold.host.config.rules import CONFIG_RULES
from hookfold.host.dispatch.lifts import Lifts
from hookfold.host.plugin_store import trust
from hookfold.host.runtime.host import internals_of
from hookfold.host.simulation.rehearsal_host import RehearsalHost, open_rehearsal_host
from hookfold.host.simulation.traffic import ASKS, Place, RecordedEvent, Skipped

_SESSION = "explain"
_UNSEEN = "so a real call may be judged differently"


class Finding(NamedTuple):
    """What one plugin would do. `plugin` is None if hookfold itself refuses, or nobody objects."""

    verdict: Literal["allowed", "ask", "refused"]
    plugin: str | None = None
    reason: str | None = None
    #: How to allow the command for good, in words; and the lines of TOML that those speak of.
    remedy: str = ""
    lines: tuple[str, ...] = ()


class Explanation(NamedTuple):
    #: The first is what would happen. Each other is what would happen once those before it were allowed.
    findings: list[Finding]
    in_force: list[str]
    warnings: list[str]


async def explain(command: str, folder: Path) -> Explanation:
    """Judge a shell command that an agent would run in this folder. Raises LoadError if no host can be opened."""
    root = trust.project_root(folder)
    warnings: list[str] = []
    async with open_rehearsal_host({"installed": True}, str(root), real_api=False, warn=lambda _: None) as rehearsal:
        internals = internals_of(rehearsal.host)
        standing = internals.standing()
        warnings += [*standing.problems, *standing.warnings]
        warnings += [f"{name} is in shadow, so it changes nothing" for name in standing.in_shadow]
        if internals.config.settings_files():
            warnings.append(f"command hooks are not run here, {_UNSEEN}")
        if any(rule["after"] for rule in internals.config.all_rules()):
            warnings.append(f"rules with `after` are judged as in a session that has no mark, {_UNSEEN}")
        if standing.refusals:
            findings = [Finding("refused", None, "; and ".join(standing.refusals))]
        else:
            findings = await _findings(rehearsal, command, folder, root)
    return Explanation(findings, standing.in_force, warnings)


async def _findings(rehearsal: RehearsalHost, command: str, folder: Path, root: Path) -> list[Finding]:
    place, cwd = Place("the command", 0), str(folder)
    await rehearsal.judge(RecordedEvent(place, "session.start", {"cwd": cwd}, session=_SESSION, cwd=cwd))
    call = RecordedEvent(place, "tool.call", tool_event("Bash", {"command": command}), session=_SESSION, cwd=cwd)
    findings: list[Finding] = []
    granted: frozenset[LiftKey] = frozenset()
    while True:
        lifts = Lifts(granted)
        verdict = await rehearsal.judge(call, lifts)
        if isinstance(verdict, Skipped):
            why = verdict.why.replace("needs --real-api", "is not done here")
            return [*findings, Finding("ask", None, f"it cannot be judged without acting: {why}")]
        if verdict.fate != "refused":
            return findings or [Finding("allowed", verdict.plugin, verdict.reason)]
        reason = verdict.reason or ""
        plugin = None if verdict.plugin == "engine" else verdict.plugin
        if reason.startswith(ASKS):
            finding = Finding("ask", plugin, reason.removeprefix(ASKS).removeprefix(": "))
        else:
            finding = Finding("refused", plugin, reason)
        findings.append(_with_remedy(finding, lifts, root))
        if lifts.liftable is None or lifts.liftable in granted:
            return findings
        granted |= {lifts.liftable}


def _with_remedy(finding: Finding, lifts: Lifts, root: Path) -> Finding:
    """Add the line that the plugin gives as `allowed_by`, and say where it goes."""
    if lifts.objector is None:
        return finding
    if (key := lifts.liftable) is None:
        return finding._replace(remedy="It is managed, so only whoever keeps the managed file can allow it.")
    answer = lifts.objector.returned or {}
    line: Any = answer.get("allowed_by")
    then = ", and then run `hookfold trust`" if key.author == "project" else ""
    if key.plugin == CONFIG_RULES and not line:
        return finding._replace(remedy=f"To allow it, narrow or delete the rule at {answer['rule']}{then}.")
    if key.plugin == CONFIG_RULES:
        by_rule = (text for where, unless in line.items() for text in (f"# in the rule at {where}", unless))
        return finding._replace(
            remedy=f"To allow it, with any further arguments, set this{then}:", lines=tuple(by_rule)
        )
    if not isinstance(line, str):
        return finding._replace(
            remedy="It names no line that would allow just this. In a session, you can allow it once."
        )
    file = trust.project_file(root) if key.author == "project" else users_file()
    lines = f"[plugin.{key.plugin}.options]", line
    return finding._replace(remedy=f"To allow it, set this in {file}{then}:", lines=lines)
