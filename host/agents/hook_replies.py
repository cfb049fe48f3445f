"""Members of a `Dialect` for the CLIs whose command hooks reply with `decision` and `hookSpecificOutput`."""

from hookfold.host.agents.dialect import CallOutcome, Unable
from hookfold.host.base.values import Json


def hook_specific_output(payload: Json, **fields: object) -> Json:
    return {"hookSpecificOutput": {"hookEventName": payload["hook_event_name"], **fields}}


def refuse(payload: Json, reason: str) -> Json:
    """Return a block. Its reason is never blank, since a CLI may ignore such a block and run the tool."""
    return {"decision": "block", "reason": reason if reason.strip() else "(empty)"}


def submit(payload: Json, text: str, context: list[str]) -> Json:
    """Let a prompt through with added context. These hooks cannot change its text."""
    if text != payload["prompt"]:
        raise Unable(
            "a hook changed the prompt (to mask a secret, perhaps), which this CLI cannot do; edit it yourself"
        )
    return add_context(payload, context)


def conclude(payload: Json, outcome: CallOutcome) -> Json:
    """Keep the tool's result, or replace it by a block, which is the only way.

    Context beside a block is lost, so it goes into the block's reason.
    """
    if outcome.run is not None:
        return add_context(payload, outcome.context)
    return refuse(payload, "\n\n".join([outcome.text, *outcome.context]))


def is_question(reply: Json) -> bool:
    return reply.get("decision") == "ask"


def notify(reply: Json, notices: list[str]) -> Json:
    return {**reply, "systemMessage": "\n".join(filter(None, [reply.get("systemMessage"), *notices]))}


def keep_working(payload: Json, reason: str) -> Json:
    return refuse(payload, reason)


def show_texts(payload: Json, texts: list[str]) -> Json:
    """Refuse, since a CLI that has no hook by which to change such text cannot show the model any other."""
    return refuse(payload, "hookfold: this CLI cannot change text on its way to the model")


def add_context(payload: Json, context: list[str]) -> Json:
    return hook_specific_output(payload, additionalContext="\n".join(context)) if context else {}
