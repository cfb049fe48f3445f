"""Raises the event of command hooks that a message stands for, such as `classic.Stop`, and acts on its decision."""

from hookfold.host.base.errors import HookfoldError
from hookfold.host.base.values import Json
from hookfold.host.runtime.host import internals_of
from hookfold.host.service.incoming import Incoming
from hookfold.host.service.projects import Project
from hookfold.protocol.catalogue import CATALOGUE
from hookfold.protocol.decisions import Decision, is_final

#: The outcomes of a hook that gave no answer. On a stop, that lets the agent go, so the person is told.
_FAILED = ("skipped", "kept", "expired", "caught")


def can_be_refused(name: str) -> bool:
    """Return whether hookfold itself refuses this event when it cannot judge it. It never has an agent keep working."""
    spec = CATALOGUE.get(f"classic.{name}")
    return spec is not None and spec.refusal is not None and not spec.refusal_prolongs


async def decide(incoming: Incoming, project: Project, **fields: object) -> Decision:
    """Raise the message's event, with these fields in place of its own. Its messages become the session's notices."""
    message = incoming.message
    if f"classic.{message.classic}" not in CATALOGUE or not internals_of(project.host).hears_classic(message.classic):
        return {}
    e = {**message.classic_fields, **fields}
    if message.classic in ("Stop", "SubagentStop"):
        e["stop_hook_active"] = bool(e.get("stop_hook_active")) or _stopper(incoming) in incoming.session.kept_working
    try:
        settled = await project.host.dispatch(
            f"classic.{message.classic}", e, session=message.session, origin=incoming.dialect.NAME, cwd=message.cwd
        )
    except HookfoldError as error:
        if can_be_refused(message.classic):
            raise
        incoming.session.report(f"classic.{message.classic} decided nothing: {error}")
        return {}
    if CATALOGUE[f"classic.{message.classic}"].refusal_prolongs:
        for entry in settled.trace:
            if entry.outcome in _FAILED and not entry._is_bypassed:
                incoming.session.report(f"{entry.plugin} failed on {entry.event}; `hookfold census tail` says why")
    for text in settled.result.get("messages") or ():
        incoming.session.show(text)
    return dict(settled.result)


def refusal_in(decision: Decision) -> str | None:
    """Return why this decision refuses, or None. No such event can put a question, so `ask` refuses too."""
    if is_final(decision) or decision.get("decision") == "ask":
        return str(decision.get("reason") or decision.get("stop") or "blocked by a hook")
    return None


async def keep_working(incoming: Incoming, project: Project) -> Json | None:
    """Raise an event whose refusal means "keep working". Return that reply, or None if the agent may stop."""
    decision, session = await decide(incoming, project), incoming.session
    if decision.get("stop"):
        session.show(decision["stop"])
    if decision.get("decision") != "deny" or decision.get("stop") is not None:
        session.kept_working.discard(_stopper(incoming))
        return None
    session.kept_working.add(_stopper(incoming))
    said = [decision.get("reason") or "A hook asks you to keep working.", *(decision.get("context") or ())]
    return incoming.dialect.keep_working(incoming.payload, "\n\n".join(await project.texts.from_hooks(incoming, said)))


async def answer(incoming: Incoming, project: Project) -> Json:
    """Answer a message that has no more to raise than its event of command hooks."""
    spec = CATALOGUE.get(f"classic.{incoming.message.classic}")
    if spec is None:
        return {}
    if spec.refusal_prolongs:
        return await keep_working(incoming, project) or {}
    decision = await decide(incoming, project)
    if spec.refusal and (reason := refusal_in(decision)) is not None:
        return incoming.refusal(*await project.texts.from_hooks(incoming, [reason]))
    if decision.get("stop"):
        incoming.session.show(decision["stop"])
    context = await project.texts.from_hooks(incoming, decision.get("context") or [])
    return incoming.dialect.add_context(incoming.payload, context) if context else {}


def is_kept_working(incoming: Incoming) -> bool:
    """Return whether a hook refused the main agent's last stop. Its reason may then come back as a prompt."""
    return "Stop " in incoming.session.kept_working


def forget_refused_stop(incoming: Incoming) -> None:
    """Note that a new prompt has come, so the main agent's next stop is its first, unless the CLI says otherwise."""
    incoming.session.kept_working.discard("Stop ")


def _stopper(incoming: Incoming) -> str:
    """Return which of the session's agents wants to stop."""
    return f"{incoming.message.classic} {incoming.message.classic_fields.get('agent_id', '')}"
