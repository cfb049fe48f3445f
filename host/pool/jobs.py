"""The jobs of one worker: those that its process is running, and those that wait for it."""

from collections.abc import Callable
from typing import Any

from hookfold.host.pool.job import Job
from hookfold.host.pool.queue import Queue
from hookfold.protocol import messages
from hookfold.protocol.framing import ProtocolError
from hookfold.protocol.limits import MB, TierLimits


class Jobs:
    """Starts a worker's jobs when they may start, and routes its process's messages to them.

    The worker owns it, and it lasts through all that worker's processes. A job is in `running` or in `waiting`. A
    waiting job is also in the `queue` once it lacks only room: the process is ready, and its plugins are primed.
    """

    def __init__(self, limits: TierLimits, send: Callable[[messages.Message], None]) -> None:
        self._send = send
        self.running: dict[int, Job] = {}
        self.waiting: dict[int, Job] = {}
        self.queue: Queue[Job] = Queue(limits.memory_mb * MB)
        #: Whether the process has loaded its plugins.
        self.is_open = False
        self.has_unprimed_plugins = False
        #: How many jobs the present process has finished, and the ids of the plans that it has been sent.
        self.finished = 0
        self._plans: set[int] = set()
        #: The ids of the jobs that were given up while the process still had them.
        self._abandoned: set[int] = set()

    def submit(self, job: Job) -> None:
        if self.is_open and not self.waiting and self.queue.has_room_for(job) and not self._must_wait(job):
            self._start(job)
            return
        self.waiting[job.id] = job
        job.note_waiting()
        if self.is_open and not self._must_wait(job):
            self.queue.add(job)
            self.start_queued()

    def _must_wait(self, job: Job) -> bool:
        return self.has_unprimed_plugins and job.unprimed_plugin() is not None

    def resume(self) -> None:
        """Queue the waiting jobs that now lack only room, since the process or one of its plugins has become ready."""
        if self.is_open:
            for _, job in sorted(self.waiting.items()):  # oldest first, which puts replays ahead of newcomers
                if job.id not in self.queue.queued and not self._must_wait(job):
                    self.queue.add(job)
        self.start_queued()

    def start_queued(self) -> None:
        """Start as many queued jobs as there is room for. One that must wait after all is left for `resume`."""
        while (job := self.queue.take(self.waiting)) is not None:
            if not self._must_wait(job):
                del self.waiting[job.id]
                job.note_waiting()
                self._start(job)

    def _start(self, job: Job) -> None:
        self.running[job.id] = job
        self.queue.started(job)
        if job.plan_id not in self._plans:
            self._plans.add(job.plan_id)
            self._send(job.plan_message())
        self._send(job.start())

    def receive(self, message: Any) -> None:
        """Hand a message to the job that it names. Raises ProtocolError if the process was given no such job."""
        if (job := self.running.get(message.segment)) is not None:
            if job.id in self.queue.sent:
                self.queue.begun(job)
            job.receive(message)
            if self.queue.queued:
                self.start_queued()
        elif message.segment not in self._abandoned:
            raise ProtocolError(f"a {type(message).__name__} names a segment that it was not given")
        elif type(message) is messages.Done:
            self._abandoned.remove(message.segment)

    def finish(self, job: Job) -> None:
        del self.running[job.id]
        self.queue.ended(job)
        self.finished += 1

    def abandon(self, job: Job, why: str) -> None:
        """Give up a job that the process still has. Whatever the process goes on to say of it is ignored."""
        if job.id in self.queue.sent:
            self.queue.begun(job)
        self.finish(job)
        self._abandoned.add(job.id)
        self._send(messages.Abort(job.id, why))
        job.give_up(why)
        self.start_queued()

    def forget(self, plan: int) -> None:
        """Tell the process to drop a plan that no segment will use again."""
        if plan in self._plans:
            self._plans.remove(plan)
            self._send(messages.Forget(plan))

    def lose_process(self) -> list[Job]:
        """Forget all that the lost process had. Return the jobs that it was running, for the caller to deal with."""
        lost = list(self.running.values())
        self.running = {}
        self.is_open = False
        self.finished = 0
        self.queue.clear()
        self._plans.clear()
        self._abandoned.clear()
        return lost

    def take_waiting(self, wanted: Callable[[Job], bool] = lambda job: True) -> list[Job]:
        """Remove the waiting jobs that are wanted, and return them."""
        return [self.waiting.pop(job.id) for job in list(self.waiting.values()) if wanted(job)]
