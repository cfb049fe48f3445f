"""The replies that Codex's and Gemini CLI's command hooks share."""

from hookfold.host.agents.dialect import Json, Outcome, Unable


def specific(payload: Json, **fields: object) -> Json:
    return {"hookSpecificOutput": {"hookEventName": payload["hook_event_name"], **fields}}


def refuse(payload: Json, reason: str) -> Json:
    return {"decision": "block", "reason": reason if reason.strip() else "(empty)"}  # or Codex would run the tool


def submit(payload: Json, text: str, context: list[str]) -> Json:
    if text != payload["prompt"]:
        raise Unable(
            "a hook changed the prompt (to mask a secret, perhaps), which this CLI cannot do; edit it yourself"
        )
    return _adding(payload, context)


def conclude(payload: Json, outcome: Outcome) -> Json:
    """A block is the one way to replace a result, and context beside it is lost."""
    if outcome.run is not None:
        return _adding(payload, outcome.context)
    return refuse(payload, "\n\n".join([outcome.text, *outcome.context]))


def is_question(reply: Json) -> bool:
    return reply.get("decision") == "ask"


def notify(reply: Json, notices: list[str]) -> Json:
    return {**reply, "systemMessage": "\n".join(filter(None, [reply.get("systemMessage"), *notices]))}


def _adding(payload: Json, context: list[str]) -> Json:
    return specific(payload, additionalContext="\n".join(context)) if context else {}
