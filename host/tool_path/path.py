"""The whole path of a tool call, in order.

Managed PreToolUse, the `tool.call` chain, the other PreToolUse hooks, the `append` tier and managed PreToolUse again
if the call was rewritten, the `tool.check` chain, the embedder's prompt, the tool, PostToolUse.
"""

import functools
import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any

import anyio

from hookfold.host.base.errors import HostClosed, InvalidEvent, NoCore, NotAnAnswer
from hookfold.host.base.tool_event import identity, tool_arguments, tool_event
from hookfold.host.base.values import Answer, Value, failure_cause_of
from hookfold.host.command_hooks.running import late_notes, run_chain, run_commands, stdin_object
from hookfold.host.command_hooks.view import View, split
from hookfold.host.dispatch import authors
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.host.dispatch.managed.rejudging import judged_again, seen_by_late_links
from hookfold.host.dispatch.state import Core, checked_input
from hookfold.protocol.data import same
from hookfold.protocol.decisions import Decision, is_final, merge
from hookfold.protocol.text import clip
from hookfold.protocol.verdict import FailureCause, refusal

Ask = Callable[[dict[str, Any], str | None], Awaitable[bool] | bool]
ToolEvent = dict[str, Any]
_COMMAND_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")


@dataclass(frozen=True)
class ToolPath:
    """With the host's defaults for the tool, its check and the prompt."""

    run: Core | None
    check: Core | None
    ask: Ask | None

    async def walk(
        self,
        dispatch: Dispatch,
        run: Core | None = None,
        check: Core | None = None,
        ask: Ask | None = None,
        command_input: Mapping[str, Any] | None = None,
    ) -> Answer:
        walk = _Walk(dispatch, run or self.run, check or self.check, ask or self.ask, *split(command_input or {}))
        return await walk.from_the_top()


def _refusal(decision: Decision) -> str | None:
    if is_final(decision):
        return str(decision.get("reason") or decision.get("stop") or "blocked by a command hook")
    return None


def _is_yes(answer: object) -> bool:
    if isinstance(answer, str | bytes):
        raise NotAnAnswer(
            f"ask must give True or False, not the text {clip(repr(answer), 50)}, so the tool did not run"
        )
    return bool(answer)


def _ending(decision: Decision) -> list[object]:
    return [decision.get(key) for key in ("decision", "reason", "stop")]


def _author_of(field: str, step: Dispatch, within_core: tuple[str, ...]) -> str:
    return authors.author(step, lambda result: result.get(field), next(iter(within_core), None))


def _rewritten(e: ToolEvent, decision: Decision) -> ToolEvent:
    if decision.get("updated_input") is None:
        return e
    return tool_event(
        e["tool"], decision["updated_input"], tool_use_id=e.get("tool_use_id"), agent_id=e.get("agent_id")
    )


def _with_notes(result: Mapping[str, Any], decision: Decision) -> dict[str, Any]:
    notes = merge([{key: source.get(key) for key in ("context", "messages", "stop")} for source in (result, decision)])
    return {**result, **notes}


def _as_notes(after: Decision) -> Decision:
    """It is too late to block the tool, so the model is told."""
    blocked = after.get("decision") == "deny"
    return merge([after, {"context": [after.get("reason") or "blocked by a command hook"]}]) if blocked else after


class NotStarted(Exception):
    """Raised by `run`, if the tool turns out not to be able to start. The call is refused with its text."""


class _Withheld(Exception):
    """A hook that follows the tool was kept from its verdict."""


@dataclass
class _Walk:
    dispatch: Dispatch
    run: Core | None
    check: Core | None
    ask: Ask | None
    view: View
    command_input: Mapping[str, Any]
    #: The managed hooks that follow the tool. No plugin can cut them short, or drop what they say.
    following: list[anyio.Event] = field(default_factory=list)
    commands_after: list[Decision] = field(default_factory=list)
    links_after: list[str] = field(default_factory=list)
    #: Nor can one drop a managed `stop` from further down.
    managed_stop: str | None = None
    runs: int = 0

    async def from_the_top(self) -> Answer:
        dispatch = self.dispatch
        dispatch.is_recorded = (
            dispatch.route.is_hooked
            or dispatch.lease.route("tool.check").is_hooked
            or any(map(self._is_heard, _COMMAND_EVENTS))
        )
        self.original: ToolEvent = dispatch.e.data
        self.managed = await self._managed_check(self.original)
        self.admitted = _rewritten(self.original, self.managed)
        if (reason := _refusal(self.managed)) is not None:
            answer = dispatch.refuse_unheard(reason, "a managed command hook blocked it")
        else:
            if self.admitted is not self.original:
                dispatch.e = checked_input(dispatch.chain, dispatch.spec, self.admitted)
            dispatch.core, dispatch.core_may_decline = self._beneath_the_chain, True
            answer = await dispatch.run()
        dispatch.core = None
        for ended in self.following:
            await ended.wait()
        kept = self.links_after and answer.value and answer.value.data.get("context")
        dropped = [line for line in self.links_after if not (isinstance(kept, list) and line in kept)]
        notes = merge(
            [self.managed, {"stop": self.managed_stop, "context": dropped}, *map(_as_notes, self.commands_after)]
        )
        if not notes or answer.value is None:
            return answer
        result = _with_notes(answer.value.data, notes)
        return Answer(Value.of(result, dispatch.chain.limits.frame_bytes), None, answer.trace)

    async def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """One of the embedder's."""
        self.dispatch.services.require_open()
        result = function(*arguments)
        return await result if inspect.isawaitable(result) else result

    def _stdin(self, name: str, e: ToolEvent, **fields: object) -> Mapping[str, Any]:
        ids = identity(e)
        tool = {"tool_name": ids.pop("tool"), "tool_input": tool_arguments(e)}
        given = {**self.command_input, **tool, **ids, **fields}
        return stdin_object(self.dispatch.services, name, given, self.dispatch.session, self.dispatch.cwd)

    async def _managed_check(self, e: ToolEvent) -> Decision:
        if "PreToolUse" not in self.dispatch.chain.commands:
            return {}
        return await run_commands(self.dispatch, self._stdin("PreToolUse", e), self.view, managed=True)

    def _is_heard(self, name: str) -> bool:
        return name in self.dispatch.chain.commands or self.dispatch.lease.route(f"classic.{name}").is_hooked

    async def _beneath_the_chain(self, e: ToolEvent) -> object:
        others, links = await self._other_checks(e)
        if (reason := _refusal(others)) is not None:
            return _with_notes({"deny": reason}, others)
        if is_rewritten := not same(rewritten := _rewritten(e, others), e):
            e, ending = await judged_again(self.dispatch, (self.original, self.admitted, e), rewritten)
            if ending is not None:
                return _with_notes(ending, others)
        managed = self.managed
        if "PreToolUse" in self.dispatch.chain.commands and not (
            same(e, self.original) and self.admitted is self.original
        ):
            managed = await self._managed_check(e)
            fresh = [line for line in managed.get("context", ()) if line not in self.managed.get("context", ())]
            others = merge([others, {"context": fresh, "stop": managed.get("stop")}])
            self._keep_stop(managed)
            if (reason := _refusal(managed)) is not None:
                return _with_notes({"deny": reason}, others)
            if not same(e, self.admitted):  # or a managed hook's own rewrite would be applied twice
                e = _rewritten(e, managed)
        if (reason := await self._permission(e, merge([managed, others]), merge([managed, links]))) is not None:
            return _with_notes({"deny": reason}, others)
        try:
            result = await self._run_tool(e, others)
        except _Withheld as withheld:
            return refusal(self.dispatch.spec, str(withheld), acted=True)
        return await seen_by_late_links(self.dispatch, rewritten, result) if is_rewritten else result

    def _keep_stop(self, managed: Mapping[str, Any]) -> None:
        self.managed_stop = self.managed_stop or managed.get("stop")

    async def _other_checks(self, e: ToolEvent) -> tuple[Decision, Decision]:
        """The decision, and the managed links' part in it."""
        if not self._is_heard("PreToolUse"):
            return {}, {}
        stdin = self._stdin("PreToolUse", e)
        allowed_rewrites: list[object] = []

        async def commands(seen: dict[str, Any]) -> Decision:
            decision = await run_commands(dispatch, seen, self.view, managed=False)
            if decision.get("decision") == "allow" and same(seen, stdin):
                allowed_rewrites.append(decision.get("updated_input"))
            return decision

        dispatch = self.dispatch.beside("classic.PreToolUse", stdin, commands)
        decision: Decision = (await dispatch.run()).result()
        # A plugin approves on tool.check, where that needs a grant. Here only a command's own `allow` counts.
        if decision.get("decision") == "allow" and decision.get("updated_input") not in allowed_rewrites:
            del decision["decision"]
        self._keep_stop(dispatch.managed_decision)
        self._credit(dispatch, decision)
        return decision, dict(dispatch.managed_decision)

    def _credit(self, step: Dispatch, decision: Decision) -> None:
        """So that the call's own record says who did what on the whole path."""
        whole = self.dispatch
        if is_final(decision):
            whole.refused_within = authors.author(step, _ending, step.refused_within)
        elif decision.get("decision") == "ask":
            whole.asked_within = authors.asker(step)
        if decision.get("updated_input") is not None:
            whole.rewritten_within += (_author_of("updated_input", step, step.rewritten_within),)

    async def _permission(self, e: ToolEvent, commands: Decision, managed: Decision) -> str | None:
        """Why the call may not run, if it may not. `managed` is the managed part of what the commands said."""

        async def core(asked: dict[str, Any]) -> Any:
            verdict = await self._call(self.check, asked) if self.check else {"decision": "allow"}
            if not isinstance(verdict, Mapping):
                return verdict
            change = verdict.get("decision"), commands.get("decision")
            if change == ("allow", "ask") or (change == ("ask", "allow") and verdict.get("rule") is None):
                return {key: commands[key] for key in ("decision", "reason") if key in commands}
            return verdict

        must_ask = commands.get("decision") == "ask"
        asked = {**identity(e), "input": tool_arguments(e), **({"ceiling": "ask"} if must_ask else {})}
        dispatch = self.dispatch.beside("tool.check", asked, core)
        dispatch.asked_within = self.dispatch.asked_within
        verdict = (await dispatch.run()).result()
        self.dispatch.refused_within = None
        self._credit(dispatch, verdict)
        reason = verdict.get("reason") or (commands.get("reason") if must_ask else None)
        if (managed := merge([managed, dispatch.managed_decision])).get("decision") == "ask":
            reason = managed.get("reason")
        if verdict["decision"] == "deny":
            return str(verdict.get("reason") or "permission was denied")
        if verdict["decision"] == "allow" and not must_ask:
            return None
        if self.ask is not None and _is_yes(await self._call(self.ask, self._copy(e), reason)):
            return None
        denial = "the user did not approve the call" if self.ask else "the call needs approval, and nobody can be asked"
        return f"{denial}: {reason}" if reason else denial

    def _copy(self, e: ToolEvent) -> ToolEvent:
        copy: ToolEvent = Value.of(e, self.dispatch.chain.limits.frame_bytes).copy()
        return copy

    async def _run_tool(self, e: ToolEvent, before: Decision) -> object:
        if self.run is None:
            raise NoCore("the tool path reached the tool, and none was given; pass run= here or to open_host")
        self.dispatch.services.require_open()
        self.dispatch.note_core_begun()
        self.runs += 1
        before = merge([before, late]) if (late := late_notes(self.dispatch)) else before
        is_followed = self._is_heard("PostToolUse") or self._is_heard("PostToolUseFailure")
        try:
            result = await self._call(self.run, self._copy(e) if is_followed else e)
        except NotStarted as why:
            self.runs -= 1
            self.dispatch.core_ran = self.runs > 0
            return {"deny": str(why)}
        except Exception as error:
            if not self.dispatch.services.passes_through(error):
                await self._after("PostToolUseFailure", e, error=clip(str(error)))
            raise
        if is_followed:
            result = self.dispatch.checked_result(result).data
        if not isinstance(result, Mapping) or "result" not in result:
            return result  # a refusal of the tool's own, or something that the dispatch will report as malformed
        after = await self._after("PostToolUse", e, tool_response=result["result"])
        if after.get("updated_output") is not None:
            result = {**result, "result": after["updated_output"]}
        if result.get("is_error"):
            after = merge([after, await self._after("PostToolUseFailure", e, error=clip(str(result["result"])))])
        return _with_notes(result, merge([before, after])) if before or after else result

    async def _after(self, name: str, e: ToolEvent, **fields: object) -> Decision:
        """Gives the others' notes, and the output as rewritten. The managed notes are added above the chain."""
        if not self._is_heard(name):
            return {}
        event, stdin = f"classic.{name}", self._stdin(name, e, **fields)
        try:
            dispatch = self.dispatch.beside(event, stdin, None)
        except InvalidEvent as error:
            raise InvalidEvent(f"the tool ran, but its result cannot be passed on: {error}") from None
        if self.dispatch.has_passed_append:
            dispatch.audience = [plugin for plugin in dispatch.chain.plugins if plugin.tier != "user"]
            dispatch.why_not_audience = "an append hook has yet to see the tool's output"
        if dispatch.route.plans_of("append"):
            return await self._to_the_end(functools.partial(self._hear_after, name, dispatch))
        return await self._hear_after(name, dispatch)

    async def _hear_after(self, name: str, dispatch: Dispatch) -> Decision:
        async def managed_commands() -> Decision:
            self.commands_after.append(
                decision := await run_commands(dispatch, dispatch.e.data, self.view, managed=True)
            )
            return decision

        managed = await self._to_the_end(managed_commands) if name in self.dispatch.chain.commands else {}
        self.dispatch.result_rewritten_within += dispatch.result_rewritten_within
        others = {}
        if not is_final(managed):
            others = (answer := await run_chain(dispatch, managed, self.view)).result()
            if failure_cause_of(answer.value) is FailureCause.HINDERED:  # it may have been about to redact the output
                self._credit(dispatch, others)
                raise _Withheld(others["reason"])
            if others.get("updated_output") is not None and managed.get("updated_output") is None:
                self.dispatch.result_rewritten_within += (
                    _author_of("updated_output", dispatch, dispatch.result_rewritten_within),
                )
            self._keep_stop(dispatch.managed_decision)
            self.links_after += _as_notes(dict(dispatch.managed_decision)).get("context", ())
        if dispatch.command_hindrance is not None:
            self.dispatch.refused_within = dispatch.refused_within
            raise _Withheld(dispatch.command_hindrance)
        return merge([_as_notes(others), {"updated_output": managed.get("updated_output")}])

    async def _to_the_end(self, work: Callable[[], Awaitable[Decision]]) -> Decision:
        """In a task of the host's, which goes on if this one is cancelled."""
        services, ended = self.dispatch.services, anyio.Event()
        outcome: Decision | Exception = HostClosed("the host closed during this dispatch")
        services.require_open()
        lease = self.dispatch.chain.lease()

        async def run() -> None:
            nonlocal outcome
            try:
                outcome = await work()
            except Exception as error:
                outcome = error
            finally:
                lease.release()
                ended.set()

        self.following.append(ended)
        services.spawn(run, context=copy_context())
        await ended.wait()
        services.require_open()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome
