"""Answers the messages that need only one reply: each function raises an event, and translates its result."""

from hookfold.host.agents import notices
from hookfold.host.agents.dialect import Unable
from hookfold.host.base.tool_event import identity, tool_arguments
from hookfold.host.base.values import Json
from hookfold.host.dispatch.authors import DispatchResult, result_rewriters, rewriters
from hookfold.host.dispatch.lifts import Lifts
from hookfold.host.runtime.host import internals_of
from hookfold.host.service import classic
from hookfold.host.service.calls.approvals import Approvals, Permit, code_in
from hookfold.host.service.calls.parked import ParkedCalls
from hookfold.host.service.incoming import Incoming
from hookfold.host.service.projects import Project
from hookfold.host.tool_path.path import NOBODY_TO_ASK


async def _submit(
    incoming: Incoming, project: Project, event: str, e: Json, answer: Json | None = None, lifts: Lifts | None = None
) -> DispatchResult:
    """Raise an event in the message's session. Core gives `answer`, or else the event as hooks left it."""
    internals, message = internals_of(project.host), incoming.message
    where = message.session, incoming.dialect.NAME, message.cwd
    return await internals.submit(
        internals.request(event, e, lambda e: e if answer is None else answer, *where, lifts=lifts)
    )


async def _dispatch(incoming: Incoming, project: Project, event: str, e: Json, answer: Json | None = None) -> Json:
    return dict((await _submit(incoming, project, event, e, answer)).settled().result)


async def _refusal(incoming: Incoming, project: Project, reason: str) -> Json:
    return incoming.refusal((await project.texts.masked(incoming, reason)).text)


def _report_mask(incoming: Incoming, ended: DispatchResult, after: str, what: str) -> None:
    """Tell the person if hooks have masked a part of the message's text."""
    if notices.has_new_mask(incoming.message.text, after):
        who = list(dict.fromkeys([*rewriters(ended), *result_rewriters(ended)]))
        incoming.session.report(notices.change(who, incoming.message.text, after, what))


async def end_session(incoming: Incoming, project: Project) -> Json:
    project.forget(incoming.message.session)
    await classic.decide(incoming, project)
    await _dispatch(incoming, project, "session.end", {"reason": incoming.message.text}, {})
    return {}


async def submit_prompt(incoming: Incoming, project: Project, approvals: Approvals) -> Json:
    """Judge a prompt. If it goes through, start its turn too, unless the CLI reports that itself."""
    dialect, message = incoming.dialect, incoming.message
    context = {"context": message.context} if message.context else {}
    ended = await _submit(incoming, project, "prompt.submit", {"text": message.text, **context})
    result = ended.settled().result
    if "drop" in result:
        return await _refusal(incoming, project, result["drop"])
    code = code_in(message.text)
    offer = _offer_for(incoming, approvals, code) if code else None
    classic.forget_refused_stop(incoming)
    decision = await classic.decide(incoming, project, prompt=result["text"])
    if (reason := classic.refusal_in(decision)) is not None:
        return await _refusal(incoming, project, reason)
    added = [*(result.get("context") or ()), *(decision.get("context") or ())]
    if offer:
        added.append(f"The user has allowed {notices.quoted(offer.subject)} once. Try exactly that call again now.")
    try:
        await project.texts.require_nothing_to_mask(incoming)
        reply = dialect.submit(incoming.payload, result["text"], await project.texts.from_hooks(incoming, added))
        if reply and result["text"] != message.text and (why := await incoming.stdout.why_spoiled()):
            raise Unable(f"a hook changed the prompt, but {why}")
    except Unable as unable:
        internals_of(project.host).warn(f"{dialect.NAME}: a prompt is dropped: {unable}", session=message.session)
        return incoming.refusal(f"hookfold: {unable}")
    _report_mask(incoming, ended, result["text"], "the prompt")
    if code and offer:
        approvals.grant(message.session, code, offer)
        _report_approval(incoming, project, offer)
    if not dialect.RELAYS_TURNS:
        turn = project.turn_ids[message.session] = next(project.turns)
        await _dispatch(incoming, project, "turn.start", {"turn_id": turn, **message.fields, "text": message.text}, {})
    return reply


def _offer_for(incoming: Incoming, approvals: Approvals, code: str) -> Permit | None:
    """Return what the prompt `allow CODE` allows. If that is nothing, tell the person why."""
    message = incoming.message
    if not message.is_typed or classic.is_kept_working(incoming):
        incoming.session.tell(
            "nothing was allowed, since that prompt did not seem to come from you; if it did, send it again, and if "
            "that fails, run `hookfold doctor`"
        )
        return None
    if (offer := approvals.offered(message.session, code)) is None:
        incoming.session.tell(
            f"nothing was allowed: {code} is no code of this session's, was used, or is over ten minutes old; "
            "have the agent try again, for a new one"
        )
    return offer


def _report_approval(incoming: Incoming, project: Project, offer: Permit) -> None:
    plugins = sorted({key.plugin for _, key in offer.lifted})
    msg = f"the user allowed one call past {', '.join(plugins)}"
    internals_of(project.host).census.note("approval", msg, session=incoming.message.session, plugins=plugins)
    incoming.session.report(f"{notices.quoted(offer.subject)} may run once, within ten minutes")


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
    ended = await _submit(incoming, project, "prompt.mention", message.fields, answer)
    result = ended.settled().result
    if "deny" in result:
        return await _refusal(incoming, project, result["deny"])
    text = "\n".join(result.get("context") or ())
    _report_mask(incoming, ended, text, "an attached file")
    return {"text": text}


async def check_call(incoming: Incoming, project: Project, parked: ParkedCalls) -> Json:
    """Judge a call that the CLI changed after hookfold let it through. The reply is a refusal, an `ask` or empty."""
    reply: Json = {}
    for call in incoming.message.calls:
        e = {**identity(call), "input": tool_arguments(call)}
        lifts = parked.lifts_of(incoming.message.session, call.get("tool_use_id"))
        verdict = (await _submit(incoming, project, "tool.check", e, {"decision": "allow"}, lifts)).settled().result
        reason = verdict.get("reason") or "a hookfold plugin objects to this call"
        if verdict["decision"] == "deny":
            return await _refusal(incoming, project, reason)
        if verdict["decision"] == "ask" and not incoming.message.can_ask:
            return await _refusal(incoming, project, f"{NOBODY_TO_ASK}: {reason}")
        if verdict["decision"] == "ask":
            reply = {"ask": reason}
    return reply
