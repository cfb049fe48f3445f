"""Drives a hook or handler to its end, one step at a time, within its budget.

`_body` wraps the plugin's function in a coroutine that also checks its answer. `attempt` resumes that coroutine with
`send`, each time inside `Meter.step`, and acts on what comes out:

- A `Value` or a `Failure`: the hook has ended, and this is the result.
- A `Call`: the hook awaits it. The run is parked until the call is ready.
- A `_Yielded`: a streaming hook has a chunk. It is handed outwards, and the run waits until another is wanted.

The budget covers the hook's own computing and its sleeps. Waiting for `next` or for any other `api` call is free. A
hook that overruns or is aborted gets one last step, in which its waits raise `Aborted`, so that its `finally` blocks
can run.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Coroutine, Generator
from time import perf_counter
from types import AsyncGeneratorType, CoroutineType
from typing import Any

from hookfold.protocol.data import InvalidData
from hookfold.protocol.events import check_chunk
from hookfold.protocol.matchers import Search, matches
from hookfold.sandbox.errors import Aborted, Denied, Stopped
from hookfold.sandbox.guards.awaiting import Pending
from hookfold.worker.base.meter import interruptible
from hookfold.worker.fold.api import ApiCall
from hookfold.worker.fold.calls import Call, NextCall, Stream, Value
from hookfold.worker.fold.failure import Failure, describe, own_frames
from hookfold.worker.fold.next import Next
from hookfold.worker.fold.recovery import fault_at_next_step, remember_timeout
from hookfold.worker.fold.run import Run, RunAborted

Body = Coroutine[Any, None, Value | Failure]

#: A handler's steps are numbered from here, so a replay finds them however many the hook took.
_HANDLER_STEPS = 1 << 40
#: A hook that keeps catching `Aborted` and waiting again is abandoned after this many times.
_MAX_ABORTED_WAITS = 100
#: None, with its msgpack encoding: the result of a stream that gave none.
_NO_RESULT = Value(None, b"\xc0")


class _Yielded:
    """Carries a streaming hook's chunk out of `_body` to `attempt`, by being awaited."""

    __slots__ = ("chunk",)

    def __init__(self, chunk: Value) -> None:
        self.chunk = chunk

    def __await__(self) -> Generator["_Yielded", None, None]:
        yield self


def attempt(
    run: Run, function: Callable[..., Any], handling: Failure | None = None
) -> Generator[None, None, Value | Failure]:
    """Run a hook until it answers or fails, and return which. Yield whenever it has to wait.

    With `handling`, the function is the handler for that failure, and gets a fresh budget of `catch_ms`. Raise
    `RunAborted` if the run is aborted.
    """
    segment = run.segment
    if handling is not None:
        run.hook_ms = run.spent_ms
        run.spent_ms = 0.0
        run.budget_ms = segment.limits.catch_ms
        run.steps = _HANDLER_STEPS
        run.stopped = None
        run.signalled = None
        run.in_handler = True
    next = Next(run, handling)
    body = _body(run, function, next)
    meter = segment.meter
    try:
        while True:
            if segment.faults and (fault := fault_at_next_step(run)):
                return fault
            reached: Any = meter.step(run, body.send, None)
            kind = type(reached)
            if run.stopped or run.spent_ms > run.budget_ms:
                failure = remember_timeout(run, run.stopped or run.overrun())
                run.start_calls()
                if kind is not Value and kind is not Failure:
                    _unwind(run, body, next, failure.message)
                return failure
            if kind is Value or kind is Failure:
                if run.unstarted and (kind is Value or handling):
                    run.drop_unstarted_next()
                answer: Value | Failure = reached
                return answer
            if run.unstarted:
                run.start_calls()
            if kind is NextCall and not reached.done:  # `wait_for`, written out: every link comes this way
                while not reached.done and not run.aborted:
                    run.parked = True
                    yield
                if run.aborted:
                    raise RunAborted
            elif kind is _Yielded:
                yield from run.emit(reached.chunk)
            elif reached.is_ready():
                segment.schedule(run)  # a loop over answered calls must not shut out the pipe
                yield
                if run.aborted:
                    raise RunAborted
            elif charged_ms := reached.charged_ms():
                budget_lasted = yield from _sleep(run, reached, charged_ms)
                if not budget_lasted:
                    message = run.overrun()
                    _unwind(run, body, next, message)
                    return Failure("timeout", message)
            else:
                yield from run.wait_for(reached)
    except RunAborted:
        assert run.aborted
        _unwind(run, body, next, run.aborted)
        raise
    finally:
        next.is_open = False


def _sleep(run: Run, call: Call, charged_ms: float) -> Generator[None, None, bool]:
    """Wait for a call that is charged to the budget, and return whether the budget lasted.

    The time asked for is charged, not the time taken, so a pause of the machine costs the hook nothing.
    """
    left_ms = run.budget_ms - run.spent_ms
    began = perf_counter()
    alarm = run.segment.set_alarm(run, left_ms) if charged_ms > left_ms else None
    try:
        while not call.done and not (alarm is not None and alarm.done):
            yield from run.park()
    finally:
        if call.error is not None or run.aborted:
            charged_ms = min(charged_ms, (perf_counter() - began) * 1000)
        run.spent_ms += min(charged_ms, left_ms)
        run.slept_ms += min(charged_ms, left_ms)
        if alarm is not None:
            alarm.abort("the wait ended")
    return charged_ms <= left_ms


def _unwind(run: Run, body: Body, next: Next, reason: str) -> None:
    """Give a hook that is cut short one last step, for its `finally` blocks. Their `api` calls still go out."""

    def raise_in_waits(body: Body) -> None:
        with contextlib.suppress(StopIteration, Aborted):
            for _ in range(_MAX_ABORTED_WAITS):
                body.throw(Aborted(reason))

    run.signalled = reason
    next.is_open = False
    run.abort_calls(reason, Call if run.aborted else ApiCall)
    if not fault_at_next_step(run):
        budget_ms = run.budget_ms
        run.stopped = None
        run.budget_ms = run.spent_ms + run.segment.limits.catch_ms
        run.segment.meter.step(run, raise_in_waits, body)
        run.budget_ms = budget_ms
    run.start_calls()


async def _body(run: Run, function: Callable[..., Any], next: Next) -> Value | Failure:
    """Call the plugin's function, and turn what it returns or raises into a `Value` or a `Failure`.

    Converting an answer or describing an error can run plugin code too. Both are done here, and so inside a step.
    """
    plan = run.segment.plan
    try:
        try:
            if plan.role == "hooks":
                answer = function(run.link.api, run.e.data, next)
            else:
                answer = function(run.link.api, run.e.data)
            while type(answer) is CoroutineType or isinstance(answer, (Call, Pending)):
                answer = await answer  # type: ignore[misc]
        except Denied as denied:
            if plan.role != "provide":
                raise
            return _accept(run, {"deny": str(denied)})
        # The usual answer is the very result of `next`, which is already checked and encoded.
        if (last := run.last) is not None and (result := last.result) is not None and answer is result.data is not None:
            return result
        if plan.role != "hooks":
            return _accept(run, {"value": answer if plan.role == "provide" else None})
        if plan.event.streams and answer is not None:
            return await _stream(run, answer)
        return _accept(run, answer)
    except BaseException as error:
        if (passing := run.call_that_raised(error)) is not None:
            return Failure("throw", str(error), passing)
        run.segment.meter.out_of_memory = isinstance(error, MemoryError)
        return Failure("throw", describe(error), frames=own_frames(error))


def _accept(run: Run, answer: object) -> Value | Failure:
    """Return the answer as a checked `Value`, or a `Failure` that says what is wrong with it."""
    if answer is None:
        remedy = "" if run.in_handler else "; return `await next(e)` or a result"
        return Failure("throw", f"returned None{remedy}")
    try:
        result = Value.from_plugin(answer, run.segment.limits.value_bytes)
        run.segment.plan.event.check_result(result.data)
    except InvalidData as error:
        return Failure("throw", f"returned the wrong shape: {error}")
    return result


async def _stream(run: Run, chunks: Any) -> Value | Failure:
    """Check each chunk of a streaming hook and hand it outwards. Return the stream's result.

    That is the value of its last `result` chunk if it yields one, or else the result of its last `next`.
    """
    if type(chunks) not in (AsyncGeneratorType, Stream):
        return _accept(run, chunks)  # a handler may end the stream with a result
    max_bytes = run.segment.limits.value_bytes
    result = None
    try:
        async for chunk in chunks:
            # A chunk that is passed on unchanged needs no new check or encoding.
            if run.just_read is not None and chunk is run.just_read[1].data:
                await _Yielded(run.just_read[1])
                continue
            try:
                value = Value.from_plugin(chunk, max_bytes)
                check_chunk(value.data)
            except InvalidData as error:
                return Failure("throw", f"yielded the wrong shape: {error}")
            if value.data["kind"] == "result":
                result = Value.from_plugin(value.data["value"], max_bytes)
            else:
                await _Yielded(value)
    finally:
        if type(chunks) is AsyncGeneratorType:
            await chunks.aclose()
    if result is None and run.last is not None:
        result = run.last.result
    return result or _NO_RESULT


_compiled = functools.lru_cache(maxsize=4096)(re.compile)


def _search(regex: Search, text: str) -> bool:
    return interruptible(_compiled(regex.pattern, regex.flags).search, text) is not None


def test_matcher(run: Run) -> bool | Failure:
    """Return whether the link's matcher matches the event, or a `Failure` if it was stopped.

    A regex can backtrack for ever, so a matcher that has one is tested in a metered step.
    """

    def test(e: object) -> bool:
        assert run.link.matcher is not None
        with contextlib.suppress(Stopped):
            return matches(run.link.matcher, e, _search)
        return False

    if fault := fault_at_next_step(run):
        return fault
    matched = run.segment.meter.step(run, test, run.e.data)
    return remember_timeout(run, f"its matcher {run.stopped}") if run.stopped else matched
