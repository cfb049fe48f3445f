"""Sends a user's messages through `prompt.submit`, each once."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage, ChatMessage, HumanMessage, RemoveMessage

from hookfold.host.adapters.common.turns import PromptDropped, TurnEvents, seal

_SEAL = "hookfold_seal"
_TEXT_BLOCKS = ("text", "input_text", "text-plain")


def is_prompt(message: BaseMessage) -> bool:
    return isinstance(message, HumanMessage) or (isinstance(message, ChatMessage) and message.role in ("user", "human"))


def digest(message: BaseMessage) -> str:
    return hashlib.blake2b(repr((message.id, _all_text(message))).encode(), digest_size=12).hexdigest()


def _text(block: str | dict[str, Any]) -> str | None:
    return block if isinstance(block, str) else block.get("text") if block.get("type") in _TEXT_BLOCKS else None


def _all_text(message: BaseMessage) -> str:
    blocks = [message.content] if isinstance(message.content, str) else message.content
    return "\n".join(text for block in blocks if (text := _text(block)) is not None)


async def submit(turn: TurnEvents, message: BaseMessage) -> BaseMessage:
    content = message.content
    blocks = [content] if isinstance(content, str) else content
    rewritten, context = await turn.submit(_all_text(message))
    if rewritten is not None:
        attachments = [block for block in blocks if _text(block) is None]
        content = [{"type": "text", "text": rewritten}, *attachments] if attachments else rewritten
    passed = message.model_copy(update={"content": with_context(content, context)})
    passed.response_metadata = {**message.response_metadata, _SEAL: seal(_all_text(passed))}
    return passed


def with_context(content: Any, context: Sequence[str]) -> Any:
    if isinstance(content, str):
        return "\n\n".join([content, *context])
    return [*content, *({"type": "text", "text": line} for line in context)]


@dataclass
class Submitted:
    #: The messages that are left.
    messages: list[BaseMessage] = field(default_factory=list)
    #: For the `messages` of a graph's state.
    changes: list[BaseMessage] = field(default_factory=list)
    #: Why the message that is being answered was dropped, if it was.
    dropped: str | None = None


async def submit_all(turn: TurnEvents, messages: Sequence[BaseMessage], passed: Collection[str] = ()) -> Submitted:
    outcome = Submitted()
    for message in messages:
        is_new = is_prompt(message) and digest(message) not in passed
        if is_new and message.response_metadata.get(_SEAL) != seal(_all_text(message)):
            try:
                outcome.changes.append(message := await submit(turn, message))
            except PromptDropped as dropped:
                outcome.changes.append(RemoveMessage(message.id or ""))
                if message is messages[-1]:
                    outcome.dropped = str(dropped)
                continue
        outcome.messages.append(message)
    return outcome
