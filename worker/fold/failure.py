"""Why a hook gave no answer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from hookfold.protocol.messages import MAX_FRAMES, Frame
from hookfold.protocol.text import clip
from hookfold.protocol.verdict import FailureKind
from hookfold.sandbox.analysis.names import PLUGIN_FILE

if TYPE_CHECKING:
    from hookfold.worker.fold.calls import NextCall


@dataclass(slots=True)
class Failure:
    """The way in which a hook or handler gave no answer.

    `passing` is set if the hook only let an error from beneath pass up through it. It is the call that gave that error.
    """

    kind: FailureKind
    message: str
    passing: "NextCall | None" = None
    frames: tuple[Frame, ...] = ()


def own_frames(error: BaseException) -> tuple[Frame, ...]:
    """Return the plugin's own frames in the traceback, outermost first. A long one loses its middle."""
    frames = []
    traceback = error.__traceback__
    while traceback is not None:
        if (code := traceback.tb_frame.f_code).co_filename.startswith(PLUGIN_FILE):
            file = code.co_filename.removeprefix(PLUGIN_FILE)
            frames.append(Frame(clip(file, 300), traceback.tb_lineno or 0, clip(code.co_name, 200)))
        traceback = traceback.tb_next
    del frames[MAX_FRAMES // 2 : -MAX_FRAMES // 2]
    return tuple(frames)


def describe(error: BaseException, *, with_callers: bool = False) -> str:
    """Return the error's type and text, with the plugin's own file and line.

    `str(error)` may run plugin code, so call this inside a step.
    """
    places = [f"{frame.file}:{frame.line}" for frame in reversed(own_frames(error))]
    place = ", called from ".join(places if with_callers else places[:1])
    if isinstance(error, MemoryError):
        text = "the worker's limit memory_mb was reached"
    else:
        try:
            text = clip(str.__str__(str(error)))
        except BaseException:
            text = "(its message could not be read)"
    description = clip(type(error).__name__, 200)
    if text:
        description += f": {text}"
    if place:
        description += f" at {place}"
    return description
