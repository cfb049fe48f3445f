"""Whether a segment must wait for a plugin to be primed. `pool/priming.py` says what that is."""

from collections.abc import Iterator

from hookfold.host.dispatch.chain import Link
from hookfold.host.dispatch.stage import Stage
from hookfold.host.dispatch.state import SegmentState
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.priming import Priming
from hookfold.protocol.matchers import matches
from hookfold.protocol.messages import HIDDEN


def awaited_plugin(segment: SegmentState) -> LoadedPlugin | None:
    """Return a plugin that has to be primed before this segment starts, if there is one.

    Two plugins that call each other from `session.start` would wait for one another for ever. They are let through, as
    they were when the session began.
    """
    return next((plugin for plugin in _needed(segment) if not _would_deadlock(segment, plugin)), None)


def dispensable_links(segment: SegmentState) -> list[int]:
    """Return the positions of the unprimed links that the segment starts without."""
    return [at for at, link in _unprimed(segment) if _can_do_without(segment, link)]


def _being_primed(segment: SegmentState) -> int | None:
    """Return the id of the plugin whose priming has led to this segment, if one has."""
    return segment.dispatch.request.cause.priming


def _unprimed(segment: SegmentState) -> Iterator[tuple[int, Link]]:
    for at, link in enumerate(segment.plan.links):
        if (
            not link.plugin.is_primed
            and link.plugin.id != _being_primed(segment)
            and segment.marks.get(at) is not HIDDEN
        ):
            yield at, link


def _needed(segment: SegmentState) -> Iterator[LoadedPlugin]:
    return (link.plugin for _, link in _unprimed(segment) if not _can_do_without(segment, link))


def _can_do_without(segment: SegmentState, link: Link) -> bool:
    """Return whether the link is an observer that is slow to prime, or cannot match whatever the outer hooks do.

    An outer hook could rewrite the event so that it matches, but not in a pinned field.
    """
    if link.fail == "open" and link.plugin.priming is not Priming.UNDER_WAY:
        return True
    if link.matcher is None:
        return False
    fields, e = link.matcher.fields, segment.e.data
    pinned = (name for name in segment.plan.spec.pinned if name in fields)
    return any(name not in e or not matches(fields[name], e[name]) for name in pinned)


def _would_deadlock(segment: SegmentState, needed: LoadedPlugin) -> bool:
    """Return whether the priming of `needed` waits, directly or through others, for the one that led to the segment."""
    if (being_primed := _being_primed(segment)) is None:
        return False
    waits = [
        (_being_primed(job), awaited.id)
        for job in segment.dispatch.chain.pool.jobs()
        if isinstance(job, SegmentState) and _being_primed(job) and job.stage is Stage.WAITING
        for awaited in _needed(job)
    ]
    reached = {needed.id}
    while further := {awaited for waiter, awaited in waits if waiter in reached} - reached:
        reached |= further
    return being_primed in reached
