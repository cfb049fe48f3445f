"""Runs a worker's processes, one after another, and decides what follows each loss.

A lost process is normally just replaced. If it ran short of memory, the next is given fewer jobs at once. Under
`isolation="auto"`, a shared worker is split if it ran short of memory, or at the second loss in its life. `blame.py`
says whose fault it was.
"""

import contextlib
from collections.abc import Callable

import anyio

from hookfold.host.pool import blame
from hookfold.host.pool.process import Process
from hookfold.host.pool.spawner import Spawner
from hookfold.host.pool.worker import Worker
from hookfold.protocol.template import Settings

_START_ATTEMPTS = 3
_LOSSES_BEFORE_SPLIT = 2
#: The seconds to wait before each restart in a row.
_BACKOFF = (0, 0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
#: A process that lasts this long, or finishes this many segments, resets the back-off.
_HEALTHY_SECONDS = 10
_HEALTHY_SEGMENTS = 100


class Supervisor:
    """Keeps one worker supplied with a process.

    The pool makes one with each worker and runs it in a task of the host's, which ends when the worker has been split
    or retired. `split` gives the worker's plugins a worker each, and is None if its placement does not allow that.
    """

    def __init__(self, worker: Worker, spawner: Spawner, split: Callable[[Worker], None] | None) -> None:
        self._worker = worker
        self._spawner = spawner
        self._split = split
        #: How many processes in a row have not got as far as `Hello`.
        self._failed_starts = 0
        #: How many processes have been lost after their `Hello`, or killed from outside before it.
        self._losses = 0

    async def run(self) -> None:
        worker = self._worker
        losses_in_a_row = 0
        try:
            with worker.lifetime:
                while True:
                    if await self._run_process():
                        losses_in_a_row = 0
                    await anyio.sleep(_BACKOFF[min(losses_in_a_row, len(_BACKOFF) - 1)])
                    losses_in_a_row += 1
                    worker.restarts += 1
        finally:
            worker.retire()
            worker.give_up_everything()

    async def _run_process(self) -> bool:
        """Run one process until it ends. Return True to reset the restart back-off."""
        worker = self._worker
        clock = worker.services.clock
        process = Process(worker.services.loop, worker.limits, worker.receive)
        began = anyio.current_time()
        settings = Settings(worker.limits, self._split is not None, worker.sweeps, clock.is_manual)
        with contextlib.closing(process):
            try:
                await process.start(self._spawner, settings, clock)
            except OSError as error:
                worker.note("crash", f"the hooks worker could not be spawned: {error}")
                self._count_failed_start(str(error))
                return False
            with worker.attached(process) as heartbeat:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(heartbeat.watch)
                    await process.serve()
                    tasks.cancel_scope.cancel()
                has_lasted = anyio.current_time() - began > _HEALTHY_SECONDS
                was_healthy = has_lasted or worker.jobs.finished >= _HEALTHY_SEGMENTS
                is_load_reduced = self._handle_loss(process)
                # After a cut in the load, waiting would only hold up the jobs that now fit.
                return was_healthy or is_load_reduced

    def _handle_loss(self, process: Process) -> bool:
        """Act on the end of a process. Return True if the next will be given fewer jobs at once."""
        worker = self._worker
        had_greeted = worker.has_greeted
        if had_greeted:
            self._failed_starts = 0
        worker.lose_process(process.why)

        was_killed = process.pid is not None and process.ending == "crash" and process.was_killed
        split = None
        if had_greeted or was_killed:
            self._losses += 1
            if len(worker.plugins) > 1 and (process.is_short_of_memory or self._losses >= _LOSSES_BEFORE_SPLIT):
                split = self._split
        is_load_reduced = process.is_short_of_memory and worker.jobs.queue.halve()
        blame.account_for_loss(worker, process, is_mended=is_load_reduced or split is not None)

        # A job that has just been given up may have held the last lease on the worker's plugins, and so retired it.
        if split is not None and not worker.has_ended:
            split(worker)
        elif not had_greeted:
            self._count_failed_start(f"{process.why}: {process.stderr[-500:]}" if process.stderr else process.why)
        return is_load_reduced

    def _count_failed_start(self, why: str) -> None:
        self._failed_starts += 1
        if self._failed_starts >= _START_ATTEMPTS and not self._worker.has_ended:
            self._worker.note_unable(why)
