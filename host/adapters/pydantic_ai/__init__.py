"""hookfold as a capability of a pydantic-ai agent. `docs/guides/pydantic-ai.md` says what maps to what.

`Hookfold` only receives the framework's calls, and hands them on: `prompts.py` handles the user's words, `tools.py` the
tool calls, `model.py` the model's responses, and `compaction.py` a history that is about to be shortened.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from time import monotonic
from typing import Any

import anyio

from hookfold.host.adapters.common.gateway import Gateway, expect_host
from hookfold.host.adapters.common.turns import PromptDropped, ShowText, TurnEvents
from hookfold.host.base.arguments import expect, expect_functions, expect_map
from hookfold.host.base.errors import HookfoldError
from hookfold.host.base.extras import needs_extra
from hookfold.host.blocking import BlockingHost
from hookfold.host.bridge import call_either
from hookfold.host.dispatch.core import Core
from hookfold.host.dispatch.request import Ask
from hookfold.host.runtime.host import Host

with needs_extra("pydantic-ai"):
    from pydantic_ai import AgentRunResult, RunContext, UserPromptNode
    from pydantic_ai.capabilities import (
        AbstractCapability,
        AgentNode,
        CapabilityOrdering,
        WrapRunHandler,
        WrapToolExecuteHandler,
        WrapToolValidateHandler,
    )
    from pydantic_ai.exceptions import CallDeferred, ContentFilterError, ModelRetry, RunCancelled, ToolFailed
    from pydantic_ai.messages import AgentStreamEvent, CompactionStartEvent, InstructionPart, ToolCallPart
    from pydantic_ai.models import Model, ModelRequestContext
    from pydantic_ai.tools import DeferredToolRequests, DeferredToolResults, ToolDefinition
    from pydantic_ai.toolsets import AbstractToolset

    from hookfold.host.adapters.pydantic_ai.compaction import offer_compaction
    from hookfold.host.adapters.pydantic_ai.control import is_control_flow
    from hookfold.host.adapters.pydantic_ai.model import TOKEN_COUNTS, HookedModel
    from hookfold.host.adapters.pydantic_ai.prompts import append_answers, submit, submit_messages, text_in, unanswered
    from hookfold.host.adapters.pydantic_ai.tools import CapabilityCalls, tools_of, with_gate

__all__ = ["Hookfold", "PromptDropped"]


@dataclass
class Hookfold(AbstractCapability[Any]):
    """Sends an agent's prompts, tool calls and model responses through a host's plugins.

    The embedder makes it, and it is good for as long as its host is open. It serves any number of runs at once.
    """

    host: Host | BlockingHost
    _: KW_ONLY
    check: Core | None = None
    ask: Ask | None = None
    #: What hooks read as `next.session`. By default, it is the run's conversation id.
    session: str | Callable[[RunContext[Any]], str | None] | None = None
    #: The models that a `turn.step` hook may switch to, by name.
    models: Mapping[str, Model] = field(default_factory=dict)
    #: Gets the text that a `turn.complete` hook wants shown under the answer, and a hook's reason to stop a run.
    show: ShowText | None = None
    _stops: dict[str | None, str] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        expect_host(self.host)
        expect_functions(check=self.check, ask=self.ask, show=self.show)
        expect_map("models", self.models, "models, by name")
        if not callable(self.session):
            expect("session", self.session, str | None, "a string or a function")

    @classmethod
    def get_serialization_name(cls) -> None:
        return None  # a spec file cannot hold a live host

    def get_ordering(self) -> CapabilityOrdering:
        # Outermost, what another capability answers or adds passes the hooks. The gate covers the other end.
        return CapabilityOrdering(position="outermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return with_gate(toolset, self._calls)

    def get_wrapper_model(self, model: Model) -> Model | None:
        # This is asked for each request, so a hook that a reload adds is heard from the next one.
        if not self.host.is_hooked("turn.step"):
            return None
        return HookedModel(model, self._gateway, self._session, self.models)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        """Run the agent, and raise `turn.complete` however the run ends."""
        began = monotonic()
        try:
            result = await handler()
            # A run that waits for answers would go on once they come. Any other has ended by itself.
            if await self._is_stopped(ctx) and isinstance(result.output, DeferredToolRequests):
                await _cancel(ctx)
        except PromptDropped:
            raise  # no turn began
        except BaseException as error:
            with anyio.CancelScope(shield=True), suppress(HookfoldError):  # the run's own error says more
                await self._complete(ctx, began, _ending_reason(error), "")
            raise
        finally:
            self._stops.pop(ctx.run_id, None)
        if self._gateway.is_heard("turn.complete"):
            response = result.response
            reason = "refusal" if response.finish_reason == "content_filter" else "answer"
            await self._complete(ctx, began, reason, response.text or "")
        return result

    async def before_node_run(self, ctx: RunContext[Any], *, node: "AgentNode[Any]") -> "AgentNode[Any]":
        if isinstance(node, UserPromptNode):
            return await self._begin(ctx, node)
        await self._submit_enqueued(ctx)
        return node

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Submit any enqueued prompts, put new answers and the instructions to the hooks, and then heed a `stop`."""
        await self._submit_enqueued(ctx)
        if self._gateway.is_heard("session.append") and request_context.messages:
            await append_answers(self._turn(ctx), request_context.messages[-1])
        if self._gateway.is_heard("prompt.context"):
            parameters = request_context.model_request_parameters
            parts = parameters.instruction_parts or []
            blocks = [{"name": part.name or "instructions", "text": part.content} for part in parts]
            if (passed := await self._turn(ctx).context(blocks)) is not None:
                parts = [parts[blocks.index(b)] if b in blocks else InstructionPart(b["text"]) for b in passed]
                request_context.model_request_parameters = replace(parameters, instruction_parts=parts)
        if await self._is_stopped(ctx):  # By now the history has the result of every call that was made.
            await _cancel(ctx)
        return request_context

    @property
    def has_on_event(self) -> bool:
        return False  # True would make every run stream, and the one event that this needs is delivered either way

    def listens_to(self, event: AgentStreamEvent) -> bool:
        return isinstance(event, CompactionStartEvent)

    async def on_event(self, ctx: RunContext[Any], *, event: AgentStreamEvent) -> None:
        if isinstance(event, CompactionStartEvent) and self._gateway.is_heard("session.compact"):
            await offer_compaction(self._turn(ctx), ctx.messages, event)

    async def wrap_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: str | dict[str, Any],
        handler: WrapToolValidateHandler,
    ) -> dict[str, Any]:
        """Show the `tool.call` hooks what an `args_validator` raises, since the model reads it."""
        try:
            return await handler(args)
        except (ModelRetry, ToolFailed) as error:
            if not self.host.is_hooked("tool.call"):
                raise
            passed = await self._calls.take_back(ctx, call, error)
            if passed is error:
                raise
            if isinstance(passed, Exception):
                raise passed from None
            raise type(error)(str(passed)) from None  # the tool cannot run, so a hook's result is still a failure

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        return await self._calls.take(ctx, call.tool_name, tools_of(ctx)[call.tool_name], args, handler)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """Judge the calls of external tools. Answer those that may not run, and leave the rest to the application."""
        answered = {}
        tools = tools_of(ctx)
        for call in requests.calls:
            if call.tool_name in tools and tools[call.tool_name].tool_def.kind == "external":
                with suppress(CallDeferred):
                    answered[call.tool_call_id] = await self._calls.hand_out(ctx, call)
        return DeferredToolResults(calls=answered) if answered else None

    def _handles_deferred_tool_calls(self, ctx: RunContext[Any]) -> bool:
        return False  # it only refuses some, so the agent must still have a way to answer the rest

    @property
    def _gateway(self) -> Gateway:
        return Gateway(self.host, is_control_flow)

    @property
    def _calls(self) -> CapabilityCalls:
        return CapabilityCalls(self.host, self._gateway, self.check, self.ask, self._session, self._stops)

    def _turn(self, ctx: RunContext[Any]) -> TurnEvents:
        return TurnEvents(self._gateway, self._session(ctx))

    def _session(self, ctx: RunContext[Any]) -> str | None:
        if callable(self.session):
            return self.session(ctx)
        return self.session or ctx.conversation_id or ctx.run_id

    async def _begin(self, ctx: RunContext[Any], node: UserPromptNode[Any, Any]) -> UserPromptNode[Any, Any]:
        """Open a turn: submit its prompts, raise `turn.start`, and show the hooks any results that came with it."""
        turn = self._turn(ctx)
        prompt = node.user_prompt
        if self.host.is_hooked("prompt.submit"):
            await submit_messages(turn, ctx.messages, unanswered(ctx.messages) if prompt is None else None)
        if prompt is not None:
            prompt = await submit(turn, prompt)
            node = replace(node, user_prompt=prompt)
        elif (newest := unanswered(ctx.messages)) is not None:
            prompt = newest.content
        await turn.start(ctx.run_id or "", text_in(prompt))
        supplied = node.deferred_tool_results
        if supplied and supplied.calls and self.host.is_hooked("tool.call"):
            made = {p.tool_call_id: p for m in ctx.messages for p in m.parts if isinstance(p, ToolCallPart)}
            calls = {
                id: await self._calls.take_back(ctx, made[id], result) if id in made else result
                for id, result in supplied.calls.items()
            }
            node = replace(node, deferred_tool_results=replace(supplied, calls=calls))
        return node

    async def _is_stopped(self, ctx: RunContext[Any]) -> bool:
        """Return whether a hook has told this run to stop since this was last asked, and if so show its reason."""
        reason = self._stops.pop(ctx.run_id, None)
        if reason and self.show:
            await call_either(self.show, reason)
        return reason is not None

    async def _submit_enqueued(self, ctx: RunContext[Any]) -> None:
        if ctx.pending_messages and self.host.is_hooked("prompt.submit"):
            for pending in ctx.pending_messages:
                await submit_messages(self._turn(ctx), pending.messages)

    async def _complete(self, ctx: RunContext[Any], began: float, reason: str, answer: str) -> None:
        if self._gateway.is_heard("turn.complete"):
            usage = {name: getattr(ctx.usage, name) for name in TOKEN_COUNTS}
            e = {"turn_id": ctx.run_id or "", "answer": answer, "reason": reason, "usage": usage}
            await self._turn(ctx).complete({**e, "duration_ms": (monotonic() - began) * 1000}, self.show)


async def _cancel(ctx: RunContext[Any]) -> None:
    """End the run here. The cancellation takes some turns of the loop to arrive, in which a request could go out."""
    ctx.cancel()
    await anyio.sleep_forever()


def _ending_reason(error: BaseException) -> str:
    """Return the `reason` of `turn.complete` for a run that raised."""
    if isinstance(error, ContentFilterError):
        return "refusal"
    if isinstance(error, RunCancelled) or not isinstance(error, Exception):
        return "aborted"
    return "error"
