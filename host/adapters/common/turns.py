"""The events around a turn: its prompts, its context, its start and its end."""

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from hookfold.host.adapters.common.gateway import Gateway, PlainMap
from hookfold.host.base.errors import HookfoldError
from hookfold.host.base.plainly import plainly
from hookfold.host.bridge import call_either

#: The embedder's way to show the person a line of text. It may be async.
ShowText = Callable[[str], object]
#: Stands for a dropped message that is not the one being answered.
DROPPED = "[This message was withheld.]"
_KEY = secrets.token_bytes(32)


class PromptDropped(HookfoldError):
    """A `prompt.submit` hook dropped the prompt, so the run did not start. The message is the hook's reason."""


def seal(text: str) -> str:
    """Return a mark for text that has passed `prompt.submit` in this process.

    The mark is keyed, since a client may send messages back, and must not be able to mark its own.
    """
    return hashlib.blake2b(text.encode(errors="replace"), key=_KEY, digest_size=16).hexdigest()


@dataclass(frozen=True)
class TurnEvents:
    """Raises the events of a turn in one session. An adapter makes one wherever it needs one."""

    gateway: Gateway
    session: str | None

    async def submit(self, text: str) -> tuple[str | None, list[str]]:
        """Put a prompt to `prompt.submit`. Return the new text, or None if it is unchanged, and the context.

        Raises `PromptDropped` if a hook drops it.
        """
        shown = plainly(text, str)
        result = await self.gateway.dispatch("prompt.submit", {"text": shown}, _accept, self.session)
        if "drop" in result:
            raise PromptDropped(result["drop"])
        return None if result["text"] == shown else result["text"], result.get("context") or []

    async def context(self, blocks: list[PlainMap]) -> list[PlainMap] | None:
        """Put the instructions to `prompt.context`. Return the new blocks, or None if they are unchanged."""
        shown = {"blocks": plainly(blocks, str)}
        result = await self.gateway.dispatch("prompt.context", shown, lambda e: {"blocks": e["blocks"]}, self.session)
        return None if result["blocks"] == shown["blocks"] else result["blocks"]

    async def append(self, content: object, role: str) -> object:
        """Put plain data that the model is to read, and that no other event carries, to `session.append`."""
        e = {"content": content, "role": role}
        result = await self.gateway.dispatch("session.append", e, lambda e: {"content": e["content"]}, self.session)
        return result["content"]

    async def start(self, turn_id: str, text: str) -> None:
        if self.gateway.is_heard("turn.start"):
            await self.gateway.dispatch(
                "turn.start", plainly({"turn_id": turn_id, "text": text}, str), _nothing, self.session
            )

    async def complete(self, e: PlainMap, show: ShowText | None) -> None:
        """Raise `turn.complete`, and give `show` any text that a hook wants shown under the answer."""
        text = (await self.gateway.dispatch("turn.complete", plainly(e, str), _nothing, self.session)).get("text")
        if text and show is not None:
            await call_either(show, text)


def _accept(e: PlainMap) -> PlainMap:
    return {name: e[name] for name in ("text", "context") if name in e}


def _nothing(e: PlainMap) -> PlainMap:
    return {}
