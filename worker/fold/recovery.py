"""The worker's share of a replay: failing where the host remembers a failure. See `host/dispatch/replay/log.py`."""

from hookfold.protocol.messages import Fault
from hookfold.worker.fold.failure import Failure
from hookfold.worker.fold.run import Run


def fault_at_next_step(run: Run) -> Failure | None:
    """The failure to take instead of making a step that was fatal, or timed out, before."""
    for fault in run.segment.faults:
        if (fault.path_key, fault.link, fault.step) == (run.path_key, run.position, run.steps + 1):
            run.steps += 1
            return Failure(fault.kind, fault.message)
    return None


def remember_timeout(run: Run, message: str) -> Failure:
    """Tells the host at once: the handler that comes next may take the worker down."""
    run.segment.report_fault(Fault(run.path_key, run.position, run.steps, "timeout", message))
    return Failure("timeout", message)


def stand_in(run: Run) -> Failure:
    """For a link whose plugin is no longer loaded. If its call had reached the host, it fails after `next`."""
    path = run.out.path
    if any(called == path or called.startswith(f"{path}/") for called in run.segment.called):
        run.call_next(run.e)
    return Failure("throw", run.segment.down[run.position])
