"""A hook in shadow runs beside the chain, not in it: the real event goes beneath whatever the hook does.

1. The dispatch starts the hook's segment in a task of its own, and waits for it to call `next` or to end.
2. The dispatch runs the rest of the chain with the real event. The hook's `next` starts nothing, and is given what
   really came back.
3. The dispatch waits for the hook to end, and passes the real answer up.
4. The hook's answer is compared with the real one, and its settle says what it would have done.

The waits let the hook see the world as an enforcing one would, but each is brief. A run that outlasts one is "behind",
and while any run of a plugin is behind, no dispatch waits for that plugin.
"""

import hashlib
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import anyio

from hookfold.host.base.errors import HookFailed, HostClosed
from hookfold.host.base.values import Answer, Sink, Value
from hookfold.host.census.records import SettleRecord
from hookfold.host.dispatch.api_server import ApiServer
from hookfold.host.dispatch.authors import differ
from hookfold.host.dispatch.chain import SegmentPlan
from hookfold.host.dispatch.recorder import DispatchRecorder
from hookfold.host.dispatch.segment import Segment
from hookfold.host.dispatch.state import Bypass, DispatchState
from hookfold.host.dispatch.tool_run import summary_of
from hookfold.protocol.events import STRICTNESS
from hookfold.protocol.messages import Mark, Settle

#: How long a dispatch waits for a shadow to reach `next`, and again for it to end.
PATIENCE_SECONDS = 0.25
#: How many runs of one plugin may be behind before it misses events.
MAX_BEHIND = 64
#: What a queued chunk is taken to cost beyond its encoding, and how many blocks of a stream are digested apart.
_CHUNK_OVERHEAD = 200
_MAX_BLOCKS = 1024
_TEXT_FIELDS = {"text": "text", "thinking": "text", "input": "json"}


class _StreamDigest:
    """A sink that hashes what a stream says, in a way that does not depend on how it was cut into chunks."""

    def __init__(self) -> None:
        self._parts: dict[object, Any] = defaultdict(hashlib.sha256)

    async def send(self, chunk: Value) -> None:
        data = chunk.data
        if not (field := _TEXT_FIELDS.get(data["kind"])):
            self._parts[None].update(repr(sorted(data.items())).encode())
        elif data[field]:
            index = data.get("index") if len(self._parts) < _MAX_BLOCKS else None
            self._parts[data["kind"], index].update(data[field].encode())

    def result(self) -> dict[object, bytes]:
        return {key: part.digest() for key, part in self._parts.items()}


class _ShadowRecorder(DispatchRecorder):
    """A recorder that writes no dispatch record, and holds settles until it is known what the hook would have done."""

    __slots__ = ("_held", "would", "refusal", "_is_decided")

    def __init__(self, dispatch: DispatchState) -> None:
        super().__init__(dispatch)
        self._held: list[tuple[SegmentPlan, Sequence[Settle]]] = []
        self.would: str | None = None
        self.refusal: str | None = None
        self._is_decided = False

    def settle(self, plan: SegmentPlan, settles: Sequence[Settle], *, abandoned: bool = False) -> None:
        self._held.append((plan, settles))
        if self._is_decided:
            self.flush()

    def flush(self) -> None:
        self._is_decided = True
        while self._held:
            super().settle(*self._held.pop(0))

    def _as_shadow(self, record: SettleRecord) -> SettleRecord:
        record.would = self.would
        spec, census = self._dispatch.spec, self._dispatch.services.census
        if self.refusal is not None:
            record.refusal = census.reason(self.refusal)
        if self.would and census.keeps_summaries and (spec.runs_tool or spec.guards_tool):
            e = self._dispatch.e.data
            record.summary = summary_of(e if spec.runs_tool else e.get("input") or e.get("tool_input"))
        return super()._as_shadow(record)

    def _write_dispatch(self) -> None:
        pass


class Shadow:
    """One run of one hook in shadow, and the sink through which it overhears a real stream.

    `Dispatch._shadow` makes it and sets its `marks`. It holds a lease of its own, since it may outlast the dispatch.
    """

    marks: dict[int, Mark]

    def __init__(self, real: DispatchState, api: ApiServer, plan: SegmentPlan, e: Value) -> None:
        self._plugin = plan.links[0].plugin
        self._api = api
        self._plan = plan
        self._e = e
        # On a copy, whatever its segment notes is lost; and it draws on no other plugin's budget.
        self._dispatch = real.side_copy(charged_plugin=real.request.charged_plugin and self._plugin)
        self.recorder = _ShadowRecorder(self._dispatch)
        self._scope = anyio.CancelScope()
        #: Set in turn when the hook calls `next`, when the real answer has come, and when the hook has ended.
        self._at_next = anyio.Event()
        self._answered = anyio.Event()
        self._ended = anyio.Event()
        self._real: Answer | None = None
        self._has_called = False
        self._has_rewritten = False
        self._is_behind = False
        #: The real chunks that the hook has yet to be given. `_changed` is set by each new one, and by the answer.
        self._chunks: deque[Value] = deque()
        self._changed = anyio.Event()
        #: What this run has added to its plugin's `shadow_bytes`.
        self._bytes = 0
        self._given_digest = _StreamDigest()
        self._produced_digest = _StreamDigest()

    def is_admitted(self) -> bool:
        """Return whether the plugin may have another run. If it is too far behind for that, write a warning."""
        plugin = self._plugin
        if plugin.shadow_runs_behind < MAX_BEHIND and plugin.shadow_bytes <= plugin.budget.max_bytes:
            return True
        self._warn("did not hear it")
        return False

    def _warn(self, what: str) -> None:
        plugin = self._plugin
        dispatch = self._dispatch
        msg = f"{plugin.name} is in shadow, and too far behind on {dispatch.spec.name}, so it {what}"
        plugin.budget.census.note("warning", msg, plugin=plugin.name, tier=plugin.tier, dispatch=dispatch.id)

    def _charge(self, size: int) -> None:
        self._bytes += size
        self._plugin.shadow_bytes += size

    async def beside(self, descend: Callable[[Sink | None], Awaitable[Answer]], sink: Sink | None) -> Answer:
        """Run the hook beside `descend`, which is the rest of the real chain, and return the real answer."""
        dispatch = self._dispatch
        self._sink = sink
        self._lease = dispatch.chain.lease()  # it may outlast the real dispatch
        self._plugin.shadow_runs += 1
        self._charge(len(self._e.blob))
        dispatch.services.spawn(self._run, context=dispatch.context)
        try:
            await self._wait_for(self._at_next)
            answer = await descend(sink and self)
            self._real = Answer(answer.value, answer.error, list(answer.trace))
            if answer.value and not self._ended.is_set():
                self._charge(len(answer.value.blob))
            self._answered.set()
            self._changed.set()
            await self._wait_for(self._ended)
        except BaseException:
            self._scope.cancel()
            raise
        return answer

    async def _wait_for(self, event: anyio.Event) -> None:
        """Wait briefly for the hook, and count the run as behind if that is not enough.

        The plugin's own priming waits as long as it takes, since the hook is all that it is for.
        """
        plugin = self._plugin
        is_priming = self._dispatch.request.cause.priming == plugin.id
        if not event.is_set() and (is_priming or not plugin.shadow_runs_behind):
            with anyio.move_on_after(None if is_priming else PATIENCE_SECONDS):
                await event.wait()
        if not (event.is_set() or self._is_behind):
            self._is_behind = True
            plugin.shadow_runs_behind += 1

    async def send(self, chunk: Value) -> None:
        """Pass a chunk of the real stream up, and queue it for the hook."""
        if not (self._ended.is_set() or self._scope.cancel_called):
            self._chunks.append(chunk)
            self._charge(len(chunk.blob) + _CHUNK_OVERHEAD)
            self._changed.set()
            if self._plugin.shadow_bytes > self._plugin.budget.max_bytes:
                self._warn("is cut short")
                self._scope.cancel()
        assert self._sink is not None
        await self._sink.send(chunk)

    async def _next(self, e: Value, bypass: Bypass, sink: Sink | None, path: str) -> Answer:
        """Serve the hook's `next`: note whether it rewrote the event, and give it the real chunks and answer."""
        if sink is not None and self._has_called:
            self._has_rewritten = True
            return Answer(None, HookFailed("a hook in shadow can read the stream only once"))
        self._has_called = True
        self._has_rewritten = self._has_rewritten or differ(e, self._e)
        self._at_next.set()
        self._catch_up()
        while sink is not None and (self._chunks or self._real is None):
            if self._chunks:
                chunk = self._chunks.popleft()
                self._charge(-len(chunk.blob) - _CHUNK_OVERHEAD)
                await self._given_digest.send(chunk)
                await sink.send(chunk)
            else:
                self._changed = anyio.Event()
                await self._changed.wait()
        await self._answered.wait()
        assert self._real is not None
        return self._real

    def _catch_up(self) -> None:
        """Stop counting the run as behind if it has ended, or has reached `next` before the real answer has come."""
        if self._is_behind and (self._real is None or self._ended.is_set()):
            self._is_behind = False
            self._plugin.shadow_runs_behind -= 1

    async def _run(self) -> None:
        dispatch = self._dispatch
        plan = self._plan
        try:
            with self._lease, self._scope:
                sink = self._sink and self._produced_digest
                segment = Segment(dispatch, self.recorder, self._api, plan, self._next, self._e, self.marks, {}, sink)
                if (answer := await segment.run()) is not None:
                    self.recorder.would, self.recorder.refusal = self._would(answer)
        except HostClosed:
            pass
        except BaseException as error:
            if not dispatch.passes_through(error):  # that is from a core, and has no caller to reach
                raise
        finally:
            self.recorder.flush()
            self._chunks.clear()
            self._charge(-self._bytes)
            self._plugin.shadow_runs -= 1
            self._at_next.set()
            self._ended.set()
            self._catch_up()

    def _would(self, own: Answer) -> tuple[str | None, str | None]:
        """Return what the hook would have done ("refuse", "answer", "rewrite" or None), and any refusal's reason."""
        real = self._real if self._has_called and self._real else Answer(None)
        if own.value is None:
            if own.error is not real.error:
                return "refuse", str(own.error)
            return "rewrite" if self._has_rewritten else None, None
        strictness, objection = self._objection(own.value)
        real_strictness = self._objection(real.value)[0] if real.value else 0
        if strictness > real_strictness:
            return "refuse", objection
        if not self._has_called or real.value is None:
            return "answer", None
        is_changed = differ(own.value, real.value) or self._given_digest.result() != self._produced_digest.result()
        return "rewrite" if self._has_rewritten or is_changed else None, None

    def _objection(self, result: Value) -> tuple[int, str | None]:
        """Return how strict a result is, and its reason. An `ask` counts as an objection."""
        spec = self._plan.spec
        if spec.refusal == "decision" and result.data.get("decision") == "ask":
            return STRICTNESS["ask"], f"it asks: {result.data.get('reason') or ''}"
        if (refusal := spec.refusal_in(result.data)) is not None:
            return STRICTNESS["deny"], refusal
        return 0, None
