"""Sends a user's messages through `prompt.submit`, each once.

A message is known to have passed in one of two ways. Its seal is good in this process, and covers a message that the
embedder submitted before the run. Its digest is kept in the thread's state, and so outlasts the process.
"""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage, ChatMessage, HumanMessage, RemoveMessage

from hookfold.host.adapters.common.turns import PromptDropped, TurnEvents, seal
from hookfold.host.adapters.langchain.answers import as_blocks

_SEAL = "hookfold_seal"
_TEXT_BLOCKS = ("text", "input_text", "text-plain")


def is_prompt(message: BaseMessage) -> bool:
    return isinstance(message, HumanMessage) or (isinstance(message, ChatMessage) and message.role in ("user", "human"))


def digest(message: BaseMessage) -> str:
    """Return a fingerprint of a message's id and text."""
    return hashlib.blake2b(repr((message.id, _all_text(message))).encode(), digest_size=12).hexdigest()


def _text(block: str | dict[str, Any]) -> str | None:
    """Return a content block's text, or None if it is an attachment."""
    if isinstance(block, str):
        return block
    return block.get("text") if block.get("type") in _TEXT_BLOCKS else None


def _all_text(message: BaseMessage) -> str:
    texts = map(_text, as_blocks(message.content))
    return "\n".join(text for text in texts if text is not None)


async def submit(turn: TurnEvents, message: BaseMessage) -> BaseMessage:
    """Return a sealed copy of the message, as the hooks leave it. Raises `PromptDropped`."""
    content = message.content
    rewritten, context = await turn.submit(_all_text(message))
    if rewritten is not None:
        attachments = [block for block in as_blocks(content) if _text(block) is None]
        content = [{"type": "text", "text": rewritten}, *attachments] if attachments else rewritten
    passed = message.model_copy(update={"content": with_context(content, context)})
    passed.response_metadata = {**message.response_metadata, _SEAL: seal(_all_text(passed))}
    return passed


def with_context(content: Any, context: Sequence[str]) -> Any:
    """Return a message's content, followed by these lines."""
    if isinstance(content, str):
        return "\n\n".join([content, *context])
    return [*content, *({"type": "text", "text": line} for line in context)]


@dataclass
class Submitted:
    """What became of a list of messages at `prompt.submit`."""

    #: The messages that are left.
    messages: list[BaseMessage] = field(default_factory=list)
    #: The replacements and removals, as an update of the `messages` of a graph's state.
    changes: list[BaseMessage] = field(default_factory=list)
    #: Why the message that is being answered was dropped, if it was.
    dropped: str | None = None


async def submit_all(turn: TurnEvents, messages: Sequence[BaseMessage], passed: Collection[str] = ()) -> Submitted:
    """Submit each prompt that has no good seal, and whose digest is not in `passed`."""
    outcome = Submitted()
    for message in messages:
        is_new = is_prompt(message) and digest(message) not in passed
        if is_new and message.response_metadata.get(_SEAL) != seal(_all_text(message)):
            try:
                message = await submit(turn, message)
            except PromptDropped as dropped:
                outcome.changes.append(RemoveMessage(message.id or ""))
                if message is messages[-1]:
                    outcome.dropped = str(dropped)
                continue
            outcome.changes.append(message)
        outcome.messages.append(message)
    return outcome
