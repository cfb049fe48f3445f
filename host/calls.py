"""The calls that a segment makes to the host: `next` beneath its last link, `api` calls, and alarms."""

import functools
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Literal

import anyio

from hookfold.host import api_calls, checks
from hookfold.host.errors import HookFailed, HostClosed
from hookfold.host.plugin import Plugin
from hookfold.host.values import Answer, Value
from hookfold.protocol import messages
from hookfold.protocol.framing import ProtocolError

if TYPE_CHECKING:
    from hookfold.host.segment import Segment

#: A `quick` call runs in the order in which its hook made it, cannot be cancelled, and ends before the dispatch does.
#: A `long` one may outlive the dispatch. A `wait` ends with it.
Kind = Literal["next", "quick", "long", "wait"]
Work = Callable[[], Awaitable[Answer]]

_QUICK = ("fs.", "store.", "state.", "env.", "ui.toast", "ui.log", "ui.status", "clock.after", "clock.every")


class Call:
    """`id` is the worker's number for it while the worker awaits it, and otherwise 0."""

    __slots__ = (
        "kind",
        "input",
        "work",
        "id",
        "answer",
        "scope",
        "is_cancelled",
        "feed",
        "plugin",
        "is_detached",
        "ended",
    )

    def __init__(self, kind: Kind, e: Value | None, work: Work | None = None) -> None:
        self.kind, self.input, self.work = kind, e, work
        self.id = 0
        self.answer: Answer | None = None
        self.scope: anyio.CancelScope | None = None
        self.is_cancelled = self.is_detached = False
        self.feed: Feed | None = None
        self.plugin: Plugin | None = None
        self.ended: anyio.Event | None = None

    def cancel(self) -> None:
        if self.kind != "quick":
            self.is_cancelled = True
            if self.scope is not None:
                self.scope.cancel()


class Feed:
    """The chunks of a streaming `next`, kept until the worker is done with them in case it is lost."""

    def __init__(self, segment: "Segment", call: Call) -> None:
        self._segment, self._call = segment, call
        self._room = segment.dispatch.engine.loop.bell()
        self.chunks: deque[Value] = deque()
        self.consumed = 0

    async def send(self, chunk: Value) -> None:
        while len(self.chunks) >= messages.WINDOW:
            await self._room.wait()
        self.chunks.append(chunk)
        if self._call.id:
            self._segment.send(messages.Chunk(self._segment.id, self._call.id, chunk.blob))
        else:
            self._segment.bell.ring()

    def take(self) -> Value:
        self.consumed += 1
        self._room.ring()
        return self.chunks.popleft()


class Calls:
    def __init__(self, segment: "Segment") -> None:
        self._segment = segment
        self._running: set[Call] = set()
        self._last_id = 0
        self._last_quick: dict[int, anyio.Event] = {}
        #: By the worker's number: the calls that it is waiting for, and every `next` that it has made.
        self.awaited: dict[int, Call] = {}
        self.nexts: dict[int, Call] = {}
        #: What a `Ref` can name.
        self.held: dict[int, Value] = {0: segment.e}
        #: How many `next` calls are running, and how many of those and of quick ones.
        self.descending = self.blocking = 0

    def call_next(self, message: messages.CallNext) -> None:
        segment = self._segment
        e, bypass = checks.call_next(segment, message)
        self._take_id(message.call)
        if segment.is_aborted:
            return
        if (call := segment.memory.recall_next(message.path, e)) is None:
            call = Call("next", e)
            call.feed = None if segment.sink is None else Feed(segment, call)
            call.work = functools.partial(segment.dispatch.descend, segment.index + 1, e, bypass, call.feed)
            segment.memory.remember_next(message.path, call)
            self._start(call)
        elif call.input is not None and call.input.blob != e.blob:
            segment.diverged(None, "it passed another event to next(), and got the result of the first")
        self.nexts[message.call] = call
        if segment.memory.is_complete:
            self.held[message.call] = e
        self._await(message.call, call)

    def call_api(self, message: messages.CallApi) -> None:
        segment = self._segment
        link, e = checks.call_api(segment, message)
        self._take_id(message.call)
        spec = segment.dispatch.seating.events.get(message.method)
        key = segment.memory.api_key(message, is_read=spec is None or not spec.side_effect)
        if (call := segment.memory.recall(key)) is None:
            method = message.method
            call = Call("wait" if method == "clock.sleep" else "quick" if method.startswith(_QUICK) else "long", e)
            call.plugin = link.plugin
            work = api_calls.prepare(segment.dispatch, link, method, e, message.timer)
            call.work = functools.partial(_after, self._last_quick.get(message.link), work)
            if call.kind == "quick":
                call.ended = self._last_quick[message.link] = anyio.Event()
            if not message.timer:  # a timer is lost with its worker, so a replay sets it again
                segment.memory.remember(key, call)
            segment.dispatch.seating.hold()
            self._start(call)
        elif call.input is not None and call.input.blob != e.blob:
            segment.diverged(
                message.link, f"it called api.{message.method} with other arguments; the first call stands"
            )
        self._await(message.call, call)

    def set_alarm(self, alarm: messages.Alarm) -> None:
        self._take_id(alarm.call)
        clock = self._segment.dispatch.engine.clock

        async def ring() -> Answer:
            await clock.sleep(alarm.ms)
            return Answer(None)

        self._start(call := Call("wait", None, ring))
        self._await(alarm.call, call)

    def cancel(self, call_id: int) -> None:
        if (call := self.awaited.pop(call_id, None)) is not None:
            call.id = 0
            call.cancel()

    def credit(self, credit: messages.Credit) -> None:
        if (call := self.nexts.get(credit.call)) is None or call.feed is None:
            if self._segment.is_aborted:
                return
            raise ProtocolError("it gave credit for a stream that does not exist")
        if credit.consumed > call.feed.consumed + len(call.feed.chunks):
            raise ProtocolError("it gave credit for chunks that it was not sent")
        while call.feed.consumed < credit.consumed:
            self._segment.memory.is_complete = False
            call.feed.take()

    def _take_id(self, call_id: int) -> None:
        if call_id <= self._last_id:
            raise ProtocolError("it used a call's number twice")
        self._last_id = call_id

    def _start(self, call: Call) -> None:
        segment = self._segment
        limit = segment.leg.limits.calls_in_flight
        if len(self._running) > 2 * limit * len(segment.leg.links):
            call.work = functools.partial(_too_many, limit)
        self._running.add(call)
        self.descending += call.kind == "next"
        self.blocking += call.kind in ("next", "quick")
        if not (call.kind == "next" and segment.offer_inline(call)):
            segment.dispatch.engine.spawn(self._perform_in_child, call, context=segment.dispatch.context)

    def _await(self, call_id: int, call: Call) -> None:
        call.id = call_id
        self.awaited[call_id] = call
        for chunk in call.feed.chunks if call.feed else ():
            self._segment.send(messages.Chunk(self._segment.id, call_id, chunk.blob))
        if call.answer is not None:
            self._reply(call)

    async def perform(self, call: Call) -> None:
        answer = None
        try:
            if call.work is not None and not call.is_cancelled:
                with self._segment.worker.engine.loop.cancel_scope() as call.scope:
                    answer = await call.work()
        except BaseException as error:
            # Before the call ends, or the worker would take it for core's error, which a hook can swallow.
            self._segment.interrupt(HostClosed("the host closed") if self._segment.worker.engine.is_closed else error)
            raise
        finally:
            self.finish(call, answer)

    async def _perform_in_child(self, call: Call) -> None:
        try:
            await self.perform(call)
        except BaseException:
            await anyio.lowlevel.checkpoint_if_cancelled()  # anything else is now the dispatch's to raise

    def finish(self, call: Call, answer: Answer | None) -> None:
        if call not in self._running:
            return
        segment = self._segment
        self._running.remove(call)
        self.descending -= call.kind == "next"
        self.blocking -= call.kind in ("next", "quick")
        call.answer = answer or Answer(None, HookFailed("the call was cancelled"))
        call.work = call.scope = None
        if call.plugin is not None:
            call.plugin.detached_calls -= call.is_detached
            if answer and answer.error and not call.id and segment.has_ended:
                why = f"{type(answer.error).__name__}: {answer.error}"
                segment.dispatch.engine.log(call.plugin, f"an api call that nobody awaited failed: {why}")
            segment.dispatch.seating.release()
        if call.ended is not None:
            call.ended.set()
        segment.memory.weigh(call)
        if call.id and not (segment.is_aborted and answer is None):
            self._reply(call)
        if segment.has_ended or segment.is_aborted:
            segment.bell.ring()

    def _reply(self, call: Call) -> None:
        segment, call_id, answer = self._segment, call.id, call.answer
        assert answer is not None
        del self.awaited[call_id]
        call.id = 0
        reply = messages.Reply(segment.id, call_id, answer.value.blob if answer.value else None)
        if answer.error is not None:
            reply.error = checks.error_for_worker(answer.error, call_id if call.kind == "next" else 0)
        if call.kind == "next":
            reply.ran = segment.dispatch.core_ran and segment.leg.spec.name != "tool.check"
            reply.held = call_id in self.held
            if reply.held and answer.value is not None:
                self.held[-call_id] = answer.value
            if segment.leg.reads_trace:
                reply.trace, reply.values = checks.trace_for_worker(segment.leg, answer.trace)
        segment.send(reply)

    def cancel_all(self) -> None:
        for call in self._running:
            call.cancel()

    def disown(self) -> None:
        """The worker is lost. Its calls go on, for a replay to join; its alarms mean nothing now."""
        for call in self.awaited.values():
            call.id = 0
            if call.input is None:
                call.cancel()
        self.awaited, self.nexts, self.held, self._last_id = {}, {}, {0: self._segment.e}, 0

    def end(self) -> None:
        """A `next` from before a replay is left to finish, since its hook may have meant it to."""
        claimed = set(self.nexts.values())
        for call in self._running:
            call.id = 0
            if call.kind == "wait" or call in claimed or call.feed is not None:
                call.cancel()
            elif call.kind == "long" and call.plugin is not None:
                call.is_detached = True
                call.plugin.detached_calls += 1

    def unlink(self) -> None:
        """Break the cycle with the segment, so that a large event is freed now and not by the collector."""
        if not self._running:
            del self._segment


async def _after(previous: anyio.Event | None, work: Work) -> Answer:
    if previous is not None and not previous.is_set():
        await previous.wait()
    return await work()


async def _too_many(limit: int) -> Answer:
    return Answer(None, HookFailed(f"over the limit calls_in_flight of {limit}"))
