"""Plugin code runs only inside `Meter.step`, which notes who is running, charges the time and stops spinners."""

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
_LONG_STEP_MS = 1.0
#: All of `worker/`.
_RUNTIME = os.path.dirname(os.path.dirname(__file__)) + os.sep
_write_page, _write_field = PAGE.pack_into, struct.Struct("q").pack_into
_PHASE_AT = PAGE.size - 8
#: A plugin whose step has taken this long gives way to its neighbours, for as many times as long as this.
_SLOW_STEP_MS, _SLOW_FOR = 100.0, 20


class Metered:
    """Something that takes steps: a hook's run, or a plugin's load."""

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

    builtins: dict[str, Any]
    segment_id: int
    path_key: int
    position: int
    steps: int
    budget_ms: float
    spent_ms: float
    stopped: str | None
    #: Set once something that is not its own doing may be what makes it fail.
    hindrance: str | None

    def overrun(self) -> str:
        return f"exceeded {self.budget_ms:g}ms budget"


class Loading(Metered):
    def __init__(self, builtins: dict[str, Any], plugin_id: int, budget_ms: float) -> None:
        self.builtins, self.segment_id, self.budget_ms = builtins, -plugin_id, budget_ms
        self.path_key = self.position = self.steps = 0
        self.spent_ms, self.stopped, self.hindrance = 0.0, None, None


def interruptible(action: Callable[..., R], *arguments: Any) -> R:
    """Run library code on a plugin's behalf, to be stopped as the plugin's own would be."""
    return action(*arguments)


class Meter:
    def __init__(
        self, page: mmap.mmap, settings: Settings, flush: Callable[[], None], plugins: Sized, segments: Sized
    ) -> None:
        self._page, self._limits, self._flush, self._plugins = page, settings.limits, flush, plugins
        self._sweeps = settings.sweeps
        self._count = 0
        self._began = 0.0
        self._cpu_mark = thread_time()
        self._collection_began: tuple[float, float] | None = None
        self.running: Metered | None = None
        self.out_of_memory = False
        self.accounts = Accounts(page, settings, plugins, segments)
        #: By the id of a plugin's builtins, until when it counts as slow.
        self.slow: dict[int, float] = {}
        if not self._sweeps:
            gc.callbacks.append(self._on_collection)
        # This timer counts CPU time, so it is silent while the worker idles, is stopped or is starved.
        signal.signal(signal.SIGPROF, self._tick)
        signal.setitimer(signal.ITIMER_PROF, _TICK_SECONDS, _TICK_SECONDS)

    def wake(self) -> None:
        self._cpu_mark = thread_time()

    def rest(self) -> None:
        _write_page(self._page, 0, self._count, 0, 0, 0, 0, AFTER_STEP)

    def step(self, subject: Metered, action: Callable[[A], R], argument: A) -> R:
        """If the action is a coroutine's `send`, this gives what it yields or what it returns."""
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
        elapsed_ms, accounts = self.elapsed_ms(), self.accounts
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
        if self.slow.get(id(subject.builtins), 0.0) > perf_counter():
            return True
        self.slow.pop(id(subject.builtins), None)
        return False

    def _on_collection(self, phase: str, _: object) -> None:
        """The garbage may be a neighbour's, so the step in which it is collected is neither charged nor blamed."""
        if phase == "start":
            if self.running is not None and len(self._plugins) > 1:
                _write_field(self._page, _PHASE_AT, COLLECTING)
                self._collection_began = perf_counter(), thread_time()
        elif (began := self._collection_began) is not None:
            self._began += (seconds := perf_counter() - began[0])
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
        """Of the step under way. A long one is checked against CPU time, so a pause is never charged."""
        return min(perf_counter() - self._began, thread_time() - self._cpu_mark) * 1000

    def _tick(self, signal_number: int, frame: FrameType | None) -> None:
        if (subject := self.running) is None or self._collection_began is not None:
            return
        step_ms = self._limits.step_ms
        if step_ms is not None and not subject.stopped:
            elapsed_ms = self.elapsed_ms()
            if elapsed_ms > min(step_ms, left := subject.budget_ms - subject.spent_ms):
                spun = f"computed for {step_ms:g}ms without waiting, and was stopped"
                subject.stopped = spun if step_ms < left else subject.overrun()
                subject.builtins["_stop_"] = True
        if _is_in_plugin_code(frame):
            if subject.stopped:
                raise Stopped
            try:
                self._flush()  # other dispatches' answers need not wait for a long step
            except ConnectionError:
                os._exit(0)


def _is_in_plugin_code(frame: FrameType | None) -> bool:
    """Library frames are looked through. Raising inside the runtime's own frames could corrupt it."""
    while frame is not None:
        code = frame.f_code
        if code.co_filename.startswith(PLUGIN_FILE) or code is interruptible.__code__:
            return True
        if code.co_filename.startswith(_RUNTIME):
            return False
        frame = frame.f_back
    return False
