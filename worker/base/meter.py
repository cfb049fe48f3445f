"""Plugin code runs only inside `Meter.step`, which notes who is running, charges the time and stops spinners."""

import mmap
import os
import signal
from collections.abc import Callable
from time import perf_counter, thread_time
from types import FrameType
from typing import Any, TypeVar

from hookfold.protocol.limits import Limits
from hookfold.protocol.messages import PAGE
from hookfold.sandbox.errors import Stopped
from hookfold.sandbox.names import PLUGIN_FILE
from hookfold.worker.base.memory import Accounts

A = TypeVar("A")
R = TypeVar("R")

_TICK_SECONDS = 0.01
_LONG_STEP_MS = 1.0
#: All of `worker/`.
_RUNTIME = os.path.dirname(os.path.dirname(__file__)) + os.sep
_write_page = PAGE.pack_into


class Metered:
    """Something that takes steps: a hook's run, or a plugin's load."""

    __slots__ = ("builtins", "segment_id", "path_key", "position", "steps", "budget_ms", "spent_ms", "stopped")

    builtins: dict[str, Any]
    segment_id: int
    path_key: int
    position: int
    steps: int
    budget_ms: float
    spent_ms: float
    stopped: str | None

    def overrun(self) -> str:
        return f"exceeded {self.budget_ms:g}ms budget"


class Loading(Metered):
    def __init__(self, builtins: dict[str, Any], plugin_id: int, budget_ms: float) -> None:
        self.builtins, self.segment_id, self.budget_ms = builtins, -plugin_id, budget_ms
        self.path_key = self.position = self.steps = 0
        self.spent_ms, self.stopped = 0.0, None


def interruptible(action: Callable[..., R], *arguments: Any) -> R:
    """Run library code on a plugin's behalf, to be stopped as the plugin's own would be."""
    return action(*arguments)


class Meter:
    def __init__(self, page: mmap.mmap, limits: Limits, flush: Callable[[], None]) -> None:
        self._page, self._limits, self._flush = page, limits, flush
        self._count = 0
        self._began = 0.0
        self._cpu_mark = thread_time()
        self.running: Metered | None = None
        self.out_of_memory = False
        self.accounts = Accounts(page, limits.memory_mb)
        # This timer counts CPU time, so it is silent while the worker idles, is stopped or is starved.
        signal.signal(signal.SIGPROF, self._tick)
        signal.setitimer(signal.ITIMER_PROF, _TICK_SECONDS, _TICK_SECONDS)

    def wake(self) -> None:
        self._cpu_mark = thread_time()

    def rest(self) -> None:
        _write_page(self._page, 0, self._count, 0, 0, 0, 0)

    def step(self, subject: Metered, action: Callable[[A], R], argument: A) -> R:
        """If the action is a coroutine's `send`, this gives what it yields or what it returns."""
        subject.steps = steps = subject.steps + 1
        self._count = count = self._count + 1
        _write_page(self._page, 0, count, subject.segment_id, subject.path_key, subject.position, steps)
        builtins = subject.builtins
        free_mb = self.accounts.free_mb() if self.accounts.is_on else None
        builtins["_stop_"] = False
        self._began = began = perf_counter()
        self.running = subject
        try:
            return action(argument)
        except StopIteration as end:
            returned: R = end.value
            return returned
        finally:
            self.running = None
            builtins["_stop_"] = True
            elapsed_ms = (perf_counter() - began) * 1000
            if elapsed_ms > _LONG_STEP_MS or self.out_of_memory or free_mb is not None:
                elapsed_ms = self.elapsed_ms()
                if free_mb is not None:
                    self.charge_memory(subject, free_mb)
                self.accounts.exit_if_exhausted(ran_out=self.out_of_memory)
                self.out_of_memory = False
                self.wake()
            subject.spent_ms += elapsed_ms

    def charge_memory(self, subject: Metered, free_before_mb: int) -> None:
        place = subject.segment_id, subject.path_key, subject.position, subject.steps
        self.accounts.charge(id(subject.builtins), place, free_before_mb)

    def elapsed_ms(self) -> float:
        """Of the step under way. A long one is checked against CPU time, so a pause is never charged."""
        return min(perf_counter() - self._began, thread_time() - self._cpu_mark) * 1000

    def _tick(self, signal_number: int, frame: FrameType | None) -> None:
        if (subject := self.running) is None:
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
