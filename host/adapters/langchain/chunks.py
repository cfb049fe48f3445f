"""Converts between a LangChain model's messages and the chunks of `turn.step`.

A `ChunkedResponse` turns the model's pieces into chunks for the hooks. `AssembledParts` adds up the chunks that come
out of them, and `assemble` makes the message that the agent gets.

A response that comes through unchanged is used as it was. Any other is built from the chunks alone, because providers
repeat their text in `additional_kwargs`, in `response_metadata` and in blocks of their own.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, message_chunk_to_message
from langchain_core.messages.ai import add_ai_message_chunks, add_usage
from langchain_core.messages.tool import invalid_tool_call, tool_call, tool_call_chunk

from hookfold.host.adapters.common.gateway import PlainMap

#: The kinds of content block that hold the model's words, each with its kind of chunk.
_WORDS = {"text": "text", "reasoning": "thinking"}
_CALLS = ("tool_call", "tool_call_chunk", "invalid_tool_call")
#: The response metadata that holds none of the model's words.
_METADATA = ("model", "model_name", "model_provider", "finish_reason", "stop_reason", "token_usage", "usage")


def _blocks(message: AIMessage) -> list[PlainMap]:
    return [dict(block) for block in message.content_blocks]


def _words(message: AIMessage, kind: str) -> str:
    return "".join(block.get(kind) or "" for block in _blocks(message) if block["type"] == kind)


def _calls(message: AIMessage) -> list[PlainMap]:
    """Return a message's tool calls, valid or not, each with its arguments as JSON text."""
    if isinstance(message, AIMessageChunk):
        return [dict(call) for call in message.tool_call_chunks]
    valid = [{**call, "args": json.dumps(call["args"], ensure_ascii=False)} for call in message.tool_calls]
    return [*valid, *map(dict, message.invalid_tool_calls)]


def stop_reason(message: AIMessage) -> str | None:
    reason = message.response_metadata.get("finish_reason") or message.response_metadata.get("stop_reason")
    return reason if isinstance(reason, str) else None


@dataclass
class _AssembledPart:
    """A text, a thought, a tool call or an opaque block, as far as it has come. A call's `body` is its JSON."""

    kind: str
    body: str = ""
    id: str = ""
    name: str = ""


@dataclass
class AssembledParts:
    """The parts that a run of chunks adds up to, in the order in which they began."""

    by_index: dict[tuple[str, object], _AssembledPart] = field(default_factory=dict)
    _latest: dict[str, tuple[str, object]] = field(default_factory=dict)

    def add(self, chunk: PlainMap) -> AIMessageChunk | None:
        """Add a chunk. Return the piece that a reader of the agent's stream is shown for it, if there is one."""
        if chunk["kind"] == "stop":
            return None
        kind = "tool" if chunk["kind"] == "input" else chunk["kind"]
        key = self._key_of(chunk, kind)
        if chunk["kind"] == "tool":
            self.by_index[key] = _AssembledPart(kind, id=chunk["id"], name=chunk["name"])
        elif kind == "tool" and key not in self.by_index:
            return None  # a hook dropped the call, and its arguments go with it
        self._latest[kind] = key
        part = self.by_index.setdefault(key, _AssembledPart(kind))
        if kind == "engine":
            return None
        added = chunk.get("json" if kind == "tool" else "text") or ""
        part.body += added
        if kind == "text":
            return AIMessageChunk(content=added)
        place = list(self.by_index).index(key)
        if kind == "tool":
            call = tool_call_chunk(name=chunk.get("name"), id=chunk.get("id"), args=added, index=place)
            return AIMessageChunk(content="", tool_call_chunks=[call])
        return AIMessageChunk(content=[{"type": "reasoning", "reasoning": added, "index": place}])

    def _key_of(self, chunk: PlainMap, kind: str) -> tuple[str, object]:
        """Return the part that a chunk belongs to. With no index, it begins a call or continues its kind's latest."""
        if chunk.get("index") is not None:
            return kind, chunk["index"]
        if chunk["kind"] == "tool":
            return kind, -1 - len(self.by_index)
        return self._latest.get(kind, (kind, None))

    def text(self, kind: str) -> str:
        return "".join(part.body for part in self.by_index.values() if part.kind == kind)

    def calls(self) -> list[_AssembledPart]:
        return [part for part in self.by_index.values() if part.kind == "tool"]

    def opaque(self) -> set[object]:
        """Return the indexes of the `engine` blocks, whose contents hooks do not see."""
        return {index for kind, index in self.by_index if kind == "engine"}

    def summary(self) -> object:
        """Return something that is equal for two runs of chunks that say the same, however they were cut."""
        return self.text("text"), self.text("thinking"), self.calls(), self.opaque()


class ChunkedResponse:
    """One response of the model, as it is turned into chunks. It lasts until its step's message is assembled.

    A hook may ask the model twice, so all the responses of a step share `indexes`, and no two parts have one index.
    """

    def __init__(self, indexes: dict[object, int]) -> None:
        self._indexes = indexes
        self.pieces: list[AIMessage] = []
        self.parts = AssembledParts()
        self.opaque: dict[int, PlainMap] = {}

    def whole(self) -> AIMessage:
        """Return the model's own message, as far as it has come."""
        chunks = [piece for piece in self.pieces if isinstance(piece, AIMessageChunk)]
        if not chunks:
            return self.pieces[-1] if self.pieces else AIMessage("")
        whole = message_chunk_to_message(
            add_ai_message_chunks(*chunks, AIMessageChunk(content="", chunk_position="last"))
        )
        assert isinstance(whole, AIMessage)
        return whole

    def chunks(self, piece: AIMessage) -> list[PlainMap]:
        """Take the model's next piece, and return the chunks for it."""
        self.pieces.append(piece)
        return self._recorded(list(self._chunks(piece)))

    def last_chunks(self) -> list[PlainMap]:
        """Return the chunks that end the response: one for each opaque block, the stop, and the result."""
        whole = self.whole()
        others = [block for block in _blocks(whole) if block["type"] not in (*_WORDS, *_CALLS)]
        self.opaque = {self._index("engine", at): block for at, block in enumerate(others)}
        ending: PlainMap = {}
        if usage := whole.usage_metadata:
            ending["usage"] = {"input_tokens": usage["input_tokens"], "output_tokens": usage["output_tokens"]}
        if reason := stop_reason(whole):
            ending["stop_reason"] = reason
        opaque = self._recorded([{"kind": "engine", "index": index} for index in self.opaque])
        return [*opaque, {"kind": "stop", **ending}, {"kind": "result", "value": ending}]

    def _recorded(self, chunks: list[PlainMap]) -> list[PlainMap]:
        for chunk in chunks:
            self.parts.add(chunk)
        return chunks

    def _index(self, *key: object) -> int:
        """Return the index of this response's part with that key. A new part gets the next free one."""
        return self._indexes.setdefault((self, *key), len(self._indexes))

    def _chunks(self, piece: AIMessage) -> Iterator[PlainMap]:
        for block in _blocks(piece):
            kind = _WORDS.get(block["type"])
            text = block.get(block["type"])
            if kind and text:
                # One index for each kind, since the blocks are joined: a secret may lie across two of them.
                yield {"kind": kind, "text": text, "index": self._index(kind)}
        for call in _calls(piece):
            known = len(self._indexes)
            index = self._index("tool", ("new", known) if call.get("index") is None else call["index"])
            if index == known:  # the call is new
                yield {"kind": "tool", "id": call.get("id") or "", "name": call.get("name") or "", "index": index}
            if call.get("args"):
                yield {"kind": "input", "json": call["args"], "index": index}


def assemble(passed: AssembledParts, responses: list[ChunkedResponse]) -> AIMessage:
    """Return the message that the hooks let through. Its usage is what the provider counted, whatever they say."""
    wholes = [response.whole() for response in responses]
    usage = None
    for whole in wholes:
        if whole.usage_metadata:
            usage = add_usage(usage, whole.usage_metadata)
    for response, whole in zip(responses, wholes, strict=True):
        if response.parts.summary() == passed.summary():
            return whole.model_copy(update={"usage_metadata": usage})
    message = _rebuilt(passed, responses, wholes[-1] if wholes else AIMessage(""))
    message.usage_metadata = usage
    return message


def _rebuilt(passed: AssembledParts, responses: list[ChunkedResponse], original: AIMessage) -> AIMessage:
    """Build a message from changed chunks. It takes from `original` only what cannot repeat text that was removed."""
    text = passed.text("text")
    thinking = passed.text("thinking")
    blocks: list[Any] = [{"type": "reasoning", "reasoning": thinking}] if thinking else []
    if thinking == _words(original, "reasoning"):  # unchanged, so it keeps its signatures
        blocks = [block for block in _blocks(original) if block["type"] == "reasoning"]
    blocks += [block for r in responses for index, block in r.opaque.items() if index in passed.opaque()]
    metadata = {name: value for name, value in original.response_metadata.items() if name in _METADATA}
    # Gemini refuses a call that comes back without its thought signature.
    signatures = {name: value for name, value in original.additional_kwargs.items() if "signature" in name}
    message = AIMessage("", response_metadata=metadata, additional_kwargs=signatures)
    for call in passed.calls():
        try:
            message.tool_calls.append(tool_call(name=call.name, id=call.id, args={**json.loads(call.body or "{}")}))
        except (ValueError, TypeError):
            message.invalid_tool_calls.append(invalid_tool_call(name=call.name, id=call.id, args=call.body))
    message.content = text
    if blocks:
        message.content = [*blocks, *([{"type": "text", "text": text}] if text else []), *map(dict, message.tool_calls)]
        message.response_metadata["output_version"] = "v1"
    return message
