"""Steps a hook or handler to its end, within its budget."""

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
from hookfold.worker.fold.run import RunAborted, Run

Body = Coroutine[Any, None, Value | Failure]

#: A handler's steps are numbered from here, so a replay finds them however many the hook took.
_HANDLER_STEPS = 1 << 40
_MAX_ABORTED_WAITS = 100
_NO_RESULT = Value(None, b"\xc0")


class _Yielded:
    __slots__ = ("chunk",)

    def __init__(self, chunk: Value) -> None:
        self.chunk = chunk

    def __await__(self) -> Generator["_Yielded", None, None]:
        yield self


def attempt(
    run: Run, function: Callable[..., Any], handling: Failure | None = None
) -> Generator[None, None, Value | Failure]:
    segment = run.segment
    if handling is not None:
        run.hook_ms, run.spent_ms, run.budget_ms = run.spent_ms, 0.0, segment.limits.catch_ms
        run.steps, run.stopped, run.signalled, run.in_handler = _HANDLER_STEPS, None, None, True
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
            elif not (charged_ms := reached.charged_ms()):
                yield from run.wait_for(reached)
            elif not (yield from _sleep(run, reached, charged_ms)):
                _unwind(run, body, next, message := run.overrun())
                return Failure("timeout", message)
    except RunAborted:
        assert run.aborted
        _unwind(run, body, next, run.aborted)
        raise
    finally:
        next.is_open = False


def _sleep(run: Run, call: Call, charged_ms: float) -> Generator[None, None, bool]:
    """Gives whether the budget lasted. The time asked for is charged, not the time taken, so a pause costs nothing."""
    left_ms, began = run.budget_ms - run.spent_ms, perf_counter()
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
    """The one last step, for `finally` blocks. The `api` calls that they make still go out."""

    def raise_in_waits(body: Body) -> None:
        with contextlib.suppress(StopIteration, Aborted):
            for _ in range(_MAX_ABORTED_WAITS):
                body.throw(Aborted(reason))

    run.signalled = reason
    next.is_open = False
    run.abort_calls(reason, Call if run.aborted else ApiCall)
    if not fault_at_next_step(run):
        budget_ms, run.stopped = run.budget_ms, None
        run.budget_ms = run.spent_ms + run.segment.limits.catch_ms
        run.segment.meter.step(run, raise_in_waits, body)
        run.budget_ms = budget_ms
    run.start_calls()


async def _body(run: Run, function: Callable[..., Any], next: Next) -> Value | Failure:
    """All that can run plugin code happens in here, and so inside a step: the call, the conversion, the message."""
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
    if type(chunks) not in (AsyncGeneratorType, Stream):
        return _accept(run, chunks)  # a handler may end the stream with a result
    max_bytes, result = run.segment.limits.value_bytes, None
    try:
        async for chunk in chunks:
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
    """A regex can backtrack for ever, so a matcher that has one is a step like any other."""

    def test(e: object) -> bool:
        assert run.link.matcher is not None
        with contextlib.suppress(Stopped):
            return matches(run.link.matcher, e, _search)
        return False

    if fault := fault_at_next_step(run):
        return fault
    matched = run.segment.meter.step(run, test, run.e.data)
    return remember_timeout(run, f"its matcher {run.stopped}") if run.stopped else matched
