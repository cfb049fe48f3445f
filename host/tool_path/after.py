"""Step 8 of the tool path: `PostToolUse` and `PostToolUseFailure`.

This step runs within the core of `tool.call`, so a plugin above could cancel it, or drop what it adds to the result.
Neither may happen to a managed hook. Those run in a task of the host's, and their notes are kept aside, to be added
above the whole chain.
"""

import functools
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import Any, TypeVar

import anyio

from hookfold.host.base.errors import HostClosed, InvalidEvent
from hookfold.host.base.tool_event import ToolEvent
from hookfold.host.base.values import failure_cause_of
from hookfold.host.command_hooks.event import CommandCore
from hookfold.host.command_hooks.running import Said, run_commands
from hookfold.host.dispatch.authors import Authors
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.host.dispatch.request import Audience
from hookfold.host.tool_path.steps import BLOCKED, CommandInput, authors_of, is_heard, rewriter
from hookfold.protocol.decisions import Decision, is_final, merge
from hookfold.protocol.verdict import FailureCause

T = TypeVar("T")


class Withheld(Exception):
    """A hook that follows the tool was kept from its verdict. It may have been about to redact the output."""

    def __init__(self, why: str, authors: Authors) -> None:
        super().__init__(why)
        self.authors = authors


class AfterHooks:
    """The hooks that follow one call's tool. Its `ToolCall` owns it, and its tasks may outlast that."""

    def __init__(self, call: Dispatch, command_input: CommandInput) -> None:
        self._call = call
        self._input = command_input
        self._managed_tasks: list[anyio.Event] = []
        #: What the managed command hooks and the managed links have said, over all runs of the tool.
        self._from_commands: list[Decision] = []
        self._context_from_links: list[str] = []
        self._stop_from_links: str | None = None

    async def run(self, name: str, e: ToolEvent, *, hide_from_users: bool, **fields: object) -> Said:
        """Raise the event. The decision holds the output as rewritten, and the notes of all but managed commands."""
        if not is_heard(self._call.lease, name):
            return Said({})
        audience = None
        if hide_from_users:
            plugins = [plugin for plugin in self._call.chain.plugins if plugin.tier != "user"]
            audience = Audience(plugins, "an append hook has yet to see the tool's output")
        try:
            step = self._call.step(f"classic.{name}", self._input.stdin(name, e, **fields), audience=audience)
        except InvalidEvent as error:
            raise InvalidEvent(f"the tool ran, but its result cannot be passed on: {error}") from None
        if step.route.plans_of("append"):
            return await self._to_the_end(functools.partial(self._run_step, name, step))
        return await self._run_step(name, step)

    async def managed_notes(self, result: Any) -> Decision:
        """Wait for the managed hooks, and return what they said that the call's final result does not hold."""
        for ended in self._managed_tasks:
            await ended.wait()
        kept = result and result.get("context")
        dropped = [line for line in self._context_from_links if not (isinstance(kept, list) and line in kept)]
        return merge([{"stop": self._stop_from_links, "context": dropped}, *map(_as_notes, self._from_commands)])

    async def _run_step(self, name: str, step: Dispatch) -> Said:
        managed = Said({})
        if name in step.chain.commands:
            managed = await self._to_the_end(functools.partial(self._run_managed_commands, step))
        output = managed.decision.get("updated_output")
        rewritten_by = managed.authors.result_rewritten_by
        core = CommandCore(step, self._input.view, managed)
        others: Decision = {}
        if not is_final(managed.decision):
            ended = await core.run_chain()
            others = ended.answer.result()
            if failure_cause_of(ended.answer.value) is FailureCause.HINDERED:
                raise Withheld(others["reason"], authors_of(ended))
            if output is None:
                rewritten_by += rewriter(ended, "updated_output", core.authors.result_rewritten_by)
            links = dict(ended.managed_decision or {})
            self._stop_from_links = self._stop_from_links or links.get("stop")
            self._context_from_links += _as_notes(links).get("context", ())
        if core.hindrance is not None:
            raise Withheld(core.hindrance, Authors(refused_by=core.authors.refused_by))
        decision = merge([_as_notes(others), {"updated_output": output}])
        return Said(decision, Authors(result_rewritten_by=rewritten_by))

    async def _run_managed_commands(self, step: Dispatch) -> Said:
        said = await run_commands(step, step.e.data, self._input.view, managed=True)
        self._from_commands.append(said.decision)
        return said

    async def _to_the_end(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do the work in a task of the host's, which goes on if this one is cancelled."""
        services, ended = self._call.services, anyio.Event()
        outcome: T | Exception = HostClosed("the host closed during this dispatch")
        services.require_open()
        lease = self._call.chain.lease()

        async def run() -> None:
            nonlocal outcome
            try:
                outcome = await work()
            except Exception as error:
                outcome = error
            finally:
                lease.release()
                ended.set()

        self._managed_tasks.append(ended)
        services.spawn(run, context=copy_context())
        await ended.wait()
        services.require_open()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def _as_notes(after: Decision) -> Decision:
    """Turn a block into a note for the model, since it is too late to stop the tool."""
    if after.get("decision") != "deny":
        return after
    return merge([after, {"context": [after.get("reason") or BLOCKED]}])
