"""A tool call whose tool the CLI runs: the chain is parked at `next` until the result comes."""

import asyncio
import os
import time
from collections.abc import Awaitable
from typing import NamedTuple

import anyio
from anyio.abc import TaskStatus

from hookfold.host.agents.dialect import AgentMessage, Dialect, Json
from hookfold.host.base.values import Settled
from hookfold.host.runtime.host import internals_of
from hookfold.host.service.projects import Project
from hookfold.host.tool_path.path import NotStarted
from hookfold.protocol.limits import MB

MAX_PARKED, MAX_PARKED_BYTES = 256, 16 * MB


class ToolReached(NamedTuple):
    """The chain has reached the tool. `ask` is why the user must agree first, if they must."""

    e: Json
    ask: str | None


class AgentCall:
    def __init__(self, project: Project, cli: Dialect, message: AgentMessage, e: Json) -> None:
        self.project, self._cli, self._session, self._cwd = project, cli, message.session, message.cwd
        self._event = message.event
        #: Stands for the hooks that hear it.
        self.chain = internals_of(project.host).chain_identity()
        self.e = e if message.event else {"tool_use_id": f"{cli.NAME}-{os.urandom(6).hex()}", **e}
        #: What each run of the tool gave.
        self.results: list[Json] = []
        self._scope, self._one_run = anyio.CancelScope(), anyio.Lock(fast_acquire=True)
        self._steps = asyncio.Queue[ToolReached | Json]()
        self._given = anyio.Event()
        self._asks: list[ToolReached] = []
        self._declined: str | None = None

    async def walk(self, *, task_status: TaskStatus[None]) -> None:
        result: Json = {"deny": "hookfold gave this call up"}
        try:
            with self._scope, self.project.held():
                task_status.started()
                result = (await self._dispatch()).result
        except Exception as error:
            result = {"deny": f"hookfold failed: {error}"}
        self._steps.put_nowait(result)

    def _dispatch(self) -> Awaitable[Settled]:
        host = self.project.host
        where: Json = {"session": self._session, "origin": self._cli.NAME, "cwd": self._cwd}
        if self._event:
            return host.dispatch(self._event, self.e, self._run, **where)
        return host.call_tool(self.e, run=self._run, ask=self._ask if self._cli.CAN_ASK else None, **where)

    def _ask(self, e: Json, reason: str | None) -> bool:
        """The CLI will ask, before it runs the tool."""
        self._asks.append(ToolReached(e, reason or "a hookfold plugin asks for your approval"))
        return True

    async def _run(self, e: Json) -> Json:
        async with self._one_run:
            if self._declined is None:
                self._given = anyio.Event()
                self._steps.put_nowait(ToolReached(e, next((asked.ask for asked in self._asks if asked.e == e), None)))
                await self._given.wait()
            if self._declined is not None:
                raise NotStarted(self._declined)
            return self.results[-1]

    async def step(self) -> ToolReached | Json:
        """What the chain does next: run the tool, or end with a result."""
        return await self._steps.get()

    def give(self, result: Json) -> None:
        self.results.append(result)
        self._given.set()

    async def decline(self, reason: str) -> None:
        """For a chain that waits at the tool. `next` gives a refusal, now and ever after; returns at its end."""
        self._declined = reason
        self._given.set()
        while isinstance(await self.step(), ToolReached):
            pass

    def note(self, why: str) -> None:
        internals_of(self.project.host).warn(
            f"{self._cli.NAME}: {why}", session=self._session, tool_use_id=self.e.get("tool_use_id")
        )

    def abandon(self, why: str) -> None:
        if self.project.users:
            self.note(f"a {self._event or self.e['tool']} call gave no result: {why}")
        self._scope.cancel()


class _ParkedGroup(NamedTuple):
    session: str
    key: str
    calls: list[AgentCall]
    size: int
    since: float


class ParkedCalls:
    """The oldest first. Calls that nothing tells apart get their results in that order."""

    def __init__(self) -> None:
        self.groups: list[_ParkedGroup] = []

    def add(self, session: str, key: str, calls: list[AgentCall], size: int) -> None:
        """Park calls until their result comes. A twin that began under other hooks must not be given that result."""
        twins = [group for group in self.groups if (group.session, group.key) == (session, key)]
        outdated = [group for group in twins if group.calls[0].chain != calls[0].chain]
        self._abandon(outdated, "it was repeated after the configuration had changed")
        self.groups.append(_ParkedGroup(session, key, calls, size, time.monotonic()))
        while len(self.groups) > 1 and (
            len(self.groups) > MAX_PARKED or sum(group.size for group in self.groups) > MAX_PARKED_BYTES
        ):
            self._abandon(self.groups[:1], "too many others are waiting")

    def take(self, session: str, key: str) -> list[AgentCall]:
        found = (at for at, group in enumerate(self.groups) if (group.session, group.key) == (session, key))
        return [] if (at := next(found, None)) is None else self.groups.pop(at).calls

    def end_turn(self, session: str) -> None:
        self._abandon([group for group in self.groups if group.session == session], "its turn ended")

    def end_older_than(self, seconds: float) -> None:
        self._abandon([group for group in self.groups if time.monotonic() - group.since > seconds], "it took too long")

    def _abandon(self, groups: list[_ParkedGroup], why: str) -> None:
        for group in groups:
            self.groups.remove(group)
            for call in group.calls:
                call.abandon(why)
