"""Answers one message of a CLI's, whichever it is."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from anyio.abc import TaskGroup

from hookfold.host.agents.dialect import AgentMessage, Dialect, Json, Outcome, Unable, as_text
from hookfold.host.base.errors import ConfigError, HookfoldError, LoadError
from hookfold.host.base.tool_event import identity, tool_arguments
from hookfold.host.plugin_store.trust import project_root
from hookfold.host.runtime.host import internals_of
from hookfold.host.service.calls import AgentCall, Parked, ToolReached
from hookfold.host.service.probe import ProbeReport, probe
from hookfold.host.service.projects import Project, Projects
from hookfold.host.service.sessions import Session, Sessions
from hookfold.protocol.text import printable

_GATED = ("prompt", "mention", "before", "check", "after")


class Message(NamedTuple):
    cli: Dialect
    payload: Json
    heard: AgentMessage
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
        self.projects, self.parked = Projects(tasks, sessions.show), Parked()
        #: What is wrong with the service's own settings, if anything is.
        self.fault: str | None = None

    async def answer(self, message: Message) -> Json:
        reply = await self._reply_to(message)
        if message.heard.kind == "end":
            self._sessions.forget(message.heard.session)
        elif message.heard.kind not in ("gone", "other"):
            # Beside a question, a plugin's words could pass for the organisation's.
            own_only = message.cli.is_question(reply) and self._is_managed(message)
            if notices := message.session.take_notices(own_only=own_only):
                return message.cli.notify(reply, notices)
        return reply

    def _is_managed(self, message: Message) -> bool:
        project = self.projects.by_root.get(message.session.root_for(message.heard))
        return project is None or internals_of(project.host).config.has_managed

    async def _reply_to(self, message: Message) -> Json:
        heard = message.heard
        if heard.kind in ("turn_end", "end"):
            self.parked.end_turn(heard.session)
        if heard.kind in ("after", "gone") and (calls := self.parked.take(heard.session, heard.keys[0])):
            if heard.kind == "gone":
                calls[0].abandon("the CLI stopped it")
                return {}
            calls += [call for key in heard.keys[1:] for call in self.parked.take(heard.session, key)]
            return await self._resume(message, calls)
        if heard.kind == "relayed" and (calls := self.parked.take(heard.session, heard.keys[0])):
            calls[0].give(heard.fields)
            return await self._relay(message, calls[0])
        if heard.kind in ("relayed", "gone", "other"):
            return {}
        try:
            async with self._project(message.session.root_for(heard)) as project:
                if project.standing.refusals and heard.kind in (*_GATED, "start"):
                    return _out_of_order(message, "; and ".join(project.standing.refusals))
                message.session.take_in(project.standing)
                await project.know(heard.session, message.cli.NAME, heard.cwd, message.session.first_root)
                return await self._in_project(message, project)
        except (HookfoldError, OSError) as error:
            cause = "its configuration cannot be used" if isinstance(error, LoadError) else "it failed"
            return _out_of_order(message, f"{cause}: {error}")

    async def probe(self, cwd: str) -> ProbeReport:
        """Load the project afresh for `doctor`, and raise no event on its host."""
        try:
            async with self._project(project_root(Path(cwd)), in_any_doubt=True) as project:
                return await probe(project)
        except (HookfoldError, OSError) as error:
            return ProbeReport(problems=[f"the configuration cannot be used, so calls are refused: {error}"])

    @contextlib.asynccontextmanager
    async def _project(self, root: Path, *, in_any_doubt: bool = False) -> AsyncIterator[Project]:
        if self.fault:
            raise ConfigError(self.fault)
        async with self.projects.use(root, in_any_doubt=in_any_doubt) as project:
            yield project

    async def _in_project(self, message: Message, project: Project) -> Json:
        cli, payload, heard = message.cli, message.payload, message.heard
        host = project.host

        async def dispatch(event: str, e: Json, answer: Json | None = None) -> Json:
            settled = await host.dispatch(
                event,
                e,
                lambda e: e if answer is None else answer,
                session=heard.session,
                origin=cli.NAME,
                cwd=heard.cwd,
            )
            return dict(settled.result)

        match heard.kind:
            case "end":
                project.forget(heard.session)
                await dispatch("session.end", {"reason": heard.text}, {})
            case "prompt":
                context = {"context": heard.context} if heard.context else {}
                result = await dispatch("prompt.submit", {"text": heard.text, **context})
                if "drop" in result:
                    return message.refusal(result["drop"])
                try:
                    reply = cli.submit(payload, result["text"], result.get("context") or [])
                except Unable as unable:
                    internals_of(host).warn(f"{cli.NAME}: a prompt is dropped: {unable}", session=heard.session)
                    return message.refusal(f"hookfold: {unable}")
                if not cli.IS_ONION:  # the mod relays its own
                    project.turn_ids[heard.session] = turn = next(project.turns)
                    await dispatch("turn.start", {"turn_id": turn, **heard.fields, "text": heard.text}, {})
                return reply
            case "turn_end":
                turn = project.turn_ids.get(heard.session) or next(project.turns)
                e = {"turn_id": turn, **heard.fields, "answer": heard.text, "reason": "answer"}
                if text := (await dispatch("turn.complete", e, {})).get("text"):
                    self._sessions.show([heard.session], text)
            case "relay" if host.is_hooked(heard.event):
                await self._tasks.start((call := AgentCall(project, cli, heard, heard.fields)).walk)
                return await self._relay(message, call)
            case "mention":
                answer = {"type": heard.fields["mention"], "context": [heard.text]}
                result = await dispatch("prompt.mention", heard.fields, answer)
                return (
                    message.refusal(result["deny"])
                    if "deny" in result
                    else {"text": "\n".join(result.get("context") or ())}
                )
            case "before":
                return await self._begin(message, [AgentCall(project, cli, heard, e) for e in heard.calls])
            case "check":
                asked = {**identity(heard.calls[0]), "input": tool_arguments(heard.calls[0])}
                verdict = await dispatch("tool.check", asked, {"decision": "allow"})
                reason = verdict.get("reason") or "a hookfold plugin objects to this call"
                return {"deny": message.refusal(reason), "ask": {"ask": reason}}.get(verdict["decision"], {})
            case "after":
                if not any(map(internals_of(host).may_change_result, heard.calls)):
                    return cli.conclude(payload, Outcome(heard.text, heard.is_error, [], run=-1))
                why = "the tool ran, but its result is withheld: the service was restarted, or had given the call up"
                internals_of(host).warn(
                    f"{cli.NAME}: {why}", session=heard.session, tool_use_id=heard.calls[0].get("tool_use_id")
                )
                return message.refusal(f"hookfold: {why}")
        return {}

    async def _relay(self, message: Message, call: AgentCall) -> Json:
        if not isinstance(step := await call.step(), ToolReached):
            return {"result": step}
        self.parked.add(message.heard.session, message.heard.keys[0], [call], message.size)
        return {"run": step.e}

    async def _begin(self, message: Message, calls: list[AgentCall]) -> Json:
        """Only if the chain of every file in a patch reaches the tool does it run."""
        for call in calls:
            await self._tasks.start(call.walk)
        try:
            steps = [await call.step() for call in calls]
            if (result := next((step for step in steps if not isinstance(step, ToolReached)), None)) is None:
                return await self._proceed(message, calls, [step for step in steps if isinstance(step, ToolReached)])
            for call, step in zip(calls, steps, strict=True):
                if isinstance(step, ToolReached):
                    await call.decline("the patch was refused for another file")
        except BaseException:
            for call in calls:
                call.abandon("the CLI stopped waiting")
            raise
        if "deny" not in result and not message.cli.IS_ONION:
            calls[0].note("a hook answered in the tool's place, which the model gets as a refusal")
        return _ending(message, calls[0], result, [])

    async def _proceed(self, message: Message, calls: list[AgentCall], runs: list[ToolReached]) -> Json:
        events = [
            run.e if "tool_use_id" in given else _without_id(run.e)
            for run, given in zip(runs, message.heard.calls, strict=True)
        ]
        try:
            reply, key = message.cli.proceed(
                message.payload, events, next(filter(None, (run.ask for run in runs)), None)
            )
        except Unable as why:
            return await _decline(message, calls, str(why))
        self.parked.add(message.heard.session, key, calls, message.size)
        return reply

    async def _resume(self, message: Message, calls: list[AgentCall]) -> Json:
        """Each chain gets the result as the one before left it."""
        heard = message.heard
        given = result = {"result": heard.text, **({"is_error": True} if heard.is_error else {})}
        for position, call in enumerate(calls):
            call.give(result)
            step = await call.step()
            if not isinstance(step, ToolReached):
                result = step
            elif message.cli.IS_ONION:
                return await self._proceed(message, [call], [step])
            else:
                why = "the tool ran, but its result is withheld: a hook ran it again, which this CLI cannot do"
                return await _decline(message, calls[position:], why)
        return _ending(message, calls[0], result, calls[0].results if message.cli.IS_ONION else [given])


def _without_id(e: Json) -> Json:
    return {name: value for name, value in e.items() if name != "tool_use_id"}


async def _decline(message: Message, calls: list[AgentCall], why: str) -> Json:
    calls[0].note(why)
    for call in calls:
        await call.decline(why)
    return message.refusal(f"hookfold: {why}")


def _ending(message: Message, call: AgentCall, result: Json, runs: list[Json]) -> Json:
    for text in result.get("messages") or ():
        message.session.show(text)
    if stop := result.get("stop"):
        call.note("a hook told the agent to stop, which the model gets as a refusal")
        return message.refusal(stop)
    if "deny" in result:
        return message.refusal(result["deny"])
    text, is_error = as_text(result["result"]), bool(result.get("is_error"))
    same = (at for at, run in enumerate(runs) if (run["result"], "is_error" in run) == (text, is_error))
    return message.cli.conclude(message.payload, Outcome(text, is_error, result.get("context") or [], next(same, None)))


def _out_of_order(message: Message, cause: str) -> Json:
    """Refuse what can be refused, because something that is listed is not in force."""
    kind = message.heard.kind
    what = "the result is withheld" if kind == "after" else "tool calls and prompts are refused"
    reason = printable(f"hookfold: {what}, since {cause}. `hookfold doctor`, in a terminal, checks the mend.")
    if kind in _GATED:
        return message.refusal(reason)
    return message.cli.notify({}, [reason]) if kind == "start" else {}
