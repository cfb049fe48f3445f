"""What a worker needs of a segment, which belongs to the layer above."""

from typing import Any, Literal, Protocol

from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.protocol.messages import Fault, Plan, Start

#: A worker was lost in the job's own step, in another's, or in a way that a replay is unlikely to mend.
Loss = Literal["own_step", "explained", "unexplained"]


class JobLink(Protocol):
    plugin: LoadedPlugin
    index: int
    name: str


class Job(Protocol):
    id: int
    plan_id: int
    #: How many segments are waiting for it.
    depth: int
    streams: bool
    #: Roughly the bytes that it takes in the worker.
    weight: int
    #: Ticks for which it has been owed a frame: while the worker took no step, and while it took none of this job's.
    idle_ticks: int
    unserved_ticks: int
    is_aborted: bool

    @property
    def dispatch_id(self) -> str: ...

    @property
    def session(self) -> str | None: ...

    def unready_plugin(self) -> LoadedPlugin | None:
        """One that has to hear of the open sessions before the job may start."""

    def only_observes(self) -> bool:
        """Whether every hook that it would run has said `fail="open"`."""

    def note_waiting(self) -> None:
        """It has joined or left its worker's waiting jobs, or what it waits for has changed."""

    def plan_message(self) -> Plan: ...

    def start_message(self) -> Start: ...

    def receive(self, message: Any) -> None: ...

    def is_owed_a_frame(self) -> bool: ...

    def link_at(self, position: int) -> JobLink | None: ...

    def can_replay(self) -> bool: ...

    def was_hindered(self, position: int) -> bool:
        """Whether another plugin has had a hand in an answer that this link was given."""

    def suspect(self, placement: tuple[int, int, int]) -> list[tuple[int, int, int]]:
        """Note a crash at this link, path and step. Gives the places of all its crashes so far."""

    def fail_at(self, fault: Fault) -> None:
        """A replay is to fail in place of that step."""

    def recover(self, why: str, loss: Loss) -> None:
        """Its worker's process is lost."""

    def give_up(self, why: str) -> None:
        """No worker will run it again."""

    def split(self) -> None:
        """Its plugins have each been given a worker of their own."""

    def interrupt(self, error: BaseException) -> None:
        """Have the dispatch raise this, whatever its hooks would make of it."""
