"""The whole path of a tool call. `docs/reference/tool-path.md` draws it.

    1. Managed PreToolUse              `_managed_pre_tool_use`
    2. The `tool.call` chain           `walk`. All that follows is its core, `__call__`.
    3. The other PreToolUse hooks      `_other_pre_tool_use`
    4. Managed hooks again             `judge_rewritten_call`, and then step 1 again, if the call was rewritten
    5. The `tool.check` chain          `_check`
    6. The embedder's prompt           `_ask`
    7. The tool                        `_run_tool`
    8. PostToolUse                     `_after_tool`, with `after.py`

Each step returns what was decided and by whom. A hook may call `next` twice, so steps 3 to 8 may run more than once.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from hookfold.host.base.errors import NoCore, NotAnAnswer
from hookfold.host.base.tool_event import ToolEvent, identity, tool_arguments, tool_event
from hookfold.host.base.values import Answer, Value
from hookfold.host.command_hooks.event import CommandCore
from hookfold.host.command_hooks.running import Said, late_notes, run_commands
from hookfold.host.dispatch.authors import Authors, DispatchResult
from hookfold.host.dispatch.core import Core, Declined, HostCore, checked_result
from hookfold.host.dispatch.dispatch import Dispatch
from hookfold.host.dispatch.managed.rejudging import judge_rewritten_call, show_to_late_links
from hookfold.host.dispatch.request import Ask, ToolOptions
from hookfold.host.dispatch.tool_run import ToolRun
from hookfold.host.pool.services import Services
from hookfold.host.tool_path.after import AfterHooks, Withheld
from hookfold.host.tool_path.steps import BLOCKED, CommandInput, authors_of, is_heard, with_notes
from hookfold.protocol.data import same
from hookfold.protocol.decisions import Decision, is_final, merge
from hookfold.protocol.text import clip
from hookfold.protocol.verdict import refusal

#: How a refusal begins when a hook asked, and the embedder has no prompt.
NOBODY_TO_ASK = "the call needs approval, and nobody can be asked"


class ToolDefaults(NamedTuple):
    """The tool, the check and the prompt that `open_host` was given."""

    run: Core | None
    check: Core | None
    ask: Ask | None


class NobodyToAsk(Exception):
    """Raised by an `ask` that turns out to have no person behind it. The call is refused as if there were none."""


class NotStarted(Exception):
    """Raised by `run`, if the tool turns out not to be able to start. The call is refused with its text."""


class _Step(NamedTuple):
    """What one of the chains within the path decided."""

    decision: Decision
    #: The managed links' own part in that.
    managed: Decision
    authors: Authors


class ToolCall(HostCore):
    """One call's walk down the tool path, and the core of its `tool.call` dispatch. `Engine.submit` makes one each."""

    defers_start = True
    #: The `tool.call` dispatch, while it runs.
    _chain: Dispatch
    #: What the managed command hooks said in step 1, and the call as they left it.
    _managed: Decision
    _admitted: ToolEvent
    tool_run: ToolRun

    def __init__(self, call: Dispatch, options: ToolOptions, defaults: ToolDefaults) -> None:
        self._call = call
        self._original: ToolEvent = call.e.data
        self._tool = call.request.core
        self.tool_run = options.run or ToolRun()
        self._embedders_check = options.check or defaults.check
        self._prompt = options.ask or defaults.ask
        self._input = CommandInput(call, options.command_input)
        self._after = AfterHooks(call, self._input)
        self._is_followed = not options.guards_only and (
            is_heard(call.lease, "PostToolUse") or is_heard(call.lease, "PostToolUseFailure")
        )
        if options.guards_only and not call.lease.route("tool.check").links:
            self._embedders_check = None  # or adding a plugin in shadow would have it consulted, and change something
        #: A managed `stop` from within core. It is added above the chain, so that no plugin can drop it.
        self._managed_stop: str | None = None

    def _credit(self, authors: Authors) -> None:
        self.authors = self.authors.then(authors)

    async def walk(self) -> DispatchResult:
        """Take steps 1 and 2, and add what managed hooks said to whatever the chain answers."""
        call = self._call
        self._managed = await self._managed_pre_tool_use(self._original)
        reason = _refusal(self._managed)
        self._admitted = self._original if reason else _rewritten(self._original, self._managed)
        is_hooked_within = self._is_followed or call.chain.has_tool_guards
        e = call.e if self._admitted is self._original else self._admitted
        self._chain = call.replaced(input=e, core=self, is_always_recorded=is_hooked_within)
        if reason is None:
            ended = await self._chain.run()
        else:
            ended = self._chain.refuse_unheard(reason, "a managed command hook blocked it")
        value = ended.answer.value
        after = await self._after.managed_notes(value and value.data)
        del self._chain  # it refers back to this, and the cycle would keep a large event until it is collected
        notes = merge([self._managed, {"stop": self._managed_stop}, after])
        if not notes or value is None:
            return ended
        noted = Value.of(with_notes(value.data, notes), call.chain.limits.frame_bytes)
        return msgspec.structs.replace(ended, answer=Answer(noted, None, ended.answer.trace))

    async def __call__(self, e: ToolEvent) -> object:
        """Take steps 3 to 8, on the call as the `tool.call` chain has left it."""
        others, managed_links, authors = await self._other_pre_tool_use(e)
        self._credit(authors)
        self._keep_stop(managed_links)
        if (reason := _refusal(others)) is not None:
            return with_notes({"deny": reason}, others)

        rewritten = _rewritten(e, others)
        is_rewritten = not same(rewritten, e)
        if is_rewritten:
            earlier = self._original, self._admitted, e
            e, ending, self.reruns = await judge_rewritten_call(self._chain.tiers(), earlier, rewritten)
            if ending is not None:
                return with_notes(ending, others)
        managed = self._managed
        if self._needs_managed_commands_again(e):
            managed = await self._managed_pre_tool_use(e)
            fresh = [line for line in managed.get("context", ()) if line not in self._managed.get("context", ())]
            others = merge([others, {"context": fresh, "stop": managed.get("stop")}])
            self._keep_stop(managed)
            if (reason := _refusal(managed)) is not None:
                return with_notes({"deny": reason}, others)
            if not same(e, self._admitted):  # or a managed hook's own rewrite would be applied twice
                e = _rewritten(e, managed)

        if (reason := await self._permission(e, merge([managed, others]), merge([managed, managed_links]))) is not None:
            return with_notes({"deny": reason}, others)

        try:
            result = await self._run_tool(e, others)
        except NotStarted as why:
            return Declined({"deny": str(why)})
        except Withheld as withheld:
            self._credit(withheld.authors)
            return refusal(self._call.spec, str(withheld), acted=True)
        if is_rewritten and self.reruns and (late := self._chain.tiers_for_late_links()):
            return await show_to_late_links(late, rewritten, result)
        return result

    def _keep_stop(self, managed: Mapping[str, Any]) -> None:
        self._managed_stop = self._managed_stop or managed.get("stop")

    async def _managed_pre_tool_use(self, e: ToolEvent) -> Decision:
        if "PreToolUse" not in self._call.chain.commands:
            return {}
        said = await run_commands(self._call, self._input.stdin("PreToolUse", e), self._input.view, managed=True)
        self._credit(said.authors)
        return said.decision

    def _needs_managed_commands_again(self, e: ToolEvent) -> bool:
        """Return whether the call that will run is another than the one that they judged in step 1."""
        if "PreToolUse" not in self._call.chain.commands:
            return False
        return self._admitted is not self._original or not same(e, self._original)

    async def _other_pre_tool_use(self, e: ToolEvent) -> _Step:
        if not is_heard(self._call.lease, "PreToolUse"):
            return _Step({}, {}, Authors())
        stdin = self._input.stdin("PreToolUse", e)
        commands = CommandCore(self._call.step("classic.PreToolUse", stdin), self._input.view, Said({}))
        ended = await commands.run_chain()
        decision: Decision = ended.answer.result()
        # A plugin approves on tool.check, where that needs a grant. Here only a command's own `allow` counts.
        allowed_rewrites = [
            said.get("updated_input")
            for seen, said in commands.runs
            if said.get("decision") == "allow" and same(seen, stdin)
        ]
        if decision.get("decision") == "allow" and decision.get("updated_input") not in allowed_rewrites:
            del decision["decision"]
        return _Step(decision, dict(ended.managed_decision or {}), authors_of(ended))

    async def _permission(self, e: ToolEvent, before: Decision, managed_before: Decision) -> str | None:
        """Take steps 5 and 6, given what was said at PreToolUse. Return why the call may not run, or None."""
        must_ask = before.get("decision") == "ask"
        verdict, managed_links, authors = await self._check(e, before)
        self.authors = self.authors._replace(refused_by=None).then(authors)  # an earlier `next` may have been refused
        self.tool_run.was_declined = authors.refused_by == "engine"
        if verdict["decision"] == "deny":
            return str(verdict.get("reason") or "permission was denied")
        if verdict["decision"] == "allow" and not must_ask:
            return None
        managed = merge([managed_before, managed_links])
        if managed.get("decision") == "ask":  # no user's words may pass for the organisation's
            return await self._ask(e, managed.get("reason"))
        return await self._ask(e, verdict.get("reason") or (before.get("reason") if must_ask else None))

    async def _check(self, e: ToolEvent, before: Decision) -> _Step:
        asked = {**identity(e), "input": tool_arguments(e)}
        if before.get("decision") == "ask":
            asked["ceiling"] = "ask"
        core = _CheckCore(self._call.services, self._embedders_check, before, self.authors.asked_by)
        ended = await self._call.step("tool.check", asked, core).run()
        return _Step(ended.answer.result(), dict(ended.managed_decision or {}), authors_of(ended))

    async def _ask(self, e: ToolEvent, reason: str | None) -> str | None:
        """Return why the call may not run, or None if the person agrees."""
        denial = NOBODY_TO_ASK
        if self._prompt is not None:
            try:
                answer = await _call_embedder(self._call.services, self._prompt, self._copy(e), reason)
            except NobodyToAsk:
                return f"{NOBODY_TO_ASK}: {reason}" if reason else NOBODY_TO_ASK
            if isinstance(answer, str | bytes):  # "n" is true
                text = clip(repr(answer), 50)
                raise NotAnAnswer(f"ask must give True or False, not the text {text}, so the tool did not run")
            if answer:
                return None
            self.tool_run.was_declined = True
            denial = "the user did not approve the call"
        return f"{denial}: {reason}" if reason else denial

    async def _run_tool(self, e: ToolEvent, before: Decision) -> object:
        call = self._call
        if self._tool is None:
            raise NoCore("no tool was given; pass run= to call_tool or open_host, or core= to dispatch")
        call.services.require_open()
        if call.services.census.keeps_summaries:
            self.tool_run.e = dict(e)
        self._chain.note_core_begun()
        if late := late_notes(call):
            before = merge([before, late])
        try:
            result = await _call_embedder(call.services, self._tool, self._copy(e) if self._is_followed else e)
        except Exception as error:
            if not (isinstance(error, NotStarted) or call.passes_through(error)):
                await self._after_tool("PostToolUseFailure", e, error=clip(str(error)))
            raise
        if self._is_followed:
            result = checked_result(call.spec, result, call.chain.value_bytes).data
        if not isinstance(result, Mapping) or "result" not in result:
            return result  # a refusal of the tool's own, or something that the dispatch will report as malformed
        after = await self._after_tool("PostToolUse", e, tool_response=result["result"])
        if after.get("updated_output") is not None:
            result = {**result, "result": after["updated_output"]}
        if result.get("is_error"):
            after = merge([after, await self._after_tool("PostToolUseFailure", e, error=clip(str(result["result"])))])
        return with_notes(result, merge([before, after])) if before or after else result

    async def _after_tool(self, name: str, e: ToolEvent, **fields: object) -> Decision:
        if not self._is_followed:
            return {}
        # The raw output must not reach a user's plugin before an `append` link above has had the chance to redact it.
        said = await self._after.run(name, e, hide_from_users=self._chain.progress.has_passed_append, **fields)
        self._credit(said.authors)
        return said.decision

    def _copy(self, e: ToolEvent) -> ToolEvent:
        """Copy the call for the embedder, which may change what it is given."""
        copy: ToolEvent = Value.of(e, self._call.chain.limits.frame_bytes).copy()
        return copy


class _CheckCore(HostCore):
    """The core of `tool.check`: the embedder's own check, joined with what was said at PreToolUse."""

    def __init__(self, services: Services, check: Core | None, before: Decision, asked_by: str | None) -> None:
        self._services = services
        self._check = check
        self._before = before
        self.authors = Authors(asked_by=asked_by)

    async def __call__(self, asked: dict[str, Any]) -> object:
        verdict = await _call_embedder(self._services, self._check, asked) if self._check else {"decision": "allow"}
        if not isinstance(verdict, Mapping):
            return verdict
        own, before = verdict.get("decision"), self._before.get("decision")
        is_tightened = own == "allow" and before == "ask"
        is_approved = own == "ask" and before == "allow" and verdict.get("rule") is None
        if is_tightened or is_approved:
            return {key: self._before[key] for key in ("decision", "reason") if key in self._before}
        return verdict


async def _call_embedder(services: Services, function: Callable[..., Any], *arguments: Any) -> Any:
    services.require_open()
    result = function(*arguments)
    return await result if inspect.isawaitable(result) else result


def _refusal(decision: Decision) -> str | None:
    if is_final(decision):
        return str(decision.get("reason") or decision.get("stop") or BLOCKED)
    return None


def _rewritten(e: ToolEvent, decision: Decision) -> ToolEvent:
    if decision.get("updated_input") is None:
        return e
    return tool_event(
        e["tool"], decision["updated_input"], tool_use_id=e.get("tool_use_id"), agent_id=e.get("agent_id")
    )
