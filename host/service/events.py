"""Answers the messages that need only one reply: each function raises an event, and translates its result."""

from hookfold.host.agents.dialect import Unable
from hookfold.host.base.tool_event import identity, tool_arguments
from hookfold.host.base.values import Json
from hookfold.host.runtime.host import internals_of
from hookfold.host.service import classic
from hookfold.host.service.incoming import Incoming
from hookfold.host.service.projects import Project
from hookfold.host.tool_path.path import NOBODY_TO_ASK


async def _dispatch(incoming: Incoming, project: Project, event: str, e: Json, answer: Json | None = None) -> Json:
    """Raise an event in the message's session. Core gives `answer`, or else the event as hooks left it."""
    settled = await project.host.dispatch(
        event,
        e,
        lambda e: e if answer is None else answer,
        session=incoming.message.session,
        origin=incoming.dialect.NAME,
        cwd=incoming.message.cwd,
    )
    return dict(settled.result)


async def end_session(incoming: Incoming, project: Project) -> Json:
    project.forget(incoming.message.session)
    await classic.decide(incoming, project)
    await _dispatch(incoming, project, "session.end", {"reason": incoming.message.text}, {})
    return {}


async def submit_prompt(incoming: Incoming, project: Project) -> Json:
    """Judge a prompt. If it goes through, start its turn too, unless the CLI reports that itself."""
    dialect, message = incoming.dialect, incoming.message
    context = {"context": message.context} if message.context else {}
    result = await _dispatch(incoming, project, "prompt.submit", {"text": message.text, **context})
    if "drop" in result:
        return incoming.refusal(result["drop"])
    decision = await classic.decide(incoming, project, prompt=result["text"])
    if (reason := classic.refusal_in(decision)) is not None:
        return incoming.refusal(reason)
    incoming.session.kept_working.discard("Stop ")
    added = [*(result.get("context") or ()), *(decision.get("context") or ())]
    try:
        reply = dialect.submit(incoming.payload, result["text"], await project.texts.from_hooks(incoming, added))
    except Unable as unable:
        internals_of(project.host).warn(f"{dialect.NAME}: a prompt is dropped: {unable}", session=message.session)
        return incoming.refusal(f"hookfold: {unable}")
    if not dialect.RELAYS_TURNS:
        turn = project.turn_ids[message.session] = next(project.turns)
        await _dispatch(incoming, project, "turn.start", {"turn_id": turn, **message.fields, "text": message.text}, {})
    return reply


async def complete_turn(incoming: Incoming, project: Project) -> str | None:
    """Raise `turn.complete`. Return the text that a hook wants the person to see, if any."""
    message = incoming.message
    turn = project.turn_ids.get(message.session) or next(project.turns)
    e = {"turn_id": turn, **message.fields, "answer": message.text, "reason": "answer"}
    return (await _dispatch(incoming, project, "turn.complete", e, {})).get("text")


async def mention_file(incoming: Incoming, project: Project) -> Json:
    """Judge a file that the CLI attaches by itself. The reply is a refusal, or the `text` that the model may see."""
    message = incoming.message
    answer = {"type": message.fields["mention"], "context": [message.text]}
    result = await _dispatch(incoming, project, "prompt.mention", message.fields, answer)
    if "deny" in result:
        return incoming.refusal(result["deny"])
    return {"text": "\n".join(result.get("context") or ())}


async def check_call(incoming: Incoming, project: Project) -> Json:
    """Judge a call that the CLI changed after hookfold let it through. The reply is a refusal, an `ask` or empty."""
    call = incoming.message.calls[0]
    e = {**identity(call), "input": tool_arguments(call)}
    verdict = await _dispatch(incoming, project, "tool.check", e, {"decision": "allow"})
    reason = verdict.get("reason") or "a hookfold plugin objects to this call"
    if verdict["decision"] == "deny":
        return incoming.refusal(reason)
    if verdict["decision"] == "ask" and not incoming.message.can_ask:
        return incoming.refusal(f"{NOBODY_TO_ASK}: {reason}")
    return {"ask": reason} if verdict["decision"] == "ask" else {}
