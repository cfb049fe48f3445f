"""The one reading of a `tool.call` result, from which each adapter makes its framework's answer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self


class ToolOutcome(NamedTuple):
    """What the model is to be told of one tool call.

    A result's `messages` are for the person. No adapter has a place for them, so they are only in `fields`.
    """

    #: The tool's result as the hooks left it, or the reason if the call was denied.
    result: Any
    is_denied: bool = False
    #: Whether the tool failed. A denied call did not.
    is_error: bool = False
    #: Lines for the model to read beside the result.
    context: Sequence[str] = ()
    #: The whole answer, for the fields that an adapter adds itself, such as `attachments` and `extra`.
    fields: Mapping[str, Any] = {}

    @property
    def stop(self) -> str | None:
        """Why a hook wants the turn to end before the model is asked again."""
        return self.fields.get("stop") or None

    @classmethod
    def of(cls, answer: Mapping[str, Any]) -> Self:
        """Read the result of a `tool.call` dispatch."""
        context = answer.get("context") or ()
        if "deny" in answer:
            return cls(answer["deny"], is_denied=True, context=context, fields=answer)
        return cls(answer["result"], is_error=bool(answer.get("is_error")), context=context, fields=answer)


# These two quote nothing of the value, not even a key, since no redactor has seen it.
_UNFIT = "too large or too deeply nested for the hooks to check, or cannot be made plain data"
UNFIT_ARGUMENTS = ToolOutcome(f"The tool did not run: its arguments are {_UNFIT}.", is_error=True)
UNFIT_RESULT = ToolOutcome(f"The tool ran, but its result is withheld: it is {_UNFIT}.", is_error=True)
