"""A `classic.*` event, whose core is the command hooks that are not managed.

The managed ones run first, outside the chain, where no plugin can reach them.
"""

import inspect
from typing import Any

import msgspec

from hookfold.host.base.values import Answer, Value
from hookfold.host.command_hooks.running import Said, note_skipped_commands, run_commands
from hookfold.host.command_hooks.view import View
from hookfold.host.dispatch.authors import DispatchResult
from hookfold.host.dispatch.core import HostCore
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.protocol.data import same
from hookfold.protocol.decisions import Decision, is_final, merge, with_reason_of


class CommandCore(HostCore):
    """The core of one `classic.*` dispatch. It begins with what the managed command hooks have said."""

    def __init__(self, dispatch: Dispatch, view: View, managed: Said) -> None:
        self._dispatch = dispatch
        self._view = view
        self._managed = managed.decision
        self.authors = managed.authors
        self.hindrance = managed.hindrance
        #: For each time that the chain reached it: the event as it came, and what the commands decided.
        self.runs: list[tuple[dict[str, Any], Decision]] = []

    async def run_chain(self) -> DispatchResult:
        """Run the plugins round this core. None of them sees an output that a managed command replaced."""
        dispatch = self._dispatch
        changes: dict[str, object] = {"core": self}
        if (output := self._managed.get("updated_output")) is not None:
            changes["input"] = {**dispatch.e.data, "tool_response": output}
        chain = dispatch.replaced(**changes)
        ended = await chain.run()
        goes_ahead = ended.answer.value is not None and not is_final(ended.answer.value.data)
        if goes_ahead and dispatch.request.core is None and not any(same(seen, chain.e.data) for seen, _ in self.runs):
            await note_skipped_commands(dispatch, chain.e.data, self._view)
        return ended

    async def __call__(self, e: dict[str, Any]) -> object:
        if (embedders := self._dispatch.request.core) is not None:  # it takes the commands' place
            result = embedders(e)
            return await result if inspect.isawaitable(result) else result
        said = await run_commands(self._dispatch, e, self._view, managed=False)
        self.authors = self.authors.then(said.authors)
        self.hindrance = said.hindrance or self.hindrance
        self.runs.append((e, said.decision))
        return said.decision


async def run_event(dispatch: Dispatch) -> DispatchResult:
    """Run a `classic.*` event that the embedder has raised. The tool path runs its own, in steps."""
    said = await run_commands(dispatch, dispatch.e.data, View(), managed=True)
    core, managed = CommandCore(dispatch, View(), said), said.decision
    if not is_final(managed):
        ended = await core.run_chain()
    elif managed.get("decision") == "deny":
        ended = dispatch.replaced(core=core).refuse_unheard("", "a managed command hook blocked it")
    else:
        ended = DispatchResult(dispatch.id, dispatch.spec, Answer(Value.of({}, 1)), said.authors)
    if not managed or ended.answer.value is None:
        return ended
    rewrites = {key: managed.get(key) for key in ("updated_input", "updated_output")}
    merged = merge([managed, ended.answer.value.data, rewrites])
    all_managed = merge([managed, ended.managed_decision or {}])
    if merged.get("decision") == "ask" and all_managed.get("decision") == "ask":
        merged = with_reason_of(merged, all_managed)  # so that no user's words pass for the organisation's
    value = Value.of(merged, dispatch.chain.limits.frame_bytes)
    return msgspec.structs.replace(ended, answer=Answer(value, None, ended.answer.trace))
