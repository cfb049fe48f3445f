"""One dispatch: it goes down its route a segment at a time, and ends in core.

`_descend` is the fold. It starts the first segment that could match, and hands it a function that runs all the rest.
When the segment's last hook calls `next`, the host calls that function, and so on down to `_run_core`. Each answer then
comes back up through the same segments. On events where a managed link's answer must stand, `managed/` drives the same
fold a tier at a time.
"""

import inspect
from collections.abc import Awaitable
from contextlib import nullcontext
from contextvars import copy_context
from functools import partial
from time import perf_counter
from types import CoroutineType

import msgspec

from hookfold.host.base.errors import HookFailed, HostClosed, NoCore
from hookfold.host.base.values import Answer, Sink, TraceEntry, Value
from hookfold.host.dispatch.aliases import Screen, Translation, tool_field
from hookfold.host.dispatch.api_server import ApiServer
from hookfold.host.dispatch.authors import DispatchResult
from hookfold.host.dispatch.cause import reentry, why_hidden
from hookfold.host.dispatch.chain import Lease, Route, SegmentPlan
from hookfold.host.dispatch.core import Core, Declined, HostCore, checked_input, checked_result, pump
from hookfold.host.dispatch.managed.rules import run_under_managed_rule
from hookfold.host.dispatch.managed.tiers import TierRunner
from hookfold.host.dispatch.recorder import DispatchRecorder
from hookfold.host.dispatch.request import Audience, Request
from hookfold.host.dispatch.segment import Segment
from hookfold.host.dispatch.shadow import Shadow
from hookfold.host.dispatch.state import Bottom, Bypass, Descend, DispatchState, Progress
from hookfold.host.pool.services import Services
from hookfold.protocol.catalogue import BEFORE_THE_TOOL
from hookfold.protocol.decisions import Decision
from hookfold.protocol.messages import HIDDEN, Mark

_NO_MARKS: dict[int, Mark] = {}
_NO_BYPASS: Bypass = {}
_NO_HOOKS_WITHIN = HostCore()


class Dispatch(DispatchState):
    """One event's trip down one chain. `Engine.submit` builds it from a request; it runs once, and is then dropped.

    Nobody sets a field on it. The tool path and the command hooks, which do some of their work first, derive the
    dispatches that they run from it, with `replaced` and `step`.
    """

    #: It is there only during the run, so that no cycle keeps a large event until it is collected.
    _recorder: DispatchRecorder | None = None

    def __init__(
        self, services: Services, api: ApiServer, lease: Lease, request: Request, route: Route | None = None
    ) -> None:
        """Raises InvalidEvent if the input is malformed."""
        self.services = services
        self.api = api
        self.lease = lease
        self.chain = lease.chain
        self.request = request
        self.progress = Progress()
        if route is not None:
            self.route = route
        elif request.plan is None:
            self.route = lease.route(request.event)
        else:
            self.route = Route(request.plan.spec, [request.plan], [])
            self.progress.core_runs = 1  # a provider or a timer is its own core
        self.spec = self.route.spec
        given = request.input
        self.e = given if type(given) is Value else checked_input(self.spec, given, self.chain.value_bytes)
        if route is None and self.chain.tool_aliases and (field := tool_field(self.spec)) is not None:
            self.route = lease.route(request.event, self.e.data.get(field))
        self.host_core = request.core if isinstance(request.core, HostCore) else _NO_HOOKS_WITHIN
        self.id = request.id or services.new_dispatch_id()

    def replaced(self, **changes: object) -> "Dispatch":
        """Return this dispatch, which has not run, with those changes to its request.

        It keeps its id and its route. So a managed step can still do this after its caller has released the lease.
        """
        request = msgspec.structs.replace(self.request, **{"input": self.e, "id": self.id, **changes})
        return Dispatch(self.services, self.api, self.lease, request, self.route)

    def step(self, event: str, e: object, core: Core | None = None, audience: Audience | None = None) -> "Dispatch":
        """Return a dispatch of another event that is part of the same action. The census names this as its parent."""
        whole = self.request
        request = Request(
            event,
            e,
            core,
            whole.origin,
            whole.session,
            whole.cwd,
            whole.cause._replace(dispatch=self.id),
            passthrough=whole.passthrough,
            audience=audience,
            charged_plugin=whole.charged_plugin,
            lifts=whole.lifts if event in BEFORE_THE_TOOL else None,
        )
        return Dispatch(self.services, self.api, self.lease, request)

    async def run(self) -> DispatchResult:
        route, request = self.route, self.request
        if not (route.is_hooked or self._is_recorded_unhooked()):
            answer = await self._run_core(self.e, _NO_BYPASS, request.sink)
            return DispatchResult(self.id, self.spec, answer, self.host_core.authors)
        self.context = copy_context()
        recorder = self._recorder = DispatchRecorder(self)
        if request.charged_plugin is None or self.spec.runs_tool:
            self.services.in_flight.add(recorder)
        tracing = self.services.tracing
        try:
            if tracing is None and not route.is_policed:  # most dispatches, spared a frame and a context manager
                answer = await self._descend(
                    route.plans_with_shadows, self._run_core, 0, self.e, _NO_BYPASS, request.sink
                )
                managed = None
            else:
                with tracing(self.id, self.spec.name) if tracing else nullcontext():
                    answer, managed = await self._run_chain()
            recorder.answer = answer
            ended = DispatchResult(self.id, self.spec, answer, self.host_core.authors, managed)
            if request.lifts is not None:
                request.lifts.note(ended)
            return ended
        except BaseException as error:
            if self.passes_through(error):
                recorder.answer = Answer(None, error if isinstance(error, Exception) else None)
            raise
        finally:
            self._recorder = None
            recorder.close()
            if self.services.endings and (ending := self.services.endings.pop(self.id, None)):
                ending(self)

    def _is_recorded_unhooked(self) -> bool:
        return self.request.is_always_recorded or (self.spec.runs_tool and self.services.census.keeps_summaries)

    async def _run_chain(self) -> tuple[Answer, Decision | None]:
        if self.route.is_policed:
            return await run_under_managed_rule(self.tiers())
        plans = self.route.plans_with_shadows
        return await self._descend(plans, self._run_core, 0, self.e, _NO_BYPASS, self.request.sink), None

    def refuse_unheard(self, reason: str, why: str) -> DispatchResult:
        """Refuse the event before any link has run. `why` is what the census says of each link."""
        answer = Answer(Value.of(self.spec.refuse(reason), self.chain.limits.frame_bytes))
        if self.route.is_hooked or self._is_recorded_unhooked():
            with self.services.tracing(self.id, self.spec.name) if self.services.tracing else nullcontext():
                recorder = DispatchRecorder(self)
            recorder.reasons = dict.fromkeys(self.route.links, why)
            recorder.answer = answer
            recorder.close()
        return DispatchResult(self.id, self.spec, answer, self.host_core.authors)

    # For the managed rules, and for a core that runs hooks of its own.

    def tiers(self) -> TierRunner:
        return TierRunner(self, self._fold, self._run_core)

    def tiers_for_late_links(self) -> TierRunner | None:
        """Return a runner that only those `append` plugins hear whose matcher took the event once it was rewritten."""
        late = self._recorder.reached_late(self.route.plans_of("append")) if self._recorder else []
        if not late:
            return None
        return self.side_copy(audience=Audience([link.plugin for link in late])).tiers()

    def note_core_begun(self) -> None:
        self.progress.core_runs += 1
        if self.progress.core_runs == 1 and self._recorder is not None and self._recorder.is_waiting:
            self._recorder.note_waiting()  # its earlier record said that core had not begun

    # The fold.

    def _fold(self, plans: list[SegmentPlan], bottom: Bottom, e: Value, bypass: Bypass) -> Awaitable[Answer]:
        return self._descend(plans, bottom, 0, e, bypass, None)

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
        """Run everything from `plans[start]` down to the bottom, once."""
        if (recorder := self._recorder) is None:
            return Answer(None, HookFailed("the dispatch has ended"))
        jumped: list[TraceEntry] = []
        answer: Answer | None
        for index in range(start, len(plans)):
            plan = plans[index]
            translation = plan.alias and Translation(self.spec, plan.alias, e, self.chain.limits.frame_bytes)
            heard = translation.e if translation else e
            if plan.is_shadow:
                if (shadow := self._shadow(plan, heard, bypass)) is None:
                    continue
                rest = partial(self._descend, plans, bottom, index + 1, e, bypass, path=path)
                answer = await shadow.beside(rest, sink)
                break
            if not plan.could_match(heard.data):
                recorder.missed_whole(plan)
                continue
            marks = self._marks(recorder, plan)
            if plan.tier in bypass:
                skipped = Answer(None, None, recorder.bypassed(plan, heard, marks, bypass[plan.tier]))
                jumped += (translation.answer_taken_back(skipped) if translation else skipped).trace
            elif marks and not _has_hearer(plan, heard, marks):
                recorder.missed_whole(plan)
            else:
                beneath = partial(self._descend, plans, bottom, index + 1 + plan.hearing.fallbacks)
                if translation or plan.hearing.is_screening:
                    answer = await self._run_in_form(recorder, plan, translation, beneath, e, marks, bypass, path)
                else:
                    answer = await Segment(self, recorder, self.api, plan, beneath, e, marks, bypass, sink).run()
                if answer is not None:
                    break
        else:
            answer = await bottom(e, bypass, sink)
        assert answer is not None
        return Answer(answer.value, answer.error, jumped + answer.trace) if jumped else answer

    async def _run_in_form(
        self,
        recorder: DispatchRecorder,
        plan: SegmentPlan,
        translation: Translation | None,
        beneath: Descend,
        e: Value,
        marks: dict[int, Mark],
        bypass: Bypass,
        path: str,
    ) -> Answer | None:
        """Run a segment that hears an alias, or only screens. Return None if the fold is to go on without it."""
        screen = Screen(self.spec, self.chain.limits.frame_bytes) if plan.hearing.is_screening else None
        descend = screen.beneath if screen else beneath
        if translation:
            descend = translation.beneath(descend)
        heard = translation.e if translation else e
        answer = await Segment(self, recorder, self.api, plan, descend, heard, marks, bypass, None).run()
        if answer is not None and translation:
            answer = translation.answer_taken_back(answer)
        if answer is None or screen is None:
            return answer
        objection = screen.objection(answer)
        if objection == "asks":
            return screen.with_question(answer, await beneath(e, bypass, None, path))
        return answer if objection else None

    def _shadow(self, plan: SegmentPlan, e: Value, bypass: Bypass) -> Shadow | None:
        """Return the run of a hook in shadow, unless it would not hear the event or is too far behind."""
        if plan.tier in bypass or not plan.could_match(e.data):
            return None
        shadow = Shadow(self, self.api, plan, e)
        shadow.marks = self._marks(shadow.recorder, plan)
        return shadow if shadow.marks.get(0) is not HIDDEN and shadow.is_admitted() else None

    def _marks(self, recorder: DispatchRecorder, plan: SegmentPlan) -> dict[int, Mark]:
        """Mark the links that may not hear this dispatch, and those whose own `api` call has led to it."""
        request = self.request
        is_ordinary = request.origin.tier == "core" and not request.cause.hooks and request.audience is None
        if (is_ordinary and not plan.worker.has_down_plugins) or plan.role != "hooks":
            return _NO_MARKS
        marks: dict[int, Mark] = {}
        for position, link in enumerate(plan.links):
            if why := why_hidden(link, self.spec, request):
                marks[position] = HIDDEN
                recorder.reasons[link] = why
            elif (mark := reentry(link, request)) is not None:
                marks[position] = mark
        return marks

    async def _run_core(self, e: Value, bypass: Bypass, sink: Sink | None) -> Answer:
        """Run core once. An error that hooks may catch becomes the answer, and any other is raised through them."""
        spec, core, began = self.spec, self.request.core, perf_counter()
        # A plugin's own call makes this check later, where it reaches the embedder.
        if self.request.charged_plugin is None and self.services.is_closed():
            raise HostClosed("the host closed during this dispatch")
        value = failure = None
        try:
            if core is None:
                raise NoCore(f"{spec.name} reached core, and none was given; pass core= or open_host(cores=...)")
            if not self.host_core.defers_start:
                self.note_core_begun()
            result = core(e.copy())
            if sink is not None:
                result = await pump(spec, result, sink, self.chain.value_bytes)
            elif type(result) is CoroutineType or inspect.isawaitable(result):
                result = await result
            if type(result) is Declined:
                self.progress.core_runs -= 1
                result = result.result
            value = checked_result(spec, result, self.chain.value_bytes)
        except BaseException as error:
            if not isinstance(error, Exception) or self.passes_through(error):
                ms = (perf_counter() - began) * 1000
                entry = TraceEntry("engine", "core", spec.name, "rejected", "cancelled", ms, e, None)
                self.progress.cancelled_trace = [entry]
                raise
            failure = error
        outcome, reason = ("returned", None) if failure is None else ("rejected", type(failure).__name__)
        entry = TraceEntry("engine", "core", spec.name, outcome, reason, (perf_counter() - began) * 1000, e, value)
        return Answer(value, failure, [entry, *self.host_core.reruns])


def _has_hearer(plan: SegmentPlan, e: Value, marks: dict[int, Mark]) -> bool:
    return any(marks.get(at) is not HIDDEN and link.could_match(e.data) for at, link in enumerate(plan.links))
