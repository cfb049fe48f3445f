"""Reads and rewrites what a tool gives the model: a message, a command that holds some, or a list of those."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage, convert_to_messages
from langgraph.prebuilt.tool_node import msg_content_output
from langgraph.types import Command

from hookfold.host.adapters.common.gateway import PlainMap
from hookfold.host.base.plainly import plainly


def as_blocks(content: str | list[Any]) -> list[Any]:
    """Return a message's content as a list, in which a string is a block of text."""
    return [content] if isinstance(content, str) else content


def as_result(returned: Any, call_id: str) -> PlainMap:
    """Return a tool's answer as the result of `tool.call`. Several messages are joined into one result."""
    answers: list[ToolMessage] = []
    _map_answers(returned, call_id, lambda message: answers.append(message))
    contents: list[Any] = [message.content for message in answers]
    if all(isinstance(content, str) for content in contents):
        result: object = "\n\n".join(contents)
    else:
        result = [block for content in contents for block in as_blocks(content)]
    has_failed = any(message.status == "error" for message in answers)
    return {"result": plainly(result, str)} | ({"is_error": True} if has_failed else {})


def with_changes(returned: Any, call_id: str, changes: PlainMap) -> Any:
    """Return a copy of a tool's answer whose first message has these changes, and whose others are empty.

    A change of `response_metadata` adds to the tool's own.
    """
    updates = iter([changes])

    def changed(message: ToolMessage) -> ToolMessage:
        update: PlainMap = next(updates, {"content": ""})
        metadata = message.response_metadata | update.get("response_metadata", {})
        return message.model_copy(update={**update, "response_metadata": metadata})

    return _map_answers(returned, call_id, changed)


def as_content(result: Any) -> Any:
    """Return a result as a message's content. LangGraph would take an empty list for no content at all."""
    return json.dumps(result) if result == [] else msg_content_output(result)


def _map_answers(returned: Any, call_id: str, change: Callable[[ToolMessage], Any]) -> Any:
    """Return a tool's answer with `change` applied to each of its messages.

    A command may also carry the history, so there only the messages that answer this call count.
    """

    def changed(messages: Any) -> list[Any]:
        listed = convert_to_messages(messages if isinstance(messages, list) else [messages])
        return [change(one) if isinstance(one, ToolMessage) and one.tool_call_id == call_id else one for one in listed]

    if isinstance(returned, ToolMessage):
        return change(returned)
    if isinstance(returned, list):
        return [_map_answers(item, call_id, change) for item in returned]
    if isinstance(returned, Command) and returned.update is not None:
        pairs = [(key, changed(new) if key == "messages" and new else new) for key, new in returned._update_as_tuples()]
        return replace(returned, update=pairs if len(dict(pairs)) < len(pairs) else dict(pairs))
    return returned
