"""One dispatch: it goes down the route a segment at a time, and ends in core."""

import copy
import inspect
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from contextvars import copy_context
from functools import partial
from time import perf_counter
from types import CoroutineType
from typing import Any

import anyio

from hookfold.host.base.errors import HookFailed, HostClosed, InvalidEvent, NoCore
from hookfold.host.base.values import NO_CAUSE, Answer, Cause, Sink, TraceEntry, Value
from hookfold.host.dispatch.api_server import ApiServer
from hookfold.host.dispatch.cause import reentry, why_unheard
from hookfold.host.dispatch.chain import Lease, Route, SegmentPlan
from hookfold.host.dispatch.managed.deciding import Deciding
from hookfold.host.dispatch.managed.screening import Screening
from hookfold.host.dispatch.managed.tiers import TierRunner, without_stand_in
from hookfold.host.dispatch.recorder import DispatchRecorder
from hookfold.host.dispatch.segment import Segment
from hookfold.host.dispatch.shadow import Shadow
from hookfold.host.dispatch.state import EMBEDDER, Bottom, Bypass, Core, DispatchState, Origin, checked_input
from hookfold.host.pool.services import Services
from hookfold.protocol.data import InvalidData
from hookfold.protocol.events import check_chunk
from hookfold.protocol.messages import HIDDEN, Mark

_NO_MARKS: dict[int, Mark] = {}
_NO_BYPASS: Bypass = {}
_CLEAN_UP_SECONDS = 1.0


class Dispatch(DispatchState):
    #: While it runs.
    _recorder: DispatchRecorder | None = None

    def __init__(
        self,
        services: Services,
        api: ApiServer,
        lease: Lease,
        route: Route,
        e: Value,
        core: Core | None,
        origin: Origin = EMBEDDER,
        session: str | None = None,
        cause: Cause = NO_CAUSE,
        id: str | None = None,
    ) -> None:
        self.services, self.api, self.lease, self.chain = services, api, lease, lease.chain
        self.route, self.spec, self.e, self.core = route, route.spec, e, core
        self.origin, self.session, self.cause = origin, session, cause
        self.id = id or services.new_dispatch_id()

    async def run(self, sink: Sink | None = None) -> Answer:
        route = self.route
        if not (route.is_hooked or self.is_recorded):
            self.answer = await self._run_core(self.e, _NO_BYPASS, sink)
            return self.answer
        self._recorder, self.context = DispatchRecorder(self), copy_context()
        if self.charged_plugin is None or self.spec.runs_tool:
            self.services.in_flight.add(self._recorder)
        try:
            if route.is_policed:
                rule = Deciding if self.spec.managed_decision_stands else Screening
                running = rule(TierRunner(self, self._fold, self._run_core)).run()
            else:
                running = self._descend(route.plans_with_shadows, self._run_core, 0, self.e, _NO_BYPASS, sink)
            if (tracing := self.services.tracing) is None:
                self.answer = await running
            else:
                with tracing(self.id, self.spec.name):
                    self.answer = await running
            return self.answer
        except BaseException as error:
            if self.services.passes_through(error):
                self.answer = Answer(None, error if isinstance(error, Exception) else None)  # for the record
            raise
        finally:
            recorder, self._recorder = (
                self._recorder,
                None,
            )
            recorder.close()

    async def judge_again(self, e: object, give: Callable[[Value], object], *, only_late: bool = False) -> Answer:
        """From within core: run the `append` tier on another event, with `give` in place of all that is beneath it.

        `only_late` leaves out the plugins whose hooks all heard the event as it first came.
        """
        judge = self
        if only_late:
            judge = copy.copy(self)
            late = self._recorder.reached_late(self.route.plans_of("append")) if self._recorder else []
            if not late:
                return Answer(Value.of(give(self.e), self.chain.limits.frame_bytes))
            judge.audience = [link.plugin for link in late]
        answer = await TierRunner(judge, judge._fold, self._run_core).judge(
            checked_input(self.chain, self.spec, e), give
        )
        if not only_late:
            self.judged_again = without_stand_in(answer.trace)
        return answer

    def _fold(self, plans: list[SegmentPlan], bottom: Bottom, e: Value, bypass: Bypass) -> Awaitable[Answer]:
        return self._descend(plans, bottom, 0, e, bypass, None)

    async def run_unattended(self) -> None:
        """No caller is there to take what a core raises past the hooks, and it must not end the host."""
        try:
            await self.run()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:
            await anyio.lowlevel.checkpoint_if_cancelled()
            if not self.services.is_closed():
                msg = f"{self.spec.name} was cut short by {type(error).__name__}, from one of the embedder's cores"
                self.services.census.note("warning", msg, dispatch=self.id)

    def refuse_unheard(self, reason: str, why: str) -> Answer:
        """End the dispatch before any link has run."""
        self.answer = Answer(Value.of(self.spec.refuse(reason), self.chain.limits.frame_bytes))
        if self.route.is_hooked or self.is_recorded:
            with self.services.tracing(self.id, self.spec.name) if self.services.tracing else nullcontext():
                recorder = DispatchRecorder(self)
            recorder.reasons = dict.fromkeys(self.route.links, why)
            recorder.close()
        return self.answer

    def moved_to(self, lease: Lease) -> "Dispatch":
        """The same dispatch, not yet run, on another chain."""
        route, asked = lease.route(self.spec.name), (self.origin, self.session, self.cause, self.id)
        moved = Dispatch(self.services, self.api, lease, route, self.e, self.core, *asked)
        moved.cwd = self.cwd
        return moved

    def beside(self, event: str, e: object, core: Core | None) -> "Dispatch":
        """Another dispatch that is part of the same action."""
        route, cause = self.lease.route(event), self.cause._replace(dispatch=self.id)
        value = checked_input(self.chain, route.spec, e)
        beside = Dispatch(self.services, self.api, self.lease, route, value, core, self.origin, self.session, cause)
        beside.charged_plugin, beside.cwd = self.charged_plugin, self.cwd
        return beside

    async def _descend(
        self,
        plans: list[SegmentPlan],
        bottom: Bottom,
        start: int,
        e: Value,
        bypass: Bypass,
        sink: Sink | None,
        path: str = "",
    ) -> Answer:
        """Everything from the leg `start` down, once."""
        jumped: list[TraceEntry] = []
        answer: Answer | None
        if (recorder := self._recorder) is None:
            return Answer(None, HookFailed("the dispatch has ended"))
        for index in range(start, len(plans)):
            plan = plans[index]
            if plan.is_shadow:
                if (shadow := self._shadow(plan, e, bypass)) is None:
                    continue
                answer = await shadow.beside(
                    partial(self._descend, plans, bottom, index + 1, e, bypass, path=path), sink
                )
                break
            if not plan.could_match(e.data):
                recorder.missed_whole(plan)
                continue
            marks = self._marks(recorder, plan)
            if plan.tier in bypass:
                jumped += recorder.bypassed(plan, e, marks, bypass[plan.tier])
            elif not marks or self._is_heard(recorder, plan, e, marks):
                beneath = partial(self._descend, plans, bottom, index + 1)
                segment = Segment(self, recorder, self.api, plan, beneath, e, marks, bypass, sink)
                if (answer := await segment.run()) is not None:
                    break
        else:
            answer = await bottom(e, bypass, sink)
        assert answer is not None
        return Answer(answer.value, answer.error, jumped + answer.trace) if jumped else answer

    def _shadow(self, plan: SegmentPlan, e: Value, bypass: Bypass) -> Shadow | None:
        if plan.tier in bypass or not plan.could_match(e.data):
            return None
        shadow = Shadow(self, self.api, plan, e)
        shadow.marks = self._marks(shadow.recorder, plan)
        return shadow if shadow.marks.get(0) is not HIDDEN and shadow.is_admitted() else None

    def note_core_begun(self) -> None:
        was_run, self.core_ran = self.core_ran, True
        if not was_run and self._recorder is not None and self._recorder.is_waiting:
            self._recorder.note_waiting()

    def _marks(self, recorder: DispatchRecorder, plan: SegmentPlan) -> dict[int, Mark]:
        if self.origin.tier == "core" and not (
            self.cause.hooks or plan.worker.has_down_plugins or self.audience is not None
        ):
            return _NO_MARKS
        marks: dict[int, Mark] = {}
        for position, link in enumerate(plan.links if plan.role == "hooks" else ()):
            by_shadow = self.charged_plugin is not None and self.charged_plugin.is_shadow
            why = why_unheard(link, self.spec, self.origin.plugin, self.origin.tier, by_shadow)
            if link.plugin.is_down and link.fail != "closed":
                why = f"its plugin is {link.plugin.info().state}"
            if (
                self.cause.priming
                and self.spec.is_notice
                and link.plugin.tier == "user"
                and self.charged_plugin is not link.plugin
            ):
                why = "the caller was being told of the open sessions"  # and a broken hook here would keep it unready
            if self.audience is not None and link.plugin not in self.audience:
                why = self.why_not_audience
            if why:
                marks[position] = HIDDEN
                recorder.reasons[link] = why
            elif (mark := reentry(link, self.cause, self.origin.plugin, self.origin.tier)) is not None:
                marks[position] = mark
        return marks

    def _is_heard(self, recorder: DispatchRecorder, plan: SegmentPlan, e: Value, marks: dict[int, Mark]) -> bool:
        if any(marks.get(at) is not HIDDEN and link.could_match(e.data) for at, link in enumerate(plan.links)):
            return True
        recorder.missed_whole(plan)
        return False

    async def _run_core(self, e: Value, bypass: Bypass, sink: Sink | None) -> Answer:
        spec, began = self.spec, perf_counter()
        value = failure = None
        if self.charged_plugin is None and self.services.is_closed():
            raise HostClosed("the host closed during this dispatch")
        try:
            if self.core is None:
                raise NoCore(f"{spec.name} reached core, and none was given; pass core= or open_host(cores=...)")
            if not self.core_may_decline:
                self.note_core_begun()
            result = self.core(e.copy())
            if sink is not None:
                result = await self._pump(result, sink)
            elif type(result) is CoroutineType or inspect.isawaitable(result):
                result = await result
            value = self.checked_result(result)
        except BaseException as error:
            if not isinstance(error, Exception) or self.services.passes_through(error):
                ms = (perf_counter() - began) * 1000
                self.cut_short = [TraceEntry("engine", "core", spec.name, "rejected", "cancelled", ms, e, None)]
                raise
            failure = error
        outcome, reason = ("returned", None) if failure is None else ("rejected", type(failure).__name__)
        ms = (perf_counter() - began) * 1000
        entry = TraceEntry("engine", "core", spec.name, outcome, reason, ms, e, value)
        return Answer(value, failure, [entry, *self.judged_again])

    def checked_result(self, result: object) -> Value:
        spec = self.spec
        if result is None and not spec.streams and spec.result.required in ((), ("value",)):
            result = dict.fromkeys(spec.result.required)
        try:
            value = Value.of_result(result, self.chain.value_bytes)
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
            value = Value.of_result(chunk, self.chain.value_bytes)
            check_chunk(value.data)
        except InvalidData as error:
            raise InvalidEvent(f"the core of {self.spec.name} yielded a malformed chunk: {error}") from None
        return value
