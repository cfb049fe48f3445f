"""Takes an agent's tool calls down the tool path, and again if they change on their way to the tool.

The tool path's `run` is the rest of the capabilities, where another may change the arguments after the guards have
approved them. So `run` notes what was approved, and a `Gate` beneath them all compares that with what arrives.
"""

import copy
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.exceptions import CallDeferred, ModelRetry, SkipToolExecution, ToolFailed
from pydantic_ai.messages import RetryPromptPart, ToolCallPart
from pydantic_ai.tools import ToolDenied
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from hookfold.host.adapters.common.gateway import Gateway, PlainMap
from hookfold.host.adapters.common.outcome import UNFIT_ARGUMENTS, ToolOutcome
from hookfold.host.adapters.pydantic_ai.arguments import InvalidRewrite, ValidatedArguments
from hookfold.host.adapters.pydantic_ai.results import FAILURES, ToolResults
from hookfold.host.base.plainly import plainly
from hookfold.host.base.tool_event import tool_arguments, tool_event
from hookfold.host.bridge import Function
from hookfold.host.dispatch.core import Core
from hookfold.host.dispatch.request import Ask
from hookfold.protocol.data import InvalidData, same

#: By host, the tool and the arguments that its hooks let through in this task.
_approved: ContextVar[Mapping[object, tuple[str, PlainMap]]] = ContextVar(
    "hookfold.approved", default=MappingProxyType({})
)


def tools_of(ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
    return (ctx.tool_manager and ctx.tool_manager.tools) or {}


@dataclass(frozen=True)
class CapabilityCalls:
    """The capability's way to run tool calls. `Hookfold` makes one when it needs one.

    `host` only tells this capability's approvals from those of another on the same agent. `stops` gets, by the run's
    id, a hook's reason to end it.
    """

    host: object
    gateway: Gateway
    check: Core | None
    ask: Ask | None
    session: Callable[[RunContext[Any]], str | None]
    stops: dict[str | None, str]

    async def take(
        self,
        ctx: RunContext[Any],
        name: str,
        tool: ToolsetTool[Any],
        args: PlainMap,
        execute: Callable[[PlainMap], Awaitable[Any]],
    ) -> Any:
        """Take a call down the tool path, with `execute` as its tool. Return or raise what the agent is to get."""
        results = ToolResults()
        try:
            arguments = ValidatedArguments(ctx, tool, args)
        except InvalidData:
            return results.for_agent(UNFIT_ARGUMENTS)

        async def run(e: PlainMap) -> PlainMap:
            try:
                passed = tool_arguments(e)
                validated = await arguments.for_tool(passed)
                shown = passed if same(passed, arguments.shown) else ValidatedArguments(ctx, tool, validated).shown
                token = _approved.set({**_approved.get(), self.host: (name, copy.deepcopy(shown))})
                try:
                    return results.for_hooks(await execute(validated))
                finally:
                    _approved.reset(token)
            except InvalidRewrite as error:
                return {"deny": str(error)}
            except SkipToolExecution as skip:
                return results.for_hooks(skip.result)
            except FAILURES as error:
                return results.failure_for_hooks(error)

        e = tool_event(name, arguments.shown, tool_use_id=ctx.tool_call_id)
        return results.for_agent(await self._call(ctx, e, run))

    async def hand_out(self, ctx: RunContext[Any], call: ToolCallPart) -> Any:
        """Judge a call that the application will run. Raise `CallDeferred` if it may, and else return its answer."""
        try:
            shown = plainly(call.args_as_dict(), str)
        except InvalidData:
            return _as_supplied(ToolResults(), UNFIT_ARGUMENTS)

        def run(e: PlainMap) -> PlainMap:
            if same(tool_arguments(e), shown):
                raise CallDeferred
            return {"deny": "a hook rewrote the arguments, and an external tool's call cannot be rewritten"}

        e = tool_event(call.tool_name, shown, tool_use_id=call.tool_call_id)
        return _as_supplied(ToolResults(), await self._call(ctx, e, run))

    async def take_back(self, ctx: RunContext[Any], call: ToolCallPart, supplied: Any) -> Any:
        """Show the `tool.call` hooks an answer that the tool path did not make, and return it as they leave it."""
        results = ToolResults()
        if isinstance(supplied, RetryPromptPart):
            supplied = ModelRetry(supplied.content if isinstance(supplied.content, str) else str(supplied.content))
        try:
            e = tool_event(call.tool_name, plainly(call.args_as_dict(), str), tool_use_id=call.tool_call_id)
        except InvalidData:
            return _as_supplied(results, UNFIT_ARGUMENTS)

        def shown() -> PlainMap:
            if isinstance(supplied, FAILURES):
                return results.failure_for_hooks(supplied)
            return results.for_hooks(supplied)

        return _as_supplied(results, self._noted(ctx, await self.gateway.show_result(e, shown, self.session(ctx))))

    async def _call(self, ctx: RunContext[Any], e: PlainMap, run: Function) -> ToolOutcome:
        return self._noted(ctx, await self.gateway.call_tool(e, run, self.check, self.ask, self.session(ctx)))

    def _noted(self, ctx: RunContext[Any], outcome: ToolOutcome) -> ToolOutcome:
        if outcome.stop:
            self.stops.setdefault(ctx.run_id, outcome.stop)
        return outcome


def _as_supplied(results: ToolResults, outcome: ToolOutcome) -> Any:
    """Return an outcome in the form that `DeferredToolResults.calls` takes, where a failure is a value."""
    try:
        result = results.for_agent(outcome)
    except (ModelRetry, ToolFailed) as error:
        return error
    return ToolFailed(result.message) if isinstance(result, ToolDenied) else result


@dataclass
class Gate(WrapperToolset[Any]):
    """The toolset beneath every capability, where arguments are final. It has a changed call judged again."""

    calls: CapabilityCalls

    async def call_tool(self, name: str, tool_args: PlainMap, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Any:
        known = tools_of(ctx)
        approved_name, approved = _approved.get().get(self.calls.host, (name, None))
        shown_name = name if name in known else approved_name  # a wrapper above may have renamed the tool
        shown_tool = known.get(shown_name, tool)

        async def execute(args: PlainMap) -> Any:
            return await self.wrapped.call_tool(name, args, ctx, tool)

        arguments = ValidatedArguments(ctx, shown_tool, tool_args)
        if shown_name == approved_name and same(arguments.shown, approved):
            return await execute(await arguments.for_tool(arguments.shown))
        return await self.calls.take(ctx, shown_name, shown_tool, tool_args, execute)


def with_gate(toolset: AbstractToolset[Any], calls: CapabilityCalls) -> AbstractToolset[Any]:
    """Return the toolset with a `Gate` beneath all of its wrappers, which are copied."""
    if not isinstance(toolset, WrapperToolset):
        return Gate(toolset, calls)
    outer = copy.copy(toolset)
    outer.wrapped = with_gate(toolset.wrapped, calls)
    return outer
