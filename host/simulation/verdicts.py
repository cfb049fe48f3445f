"""Works out what came of an event that was played, and whose doing it was."""

from collections.abc import Sequence
from typing import Any

from hookfold.host.base.values import Json
from hookfold.host.dispatch import authors
from hookfold.host.simulation.playing import Played
from hookfold.host.simulation.traffic import ALLOWED, RecordedEvent, Verdict, asked, result_rewritten
from hookfold.host.tool_path.path import NOBODY_TO_ASK
from hookfold.protocol.events import EventSpec


def without_plugins(recorded: RecordedEvent, spec: EventSpec) -> Verdict:
    """Return the verdict that core's recorded answer gives by itself."""
    core = recorded.core
    if not isinstance(core, dict):
        return ALLOWED
    if spec.refusal == "decision" and core.get("decision") == "ask":
        return asked("engine", core.get("reason"))
    reason = spec.refusal_in(core)
    return ALLOWED if reason is None else Verdict("refused", "engine", str(reason))


def verdict_of(played: Played, already_rewritten_by: Sequence[str]) -> Verdict:
    """Return the verdict on a dispatch that has a result. A refusal outranks a rewrite of the event or the result.

    `already_rewritten_by` names the loaded plugins that had rewritten the result when it was recorded.
    """
    dispatch = played.dispatch
    spec, answer = dispatch.spec, dispatch.answer
    assert answer.value
    result = answer.value.data
    if spec.refusal and (reason := spec.refusal_in(result)) is not None:
        refuser = authors.refuser(dispatch)
        if dispatch.within_core.asked_by and reason.startswith(NOBODY_TO_ASK):
            return asked(dispatch.within_core.asked_by, reason.removeprefix(NOBODY_TO_ASK).removeprefix(": "))
        return Verdict("refused", refuser, reason)
    if spec.refusal == "decision" and result.get("decision") == "ask":
        return asked(authors.asker(dispatch), result.get("reason"))
    if plugins := authors.rewriters(dispatch):
        return Verdict(
            "rewritten", ", ".join(plugins), _what_changed(answer.trace[0].received, answer.trace[-1].received)
        )
    if spec.decides:
        is_overruled = spec.refusal == "decision" and played.given and played.given.get("decision") != "allow"
        return Verdict("allowed", authors.asker(dispatch), "it approves") if is_overruled else ALLOWED
    return _verdict_on_result(played, result, already_rewritten_by)


def _verdict_on_result(played: Played, result: Json, already_rewritten_by: Sequence[str]) -> Verdict:
    """Compare what came out of the chain with what core gave, for an event that was neither refused nor rewritten."""
    dispatch = played.dispatch
    spec, answer = dispatch.spec, dispatch.answer
    if played.given is None:
        return Verdict("rewritten", authors.author(dispatch, authors.substance, None), "it answered in core's place")
    if played.chunks is not None:
        if _stream_content(played.chunks) == _stream_content(played.given):
            return ALLOWED
        hooked = dict.fromkeys(entry.plugin for entry in answer.trace if entry.tier != "core")
        return Verdict("rewritten", ", ".join(hooked), "the stream was rewritten")
    plugins = authors.result_rewriters(dispatch)
    if authors.substance(result) != authors.substance(played.given) and (plugins or spec.runs_tool):
        return result_rewritten(plugins)
    # A recorded result is already as these plugins left it, so they are taken to rewrite it for as long as they load.
    return result_rewritten(list(already_rewritten_by)) if already_rewritten_by else ALLOWED


def _stream_content(chunks: Any) -> object:
    """Return what a stream says, in a form that does not depend on how its text was cut."""
    text = "".join(chunk["text"] for chunk in chunks if chunk["kind"] == "text")
    return text, [chunk for chunk in chunks if chunk["kind"] not in ("text", "result")]


def _what_changed(before: Any, after: Any) -> str:
    keys = [key for key in before | after if before.get(key) != after.get(key)] if before and after else []
    return f"it rewrote {', '.join(keys) or 'the event'}"
