"""From a command hook's exit code and output to its decision.

A refusal counts in any form that can be read. An approval counts only in a form that Claude Code accepts.
"""

import json
import re
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import UNSET, UnsetType

from hookfold.host.base.children import Ran
from hookfold.host.base.plainly import mended_json
from hookfold.protocol.data import pack
from hookfold.protocol.decisions import Decision, merge

_STDOUT_IS_CONTEXT = ("UserPromptSubmit", "UserPromptExpansion", "SessionStart")
#: Nothing here can resume a call later, so `defer` asks.
_REFUSALS = {"ask": "ask", "defer": "ask", "block": "deny", "deny": "deny"}
#: These three find a decision in output that cannot be parsed.
_BLOCKS = re.compile(r'"decision"\s*:\s*"(block|deny)"|"continue"\s*:\s*false')
_DECIDES = re.compile(
    r'"(permissionDecision|updatedInput|updated(MCP)?ToolOutput)"|"(decision|behavior|action)"\s*:\s*"(ask|deny|decline|cancel)"'
)
_DENIES = re.compile(r'"(permissionDecision|decision|behavior)"\s*:\s*"(block|deny)"')
_MAX_REASON = 10_000


class CommandFailed(Exception):
    """The hook gave no decision that can be used."""


class Conclusion(NamedTuple):
    """What a hook's run came to. With a `fault` the hook has failed, and `decision` is what stands if it fails open."""

    decision: Decision
    fault: str | None = None


class _PermissionDecision(msgspec.Struct, rename="camel"):
    """The `decision` within a reply to PermissionRequest."""

    behavior: Literal["allow", "deny"]
    message: str = ""
    updated_input: dict[str, Any] = {}
    interrupt: bool = False


class _HookSpecificOutput(msgspec.Struct, rename="camel"):
    permission_decision: Literal["allow", "ask", "defer", "deny"] | UnsetType = UNSET
    permission_decision_reason: str = ""
    updated_input: dict[str, Any] = {}
    additional_context: str = ""
    decision: _PermissionDecision | UnsetType = UNSET


class _ValidReply(msgspec.Struct, rename="camel"):
    """The form of a valid reply. It only finds faults: decisions are read from the dict, so that no refusal is lost."""

    hook_specific_output: _HookSpecificOutput | UnsetType = UNSET
    decision: Literal["approve", "allow", "ask", "block", "deny"] | UnsetType = UNSET
    reason: str = ""
    proceed: bool = msgspec.field(default=True, name="continue")
    stop_reason: str = ""
    system_message: str = ""
    suppress_output: bool = False


def decide(event: str, ran: Ran, *, blocks: bool, max_bytes: int) -> Conclusion:
    """Read a hook's decision from how it ended. `blocks` says whether it can refuse anything on this event.

    Exit code 2 refuses. JSON on stdout counts whatever the code, but plain text only with 0. Any other code is a fault,
    unless the JSON refuses or stops.
    """
    stdout = ran.stdout.removeprefix("\ufeff").strip()
    stderr = ran.stderr.strip()
    output = _parsed_object(stdout)
    said = _from_text(event, stdout) if output is None else _from_json(event, output, blocks, max_bytes)
    decision = said.decision if output is not None or not ran.exit_code else {}
    if ran.exit_code == 2 or (ran.exit_code and event == "WorktreeCreate"):
        if not blocks:
            return Conclusion(merge([decision, {"messages": [stderr[:_MAX_REASON]]}]))
        own = decision.get("reason") if decision.get("decision") == "deny" else None
        reason = own or stderr[:_MAX_REASON] or decision.get("reason") or "blocked by a command hook"
        return Conclusion({**decision, "decision": "deny", "reason": reason})
    if decision.get("decision") == "deny" or "stop" in decision:
        return Conclusion(decision)
    if ran.exit_code:
        fault = f"it exited with code {ran.exit_code}"
        return Conclusion(decision, f"{fault}: {stderr[-300:]}" if stderr else fault)
    return said


def _parsed_object(stdout: str) -> dict[str, Any] | None:
    """Return the JSON object that the output is, if it is one. One too deep to parse can still refuse."""
    if not stdout.startswith("{"):
        return None
    try:
        output: dict[str, Any] = json.loads(mended_json(stdout.encode()).decode(), parse_int=_number)
    except RecursionError:
        return {"decision": "block", "reason": "blocked by a command hook"} if _DENIES.search(stdout) else None
    except ValueError:
        return None
    return output


def _number(digits: str) -> float:
    """Parse an integer. One of thousands of digits, which Python refuses and JavaScript does not, becomes a float."""
    return int(digits) if len(digits) < 1_000 else float(digits)


def _from_text(event: str, stdout: str) -> Conclusion:
    """Read output that is not JSON. It is context on some events, and a fault if it looks like a botched decision."""
    is_context = event in _STDOUT_IS_CONTEXT
    decision = {"context": [stdout]} if stdout and is_context else {}
    if _BLOCKS.search(stdout) or (not is_context and (stdout.startswith("{") or _DECIDES.search(stdout))):
        is_first = stdout.startswith("{")
        return Conclusion(
            decision, "its output is not valid JSON" if is_first else "it printed other text before its JSON"
        )
    return Conclusion(decision)


def _field(table: dict[str, Any], key: str, kind: type) -> Any:
    """Return a field if it is of this type, and else None."""
    return table[key] if isinstance(table.get(key), kind) else None


def _text(table: dict[str, Any], key: str) -> str:
    return (_field(table, key, str) or "")[:_MAX_REASON]


def _without_nulls(
    table: dict[str, Any], inner: tuple[str, ...] = ("hookSpecificOutput", "decision")
) -> dict[str, Any]:
    """Return the reply without its null fields. `inner` is the path to the tables within it that are cleared too."""
    kept = {key: value for key, value in table.items() if value is not None}
    if inner and isinstance(kept.get(inner[0]), dict):
        kept[inner[0]] = _without_nulls(kept[inner[0]], inner[1:])
    return kept


def _why_invalid(output: dict[str, Any]) -> str | None:
    try:
        msgspec.convert(output, _ValidReply)
    except msgspec.ValidationError as error:
        return f"its output is not a valid decision: {error}"
    return None


def _from_json(event: str, output: dict[str, Any], blocks: bool, max_bytes: int) -> Conclusion:
    """Read a JSON reply: its verdicts, its notes for the user and the model, and its rewrites."""
    specific = _field(output, "hookSpecificOutput", dict) or {}
    permission = _field(specific, "decision", dict) or {}
    reason = _text(output, "reason")
    verdicts = [
        (_text(specific, "permissionDecision"), _text(specific, "permissionDecisionReason") or reason),
        (_text(permission, "behavior"), _text(permission, "message")),
        (_text(output, "decision"), reason),
    ]
    if event.startswith("Elicitation") and specific.get("action") in ("decline", "cancel"):
        verdicts.append(("deny", reason))
    parts = [{"decision": _REFUSALS[word], "reason": why} for word, why in verdicts if word in _REFUSALS]
    fault = _why_invalid(_without_nulls(output))
    if specific.get("hookEventName") not in (None, event):
        fault = fault or f'its "hookEventName" is not "{event}"'
    if approvals := [why for word, why in verdicts if word in ("allow", "approve")]:
        if (why_not := _why_not_approved(event, output, specific, permission)) is None:
            parts.append({"decision": "allow", "reason": approvals[0]})
        fault = fault or why_not
    stop = None
    if output.get("continue") is False:
        stop = _text(output, "stopReason") or "stopped by a command hook"
    if permission.get("behavior") == "deny" and permission.get("interrupt") is True:
        stop = stop or _text(permission, "message") or "stopped by a command hook"
    context = _field(specific, "additionalContext", str)
    message = _text(output, "systemMessage")
    notes = {"context": context and [context], "messages": message and [message], "stop": stop}
    replaced = specific.get("updatedToolOutput")
    rewrites = {
        "updated_input": _field(permission or specific, "updatedInput", dict),
        "updated_output": specific.get("updatedMCPToolOutput") if replaced is None else replaced,
    }
    try:
        rewrites = pack(rewrites, max_bytes)[0]
    except (ValueError, RecursionError) as error:  # going on would run, or show, what the hook meant to replace
        fault = f"its rewrite cannot be used: {error}"
        rewrites = {}
        parts.append({"decision": "deny", "reason": f"a command hook's rewrite cannot be used: {error}"})
    if not blocks:
        parts = []
    return Conclusion(merge([*parts, notes, rewrites]), fault)


def _why_not_approved(
    event: str, output: dict[str, Any], specific: dict[str, Any], permission: dict[str, Any]
) -> str | None:
    """Return why Claude Code would not take this reply as an approval, or None if it would."""
    if misfit := _why_invalid(output):
        return misfit
    if output.get("decision") not in (None, "approve", "block"):
        return f'a top-level "decision" of "{output["decision"]}" approves nothing'
    if "hookSpecificOutput" in output and specific.get("hookEventName") != event:
        return f'it approves nothing without "hookEventName": "{event}"'
    if event == "PermissionRequest":
        is_own_form = permission.get("behavior") == "allow"
    else:
        is_own_form = output.get("decision") == "approve" or (
            event == "PreToolUse" and specific.get("permissionDecision") == "allow"
        )
    return None if is_own_form else f"that form of approval means nothing on {event}"
