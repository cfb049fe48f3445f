"""The data of a dispatch and of a segment, for the modules that read it without running either."""

import copy
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import Context
from typing import Self

import msgspec

from hookfold.host.base.values import Answer, Sink, TraceEntry, Value
from hookfold.host.dispatch.call import HostCall
from hookfold.host.dispatch.chain import Chain, Lease, Route, SegmentPlan
from hookfold.host.dispatch.core import HostCore
from hookfold.host.dispatch.replay.log import ReplayLog
from hookfold.host.dispatch.request import Request
from hookfold.host.dispatch.stage import WITH_WORKER, WITHOUT_ANSWER, Stage
from hookfold.host.pool.services import Services
from hookfold.protocol.events import EventSpec
from hookfold.protocol.messages import Mark, Settle

#: The tiers that are jumped over, each with the plugin that jumped.
Bypass = Mapping[str, str]
#: Runs everything beneath a segment, once. The last argument is the path of the `next` that asks.
Descend = Callable[[Value, Bypass, Sink | None, str], Awaitable[Answer]]
#: Runs what lies beneath a list of plans: core, or the lower tiers.
Bottom = Callable[[Value, Bypass, Sink | None], Awaitable[Answer]]


class Progress:
    """The little that changes while a dispatch runs. Only the dispatch and its own segments write it."""

    #: How often core has begun to act.
    core_runs = 0
    #: Whether an `append` link has passed the event on, and so will see what comes back.
    has_passed_append = False
    #: The seconds that its segments have spent waiting to start, or to start again. They share one `wait_ms`.
    waited = 0.0
    #: While a hook's `next` is being cancelled: why, for the hooks beneath it in other workers.
    why_cancelled: str | None = None
    #: The trace of the last call that was cancelled, which has no answer to carry it.
    cancelled_trace: Sequence[TraceEntry] = ()


class DispatchState:
    """What a dispatch is about. All but its `progress` is fixed before its first link runs."""

    services: Services
    #: Whoever runs the dispatch holds this until the run has ended.
    lease: Lease
    chain: Chain
    route: Route
    spec: EventSpec
    request: Request
    id: str
    #: The request's input, checked.
    e: Value
    #: What the core knows of the hooks within it. An embedder's core has none.
    host_core: HostCore
    #: The caller's context variables, for work that runs in other tasks.
    context: Context
    progress: Progress

    @property
    def core_ran(self) -> bool:
        return self.progress.core_runs > 0

    def passes_through(self, error: BaseException) -> bool:
        """Return whether this error must reach the caller without any hook's seeing it."""
        return self.services.passes_through(error, self.request.passthrough)

    def side_copy(self, **changes: object) -> Self:
        """Copy a running dispatch, with those changes to its request, for segments that must not affect it."""
        side = copy.copy(self)
        side.request = msgspec.structs.replace(self.request, **changes)
        side.progress = copy.copy(self.progress)
        return side


class SegmentState:
    """What the checks, the replay and priming read of a segment. `Segment` and its `Calls` write it."""

    stage = Stage.WAITING
    dispatch: DispatchState
    plan: SegmentPlan
    #: The event as it enters the segment.
    e: Value
    #: By position, the links that are hidden from this dispatch, or re-entered by it.
    marks: dict[int, Mark]
    bypass: Bypass
    replay_log: ReplayLog
    #: Each (path, link) that has settled. A replay settles them again, and only the first counts.
    settles: dict[tuple[str, int], Settle]
    #: By the worker's number, every `next` that it has made.
    nexts: dict[int, HostCall]
    #: The values that the worker may name by number, in place of sending them back.
    held: dict[int, Value]
    #: The positions of links that did not run, because they did not match or were re-entered.
    passed_over: set[int]
    #: How many chunks it has produced.
    emitted = 0

    @property
    def is_aborted(self) -> bool:
        return self.stage in WITHOUT_ANSWER

    @property
    def has_left_worker(self) -> bool:
        return self.stage not in WITH_WORKER

    def can_replay(self) -> bool:
        return self.replay_log.is_complete and self.plan.role != "timer" and not self.is_aborted
