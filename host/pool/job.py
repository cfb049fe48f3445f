"""What a worker needs of a segment, which belongs to the layer above."""

from typing import Any, Literal, Protocol

from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.protocol.messages import Fault, Plan, Start

#: A worker was lost in the job's own step, in another's, or because it stalled or lied.
Loss = Literal["own", "blameless", "unruly"]


class JobLink(Protocol):
    plugin: LoadedPlugin
    index: int
    name: str


class Job(Protocol):
    id: int
    plan_id: int
    #: Heartbeats for which it has been owed a frame.
    idle_ticks: int
    is_aborted: bool

    @property
    def dispatch_id(self) -> str: ...

    @property
    def waits_for_session_start(self) -> bool: ...

    def plan_message(self) -> Plan: ...

    def start_message(self) -> Start: ...

    def receive(self, message: Any) -> None: ...

    def is_owed_a_frame(self) -> bool: ...

    def link_at(self, position: int) -> JobLink | None: ...

    def can_replay(self) -> bool: ...

    def suspect(self, place: tuple[int, int, int]) -> list[tuple[int, int, int]]:
        """Note a crash at this link, path and step. Gives the places of all its crashes so far."""

    def fail_at(self, fault: Fault) -> None:
        """A replay is to fail in place of that step."""

    def recover(self, why: str, loss: Loss) -> None:
        """Its worker's process is lost."""

    def give_up(self, why: str) -> None:
        """No worker will run it again."""

    def interrupt(self, error: BaseException) -> None:
        """Have the dispatch raise this, whatever its hooks would make of it."""
