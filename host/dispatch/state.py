"""The data of a dispatch and of a segment, for the parts that read it without running either."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextvars import Context
from enum import Enum, auto
from typing import Any, NamedTuple

from hookfold.host.base.errors import InvalidEvent
from hookfold.host.base.values import Answer, Cause, Sink, TraceEntry, Value
from hookfold.host.dispatch.call import HostCall
from hookfold.host.dispatch.chain import Chain, Lease, Route, SegmentPlan
from hookfold.host.dispatch.replay.log import ReplayLog
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.host.pool.services import Services
from hookfold.protocol.data import InvalidData
from hookfold.protocol.events import EventSpec
from hookfold.protocol.messages import Mark, Settle

#: `async def core(e)`; for a streaming event, an async generator.
Core = Callable[[Any], Any]
#: The tiers that are jumped over, each with the plugin that jumped.
Bypass = Mapping[str, str]
#: Runs everything beneath a segment, once. The last argument is the path of the `next` that asks.
Descend = Callable[[Value, Bypass, Sink | None, str], Awaitable[Answer]]
#: What lies beneath some legs.
Bottom = Callable[[Value, Bypass, Sink | None], Awaitable[Answer]]


class Origin(NamedTuple):
    plugin: str
    tier: str
    surface: str | None = None


EMBEDDER = Origin("engine", "core")


def checked_input(chain: Chain, spec: EventSpec, e: object) -> Value:
    try:
        value = Value.of(e, chain.value_bytes)
        spec.check_input(value.data)
    except InvalidData as error:
        raise InvalidEvent(f"the input of {spec.name} is malformed: {error}") from None
    return value


class DispatchState:
    """Whoever runs the dispatch holds its lease until the run has ended."""

    #: Where the agent is, if the embedder has said. Whatever this dispatch leads to has the same.
    cwd: str | None = None
    core_ran = False
    #: Set if core has checks of its own to make first, and will set `core_ran` itself.
    core_may_decline = False
    #: If set, only these plugins hear the dispatch.
    audience: Collection[LoadedPlugin] | None = None
    why_not_audience = "this dispatch was for other plugins"
    #: Whether an `append` link has passed the event on, and so will see what comes back.
    has_passed_append = False
    #: The `append` links that core has had judge the event again. They follow it in the trace.
    judged_again: Sequence[TraceEntry] = ()
    #: On an event whose managed decision stands: what the managed links themselves said, as far as it stood.
    managed_decision: Mapping[str, Any] = {}
    #: The plugin whose `api` call or timer it is, and whose budget it draws on.
    charged_plugin: LoadedPlugin | None = None
    #: If set, the plugins that hear it are noted here with their `losses`, or with what kept one from hearing.
    heard: dict[LoadedPlugin, int | str] | None = None
    #: Whether it gets a record even if nothing hooks it, because a later step of the same action is hooked.
    is_recorded = False
    #: Who, within core, refused it, asked about it and rewrote it: on the tool path, or among command hooks.
    refused_within: str | None = None
    asked_within: str | None = None
    rewritten_within: tuple[str, ...] = ()
    result_rewritten_within: tuple[str, ...] = ()
    #: Why one of its command hooks was kept from its verdict, if one was.
    command_hindrance: str | None = None
    #: While a hook's `next` is being cancelled: why, for the hooks beneath it in other workers.
    why_cancelled: str | None = None
    #: The seconds that its segments have spent waiting to start, or to start again.
    waited = 0.0
    answer: Answer | None = None
    #: The trace of the last call that was cancelled, which has no answer to carry it.
    cut_short: Sequence[TraceEntry] = ()
    #: The caller's, for work that runs in other tasks.
    context: Context

    services: Services
    lease: Lease
    chain: Chain
    route: Route
    spec: EventSpec
    id: str
    e: Value
    core: Core | None
    origin: Origin
    session: str | None
    cause: Cause


class Stage(Enum):
    #: In its worker, or waiting to be.
    RUNNING = auto()
    #: The worker has said how it ended.
    DONE = auto()
    #: No worker will run it again.
    GIVEN_UP = auto()
    #: It is being run again, a plugin at a time.
    SPLIT = auto()


class SegmentState:
    stage = Stage.RUNNING
    dispatch: DispatchState
    plan: SegmentPlan
    e: Value
    marks: dict[int, Mark]
    bypass: Bypass
    replay_log: ReplayLog
    #: Each (path, link) that has settled. A replay settles them again, and only the first counts.
    settles: dict[tuple[str, int], Settle]
    #: By the worker's number, every `next` that it has made.
    nexts: dict[int, HostCall]
    #: What a `Ref` can name.
    held: dict[int, Value]
    passed_over: set[int]
    #: How many chunks it has produced.
    emitted = 0
