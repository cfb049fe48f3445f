"""The exceptions with which pydantic-ai steers a run."""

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


def is_control_flow(error: BaseException) -> bool:
    return isinstance(error, _CONTROL_FLOW)
