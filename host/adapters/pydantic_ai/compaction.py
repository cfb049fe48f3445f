"""Lets `session.compact` hooks see a history that is about to be shortened, and keep it whole."""

from collections.abc import Sequence

from pydantic_ai.messages import CompactionStartEvent, ModelMessage

from hookfold.host.adapters.common.turns import TurnEvents
from hookfold.host.adapters.pydantic_ai.values import as_plain


async def offer_compaction(turn: TurnEvents, messages: Sequence[ModelMessage], event: CompactionStartEvent) -> None:
    """Raise `session.compact`, and cancel the compaction if a hook says `skip`.

    The framework lets a listener cancel a compaction but not change one, so no other answer has an effect.
    """
    shown = [{"kind": message.kind, "parts": list(map(_shown, message.parts))} for message in messages]
    e = {"trigger": event.reason, "messages": shown, **({"instructions": event.focus} if event.focus else {})}
    result = await turn.gateway.dispatch(
        "session.compact", as_plain(e, []), lambda e: {"messages": e["messages"]}, turn.session
    )
    if "skip" in result:
        event.cancel(result["skip"])


def _shown(part: object) -> dict[str, object]:
    return {name: getattr(part, name) for name in ("part_kind", "content", "tool_name", "args") if hasattr(part, name)}
