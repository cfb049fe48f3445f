"""The life of a worker, which outlasts any one of its processes.

The pool makes a worker when a plugin needs one, and `supervisor.py` then runs one process after another for it.

1. It is STARTING until a process has been forked, has confined itself and has said `Hello`.
2. It is then LOADING until the process has answered the `Load` of every plugin. Jobs wait in the host.
3. It is then READY, and runs jobs. A plugin that a reload adds is loaded beside them, with no change of state.
4. When the process is lost it is STARTING again, and its jobs wait to be replayed in the next.

If three processes in a row never get as far as `Hello`, it is UNABLE. New plugins are then refused, and jobs that only
observe are given up at once. Other jobs wait out their `wait_ms`, and the supervisor goes on trying.

It ends in one of two ways. It is SPLIT when a loss makes the pool give each of its plugins a worker of its own. That
happens only between processes, and a job that comes later is sent on to those workers. It is RETIRED, from any other
state, when its last plugin has been unloaded or the host closes, and its jobs are given up.
"""

from enum import Enum, auto


class WorkerState(Enum):
    STARTING = auto()
    UNABLE = auto()
    LOADING = auto()
    READY = auto()
    SPLIT = auto()
    RETIRED = auto()


#: A process that is lost before its `Hello` changes no state, until it is the third in a row.
TRANSITIONS = {
    WorkerState.STARTING: {WorkerState.LOADING, WorkerState.UNABLE, WorkerState.SPLIT, WorkerState.RETIRED},
    WorkerState.UNABLE: {WorkerState.LOADING, WorkerState.SPLIT, WorkerState.RETIRED},
    WorkerState.LOADING: {WorkerState.READY, WorkerState.STARTING, WorkerState.RETIRED},
    WorkerState.READY: {WorkerState.STARTING, WorkerState.RETIRED},
    WorkerState.SPLIT: set(),
    WorkerState.RETIRED: set(),
}
