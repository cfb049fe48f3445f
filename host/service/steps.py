"""Takes tool calls and relays through their messages, one step for each.

`begin` starts a call's chain, and waits until it ends or reaches the tool. In the second case the call is parked, and
the CLI is told to run the tool. `resume` gives the chain the result and waits again. A patch is one tool run with a
chain for each file, which is why these take lists of calls. A relay does the same around an action of the CLI's own.
"""

from anyio.abc import TaskGroup

from hookfold.host.agents.dialect import CallOutcome, Unable, as_text
from hookfold.host.base.values import Json
from hookfold.host.runtime.host import internals_of
from hookfold.host.service.calls import AgentCall, ParkedCalls, ToolReached
from hookfold.host.service.incoming import Incoming
from hookfold.host.service.projects import Project


class CallSteps:
    """Starts, parks and resumes the calls of every session. The message handler has one for the service's life.

    Each public method takes one message, and returns the reply to it.
    """

    def __init__(self, tasks: TaskGroup, parked: ParkedCalls) -> None:
        self._tasks = tasks
        self._parked = parked

    async def begin(self, incoming: Incoming, project: Project) -> Json:
        """Answer `before`. The tool runs only if every one of the message's chains reaches it."""
        calls = [AgentCall(project, incoming.dialect, incoming.message, e) for e in incoming.message.calls]
        for call in calls:
            await self._tasks.start(call.run_chain)
        try:
            steps = [await call.next_step() for call in calls]
            result = next((step for step in steps if not isinstance(step, ToolReached)), None)
            if result is None:
                return await self._proceed(incoming, calls, [step for step in steps if isinstance(step, ToolReached)])
            for call, step in zip(calls, steps, strict=True):
                if isinstance(step, ToolReached):
                    await call.decline("the patch was refused for another file")
        except BaseException:
            for call in calls:
                call.abandon("the CLI stopped waiting")
            raise
        if "deny" not in result and not incoming.dialect.WRAPS_TOOL:
            calls[0].warn("a hook answered in the tool's place, which the model gets as a refusal")
        return _final_reply(incoming, calls[0], result, [])

    async def resume(self, incoming: Incoming) -> Json | None:
        """Answer `after`, `relayed` or `gone` from the call that is parked for it. Return None if there is none."""
        message = incoming.message
        calls = self._parked.take(message.session, message.keys[0])
        if not calls:
            return None
        if message.kind == "gone":
            calls[0].abandon("the CLI stopped it")
            return {}
        if message.kind == "relayed":
            calls[0].give_result(message.fields)
            return await self._step_relay(incoming, calls[0])
        calls += [call for key in message.keys[1:] for call in self._parked.take(message.session, key)]
        return await self._give_result(incoming, calls)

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
            return {"result": step}
        self._parked.add(incoming.message.session, incoming.message.keys[0], [call], incoming.size)
        return {"run": step.e}

    async def _proceed(self, incoming: Incoming, calls: list[AgentCall], runs: list[ToolReached]) -> Json:
        """Park chains that have reached the tool, and tell the CLI to run it. Refuse if it cannot do as hooks ask."""
        events = [
            run.e if "tool_use_id" in given else _without_id(run.e)
            for run, given in zip(runs, incoming.message.calls, strict=True)
        ]
        ask = next((run.ask for run in runs if run.ask), None)
        try:
            reply, key = incoming.dialect.proceed(incoming.payload, events, ask)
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
        for position, call in enumerate(calls):
            call.give_result(result)
            step = await call.next_step()
            if not isinstance(step, ToolReached):
                result = step
            elif wraps_tool:
                return await self._proceed(incoming, [call], [step])
            else:
                why = "the tool ran, but its result is withheld: a hook ran it again, which this CLI cannot do"
                return await _decline(incoming, calls[position:], why)
        return _final_reply(incoming, calls[0], result, calls[0].results if wraps_tool else [given])


def conclude_without_chain(incoming: Incoming, project: Project) -> Json:
    """Answer an `after` for which no call is parked. The result is withheld if any hook could have changed it."""
    dialect, message = incoming.dialect, incoming.message
    internals = internals_of(project.host)
    if not any(map(internals.may_change_result, message.calls)):
        return dialect.conclude(incoming.payload, CallOutcome(message.text, message.is_error, [], run=-1))
    why = "the tool ran, but its result is withheld: the service was restarted, or had given the call up"
    internals.warn(f"{dialect.NAME}: {why}", session=message.session, tool_use_id=message.calls[0].get("tool_use_id"))
    return incoming.refusal(f"hookfold: {why}")


def _without_id(e: Json) -> Json:
    """Return a call without the id that `AgentCall` made up for it."""
    return {name: value for name, value in e.items() if name != "tool_use_id"}


async def _decline(incoming: Incoming, calls: list[AgentCall], why: str) -> Json:
    """End chains that wait at a tool which will not run, and return the refusal."""
    calls[0].warn(why)
    for call in calls:
        await call.decline(why)
    return incoming.refusal(f"hookfold: {why}")


def _final_reply(incoming: Incoming, call: AgentCall, result: Json, runs: list[Json]) -> Json:
    """Turn a chain's result into the call's last reply. `runs` are the tool's own results, which the CLI still has."""
    for text in result.get("messages") or ():
        incoming.session.show(text)
    if stop := result.get("stop"):
        call.warn("a hook told the agent to stop, which the model gets as a refusal")
        return incoming.refusal(stop)
    if "deny" in result:
        return incoming.refusal(result["deny"])
    text = as_text(result["result"])
    is_error = bool(result.get("is_error"))
    same = (at for at, run in enumerate(runs) if (run["result"], "is_error" in run) == (text, is_error))
    outcome = CallOutcome(text, is_error, result.get("context") or [], run=next(same, None))
    return incoming.dialect.conclude(incoming.payload, outcome)
