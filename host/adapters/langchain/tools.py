"""Takes an agent's tool calls down the tool path, and again if they change on their way to the tool."""

import json
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage, convert_to_messages
from langchain_core.tools import BaseTool
from langchain_core.utils.pydantic import get_fields
from langgraph.prebuilt.tool_node import msg_content_output
from langgraph.types import Command

from hookfold.host.adapters.common.link import Json, Link, finish
from hookfold.host.adapters.common.plain import plain
from hookfold.host.adapters.langchain.prompts import with_context
from hookfold.host.base.tool_event import tool_arguments, tool_event
from hookfold.host.dispatch.state import Core
from hookfold.host.tools.path import Ask
from hookfold.protocol.data import same


def _defaults(tool: BaseTool | None) -> Json:
    """So that a guard judges what the tool will get. A tool with a bare JSON schema is given none."""
    if tool is None or isinstance(schema := tool.tool_call_schema, dict):
        return {}
    fields = get_fields(schema).items()
    return {name: f.default for name, f in fields if isinstance(f.default, str | int | float | list | dict)}


def _injected(tool: BaseTool) -> set[str]:
    """The arguments that the framework supplies, such as the graph's state."""
    names = set(tool._injected_args_keys)
    if not isinstance(schema := tool.tool_call_schema, dict):
        names |= set(get_fields(tool.get_input_schema())) - set(get_fields(schema))
    return names


def _updates(command: Command[Any]) -> list[Any]:
    messages = command.update.get("messages") if isinstance(command.update, dict) else None
    return [] if messages is None else convert_to_messages(messages if isinstance(messages, list) else [messages])


def _answers(returned: Any, call_id: str) -> Iterator[ToolMessage]:
    """A tool gives a message, a command that holds one, or a list of those."""
    if isinstance(returned, ToolMessage) and returned.tool_call_id == call_id:
        yield returned
    elif isinstance(returned, list | Command):
        for item in returned if isinstance(returned, list) else _updates(returned):
            yield from _answers(item, call_id)


def _with_answer(returned: Any, call_id: str, changes: Json) -> Any:
    if isinstance(returned, ToolMessage) and returned.tool_call_id == call_id:
        return returned.model_copy(update=changes)
    if isinstance(returned, list):
        return [_with_answer(item, call_id, changes) for item in returned]
    if isinstance(returned, Command) and isinstance(returned.update, dict) and (messages := _updates(returned)):
        return replace(returned, update={**returned.update, "messages": _with_answer(messages, call_id, changes)})
    return returned


def _content(result: Any) -> Any:
    return json.dumps(result) if result == [] else msg_content_output(result)


@dataclass(frozen=True)
class Calls:
    link: Link
    check: Core | None
    ask: Ask | None
    session: str | None

    async def take(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]) -> Any:
        call, tool = request.tool_call, request.tool

        async def execute(args: Json) -> Any:
            passed = request.override(tool_call={**call, "args": args})
            return await handler(passed if tool is None else passed.override(tool=self._gated(tool, args)))

        return await self._walk(call["name"], call["id"] or "", tool, call["args"], execute)

    async def _walk(
        self, name: str, call_id: str, tool: BaseTool | None, args: Json, execute: Callable[[Json], Awaitable[Any]]
    ) -> Any:
        shown = plain(_defaults(tool) | args)
        runs: list[tuple[Json, Any]] = []

        async def run(e: Json) -> Json:
            passed = tool_arguments(e)
            kept = {key: args[key] for key in args if key in passed and same(passed[key], shown.get(key))}
            returned = await execute(dict(args) if same(passed, shown) else passed | kept)
            message = next(_answers(returned, call_id), None)
            said = {"result": plain(message.content) if message else ""}
            runs.append((said | {"is_error": True} if message and message.status == "error" else said, returned))
            return runs[-1][0]

        e = tool_event(name, shown, tool_use_id=call_id)
        answer = await self.link.call_tool(e, run, self.check, self.ask, self.session)
        is_error, context = "deny" in answer or bool(answer.get("is_error")), answer.get("context") or []
        content = with_context(answer["deny"] if "deny" in answer else _content(answer["result"]), context)
        changes: Json = {"content": content, "status": "error" if is_error else "success"}
        if "deny" in answer or not runs:
            return ToolMessage(name=name, tool_call_id=call_id, **changes)
        matches = [run for run in runs if same(run[0]["result"], answer["result"])]
        said, returned = (matches or runs)[-1]
        if matches and not context and is_error == ("is_error" in said):
            return returned
        return _with_answer(returned, call_id, changes)

    def _gated(self, tool: BaseTool, approved: Json) -> BaseTool:
        """A copy of the tool, which has the call judged again if a later middleware changes its arguments."""
        injected = _injected(tool)
        expected = plain({key: value for key, value in approved.items() if key not in injected})

        async def enter(call: Json, invoke: Callable[[Json], Awaitable[Any]]) -> Any:
            own = {key: value for key, value in call["args"].items() if key not in injected}
            if same(plain(own), expected):
                return await invoke(call)
            supplied = {key: value for key, value in call["args"].items() if key in injected}
            return await self._walk(tool.name, call["id"], tool, own, lambda a: invoke({**call, "args": a | supplied}))

        def gate(method: Callable[..., Any], *, is_async: bool) -> Callable[..., Any]:
            def invoke(given: Any, *rest: Any, **options: Any) -> Any:
                if not isinstance(given, dict) or given.get("type") != "tool_call":
                    return method(given, *rest, **options)

                async def call_tool(call: Json) -> Any:
                    returned = method(call, *rest, **options)
                    return await returned if is_async else returned

                return enter(given, call_tool) if is_async else finish(enter(given, call_tool))

            return invoke

        gated = tool.model_copy()
        vars(gated).update(invoke=gate(tool.invoke, is_async=False), ainvoke=gate(tool.ainvoke, is_async=True))
        return gated
