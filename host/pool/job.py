"""What a worker needs of a segment, which belongs to the layer above and so is known here only as a `Job`."""

from typing import Any, Literal, NamedTuple, Protocol

from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.protocol.messages import Fault, Plan, Start

#: How a job's worker was lost: in one of the job's own steps; for a known cause that lies elsewhere; or for a cause
#: that nobody knows, and that a replay is therefore unlikely to mend.
Loss = Literal["own_step", "explained", "unexplained"]


class CrashSite(NamedTuple):
    """Where in a job a worker's process died, as its page shows. A replay that dies there again is evidence."""

    #: The link's position in the segment, and the checksum of the path of its run.
    link: int
    path_key: int
    #: Which of that run's steps it was. A step lasts from one `await` of the hook to the next.
    step: int


class QueuedJob(Protocol):
    """What the queue needs, to decide which job may start next."""

    id: int
    plan_id: int
    session: str | None
    #: How many segments are waiting for it.
    depth: int
    streams: bool
    #: Roughly the bytes that it takes in the worker.
    weight: int


class JobLink(Protocol):
    plugin: LoadedPlugin
    index: int
    name: str


class Evidence(Protocol):
    """What blame needs of the job that was running when a worker died."""

    dispatch_id: str

    def link_at(self, position: int) -> JobLink | None: ...

    def can_replay(self) -> bool: ...

    def was_hindered(self, position: int) -> bool:
        """Return whether another plugin has had a hand in an answer that this link was given."""

    def note_crash(self, site: CrashSite) -> list[CrashSite]:
        """Note a crash, and return the sites of all this job's crashes so far."""

    def fail_at(self, fault: Fault) -> None:
        """Have a replay fail in place of that step."""


class Job(QueuedJob, Protocol):
    """One segment, from when it is submitted to a worker until it has ended there."""

    #: Heartbeat ticks for which it has been owed a frame: while the worker took no step, and none of this job's.
    idle_ticks: int
    unserved_ticks: int

    @property
    def is_aborted(self) -> bool: ...

    # While it waits.

    def unprimed_plugin(self) -> LoadedPlugin | None:
        """Return a plugin that has to be primed before the job may start, if there is one."""

    def only_observes(self) -> bool:
        """Return whether every hook that it would run has said `fail="open"`."""

    def note_waiting(self) -> None:
        """Wake it, since it has joined or left the waiting jobs, or what it waits for has changed."""

    # While it runs.

    def plan_message(self) -> Plan: ...

    def start(self) -> Start:
        """Note that it is being sent to the process, and return the message that starts it there."""

    def receive(self, message: Any) -> None: ...

    def is_owed_a_frame(self) -> bool:
        """Return whether the next move is the worker's, and not the host's."""

    # When it cannot go on there.

    def evidence(self) -> Evidence: ...

    def recover(self, why: str, loss: Loss) -> None:
        """Queue it for a replay, or give it up, now that its worker's process is lost."""

    def give_up(self, why: str) -> None:
        """End it without the worker, which will never run it again."""

    def split(self) -> None:
        """Have it run again in parts, since each of its plugins now has a worker of its own."""

    def interrupt(self, error: BaseException) -> None:
        """Have the dispatch raise this, whatever its hooks would make of it."""
