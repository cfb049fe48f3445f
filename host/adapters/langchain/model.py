"""A model whose responses pass through `turn.step` before the agent, its streams or its callbacks see any of them.

`hooked` puts a `_ModelStandIn` in a request. When the agent binds its tools to that, it gets a `HookedChatModel`, which
calls the real model as the core of the step, out of the callbacks' hearing, and reports what the hooks yield as its
own.
"""

from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, fields
from inspect import isawaitable
from typing import Any, cast
from uuid import uuid4

from langchain.agents.middleware import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables.config import var_child_runnable_config

from hookfold.host.adapters.common.gateway import Gateway, PlainMap
from hookfold.host.adapters.langchain.chunks import AssembledParts, ChunkedResponse, assemble
from hookfold.host.base.plainly import plainly
from hookfold.host.bridge import as_async, finish


@dataclass(frozen=True)
class ModelStep:
    """All that is needed to raise `turn.step` for one request to the model."""

    gateway: Gateway
    session: str | None
    #: The fields of the event, but for `model`.
    e: PlainMap
    alternatives: Mapping[str, BaseChatModel]


def hooked(request: ModelRequest[Any], step: ModelStep) -> ModelRequest[Any]:
    """Return a copy of the request whose model is behind `turn.step`."""
    given = {field.name: getattr(request, field.name) for field in fields(request)}
    return _HookedRequest(**{**given, "model": _ModelStandIn(request.model, step)})


class _HookedRequest(ModelRequest[Any]):
    """A request that stays hooked if a later middleware picks another model, as a fallback does."""

    def override(self, **overrides: Any) -> ModelRequest[Any]:
        if "model" in overrides and type(overrides["model"]) is not _ModelStandIn:
            overrides["model"] = _ModelStandIn(overrides["model"], cast(_ModelStandIn, self.model).hookfold_step)
        return super().override(**overrides)


class _ModelStandIn:
    """A proxy that passes for the model until it is bound.

    The agent and later middleware look at the model's class and profile, so those must be the real one's.
    """

    def __init__(self, model: BaseChatModel, step: ModelStep) -> None:
        self.hookfold_model = model
        self.hookfold_step = step

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.hookfold_model.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "hookfold_model"), name)

    def bind(self, **options: Any) -> "HookedChatModel":
        return self._bound(lambda model: model.bind(**options))

    def bind_tools(self, tools: Any, **options: Any) -> "HookedChatModel":
        return self._bound(lambda model: model.bind_tools(tools, **options))

    def _bound(self, binding: Callable[[BaseChatModel], Any]) -> "HookedChatModel":
        return HookedChatModel(wrapped=self.hookfold_model, binding=binding, step=self.hookfold_step, cache=False)


def _name_of(model: Any) -> str:
    names = (getattr(model, name, None) for name in ("model_name", "model", "model_id", "_llm_type"))
    return next((name for name in names if isinstance(name, str)), "model")


class HookedChatModel(BaseChatModel):
    """The chat model that the agent calls for one request. A `_ModelStandIn` makes it when it is bound.

    `wrapped` is the real model, and `binding` applies the agent's tools and options to that, or to the model that a
    hook picks instead. The fields are typed `Any` so that pydantic neither validates nor copies them.
    """

    wrapped: Any
    binding: Any
    step: Any

    @property
    def _llm_type(self) -> str:
        return "hookfold"

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> Any:
        return self.wrapped._get_ls_params(stop=stop, **kwargs)

    def _generate(self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **_: Any) -> ChatResult:
        return finish(self._agenerate(messages, stop, run_manager))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **_: Any
    ) -> ChatResult:
        """Run one step. If the agent is being streamed, report each chunk that the hooks yield as a new token."""
        step: ModelStep = self.step
        # The handlers behind `stream` and `astream_events` are those that have this method.
        streams = any(hasattr(handler, "tap_output_iter") for handler in getattr(run_manager, "handlers", ()))
        responses: list[ChunkedResponse] = []
        indexes: dict[object, int] = {}

        async def core(e: PlainMap) -> AsyncGenerator[PlainMap, None]:
            response = ChunkedResponse(indexes)
            async with aclosing(self._ask(e["model"], messages, streams)) as pieces:
                async for piece in pieces:
                    if not response.pieces:
                        responses.append(response)
                    for chunk in response.chunks(piece):
                        yield plainly(chunk, str)
            for chunk in response.last_chunks():
                yield chunk

        async def show(piece: AIMessageChunk) -> None:
            piece.id = message_id
            sent = run_manager.on_llm_new_token(piece.text, chunk=ChatGenerationChunk(message=piece))
            if isawaitable(sent):
                await sent

        passed = AssembledParts()
        message_id = str(uuid4())
        async with step.gateway.step({**step.e, "model": _name_of(self.wrapped)}, core, step.session) as chunks:
            async for chunk in chunks:
                piece = passed.add(chunk)
                if piece is not None and streams:
                    await show(piece)
        message = assemble(passed, responses)
        if streams:
            await show(AIMessageChunk(content="", chunk_position="last", usage_metadata=message.usage_metadata))
        if streams or not message.id:  # or the stream would show the whole message again
            message.id = message_id
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _ask(self, name: str, messages: list[BaseMessage], streams: bool) -> AsyncGenerator[Any, None]:
        """Yield the response of the model of that name: piece by piece if `streams`, and otherwise whole."""
        own = _name_of(self.wrapped)
        if name != own and name not in self.step.alternatives:
            raise ValueError(
                f"a turn.step hook asked for the model {name!r} in place of {own!r}; "
                f"to allow that, pass Hookfold(host, models={{{name!r}: ...}})"
            )
        model = self.binding(self.wrapped if name == own else self.step.alternatives[name])
        is_sync = self.step.gateway.blocks
        if not streams:
            with _without_callbacks():
                whole = model.invoke(messages) if is_sync else await model.ainvoke(messages)
            yield whole
            return
        async with aclosing(as_async(model.stream(messages)) if is_sync else model.astream(messages)) as pieces:
            while True:
                with _without_callbacks():
                    piece = await anext(pieces, None)
                if piece is None:
                    return
                yield piece


@contextmanager
def _without_callbacks() -> Iterator[None]:
    """Keep the run's callbacks, which feed its streams, from hearing the real model.

    A bound model takes them from the context, whatever it is passed.
    """
    before = var_child_runnable_config.set({**(var_child_runnable_config.get() or {}), "callbacks": None})
    try:
        yield
    finally:
        var_child_runnable_config.reset(before)
