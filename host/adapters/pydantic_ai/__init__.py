"""hookfold as a capability of a pydantic-ai agent. `docs/pydantic-ai.md` says what maps to what."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from inspect import isawaitable
from typing import Any

from hookfold.host.base.arguments import expect, expect_functions, expect_map
from hookfold.host.base.errors import HookfoldError
from hookfold.host.base.extras import needs_extra
from hookfold.host.base.tool_event import tool_arguments, tool_event
from hookfold.host.dispatch.state import Core
from hookfold.host.runtime.host import Host
from hookfold.host.tools.path import Ask

with needs_extra("pydantic-ai"):
    from pydantic_ai import RunContext, UserPromptNode
    from pydantic_ai.capabilities import AbstractCapability, AgentNode, WrapToolExecuteHandler
    from pydantic_ai.messages import ToolCallPart, UserContent
    from pydantic_ai.models import Model
    from pydantic_ai.tools import ToolDefinition

    from hookfold.host.adapters.pydantic_ai.control import hiding_control_flow, restoring_control_flow
    from hookfold.host.adapters.pydantic_ai.model import HookedModel
    from hookfold.host.adapters.pydantic_ai.values import Arguments, InvalidRewrite, Results, as_items, text_of

__all__ = ["Hookfold", "PromptDropped"]


class PromptDropped(HookfoldError):
    """A `prompt.submit` hook dropped the prompt, so the run did not start. The message is the hook's reason."""


@dataclass
class Hookfold(AbstractCapability[Any]):
    """Sends an agent's prompts, tool calls and model responses through a host's plugins."""

    host: Host
    _: KW_ONLY
    check: Core | None = None
    ask: Ask | None = None
    #: By default, the run's conversation id.
    session: str | Callable[[RunContext[Any]], str | None] | None = None
    #: The models that a `turn.step` hook may switch to, by name.
    models: Mapping[str, Model] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.host, Host):
            raise TypeError(
                f"Hookfold needs the async Host of hookfold.host as its `host`, not a {type(self.host).__name__}"
            )
        expect_functions(check=self.check, ask=self.ask)
        expect_map("models", self.models, "models, by name")
        if not callable(self.session):
            expect("session", self.session, str | None, "a string or a function")

    @classmethod
    def get_serialization_name(cls) -> None:
        return None  # a spec file cannot hold a live host

    async def before_node_run(self, ctx: RunContext[Any], *, node: "AgentNode[Any]") -> "AgentNode[Any]":
        if isinstance(node, UserPromptNode) and node.user_prompt is not None:
            return replace(node, user_prompt=await self._submit(ctx, node.user_prompt))
        return node

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        arguments, results = Arguments(ctx, call.tool_name, args), Results()

        async def run(e: dict[str, Any]) -> dict[str, Any]:
            try:
                validated = await arguments.for_tool(tool_arguments(e))
            except InvalidRewrite as error:
                return {"deny": str(error)}
            return results.for_hooks(await handler(validated))

        with restoring_control_flow():
            settled = await self.host.call_tool(
                tool_event(call.tool_name, arguments.shown, tool_use_id=call.tool_call_id),
                run=_hidden(run),
                check=self.check and _hidden(self.check),
                ask=self.ask and _hidden(self.ask),
                session=self._session(ctx),
            )
        return results.for_agent(settled.result)

    def get_wrapper_model(self, model: Model) -> Model | None:
        # Asked for each request, so a hook that a reload adds is heard from the next one.
        if not self.host.is_hooked("turn.step"):
            return None
        return HookedModel(model, self.host, self._session, self.models)

    def _session(self, ctx: RunContext[Any]) -> str | None:
        if callable(self.session):
            return self.session(ctx)
        return self.session or ctx.conversation_id or ctx.run_id

    async def _submit(self, ctx: RunContext[Any], prompt: str | Sequence[UserContent]) -> str | Sequence[UserContent]:
        items = as_items(prompt)
        text = "\n".join(line for item in items if (line := text_of(item)) is not None)
        settled = await self.host.dispatch("prompt.submit", {"text": text}, _accept, session=self._session(ctx))
        if "drop" in settled.result:
            raise PromptDropped(settled.result["drop"])
        rewritten, context = settled.result["text"], settled.result.get("context")
        if rewritten != text:
            attachments = [item for item in items if text_of(item) is None]
            prompt = [rewritten, *attachments] if attachments else rewritten
        return [*as_items(prompt), *context] if context else prompt


async def _accept(e: dict[str, Any]) -> dict[str, Any]:
    return {name: e[name] for name in ("text", "context") if name in e}


def _hidden(function: Callable[..., Any]) -> Callable[..., Any]:
    async def call(*arguments: Any) -> Any:
        with hiding_control_flow():
            result = function(*arguments)
            return await result if isawaitable(result) else result

    return call
