"""A segment whose worker has been split is run again as one segment for each new worker, with nothing happening twice.

Each part is an ordinary segment, with positions and paths of its own. Its `ParentSegment` translates those into the
whole's, so that it finds the `api` calls that the whole had made, and does not settle a run twice. Beneath the last
part, a `next` is looked up in the whole's log before anything is run.
"""

import functools
import itertools
import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec

from hookfold.host.base.values import Answer, Sink, Value
from hookfold.host.census.records import MISSED
from hookfold.host.dispatch.call import HostCall
from hookfold.host.dispatch.chain import SegmentPlan
from hookfold.host.dispatch.recorder import DispatchRecorder
from hookfold.host.dispatch.replay.log import CallSite
from hookfold.host.dispatch.state import Bypass, Descend, SegmentState
from hookfold.protocol.messages import HIDDEN, Fault, Mark, Settle

#: A link's position within a path.
_POSITION = re.compile(r"(?<=/)\d{1,9}(?=\.)")


class ParentSegment(NamedTuple):
    """One part's view of the segment that was split."""

    whole: SegmentState
    #: The position in the whole of the part's first link, and the path in the whole that leads to that link.
    offset: int
    path: str

    def path_in_whole(self, path: str) -> str:
        return self.path + _POSITION.sub(lambda position: str(int(position[0]) + self.offset), path)

    def recall_api(self, site: CallSite, digest: int) -> HostCall | None:
        site = site._replace(path=self.path_in_whole(site.path), link=site.link + self.offset)
        return self.whole.replay_log.recall_api(site, digest)

    def is_first(self, settle: Settle) -> bool:
        """Add a part's settle to the whole's. Return whether the census has yet to hear of that run."""
        key = self.path_in_whole(settle.path), settle.link + self.offset
        return self.whole.settles.setdefault(key, settle) is settle

    def faults(self, links: int) -> list[Fault]:
        """Return the whole's faults that lie in this part, which has that many links.

        A fault has only the checksum of its path, which cannot be translated. So one beneath a repeated `next` is left
        out, and has to happen once more.
        """
        if self.path:
            return []
        return [
            msgspec.structs.replace(fault, link=fault.link - self.offset)
            for fault in self.whole.replay_log.faults
            if not fault.path_key and 0 <= fault.link - self.offset < links
        ]


#: Runs one part. It returns the part's answer, or None if none of its links wanted the event.
RunPart = Callable[
    [SegmentPlan, Descend, Value, dict[int, Mark], Bypass, Sink | None, ParentSegment], Awaitable[Answer | None]
]


class SplitReplay:
    """Folds over the parts of one segment, as a dispatch does over segments. It lasts for `Segment._run_split`."""

    def __init__(self, whole: SegmentState, recorder: DispatchRecorder, beneath: Descend, run_part: RunPart) -> None:
        self._whole = whole
        self._recorder = recorder
        self._beneath = beneath
        self._run_part = run_part
        plan = whole.plan
        worker_of = whole.dispatch.chain.pool.worker_of
        self._plans = [
            SegmentPlan(worker, plan.spec, list(links), plan.role)
            for worker, links in itertools.groupby(plan.links, lambda link: worker_of(link.plugin))
        ]
        self._offsets = [0, *itertools.accumulate(len(plan.links) for plan in self._plans)]

    async def run(self, sink: Sink | None) -> Answer:
        try:
            return await self._descend(0, None, self._whole.e, self._whole.bypass, sink, "")
        finally:
            for plan in self._plans:
                plan.worker.jobs.forget(plan.id)

    async def _descend(
        self, start: int, above: ParentSegment | None, e: Value, bypass: Bypass, sink: Sink | None, path: str
    ) -> Answer:
        """Run the parts from `start` down, and then what is beneath the whole. `path` is that of the part `above`."""
        whole = self._whole
        if above is not None:
            path = above.path_in_whole(path)
        for index in range(start, len(self._plans)):
            plan = self._plans[index]
            offset = self._offsets[index]
            marks = {at - offset: mark for at, mark in whole.marks.items() if 0 <= at - offset < len(plan.links)}
            heard = [link for at, link in enumerate(plan.links) if marks.get(at) is not HIDDEN]
            if any(link.could_match(e.data) for link in heard):
                parent = ParentSegment(whole, offset, path)
                descend = functools.partial(self._descend, index + 1, parent)
                if (answer := await self._run_part(plan, descend, e, marks, bypass, sink, parent)) is not None:
                    return answer
            else:
                self._recorder.reasons.update(dict.fromkeys(heard, MISSED))
            whole.passed_over.update(range(offset, offset + len(plan.links)))
        if (earlier := whole.replay_log.recall_next(path, e)) is None:
            return await self._beneath(e, bypass, sink, path)
        try:
            return await earlier.outcome()
        except BaseException:
            earlier.cancel()
            raise
