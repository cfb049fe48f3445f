"""Carries pydantic-ai's control-flow exceptions past the hooks, which may catch any `Exception` that core raises."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError
from pydantic_ai import exceptions

_CONTROL_FLOW = (
    exceptions.ApprovalRequired,
    exceptions.CallDeferred,
    exceptions.ModelRetry,
    exceptions.RetryModelRequest,
    exceptions.RunCancelled,
    exceptions.SkipModelRequest,
    exceptions.SkipToolExecution,
    exceptions.SkipToolValidation,
    exceptions.ToolFailed,
    exceptions.ToolFailedError,
    exceptions.ToolRetriesExceeded,
    exceptions.ToolRetryError,
    exceptions.UsageLimitExceeded,
    ValidationError,  # from a tool, the framework takes it as a request to retry
)


class _Carrier(BaseException):
    def __init__(self, error: Exception) -> None:
        self.error = error


@contextmanager
def hiding_control_flow() -> Iterator[None]:
    """Goes inside core."""
    try:
        yield
    except _CONTROL_FLOW as error:
        raise _Carrier(error) from None


@contextmanager
def restoring_control_flow() -> Iterator[None]:
    """Goes around the dispatch."""
    try:
        yield
    except _Carrier as carrier:
        raise carrier.error from carrier.error.__cause__
