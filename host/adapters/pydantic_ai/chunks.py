"""Converts between the parts of a pydantic-ai response and the chunks of `turn.step`.

`Originals` makes chunks of the model's parts, and `Assembly` makes parts of the chunks that the hooks yield. Chunks
carry only what a hook may rewrite. The model's own parts stay in the host, and one that comes through unchanged is used
as it was, with its signature and other provider details.
"""

from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

from pydantic_ai._parts_manager import ModelResponsePartsManager
from pydantic_ai.messages import (
    ModelResponsePart,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)
from pydantic_ai.models import StreamedResponse
from pydantic_core import to_json

Chunk = dict[str, Any]
#: A part's kind of chunk, and its `index`; or a negative number of ours, if its chunks have none.
_PartKey = tuple[str, int]


def _body(part: TextPart | ThinkingPart | ToolCallPart) -> str:
    """Return what a hook may rewrite of a part: its text, or a call's arguments as JSON."""
    if not isinstance(part, ToolCallPart):
        return part.content
    return to_json(part.args).decode() if isinstance(part.args, dict) else part.args or ""


def _heading(part: ModelResponsePart | None) -> tuple[str, ...]:
    """Return a part's kind of chunk and, for a tool call, its id and name."""
    if isinstance(part, ToolCallPart):
        return "tool", part.tool_call_id, part.tool_name
    if isinstance(part, TextPart):
        return ("text",)
    if isinstance(part, ThinkingPart):
        return ("thinking",)
    return ("engine",)


class Originals:
    """The parts that the model produced in one step, by `index`.

    A hook may ask the model twice, so the indexes run on across responses.
    """

    def __init__(self) -> None:
        self.parts: dict[int, ModelResponsePart] = {}

    async def chunks(self, response: StreamedResponse) -> AsyncIterator[Chunk]:
        """Yield the chunks of a response, and keep its parts."""
        indexes: dict[int, int] = {}
        async for event in response:
            if isinstance(event, PartStartEvent):
                part = event.part
            elif isinstance(event, PartDeltaEvent):
                part = event.delta.apply(self.parts[indexes[event.index]])
            else:
                continue
            for chunk in self._update(indexes.setdefault(event.index, len(self.parts)), part):
                yield chunk
        # A provider may add details to a part without an event.
        for position, part in zip(sorted(indexes), response.get().parts, strict=False):
            if _heading(part) == _heading(self.parts[indexes[position]]):
                self.parts[indexes[position]] = part

    def _update(self, index: int, part: ModelResponsePart) -> Iterator[Chunk]:
        """Keep the newest form of a part, and yield the chunks for what it adds to the last."""
        before = self.parts.get(index)
        self.parts[index] = part
        if not isinstance(part, TextPart | ThinkingPart | ToolCallPart):
            if before is None:
                yield {"kind": "engine", "index": index}
            return
        body = _body(part)
        sent = _body(before) if isinstance(before, TextPart | ThinkingPart | ToolCallPart) else ""
        is_new = before is None or _heading(before) != _heading(part) or not body.startswith(sent)
        added = body if is_new else body[len(sent) :]
        if isinstance(part, ToolCallPart):
            if is_new:
                yield {"kind": "tool", "id": part.tool_call_id, "name": part.tool_name, "index": index}
            if added:
                yield {"kind": "input", "json": added, "index": index}
        elif added:
            yield {"kind": _heading(part)[0], "text": added, "index": index}
        elif is_new:
            # It may hold only a signature, and a hook that buffers text would lose an empty chunk.
            yield {"kind": "engine", "index": index}


class Assembly:
    """Puts parts together from the chunks that the hooks let through. The step's response owns it.

    The framework's parts manager does the joining and makes the stream's events. This maps chunks to its parts, and
    gives back to each part whatever of the original's details still fits it.
    """

    def __init__(self, originals: Originals, manager: ModelResponsePartsManager) -> None:
        self._originals = originals.parts
        self._manager = manager
        #: The parts in the manager's order, each with its place in the response.
        self._places: dict[_PartKey, int] = {}
        self._latest: _PartKey | None = None
        self._latest_tool: _PartKey | None = None
        self._unindexed = count(-1, -1)

    def events(self, chunk: Chunk) -> Iterator[ModelResponseStreamEvent]:
        """Add a chunk, and yield the stream's events for it."""
        kind = chunk["kind"]
        index = chunk.get("index")
        manager = self._manager
        if kind == "engine":
            yield from self._opaque(index)
        elif kind == "input":
            key = self._latest_tool if index is None else ("tool", index)
            if key in self._places:  # if not, a hook dropped the call, and its arguments go with it
                yield from manager.handle_tool_call_delta_events(vendor_part_id=key, args=chunk["json"])
        elif kind == "tool":
            key = self._open(kind, index)
            self._latest_tool = key
            yield manager.handle_tool_call_part(
                vendor_part_id=key, tool_name=chunk["name"], args=None, tool_call_id=chunk["id"]
            )
        elif kind == "text":
            yield from manager.handle_text_delta(vendor_part_id=self._open(kind, index), content=chunk["text"])
        elif kind == "thinking":
            yield from manager.handle_thinking_delta(vendor_part_id=self._open(kind, index), content=chunk["text"])

    def _opaque(self, index: object) -> Iterator[ModelResponseStreamEvent]:
        """Begin the part that an `engine` chunk stands for, unless it is unknown or has begun."""
        if not isinstance(index, int) or index not in self._originals:
            return
        part = self._originals[index]
        kind = _heading(part)[0]
        if kind == "tool" or (kind, index) in self._places:
            return
        if isinstance(part, TextPart | ThinkingPart):
            part = type(part)("")  # by now the original may hold text that no hook has passed
        yield self._manager.handle_part(vendor_part_id=self._open(kind, index), part=part)

    def _open(self, kind: str, index: int | None) -> _PartKey:
        """Return the key of the part that a chunk belongs to, and give that part a place if it is new."""
        if index is not None:
            key = kind, index
        elif kind != "tool" and self._latest is not None and self._latest[0] == kind:
            key = self._latest
        else:
            key = kind, next(self._unindexed)
        if key not in self._places:
            self.end_part()
            self._places[key] = max(self._places.values(), default=-1) if index is None else index
        self._latest = key
        return key

    def end_part(self) -> None:
        """Give the newest part its provider details, for the event that announces its end."""
        key = next(reversed(self._places), None)
        if key is not None and key[0] != "tool":
            built = self._manager.get_parts()[-1]
            self._manager.handle_part(vendor_part_id=key, part=self._restored(key, built))

    def parts(self) -> list[ModelResponsePart]:
        """Return the parts in the model's order, even if a hook held one back behind a later one."""
        pairs = sorted(
            zip(self._places, self._manager.get_parts(), strict=True), key=lambda pair: self._places[pair[0]]
        )
        return [self._restored(key, built) for key, built in pairs]

    def _restored(self, key: _PartKey, built: ModelResponsePart) -> ModelResponsePart:
        """Return the original part if the hooks left it alone, and otherwise the one that was built from chunks."""
        original = self._originals.get(key[1])
        if original is None or _heading(original)[0] != key[0]:
            return built
        if not isinstance(original, TextPart | ThinkingPart | ToolCallPart):
            return original
        assert isinstance(built, TextPart | ThinkingPart | ToolCallPart)
        if _heading(built) == _heading(original) and _body(built) == _body(original):
            return original
        if isinstance(built, ToolCallPart):  # Gemini refuses a call that comes back without its thought signature
            return replace(built, provider_name=original.provider_name, provider_details=original.provider_details)
        # A signature no longer fits, and an id or a citation would bring the old text back.
        return type(built)(built.content)
