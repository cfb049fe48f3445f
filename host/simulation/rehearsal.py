"""Plays recorded traffic through a configuration, and through an older one if there is one to compare with.

Many events are in flight at once, for speed. Yet a session's events run one at a time, since its plugins may keep
state, and all are reported in the traffic's order, so that the report is the same on every run.
"""

import contextlib
import gc
import logging
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import anyio
import msgspec
from anyio.abc import TaskGroup

from hookfold.host.simulation.rehearsal_host import NEEDS_REAL_API, RehearsalHost, open_rehearsal_host
from hookfold.host.simulation.report import Report
from hookfold.host.simulation.traffic import RecordedEvent, Skipped, Verdict

IN_FLIGHT = 64
MAX_SESSIONS = 1024
Traffic = Iterator[RecordedEvent | Skipped]


class Plan(msgspec.Struct, frozen=True):
    """What to rehearse. `new` and `old` are arguments of `open_host`, and `root` is for traffic that records none."""

    new: Mapping[str, Any]
    old: Mapping[str, Any] | None = None
    root: str | None = None
    real_api: bool = False
    in_flight: int = IN_FLIGHT


class _WarningCollector(logging.Handler):
    """Takes hosts' warnings from the log. A listener on the census would decode every record to find these few."""

    def __init__(self, report: Report) -> None:
        super().__init__(logging.WARNING)
        self._report = report

    def emit(self, record: logging.LogRecord) -> None:
        if NEEDS_REAL_API not in (message := record.getMessage()):
            self._report.warn(message)


def rehearse(traffic: Traffic, plan: Plan, report: Report) -> None:
    """Play all the traffic, and fill in the report. This runs an event loop of its own."""
    logger = logging.getLogger("hookfold")
    warnings = _WarningCollector(report)
    logger.addHandler(warnings)
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000)  # By default, the events in flight would be searched for cycles again and again.
    try:
        anyio.run(_rehearse, traffic, plan, report, backend="asyncio")  # trio would shuffle the tasks that are ready
        report.finish_call()
    except BaseExceptionGroup as group:
        raise group.exceptions[0] from None
    finally:
        gc.set_threshold(*thresholds)
        logger.removeHandler(warnings)


async def _rehearse(traffic: Traffic, plan: Plan, report: Report) -> None:
    """Play the traffic project by project. A host has one root, so new hosts are opened whenever the root changes."""
    first = next(traffic, None)
    while isinstance(first, Skipped):
        report.skip(first)
        first = next(traffic, None)
    while True:
        root = (first and first.root) or plan.root
        async with contextlib.AsyncExitStack() as stack:
            hosts = [
                await stack.enter_async_context(
                    open_rehearsal_host(options, root, real_api=plan.real_api, warn=report.warn)
                )
                for options in (plan.new, plan.old)
                if options is not None
            ]
            report.not_loaded.update(
                plugin.name for rehearsal_host in hosts for plugin in rehearsal_host.host.plugins if plugin.error
            )
            tasks = await stack.enter_async_context(anyio.create_task_group())
            if first is not None:
                first = await _ProjectRehearsal(hosts, tasks, report, plan.in_flight).take(first, traffic)
        if first is None:
            return


class _PendingEvent:
    """An event, or a skipped line, that has been started and is not yet in the report."""

    def __init__(self, item: RecordedEvent | Skipped) -> None:
        self.item = item
        self.ended = anyio.Event()
        #: One for each host, in their order.
        self.outcomes: list[Verdict | Skipped] = []


class _ProjectRehearsal:
    """Plays one unbroken stretch of a project's traffic. It lasts as long as that project's hosts.

    The first host has the new configuration, and the second, if there is one, the old.
    """

    def __init__(self, hosts: Sequence[RehearsalHost], tasks: TaskGroup, report: Report, in_flight: int) -> None:
        self._hosts = hosts
        self._tasks = tasks
        self._report = report
        self._in_flight = in_flight
        self._pending: deque[_PendingEvent] = deque()
        #: For each open session, what is set when its last event has ended. The least recently used is first.
        self._sessions: dict[str | None, anyio.Event | None] = {}

    async def take(self, first: RecordedEvent, traffic: Traffic) -> RecordedEvent | None:
        """Play events for as long as they are this project's. Return the first of the next project, if there is one."""
        item: RecordedEvent | Skipped | None = first
        while isinstance(item, Skipped) or (item is not None and item.root == first.root):
            if len(self._pending) >= self._in_flight:  # in batches, so that the host and its workers wake less often
                await self._report_ended(down_to=self._in_flight // 2)
            await self._start(item)
            item = next(traffic, None)
        await self._report_ended(down_to=0)
        return item

    async def _start(self, item: RecordedEvent | Skipped) -> None:
        """Start an event behind the last of its session, after a `session.start` if the traffic had none."""
        pending = _PendingEvent(item)
        if isinstance(item, Skipped):
            pending.outcomes.append(item)
            pending.ended.set()
            self._pending.append(pending)
            return
        is_boundary = item.event in ("session.start", "session.end")
        if item.session not in self._sessions and not is_boundary:
            await self._supply_boundary(item, "session.start", item.session, {"cwd": item.cwd} if item.cwd else {})
        if is_boundary and item.session is None:
            await self._report_ended(down_to=0)
        earlier = self._sessions.pop(item.session, None)
        if item.event != "session.end":
            self._sessions[item.session] = None if item.session is None else pending.ended
        self._pending.append(pending)
        self._tasks.start_soon(self._judge, pending, item, earlier)
        if is_boundary and (item.session is None or item.event == "session.end"):
            await pending.ended.wait()
        if len(self._sessions) > MAX_SESSIONS:
            oldest = next(iter(self._sessions))
            del self._sessions[oldest]
            await self._supply_boundary(item, "session.end", oldest, {})

    async def _supply_boundary(self, near: RecordedEvent, event: str, session: str | None, e: dict[str, Any]) -> None:
        """Raise a session's start or end that the traffic lacks. It is not counted as an event."""
        told = RecordedEvent(near.place, event, e, session=session, cwd=e.get("cwd"), origin=near.origin)
        for rehearsal_host in self._hosts:
            if isinstance(outcome := await rehearsal_host.judge(told), Skipped) and outcome.kind == "not_rehearsed":
                self._report.warn(f"on {event}, {outcome.why}; the plugin may judge that session differently")

    async def _judge(self, pending: _PendingEvent, recorded: RecordedEvent, earlier: anyio.Event | None) -> None:
        if earlier is not None and not earlier.is_set():
            await earlier.wait()
        pending.outcomes = [await rehearsal_host.judge(recorded) for rehearsal_host in self._hosts]
        pending.ended.set()

    async def _report_ended(self, down_to: int) -> None:
        """Wait for the oldest events and report them, until only `down_to` are pending."""
        while len(self._pending) > down_to:
            pending = self._pending.popleft()
            if not pending.ended.is_set():
                await pending.ended.wait()
            verdicts = [outcome for outcome in pending.outcomes if isinstance(outcome, Verdict)]
            if skipped := next((outcome for outcome in pending.outcomes if isinstance(outcome, Skipped)), None):
                self._report.skip(skipped)
            elif isinstance(recorded := pending.item, RecordedEvent):
                before = verdicts[1] if len(verdicts) > 1 else self._hosts[0].recorded_verdict(recorded)
                self._report.add(recorded, before, verdicts[0])
