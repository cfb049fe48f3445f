"""Takes tool calls and relays through their messages, one step for each.

`begin` starts a call's chain, and waits until it ends or reaches the tool. In the second case the call is parked, and
the CLI is told to run the tool. `resume` gives the chain the result and waits again. A patch is one tool run with a
chain for each file, which is why these take lists of calls. A relay does the same around an action of the CLI's own.
"""

import math
from typing import Any

from anyio.abc import TaskGroup

from hookfold.host.agents import notices
from hookfold.host.agents.dialect import CallOutcome, Unable, as_text
from hookfold.host.base.values import Json, LiftKey
from hookfold.host.dispatch.authors import author, refuser, result_rewriters, substance
from hookfold.host.dispatch.lifts import Lifts
from hookfold.host.runtime.host import internals_of
from hookfold.host.service.calls.approvals import Approvals, Permit
from hookfold.host.service.calls.parked import AgentCall, ParkedCalls, ToolReached
from hookfold.host.service.incoming import Incoming, is_refusal
from hookfold.host.service.projects import Project
from hookfold.host.tool_path.path import NOBODY_TO_ASK
from hookfold.protocol.data import same
from hookfold.protocol.text import printable

#: JavaScript rounds any larger integer.
_MAX_EXACT = 2**53
#: A program may cut these short at a NUL, and so act on something that no hook has judged.
_C_STRINGS = ("command", "file_path", "dir_path")
_MAX_REFUSALS_SHOWN = 10
_USER_CAN_ALLOW = "The user can allow this call once. Do not work round the refusal."


class CallSteps:
    """Starts, parks and resumes the calls of every session. The message handler has one for the service's life.

    Each public method takes one message, and returns the reply to it.
    """

    def __init__(self, tasks: TaskGroup, parked: ParkedCalls, approvals: Approvals) -> None:
        self._tasks = tasks
        self._parked = parked
        self._approvals = approvals

    async def begin(self, incoming: Incoming, project: Project) -> Json:
        """Answer `before`. The tool runs only if every one of the message's chains reaches it."""
        message = incoming.message
        grant = self._approvals.take(message)
        calls = [
            AgentCall(project, incoming.dialect, message, e, _lifts(grant, position))
            for position, e in enumerate(message.calls)
        ]
        for call in calls:
            await self._tasks.start(call.run_chain)
        try:
            steps = [await call.next_step() for call in calls]
            if message.has_spare_call and not isinstance(steps[-1], ToolReached):
                del calls[-1], steps[-1]
            result = next((step for step in steps if not isinstance(step, ToolReached)), None)
            if result is None:
                return await self._proceed(incoming, calls, [step for step in steps if isinstance(step, ToolReached)])
            for call, step in zip(calls, steps, strict=True):
                if isinstance(step, ToolReached):
                    await call.decline("another part of the same call was refused")
        except BaseException:
            for call in calls:
                call.abandon("the CLI stopped waiting")
            raise
        if "deny" not in result and not incoming.dialect.WRAPS_TOOL:
            calls[0].warn("a hook answered in the tool's place, which the model gets as a refusal")
        if grant is not None and "deny" in result:
            self._approvals.put_back(grant)
        stopped = {at: (calls[at], step) for at, step in enumerate(steps) if not isinstance(step, ToolReached)}
        if all(_may_be_allowed(call, step) for call, step in stopped.values()):
            return await self._refuse_with_code(incoming, stopped)
        return await _final_reply(incoming, [calls[steps.index(result)]], result, [])

    async def _refuse_with_code(self, incoming: Incoming, refused: dict[int, tuple[AgentCall, Json]]) -> Json:
        """Refuse a call, and tell the person the code that allows it. It lifts just the refusals that they see."""
        lines, shown = [], []
        lifted: set[tuple[int, LiftKey]] = set()
        for position, (call, result) in list(refused.items())[:_MAX_REFUSALS_SHOWN]:
            assert call.lifts is not None and call.lifts.liftable is not None
            lifted |= {(position, key) for key in (call.lifts.liftable, *call.lifts.granted)}
            for text in result.get("messages") or ():
                incoming.session.show(text)
            subject = await _subject(incoming, call.project, call.e)
            reason = (await call.project.texts.masked(incoming, result["deny"])).text
            shown.append((subject, reason))
            lines.append(notices.liftable_refusal(call.lifts.liftable.plugin, subject, reason))
        subject, reason = shown[0]
        code = self._approvals.offer(incoming.message, frozenset(lifted), subject)
        lines[-1] = notices.with_code(lines[-1], code)
        for line in lines:
            incoming.session.report(line)
        return await _refusal_reply(incoming, subject, f"{reason}\n{_USER_CAN_ALLOW}")

    async def resume(self, incoming: Incoming) -> Json | None:
        """Answer `after`, `relayed` or `gone` from the call that is parked for it. Return None if there is none."""
        message = incoming.message
        calls = self._parked.take(message.session, message.keys[0])
        if not calls:
            return None
        if message.kind == "gone":
            for call in calls:
                call.abandon("the CLI stopped it")
            return {}
        if message.kind == "relayed":
            calls[0].give_result(message.fields)
            return await self._step_relay(incoming, calls[0])
        if message.was_unasked and (asking := [call for call in calls if call.question is not None]):
            return await self._refuse_unasked(incoming, calls, asking)
        calls += [call for key in message.keys[1:] for call in self._parked.take(message.session, key)]
        with calls[-1].project.held(), calls[0].project.held():  # A retired host must still mask the last reply.
            return await self._give_result(incoming, calls)

    async def _refuse_unasked(self, incoming: Incoming, calls: list[AgentCall], asking: list[AgentCall]) -> Json:
        """End a call about which the CLI could ask nobody. The tool has not run, and the person may yet allow it."""
        refusal = {"deny": f"{NOBODY_TO_ASK}: {asking[0].question}"}
        with calls[0].project.held():
            for call in calls:
                await call.decline(refusal["deny"])
            if all(_may_be_allowed(call, refusal) for call in asking):
                return await self._refuse_with_code(incoming, {calls.index(call): (call, refusal) for call in asking})
            return await _refuse(incoming, calls[0].project, calls[0].e, _refuser(asking[0]), refusal["deny"])

    async def begin_relay(self, incoming: Incoming, project: Project) -> Json:
        """Answer `relay`. If nothing hooks its event, the reply is empty and the CLI goes on by itself."""
        if not project.host.is_hooked(incoming.message.event):
            return {}
        call = AgentCall(project, incoming.dialect, incoming.message, incoming.message.fields)
        await self._tasks.start(call.run_chain)
        return await self._step_relay(incoming, call)

    async def _step_relay(self, incoming: Incoming, call: AgentCall) -> Json:
        """Reply with the input on which the CLI is to `run` its action, or with the chain's `result`."""
        step = await call.next_step()
        if not isinstance(step, ToolReached):
            if call.ended and call.results and notices.has_new_mask(as_text(call.results[-1]), as_text(step)):
                who, what = result_rewriters(call.ended), "text for the model"
                incoming.session.report(notices.change(who, as_text(call.results[-1]), as_text(step), what))
            return {"result": step}
        self._parked.add(incoming.message.session, incoming.message.keys[0], [call], incoming.size)
        return {"run": step.e}

    async def _proceed(self, incoming: Incoming, calls: list[AgentCall], runs: list[ToolReached]) -> Json:
        """Park chains that have reached the tool, and tell the CLI to run it. Refuse if it cannot do as hooks ask."""
        as_given = incoming.message.calls[: len(runs)]  # without a spare call that was refused
        events = [
            run.e if "tool_use_id" in given else _without_id(run.e) for run, given in zip(runs, as_given, strict=True)
        ]
        ask = next((run.ask for run in runs if run.ask), None)
        if ask is not None:
            ask = (await calls[0].project.texts.masked(incoming, ask)).text
        try:
            for e, given in zip(events, as_given, strict=True):
                _require_sendable(e, given)
            await calls[0].project.texts.require_nothing_to_mask(incoming)
            reply, key = incoming.dialect.proceed(incoming.payload, events, ask)
            if reply and (cause := await incoming.stdout.why_spoiled()):
                need = f"needs your approval ({ask})" if ask else "must run in a rewritten form"
                raise Unable(f"this call {need}, but {cause}")
        except Unable as why:
            return await _decline(incoming, calls, str(why))
        self._parked.add(incoming.message.session, key, calls, incoming.size)
        return reply

    async def _give_result(self, incoming: Incoming, calls: list[AgentCall]) -> Json:
        """Give the tool's result to each chain in turn, as the one before left it."""
        wraps_tool = incoming.dialect.WRAPS_TOOL
        given: Json = {"result": incoming.message.text}
        if incoming.message.is_error:
            given["is_error"] = True
        result = given
        for call in calls:
            call.tool_run.has_run |= incoming.message.has_run is True
            call.tool_run.was_declined = incoming.message.has_run is False
        for position, call in enumerate(calls):
            call.give_result(result)
            step = await call.next_step()
            if not isinstance(step, ToolReached):
                result = step
            elif wraps_tool and len(calls) == 1:
                return await self._proceed(incoming, [call], [step])
            else:
                why = "the tool ran, but its result is withheld: a hook ran it again, which this CLI cannot do"
                return await _decline(incoming, calls[position:], why)
        return await _final_reply(incoming, calls, result, calls[0].results if wraps_tool else [given])


async def conclude_without_chain(incoming: Incoming, project: Project) -> Json:
    """Answer an `after` for which no call is parked.

    If only `secrets` could have changed the result, it masks it now. Any other hook may have meant to act on what it
    saw or did before the tool, which is lost, so the result is then withheld.
    """
    dialect, message = incoming.dialect, incoming.message
    internals = internals_of(project.host)
    if not any(map(internals.may_change_result, message.calls)):
        return dialect.conclude(incoming.payload, CallOutcome(message.text, message.is_error, [], run=-1))
    if all(map(internals.is_only_masked, message.calls)):
        judged = await project.texts.masked(incoming, message.text)
        if judged.failure is None:
            outcome = CallOutcome(judged.text, message.is_error, [], run=-1 if judged.text == message.text else None)
            return await _conclude(incoming, project, message.calls[0], outcome, judged.changed_by)
    why = "the tool ran, but its result is withheld: the service was restarted, or had given the call up"
    internals.warn(f"{dialect.NAME}: {why}", session=message.session, tool_use_id=message.calls[0].get("tool_use_id"))
    return await _refuse(incoming, project, message.calls[0], None, f"hookfold: {why}")


def _lifts(grant: Permit | None, position: int) -> Lifts:
    return Lifts(frozenset(key for at, key in grant.lifted if at == position)) if grant else Lifts()


def _may_be_allowed(call: AgentCall, result: Json) -> bool:
    """Return whether this result is a refusal that the person can lift."""
    return "deny" in result and not result.get("stop") and call.lifts is not None and call.lifts.liftable is not None


def _require_sendable(e: Json, given: Json) -> None:
    """Raise Unable unless the CLI would run this call just as hooks judged it. `given` is the call as it came."""
    for name in _C_STRINGS:
        if isinstance(e.get(name), str) and "\0" in e[name]:
            raise Unable(f"the call's `{name}` holds a NUL character, at which a program would cut it short")
    if same(e, given):
        return
    for name, value in e.items():
        is_new = name not in given or not same(value, given[name])
        if (fault := _unsendable({name: value}, is_new=is_new)) is not None:
            raise Unable(f"a hook rewrote this call, and its `{name[:40]}` holds {fault}, which the CLI cannot be sent")


def _unsendable(value: Any, *, is_new: bool) -> str | None:
    """Return what in this value JSON lacks, or, if a hook made it, what a CLI would read as something else."""
    if isinstance(value, bytes):
        return "bytes"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if is_new and isinstance(value, int) and abs(value) > _MAX_EXACT:
        return "an integer beyond 53 bits"
    if isinstance(value, dict):
        if is_new and "__proto__" in value:
            return "the key __proto__"
        value = list(value.values())
    if isinstance(value, list):
        return next(filter(None, (_unsendable(item, is_new=is_new) for item in value)), None)
    return None


def _without_id(e: Json) -> Json:
    """Return a call without the id that `AgentCall` made up for it."""
    return {name: value for name, value in e.items() if name != "tool_use_id"}


async def _decline(incoming: Incoming, calls: list[AgentCall], why: str) -> Json:
    """End chains that wait at a tool which will not run, and return the refusal."""
    calls[0].warn(why)
    for call in calls:
        await call.decline(why)
    return await _refuse(incoming, calls[0].project, calls[0].e, None, f"hookfold: {why}")


async def _final_reply(incoming: Incoming, calls: list[AgentCall], result: Json, runs: list[Json]) -> Json:
    """Turn the result of chains that have ended into the last reply. `runs` are the results that the CLI still has."""
    call = calls[-1]
    for text in result.get("messages") or ():
        incoming.session.show(text)
    if stop := result.get("stop"):
        call.warn("a hook told the agent to stop, which the model gets as a refusal")
        return await _refuse(incoming, call.project, call.e, _refuser(call), stop)
    if "deny" in result:
        return await _refuse(incoming, call.project, call.e, _refuser(call), result["deny"])
    text = as_text(result["result"])
    is_error = bool(result.get("is_error"))
    alike = (at for at, run in enumerate(runs) if (run["result"], "is_error" in run) == (text, is_error))
    context = await call.project.texts.from_hooks(incoming, result.get("context") or [])
    ended = [one.ended for one in calls if one.ended is not None]
    if call.results:
        who = [name for one in ended for name in result_rewriters(one)]
    else:
        who = [author(one, substance, None) for one in ended]
    outcome = CallOutcome(text, is_error, context, run=next(alike, None))
    return await _conclude(incoming, call.project, calls[0].e, outcome, list(dict.fromkeys(who)))


def _refuser(call: AgentCall) -> str | None:
    """Return the plugin or the file of command hooks that refused a call, or None if it was hookfold."""
    ended = call.ended
    if ended is None or ended.answer.value is None:
        return None
    reason = ended.answer.value.data.get("deny")
    if reason is None:
        who = author(ended, lambda result: result.get("stop"), None)
    elif reason.startswith(NOBODY_TO_ASK) and ended.within_core.asked_by:
        who = ended.within_core.asked_by
    else:
        who = refuser(ended)
    return None if who == "engine" else who


async def _subject(incoming: Incoming, project: Project, e: Json) -> str:
    """Return a call's command or path, masked, for a notice."""
    return (await project.texts.masked(incoming, notices.subject(e))).text


async def _refuse(incoming: Incoming, project: Project, e: Json, who: str | None, reason: str) -> Json:
    """Return the reply that refuses a call or withholds its result, and tell the person unless the CLI does."""
    reason = (await project.texts.masked(incoming, reason)).text
    if incoming.message.is_final:
        return await _report_unchanged(incoming, project, e, who or "hookfold")
    if incoming.dialect.SHOWS_REFUSALS:
        return incoming.refusal(reason)
    subject = await _subject(incoming, project, e)
    incoming.session.report(notices.refusal(who, subject, reason, has_run=incoming.message.kind == "after"))
    return await _refusal_reply(incoming, subject, reason)


async def _refusal_reply(incoming: Incoming, subject: str, reason: str) -> Json:
    if await incoming.stdout.why_spoiled():  # Then the reason may be all that the person ever sees.
        reason += f"\nThe call was {printable(notices.quoted(subject))}."
    return incoming.refusal(reason)


async def _conclude(incoming: Incoming, project: Project, e: Json, outcome: CallOutcome, who: list[str]) -> Json:
    """Return the reply that gives the model an outcome. If that is not the tool's own, tell the person whose it is."""
    if outcome.run is not None:
        return incoming.dialect.conclude(incoming.payload, outcome)
    if incoming.message.is_final:
        return await _report_unchanged(incoming, project, e, ", ".join(who) or "a hook")
    subject = notices.quoted(await _subject(incoming, project, e))
    if incoming.message.kind == "before":
        incoming.session.report(f"{', '.join(who) or 'a hook'} answered {subject} in the tool's place")
    else:
        incoming.session.report(notices.change(who, incoming.message.text, outcome.text, f"the result of {subject}"))
    reply = incoming.dialect.conclude(incoming.payload, outcome)
    if not is_refusal(reply) and await incoming.stdout.why_spoiled():
        return incoming.refusal("\n\n".join([outcome.text, *outcome.context]))
    return reply


async def _report_unchanged(incoming: Incoming, project: Project, e: Json, who: str) -> Json:
    """Tell the person and the census that the model gets a result which a hook would have changed or withheld."""
    subject = notices.quoted(await _subject(incoming, project, e))
    what = f"{who} could not change the result of {subject}, since this CLI gives it to the model as it is"
    incoming.session.report(what)
    internals_of(project.host).warn(
        f"{incoming.dialect.NAME}: a result was beyond change", session=incoming.message.session
    )
    return {}
