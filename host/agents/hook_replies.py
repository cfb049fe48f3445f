"""The replies that Codex's and Gemini CLI's command hooks share."""

from hookfold.host.agents.dialect import CallOutcome, Json, Unable


def hook_specific_output(payload: Json, **fields: object) -> Json:
    return {"hookSpecificOutput": {"hookEventName": payload["hook_event_name"], **fields}}


def refuse(payload: Json, reason: str) -> Json:
    return {"decision": "block", "reason": reason if reason.strip() else "(empty)"}  # or Codex would run the tool


def submit(payload: Json, text: str, context: list[str]) -> Json:
    if text != payload["prompt"]:
        raise Unable(
            "a hook changed the prompt (to mask a secret, perhaps), which this CLI cannot do; edit it yourself"
        )
    return _with_context(payload, context)


def conclude(payload: Json, outcome: CallOutcome) -> Json:
    """A block is the one way to replace a result, and context beside it is lost."""
    if outcome.run is not None:
        return _with_context(payload, outcome.context)
    return refuse(payload, "\n\n".join([outcome.text, *outcome.context]))


def is_question(reply: Json) -> bool:
    return reply.get("decision") == "ask"


def notify(reply: Json, notices: list[str]) -> Json:
    return {**reply, "systemMessage": "\n".join(filter(None, [reply.get("systemMessage"), *notices]))}


def _with_context(payload: Json, context: list[str]) -> Json:
    return hook_specific_output(payload, additionalContext="\n".join(context)) if context else {}
