"""After a worker is lost: who did it, and what that costs them.

Blame needs evidence: a wedge in a plugin's own step, or a crash that recurs there. What the collector or the worker
runs between steps may be any plugin's finalizer, so it is evidence only against one that is alone. A kill from outside,
and memory that several hold, are evidence against nobody.
"""

from hookfold.host.pool.job import Evidence, JobLink, Loss
from hookfold.host.pool.loaded import LoadedPlugin, PluginState
from hookfold.host.pool.process import Page, Process
from hookfold.host.pool.worker import Worker
from hookfold.protocol.messages import COLLECTING, IN_STEP, Fault

STRIKES = 3
#: Kills and shortages that a plugin's first load is tried again after.
_LOAD_ATTEMPTS = 5


def account_for_loss(worker: Worker, process: Process, *, is_mended: bool) -> None:
    """`is_mended`: the jobs will be run again with less beside them."""
    assert process.ending is not None
    page, why = process.page(), process.why
    if process.ending == "crash" and process.stderr:
        why = f"{why}: {process.stderr.splitlines()[-1][:200]}"
    jobs = worker.jobs.lose_process()
    is_fault = process.ending == "wedge" or not (
        process.ending != "crash" or process.was_killed or process.is_short_of_memory
    )
    has_evidence = is_fault and (page.phase == IN_STEP or len(worker.plugins) == 1)
    struck = next((job for job in jobs if job.id == page.segment), None) if has_evidence and page.step >= 0 else None
    evidence = struck.evidence() if struck else None
    link = evidence.link_at(page.link) if evidence else None

    culprit = None
    if evidence and link and _is_to_blame(process, evidence, link, page):
        culprit = link.plugin
        evidence.fail_at(Fault(page.path_key, page.link, page.step, "throw", why))
    elif not link:
        culprit = _culprit_outside_hooks(worker, process, page, is_fault, has_evidence)

    fields: dict[str, object] = {"plugin": culprit and culprit.name}
    if culprit and evidence and link:
        fields |= {"hook": link.name, "dispatch": evidence.dispatch_id}
    if process.ending == "crash" and (code := process.exit_code) is not None:
        fields |= {"signal": -code} if code < 0 else {"exit_code": code}
    worker.note(process.ending, why, **fields, stderr=process.stderr)

    if culprit and culprit.id in worker.loading:
        worker.fail_load(culprit, f"while it was loading, {why}")
    elif culprit and page.segment < 0:
        worker.fail_load(culprit, f"it took the memory as it loaded, {why}")
    elif culprit and not (evidence and evidence.was_hindered(page.link)):
        _strike(worker, culprit, why)
    elif not culprit:
        _give_up_hopeless_loads(worker, why)

    if is_fault and page.phase == COLLECTING and not worker.sweeps:
        worker.sweeps = is_mended = True
    is_explained = is_mended or has_evidence or (process.ending == "crash" and process.was_killed)
    others: Loss = "explained" if is_explained else "unexplained"
    for job in jobs:
        job.recover(why, "own_step" if link and job is struck else others)


def _is_to_blame(process: Process, evidence: Evidence, link: JobLink, page: Page) -> bool:
    if process.ending == "wedge":
        return True
    if not evidence.can_replay():  # it cannot recur in this segment, so it has to recur in this hook
        link.plugin.suspicions[link.index] += 1
        return link.plugin.suspicions[link.index] >= 2
    suspects = evidence.note_crash((page.link, page.path_key, page.step))
    return suspects.count(suspects[-1]) >= 2 or sum(suspect[0] == page.link for suspect in suspects) >= 3


def _culprit_outside_hooks(
    worker: Worker, process: Process, page: Page, is_fault: bool, has_evidence: bool
) -> LoadedPlugin | None:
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
    failure_cause = "load" if plugin.id in worker.loading else "memory"
    plugin.suspicions[failure_cause] += 1
    return plugin if process.ending == "wedge" or plugin.suspicions[failure_cause] >= 2 else None


def _give_up_hopeless_loads(worker: Worker, why: str) -> None:
    """Or `open_host` would wait for ever. One that has loaded before is tried for as long as it takes."""
    if (plugin := next(iter(worker.loading.values()), None)) and plugin.state is PluginState.NEW:
        plugin.suspicions["attempts"] += 1
        if plugin.suspicions["attempts"] >= _LOAD_ATTEMPTS:
            worker.fail_load(plugin, f"while it was loading, {why}")


def _strike(worker: Worker, plugin: LoadedPlugin, why: str) -> None:
    plugin.strikes += 1
    if plugin.strikes >= STRIKES and not plugin.listed.is_required:
        worker.take_down(plugin, f"quarantined after {STRIKES} wedges or crashes; the last: {why}")
