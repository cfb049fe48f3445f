"""The link rule: what one link does with an event, and what stands if its hook fails.

1. If the matcher has a regex, test it. On a miss, the event goes to the next link as if this one were not there.
2. Run the hook. If it gives a valid answer, the link settles with that.
3. Otherwise wait for the `next` calls that the hook had made, so that nothing beneath has to run twice.
4. Ask the hook's `.catch` handler, if it has one. If that answers, the link settles as `caught`.
5. Otherwise `protocol/verdict.py` decides. Either the link refuses, or what is beneath stands: the result of the hook's
   last `next`, or of a new one with the unchanged event if it made none.

A link that is re-entered, or that the host has said is `down`, fails at step 2 without running its hook. If
the host has said that a link is `lifted`, its own refusal or question at step 2 gives way to what is beneath.

The functions here are generators, which yield whenever the run must wait. `Segment.work` resumes them.
"""

from collections.abc import Generator

from hookfold.protocol import verdict
from hookfold.protocol.messages import Error, Imposed
from hookfold.protocol.verdict import FailureCause, Outcome, Verdict
from hookfold.worker.fold.calls import NextCall, Value
from hookfold.worker.fold.failure import Failure
from hookfold.worker.fold.recovery import stand_in
from hookfold.worker.fold.run import Run, RunAborted, Waiting
from hookfold.worker.fold.stepping import attempt, test_matcher


def fold(run: Run) -> Waiting:
    """Take one run through the link rule, until it settles or its matcher misses."""
    link = run.link
    segment = run.segment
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
            answer = Failure("re-entry", f"re-entry (its own call led to this event; origin {segment.origin.plugin})")
        elif run.position in segment.down:
            answer = stand_in(run)
        else:
            answer = yield from attempt(run, link.hook)
            if segment.lifted and run.position in segment.lifted:
                answer = yield from _without_objection(run, answer)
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
    """Settle a run whose hook has failed: steps 3 to 5 of the link rule."""
    link = run.link
    segment = run.segment
    run.failure_cause = cause = _cause_of(run, failure)
    if cause is FailureCause.HINDERED:
        failure.message = f"{failure.message} ({run.hindrance})"
    run.failure = failure
    if failure.passing is not None:
        run.last = failure.passing
    called = run.last is not None
    yield from run.wait_after_failure()
    # A provider or a timer has no handler, and nothing beneath it.
    if segment.plan.role != "hooks":
        outcome: Outcome = "expired" if failure.kind == "timeout" else "rejected"
        kind = "Hindered" if cause is FailureCause.HINDERED else "ApiError"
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

    run.failure_cause = cause = _cause_of(run, failure)  # its handler may have been hindered too
    if run.last is not None and run.last.error is not None and not segment.plan.event.streams:
        cause = FailureCause.CORE_RAISED
    stands = verdict.verdict(segment.plan.event, link.fail, cause)
    if stands is not Verdict.BENEATH:
        _refuse(run, stands, cause, failure, called)
        return

    beneath = run.call_next(run.e) if run.last is None else run.last
    run.start_calls()
    yield from run.pass_on(beneath)
    outcome = verdict.outcome(stands, failure.kind, called=called, raised=beneath.error is not None)
    run.settle(outcome, beneath.result, beneath.error, called)


def _cause_of(run: Run, failure: Failure) -> FailureCause:
    """Return whose doing the failure was, which decides whether the hook may be passed over."""
    if failure.passing is not None:
        return FailureCause.CORE_RAISED
    if (mark := run.segment.marks.get(run.position)) is not None and mark.failure_cause is not None:
        return mark.failure_cause
    return FailureCause.OWN_FAULT if run.hindrance is None else FailureCause.HINDERED


def _refuse(run: Run, stands: Verdict, cause: FailureCause, failure: Failure, called: bool) -> None:
    """Settle with a refusal on the failed hook's behalf, or with HookFailed if the event cannot be refused."""
    plan = run.segment.plan
    why = failure.message
    if run.ran and plan.event.hides_errors and plan.tier == "append" and failure.kind == "throw":
        # Give only the error's type: its text may quote what the hook was meant to remove.
        why = f"{why.partition(':')[0]} (details are in the census)"
    reason = verdict.reason(run.link.name, run.link.fail, why)
    outcome = verdict.outcome(stands, failure.kind, called=called)
    if stands is Verdict.RAISE:
        run.settle(outcome, None, Error("HookFailed", reason), called)
        return
    refusal = verdict.refusal(run.segment.plan.event, reason, acted=run.ran)
    answer = Value.from_plugin(refusal, run.segment.limits.value_bytes)
    answer.imposed = Imposed(cause, run.ran)
    run.settle(outcome, answer, called=called)


def _without_objection(run: Run, answer: Value | Failure) -> Generator[None, None, Value | Failure]:
    """Return what is beneath in place of a refusal or a question. A result that the hook withholds stays withheld."""
    event = run.segment.plan.event
    if isinstance(answer, Failure) or not event.objects(answer.data):
        return answer
    if (run.ran and event.runs_tool) or (run.last is not None and run.last.result is None):
        return answer
    beneath = run.call_next(run.e) if run.last is None else run.last
    run.start_calls()
    yield from run.wait_for(beneath)
    return beneath.result or Failure("throw", "what is beneath it raised an error", beneath)


def _check_against_beneath(run: Run, answer: Value | Failure) -> Generator[None, None, Value | Failure]:
    """Return the answer that stands once the links beneath are consulted, where it may not hide theirs.

    Any link's `ask` gives way to a denial. A link that may only tighten fails if it is looser in any other way.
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
        return Failure(
            "throw", "the check beneath it raised an error, so its decision cannot be compared with that one", beneath
        )
    if not verdict.loosens(answer.data, beneath.result.data):
        return answer
    if is_asking:
        return beneath.result
    decision = answer.data["decision"]
    below = beneath.result.data["decision"]
    return Failure("throw", f"it may not loosen {below!r} to {decision!r} without `approve = true` in [permissions]")
