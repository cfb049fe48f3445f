"""Why a hook gave no answer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from hookfold.protocol.text import clip
from hookfold.protocol.verdict import FailureKind
from hookfold.sandbox.names import PLUGIN_FILE

if TYPE_CHECKING:
    from hookfold.worker.fold.calls import NextCall


@dataclass(slots=True)
class Failure:
    """`passing` is set if the hook only let the error of that call pass up through it."""

    kind: FailureKind
    message: str
    passing: "NextCall | None" = None


def describe(error: BaseException) -> str:
    """The error, and the plugin's own file and line. `str` runs plugin code, so call this inside a step."""
    place = ""
    traceback = error.__traceback__
    while traceback is not None:
        if (file := traceback.tb_frame.f_code.co_filename).startswith(PLUGIN_FILE):
            place = f" at {file.removeprefix(PLUGIN_FILE)}:{traceback.tb_lineno}"
        traceback = traceback.tb_next
    if isinstance(error, MemoryError):
        text = "the worker's limit memory_mb was reached"
    else:
        try:
            text = clip(str.__str__(str(error)))
        except BaseException:
            text = "(its message could not be read)"
    return f"{clip(type(error).__name__, 200)}{': ' if text else ''}{text}{clip(place, 300)}"
