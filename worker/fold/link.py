"""The link rule: call the hook, check its answer, and if it fails, ask its handler or let what is beneath stand."""

from collections.abc import Generator

from hookfold.protocol import verdict
from hookfold.protocol.messages import Error, Imposed
from hookfold.protocol.verdict import FailureCause, Outcome, Verdict
from hookfold.worker.fold.calls import NextCall, Value
from hookfold.worker.fold.failure import Failure
from hookfold.worker.fold.recovery import stand_in
from hookfold.worker.fold.run import RunAborted, Run, Waiting
from hookfold.worker.fold.stepping import attempt, test_matcher


def fold(run: Run) -> Waiting:
    link, segment = run.link, run.segment
    if run.aborted:
        return  # before its first step, so it never started
    try:
        matched = test_matcher(run) if link.has_regex and run.position not in segment.down else True
        if matched is False:
            segment.pass_over(run)
            return
        answer: Value | Failure
        if matched is not True:
            answer = matched
        elif run.position in segment.marks:
            answer = Failure(
                "re-entry", f"re-entry (its own frame is being dispatched; origin {segment.origin.plugin})"
            )
        elif run.position in segment.down:
            answer = stand_in(run)
        else:
            answer = yield from attempt(run, link.hook)
            if segment.plan.event.ask_yields_to_denial:
                answer = yield from _check_against_beneath(run, answer)
        if isinstance(answer, Value):
            run.settle("passed" if run.last is not None and answer is run.last.result else "returned", answer)
        else:
            yield from _fail(run, answer)
    except RunAborted:
        assert run.aborted
        run.abort_calls(run.aborted, NextCall)
        run.settle("rejected", None, Error("Aborted", run.aborted))


def _fail(run: Run, failure: Failure) -> Waiting:
    link, segment = run.link, run.segment
    run.failure_cause = failure_cause = _cause_of(run, failure)
    if failure_cause is FailureCause.HINDERED:
        failure.message = f"{failure.message} ({run.hindrance})"
    run.failure = failure
    if failure.passing is not None:
        run.last = failure.passing
    called = run.last is not None
    yield from run.wait_after_failure()
    if segment.plan.role != "hooks":
        outcome: Outcome = "expired" if failure.kind == "timeout" else "rejected"
        kind = "Hindered" if failure_cause is FailureCause.HINDERED else "ApiError"
        run.settle(outcome, None, Error(kind, f"{link.name} failed: {failure.message}"))
        return

    if link.handler is not None and (failure.kind != "re-entry" or segment.asks_handler(run.position)):
        answer = yield from attempt(run, link.handler, handling=failure)
        if segment.plan.event.ask_yields_to_denial:
            answer = yield from _check_against_beneath(run, answer)
        if isinstance(answer, Value):
            run.settle("caught", answer, called=called)
            return
        run.handler_failure = None if answer.passing is not None else answer
        yield from run.wait_after_failure()

    run.failure_cause = failure_cause = _cause_of(run, failure)  # its handler may have been hindered too
    if run.last is not None and run.last.error is not None and not segment.plan.event.streams:
        failure_cause = FailureCause.CORE_RAISED
    stands = verdict.verdict(segment.plan.event, link.fail, failure_cause)
    if stands is not Verdict.BENEATH:
        _refuse(run, stands, failure_cause, failure, called)
        return

    beneath = run.call_next(run.e) if run.last is None else run.last
    run.start_calls()
    yield from run.pass_on(beneath)
    outcome = verdict.outcome(stands, failure.kind, called=called, raised=beneath.error is not None)
    run.settle(outcome, beneath.result, beneath.error, called)


def _cause_of(run: Run, failure: Failure) -> FailureCause:
    if failure.passing is not None:
        return FailureCause.CORE_RAISED
    if (mark := run.segment.marks.get(run.position)) is not None and mark.failure_cause is not None:
        return mark.failure_cause
    return FailureCause.OWN_FAULT if run.hindrance is None else FailureCause.HINDERED


def _refuse(run: Run, stands: Verdict, failure_cause: FailureCause, failure: Failure, called: bool) -> None:
    plan, why = run.segment.plan, failure.message
    if run.ran and plan.event.hides_errors and plan.tier == "append" and failure.kind == "throw":
        why = f"{why.partition(':')[0]}, of which the census has the rest"  # it may quote what the hook was to remove
    reason = verdict.reason(run.link.name, run.link.fail, why)
    outcome = verdict.outcome(stands, failure.kind, called=called)
    if stands is Verdict.RAISE:
        run.settle(outcome, None, Error("HookFailed", reason), called)
        return
    refusal = verdict.refusal(run.segment.plan.event, reason, acted=run.ran)
    answer = Value.from_plugin(refusal, run.segment.limits.value_bytes)
    answer.imposed = Imposed(failure_cause, run.ran)
    run.settle(outcome, answer, called=called)


def _check_against_beneath(run: Run, answer: Value | Failure) -> Generator[None, None, Value | Failure]:
    """Consult the links beneath where a decision may not hide theirs.

    Any link's `ask` gives way to a denial. A link that only tightens fails if it is looser in any other way.
    """
    if isinstance(answer, Failure):
        return answer
    is_asking = verdict.must_consult(run.segment.plan.event, answer.data)
    if not (is_asking or (run.link.tightens_only and verdict.loosens(answer.data, None))):
        return answer
    beneath = run.call_next(run.e) if run.last is None else run.last
    run.start_calls()
    yield from run.wait_for(beneath)
    if beneath.result is None:
        if not run.link.tightens_only and beneath.error is not None and beneath.error.kind == "NoCore":
            return answer  # every link passed it on, and the embedder has no check of its own
        return Failure("throw", "core raised, so there is no decision to tighten", beneath)
    if not verdict.loosens(answer.data, beneath.result.data):
        return answer
    if is_asking:
        return beneath.result
    decision, below = answer.data["decision"], beneath.result.data["decision"]
    return Failure("throw", f"it may not loosen {below!r} to {decision!r} without `approve = true` in [permissions]")
