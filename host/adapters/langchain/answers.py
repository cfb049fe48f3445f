"""What a tool gives the model: a message, a command that holds some, or a list of those."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage, convert_to_messages
from langgraph.prebuilt.tool_node import msg_content_output
from langgraph.types import Command

from hookfold.host.adapters.common.gateway import PlainMap
from hookfold.host.base.plainly import plainly


def as_result(returned: Any, call_id: str) -> PlainMap:
    """Several answers are shown as one."""
    answers: list[ToolMessage] = []
    _map_answers(returned, call_id, lambda message: answers.append(message))
    contents: list[Any] = [message.content for message in answers]
    if all(isinstance(content, str) for content in contents):
        result: object = "\n\n".join(contents)
    else:
        result = [block for content in contents for block in ([content] if isinstance(content, str) else content)]
    has_failed = any(message.status == "error" for message in answers)
    return {"result": plainly(result, str)} | ({"is_error": True} if has_failed else {})


def with_changes(returned: Any, call_id: str, changes: PlainMap) -> Any:
    """The first answer gets them, and any others are emptied."""
    updates = iter([changes])
    return _map_answers(returned, call_id, lambda message: message.model_copy(update=next(updates, {"content": ""})))


def as_content(result: Any) -> Any:
    return json.dumps(result) if result == [] else msg_content_output(result)


def _map_answers(returned: Any, call_id: str, change: Callable[[ToolMessage], Any]) -> Any:
    """A command may also carry the history, so there only this call's messages count."""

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
