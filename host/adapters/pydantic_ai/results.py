"""Converts what a tool says to plain data for the hooks, and back. What no hook changed stays the same object."""

from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai.exceptions import ModelRetry, ToolFailed, ToolFailedError, ToolRetryError
from pydantic_ai.messages import ToolReturn, is_multi_modal_content
from pydantic_ai.tools import ToolDenied
from pydantic_core import from_json, to_json

from hookfold.host.adapters.common.outcome import ToolOutcome
from hookfold.host.adapters.pydantic_ai.values import Files, as_items, as_plain, text_of, with_files
from hookfold.protocol.data import same

#: The exceptions whose text the model reads.
FAILURES = (ModelRetry, ToolFailed, ToolFailedError, ToolRetryError, ValidationError)


def _error_text(error: Exception) -> Any:
    """Return what the model would read of a tool's exception."""
    if isinstance(error, ToolRetryError):
        return error.tool_retry.content
    if isinstance(error, ToolFailedError):
        return error.tool_failed.content
    if isinstance(error, ValidationError):
        return from_json(error.json(include_url=False, include_context=False))
    return error.message if isinstance(error, ModelRetry | ToolFailed) else str(error)


def _reworded(error: Exception | None, text: str) -> Exception:
    """Return an exception of the same kind with this text, so that a retry is still one, and is counted once."""
    if isinstance(error, ToolRetryError):
        return ToolRetryError(replace(error.tool_retry, content=text))
    if isinstance(error, ToolFailedError):
        return ToolFailedError(replace(error.tool_failed, content=text))
    return ModelRetry(text) if isinstance(error, ModelRetry | ValidationError) else ToolFailed(text)


class ToolResults:
    """What one call's tool returned or raised, each time that a hook ran it, and what the hooks were shown of that.

    It lasts for that call. The hooks' answer is compared with these, to find the object that it stands for.
    """

    def __init__(self) -> None:
        self._runs: list[tuple[dict[str, Any], Any]] = []
        self._failures: list[tuple[Any, Exception]] = []
        self._files: Files = []

    def failure_for_hooks(self, error: Exception) -> dict[str, Any]:
        """Keep one of the `FAILURES`, and return it as the result of `tool.call`."""
        said = as_plain(_error_text(error), self._files)
        self._failures.append((said, error))
        return {"result": said, "is_error": True}

    def for_hooks(self, returned: Any) -> dict[str, Any]:
        """Keep what the tool returned, and return it as the result of `tool.call`."""
        if isinstance(returned, ToolDenied):
            return {"deny": returned.message}
        whole = _as_tool_return(returned)
        shown = {"result": as_plain(whole.return_value, self._files)}
        # The model reads a ToolReturn's content too, so a redactor must get to see it.
        for item in as_items(whole.content):
            if (text := text_of(item)) is not None:
                shown.setdefault("context", []).append(as_plain(text, self._files))
            elif is_multi_modal_content(item):
                shown.setdefault("attachments", []).append(as_plain(item, self._files))
        self._runs.append((shown, returned))
        return shown

    def for_agent(self, outcome: ToolOutcome) -> Any:
        """Return what the agent gets for the call, or raise the exception with which a tool reports a failure."""
        if outcome.is_denied:
            return ToolDenied("\n\n".join([outcome.result, *outcome.context]))
        if outcome.is_error:
            raise self._failure(outcome)
        matches = [run for run in self._runs if same(run[0]["result"], outcome.result)]
        shown, returned = (matches or self._runs or [({}, None)])[-1]
        whole = _as_tool_return(returned)
        if not matches:
            whole = replace(whole, return_value=with_files(outcome.result, self._files))
        attachments = outcome.fields.get("attachments") or []
        if not (same(outcome.context, shown.get("context", [])) and same(attachments, shown.get("attachments", []))):
            restored = with_files(attachments, self._files) if isinstance(attachments, list) else []
            whole = replace(whole, content=[*outcome.context, *filter(is_multi_modal_content, restored)] or None)
        return whole if whole.content or isinstance(returned, ToolReturn) else whole.return_value

    def _failure(self, outcome: ToolOutcome) -> Exception:
        """Return the tool's own exception if the hooks left its text alone, and otherwise one with theirs."""
        result = outcome.result
        unchanged = [error for said, error in self._failures if same(said, result)]
        if unchanged and not outcome.context:
            return unchanged[-1]
        candidates = unchanged or [error for _, error in self._failures]
        text = result if isinstance(result, str) else to_json(result, bytes_mode="base64").decode()
        return _reworded(candidates[-1] if candidates else None, "\n\n".join([text, *outcome.context]))


def _as_tool_return(returned: Any) -> ToolReturn[Any]:
    return returned if isinstance(returned, ToolReturn) else ToolReturn(returned)
