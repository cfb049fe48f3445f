"""What one dispatch writes to the census: a settle for each run of a hook, and one record of the whole.

Settles are written as the workers report them. The dispatch's record comes last, and lists the links that did not run
with the reason for each, so that a reader can account for every hook. This runs for every dispatch that is hooked, so
records are built by position and written in batches.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from time import perf_counter

import msgspec

from hookfold.host.base.folders import as_text
from hookfold.host.base.values import Answer, TraceEntry, Value
from hookfold.host.census.masking import excerpt
from hookfold.host.census.records import MISSED, VERSION, DispatchRecord, NotRun, SettleRecord
from hookfold.host.dispatch import authors
from hookfold.host.dispatch.chain import Lease, Link, SegmentPlan
from hookfold.host.dispatch.state import DispatchState
from hookfold.host.dispatch.tool_run import ToolRun, summary_of
from hookfold.protocol import verdict
from hookfold.protocol.messages import HIDDEN, Frame, Mark, Settle

_OWN_ANSWER = frozenset({"returned", "caught"})
_OFF_THE_TOOL_PATH = ToolRun()


def _label(value: object) -> str | None:
    return value[:200] if type(value) is str else None


class DispatchRecorder:
    """Writes the census records of one dispatch.

    `Dispatch.run` makes it and closes it. If the dispatch is cancelled, it lasts until every worker has said how its
    hooks ended, and only then writes the dispatch's record.
    """

    __slots__ = (
        "_dispatch",
        "answer",
        "began",
        "_tool_use_id",
        "_settled",
        "_missed_plans",
        "reasons",
        "_holders",
        "_late_lease",
        "_share",
        "_is_muted",
        "is_waiting",
    )

    def __init__(self, dispatch: DispatchState) -> None:
        self._dispatch = dispatch
        self.began = perf_counter()
        #: The dispatch sets this before `close`, unless it was cancelled.
        self.answer: Answer | None = None
        self._tool_use_id = _label(dispatch.e.data.get("tool_use_id"))
        self._settled: set[Link] = set()
        self._missed_plans: set[SegmentPlan] = set()
        #: Why a link did not run, where that is known.
        self.reasons: dict[Link, str] = {}
        #: The dispatch itself, and each of its segments that is still with a worker.
        self._holders = 1
        #: If a plugin raised the dispatch: that plugin's share of the census, and whether it has run out.
        self._share = None if dispatch.request.charged_plugin is None else dispatch.request.charged_plugin.budget.census
        self._is_muted = False
        #: Whether a `waiting` record has been written.
        self.is_waiting = False
        #: Keeps the plugins loaded while a segment outlasts the dispatch's run.
        self._late_lease: Lease | None = None

    def hold(self) -> None:
        """Put off the dispatch's record until `release`, since a segment may still have settles to report."""
        self._holders += 1

    def release(self) -> None:
        self._holders -= 1
        if not self._holders:
            self._write_dispatch()
            if self._late_lease is not None:
                self._late_lease.release()

    def close(self) -> None:
        """Note that the dispatch's own run has ended, and write its record unless a segment still holds that up."""
        self._dispatch.services.in_flight.flights.pop(self, None)
        self._holders -= 1
        if self._holders:
            self._late_lease = self._dispatch.chain.lease()
        else:
            self._write_dispatch()

    def note_waiting(self) -> None:
        """Write that the dispatch is taking long, and whether core has begun, in case the host never sees its end."""
        dispatch = self._dispatch
        self.is_waiting = True
        ms = (perf_counter() - self.began) * 1000
        tool_run = dispatch.host_core.tool_run or _OFF_THE_TOOL_PATH
        core_ran = tool_run.has_run if tool_run.is_elsewhere else dispatch.core_ran
        state = "core has begun" if core_ran else "the CLI has it" if dispatch.core_ran else "core has not begun"
        about_call: dict[str, object] = {}
        if dispatch.spec.runs_tool:
            about_call = {"origin": _origin(dispatch), "project": dispatch.services.shown_root_text}
            if dispatch.services.census.keeps_summaries:
                about_call["summary"] = summary_of(dispatch.e.data)
            if tool_run.is_spare:
                about_call["spare"] = True
        (self._share or dispatch.services.census).note(
            "waiting",
            f"{dispatch.spec.name} has been in flight for {ms:.0f}ms; {state}",
            dispatch=dispatch.id,
            event=dispatch.spec.name,
            session=dispatch.request.session,
            tool=_label(dispatch.e.data.get("tool")),
            tool_use_id=self._tool_use_id,
            core_ran=core_ran,
            total_ms=round(ms, 3),
            **about_call,
        )

    def missed_whole(self, plan: SegmentPlan) -> None:
        """Note that the event passed a plan by, without going to its worker."""
        self._missed_plans.add(plan)

    def reached_late(self, plans: list[SegmentPlan]) -> list[Link]:
        """Return these plans' links that have run, although their matcher turned the event away on another pass."""
        missed = (
            link
            for plan in plans
            for link in plan.links
            if plan in self._missed_plans or self.reasons.get(link) == MISSED
        )
        return [link for link in missed if link in self._settled]

    def bypassed(self, plan: SegmentPlan, e: Value, marks: Mapping[int, Mark], by: str) -> list[TraceEntry]:
        """Record that the plugin `by` jumped over a plan. Return a trace entry for each link that would have run."""
        event = self._dispatch.spec.name
        reason = f"bypassed by {by}"
        links = [link for at, link in enumerate(plan.links) if marks.get(at) is not HIDDEN and link.could_match(e.data)]
        self.missed_whole(plan)
        for link in links:
            self.reasons[link] = reason
            self.note("bypass", link, f"{link.plugin.name} {event} skipped: {reason}", by=by)
        return [TraceEntry(link.plugin.name, plan.tier, event, "skipped", reason, 0.0, e, None, True) for link in links]

    def reentered(self, link: Link) -> None:
        dispatch = self._dispatch
        self.reasons[link] = "re-entry"
        why = f"re-entry (its own call led to this event; origin {dispatch.request.origin.plugin})"
        self.note("re-entry", link, f"{dispatch.spec.name} skipped: {why}")

    def settle(self, plan: SegmentPlan, settles: Sequence[Settle], *, abandoned: bool = False) -> None:
        """Write a record for each settle. `abandoned` says that the event goes on without them, their worker lost."""
        if self._share is not None and not self._may_write(len(settles)):
            return
        dispatch = self._dispatch
        spec = dispatch.spec
        census = dispatch.services.census
        links = plan.links
        budget_ms = plan.limits.hook_ms
        now = datetime.now(UTC)
        run = census.run
        seq = census.seq
        records = []
        notable = []
        for settle in settles:
            link = links[settle.link]
            self._settled.add(link)
            seq += 1
            # `x * 1000 // 1 / 1000` cuts to three decimals, and is cheaper than `round`.
            # fmt: off
            record = SettleRecord(
                VERSION, now, run, seq, "settle",
                f"{link.settled_text}{settle.total_ms:.1f}ms (worker hop, next() included)",
                dispatch.id, link.plugin.name, link.name, plan.tier, spec.name, settle.outcome,
                settle.refused and settle.outcome in _OWN_ANSWER,
                settle.self_ms * 1000 // 1 / 1000, settle.total_ms * 1000 // 1 / 1000, budget_ms,
                dispatch.request.session, self._tool_use_id,
            )
            # fmt: on
            if settle.outcome != "passed":
                record.reason = settle.reason and excerpt("reason", settle.reason)
                is_unjudged = verdict.went_on_unjudged(
                    spec, link.fail, settle.failure_cause, settle.outcome, settle.called
                )
                is_unjudged |= abandoned and spec.refusal is not None
                record.failed_open = is_unjudged and plan.role == "hooks" and not settle.refused
                notable.append((link, settle))
            records.append(self._as_shadow(record) if link.plugin.is_shadow else record)
        census.seq = seq
        census.write(records, has_quotes=plan.is_shadow or any(settle.reason for _, settle in notable))
        if self._share is not None:
            self._share.charge()
        for link, settle in notable:
            self._note_trouble(plan, link, settle)

    def _as_shadow(self, record: SettleRecord) -> SettleRecord:
        """Mark a settle as a shadow's, which refuses nothing and lets nothing through."""
        record.shadow = True
        record.refused = False
        record.failed_open = False
        return record

    def _note_trouble(self, plan: SegmentPlan, link: Link, settle: Settle) -> None:
        """Write the further records that a settle calls for: a failure, a re-entry, or a refusal that came too late."""
        name = link.plugin.name
        spec = self._dispatch.spec
        if settle.failure == "re-entry" and settle.outcome != "caught":
            self.reentered(link)
        elif settle.failure:
            msg = f"hook failed: {name}: {settle.reason} ({spec.name}; {_consequence(plan, link, settle)})"
            self.note(
                "failure", link, msg, error=settle.failure, outcome=settle.outcome, **_traceback(link, settle.frames)
            )
        if settle.handler_failure:
            msg = f"handler failed: {name}: {settle.handler_failure} ({spec.name}; it counts as absent)"
            frames = _traceback(link, settle.handler_frames)
            self.note("failure", link, msg, error="handler", outcome=settle.outcome, **frames)
        if settle.outcome == "returned" and settle.refused and settle.ran and spec.side_effect and not plan.is_shadow:
            self.note(
                "warning", link, f"{name} refused {spec.name} after next(): core had already run, and is not undone"
            )

    def note(self, kind: str, link: Link, msg: str, **fields: object) -> None:
        dispatch = self._dispatch
        (self._share or dispatch.services.census).note(
            kind,
            msg,
            dispatch=dispatch.id,
            plugin=link.plugin.name,
            hook=link.name,
            tier=link.plugin.tier,
            event=dispatch.spec.name,
            session=dispatch.request.session,
            tool_use_id=self._tool_use_id,
            **fields,
        )

    def _may_write(self, records: int) -> bool:
        """Return whether the plugin's share has room for these records.

        Once a settle is left out, so is the dispatch's record, or a reader would take that hook for absent.
        """
        assert self._share is not None
        if self._is_muted:
            self._share.count(records)
        else:
            self._is_muted = not self._share.admits(records)
        return not self._is_muted

    def _write_dispatch(self) -> None:
        if self._share is not None and not self._may_write(1):
            return
        dispatch = self._dispatch
        census = dispatch.services.census
        spec = dispatch.spec
        answer = self.answer
        error = None
        if answer is None:
            error = "cancelled"
        elif answer.error is not None:
            error = type(answer.error).__name__
        result = answer and answer.value
        refusal = spec.refusal_in(result.data) if result and spec.refusal else None
        refused = refusal is not None
        core_ran = dispatch.core_ran
        what_core_did = "ran" if core_ran else "did not run"
        call_verdict = None
        if spec.runs_tool:
            tool_run = dispatch.host_core.tool_run or _OFF_THE_TOOL_PATH
            call_verdict = tool_run.verdict(has_reached_core=core_ran, is_cancelled=answer is None)
            core_ran = call_verdict == "ran"
            what_core_did = "ran" if core_ran else "may have run" if call_verdict == "unknown" else "did not run"
        ms = (perf_counter() - self.began) * 1000
        if error:
            ending = f"ended by {error}"
        elif refused:
            ending = "refused"
        else:
            ending = "answered"
        census.seq += 1
        # fmt: off
        record = DispatchRecord(
            VERSION, datetime.now(UTC), census.run, census.seq, "dispatch",
            f"{spec.name} {ending} in {ms:.1f}ms; core {what_core_did}",
            dispatch.id, spec.name, dispatch.request.session, _origin(dispatch),
            _label(dispatch.e.data.get("tool")), self._tool_use_id, core_ran, refused, ms * 1000 // 1 / 1000,
            self._not_run(), error, dispatch.request.cause.dispatch,
        )
        # fmt: on
        if refused or spec.decides or dispatch.host_core.authors is not authors.NOBODY or (answer and answer.trace[1:]):
            self._name_authors(record, refusal)  # most dispatches that no hook heard have none to name
        if spec.runs_tool or spec.session:
            record.project = dispatch.services.shown_root_text
        if call_verdict is not None:
            record.verdict = call_verdict
            self._describe_call(record)
        has_quotes = bool(record.summary or record.asked_for or record.refusal or dispatch.route.absent or self.reasons)
        if census.wants_contents:
            contents = {"input": dispatch.e.copy(), "result": result and result.copy()}
            contents |= {
                "cwd": dispatch.request.cwd and as_text(dispatch.request.cwd),
                "root": dispatch.services.shown_root_text,
            }
            census.write((record,), (msgspec.structs.replace(record, **contents),), has_quotes=has_quotes)
        else:
            census.write((record,), has_quotes=has_quotes)
        if self._share is not None:
            self._share.charge()

    def _describe_call(self, record: DispatchRecord) -> None:
        """Add what only a tool call's record has. Its summary is of the call as it reached the tool."""
        dispatch, answer = self._dispatch, self.answer
        tool_run = dispatch.host_core.tool_run or _OFF_THE_TOOL_PATH
        record.spare = tool_run.is_spare
        if (lifts := dispatch.request.lifts) is not None and lifts.granted:
            record.allowed_once = lifts.plugins
        if record.verdict == "refused" and not record.refused and answer and answer.value:
            ended = authors.DispatchResult(dispatch.id, dispatch.spec, answer)
            record.refused_by = authors.author(ended, authors.substance, None)
            record.refusal = "it answered in the tool's place"
        if dispatch.services.census.keeps_summaries:
            record.summary = asked_for = summary_of(dispatch.e.data)
            last = answer.trace[-1]._received if answer and answer.trace and record.rewritten_by else None
            if final := tool_run.e or (last and last.is_sound() and last.data):
                record.summary = summary_of(final)
                record.asked_for = asked_for if asked_for != record.summary else None

    def _name_authors(self, record: DispatchRecord, refusal: str | None) -> None:
        dispatch, answer = self._dispatch, self.answer
        census, spec, result = dispatch.services.census, dispatch.spec, answer and answer.value
        ended = authors.DispatchResult(dispatch.id, spec, answer or Answer(None), dispatch.host_core.authors)
        record.rewritten_by = authors.rewriters(ended) or None
        record.asked_by = ended.within_core.asked_by
        if refusal is not None:
            record.refused_by = authors.refuser(ended)
            record.refusal = census.reason(refusal)
        elif result and spec.refusal == "decision":
            decision = result.data.get("decision") or "allow"
            record.asked_by = authors.asker(ended) if decision == "ask" else None
            record.overridden = authors.overridden(ended, decision) or None
        elif not (spec.decides or spec.streams):
            record.result_rewritten_by = authors.result_rewriters(ended) or None

    def _not_run(self) -> list[NotRun] | msgspec.Raw:
        """Return the links that did not settle, each with its reason. The two commonest lists were made in advance."""
        route = self._dispatch.route
        if len(self._settled) == len(route.links):
            return route.absent
        if len(self._missed_plans) == len(route.plans) and not self._settled and not self.reasons:
            return route.all_missed
        return [
            link.not_run(self.reasons.get(link) or (MISSED if plan in self._missed_plans else "it was not reached"))
            for plan in route.plans
            for link in plan.links
            if link not in self._settled
        ] + route.absent


def _origin(dispatch: DispatchState) -> dict[str, str]:
    origin = dispatch.request.origin
    if origin.surface is None:
        return {"plugin": origin.plugin, "tier": origin.tier}
    return {"plugin": origin.plugin, "tier": origin.tier, "surface": origin.surface}


def _traceback(link: Link, frames: Sequence[Frame]) -> dict[str, list[str]]:
    source = link.plugin.source
    places = [(frame, source.line(frame.file, frame.line)) for frame in frames]
    lines = [excerpt("reason", f"{at.file}:{at.line} in {at.function}: {text}") for at, text in places]
    return {"traceback": lines} if lines else {}


def _consequence(plan: SegmentPlan, link: Link, settle: Settle) -> str:
    """Return what a hook's failure meant for the event, in the census's words."""
    if plan.is_shadow:
        return "it is in shadow, so nothing changes"
    if plan.role != "hooks":
        return "its caller gets the error" if plan.role == "provide" else "this firing of its timer is lost"
    by_handler = link.catches and not settle.handler_failure
    return verdict.consequence(settle.outcome, called=settle.called, fail=link.fail, by_handler=by_handler)
