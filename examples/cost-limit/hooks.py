"""An example: it counts a session's tokens in a stream, and answers in the model's place once they run out."""

from collections.abc import AsyncIterator

from hookfold.sandbox.types import Api, Event, On, Options, Result, StreamNext


def register(on: On, options: Options) -> None:
    @on("turn.step", fail="closed")
    async def meter(api: Api, e: Event, next: StreamNext) -> AsyncIterator[Result]:
        key = f"tokens:{next.session}"  # in api.state, which survives the loss of a worker
        if await api.state.get(key, 0) >= options.max_tokens:
            yield {"kind": "text", "text": f"This session has used its {options.max_tokens} tokens."}
            yield {"kind": "stop", "stop_reason": "end_turn"}
            return
        async for chunk in next(e):
            if chunk.kind == "stop" and (usage := chunk.get("usage")):
                await api.state.incr(key, usage.get("input_tokens", 0) + usage.get("output_tokens", 0))
            yield chunk
