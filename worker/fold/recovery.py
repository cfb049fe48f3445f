"""The worker's part in a replay: failing at the places where the host remembers a failure.

When a worker is lost, the host starts its unfinished segments again in a new one, and answers from its log the calls
that were already made, so that no tool runs twice. The hooks run again from the top. Two things must then not be run
again, and the `Start` message lists them:

- `faults` are steps that killed the worker or timed out. The run fails there without taking the step.
- `down` are links whose plugin is quarantined or not yet primed. They fail without being run, in a first run too.

From there the usual link rule applies. The host's part is in `host/dispatch/replay/`.
"""

from hookfold.protocol.messages import Fault
from hookfold.worker.fold.failure import Failure
from hookfold.worker.fold.run import Run


def fault_at_next_step(run: Run) -> Failure | None:
    """Return the failure to take in place of the next step, if that step was fatal or timed out before."""
    for fault in run.segment.faults:
        if (fault.path_key, fault.link, fault.step) == (run.path_key, run.position, run.steps + 1):
            run.steps += 1
            return Failure(fault.kind, fault.message)
    return None


def remember_timeout(run: Run, message: str) -> Failure:
    """Report a timeout to the host for any replay, and return it as a failure.

    It is sent at once, because the handler that runs next may take the worker down.
    """
    run.segment.report_fault(Fault(run.path_key, run.position, run.steps, "timeout", message))
    return Failure("timeout", message)


def stand_in(run: Run) -> Failure:
    """Return the failure of a link that is `down`.

    If its `next` had reached the host before, that call is made again first, so that the link fails after `next` and
    its logged result can stand.
    """
    path = run.out.path
    if any(called == path or called.startswith(f"{path}/") for called in run.segment.called):
        run.call_next(run.e)
    return Failure("throw", run.segment.down[run.position])
