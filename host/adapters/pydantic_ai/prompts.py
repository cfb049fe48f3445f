"""Sends a user's words through `prompt.submit`, by whichever way they reach a run.

What else a new request tells the model goes through `session.append`.
"""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    RetryFeedbackPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)
from pydantic_core import to_json

from hookfold.host.adapters.common.turns import DROPPED, PromptDropped, TurnEvents, seal
from hookfold.host.adapters.pydantic_ai.values import Files, as_items, as_plain, text_of, with_files
from hookfold.host.base.errors import InvalidEvent
from hookfold.protocol.data import InvalidData, same

Prompt = str | Sequence[UserContent]
_SEAL = "hookfold_seal"


def text_in(prompt: Prompt | None) -> str:
    """Return a prompt's text items, joined by newlines."""
    texts = map(text_of, as_items(prompt))
    return "\n".join(text for text in texts if text is not None)


def _prompts(message: ModelMessage) -> list[UserPromptPart]:
    return [part for part in message.parts if isinstance(part, UserPromptPart)]


def _seal_of(message: ModelMessage) -> str:
    return seal(repr([text_in(part.content) for part in _prompts(message)]))


def unanswered(messages: Sequence[ModelMessage]) -> UserPromptPart | None:
    """Return the prompt that a run without one of its own will answer."""
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            break
        if prompts := _prompts(message):
            return prompts[-1]
    return None


async def submit(turn: TurnEvents, prompt: Prompt) -> Prompt:
    """Return a prompt as the hooks leave it, with their context as further items. Raises `PromptDropped`."""
    rewritten, context = await turn.submit(text_in(prompt))
    if rewritten is not None:
        attachments = [item for item in as_items(prompt) if text_of(item) is None]
        prompt = [rewritten, *attachments] if attachments else rewritten
    return [*as_items(prompt), *context] if context else prompt


async def submit_messages(turn: TurnEvents, messages: list[ModelMessage], newest: UserPromptPart | None = None) -> None:
    """Submit, in place, the prompts of the requests that no run has made and that have no good seal.

    A web chat sends its whole history each time, as it was typed. Only `newest` raises if it is dropped, since
    otherwise one dropped message would end its conversation for good.
    """
    for position, message in enumerate(list(messages)):
        if not isinstance(message, ModelRequest) or message.run_id is not None or not _prompts(message):
            continue
        if (message.metadata or {}).get(_SEAL) == _seal_of(message):
            continue
        parts = list(message.parts)
        for at, part in enumerate(message.parts):
            if isinstance(part, UserPromptPart):
                try:
                    parts[at] = replace(part, content=await submit(turn, part.content))
                except PromptDropped:
                    if part is newest:
                        raise
                    parts[at] = replace(part, content=DROPPED)
        passed = replace(message, parts=parts)
        messages[position] = replace(passed, metadata={**(message.metadata or {}), _SEAL: _seal_of(passed)})


async def append_answers(turn: TurnEvents, request: ModelMessage) -> None:
    """Put a request's answers to `session.append`, in place.

    Some never took the tool path: what an output validator raises, and another capability's answer to a deferred call.
    """
    for part in request.parts:
        if isinstance(part, RetryFeedbackPart | ToolReturnPart):
            files: Files = []
            try:
                passed = await turn.append(shown := as_plain(part.content, files), "tool")
            except (InvalidData, InvalidEvent):
                part.content = DROPPED
                continue
            if same(passed, shown):
                continue
            if isinstance(part, ToolReturnPart):
                part.content = with_files(passed, files)
            else:
                part.content = passed if isinstance(passed, str) else to_json(passed).decode()
