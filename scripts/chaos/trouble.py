"""Spells of trouble. Each goes on until there is evidence that it took place, and only then is it counted."""

import contextlib
import os
import random
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable

import anyio
import psutil
from anyio.abc import SocketStream

from hookfold.host import Host
from scripts.chaos.cast import HEALTHY, Cast
from scripts.chaos.oracle import Oracle
from scripts.chaos.traffic import Traffic

#: Spells overlap, so a kill may end one before it has shown.
_ATTEMPTS = 10
#: Healthy calls that are made while a flood or a quarantine lasts.
_CALLS_MEANWHILE = 100
_EVIDENCE_SECONDS = 10
#: Together they ask for more descriptors than the host may have.
_FLOODING_CALLS = 5


async def until(condition: Callable[[], object], seconds: float = _EVIDENCE_SECONDS) -> bool:
    with anyio.move_on_after(seconds):
        while not condition():
            await anyio.sleep(0.005)
    return bool(condition())


class SilentServer:
    """It answers nothing, and keeps each connection until the other end gives up."""

    connections = 0

    async def hold(self, stream: SocketStream) -> None:
        self.connections += 1
        try:
            with contextlib.suppress(anyio.BrokenResourceError):
                async with stream:
                    async for _ in stream:
                        pass
        finally:
            self.connections -= 1


class Trouble:
    def __init__(
        self, host: Host, cast: Cast, traffic: Traffic, oracle: Oracle, server: SilentServer, chance: random.Random
    ) -> None:
        self._host, self._cast, self._traffic, self._server, self._chance = host, cast, traffic, server, chance
        self._signs, self._answers = oracle.signs, oracle.answers
        #: One spell at a time for each neighbour, or one's reload would end the other.
        self._turns: dict[str, anyio.Lock] = defaultdict(anyio.Lock)

    async def make(self, kind: str, happened: Counter[str]) -> None:
        session = await self._traffic.start_session()
        async with self._turns["wedger" if kind == "quarantine" else kind]:
            for _ in range(_ATTEMPTS):
                if await SPELLS[kind](self, session):
                    happened[kind] += 1
                    break
        await self._traffic.end_session(session)

    def _watch(self, *signs: tuple[str, object]) -> Callable[[], int]:
        """Gives how many of those have been seen from now on."""
        before = sum(self._signs[sign] for sign in signs)
        return lambda: sum(self._signs[sign] for sign in signs) - before

    async def _provoke(self, session: str, name: str, **fields: object) -> None:
        late = self._chance.random() < 0.5
        await self._traffic.call(self._traffic.tool_case(session, trouble=name, late=late, **fields))

    async def _let_it_last(self) -> None:
        enough = self._answers["ran"] + _CALLS_MEANWHILE
        await until(lambda: self._answers["ran"] >= enough)

    async def _renew(self, name: str) -> bool:
        loads = self._watch(("load", name))
        self._cast.edit(name)
        with self._traffic.hangs.watching(f"the reload of {name}"):
            await self._host.reload()
        return loads() > 0

    def _is_quarantined(self, name: str) -> bool:
        return any(plugin.name == name and plugin.state == "quarantined" for plugin in self._host.plugins)

    async def _bring_back(self, name: str) -> None:
        if self._is_quarantined(name):
            await self._let_it_last()
            await self._renew(name)

    async def spin(self, session: str) -> bool:
        stops = self._watch(("failure", "spinner"))
        await self._provoke(session, "spinner")
        await self._bring_back("spinner")
        return stops() > 0

    async def wedge(self, session: str) -> bool:
        wedges = self._watch(("wedge", "wedger"))
        await self._provoke(session, "wedger")
        await self._bring_back("wedger")
        return wedges() > 0

    async def quarantine(self, session: str) -> bool:
        quarantines = self._watch(("quarantine", "wedger"))
        await self.wedge(session)
        return quarantines() > 0

    async def wedge_stream(self, session: str) -> bool:
        wedges = self._watch(("wedge", "stream-wedger"))
        await self._traffic.call(self._traffic.stream_case(session, trouble="stream-wedger"))
        await self._bring_back("stream-wedger")
        return wedges() > 0

    async def hog(self, session: str) -> bool:
        shortages, keeps = self._watch(("out of memory", None), ("status", "hog")), self._chance.random() < 0.5
        await self._provoke(session, "hog", keeps=keeps)
        await self._let_it_last()
        await self._renew("hog")
        return shortages() > 0

    async def flood_timers(self, session: str) -> bool:
        firings, losses = self._watch(("status", "timer-flood")), self._watch(("worker", None))
        await self._provoke(session, "timer-flood")
        await until(lambda: firings() >= 20 or losses())  # timers end with their worker
        await self._let_it_last()
        await self._renew("timer-flood")
        return firings() >= 20

    async def flood_descriptors(self, session: str) -> bool:
        async with anyio.create_task_group() as calls:
            for _ in range(_FLOODING_CALLS):
                calls.start_soon(self._provoke, session, "descriptor-flood")
            is_flooded = await until(lambda: self._server.connections >= self._host.limits.connections_per_plugin)
            await self._let_it_last()
            calls.cancel_scope.cancel()
        return is_flooded

    async def flood_census(self, session: str) -> bool:
        floods = self._watch(("status", "census-flood"))
        await self._provoke(session, "census-flood")
        return floods() > 0 and self._signs["muted", "census-flood"] > 0

    async def reload(self, session: str) -> bool:
        return await self._renew(self._chance.choice(["guard", *sorted(HEALTHY)]))

    async def kill_worker(self, session: str) -> bool:
        return await self._kill(template=False)

    async def kill_template(self, session: str) -> bool:
        return await self._kill(template=True)

    async def _kill(self, *, template: bool) -> bool:
        def pids() -> list[int]:
            """A neighbour that is alone is mostly idle, so its loss would test little."""
            return [worker.pid for worker in self._host.workers if worker.pid and HEALTHY.intersection(worker.plugins)]

        if not await until(pids):
            return False
        losses = self._watch(("lost", pid := self._chance.choice(pids())))
        try:
            worker = psutil.Process(pid)
            if (parent := worker.parent()) is None or parent.ppid() != os.getpid():
                raise psutil.NoSuchProcess(pid)  # it has just died, and the number may be another's by now
            (parent if template else worker).kill()
        except psutil.NoSuchProcess:
            await anyio.sleep(0.02)
            return False
        # One that a reload retires at that moment leaves no record.
        await until(lambda: losses() or pid not in pids())
        return losses() > 0


SPELLS: dict[str, Callable[[Trouble, str], Awaitable[bool]]] = {
    "kill": Trouble.kill_worker,
    "template-kill": Trouble.kill_template,
    "reload": Trouble.reload,
    "spinner": Trouble.spin,
    "wedger": Trouble.wedge,
    "quarantine": Trouble.quarantine,
    "stream-wedger": Trouble.wedge_stream,
    "hog": Trouble.hog,
    "timer-flood": Trouble.flood_timers,
    "descriptor-flood": Trouble.flood_descriptors,
    "census-flood": Trouble.flood_census,
}
#: Kills and reloads are cheap, and what they hit is a matter of timing, so a long run has more of them.
WEIGHTS = dict.fromkeys(SPELLS, 1) | {"kill": 10, "reload": 5, "template-kill": 2}
