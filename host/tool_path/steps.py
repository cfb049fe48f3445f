"""What the steps of one tool call share: how the call is shown to command hooks, and how credit is given."""

from collections.abc import Mapping
from typing import Any

from hookfold.host.base.tool_event import ToolEvent, identity, tool_arguments
from hookfold.host.command_hooks.running import stdin_object
from hookfold.host.command_hooks.view import split
from hookfold.host.dispatch import authors
from hookfold.host.dispatch.authors import Authors, DispatchResult
from hookfold.host.dispatch.chain import Lease
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.protocol.decisions import Decision, is_final, merge

BLOCKED = "blocked by a command hook"


def is_heard(lease: Lease, name: str) -> bool:
    """Return whether any command hook or plugin listens to the event that `settings.json` calls `name`."""
    return name in lease.chain.commands or lease.route(f"classic.{name}").is_hooked


class CommandInput:
    """Builds what the command hooks of one tool call read, with the fields that the embedder adds."""

    def __init__(self, call: Dispatch, given: Mapping[str, Any]) -> None:
        self._call = call
        self.view, self._added = split(given)

    def stdin(self, name: str, e: ToolEvent, **fields: object) -> Mapping[str, Any]:
        ids = identity(e)
        tool = {"tool_name": ids.pop("tool"), "tool_input": tool_arguments(e)}
        request = self._call.request
        given = {**self._added, **tool, **ids, **fields}
        return stdin_object(self._call.services, name, given, request.session, request.cwd)


def authors_of(step: DispatchResult) -> Authors:
    """Return who made a step's decision what it is, so that the call's own record can say who did what."""
    assert step.answer.value is not None
    decision, within = step.answer.value.data, step.within_core
    refused_by = asked_by = None
    if is_final(decision):
        refused_by = authors.author(step, _ending, within.refused_by)
    elif decision.get("decision") == "ask":
        asked_by = authors.asker(step)
    return Authors(refused_by, asked_by, rewriter(step, "updated_input", within.rewritten_by))


def rewriter(step: DispatchResult, field: str, within_core: tuple[str, ...]) -> tuple[str, ...]:
    """Return the one who set that field of a step's decision, or nobody if it is not set."""
    assert step.answer.value is not None
    if step.answer.value.data.get(field) is None:
        return ()
    return (authors.author(step, lambda result: result.get(field), next(reversed(within_core), None)),)


def _ending(decision: Any) -> list[object]:
    return [decision.get(key) for key in ("decision", "reason", "stop")]


def with_notes(result: Mapping[str, Any], decision: Decision) -> dict[str, Any]:
    """Add a decision's `context`, `messages` and `stop` to a tool call's result."""
    notes = merge([{key: source.get(key) for key in ("context", "messages", "stop")} for source in (result, decision)])
    return {**result, **notes}
