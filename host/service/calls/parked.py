"""Calls whose tool the CLI runs: the chain is parked in `next` until the result comes.

To the host, such a call is an ordinary one whose core is slow. That core puts a `ToolReached` on a queue, which becomes
the reply to one message, and sleeps until a later message brings the result.
"""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

import anyio
import anyio.to_thread
from anyio.abc import TaskStatus

from hookfold.host.agents.dialect import AgentMessage, Dialect
from hookfold.host.base.values import Json
from hookfold.host.dispatch.authors import DispatchResult
from hookfold.host.dispatch.lifts import Lifts
from hookfold.host.dispatch.request import ToolOptions
from hookfold.host.dispatch.tool_run import ToolRun
from hookfold.host.runtime.host import internals_of
from hookfold.host.service.projects import Project
from hookfold.host.tool_path.path import NotStarted
from hookfold.protocol.limits import MB

MAX_PARKED = 256
#: For one session, and for all together.
MAX_PARKED_BYTES = 16 * MB
MAX_ALL_PARKED_BYTES = 96 * MB
#: A smaller call is never given up to save memory, since it would save next to none.
_LARGE_BYTES = 64 * 1024


class ToolReached(NamedTuple):
    """The chain has reached the tool. `ask` is why the user must agree first, if they must."""

    e: Json
    ask: str | None


class AgentCall:
    """One run of a chain, for a tool call or a relay, in a task of its own.

    `CallSteps` makes it on the first message, and `ParkedCalls` holds it between messages. It lasts until the chain
    ends or the call is abandoned, and keeps its project's host open for that long.
    """

    def __init__(
        self, project: Project, dialect: Dialect, message: AgentMessage, e: Json, lifts: Lifts | None = None
    ) -> None:
        self.project = project
        #: What the CLI has said of the tool, for the census.
        self.tool_run = ToolRun(is_elsewhere=True, is_spare=message.has_spare_call and e is message.calls[-1])
        #: For a tool call: the refusals that the person has allowed it past, and the one that stops it.
        self.lifts = lifts
        #: Its keys before any hook had changed it.
        self.keys_as_given = message.keys[:1]
        self._dialect = dialect
        self._session = message.session
        self._cwd = message.cwd
        self._can_ask = dialect.CAN_ASK and message.can_ask
        self._command_input = message.classic_fields
        #: The event of a relay. It is empty for a tool call.
        self._event = message.event
        #: Equal for two calls only if the same hooks judge both.
        self.chain_identity = internals_of(project.host).chain_identity()
        #: The event's input. A tool call gets an id if its CLI gives none.
        self.e = e if message.event else {"tool_use_id": f"{dialect.NAME}-{os.urandom(6).hex()}", **e}
        #: Whether the CLI's own id pairs it with its result, so that no later call can be taken for it.
        self.has_own_id = "tool_use_id" in e
        #: How the chain ended, once it has.
        self.ended: DispatchResult | None = None
        #: What each run of the tool gave.
        self.results: list[Json] = []
        self._scope = anyio.CancelScope()
        self._one_run_at_a_time = anyio.Lock(fast_acquire=True)
        self._steps = asyncio.Queue[ToolReached | Json]()
        self._has_result = anyio.Event()
        #: The calls about which the person must be asked.
        self._asks: list[ToolReached] = []
        #: Why the tool will not run, once that is decided.
        self._declined: str | None = None

    async def run_chain(self, *, task_status: TaskStatus[None]) -> None:
        """Run the chain, and queue its result as the last step. A failure or a cancellation becomes a refusal."""
        result: Json = {"deny": "hookfold gave this call up"}
        try:
            with self._scope, self.project.held():
                task_status.started()
                self.ended = await self._dispatch()
                result = self.ended.settled().result
        except Exception as error:
            result = {"deny": f"hookfold failed: {error}"}
        self._steps.put_nowait(result)

    def _dispatch(self) -> Awaitable[DispatchResult]:
        internals = internals_of(self.project.host)
        ask = self._ask if self._can_ask else None
        options = ToolOptions(ask=ask, command_input=self._command_input, run=self.tool_run)
        where = self._session, self._dialect.NAME, self._cwd
        return internals.submit(
            internals.request(
                self._event or "tool.call", self.e, self._run_tool, *where, tool=options, lifts=self.lifts
            )
        )

    @property
    def question(self) -> str | None:
        """Why the person must be asked about this call, if they must and its tool has not yet run."""
        return self._asks[-1].ask if self._asks and not self.results else None

    def _ask(self, e: Json, reason: str | None) -> bool:
        """Stand in for the host's prompt: note the question and agree, since the CLI will do the asking."""
        self._asks.append(ToolReached(e, reason or "a hookfold plugin asks for your approval"))
        return True

    async def _run_tool(self, e: Json) -> Json:
        """Stand in for the tool: queue the call for the CLI, and wait for its result or for `decline`."""
        async with self._one_run_at_a_time:
            if self._declined is None:
                self._has_result = anyio.Event()
                self._steps.put_nowait(ToolReached(e, next((asked.ask for asked in self._asks if asked.e == e), None)))
                await self._has_result.wait()
            if self._declined is not None:
                raise NotStarted(self._declined)
            return self.results[-1]

    async def next_step(self) -> ToolReached | Json:
        """Wait for what the chain does next: it reaches the tool, or ends with a result."""
        return await self._steps.get()

    def give_result(self, result: Json) -> None:
        """Wake the chain that waits at the tool, with this as the result of its `next`."""
        self.results.append(result)
        self._has_result.set()

    async def decline(self, reason: str) -> None:
        """Refuse the run that the chain waits for, and any later one. Return when the chain has ended."""
        self._declined = reason
        self._has_result.set()
        while isinstance(await self.next_step(), ToolReached):
            pass

    def warn(self, why: str) -> None:
        """Write a warning about this call to the census."""
        internals_of(self.project.host).warn(
            f"{self._dialect.NAME}: {why}", session=self._session, tool_use_id=self.e.get("tool_use_id")
        )

    def abandon(self, why: str) -> None:
        """Cancel the chain, because no result will come."""
        if self.project.users:  # Otherwise its host, and so its census, may have closed.
            self.warn(f"a {self._event or self.e['tool']} call gave no result: {why}")
        self._scope.cancel()


@dataclass(eq=False)
class _ParkedGroup:
    """The calls that wait for one run of a tool: one call, or one for each file of a patch."""

    session: str
    key: str
    calls: list[AgentCall]
    size: int
    since: float
    has_outlived_turn: bool = False


class ParkedCalls:
    """The calls that wait for a result, oldest first. The message handler has one for the service's life.

    Calls with the same session and key get their results in that order. A CLI does not always report a tool that never
    ran, so calls are also abandoned at the end of their session, by age, and when too many wait. Then the session that
    holds the most gives way, so that no session can push out another's few calls.
    """

    def __init__(self) -> None:
        self.groups: list[_ParkedGroup] = []

    def add(self, session: str, key: str, calls: list[AgentCall], size: int) -> None:
        """Park calls until their result comes. A twin that began under other hooks must not be given that result."""
        twins = [group for group in self.groups if (group.session, group.key) == (session, key)]
        outdated = [group for group in twins if group.calls[0].chain_identity != calls[0].chain_identity]
        self._abandon(outdated, "it was repeated after the configuration had changed")
        self.groups.append(_ParkedGroup(session, key, calls, size, time.monotonic()))
        while len(self.groups) > MAX_PARKED:
            counts = Counter(group.session for group in self.groups)
            self._abandon([max(self.groups, key=lambda group: counts[group.session])], "too many others are waiting")
        self._limit_bytes([group for group in self.groups if group.session == session], MAX_PARKED_BYTES)
        self._limit_bytes(self.groups[:], MAX_ALL_PARKED_BYTES)

    def _limit_bytes(self, groups: list[_ParkedGroup], limit: int) -> None:
        """Abandon large calls among these, largest first, until they fit. The last, which is the newest, stays."""
        excess = sum(group.size for group in groups) - limit
        if excess <= 0:
            return
        for group in sorted(groups[:-1], key=lambda group: -group.size):
            if excess > 0 and group.size >= _LARGE_BYTES:
                excess -= group.size
                self._abandon([group], "too many others are waiting")

    def take(self, session: str, key: str) -> list[AgentCall]:
        """Remove and return the oldest calls under this key, or an empty list."""
        found = (at for at, group in enumerate(self.groups) if (group.session, group.key) == (session, key))
        at = next(found, None)
        return [] if at is None else self.groups.pop(at).calls

    def lifts_of(self, session: str, tool_use_id: object) -> Lifts:
        """Return what is lifted for the parked call that has this id."""
        calls = (group.calls[0] for group in self.groups if group.session == session)
        lifts = next((call.lifts for call in calls if call.e.get("tool_use_id") == tool_use_id), None)
        return Lifts(lifts.granted) if lifts else Lifts()

    async def settle_unreported(self, session: str, read_endings: Callable[[], dict[str, bool]]) -> None:
        """End the calls that the CLI's session file shows were declined, and note which it shows have run."""
        if not any(group.session == session for group in self.groups):
            return
        endings = await anyio.to_thread.run_sync(read_endings)
        declined = []
        for group in [group for group in self.groups if group.session == session]:
            names = group.key, group.calls[0].e.get("tool_use_id"), *group.calls[0].keys_as_given
            has_run = next((endings[name] for name in names if name in endings), None)
            for call in group.calls:
                call.tool_run.has_run |= has_run is True
                call.tool_run.was_declined = has_run is False
            if has_run is False:
                self.groups.remove(group)
                declined += group.calls
        for call in declined:
            await call.decline("the user, or the CLI's own rules, declined the call")

    def end_turn(self, session: str) -> None:
        """Abandon the calls that a later one could be taken for.

        One that has an id stays, since a command may end in a later turn, and a subagent may outlast its parent's.
        """
        groups = [group for group in self.groups if group.session == session]
        for group in groups:
            group.has_outlived_turn = True
        self._abandon([group for group in groups if not group.calls[0].has_own_id], "its turn ended")

    def end_session(self, session: str) -> None:
        self._abandon([group for group in self.groups if group.session == session], "its session ended")

    def end_older_than(self, seconds: float) -> None:
        self._abandon([group for group in self.groups if time.monotonic() - group.since > seconds], "it took too long")

    def _abandon(self, groups: list[_ParkedGroup], why: str) -> None:
        for group in groups:
            self.groups.remove(group)
            for call in group.calls:
                call.abandon(why)
