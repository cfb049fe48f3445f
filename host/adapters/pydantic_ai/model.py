"""A model whose responses pass through `turn.step` before the agent sees any of them.

Every request is a stream here, whether or not the agent streams. The real model is the step's core, and the agent reads
a `_HookedResponse`, which is built from what the hooks yield.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, get_args

import anyio
from pydantic_ai import RunContext
from pydantic_ai._run_context import get_current_run_context
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import FinishReason, ModelMessage, ModelResponse, ModelResponseStreamEvent
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from hookfold.host.adapters.common.gateway import Gateway
from hookfold.host.adapters.pydantic_ai.chunks import Assembly, Chunk, Originals

TOKEN_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")

#: Asks the model of that name.
_AskModel = Callable[[str], AbstractAsyncContextManager[StreamedResponse]]


def _can_stream(model: Model) -> bool:
    """Return whether the model, beneath any wrappers that only pass requests on, implements streaming."""
    while isinstance(model, WrapperModel) and type(model).request_stream is WrapperModel.request_stream:
        model = model.wrapped
    return type(model).request_stream is not Model.request_stream


class HookedModel(WrapperModel):
    """Wraps the agent's model, so that each request is one `turn.step`.

    `Hookfold` makes one for each request, while a plugin hooks that event. `alternatives` are the models that a hook
    may switch to.
    """

    def __init__(
        self,
        wrapped: Model,
        gateway: Gateway,
        session: Callable[[RunContext[Any]], str | None],
        alternatives: Mapping[str, Model],
    ) -> None:
        super().__init__(wrapped)
        self._gateway = gateway
        self._session = session
        self._alternatives = alternatives

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        ctx = get_current_run_context()
        async with self._step(messages, model_settings, model_request_parameters, ctx, streams=False) as response:
            async for _ in response:
                pass
        return response.get()

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        async with self._step(messages, model_settings, model_request_parameters, run_context, streams=True) as step:
            yield step

    @asynccontextmanager
    async def _step(
        self,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
        ctx: RunContext[Any] | None,
        *,
        streams: bool,
    ) -> AsyncGenerator[StreamedResponse]:
        """Begin a step, and give its response. Leaving the block ends the step.

        With `streams`, the real model is streamed if it can be. Otherwise its whole response is replayed as a stream.
        """

        @asynccontextmanager
        async def ask_model(name: str) -> AsyncGenerator[StreamedResponse]:
            model = self._model_named(name)
            prepared = messages if model is self.wrapped else model.prepare_messages(messages, parameters)
            if streams and _can_stream(model):
                async with model.request_stream(prepared, settings, parameters, ctx) as stream:
                    yield stream
            else:
                whole = await model.request(prepared, settings, parameters)
                yield CompletedStreamedResponse(whole, model_request_parameters=parameters, replay_events=True)

        e: dict[str, Any] = {"model": self.model_name}
        if ctx is not None and ctx.run_id is not None:
            e |= {"turn_id": ctx.run_id, "index": max(ctx.run_step - 1, 0)}
        # As the model would have: this settles the output mode, which decides what counts as a final result.
        response = _HookedResponse(self.prepare_request(settings, parameters)[1], self.model_name, ask_model)
        session = None if ctx is None else self._session(ctx)
        response.step = self._gateway.step(e, response.core, session)
        async with response.step as response.stream:
            try:
                yield response
            finally:
                await response.close_stream()

    def _model_named(self, name: str) -> Model:
        if name == self.model_name:
            return self.wrapped
        if name not in self._alternatives:
            raise UserError(
                f"a turn.step hook asked for the model {name!r} in place of {self.model_name!r}; "
                f"to allow that, pass Hookfold(host, models={{{name!r}: ...}})"
            )
        return self._alternatives[name]


class _HookedResponse(StreamedResponse):
    """Both ends of one step: `core` feeds the model's response to the hooks, and iterating reads what they yield.

    `HookedModel._step` makes it, and sets `step` and `stream`. It can still be asked for its parts and usage after the
    step has ended. A hook may ask the model twice or not at all, so what it says of the provider is from the last
    response, if there is one.
    """

    step: AbstractAsyncContextManager[AsyncIterator[Chunk]]
    stream: AsyncIterator[Chunk]

    def __init__(self, parameters: ModelRequestParameters, model_name: str, ask_model: _AskModel) -> None:
        super().__init__(parameters)
        self._name = model_name
        self._ask_model = ask_model
        self._began = datetime.now(UTC)
        self._sources: list[StreamedResponse] = []
        self._originals = Originals()
        self._assembly = Assembly(self._originals, self._parts_manager)
        # `cancel()` may come from another task, and only one task at a time may wait on a Stream.
        self._waiting = anyio.Lock(fast_acquire=True)
        self._reading = anyio.CancelScope()

    async def core(self, e: dict[str, Any]) -> AsyncGenerator[Chunk]:
        """Ask the model that the hooks have named, and yield its response as chunks."""
        with anyio.CancelScope() as closing:
            async with AsyncExitStack() as stack:
                source = await stack.enter_async_context(self._ask_model(e["model"]))
                self._sources.append(source)
                try:
                    async for chunk in self._originals.chunks(source):
                        yield chunk
                finally:
                    closing.shield = True  # a cancelled step must still close the provider's connection
        whole = source.get()
        self.state = whole.state
        ending: dict[str, Any] = {"usage": {name: getattr(whole.usage, name) for name in TOKEN_COUNTS}}
        if whole.finish_reason is not None:
            ending["stop_reason"] = whole.finish_reason
        yield {"kind": "stop", **ending}
        yield {"kind": "result", "value": ending}

    async def _get_event_iterator(self) -> AsyncIterator[ModelResponseStreamEvent]:
        while (chunk := await self._read()) is not None:
            if self._sources:  # the framework reads these to join up a response that was paused
                source = self._sources[-1]
                self.provider_response_id = source.provider_response_id
                self.metadata = source.metadata
            if chunk["kind"] == "stop" and chunk.get("stop_reason") in get_args(FinishReason):
                self.finish_reason = chunk["stop_reason"]
            for event in self._assembly.events(chunk):
                yield event
        self._assembly.end_part()

    async def _read(self) -> Chunk | None:
        """Return the next chunk, or None if the stream has ended or is being closed."""
        with anyio.CancelScope() as self._reading:
            async with self._waiting:
                return await anext(self.stream, None)
        return None

    async def close_stream(self) -> None:
        """End the step, interrupting any read that is under way. It may be called twice."""
        self._reading.cancel()
        with anyio.CancelScope(shield=True):
            async with self._waiting:
                await self.step.__aexit__(None, None, None)

    def get(self) -> ModelResponse:
        """Return the response so far, with the hooks' parts and the provider's other details."""
        own = super().get()
        parts = self._assembly.parts()
        if not self._sources:
            return replace(own, parts=parts)
        original = self._sources[-1].get()
        details = original.provider_details
        if details and parts != list(original.parts):  # log probabilities spell out the original text
            details = {name: value for name, value in details.items() if name != "logprobs"}
        return replace(
            original,
            parts=parts,
            usage=self.usage,
            state=own.state,
            finish_reason=self.finish_reason or original.finish_reason,
            provider_details=details,
            failed_attempts=[*(self.failed_attempts or ()), *(original.failed_attempts or ())] or None,
        )

    @property
    def usage(self) -> RequestUsage:
        """The tokens that the provider counted, whatever the hooks say, since usage limits rest on this."""
        usages = [source.usage for source in self._sources] or [RequestUsage()]
        return sum(usages[1:], usages[0])

    @property
    def model_name(self) -> str:
        return self._sources[-1].model_name if self._sources else self._name

    @property
    def provider_name(self) -> str | None:
        return self._sources[-1].provider_name if self._sources else None

    @property
    def provider_url(self) -> str | None:
        return self._sources[-1].provider_url if self._sources else None

    @property
    def timestamp(self) -> datetime:
        return self._sources[-1].timestamp if self._sources else self._began
