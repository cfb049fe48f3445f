"""The link rule: call the hook, check its answer, and if it fails, ask its handler or let what is beneath stand."""

from collections.abc import Generator

from hookfold.protocol.events import ALREADY_RAN, STRICTNESS
from hookfold.protocol.messages import Error, Outcome
from hookfold.worker.calls import NextCall, Value
from hookfold.worker.failure import Failure
from hookfold.worker.replay import stand_in
from hookfold.worker.run import Cut, Run, Waiting
from hookfold.worker.stepping import attempt, test_matcher


def fold(run: Run) -> Waiting:
    link, segment = run.link, run.segment
    if run.aborted:
        return  # before its first step, so it never started
    try:
        verdict = test_matcher(run) if link.has_regex and run.position not in segment.down else True
        if verdict is False:
            segment.pass_over(run)
            return
        answer: Value | Failure
        if verdict is not True:
            answer = verdict
        elif run.position in segment.marks:
            answer = Failure(
                "re-entry", f"re-entry (its own frame is being dispatched; origin {segment.origin.plugin})"
            )
        elif run.position in segment.down:
            answer = stand_in(run)
        else:
            answer = yield from attempt(run, link.hook)
            if link.tightens_only:
                answer = yield from _tighten(run, answer)
        if isinstance(answer, Value):
            run.settle("passed" if run.last is not None and answer is run.last.result else "returned", answer)
        else:
            yield from _fail(run, answer)
    except Cut:
        assert run.aborted
        run.abort_calls(run.aborted, NextCall)
        run.settle("rejected", None, Error("Aborted", run.aborted))


def _fail(run: Run, failure: Failure) -> Waiting:
    link, segment = run.link, run.segment
    run.failure = failure
    if failure.passing is not None:
        run.last = failure.passing
    called = run.last is not None
    yield from run.let_calls_stand()
    if segment.plan.role != "hooks":
        outcome: Outcome = "expired" if failure.kind == "timeout" else "rejected"
        run.settle(outcome, None, Error("ApiError", f"{link.name} failed: {failure.message}"))
        return

    if link.handler is not None and (failure.kind != "re-entry" or segment.asks_handler(run.position)):
        answer = yield from attempt(run, link.handler, handling=failure)
        if link.tightens_only:
            answer = yield from _tighten(run, answer)
        if isinstance(answer, Value):
            run.settle("caught", answer, called=called)
            return
        run.handler_failure = None if answer.passing is not None else answer.message
        yield from run.let_calls_stand()

    streams = segment.plan.event.streams
    core_raised = failure.passing is not None or (not streams and run.last is not None and run.last.error is not None)
    if link.closed and not core_raised and (failure.kind != "re-entry" or segment.refuses_reentry(link)):
        _refuse(run, failure, called)
        return

    beneath = run.call_next(run.e) if run.last is None else run.last
    run.start_calls()
    yield from run.pass_on(beneath)
    if failure.kind == "timeout":
        outcome = "expired"
    else:
        outcome = "skipped" if not called else "kept" if beneath.error is None else "rejected"
    run.settle(outcome, beneath.result, beneath.error, called)


def _refuse(run: Run, failure: Failure, called: bool) -> None:
    spec = run.segment.plan.event
    reason = f"{run.link.name} failed closed: {failure.message}"
    if not spec.refusal:
        run.settle("caught", None, Error("HookFailed", reason), called)
        return
    refusal = spec.refuse(f"{reason} ({ALREADY_RAN})" if run.ran else reason)
    run.settle("caught", Value.from_plugin(refusal, run.segment.limits.value_bytes), called=called)


def _tighten(run: Run, answer: Value | Failure) -> Generator[None, None, Value | Failure]:
    """On tool.check, anything short of a denial has to be at least as strict as what is beneath."""
    if isinstance(answer, Failure) or answer.data["decision"] == "deny":
        return answer
    beneath = run.call_next(run.e) if run.last is None else run.last
    run.start_calls()
    yield from run.wait_for(beneath)
    if beneath.result is None:
        return Failure("throw", "core raised, so there is no decision to tighten", beneath)
    decision, below = answer.data["decision"], beneath.result.data["decision"]
    if STRICTNESS[decision] >= STRICTNESS[below]:
        return answer
    return Failure("throw", f"it may not loosen {below!r} to {decision!r} without `approve = true` in [permissions]")
