"""Ways to break the host on purpose, one or more for each clause of the oracle, to show that the oracle can fail.

They patch this process for good. Workers are forked from a fresh interpreter, so they stay as they are.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from hookfold.host.dispatch.recorder import DispatchRecorder
from hookfold.host.dispatch.replay import log
from hookfold.host.dispatch.segment import Segment
from hookfold.host.pool import blame
from hookfold.host.pool.supervisor import Supervisor
from hookfold.host.pool.worker import Worker
from hookfold.protocol import verdict
from scripts.chaos.oracle import Problem
from scripts.chaos.traffic import Traffic


class Break(NamedTuple):
    apply: Callable[[], None]
    #: What the oracle ought to find, and the kinds of trouble that bring it out.
    problem: Problem
    trouble: tuple[str, ...] = ("kill",)


def _replace(owner: object, name: str, replacement: Callable[..., object]) -> None:
    getattr(owner, name)  # so that a renamed function is an error, and not a break that breaks nothing
    setattr(owner, name, replacement)


def _before(owner: object, name: str, first: Callable[..., object]) -> None:
    original = getattr(owner, name)

    def both(*arguments: Any, **keywords: Any) -> Any:
        first(*arguments)
        return original(*arguments, **keywords)

    setattr(owner, name, both)


def _never_replay() -> None:
    log.MAX_LOSSES.update(dict.fromkeys(log.MAX_LOSSES, 0))


def _fail_open() -> None:
    """Treat every failure as the hook's own. Replays are turned off, since the host decides only without one."""
    _never_replay()
    true_verdict = verdict.verdict
    _replace(
        verdict, "verdict", lambda spec, fail, failure_cause: true_verdict(spec, fail, verdict.FailureCause.OWN_FAULT)
    )


def _judge_unprimed() -> None:
    _replace(Segment, "unprimed_plugin", lambda segment: None)


def _forget_nexts() -> None:
    _replace(log.ReplayLog, "recall_next", lambda replay_log, path, e: None)


def _forget_api_calls() -> None:
    _replace(log.ReplayLog, "recall_api", lambda replay_log, site, digest: None)


def _drop_settles() -> None:
    """Leave the settles of every replay out of the census."""
    record = Segment.record

    def record_unless_replayed(segment: Segment, *arguments: Any, **keywords: Any) -> None:
        if not segment.replay_log.losses:
            record(segment, *arguments, **keywords)

    _replace(Segment, "record", record_unless_replayed)


def _forget_settles() -> None:
    _before(Segment, "recover", lambda segment, why, loss: segment.settles.clear())


def _blame_anyone() -> None:
    _replace(blame, "_culprit_outside_hooks", lambda worker, *_: next(iter(worker.plugins.values()), None))


def _never_recover() -> None:
    _replace(Segment, "recover", lambda segment, why, loss: None)


def _keep_dispatches() -> None:
    kept: list[DispatchRecorder] = []
    _before(DispatchRecorder, "close", kept.append)


def _keep_descriptors() -> None:
    _before(Supervisor, "_handle_loss", lambda supervisor, process: os.open(os.devnull, os.O_RDONLY))


def _refuse_all() -> None:
    """Give up every tool call. Other events are spared, since priming is tried again until it succeeds."""
    submit = Worker.submit

    def submit_or_give_up(worker: Worker, job: Segment) -> None:
        if job.plan.spec.guards_tool:
            job.give_up("its worker is overloaded")
        else:
            submit(worker, job)

    _replace(Worker, "submit", submit_or_give_up)


def _spare_neighbours() -> None:
    tool_case = Traffic.tool_case
    _replace(Traffic, "tool_case", lambda traffic, session, trouble=None, **rest: tool_case(traffic, session, **rest))


BREAKS = {
    "verdict": Break(_fail_open, Problem.PASSED_OVER),
    "verdict-on-results": Break(_fail_open, Problem.RESULT_LEAKED),
    "verdict-on-streams": Break(_fail_open, Problem.STREAM_LEAKED),
    "readiness": Break(_judge_unprimed, Problem.PASSED_OVER),
    "replay-of-core": Break(_forget_nexts, Problem.CORE_TWICE),
    "replay-of-api": Break(_forget_api_calls, Problem.API_TWICE),
    "lost-settles": Break(_drop_settles, Problem.SETTLE_MISSING),
    "doubled-settles": Break(_forget_settles, Problem.SETTLE_TWICE),
    "blame": Break(_blame_anyone, Problem.BLAMED),
    "recovery": Break(_never_recover, Problem.HANG),
    "memory": Break(_keep_dispatches, Problem.MEMORY),
    "descriptors": Break(_keep_descriptors, Problem.DESCRIPTORS),
    "refusals": Break(_refuse_all, Problem.TURNED_AWAY),
    "calm": Break(_spare_neighbours, Problem.NEVER_HAPPENED, ("spinner",)),
}
