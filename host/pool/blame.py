"""After a worker's process is lost: who did it, and what that costs them.

The witness is the page (`process.Page`), which says whose step the process was in. Blame needs evidence: a wedge in a
plugin's own step, or a crash that recurs there. What the collector or the worker runs between steps may be any plugin's
finalizer, so it is evidence only against one that is alone. A kill from outside, and memory that several hold, are
evidence against nobody.

A hook that is blamed fails at that step in the replay, and its plugin gets a strike. Three strikes quarantine a plugin,
unless it is required. A plugin that is blamed for its load is refused, or taken down if it had loaded before.
"""

from hookfold.host.pool.job import CrashSite, Evidence, JobLink, Loss
from hookfold.host.pool.loaded import LoadedPlugin, PluginState
from hookfold.host.pool.process import Page, Process
from hookfold.host.pool.worker import Worker
from hookfold.protocol.messages import COLLECTING, IN_STEP, Fault

STRIKES = 3
#: How many processes may be lost during a plugin's first load, with nobody to blame, before it is refused.
_LOAD_ATTEMPTS = 5


def account_for_loss(worker: Worker, process: Process, *, is_mended: bool) -> None:
    """Find the culprit, if there is one, record the loss, and hand each job that was running back to be replayed.

    `is_mended` says that the replays will have less beside them, since the load is cut or the worker is to be split.
    """
    page = process.page()
    why = process.why
    if process.ending == "crash" and process.stderr:
        why = f"{why}: {process.stderr.splitlines()[-1][:200]}"
    jobs = worker.jobs.lose_process()
    is_fault = _could_be_a_plugins_fault(process)
    has_evidence = is_fault and (page.phase == IN_STEP or len(worker.plugins) == 1)
    fatal_job = None
    if has_evidence and page.step >= 0:
        fatal_job = next((job for job in jobs if job.id == page.segment), None)
    evidence = fatal_job.evidence() if fatal_job else None
    link = evidence.link_at(page.link) if evidence else None

    culprit = None
    fields: dict[str, object] = {}
    if not (evidence and link):
        culprit = _culprit_outside_hooks(worker, process, page, is_fault, has_evidence)
    elif _is_to_blame(process, evidence, link, page):
        culprit = link.plugin
        evidence.fail_at(Fault(page.path_key, page.link, page.step, "throw", why))
        fields = {"hook": link.name, "dispatch": evidence.dispatch_id}
    _record_loss(worker, process, why, plugin=culprit and culprit.name, **fields)

    if culprit is None:
        _give_up_hopeless_loads(worker, why)
    elif culprit.id in worker.loading:
        worker.fail_load(culprit, f"while it was loading, {why}")
    elif page.segment < 0:
        worker.fail_load(culprit, f"it took the memory as it loaded, {why}")
    elif not (evidence and evidence.was_hindered(page.link)):  # another plugin's answer may have misled it
        _strike(worker, culprit, why)

    if is_fault and page.phase == COLLECTING and not worker.sweeps:
        worker.sweeps = True  # so that next time the finalizer runs in a step of its own plugin
        is_mended = True
    is_explained = is_mended or has_evidence or (process.ending == "crash" and process.was_killed)
    others: Loss = "explained" if is_explained else "unexplained"
    for job in jobs:
        job.recover(why, "own_step" if link and job is fatal_job else others)


def _could_be_a_plugins_fault(process: Process) -> bool:
    if process.ending == "crash":
        return not (process.was_killed or process.is_short_of_memory)
    return process.ending == "wedge"


def _record_loss(worker: Worker, process: Process, why: str, **fields: object) -> None:
    assert process.ending is not None
    if process.ending == "crash" and (code := process.exit_code) is not None:
        fields |= {"signal": -code} if code < 0 else {"exit_code": code}
    worker.note(process.ending, why, **fields, stderr=process.stderr)


def _is_to_blame(process: Process, evidence: Evidence, link: JobLink, page: Page) -> bool:
    """Return whether the hook whose step was running is the culprit, and remember the crash in case it recurs.

    One wedge is enough. A crash has to come twice at the same site, or three times in the same link. Where
    there can be no replay, any two crashes of the same hook count.
    """
    if process.ending == "wedge":
        return True
    if not evidence.can_replay():  # it cannot recur in this segment, so it has to recur in this hook
        link.plugin.suspicions[link.index] += 1
        return link.plugin.suspicions[link.index] >= 2
    site = CrashSite(page.link, page.path_key, page.step)
    sites = evidence.note_crash(site)
    in_same_link = [other for other in sites if other.link == site.link]
    return sites.count(site) >= 2 or len(in_same_link) >= 3


def _culprit_outside_hooks(
    worker: Worker, process: Process, page: Page, is_fault: bool, has_evidence: bool
) -> LoadedPlugin | None:
    """Return the plugin to blame for a loss that was in no hook's step. As in a hook, a crash has to recur."""
    if page.segment < 0:  # in its load; or it took the memory there, which another has now run out of
        plugin = worker.plugins.get(-page.segment) if has_evidence else None
    elif page.segment == 0 and worker.loading:  # its code was being unpacked
        plugin = next(iter(worker.loading.values())) if is_fault else None
        if plugin and plugin.state is not PluginState.NEW and len(worker.plugins) > 1:
            return None  # it has been unpacked before
    else:
        is_alone = len(worker.plugins) == 1
        return next(iter(worker.plugins.values())) if is_alone and process.ending == "wedge" else None
    if plugin is None:
        return None
    suspicion = "load" if plugin.id in worker.loading else "memory"
    plugin.suspicions[suspicion] += 1
    return plugin if process.ending == "wedge" or plugin.suspicions[suspicion] >= 2 else None


def _give_up_hopeless_loads(worker: Worker, why: str) -> None:
    """Refuse a new plugin after five lost attempts to load it, so that `open_host` does not wait for ever.

    One that has loaded before is tried for as long as it takes.
    """
    plugin = next(iter(worker.loading.values()), None)
    if plugin is not None and plugin.state is PluginState.NEW:
        plugin.suspicions["attempts"] += 1
        if plugin.suspicions["attempts"] >= _LOAD_ATTEMPTS:
            worker.fail_load(plugin, f"while it was loading, {why}")


def _strike(worker: Worker, plugin: LoadedPlugin, why: str) -> None:
    plugin.strikes += 1
    if plugin.strikes >= STRIKES and not plugin.listed.is_required:
        worker.take_down(plugin, f"quarantined after {STRIKES} wedges or crashes; the last: {why}")
