"""The life of a segment in the host.

A segment is submitted to its worker, and WAITING until that has a ready process, room, and its plugins primed. While it
is RUNNING, the host serves its calls. It leaves the worker in one of four ways:

- The worker sends `Done`. It is DONE, and its answer goes up once the calls that it made have ended.
- The worker's process is lost. It is WAITING again, for a replay in the next process (`replay/log.py`); or, if the
  worker's plugins have each been given a worker of their own, it is SPLIT and replayed in parts (`replay/split.py`).
- It cannot be replayed, or has waited too long. It is GIVEN_UP, and the host works out what stands
  (`replay/fallback.py`).
- Its dispatch is cancelled, or an error passes through. It is ABORTING until the worker has said how each hook ended,
  which only the census waits for. No answer goes up, so it is ABORTED even if it had ended in another way.

Two things go on beside these and are not stages. The dispatch's task may be performing one of the segment's calls, and
the replay log stops being complete once a stream flows, after which a loss leads to GIVEN_UP.
"""

from enum import IntEnum, auto


class Stage(IntEnum):  # an int, since it is hashed several times in each segment
    WAITING = auto()
    RUNNING = auto()
    ABORTING = auto()
    DONE = auto()
    SPLIT = auto()
    GIVEN_UP = auto()
    ABORTED = auto()


TRANSITIONS = {
    Stage.WAITING: {Stage.RUNNING, Stage.SPLIT, Stage.GIVEN_UP, Stage.ABORTING},
    Stage.RUNNING: {Stage.DONE, Stage.WAITING, Stage.GIVEN_UP, Stage.ABORTING},
    Stage.ABORTING: {Stage.ABORTED},
    Stage.DONE: {Stage.ABORTED},
    Stage.SPLIT: {Stage.ABORTED},
    Stage.GIVEN_UP: {Stage.ABORTED},
    Stage.ABORTED: set(),
}

#: The stages in which the segment is still its worker's job.
WITH_WORKER = frozenset({Stage.WAITING, Stage.RUNNING, Stage.ABORTING})
WITHOUT_ANSWER = frozenset({Stage.ABORTING, Stage.ABORTED})
