"""Times plugin code, records who is running, and stops code that spins.

A *step* is one stretch of plugin code, from being resumed to its next `await`. Plugin code runs only inside
`Meter.step`, which does four things around it:

1. It writes the step's place to a page shared with the host. If the worker dies or hangs, the host reads there whom to
   blame.
2. It clears the plugin's `_stop_` flag, and sets it again afterwards. The language policy tests that flag in every
   loop, function and exception handler, so the plugin's code cannot go on outside its own steps.
3. It charges the time to the step's subject. A long step is charged CPU time if that is less, so that a busy machine
   uses up nobody's budget.
4. After a notable step it checks memory (see `memory.py`), and notes whether the plugin was slow.

A CPU timer ticks every 10 ms. Once a step is over `step_ms` or its subject's budget, the tick sets `_stop_` and raises
`Stopped`. Both are needed: a plugin could catch the exception, and library code such as a regex search never tests the
flag. The tick raises only into plugin code and what that has called, never into the worker's own frames.
"""

import gc
import mmap
import os
import signal
import struct
from collections.abc import Callable, Sized
from time import perf_counter, thread_time
from types import FrameType
from typing import Any, TypeVar

from hookfold.protocol.messages import AFTER_STEP, COLLECTING, IN_STEP, PAGE
from hookfold.protocol.template import Settings
from hookfold.sandbox.analysis.names import PLUGIN_FILE
from hookfold.sandbox.errors import Stopped
from hookfold.worker.base.memory import Accounts

A = TypeVar("A")
R = TypeVar("R")

_TICK_SECONDS = 0.01
#: A shorter step skips the checks that cost system calls.
_LONG_STEP_MS = 1.0
#: The folder `worker/`. A frame whose file is in it is the runtime's own.
_RUNTIME = os.path.dirname(os.path.dirname(__file__)) + os.sep
_write_page, _write_field = PAGE.pack_into, struct.Struct("q").pack_into
_PHASE_AT = PAGE.size - 8
#: After a step this long, a plugin gives way to its neighbours for `_SLOW_FOR` times as long as the step took.
_SLOW_STEP_MS, _SLOW_FOR = 100.0, 20


class Metered:
    """The subject of steps, which has a budget to charge them to: a link's run, or a plugin's load."""

    __slots__ = (
        "builtins",
        "segment_id",
        "path_key",
        "position",
        "steps",
        "budget_ms",
        "spent_ms",
        "stopped",
        "hindrance",
    )

    #: The plugin's own builtins table, which holds `_stop_`. Its id also stands for the plugin.
    builtins: dict[str, Any]
    #: This and the next three are the place that is written on the shared page.
    segment_id: int
    path_key: int
    position: int
    steps: int
    budget_ms: float
    spent_ms: float
    #: Why the timer stopped it, if it did.
    stopped: str | None
    #: Set once something that is not its own doing may be what makes it fail.
    hindrance: str | None

    def overrun(self) -> str:
        return f"exceeded {self.budget_ms:g}ms budget"


class Loading(Metered):
    """The subject of a plugin's load. On the page, its segment is the plugin's id, negated."""

    def __init__(self, builtins: dict[str, Any], plugin_id: int, budget_ms: float) -> None:
        self.builtins = builtins
        self.segment_id = -plugin_id
        self.budget_ms = budget_ms
        self.path_key = self.position = self.steps = 0
        self.spent_ms = 0.0
        self.stopped = None
        self.hindrance = None


def interruptible(action: Callable[..., R], *arguments: Any) -> R:
    """Run library code on a plugin's behalf, so that the timer may stop it as it would the plugin's own.

    `_is_in_plugin_code` recognises this function's frame.
    """
    return action(*arguments)


class Meter:
    """Runs and times every step in a worker. The `Port` owns it, for the life of the process.

    There can be only one, since it takes over SIGPROF and watches the garbage collector.
    """

    def __init__(
        self, page: mmap.mmap, settings: Settings, flush: Callable[[], None], plugins: Sized, segments: Sized
    ) -> None:
        self._page = page
        self._limits = settings.limits
        self._flush = flush
        self._plugins = plugins
        self._sweeps = settings.sweeps
        #: The page's step counter. The host's heartbeat takes a change in it as progress.
        self._count = 0
        self._began = 0.0
        self._cpu_mark = thread_time()
        self._collection_began: tuple[float, float] | None = None
        #: The subject of the step under way, or None between steps.
        self.running: Metered | None = None
        #: Whoever catches a plugin's MemoryError sets this, and the end of the step deals with it.
        self.out_of_memory = False
        self.accounts = Accounts(page, settings, plugins, segments)
        #: By the id of a plugin's builtins, the time until which it counts as slow.
        self.slow: dict[int, float] = {}
        if not self._sweeps:
            gc.callbacks.append(self._on_collection)
        # This timer counts CPU time, so it is silent while the worker idles, is stopped or is starved.
        signal.signal(signal.SIGPROF, self._tick)
        signal.setitimer(signal.ITIMER_PROF, _TICK_SECONDS, _TICK_SECONDS)

    def wake(self) -> None:
        """Start counting CPU time afresh, so that earlier work is not charged to the next step."""
        self._cpu_mark = thread_time()

    def rest(self) -> None:
        """Write on the page that the worker is idle, so that no plugin is blamed for what happens now."""
        _write_page(self._page, 0, self._count, 0, 0, 0, 0, AFTER_STEP)

    def step(self, subject: Metered, action: Callable[[A], R], argument: A) -> R:
        """Call `action(argument)` as one step of `subject`, and return its result.

        If the action is a coroutine's `send`, the result is what the coroutine yields or returns.
        """
        if self._sweeps:
            gc.collect()
        subject.steps = steps = subject.steps + 1
        self._count = count = self._count + 1
        page = self._page
        _write_page(page, 0, count, subject.segment_id, subject.path_key, subject.position, steps, IN_STEP)
        builtins = subject.builtins
        free_mb = self.accounts.measure() if self.accounts.is_on else None
        builtins["_stop_"] = False
        self._began = perf_counter()
        self.running = subject
        try:
            return action(argument)
        except StopIteration as end:
            returned: R = end.value
            return returned
        finally:
            self.running = None
            builtins["_stop_"] = True
            elapsed_ms = (perf_counter() - self._began) * 1000
            if elapsed_ms > _LONG_STEP_MS or self.out_of_memory or free_mb is not None or self._sweeps:
                elapsed_ms = self._close_notable_step(subject, free_mb)
            subject.spent_ms += elapsed_ms
            _write_field(page, _PHASE_AT, AFTER_STEP)

    def _close_notable_step(self, subject: Metered, free_before_mb: int | None) -> float:
        """Do the costlier checks after a step that was long or whose memory matters. Return the time to charge."""
        elapsed_ms = self.elapsed_ms()
        accounts = self.accounts
        if self._sweeps:
            gc.collect()
        if free_before_mb is not None:
            self.charge_memory(subject, free_before_mb)
        if self.out_of_memory or accounts.is_nearly_full():
            if not accounts.judge_shortage(id(subject.builtins), subject.segment_id) and self.out_of_memory:
                subject.hindrance = "other plugins in its worker hold memory"
            self.out_of_memory = False
        if elapsed_ms > _SLOW_STEP_MS and len(self._plugins) > 1:
            self.slow[id(subject.builtins)] = perf_counter() + elapsed_ms * _SLOW_FOR / 1000
        self.wake()
        return elapsed_ms

    def is_slow(self, subject: Metered) -> bool:
        """Return whether the subject's plugin lately took a slow step, and so must give way."""
        if self.slow.get(id(subject.builtins), 0.0) > perf_counter():
            return True
        self.slow.pop(id(subject.builtins), None)
        return False

    def _on_collection(self, phase: str, _: object) -> None:
        """Pause the step's clock while the garbage collector runs, and note that on the page.

        The garbage may be a neighbour's, so the step in which it is collected is neither charged nor blamed for it.
        """
        if phase == "start":
            if self.running is not None and len(self._plugins) > 1:
                _write_field(self._page, _PHASE_AT, COLLECTING)
                self._collection_began = perf_counter(), thread_time()
        elif (began := self._collection_began) is not None:
            seconds = perf_counter() - began[0]
            self._began += seconds
            self._cpu_mark += thread_time() - began[1]
            self._collection_began = None
            if seconds * 1000 > _SLOW_STEP_MS:  # to the heartbeat, what follows is a new step
                self._count += 1
                _write_field(self._page, 0, self._count)
            _write_field(self._page, _PHASE_AT, IN_STEP)

    def charge_memory(self, subject: Metered, free_before_mb: int) -> None:
        place = subject.segment_id, subject.path_key, subject.position, subject.steps
        self.accounts.charge(id(subject.builtins), place, free_before_mb)

    def elapsed_ms(self) -> float:
        """Return how long the present step has run: wall time or CPU time, whichever is less."""
        return min(perf_counter() - self._began, thread_time() - self._cpu_mark) * 1000

    def _tick(self, signal_number: int, frame: FrameType | None) -> None:
        """Handle SIGPROF: stop the running step if it is over its time, and otherwise flush the pipe."""
        if (subject := self.running) is None or self._collection_began is not None:
            return
        step_ms = self._limits.step_ms
        if step_ms is not None and not subject.stopped:
            elapsed_ms = self.elapsed_ms()
            left_ms = subject.budget_ms - subject.spent_ms
            if elapsed_ms > min(step_ms, left_ms):
                spun = f"computed for {step_ms:g}ms without waiting, and was stopped"
                subject.stopped = spun if step_ms < left_ms else subject.overrun()
                subject.builtins["_stop_"] = True
        if _is_in_plugin_code(frame):
            if subject.stopped:
                raise Stopped
            try:
                self._flush()  # other dispatches' answers need not wait for a long step
            except ConnectionError:
                os._exit(0)


def _is_in_plugin_code(frame: FrameType | None) -> bool:
    """Return whether the innermost frame that is not a library's belongs to a plugin.

    Only there is it safe to raise or to flush: inside the runtime's own frames, either could corrupt its state.
    """
    while frame is not None:
        code = frame.f_code
        if code.co_filename.startswith(PLUGIN_FILE) or code is interruptible.__code__:
            return True
        if code.co_filename.startswith(_RUNTIME):
            return False
        frame = frame.f_back
    return False
