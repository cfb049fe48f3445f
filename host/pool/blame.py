"""After a worker is lost: who did it, and what that costs them.

A wedge is blamed on the step that the page names. A crash is blamed only when it recurs there, because a kill from
outside lands on whoever happens to be running.
"""

from typing import TYPE_CHECKING

from hookfold.host.pool.job import Job, JobLink
from hookfold.host.pool.loaded import LoadedPlugin, PluginState
from hookfold.host.pool.process import Page, Process
from hookfold.protocol.messages import Fault

if TYPE_CHECKING:
    from hookfold.host.pool.worker import Worker

STRIKES = 3


def account_for_loss(worker: "Worker", process: Process) -> None:
    assert process.ending is not None
    page, why = process.page(), process.why
    if process.ending == "crash" and process.stderr:
        why = f"{why}: {process.stderr.splitlines()[-1][:200]}"
    segments, worker.running = worker.running, {}
    struck = segments.get(page.segment)
    link = struck.link_at(page.link) if struck and page.step >= 0 else None
    # The page also names a plugin that has loaded, if it took the memory that another ran out of.
    loading = worker.plugins.get(-page.segment) if page.segment else next(iter(worker.loading.values()), None)

    culprit = None
    if struck and link and _is_to_blame(process, struck, link, page):
        culprit = link.plugin
        struck.fail_at(Fault(page.path_key, page.link, page.step, "throw", why))
    elif loading and _is_to_blame_for_load(worker, process, loading, is_in_its_code=page.segment < 0):
        culprit = loading

    fields: dict[str, object] = {"plugin": culprit and culprit.name}
    if culprit and struck and link:
        fields |= {"hook": link.name, "dispatch": struck.dispatch_id}
    if process.ending == "crash" and (code := process.exit_code) is not None:
        fields |= {"signal": -code} if code < 0 else {"exit_code": code}
    worker.note(process.ending, why, **fields, stderr=process.stderr)

    if culprit and link:
        _strike(worker, culprit, why)
    elif culprit:
        is_loading = culprit.id in worker.loading
        worker.fail_load(
            culprit, f"{'while it was loading' if is_loading else 'it took the memory as it loaded'}, {why}"
        )
    for segment in segments.values():
        is_unruly = process.ending in ("violation", "stall")
        segment.recover(why, "unruly" if is_unruly else "own" if link and segment is struck else "blameless")


def _is_to_blame(process: Process, segment: Job, link: JobLink, page: Page) -> bool:
    if process.ending != "crash":
        return process.ending == "wedge"
    if not segment.can_replay():  # it cannot recur in this segment, so it has to recur in this hook
        link.plugin.suspicions[link.index] += 1
        return link.plugin.suspicions[link.index] >= 2
    suspects = segment.suspect((page.link, page.path_key, page.step))
    return suspects.count(suspects[-1]) >= 2 or sum(suspect[0] == page.link for suspect in suspects) >= 3


def _is_to_blame_for_load(worker: "Worker", process: Process, plugin: LoadedPlugin, is_in_its_code: bool) -> bool:
    ground = "load" if plugin.id in worker.loading else "memory"
    plugin.suspicions[ground] += 1
    return process.ending == "wedge" or plugin.suspicions[ground] >= (2 if is_in_its_code else 5)


def _strike(worker: "Worker", plugin: LoadedPlugin, why: str) -> None:
    plugin.strikes += 1
    if plugin.strikes >= STRIKES and not plugin.listed.is_required:
        take_down(worker, plugin, f"quarantined after {STRIKES} wedges or crashes; the last: {why}")


def take_down(worker: "Worker", plugin: LoadedPlugin, why: str) -> None:
    """Until it is reloaded. Its closed hooks go on refusing."""
    plugin.state, plugin.why, worker.has_down_plugins = PluginState.DOWN, why, True
    worker.note("refused" if plugin.listed.is_required else "quarantine", f"{plugin.name}: {why}", plugin=plugin.name)
