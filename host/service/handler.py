"""Answers one message of a CLI's, whichever it is."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from anyio.abc import TaskGroup

from hookfold.host.agents.dialect import AgentMessage, CallOutcome, Dialect, Json, Unable, as_text
from hookfold.host.base.errors import ConfigError, HookfoldError, LoadError
from hookfold.host.base.tool_event import identity, tool_arguments
from hookfold.host.plugin_store.trust import project_root
from hookfold.host.runtime.host import internals_of
from hookfold.host.service.calls import AgentCall, ParkedCalls, ToolReached
from hookfold.host.service.probe import ProbeReport, probe
from hookfold.host.service.projects import Project, Projects
from hookfold.host.service.sessions import Session, Sessions
from hookfold.protocol.text import printable

_GATED = ("prompt", "mention", "before", "check", "after")


class Incoming(NamedTuple):
    cli: Dialect
    payload: Json
    message: AgentMessage
    size: int
    session: Session

    def refusal(self, reason: str) -> Json:
        return self.cli.refuse(self.payload, reason)


class MessageHandler:
    """Turns each message of a CLI's into dispatches on its project's host, and their answers into a reply.

    The service has one for its whole life. It owns the projects, and the calls that wait for their tool's result.
    """

    def __init__(self, tasks: TaskGroup, sessions: Sessions) -> None:
        self._tasks, self._sessions = tasks, sessions
        self.projects, self.parked = Projects(tasks, sessions.show), ParkedCalls()
        #: What is wrong with the service's own settings, if anything is.
        self.fault: str | None = None

    async def answer(self, incoming: Incoming) -> Json:
        reply = await self._reply_to(incoming)
        if incoming.message.kind == "end":
            self._sessions.forget(incoming.message.session)
        elif incoming.message.kind not in ("gone", "other"):
            # Beside a question, a plugin's words could pass for the organisation's.
            own_only = incoming.cli.is_question(reply) and self._is_managed(incoming)
            if notices := incoming.session.take_notices(own_only=own_only):
                return incoming.cli.notify(reply, notices)
        return reply

    def _is_managed(self, incoming: Incoming) -> bool:
        project = self.projects.by_root.get(incoming.session.root_for(incoming.message))
        return project is None or internals_of(project.host).config.has_managed

    async def _reply_to(self, incoming: Incoming) -> Json:
        message = incoming.message
        if message.kind in ("turn_end", "end"):
            self.parked.end_turn(message.session)
        if message.kind in ("after", "gone") and (calls := self.parked.take(message.session, message.keys[0])):
            if message.kind == "gone":
                calls[0].abandon("the CLI stopped it")
                return {}
            calls += [call for key in message.keys[1:] for call in self.parked.take(message.session, key)]
            return await self._resume(incoming, calls)
        if message.kind == "relayed" and (calls := self.parked.take(message.session, message.keys[0])):
            calls[0].give(message.fields)
            return await self._relay(incoming, calls[0])
        if message.kind in ("relayed", "gone", "other"):
            return {}
        try:
            async with self._project(incoming.session.root_for(message)) as project:
                if project.standing.refusals and message.kind in (*_GATED, "start"):
                    return _refuse_while_faulty(incoming, "; and ".join(project.standing.refusals))
                incoming.session.announce(project.standing)
                await project.start_session(
                    message.session, incoming.cli.NAME, message.cwd, incoming.session.first_root
                )
                return await self._in_project(incoming, project)
        except (HookfoldError, OSError) as error:
            cause = "its configuration cannot be used" if isinstance(error, LoadError) else "it failed"
            return _refuse_while_faulty(incoming, f"{cause}: {error}")

    async def probe(self, cwd: str) -> ProbeReport:
        """Load the project afresh for `doctor`, and raise no event on its host."""
        try:
            async with self._project(project_root(Path(cwd)), force=True) as project:
                return await probe(project)
        except (HookfoldError, OSError) as error:
            return ProbeReport(problems=[f"the configuration cannot be used, so calls are refused: {error}"])

    @contextlib.asynccontextmanager
    async def _project(self, root: Path, *, force: bool = False) -> AsyncIterator[Project]:
        if self.fault:
            raise ConfigError(self.fault)
        async with self.projects.use(root, force=force) as project:
            yield project

    async def _in_project(self, incoming: Incoming, project: Project) -> Json:
        cli, payload, message = incoming.cli, incoming.payload, incoming.message
        host = project.host

        async def dispatch(event: str, e: Json, answer: Json | None = None) -> Json:
            settled = await host.dispatch(
                event,
                e,
                lambda e: e if answer is None else answer,
                session=message.session,
                origin=cli.NAME,
                cwd=message.cwd,
            )
            return dict(settled.result)

        match message.kind:
            case "end":
                project.forget(message.session)
                await dispatch("session.end", {"reason": message.text}, {})
            case "prompt":
                context = {"context": message.context} if message.context else {}
                result = await dispatch("prompt.submit", {"text": message.text, **context})
                if "drop" in result:
                    return incoming.refusal(result["drop"])
                try:
                    reply = cli.submit(payload, result["text"], result.get("context") or [])
                except Unable as unable:
                    internals_of(host).warn(f"{cli.NAME}: a prompt is dropped: {unable}", session=message.session)
                    return incoming.refusal(f"hookfold: {unable}")
                if not cli.WRAPS_TOOL:  # the mod relays its own
                    project.turn_ids[message.session] = turn = next(project.turns)
                    await dispatch("turn.start", {"turn_id": turn, **message.fields, "text": message.text}, {})
                return reply
            case "turn_end":
                turn = project.turn_ids.get(message.session) or next(project.turns)
                e = {"turn_id": turn, **message.fields, "answer": message.text, "reason": "answer"}
                if text := (await dispatch("turn.complete", e, {})).get("text"):
                    self._sessions.show([message.session], text)
            case "relay" if host.is_hooked(message.event):
                await self._tasks.start((call := AgentCall(project, cli, message, message.fields)).walk)
                return await self._relay(incoming, call)
            case "mention":
                answer = {"type": message.fields["mention"], "context": [message.text]}
                result = await dispatch("prompt.mention", message.fields, answer)
                return (
                    incoming.refusal(result["deny"])
                    if "deny" in result
                    else {"text": "\n".join(result.get("context") or ())}
                )
            case "before":
                return await self._begin(incoming, [AgentCall(project, cli, message, e) for e in message.calls])
            case "check":
                asked = {**identity(message.calls[0]), "input": tool_arguments(message.calls[0])}
                verdict = await dispatch("tool.check", asked, {"decision": "allow"})
                reason = verdict.get("reason") or "a hookfold plugin objects to this call"
                return {"deny": incoming.refusal(reason), "ask": {"ask": reason}}.get(verdict["decision"], {})
            case "after":
                if not any(map(internals_of(host).may_change_result, message.calls)):
                    return cli.conclude(payload, CallOutcome(message.text, message.is_error, [], run=-1))
                why = "the tool ran, but its result is withheld: the service was restarted, or had given the call up"
                internals_of(host).warn(
                    f"{cli.NAME}: {why}", session=message.session, tool_use_id=message.calls[0].get("tool_use_id")
                )
                return incoming.refusal(f"hookfold: {why}")
        return {}

    async def _relay(self, incoming: Incoming, call: AgentCall) -> Json:
        if not isinstance(step := await call.step(), ToolReached):
            return {"result": step}
        self.parked.add(incoming.message.session, incoming.message.keys[0], [call], incoming.size)
        return {"run": step.e}

    async def _begin(self, incoming: Incoming, calls: list[AgentCall]) -> Json:
        """Only if the chain of every file in a patch reaches the tool does it run."""
        for call in calls:
            await self._tasks.start(call.walk)
        try:
            steps = [await call.step() for call in calls]
            if (result := next((step for step in steps if not isinstance(step, ToolReached)), None)) is None:
                return await self._proceed(incoming, calls, [step for step in steps if isinstance(step, ToolReached)])
            for call, step in zip(calls, steps, strict=True):
                if isinstance(step, ToolReached):
                    await call.decline("the patch was refused for another file")
        except BaseException:
            for call in calls:
                call.abandon("the CLI stopped waiting")
            raise
        if "deny" not in result and not incoming.cli.WRAPS_TOOL:
            calls[0].note("a hook answered in the tool's place, which the model gets as a refusal")
        return _final_reply(incoming, calls[0], result, [])

    async def _proceed(self, incoming: Incoming, calls: list[AgentCall], runs: list[ToolReached]) -> Json:
        events = [
            run.e if "tool_use_id" in given else _without_id(run.e)
            for run, given in zip(runs, incoming.message.calls, strict=True)
        ]
        try:
            reply, key = incoming.cli.proceed(
                incoming.payload, events, next(filter(None, (run.ask for run in runs)), None)
            )
        except Unable as why:
            return await _decline(incoming, calls, str(why))
        self.parked.add(incoming.message.session, key, calls, incoming.size)
        return reply

    async def _resume(self, incoming: Incoming, calls: list[AgentCall]) -> Json:
        """Each chain gets the result as the one before left it."""
        message = incoming.message
        given = result = {"result": message.text, **({"is_error": True} if message.is_error else {})}
        for position, call in enumerate(calls):
            call.give(result)
            step = await call.step()
            if not isinstance(step, ToolReached):
                result = step
            elif incoming.cli.WRAPS_TOOL:
                return await self._proceed(incoming, [call], [step])
            else:
                why = "the tool ran, but its result is withheld: a hook ran it again, which this CLI cannot do"
                return await _decline(incoming, calls[position:], why)
        return _final_reply(incoming, calls[0], result, calls[0].results if incoming.cli.WRAPS_TOOL else [given])


def _without_id(e: Json) -> Json:
    return {name: value for name, value in e.items() if name != "tool_use_id"}


async def _decline(incoming: Incoming, calls: list[AgentCall], why: str) -> Json:
    calls[0].note(why)
    for call in calls:
        await call.decline(why)
    return incoming.refusal(f"hookfold: {why}")


def _final_reply(incoming: Incoming, call: AgentCall, result: Json, runs: list[Json]) -> Json:
    for text in result.get("messages") or ():
        incoming.session.show(text)
    if stop := result.get("stop"):
        call.note("a hook told the agent to stop, which the model gets as a refusal")
        return incoming.refusal(stop)
    if "deny" in result:
        return incoming.refusal(result["deny"])
    text, is_error = as_text(result["result"]), bool(result.get("is_error"))
    same = (at for at, run in enumerate(runs) if (run["result"], "is_error" in run) == (text, is_error))
    return incoming.cli.conclude(
        incoming.payload, CallOutcome(text, is_error, result.get("context") or [], next(same, None))
    )


def _refuse_while_faulty(incoming: Incoming, cause: str) -> Json:
    """Refuse what can be refused, because something that is listed is not in force."""
    kind = incoming.message.kind
    what = "the result is withheld" if kind == "after" else "tool calls and prompts are refused"
    reason = printable(f"hookfold: {what}, since {cause}. `hookfold doctor`, in a terminal, checks the mend.")
    if kind in _GATED:
        return incoming.refusal(reason)
    return incoming.cli.notify({}, [reason]) if kind == "start" else {}
