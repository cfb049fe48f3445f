"""A scripted LangChain model."""

import json
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult


def pieces(text):
    return [text[at : at + 7] for at in range(0, len(text), 7)]


def calls(*commands):
    made = [{"name": "Bash", "args": {"command": command}, "id": f"id-{at}"} for at, command in enumerate(commands)]
    return AIMessage("", tool_calls=made)


class Chat(BaseChatModel):
    """Gives each response in turn, and then "done". It streams seven characters at a time."""

    responses: Any
    requests: Any
    _llm_type = "script"

    def __init__(self, *responses):
        super().__init__(responses=list(responses), requests=[])

    def bind_tools(self, tools, **options):
        return self.bind(tools=tools)  # as providers do

    def _next(self, messages):
        self.requests.append(list(messages))
        response = self.responses.pop(0) if self.responses else "done"
        if isinstance(response, Exception):
            raise response
        return AIMessage(response) if isinstance(response, str) else response

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=self._next(messages))])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        response = self._next(messages)
        for piece in pieces(response.text):
            yield ChatGenerationChunk(message=AIMessageChunk(piece))
        for index, call in enumerate(response.tool_calls):
            start = {"name": call["name"], "id": call["id"]}
            for part in [start, *({"args": piece} for piece in pieces(json.dumps(call["args"])))]:
                yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[{**part, "index": index}]))
