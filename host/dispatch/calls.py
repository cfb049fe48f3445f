"""The calls that a segment makes to the host: `next` beneath its last link, `api` calls, and alarms.

Each goes through the same steps:

1. The task that reads the pipe calls `call_next`, `call_api` or `set_alarm`. For the first two, the replay log is asked
   whether an earlier attempt made this call. Only if not is a new `HostCall` made, logged and started.
2. `_attach` ties the worker's number to the call, new or old.
3. `perform` does its work: for a `next`, in the dispatch's own task if that is free, and otherwise in a new task.
4. `finish` stores the answer, and replies if the worker still awaits it.

So a call and the worker's wait for it are separate things. When the worker is lost, `disown` drops only the waits.
"""

import functools
from typing import TYPE_CHECKING

import anyio

from hookfold.host.base.errors import HookFailed, HostClosed
from hookfold.host.base.values import Answer, Value
from hookfold.host.dispatch import checks
from hookfold.host.dispatch.call import Feed, HostCall
from hookfold.host.dispatch.chain import Link
from hookfold.host.dispatch.replay.log import NEXT_VALUES, CallSite
from hookfold.host.pool.loaded import LoadedPlugin
from hookfold.protocol import messages, verdict
from hookfold.protocol.catalogue import spec_of
from hookfold.protocol.framing import ProtocolError

if TYPE_CHECKING:
    from hookfold.host.dispatch.segment import Segment

#: How many `api` calls a hook may make in another's dispatch before they count against its `calls_per_second`.
_FREE_CALLS = 16


class Calls:
    """Runs one segment's calls, and sends the worker their answers.

    The segment owns it through all its replays. It outlasts the segment's run while a detached call is still going.
    """

    #: For a timer's firing: what it has computed in all and in its last step, and what its plugin has been charged.
    _spent_ms = 0.0
    _step_ms = 0.0
    _charged_ms = 0.0

    def __init__(self, segment: "Segment") -> None:
        self._segment = segment
        self._running: set[HostCall] = set()
        self._last_id = 0
        #: By link, the `api` calls made so far; and by plugin, the size of those that are running.
        self._api_calls: dict[int, int] = {}
        self._api_bytes: dict[LoadedPlugin, int] = {}
        #: The links that have been given an answer with a `hindrance`.
        self.hindered: set[int] = set()
        #: By link, the end of its latest quick call, which its later calls wait for.
        self._last_quick: dict[int, anyio.Event] = {}
        #: By the worker's number, the calls that it is waiting for.
        self.awaited: dict[int, HostCall] = {}
        #: How many `next` calls are running.
        self.descending = 0
        #: How many calls are running that the segment's answer has to wait for: those, and quick ones.
        self.blocking = 0

    # From the worker.

    def call_next(self, message: messages.CallNext) -> None:
        """Run what is beneath the segment, unless an earlier attempt has: then give the worker that call's answer."""
        segment = self._segment
        replay_log = segment.replay_log
        e, bypass = checks.call_next(segment, message)
        self._check_call_id(message.call)
        if segment.is_aborted:
            return
        if replay_log.has_claimed(message.path):
            raise ProtocolError("it called next twice on one path")
        call = replay_log.recall_next(message.path, e)
        if call is None:
            call = HostCall("next", e)
            call.outlives_hook = segment.plan.spec.is_always_stored
            if segment.plan.tier == "append":
                segment.dispatch.progress.has_passed_append = True
            if segment.sink is not None:
                call.feed = Feed(functools.partial(self._send_chunk, call), segment.services.loop.waker())
            if why := checks.disguise(segment, e):
                call.work = functools.partial(_failed, why)
            elif limit := self._charge_next(message.path, e):
                call.work = functools.partial(_over_limit, limit)
                call.input = e = segment.e  # so that the event which did not fit is not kept
            else:
                call.work = functools.partial(segment.descend, e, bypass, call.feed, message.path)
            if e is not segment.e:
                replay_log.next_bytes += len(e.blob)
            replay_log.remember_next(message.path, call)
            self._start(call)
        elif call.input is not None and call.input.blob != e.blob:
            segment.diverged(None, "it passed another event to next(), and got the result of the first")
        segment.nexts[message.call] = call
        if replay_log.has_room_for_next():
            segment.held[message.call] = e
        self._attach(message.call, call)

    def _charge_next(self, path: str, e: Value) -> str | None:
        """Find room to keep a `next`'s event. Return the limit that it is over, if there is none.

        In a dispatch that a plugin has raised, each `next` that repeats an earlier one draws on that plugin's budget.
        """
        replay_log = self._segment.replay_log
        if not replay_log.has_room_for_next():
            return f"of {NEXT_VALUES} times value_mb, in one segment's next calls"
        if path:
            plugin = self._segment.dispatch.request.charged_plugin
            if plugin is not None and not replay_log.charge(plugin.budget, len(e.blob)):
                return f"values_held of {plugin.limits.values_held}"
        return None

    def _send_chunk(self, call: HostCall, chunk: Value) -> None:
        """Send the worker a chunk of its `next`. If no worker awaits that, wake the segment, which may pass it on."""
        if call.id:
            self._segment.send(messages.Chunk(self._segment.id, call.id, chunk.blob))
        else:
            self._segment.waker.wake()

    def call_api(self, message: messages.CallApi) -> None:
        """Make an `api` call, unless an earlier attempt has: then give the worker that call's answer."""
        segment = self._segment
        link, e = checks.call_api(segment, message)
        self._check_call_id(message.call)
        spec = segment.dispatch.chain.events.get(message.method)
        is_read = spec is None or not spec.side_effect
        digest = hash(message.input)
        site = CallSite(message.path, message.link, message.in_handler, message.method, digest if is_read else None)
        if (call := segment.replay_log.recall_api(site, digest)) is None:
            earlier = None if segment.parent is None else segment.parent.recall_api(site, digest)
            # If it was made before the worker was split, this part only waits for that call's answer.
            call = self._new_api_call(message, link, e) if earlier is None else HostCall("wait", e, earlier.outcome)
            call.site = site
            call.digest = digest
            segment.replay_log.remember_api(site, call)
            self._start(call)
        elif call.digest != digest:
            segment.diverged(
                message.link, f"it called api.{message.method} with other arguments; the first call stands"
            )
        if call.id:  # a replay has come to it twice, and a call has room for only one of the worker's numbers
            call = HostCall("wait", None, call.outcome)
            self._start(call)
        self._attach(message.call, call)

    def _new_api_call(self, message: messages.CallApi, link: Link, e: Value) -> HostCall:
        """Make the `HostCall` for an `api` call. Its work first waits for its turn, and for its plugin's budget."""
        segment = self._segment
        dispatch = segment.dispatch
        budget = link.plugin.budget
        call = HostCall(spec_of(message.method).pace, e)
        call.plugin = link.plugin
        call.is_stale = bool(message.timer)
        call.lease = dispatch.chain.lease()
        call.size = len(e.blob)
        self._api_calls[message.link] = count = self._api_calls.get(message.link, 0) + 1
        self._api_bytes[link.plugin] = held = self._api_bytes.get(link.plugin, 0) + call.size
        # Its first few calls for another's dispatch are that one's load, which must not use up its budget.
        is_own_load = dispatch.request.charged_plugin is link.plugin or any(
            name == link.plugin.name for name, _ in dispatch.request.cause.hooks
        )
        is_rationed = is_own_load or count > _FREE_CALLS
        previous = self._last_quick.get(message.link)
        is_timer = segment.plan.role == "timer"
        if is_timer:
            self.charge_timer(message.spent_ms)
        if excess := _why_over_budget(link.plugin, call, held):
            work = segment.api.refuse(dispatch, link, message, excess)
            call.input = Value(b"")
        else:
            work = segment.api.prepare(dispatch, link, message, call)

        async def in_turn() -> Answer:
            if previous is not None and not previous.is_set():
                await previous.wait()
            if is_rationed:
                await budget.wait_to_call()
            if is_timer:
                await budget.wait_to_compute()
                self._charge_up_to(self._spent_ms + self._step_ms)  # in advance, or all that waited would go on at once
            await segment.worker.wait_for_backlog()
            return await work()

        call.work = in_turn
        if call.kind == "quick":
            call.ended = self._last_quick[message.link] = anyio.Event()
        return call

    def charge_timer(self, spent_ms: float, *, has_ended: bool = False) -> None:
        """Charge a timer's plugin for what its firing has computed so far. At its end, refund any unused advance."""
        if spent_ms > self._spent_ms:
            self._step_ms = spent_ms - self._spent_ms
            self._spent_ms = spent_ms
        self._charge_up_to(self._spent_ms if has_ended else max(self._spent_ms, self._charged_ms))

    def _charge_up_to(self, ms: float) -> None:
        self._segment.plan.links[0].plugin.budget.timer_cpu.take(ms - self._charged_ms)
        self._charged_ms = ms

    def set_alarm(self, alarm: messages.Alarm) -> None:
        """Reply after the time that the worker asks for. An alarm is not logged, so a replay sets it again."""
        self._check_call_id(alarm.call)
        clock = self._segment.services.clock

        async def wake() -> Answer:
            await clock.sleep(alarm.ms)
            return Answer(None)

        call = HostCall("wait", None, wake)
        self._start(call)
        self._attach(alarm.call, call)

    def cancel(self, cancel: messages.Cancel) -> None:
        """Stop awaiting a call, as the worker asks, and cancel it if it can be cancelled."""
        if (call := self.awaited.pop(cancel.call, None)) is not None:
            if call.kind == "next":
                self._segment.dispatch.progress.why_cancelled = cancel.reason
            call.id = 0
            call.cancel()

    def credit(self, credit: messages.Credit) -> None:
        """Drop the chunks that the worker has finished with. From then on the segment cannot be replayed."""
        call = self._segment.nexts.get(credit.call)
        if call is None or call.feed is None:
            if self._segment.is_aborted:
                return
            raise ProtocolError("it gave credit for a stream that does not exist")
        if credit.consumed > call.feed.consumed + len(call.feed.chunks):
            raise ProtocolError("it gave credit for chunks that it was not sent")
        while call.feed.consumed < credit.consumed:
            self._segment.replay_log.is_complete = False
            call.feed.take()

    def _check_call_id(self, call_id: int) -> None:
        if call_id <= self._last_id:
            raise ProtocolError("it used a call's number twice")
        self._last_id = call_id

    # Running a call.

    def _start(self, call: HostCall) -> None:
        segment = self._segment
        limit = segment.plan.limits.calls_in_flight
        if len(self._running) > 2 * limit * len(segment.plan.links):
            call.work = functools.partial(_over_limit, f"calls_in_flight of {limit}")
        self._running.add(call)
        if call.kind == "next":
            self.descending += 1
            self.blocking += 1
            if segment.offer_inline(call):
                return
        elif call.kind == "quick":
            self.blocking += 1
        segment.services.spawn(self._perform_in_child, call, context=segment.dispatch.context)

    def _attach(self, call_id: int, call: HostCall) -> None:
        """Note that the worker awaits this call by that number, and send whatever the call has produced already."""
        call.id = call_id
        self.awaited[call_id] = call
        if call.feed is not None:
            for chunk in call.feed.chunks:
                self._send_chunk(call, chunk)
        if call.answer is not None:
            self._reply(call)

    async def perform(self, call: HostCall) -> None:
        """Do a call's work, and finish it. Whatever the work raises aborts the segment."""
        answer = None
        depth = self._segment.services.depth
        outside = depth.set(self._segment.depth + 1)
        try:
            if call.work is not None and not call.is_cancelled:
                with self._segment.services.loop.cancel_scope() as call.scope:
                    answer = await call.work()
        except BaseException as error:
            # Abort before the call ends, or the worker would take it for core's error, which a hook can swallow.
            self._segment.interrupt(HostClosed("the host closed") if self._segment.services.is_closed() else error)
            raise
        finally:
            depth.reset(outside)
            self.finish(call, answer)

    async def _perform_in_child(self, call: HostCall) -> None:
        """Perform a call in a task of its own, where an error would otherwise end the whole host."""
        try:
            await self.perform(call)
        except BaseException as error:
            await anyio.lowlevel.checkpoint_if_cancelled()  # anything else is now the dispatch's to raise
            if call.is_detached and isinstance(error, KeyboardInterrupt | SystemExit):
                raise

    def finish(self, call: HostCall, answer: Answer | None) -> None:
        """Store a call's answer, which is None if it was cancelled, free what it held, and reply if it is awaited."""
        if call not in self._running:
            return
        segment = self._segment
        self._running.remove(call)
        if call.kind == "next":
            self.descending -= 1
            self.blocking -= 1
        elif call.kind == "quick":
            self.blocking -= 1
        call.answer = answer or Answer(None, HookFailed("the call was cancelled"))
        call.work = call.scope = None
        if call.is_cancelled and call.kind == "next" and not segment.is_aborted:
            segment.dispatch.progress.why_cancelled = None
        if call.plugin is not None:
            self._api_bytes[call.plugin] -= call.size
            if call.is_detached:
                call.plugin.budget.detached_calls -= 1
                call.plugin.budget.detached_bytes -= call.size
            if answer and answer.error and not call.id and segment.has_left_worker:
                why = f"{type(answer.error).__name__}: {answer.error}"
                segment.services.log(call.plugin, f"an api call that nobody awaited failed: {why}")
            call.lease.release()
        if call.ended is not None:
            call.ended.set()
        if call.id and not (segment.is_aborted and answer is None):
            self._reply(call)
        if call.site is not None:
            segment.replay_log.trim_api_call(call.site, call, segment.plan.links[call.site.link].plugin.budget)
        elif answer is not None and answer.value is not None:
            segment.replay_log.next_bytes += len(answer.value.blob)
        if segment.has_left_worker or segment.is_aborted:
            segment.waker.wake()

    def _reply(self, call: HostCall) -> None:
        segment = self._segment
        call_id = call.id
        answer = call.answer
        assert answer is not None
        del self.awaited[call_id]
        call.id = 0
        reply = messages.Reply(segment.id, call_id, answer.value.blob if answer.value else None)
        if answer.error is not None:
            reply.error = checks.error_for_worker(segment.plan, answer, call_id if call.kind == "next" else 0)
        if answer.hindrance is not None and call.kind != "next":
            reply.hindrance = answer.hindrance
            if call.site is not None:
                self.hindered.add(call.site.link)
        if call.kind == "next":
            reply.ran = verdict.has_acted(segment.plan.spec, segment.dispatch.core_ran)
            reply.held = call_id in segment.held
            if reply.held and answer.value is not None:
                segment.held[-call_id] = answer.value
            if segment.plan.reads_trace:
                reply.trace, reply.values = checks.trace_for_worker(segment.plan, answer.trace)
        segment.send(reply)

    # When the segment or its worker ends.

    def cancel_all(self) -> None:
        for call in self._running:
            call.outlives_hook = False
            call.cancel()

    def disown(self) -> None:
        """Drop the lost process's numbers for the calls. The calls go on, for a replay to join, but its alarms end."""
        for call in self.awaited.values():
            call.id = 0
            if call.input is None:
                call.cancel()
        segment = self._segment
        self.awaited = {}
        self._last_id = 0
        segment.nexts = {}
        segment.held = {0: segment.e}

    def end(self) -> None:
        """Cancel the calls that end with the segment, and detach the long `api` calls, which may outlive it.

        A `next` from before a replay is left to finish, since its hook may have meant it to.
        """
        claimed = set(self._segment.nexts.values())
        for call in self._running:
            call.id = 0
            if call.kind == "wait" or call in claimed or call.feed is not None:
                call.cancel()
            elif call.kind == "long" and call.plugin is not None and not call.is_detached:
                call.is_detached = True
                call.plugin.budget.detached_calls += 1
                call.plugin.budget.detached_bytes += call.size

    def unlink(self) -> None:
        """Break the cycle with the segment, so that a large event is freed now and not by the collector."""
        if not self._running:
            del self._segment


def _why_over_budget(plugin: LoadedPlugin, call: HostCall, held_bytes: int) -> str | None:
    """Return why a call must fail for its plugin's budget, or None.

    Waiting would not help, since the host holds a call from the moment that it is made.
    """
    budget = plugin.budget
    limits = plugin.limits
    may_outlive = call.kind == "long"
    if may_outlive and budget.detached_calls >= limits.calls_in_flight:
        return f"over the limit calls_in_flight of {limits.calls_in_flight}, in calls that nobody awaits"
    if held_bytes + (budget.detached_bytes if may_outlive else 0) > budget.max_bytes:
        return f"its calls hold over {budget.max_bytes >> 20} MB, the limit values_held; await some first"
    return None


async def _failed(why: str) -> Answer:
    return Answer(None, HookFailed(why))


async def _over_limit(limit: str) -> Answer:
    return Answer(None, HookFailed(f"over the limit {limit}"), hindrance="the hooks of its segment made too many calls")
