"""From a command hook's exit code and output to its decision."""

import contextlib
from typing import Any, Literal

import msgspec

from hookfold.host.base.children import Ran
from hookfold.host.base.decision import Decision, merge
from hookfold.protocol.data import pack
from hookfold.protocol.limits import MB

_STDOUT_IS_CONTEXT = ("UserPromptSubmit", "UserPromptExpansion", "SessionStart")
#: Nothing here can resume a call later, so `defer` asks.
_DECISIONS = {"approve": "allow", "allow": "allow", "ask": "ask", "defer": "ask", "block": "deny", "deny": "deny"}


class CommandFailed(Exception):
    """The hook gave no decision that can be used."""


class _Permission(msgspec.Struct, rename="camel"):
    behavior: Literal["allow", "deny"]
    message: str | None = None
    updated_input: dict[str, Any] | None = None


class _Specific(msgspec.Struct, rename="camel"):
    permission_decision: Literal["allow", "ask", "defer", "deny"] | None = None
    permission_decision_reason: str | None = None
    updated_input: dict[str, Any] | None = None
    updated_tool_output: Any = None
    updated_mcp_tool_output: Any = msgspec.field(default=None, name="updatedMCPToolOutput")
    additional_context: str | None = None
    decision: _Permission | None = None


class _Output(msgspec.Struct, rename="camel"):
    hook_specific_output: _Specific | None = None
    decision: Literal["approve", "allow", "ask", "block", "deny"] | None = None
    reason: str | None = None
    proceed: bool | None = msgspec.field(default=None, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None


def decide(event: str, ran: Ran, *, blocks: bool) -> Decision:
    stdout, stderr = ran.stdout.removeprefix("\ufeff").strip(), ran.stderr.strip()
    if ran.exit_code == 2:
        if not stderr:
            with contextlib.suppress(CommandFailed):
                stderr = decide(event, ran._replace(exit_code=0), blocks=True).get("reason", "")
        return (
            {"decision": "deny", "reason": stderr or "blocked by a command hook"} if blocks else {"messages": [stderr]}
        )
    if ran.exit_code:
        raise CommandFailed(f"it exited with code {ran.exit_code}{f': {stderr[-300:]}' if stderr else ''}")
    if not stdout.startswith("{"):
        if '"permissionDecision"' in stdout:
            raise CommandFailed("it printed other text before its JSON")
        return {"context": [stdout]} if stdout and event in _STDOUT_IS_CONTEXT else {}
    try:
        decision: Decision = pack(_from_json(msgspec.json.decode(stdout, type=_Output), blocks), 1024 * MB)[0]
    except (ValueError, RecursionError) as error:
        raise CommandFailed(f"its output is not a valid decision: {error}") from None
    return decision


def _from_json(output: _Output, blocks: bool) -> Decision:
    specific = output.hook_specific_output or _Specific()
    permission = specific.decision
    verdicts = [
        (specific.permission_decision, specific.permission_decision_reason),
        (permission and permission.behavior, permission and permission.message),
        (output.decision, output.reason),
    ]
    parts: list[Decision] = [{"decision": _DECISIONS[word], "reason": why} for word, why in verdicts if word and blocks]
    fields = {
        "updated_input": permission.updated_input if permission else specific.updated_input,
        "updated_output": specific.updated_mcp_tool_output
        if specific.updated_tool_output is None
        else specific.updated_tool_output,
        "context": specific.additional_context and [specific.additional_context],
        "messages": output.system_message and [output.system_message],
        "stop": (output.stop_reason or "stopped by a command hook") if output.proceed is False else None,
    }
    return merge([*parts, fields])
