"""The exceptions with which LangGraph steers a run: an interrupt, a command for the parent, a resume that is unfit."""

from langgraph import errors

from hookfold.host.adapters.common.control import ControlFlow

CONTROL = ControlFlow(lambda error: isinstance(error, errors.GraphBubbleUp) or errors.is_invalid_resume(error))
