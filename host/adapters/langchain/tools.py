"""Takes an agent's tool calls down the tool path, and again if they change on their way to the tool.

The tool path's `run` is the rest of the middleware stack, where another middleware may change the arguments or pick
another tool after the guards have approved the call. So the stack gets a gated copy of the tool, which compares the
call that it is given with the approved one.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, fields
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool

from hookfold.host.adapters.common.gateway import Gateway, PlainMap
from hookfold.host.adapters.common.outcome import UNFIT_ARGUMENTS, ToolOutcome
from hookfold.host.adapters.langchain import answers, arguments
from hookfold.host.adapters.langchain.prompts import with_context
from hookfold.host.base.plainly import plainly
from hookfold.host.base.tool_event import tool_arguments, tool_event
from hookfold.host.bridge import finish
from hookfold.host.dispatch.core import Core
from hookfold.host.dispatch.request import Ask
from hookfold.host.tool_path.path import NotStarted
from hookfold.protocol.data import InvalidData, same

#: Under these keys of its `response_metadata`, a tool's message has a hook's reason to end a turn, and that turn's id.
_STOP, _TURN = "hookfold_stop", "hookfold_turn"


def reason_to_stop(messages: list[Any], turn_id: str) -> str | None:
    """Return why a hook wants this turn to end, if one does."""
    marks = (message.response_metadata for message in messages if isinstance(message, ToolMessage))
    return next((mark[_STOP] for mark in marks if mark.get(_TURN) == turn_id), None)


@dataclass
class _GatedRequest(ToolCallRequest):
    """A request that stays gated if a later middleware picks another tool."""

    gate: Callable[[BaseTool], BaseTool]

    def override(self, **overrides: Any) -> ToolCallRequest:
        if overrides.get("tool") is not None and overrides["tool"] is not self.tool:
            overrides["tool"] = self.gate(overrides["tool"])
        return super().override(**overrides)


@dataclass(frozen=True)
class MiddlewareCalls:
    """The middleware's way to run tool calls in one session. `Hookfold` makes one for each call."""

    gateway: Gateway
    check: Core | None
    ask: Ask | None
    session: str | None
    turn_id: str | None

    async def take(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]) -> Any:
        """Take a call down the tool path, with the later middleware and a gated tool as its `run`."""
        call = request.tool_call
        tool = request.tool

        async def execute(args: PlainMap) -> Any:
            given = {field.name: getattr(request, field.name) for field in fields(ToolCallRequest)}
            given |= {"tool_call": {**call, "args": args}, "tool": None}
            passed = _GatedRequest(**given, gate=lambda chosen: self._gated(chosen, call["name"], args))
            return await handler(passed.override(tool=tool))

        return await self._walk(call["name"], call["id"] or "", tool, call["args"], execute)

    async def _walk(
        self,
        name: str,
        call_id: str,
        tool: BaseTool | None,
        args: PlainMap,
        execute: Callable[[PlainMap], Awaitable[Any]],
    ) -> Any:
        """Take one call down the tool path, and return what the agent gets for it."""
        args = arguments.as_declared(tool, args)
        try:
            shown = plainly(arguments.defaults(tool) | args, str)
        except InvalidData:
            return _for_agent(UNFIT_ARGUMENTS, name, call_id, [], self.turn_id)
        runs: list[tuple[PlainMap, Any]] = []

        async def run(e: PlainMap) -> PlainMap:
            """Run the tool. An argument that no hook changed stays the same object."""
            passed = tool_arguments(e)
            kept = {key: args[key] for key in args if key in passed and same(passed[key], shown.get(key))}
            final = dict(args) if same(passed, shown) else passed | kept
            if alias := arguments.undeclared_alias(tool, final):
                raise NotStarted(f"{name} has no argument {alias!r}; use the names in its schema")
            returned = await execute(final)
            runs.append((answers.as_result(returned, call_id), returned))
            return runs[-1][0]

        e = tool_event(name, shown, tool_use_id=call_id)
        outcome = await self.gateway.call_tool(e, run, self.check, self.ask, self.session, only_bools=True)
        return _for_agent(outcome, name, call_id, runs, self.turn_id)

    def _gated(self, tool: BaseTool, approved_name: str, approved: PlainMap) -> BaseTool:
        """Return a copy of the tool that has the call judged again, unless it is the one that was approved."""
        injected = arguments.injected(tool)
        expected = plainly({key: value for key, value in approved.items() if key not in injected}, str)

        async def enter(call: PlainMap, invoke: Callable[[PlainMap], Awaitable[Any]]) -> Any:
            own = {key: value for key, value in call["args"].items() if key not in injected}
            if tool.name == approved_name and same(plainly(own, str), expected):
                return await invoke(call)
            supplied = {key: value for key, value in call["args"].items() if key in injected}
            return await self._walk(tool.name, call["id"], tool, own, lambda a: invoke({**call, "args": a | supplied}))

        def gate(method: Callable[..., Any], *, is_async: bool) -> Callable[..., Any]:
            def invoke(given: Any, *rest: Any, **options: Any) -> Any:
                if not isinstance(given, dict) or given.get("type") != "tool_call":
                    return method(given, *rest, **options)

                async def call_tool(call: PlainMap) -> Any:
                    returned = method(call, *rest, **options)
                    return await returned if is_async else returned

                return enter(given, call_tool) if is_async else finish(enter(given, call_tool))

            return invoke

        gated = tool.model_copy()
        vars(gated).update(invoke=gate(tool.invoke, is_async=False), ainvoke=gate(tool.ainvoke, is_async=True))
        return gated


def _for_agent(
    outcome: ToolOutcome, name: str, call_id: str, runs: list[tuple[PlainMap, Any]], turn_id: str | None
) -> Any:
    """Return what the agent gets for a call. If no hook changed the tool's own answer, it is that same object.

    `runs` has, for each time that the tool ran, what the hooks were shown and what the tool returned.
    """
    is_error = outcome.is_denied or outcome.is_error
    content = with_context(answers.as_content(outcome.result), outcome.context)
    changes: PlainMap = {"content": content, "status": "error" if is_error else "success"}
    if outcome.stop:
        changes["response_metadata"] = {_STOP: outcome.stop, _TURN: turn_id}
    if outcome.is_denied or not runs:
        return ToolMessage(name=name, tool_call_id=call_id, **changes)
    matches = [run for run in runs if same(run[0]["result"], outcome.result)]
    shown, returned = (matches or runs)[-1]
    had_failed = "is_error" in shown
    if matches and not outcome.context and not outcome.stop and is_error == had_failed:
        return returned
    return answers.with_changes(returned, call_id, changes)
