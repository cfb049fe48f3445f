"""After a worker is lost: who did it, and what that costs them.

A wedge is blamed on the step that the page names. A crash is blamed only when it recurs there, because a kill from
outside lands on whoever happens to be running.
"""

from typing import TYPE_CHECKING

from hookfold.host.plugin import Plugin
from hookfold.host.process import Page, Process
from hookfold.protocol.messages import Fault

if TYPE_CHECKING:
    from hookfold.host.segment import Segment
    from hookfold.host.worker import Worker

STRIKES = 3


def account_for_loss(worker: "Worker", process: Process) -> None:
    assert process.ending is not None
    page, why = process.page(), process.why
    if process.ending == "crash" and process.stderr:
        why = f"{why}: {process.stderr.splitlines()[-1][:200]}"
    segments, worker.running = worker.running, {}
    struck = segments.get(page.segment)
    if struck and not (0 <= page.link < len(struck.leg.links) and page.step >= 0):
        struck = None
    # The page also names a plugin that has loaded, if it took the memory that another ran out of.
    loading = worker.plugins.get(-page.segment) if page.segment else next(iter(worker.loading.values()), None)

    culprit = None
    if struck and _is_to_blame(process, struck, page):
        culprit = struck.leg.links[page.link].plugin
        struck.memory.faults.append(Fault(page.path_key, page.link, page.step, "throw", why))
    elif loading and _is_to_blame_for_load(process, loading, is_in_its_code=page.segment < 0):
        culprit = loading

    fields: dict[str, object] = {"plugin": culprit and culprit.name}
    if culprit and struck:
        fields |= {"hook": struck.leg.links[page.link].name, "dispatch": struck.dispatch.id}
    if process.ending == "crash" and (code := process.exit_code) is not None:
        fields |= {"signal": -code} if code < 0 else {"exit_code": code}
    worker.note(process.ending, why, **fields, stderr=process.stderr)

    if culprit and struck:
        _strike(culprit, why)
    elif culprit:
        is_loading = culprit.id in worker.loading
        worker.fail_load(
            culprit, f"{'while it was loading' if is_loading else 'it took the memory as it loaded'}, {why}"
        )
    for segment in segments.values():
        is_unruly = process.ending in ("violation", "stall")
        segment.recover(why, "unruly" if is_unruly else "own" if segment is struck else "blameless")


def _is_to_blame(process: Process, segment: "Segment", page: Page) -> bool:
    if process.ending != "crash":
        return process.ending == "wedge"
    link = segment.leg.links[page.link]
    if not segment.can_replay():  # it cannot recur in this segment, so it has to recur in this hook
        link.plugin.suspicions[link.index] += 1
        return link.plugin.suspicions[link.index] >= 2
    suspects = segment.memory.suspects
    suspects.append((page.link, page.path_key, page.step))
    return suspects.count(suspects[-1]) >= 2 or sum(suspect[0] == page.link for suspect in suspects) >= 3


def _is_to_blame_for_load(process: Process, plugin: Plugin, is_in_its_code: bool) -> bool:
    ground = "load" if plugin.id in plugin.worker.loading else "memory"
    plugin.suspicions[ground] += 1
    return process.ending == "wedge" or plugin.suspicions[ground] >= (2 if is_in_its_code else 5)


def _strike(plugin: Plugin, why: str) -> None:
    plugin.strikes += 1
    if plugin.strikes >= STRIKES and not plugin.is_required:
        take_down(plugin, f"quarantined after {STRIKES} wedges or crashes; the last: {why}")


def take_down(plugin: Plugin, why: str) -> None:
    """Until it is reloaded. Its closed hooks go on refusing."""
    plugin.down = why
    plugin.worker.has_down_plugins = True
    plugin.worker.note("refused" if plugin.is_required else "quarantine", f"{plugin.name}: {why}", plugin=plugin.name)
