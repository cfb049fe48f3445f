"""Which of the jobs that wait for a worker may start, so that load neither fills it nor starves a session.

A job has room if the events of its lane fill less than an eighth of the worker's memory, and the worker has begun
nearly all that it was sent of the same plan. Jobs without room stand in a line for their session, and the sessions take
turns. After the worker has run short of memory, there is also a cap on how many run at once.

A lane is the jobs of one depth that all stream, or all do not, and jobs compete only within their lane. One that is
running waits only for deeper ones, or, if it is a stream, for what its reader dispatches. So none can wait for itself,
however they nest.
"""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Container
from typing import Generic, TypeVar

from hookfold.host.pool.job import QueuedJob

J = TypeVar("J", bound=QueuedJob)

#: The share of a worker's memory for the events of one lane. A session that has none running may take as much again.
_LANE_SHARE = 1 / 8
#: How many jobs of one plan the worker may have been sent and not begun. More would only queue there, unfairly.
_MAX_UNBEGUN = 8


#: A depth; whether the jobs stream; and whether they were in the worker when it ran short of memory.
_LaneKey = tuple[int, bool, bool]


class _Lane:
    """What the running jobs of one lane take up: their number, their weight, and their number in each session."""

    __slots__ = ("running", "bytes", "sessions")

    def __init__(self) -> None:
        self.running = 0
        self.bytes = 0
        self.sessions: dict[str | None, int] = {}


class Queue(Generic[J]):
    """The count of what one worker is running, and the lines for room in it. `Jobs` owns it and reports each change."""

    def __init__(self, memory_bytes: int) -> None:
        self._room = int(memory_bytes * _LANE_SHARE)
        #: After a shortage of memory: the cap on each lane, the jobs that were running, and when it was.
        self._at_once: int | None = None
        self._suspects: set[int] = set()
        self._short_at = 0.0
        self.clear()

    def clear(self) -> None:
        """Forget every job, since the process is lost. A cap that `halve` has set stays."""
        self._lanes: dict[_LaneKey, _Lane] = defaultdict(_Lane)
        self._running: dict[int, _Lane] = {}
        #: By plan, how many jobs the process has been sent and has not begun.
        self._unbegun: Counter[int] = Counter()
        #: The ids of the jobs that `_unbegun` counts, and of those in the lines.
        self.sent: set[int] = set()
        self.queued: set[int] = set()
        #: By lane and plan, a line for each session. Whoever has just had a turn goes to the back.
        self._lines: dict[tuple[_LaneKey, int], dict[str | None, deque[J]]] = {}

    def _key(self, job: J) -> _LaneKey:
        return job.depth, job.streams, job.id in self._suspects

    def has_room_for(self, job: J) -> bool:
        lane = self._lanes[self._key(job)]
        if self._unbegun.get(job.plan_id, 0) >= _MAX_UNBEGUN or (self._at_once and lane.running >= self._cap(job)):
            return False
        return lane.bytes < self._room or (lane.bytes < 2 * self._room and job.session not in lane.sessions)

    def _cap(self, job: J) -> int:
        """Return how many jobs may run in this one's lane, after a shortage of memory.

        For newcomers the cap doubles each second, so that a few long calls do not shut everyone out.
        """
        seconds = 0 if job.id in self._suspects else min(int(time.monotonic() - self._short_at), 20)
        return (self._at_once or 0) << seconds

    def add(self, job: J) -> None:
        self.queued.add(job.id)
        self._lines.setdefault((self._key(job), job.plan_id), {}).setdefault(job.session, deque()).append(job)

    def take(self, waiting: Container[int]) -> J | None:
        """Remove and return the next job that has room. Those that are no longer `waiting` are dropped on the way."""
        while (found := self._find()) is not None:
            key, session = found
            lines = self._lines.pop(key)
            line = lines.pop(session)
            job = line.popleft()
            if line:
                lines[session] = line
            if lines:
                self._lines[key] = lines
            self.queued.remove(job.id)
            if job.id in waiting:
                return job
        return None

    def _find(self) -> tuple[tuple[_LaneKey, int], str | None] | None:
        """Return the keys of the first line whose first job has room."""
        for key, lines in self._lines.items():
            for session, line in lines.items():
                if self.has_room_for(line[0]):
                    return key, session
                if session not in self._lanes[key[0]].sessions:
                    break  # then no other session has room either
        return None

    def started(self, job: J) -> None:
        """Count a job that has been sent to the process."""
        lane = self._running[job.id] = self._lanes[self._key(job)]
        lane.running += 1
        lane.bytes += job.weight
        lane.sessions[job.session] = lane.sessions.get(job.session, 0) + 1
        self._unbegun[job.plan_id] = self._unbegun.get(job.plan_id, 0) + 1
        self.sent.add(job.id)

    def begun(self, job: J) -> None:
        """Note that the process has sent the job's first message."""
        self.sent.remove(job.id)
        if count := self._unbegun.pop(job.plan_id) - 1:
            self._unbegun[job.plan_id] = count

    def ended(self, job: J) -> None:
        """Free a job's room, and lift the cap if the load has passed."""
        lane = self._running.pop(job.id)
        session = job.session
        lane.running -= 1
        lane.bytes -= job.weight
        if count := lane.sessions.pop(session) - 1:
            lane.sessions[session] = count
        if self._at_once and not self.queued and len(self._running) <= self._at_once // 2:
            self._at_once = None
            self._suspects = set()

    def halve(self) -> bool:
        """Run half as many jobs at once, until the load has passed. Return False if no depth had more than one."""
        depths: Counter[int] = Counter()
        for (depth, _, _), lane in self._lanes.items():
            depths[depth] += lane.running
        most = max(depths.values(), default=0)
        self._at_once = max(1, most // 2)
        self._short_at = time.monotonic()
        self._suspects.update(self._running)
        return most > 1
