"""Routes each message of a CLI's to what answers it, and adds the session's notices to the reply.

A parked call goes on with the chain on which it began. Any other message needs its project's host, brought up to date.
If that cannot be had, or a listed guard is not in force, whatever can be refused is refused.
"""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from anyio.abc import TaskGroup

from hookfold.host.agents import notices
from hookfold.host.base.errors import ConfigError, HookfoldError, LoadError
from hookfold.host.base.values import Json
from hookfold.host.plugin_store.trust import project_root
from hookfold.host.pool.spawner import Spawner
from hookfold.host.runtime.host import internals_of
from hookfold.host.service import classic, events
from hookfold.host.service.calls import unjudged
from hookfold.host.service.calls.approvals import Approvals
from hookfold.host.service.calls.parked import ParkedCalls
from hookfold.host.service.calls.steps import CallSteps, conclude_without_chain
from hookfold.host.service.incoming import Incoming, is_refusal
from hookfold.host.service.probe import ProbeReport, probe
from hookfold.host.service.projects import Project, Projects
from hookfold.host.service.sessions import Sessions
from hookfold.host.service.texts import withheld
from hookfold.protocol.text import printable

#: The kinds of message that can be refused.
_GATED = ("prompt", "mention", "before", "check", "after")


class MessageHandler:
    """Turns each message of a CLI's into dispatches on its project's host, and their answers into a reply.

    The service has one for its whole life. It owns the projects, and the calls that wait for their tool's result.
    """

    def __init__(self, tasks: TaskGroup, sessions: Sessions, spawner: Spawner) -> None:
        self._sessions = sessions
        self.projects = Projects(tasks, sessions.show, spawner)
        self.parked = ParkedCalls()
        self._approvals = Approvals()
        self._steps = CallSteps(tasks, self.parked, self._approvals)
        #: What is wrong with the service's own settings, if anything is.
        self.fault: str | None = None

    async def answer(self, incoming: Incoming) -> Json:
        """Return the reply to a message, with any notices that wait for its session."""
        reply = await self._reply_to(incoming)
        if incoming.message.kind == "end":
            self._sessions.forget(incoming.message.session, incoming.message.thread)
        elif incoming.session.has_notices and await _carries_notices(incoming, reply):
            # Beside a question, a plugin's words could pass for the organisation's.
            own_only = incoming.dialect.is_question(reply) and self._is_managed(incoming)
            if waiting := incoming.session.take_notices(own_only=own_only):
                return incoming.dialect.notify(reply, waiting)
        return reply

    def _is_managed(self, incoming: Incoming) -> bool:
        """Return whether a managed policy applies to the message's project. With no host open, assume so."""
        project = self.projects.by_root.get(incoming.session.root_for(incoming.message))
        return project is None or internals_of(project.host).config.has_managed

    async def _reply_to(self, incoming: Incoming) -> Json:
        """Return the reply to a message, before the session's notices are added."""
        message = incoming.message
        if message.read_endings:
            await self.parked.settle_unreported(message.session, message.read_endings)
        if message.kind == "turn_end":
            self.parked.end_turn(message.session)
        elif message.kind == "end":
            self.parked.end_session(message.session)
        if message.kind in ("after", "relayed", "gone"):
            reply = await self._steps.resume(incoming)
            if reply is not None:
                return reply
        if message.kind in ("relayed", "gone", "other"):
            return {}
        try:
            async with self._project(incoming.session.root_for(message)) as project:
                if project.standing.refusals and (_is_gated(incoming) or message.kind in ("start", "text")):
                    cause = "; and ".join(project.standing.refusals)
                    unjudged.record(incoming, project, cause)
                    return await _refuse_while_faulty(incoming, cause)
                incoming.session.announce(project.standing)
                await project.start_session(
                    message.session, incoming.dialect.NAME, message.cwd, incoming.session.first_root
                )
                return await self._in_project(incoming, project)
        except (HookfoldError, OSError) as error:
            cause = "its configuration cannot be used" if isinstance(error, LoadError) else "it failed"
            await unjudged.record_without_host(incoming, f"{cause}: {error}")
            return await _refuse_while_faulty(incoming, f"{cause}: {error}")

    async def probe(self, cwd: str) -> ProbeReport:
        """Load the project afresh for `doctor`, and raise no event on its host."""
        try:
            async with self._project(project_root(Path(cwd)), force=True) as project:
                return await probe(project)
        except (HookfoldError, OSError) as error:
            return ProbeReport(problems=[f"the configuration cannot be used, so calls are refused: {error}"])

    @contextlib.asynccontextmanager
    async def _project(self, root: Path, *, force: bool = False) -> AsyncIterator[Project]:
        """Hold a project's host. A fault in the service's own settings keeps every project shut."""
        if self.fault:
            raise ConfigError(self.fault)
        async with self.projects.use(root, force=force) as project:
            yield project

    async def _in_project(self, incoming: Incoming, project: Project) -> Json:
        """Answer a message by its kind, on a host that is up to date and knows the session."""
        if incoming.message.respelled:
            incoming.message.calls = incoming.message.respelled(internals_of(project.host).mcp_names_mentioned())
        match incoming.message.kind:
            case "before":
                return await self._steps.begin(incoming, project)
            case "after":
                return await conclude_without_chain(incoming, project)
            case "relay":
                return await self._steps.begin_relay(incoming, project)
            case "check":
                return await events.check_call(incoming, project, self.parked)
            case "prompt":
                return await events.submit_prompt(incoming, project, self._approvals)
            case "mention":
                return await events.mention_file(incoming, project)
            case "end":
                return await events.end_session(incoming, project)
            case "start" | "classic":
                return await classic.answer(incoming, project)
            case "text":
                return await _show_texts(incoming, await project.texts.from_cli(incoming))
            case "turn_end":
                if (reply := await classic.keep_working(incoming, project)) is not None:
                    return reply
                if text := await events.complete_turn(incoming, project):
                    self._sessions.show([incoming.message.session], text)
        return {}


async def _carries_notices(incoming: Incoming, reply: Json) -> bool:
    """Return whether notices in this reply would reach the person, and not be lost or given to the model.

    Beside exit status 2 they would not. If the shell spoils every reply, they all go with the turn's last, where a CLI
    may still show them as plain text.
    """
    kind, session = incoming.message.kind, incoming.session
    if kind in ("gone", "other") or not incoming.message.is_seen:
        return False
    if is_refusal(reply):
        return await incoming.stdout.is_clean()
    if kind == "turn_end":
        session.is_stdout_spoiled = False
        return True
    session.is_stdout_spoiled = session.is_stdout_spoiled or await incoming.stdout.why_spoiled() is not None
    return not session.is_stdout_spoiled


async def _show_texts(incoming: Incoming, texts: list[str]) -> Json:
    """Return the reply that gives the model these texts, or a refusal if the CLI would give it the message's own."""
    if texts != incoming.message.texts and (why := await incoming.stdout.why_spoiled()):
        return incoming.refusal(f"hookfold: text for the model must be masked or changed, but {why}")
    return incoming.dialect.show_texts(incoming.payload, texts)


def _is_gated(incoming: Incoming) -> bool:
    """Return whether the message is refused if it cannot be judged."""
    message = incoming.message
    return message.kind in _GATED or (message.kind == "classic" and classic.can_be_refused(message.classic))


async def _refuse_while_faulty(incoming: Incoming, cause: str) -> Json:
    """Refuse what can be refused, because something that is listed is not in force."""
    kind = incoming.message.kind
    what = "the result is withheld" if kind == "after" else "tool calls and prompts are refused"
    reason = printable(f"hookfold: {what}, since {cause}. To check the fix, run `hookfold doctor`.")
    if kind in ("before", "after") and not incoming.dialect.SHOWS_REFUSALS:
        # With no plugins, nothing can mask the command. The model wrote it, so it tells the model nothing.
        subject = notices.subject(incoming.message.calls[0])
        why = "its plugins are not all in force; `hookfold doctor` says why"
        incoming.session.report(notices.refusal(None, subject, why, has_run=kind == "after"))
    if _is_gated(incoming):
        return incoming.refusal(reason)
    if kind == "text":
        stand_in = withheld("hookfold could not judge it; `hookfold doctor` says why")
        return await _show_texts(incoming, [stand_in] * len(incoming.message.texts))
    return incoming.dialect.notify({}, [reason]) if kind == "start" else {}
