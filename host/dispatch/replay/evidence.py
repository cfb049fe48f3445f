"""What a segment can tell `pool/blame.py` after its worker has died in it, and how blame shapes the replay."""

from collections.abc import Container

from hookfold.host.dispatch.chain import Link
from hookfold.host.dispatch.state import SegmentState
from hookfold.host.pool.job import CrashSite
from hookfold.protocol.messages import Fault


class CrashEvidence:
    """A view of one segment, made for one loss. What must outlast it goes into the segment's replay log."""

    def __init__(self, segment: SegmentState, hindered_links: Container[int]) -> None:
        self._segment = segment
        self._hindered_links = hindered_links
        self.dispatch_id = segment.dispatch.id

    def link_at(self, position: int) -> Link | None:
        """Return the link at a position that the worker wrote, and which may therefore be any number."""
        links = self._segment.plan.links
        return links[position] if 0 <= position < len(links) else None

    def can_replay(self) -> bool:
        return self._segment.can_replay()

    def was_hindered(self, position: int) -> bool:
        return position in self._hindered_links

    def note_crash(self, site: CrashSite) -> list[CrashSite]:
        self._segment.replay_log.crash_sites.append(site)
        return self._segment.replay_log.crash_sites

    def fail_at(self, fault: Fault) -> None:
        self._segment.replay_log.faults.append(fault)
