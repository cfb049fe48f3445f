"""The exceptions with which LangGraph steers a run: an interrupt, a command for the parent, a resume that is unfit."""

from langgraph import errors


def is_control_flow(error: BaseException) -> bool:
    return isinstance(error, errors.GraphBubbleUp) or errors.is_invalid_resume(error)
