"""One dispatch: it goes down the route a segment at a time, and ends in core."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import copy_context
from time import perf_counter
from types import CoroutineType
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio

from hookfold.host.cause import Cause, Mark, reentry, why_unheard
from hookfold.host.errors import InvalidEvent, NoCore
from hookfold.host.ledger import Ledger
from hookfold.host.plugin import Plugin
from hookfold.host.seating import Lease, Leg, Route
from hookfold.host.segment import Segment
from hookfold.host.values import Answer, Sink, TraceEntry, Value
from hookfold.protocol.data import InvalidData
from hookfold.protocol.events import check_chunk

if TYPE_CHECKING:
    from hookfold.host.engine import Engine

#: `async def core(e)`; for a streaming event, an async generator.
Core = Callable[[Any], Any]
#: The tiers that are jumped over, each with the plugin that jumped.
Bypass = Mapping[str, str]


class Origin(NamedTuple):
    plugin: str
    tier: str
    surface: str | None = None


EMBEDDER = Origin("engine", "core")
_NO_MARKS: dict[int, Mark] = {}
_CLEAN_UP_SECONDS = 1.0


class Dispatch:
    def __init__(
        self,
        engine: "Engine",
        lease: Lease,
        route: Route,
        e: Value,
        core: Core | None,
        origin: Origin,
        session: str | None,
        cause: Cause,
        id: str | None = None,
    ) -> None:
        """Whoever runs it holds the lease until `run` has ended."""
        self.engine, self.route, self.spec, self.e = engine, route, route.spec, e
        self.lease, self.seating = lease, lease.seating
        self.core, self.origin, self.session, self.cause = core, origin, session, cause
        self.id = id or engine.new_dispatch_id()
        self.core_ran = False
        #: Set if core has checks of its own to make first, and will set `core_ran` itself.
        self.core_may_decline = False
        #: If set, only these plugins hear the dispatch.
        self.audience: Collection[Plugin] | None = None
        self.answer: Answer | None = None
        #: The trace of the last call that was cancelled, which has no answer to carry it.
        self.cut_short: Sequence[TraceEntry] = ()
        self._holders = 0
        self._late_lease: Lease | None = None

    @property
    def waits_for_session_start(self) -> bool:
        """What plugins raise does not: it may be their `session.start` hooks that are raising it."""
        return self.audience is None and not self.cause.hooks and self.origin.tier == "core"

    async def run(self, sink: Sink | None = None) -> Answer:
        if not self.route.is_hooked:
            answer = await self._run_core(self.e, sink)
        elif self.engine.telemetry is None:
            answer = await self._run_hooked(sink)
        else:
            with self.engine.telemetry.tracing(self):
                answer = await self._run_hooked(sink)
        if self.spec.session and self.audience is None:
            await self.engine.sessions.note(self)
        return answer

    async def _run_hooked(self, sink: Sink | None) -> Answer:
        self.ledger, self.context, self._holders = Ledger(self), copy_context(), 1
        try:
            self.answer = await self.descend(0, self.e, {}, sink)
            return self.answer
        finally:
            if self._holders > 1:
                self._late_lease = self.seating.lease()
            self.release()

    def refuse_unheard(self, reason: str, why: str) -> Answer:
        """End the dispatch before any link has run."""
        self.answer = Answer(Value.of(self.spec.refuse(reason), self.seating.config.limits.frame_bytes))
        if self.route.is_hooked:
            ledger = Ledger(self)
            ledger.reasons = dict.fromkeys(self.route.links, why)
            ledger.close()
        return self.answer

    def beside(self, event: str, e: object, core: Core | None) -> "Dispatch":
        """Another dispatch that is part of the same action."""
        route, cause = self.lease.route(event), Cause(self.cause.hooks, self.id)
        value = self.engine.checked_input(self.seating, route.spec, e)
        return Dispatch(self.engine, self.lease, route, value, core, self.origin, self.session, cause)

    def hold(self) -> None:
        self._holders += 1

    def release(self) -> None:
        """A cancelled dispatch is over only when its workers have said how each hook ended."""
        self._holders -= 1
        if not self._holders:
            self.ledger.close()
            if self._late_lease is not None:
                self._late_lease.release()
            del self.ledger  # a cycle would keep a large event alive until the next collection

    async def descend(self, start: int, e: Value, bypass: Bypass, sink: Sink | None) -> Answer:
        """Everything from the leg `start` down, once."""
        jumped: list[TraceEntry] = []
        legs = self.route.legs
        for index in range(start, len(legs)):
            leg = legs[index]
            if not leg.could_match(e.data):
                self.ledger.missed_whole(leg)
                continue
            marks = self._marks(leg, e)
            if leg.tier in bypass:
                jumped += self.ledger.bypassed(leg, e, marks, bypass[leg.tier])
            elif not marks or self._is_heard(leg, e, marks):
                segment = Segment(self, leg, index, e, marks, bypass, sink)
                if (answer := await segment.run()) is not None:
                    break
        else:
            answer = await self._run_core(e, sink)
        return Answer(answer.value, answer.error, jumped + answer.trace) if jumped else answer

    def _marks(self, leg: Leg, e: Value) -> dict[int, Mark]:
        if self.origin.tier == "core" and not (
            self.cause.hooks or leg.worker.has_down_plugins or self.audience is not None
        ):
            return _NO_MARKS
        marks: dict[int, Mark] = {}
        for position, link in enumerate(leg.links if leg.role == "hooks" else ()):
            why = why_unheard(link, self.spec, self.origin.plugin, self.origin.tier)
            if link.plugin.down and not link.closed:
                why = f"its plugin is {link.plugin.info().state}"
            if self.audience is not None and link.plugin not in self.audience:
                why = "this dispatch was for other plugins"
            if why:
                marks[position] = "hidden"
                self.ledger.reasons[link] = why
            elif mark := reentry(link, self.cause):
                marks[position] = mark
        return marks

    def _is_heard(self, leg: Leg, e: Value, marks: dict[int, Mark]) -> bool:
        if any(marks.get(at) != "hidden" and link.could_match(e.data) for at, link in enumerate(leg.links)):
            return True
        self.ledger.missed_whole(leg)
        return False

    async def _run_core(self, e: Value, sink: Sink | None) -> Answer:
        spec, began = self.spec, perf_counter()
        value = failure = None
        try:
            if self.core is None:
                raise NoCore(f"{spec.name} reached core, and none was given; pass core= or open_host(cores=...)")
            self.core_ran |= not self.core_may_decline
            result = self.core(e.copy())
            if sink is not None:
                result = await self._pump(result, sink)
            elif type(result) is CoroutineType or inspect.isawaitable(result):
                result = await result
            value = self._checked_result(result)
        except Exception as error:
            failure = error
        except BaseException:
            ms = (perf_counter() - began) * 1000
            self.cut_short = [TraceEntry("engine", "core", spec.name, "rejected", "cancelled", ms, e, None)]
            raise
        outcome, reason = ("returned", None) if failure is None else ("rejected", type(failure).__name__)
        ms = (perf_counter() - began) * 1000
        return Answer(value, failure, [TraceEntry("engine", "core", spec.name, outcome, reason, ms, e, value)])

    def _checked_result(self, result: object) -> Value:
        spec = self.spec
        if result is None and not spec.streams and spec.result.required in ((), ("value",)):
            result = dict.fromkeys(spec.result.required)
        try:
            value = Value.of(result, self.seating.config.limits.value_bytes)
            spec.check_result(value.data)
        except InvalidData as error:
            raise InvalidEvent(f"the core of {spec.name} ran, but its result is malformed: {error}") from None
        return value

    async def _pump(self, chunks: Any, sink: Sink) -> object:
        if not inspect.isasyncgen(chunks):
            if inspect.iscoroutine(chunks):
                chunks.close()
            raise InvalidEvent(f"{self.spec.name} streams, so its core must be an async generator")
        result = None
        with anyio.CancelScope() as closing:
            try:
                async for chunk in chunks:
                    if (value := self._checked_chunk(chunk)).data["kind"] == "result":
                        result = value.data["value"]
                    else:
                        await sink.send(value)
            finally:
                # This scope was entered first, because the generator may have scopes of its own open.
                closing.shield, closing.deadline = True, anyio.current_time() + _CLEAN_UP_SECONDS
                await chunks.aclose()
        await anyio.lowlevel.checkpoint_if_cancelled()
        return result

    def _checked_chunk(self, chunk: object) -> Value:
        try:
            value = Value.of(chunk, self.seating.config.limits.value_bytes)
            check_chunk(value.data)
        except InvalidData as error:
            raise InvalidEvent(f"the core of {self.spec.name} yielded a malformed chunk: {error}") from None
        return value
