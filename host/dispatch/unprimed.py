"""Which plugin, if any, has to hear of the open sessions before a segment may start."""

from collections.abc import Iterator

from hookfold.host.dispatch.chain import Link
from hookfold.host.dispatch.state import SegmentState
from hookfold.host.pool.loaded import LoadedPlugin, Readiness
from hookfold.protocol.matchers import matches
from hookfold.protocol.messages import HIDDEN


def awaited_plugin(segment: SegmentState) -> LoadedPlugin | None:
    """Two plugins that call each other while they are told are let through, as they were the first time."""
    teller = segment.dispatch.cause.priming
    return next((plugin for plugin in _needed(segment) if not _waits_for(segment, plugin.id, teller)), None)


def unready_links(segment: SegmentState) -> list[int]:
    """Those that the segment starts without."""
    return [at for at, link in _unready(segment) if _can_do_without(segment, link)]


def _unready(segment: SegmentState) -> Iterator[tuple[int, Link]]:
    teller = segment.dispatch.cause.priming
    for at, link in enumerate(segment.plan.links):
        if not link.plugin.is_ready and link.plugin.id != teller and segment.marks.get(at) is not HIDDEN:
            yield at, link


def _needed(segment: SegmentState) -> Iterator[LoadedPlugin]:
    return (link.plugin for _, link in _unready(segment) if not _can_do_without(segment, link))


def _can_do_without(segment: SegmentState, link: Link) -> bool:
    """An outer hook could rewrite the event so that it matches, but not in a pinned field."""
    if link.fail == "open" and link.plugin.readiness is not Readiness.HEARING:
        return True
    fields, e = link.matcher.fields if link.matcher else {}, segment.e.data
    pinned = (name for name in segment.plan.spec.pinned if name in fields)
    return any(name not in e or not matches(fields[name], e[name]) for name in pinned)


def _waits_for(segment: SegmentState, plugin: int, teller: int | None) -> bool:
    """Whether the telling of `plugin` is held up by that of `teller`, directly or through others."""
    if teller is None:
        return False
    held_up = [
        (job.dispatch.cause.priming, needed.id)
        for job in segment.dispatch.chain.pool.jobs()
        if isinstance(job, SegmentState) and job.dispatch.cause.priming and job.id in job.plan.worker.jobs.waiting
        for needed in _needed(job)
    ]
    reached = {plugin}
    while further := {needed for waiter, needed in held_up if waiter in reached} - reached:
        reached |= further
    return teller in reached
