"""One async way to a host, whichever kind it is and whichever way the agent is run.

Two rules that every adapter needs live here. A framework steers a run with exceptions, such as a request for approval,
and a hook that catches the tool's errors must not swallow those. And a call or a result that the hooks cannot be shown
must neither go round them nor end the run: the model is told of it as a tool's error.
"""

import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from hookfold.host.adapters.common.outcome import UNFIT_ARGUMENTS, UNFIT_RESULT, ToolOutcome
from hookfold.host.base.errors import InvalidEvent, NotAnAnswer
from hookfold.host.blocking import BlockingHost, bridge_of
from hookfold.host.bridge import Crossing, FromAsyncio, FromThread, Function, StreamCore, call_either
from hookfold.host.dispatch.authors import DispatchResult
from hookfold.host.dispatch.request import Request, ToolOptions
from hookfold.host.runtime.host import Host, internals_of
from hookfold.protocol.catalogue import CATALOGUE
from hookfold.protocol.data import InvalidData

logger = logging.getLogger("hookfold")

#: An event, a result or a message, as plain data.
PlainMap = dict[str, Any]
#: Says whether an exception is one with which the framework steers a run.
IsControlFlow = Callable[[BaseException], bool]


def expect_host(host: object) -> None:
    if not isinstance(host, Host | BlockingHost):
        raise TypeError(f"Hookfold needs an open host, async or blocking, as its `host`, not a {type(host).__name__}")


class Gateway:
    """An adapter's way to raise events. It holds no state, so an adapter makes one whenever it needs one.

    With `blocks`, the adapter is not in an event loop. The host must then be a blocking one, and the coroutines here
    never suspend, so `bridge.finish` can run them.
    """

    def __init__(self, host: Host | BlockingHost, is_control_flow: IsControlFlow, *, blocks: bool = False) -> None:
        self.blocks = blocks
        self._host = host
        self._is_control_flow = is_control_flow
        if isinstance(host, Host):
            self._crossing = Crossing(host)
        elif blocks:
            self._crossing = FromThread(bridge_of(host))
        else:
            self._crossing = FromAsyncio(bridge_of(host))
        self._internals = internals_of(self._crossing.host)

    def is_heard(self, event: str) -> bool:
        """Return whether a plugin hooks this event of the catalogue.

        If the embedder has declared an event of that name, it is the embedder's alone to raise.
        """
        return self._internals.spec(event) == CATALOGUE[event] and self._host.is_hooked(event)

    async def dispatch(self, event: str, e: PlainMap, core: Function, session: str | None) -> PlainMap:
        """Send an event that runs no tool down the chain, and return its result."""
        ended = await self._submit(event, e, self._crossing.callback(core), session)
        result: PlainMap = ended.answer.result()
        return result

    async def call_tool(
        self,
        e: PlainMap,
        run: Function,
        check: Function | None,
        ask: Function | None,
        session: str | None,
        *,
        command_input: Mapping[str, Any] | None = None,
        only_bools: bool = False,
    ) -> ToolOutcome:
        """Take a call down the whole tool path. Without a `check` or an `ask`, it has the host's.

        With `only_bools`, any other answer from `ask` is an error. That is for a framework whose own form of a
        rejection is a map, and so is true.
        """
        callback = self._crossing.callback
        prompt = callback(ask) if ask else self._internals.tool_defaults.ask
        if only_bools and prompt:
            prompt = _giving_a_bool(prompt)
        options = ToolOptions(callback(check) if check else None, prompt, command_input or {})
        return await self._tool_outcome(e, run, session, options)

    async def show_result(self, e: PlainMap, result: Callable[[], PlainMap], session: str | None) -> ToolOutcome:
        """Show the `tool.call` hooks the result of a call that ran elsewhere, so that they can redact it.

        This is the bare chain. Nothing will run, so no PreToolUse or `tool.check` hook is consulted, and nobody is
        asked.
        """
        return await self._tool_outcome(e, lambda e: result(), session, None)

    def step(
        self, e: PlainMap, core: StreamCore, session: str | None
    ) -> AbstractAsyncContextManager[AsyncIterator[PlainMap]]:
        """Return the stream of one `turn.step`, which has yet to be entered."""
        return self._crossing.stream(
            lambda chunks: self._internals.stream(self._request("turn.step", e, chunks, session)), core
        )

    async def _tool_outcome(
        self, e: PlainMap, run: Function, session: str | None, options: ToolOptions | None
    ) -> ToolOutcome:
        tool = _WatchedTool(run)
        ended = None
        try:
            ended = await self._submit("tool.call", e, self._crossing.callback(tool.run), session, options)
            return ToolOutcome.of(ended.answer.result())
        except (InvalidEvent, InvalidData) as error:
            if tool.has_result:
                logger.warning("the result of %r is withheld: %r", e["tool"], error)
                return UNFIT_RESULT
            if ended is None and not tool.has_begun:  # the engine refused the request itself
                logger.warning("a call of %r is refused: %r", e["tool"], error)
                return UNFIT_ARGUMENTS
            raise  # the embedder's own mistake, such as a `check` that gives no decision

    async def _submit(
        self, event: str, e: PlainMap, core: Function, session: str | None, tool: ToolOptions | None = None
    ) -> DispatchResult:
        return await self._crossing.run(lambda: self._internals.submit(self._request(event, e, core, session, tool)))

    def _request(
        self, event: str, e: PlainMap, core: Function, session: str | None, tool: ToolOptions | None = None
    ) -> Request:
        return self._internals.request(event, e, core, session, tool=tool, passthrough=self._is_control_flow)


class _WatchedTool:
    """An adapter's `run` for one call, which notes whether it began, and whether its latest run gave a result."""

    def __init__(self, run: Function) -> None:
        self._run = run
        self.has_begun = False
        self.has_result = False

    async def run(self, e: PlainMap) -> Any:
        self.has_begun = True
        self.has_result = False
        try:
            result = await call_either(self._run, e)
        except InvalidData:  # the tool returned, and the adapter could not make plain data of that
            self.has_result = True
            raise
        self.has_result = True
        return result


def _giving_a_bool(ask: Function) -> Function:
    async def strict(*arguments: Any) -> bool:
        answer = await call_either(ask, *arguments)
        if not isinstance(answer, bool):
            raise NotAnAnswer(f"ask must give True or False, not a {type(answer).__name__}, so the tool did not run")
        return answer

    return strict
