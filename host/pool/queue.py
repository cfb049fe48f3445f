"""Which of the jobs that wait for a worker may start, so that load neither fills it nor starves a session.

Jobs compete only with others of their own depth. One that is running waits only for deeper ones, so none can wait for
itself, however they nest.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Container

from hookfold.host.pool.job import Job

#: The share of a worker's memory for the events of one depth. A session that has none running may take as much again.
_ROOM = 1 / 8
#: Jobs of one plan that the worker has been sent and has not begun. More would only queue there, unfairly.
_UNBEGUN = 8


class _Depth:
    __slots__ = ("running", "bytes", "sessions")

    def __init__(self) -> None:
        self.running = self.bytes = 0
        self.sessions: dict[str | None, int] = {}


class Queue:
    def __init__(self, memory_bytes: int) -> None:
        self._room = int(memory_bytes * _ROOM)
        #: Set after the worker has run short of memory with several jobs in it.
        self._at_once: int | None = None
        self.clear()

    def clear(self) -> None:
        """The worker's process is lost."""
        self._depths: dict[int, _Depth] = defaultdict(_Depth)
        self._unbegun: Counter[int] = Counter()
        #: The ids of the jobs that `_unbegun` counts, and of those in the lines.
        self.sent: set[int] = set()
        self.queued: set[int] = set()
        #: By depth and plan, a line for each session. Whoever has just had a turn goes to the back.
        self._lines: dict[tuple[int, int], dict[str | None, deque[Job]]] = {}

    def has_room_for(self, job: Job) -> bool:
        depth = self._depths[job.depth]
        if self._unbegun.get(job.plan_id, 0) >= _UNBEGUN or (self._at_once and depth.running >= self._at_once):
            return False
        return depth.bytes < self._room or (depth.bytes < 2 * self._room and job.session not in depth.sessions)

    def add(self, job: Job) -> None:
        self.queued.add(job.id)
        self._lines.setdefault((job.depth, job.plan_id), {}).setdefault(job.session, deque()).append(job)

    def take(self, waiting: Container[int]) -> Job | None:
        """The next that may start. Those that are no longer `waiting` are dropped on the way."""
        while (found := self._find()) is not None:
            key, session = found
            lines = self._lines.pop(key)
            job = (line := lines.pop(session)).popleft()
            if line:
                lines[session] = line
            if lines:
                self._lines[key] = lines
            self.queued.remove(job.id)
            if job.id in waiting:
                return job
        return None

    def _find(self) -> tuple[tuple[int, int], str | None] | None:
        for key, lines in self._lines.items():
            for session, line in lines.items():
                if self.has_room_for(line[0]):
                    return key, session
                if session not in self._depths[key[0]].sessions:
                    break  # then no other session has room either
        return None

    def started(self, job: Job) -> None:
        depth, session = self._depths[job.depth], job.session
        depth.running += 1
        depth.bytes += job.weight
        depth.sessions[session] = depth.sessions.get(session, 0) + 1
        self._unbegun[job.plan_id] = self._unbegun.get(job.plan_id, 0) + 1
        self.sent.add(job.id)

    def begun(self, job: Job) -> None:
        self.sent.remove(job.id)
        if count := self._unbegun.pop(job.plan_id) - 1:
            self._unbegun[job.plan_id] = count

    def ended(self, job: Job) -> None:
        depth, session = self._depths[job.depth], job.session
        depth.running -= 1
        depth.bytes -= job.weight
        if count := depth.sessions.pop(session) - 1:
            depth.sessions[session] = count
        if self._at_once and not self.queued and sum(d.running for d in self._depths.values()) <= self._at_once // 2:
            self._at_once = None

    def halve(self) -> bool:
        """Run fewer at once, until the load has passed. False if there was only one of each depth."""
        most = max((depth.running for depth in self._depths.values()), default=0)
        self._at_once = max(1, most // 2)
        return most > 1
